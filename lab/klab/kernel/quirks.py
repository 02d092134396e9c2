"""What differs between releases of Linux, the compilers and QEMU. Code asks here, and compares no versions.

Use it as `if version in QUIRK`.
"""

from klab.core.versions import Versions

# Linux
WEAK_IMPLY = Versions(since=(5, 7))  # Kconfig's `imply` only raises a default, and no longer turns m into y
SYSCTLS_ON_BOOT_LINE = Versions(since=(5, 8))
MODULES_ORDER_NAMES_KO = Versions(before=(6, 2))  # later, modules.order names each module's .o file
RPM_TARGET = Versions(since=(6, 6))  # binrpm-pkg builds inside the object folder
PACMAN_TARGET = Versions(since=(6, 11))
CHOICES_AVOID_UNSET_MEMBERS = Versions(since=(6, 11))

# The compilers that kpgo can profile with. LLVM 19 is the first whose llvm-profgen reads a kernel, and
# GCC 12 the first that can list its counters in a section. Any release may change the records that
# kbuild-wrappers/training/ reads.
PROFILING_COMPILERS = {"clang": Versions((19,), (24,)), "gcc": Versions((12,), (17,))}
# The kernels whose Kbuild the wrappers know, and the emulators whose plugin interface the tracer knows.
PROFILED_LINUX = Versions((6, 1), (7, 4))
TRACED_QEMU = Versions((7, 2), (12,))

# QEMU: each version of its plugin interface.
PLUGIN_APIS = {
    1: Versions(before=(9, 0)),
    2: Versions((9, 0), (9, 1)),
    3: Versions((9, 1), (9, 2)),
    4: Versions((9, 2), (10, 1)),
    5: Versions((10, 1), (11, 0)),
    6: Versions((11, 0), (11, 1)),
    7: Versions(since=(11, 1)),
}

# Options that x86 no longer offers: the one that Kconfig takes in their place, and in which releases.
SUCCESSORS = {"PREEMPT_VOLUNTARY": ("PREEMPT_LAZY", Versions(since=(7, 0)))}

# Kconfig options that were renamed: today's name, and the former one. Stable series took some renames and not
# others, so these go by which name a tree or a config has, and not by its version.
RENAMED_OPTIONS = {
    "MITIGATION_PAGE_TABLE_ISOLATION": "PAGE_TABLE_ISOLATION",
    "MITIGATION_RETPOLINE": "RETPOLINE",
    "MITIGATION_RETHUNK": "RETHUNK",
    "MITIGATION_IBRS_ENTRY": "CPU_IBRS_ENTRY",
    "MITIGATION_IBPB_ENTRY": "CPU_IBPB_ENTRY",
    "MITIGATION_UNRET_ENTRY": "CPU_UNRET_ENTRY",
    "MITIGATION_CALL_DEPTH_TRACKING": "CALL_DEPTH_TRACKING",
    "MITIGATION_SRSO": "CPU_SRSO",
    "MITIGATION_SLS": "SLS",
    "MITIGATION_GDS_FORCE": "GDS_FORCE_MITIGATION",
    "CONTEXT_TRACKING_USER_FORCE": "CONTEXT_TRACKING_FORCE",
    "STACKPROTECTOR_STRONG": "CC_STACKPROTECTOR_STRONG",
    "KSTACK_ERASE": "GCC_PLUGIN_STACKLEAK",
    "KSTACK_ERASE_RUNTIME_DISABLE": "STACKLEAK_RUNTIME_DISABLE",
    "CFI": "CFI_CLANG",
    "KMALLOC_PARTITION_CACHES": "RANDOM_KMALLOC_CACHES",
    "DEBUG_PLIST": "DEBUG_PI_LIST",
    "SYSCTL": "PROC_SYSCTL",
    "MEMCG": "CGROUP_MEM_RES_CTLR",
}
OPTION_NAMES = {name: names for names in RENAMED_OPTIONS.items() for name in names}
