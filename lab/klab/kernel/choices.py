"""Kconfig's choices, for reading a config without its source tree. In a choice, the last member set wins."""

from collections.abc import Mapping

# The choices that affect speed or security, one per line, with the members of every release and architecture.
_CHOICES = """
CC_OPTIMIZE_FOR_PERFORMANCE CC_OPTIMIZE_FOR_PERFORMANCE_O3 CC_OPTIMIZE_FOR_SIZE
LTO_NONE LTO_CLANG_FULL LTO_CLANG_THIN
HZ_PERIODIC NO_HZ_IDLE NO_HZ_FULL
HZ_24 HZ_48 HZ_100 HZ_128 HZ_200 HZ_250 HZ_256 HZ_300 HZ_500 HZ_1000 HZ_1024
TICK_CPU_ACCOUNTING VIRT_CPU_ACCOUNTING_NATIVE VIRT_CPU_ACCOUNTING_GEN
TRANSPARENT_HUGEPAGE_ALWAYS TRANSPARENT_HUGEPAGE_MADVISE TRANSPARENT_HUGEPAGE_NEVER
SLAB SLUB SLOB
ARM64_4K_PAGES ARM64_16K_PAGES ARM64_64K_PAGES
IOMMU_DEFAULT_DMA_STRICT IOMMU_DEFAULT_DMA_LAZY IOMMU_DEFAULT_PASSTHROUGH
PCIEASPM_DEFAULT PCIEASPM_POWERSAVE PCIEASPM_POWER_SUPERSAVE PCIEASPM_PERFORMANCE
CPU_FREQ_DEFAULT_GOV_PERFORMANCE CPU_FREQ_DEFAULT_GOV_POWERSAVE CPU_FREQ_DEFAULT_GOV_USERSPACE \
    CPU_FREQ_DEFAULT_GOV_ONDEMAND CPU_FREQ_DEFAULT_GOV_CONSERVATIVE CPU_FREQ_DEFAULT_GOV_SCHEDUTIL
X86_INTEL_TSX_MODE_OFF X86_INTEL_TSX_MODE_ON X86_INTEL_TSX_MODE_AUTO
LEGACY_VSYSCALL_EMULATE LEGACY_VSYSCALL_XONLY LEGACY_VSYSCALL_NONE
EXPOLINE_OFF EXPOLINE_AUTO EXPOLINE_FULL
PPC_BOOK3S_64 PPC_BOOK3E_64
INIT_STACK_NONE GCC_PLUGIN_STRUCTLEAK_USER GCC_PLUGIN_STRUCTLEAK_BYREF GCC_PLUGIN_STRUCTLEAK_BYREF_ALL \
    INIT_STACK_ALL_PATTERN INIT_STACK_ALL_ZERO
RANDSTRUCT_NONE RANDSTRUCT_FULL RANDSTRUCT_PERFORMANCE
DEFAULT_SECURITY_SELINUX DEFAULT_SECURITY_SMACK DEFAULT_SECURITY_TOMOYO DEFAULT_SECURITY_APPARMOR \
    DEFAULT_SECURITY_DAC
UNWINDER_ORC UNWINDER_FRAME_POINTER UNWINDER_GUESS UNWINDER_PROLOGUE UNWINDER_ARM
BRANCH_PROFILE_NONE PROFILE_ANNOTATED_BRANCHES PROFILE_ALL_BRANCHES
KASAN_GENERIC KASAN_SW_TAGS KASAN_HW_TAGS
KASAN_OUTLINE KASAN_INLINE
"""
# Choices whose members depend on the release: (first release, first release that no longer has this set).
_OF_RELEASES = {
    "PREEMPT_NONE PREEMPT_VOLUNTARY PREEMPT PREEMPT_RT": ((5, 3), (6, 13)),
    "PREEMPT_NONE PREEMPT_VOLUNTARY PREEMPT PREEMPT_LAZY": ((6, 13), (1000, 0)),
}
_IN_ANY_RELEASE = "PREEMPT_NONE PREEMPT_VOLUNTARY PREEMPT"


def choices(version: str | None) -> list[frozenset[str]]:
    release = tuple(map(int, version.split("."))) if version else ()
    current = [members for members, (first, end) in _OF_RELEASES.items() if first <= release < end]
    return [frozenset(line.split()) for line in (*_CHOICES.splitlines(), *(current or [_IN_ANY_RELEASE]))]


def overruled(values: Mapping[str, str], version: str | None) -> dict[str, str]:
    """The values that change where a config, in this order, sets several members of a choice."""
    enabled = [symbol for symbol, value in values.items() if value == "y"]
    changes: dict[str, str] = {}
    for members in choices(version):
        if len(chosen := [symbol for symbol in enabled if symbol in members]) > 1:
            *losers, winner = chosen
            changes |= dict.fromkeys(losers, "n")
            if "HZ" in values and (rate := winner.removeprefix("HZ_")).isdecimal():
                changes["HZ"] = rate
    return changes
