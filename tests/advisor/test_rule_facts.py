"""Every name in rules.toml exists in a real kernel, and no free remedy costs a defence."""

import re
from fnmatch import filter as matching
from functools import cached_property
from pathlib import Path

import pytest

from kadvise.evidence.knobs import KNOBS
from kadvise.rules.load import load_rules
from klab.kernel.config import read_config

RULES = load_rules()
REMEDIES = [(rule, remedy) for rule in RULES.rules.values() for remedy in rule.remedy]
CONDITIONS = [*RULES.define.values(), *(c for rule in RULES.rules.values() for c in rule.conditions)]
CORPUS = Path(__file__).parents[3] / "shared/corpus/configs"

# In neither 6.1 nor 6.12, and so checked against configs of the versions that had them.
SYMBOLS_OF_OTHER_VERSIONS = {
    *("CALL_DEPTH_TRACKING", "CC_STACKPROTECTOR_STRONG", "CONTEXT_TRACKING_FORCE", "DEBUG_PI_LIST"),
    *("HARDENED_USERCOPY_DEFAULT_ON", "KSTACK_ERASE", "PREEMPT_LAZY"),
    *("KSTACK_ERASE_RUNTIME_DISABLE", "MITIGATION_GDS_FORCE", "NO_HZ_FULL_ALL", "RCU_NOCB_CPU_ALL"),
    *("RCU_NOCB_CPU_NONE", "ARCH_HAS_CPU_ATTACK_VECTORS", "ARCH_HAS_PREEMPT_LAZY"),
    *("DEBUG_ATOMIC", "DEBUG_VFS"),
}
# In neither tree nor any of those configs, and so looked up by name in other sources.
LOOKED_UP_SYMBOLS = {
    "CGROUP_MEM_RES_CTLR",
    "CFI",
    "GCC_PLUGIN_RANDSTRUCT_PERFORMANCE",
    "KMALLOC_PARTITION_CACHES",
    "RSEQ_DEBUG_DEFAULT_ENABLE",
    "RSEQ_STATS",
}
LOOKED_UP_PARAMETERS = {
    *("nodelayacct", "mitigations=no_cross_thread"),
    *("mitigations=auto,no_user_kernel,no_user_user", "rseq_debug", "rseq_debug=0"),
    *(f"mitigations=no_{vector}" for vector in ("user_kernel", "user_user", "guest_host", "guest_guest")),
}
LOOKED_UP_FUNCTIONS = {"__x86_return_skl", "context_tracking_user_*", "write_ibpb", "__account_obj_stock"}
LOOKED_UP_FUNCTIONS |= {"mem_cgroup_sk_*charge", "__sanitizer_cov_stack_depth", "__rseq_debug_syscall_return"}
# SYSCALL_DEFINE makes these names.
LOOKED_UP_FUNCTIONS |= {"*sys_clock_gettime", "*sys_gettimeofday"}

SOURCE_FOLDERS = (
    *("kernel", "mm", "lib", "security", "net/core", "drivers/iommu", "drivers/clocksource"),
    *("drivers/cpufreq", "drivers/pci/pcie", "arch/x86", "arch/arm64/kernel", "arch/arm64/mm"),
    *("arch/powerpc/kernel", "arch/s390/kernel"),
)
SOURCE_FILES = (
    *("fs/userfaultfd.c", "drivers/base/cpu.c", "virt/kvm/kvm_main.c", "fs/sync.c", "fs/fs-writeback.c"),
    *("fs/ext4/fsync.c", "fs/xfs/xfs_file.c", "fs/btrfs/file.c", "net/netfilter/nf_tables_core.c"),
    *(f"net/netfilter/nf_conntrack_{name}.c" for name in ("core", "proto", "proto_tcp")),
    *(f"net/ipv4/{name}.c" for name in ("tcp", "tcp_input", "tcp_ipv4", "tcp_minisocks")),
    *("net/ipv4/inet_connection_sock.c", "net/ipv4/inet_hashtables.c"),
    *("net/ipv4/netfilter/ip_tables.c", "net/ipv6/netfilter/ip6_tables.c"),
)


class Tree:
    def __init__(self, root):
        self.root = root

    @cached_property
    def kconfig(self):
        """The bodies of each symbol's definitions."""
        folders = ("arch", "drivers/cpufreq", "drivers/idle", "drivers/iommu", "drivers/pci", "fs", "init")
        folders += ("kernel", "lib", "mm", "net", "security")
        text = "\n".join(read(path) for name in folders for path in (self.root / name).rglob("Kconfig*"))
        _, *parts = re.split(r"^\s*(?:menu)?config (\w+)\s*$", text, flags=re.MULTILINE)
        bodies = {}
        for symbol, body in zip(parts[::2], parts[1::2], strict=True):
            bodies[symbol] = bodies.get(symbol, "") + body
        return bodies

    @cached_property
    def code(self):
        paths = [path for folder in SOURCE_FOLDERS for path in (self.root / folder).rglob("*.[cS]")]
        return "\n".join(map(read, [*paths, *(self.root / name for name in SOURCE_FILES)]))

    @cached_property
    def functions(self):
        """Names that a line at the left margin defines or exports, in C or assembly."""
        heads = re.findall(r"\n(\w[^\n(=]*)\((\w*)", self.code)
        return {
            argument if head.startswith(("SYM_", "EXPORT_SYMBOL")) else re.split(r"\W", head)[-1]
            for head, argument in heads
        } | set(re.findall(r"(__x86_indirect_\w*thunk_|__h?w?asan_(?:load|store))", self.code))

    @cached_property
    def parameters(self):
        """Each documented boot parameter's text, and "" for those that only the code registers."""
        registered = re.findall(r'\n(?:early_param|__setup|__setup_param)\("([\w.-]+)', self.code)
        manual = read(self.root / "Documentation/admin-guide/kernel-parameters.txt")
        entries = dict.fromkeys(registered, "")
        for name, text in re.findall(r"\n\t([\w.-]+)(.*(?:\n(?!\t\w).*)*)", manual):
            entries[name] = entries.get(name, "") + text
        return entries


def read(path):
    return path.read_text(errors="replace")


def arguments_of(*functions):
    return [arguments for c in CONDITIONS for name, arguments in c.calls if name in functions]


@pytest.fixture(scope="module")
def trees(kernel_tree, kernel_tree_6_1):
    return {"6.12": Tree(kernel_tree), "6.1": Tree(kernel_tree_6_1)}


def in_no_tree(trees, names, has):
    assert names
    return {name for name in names if not any(has(tree, name) for tree in trees.values())}


def test_symbols_exist(trees):
    used = {symbol for condition in CONDITIONS for symbol in condition.symbols}
    used |= {symbol for _, remedy in REMEDIES for symbol in remedy.config} | RULES.aliases.keys()
    missing = in_no_tree(trees, used, lambda tree, symbol: symbol in tree.kconfig)
    assert missing == SYMBOLS_OF_OTHER_VERSIONS | LOOKED_UP_SYMBOLS


@pytest.mark.skipif(not CORPUS.is_dir(), reason="needs the corpus of configs")
def test_symbols_of_other_versions_are_in_real_configs():
    seen = {symbol for path in CORPUS.glob("*.config") for symbol in read_config(path).values}
    assert SYMBOLS_OF_OTHER_VERSIONS - seen == set()


def test_remedies_set_only_symbols_that_have_a_prompt(trees):
    def has_prompt(tree, symbol):
        bodies = "".join(tree.kconfig.get(name, "") for name in RULES.names(symbol))
        return re.search(r'^\s*(bool|tristate|int|prompt)\s+"', bodies, re.MULTILINE)

    symbols = {symbol for _, remedy in REMEDIES for symbol in remedy.config}
    lost_its_prompt = {"GCC_PLUGIN_RANDSTRUCT"}
    newer = {"RSEQ_DEBUG_DEFAULT_ENABLE", "RSEQ_STATS"}
    assert in_no_tree(trees, symbols, has_prompt) - SYMBOLS_OF_OTHER_VERSIONS == lost_its_prompt | newer


def test_boot_parameters_exist_and_take_these_values(trees):
    def takes(tree, argument):
        name, _, value = argument.partition("=")
        if name not in tree.parameters and f"module_param_call({name.partition('.')[2]}," not in tree.code:
            return False
        is_switch = value in ("", "0", "1", "on", "off", "true", "false", "-")
        documented = re.findall(r"[\w-]+", tree.parameters.get(name, ""))
        return is_switch or value in documented or f'"{value}"' in tree.code

    tested = {item for items in arguments_of("boot", "booted_with", "boot_value") for item in items}
    advised = {item for _, remedy in REMEDIES for item in (remedy.boot or "").split()}
    assert in_no_tree(trees, tested | advised, takes) == LOOKED_UP_PARAMETERS


def test_sysctls_exist(trees):
    def has_sysctl(tree, name):
        return re.search(rf'\.procname\s*=\s*"{name.rpartition(".")[2]}"', tree.code)

    names = {name for (name,) in arguments_of("sysctl")}
    names |= {name for _, remedy in REMEDIES for name in remedy.sysctl}
    assert in_no_tree(trees, names, has_sysctl) == set()


def test_files_that_remedies_write_exist(trees):
    def has_file(tree, path):
        name = Path(path).name
        return re.search(rf'(?:"|ATTR\w*\(|_rw\(|module_param\w*\(){name}[",)]', tree.code)

    assert in_no_tree(trees, {path for _, remedy in REMEDIES for path in remedy.write}, has_file) == set()


def test_knobs_are_ones_that_are_read():
    assert {name for (name,) in arguments_of("knob")} - KNOBS.keys() == set()


def test_vulnerabilities_are_ones_that_the_kernel_reports(trees):
    names = {name for name, _ in arguments_of("cpu")}
    assert in_no_tree(trees, names, lambda tree, name: f"&dev_attr_{name}.attr" in tree.code) == set()


def test_functions_exist(trees):
    patterns = {pattern for rule in RULES.rules.values() for pattern in rule.functions}
    missing = in_no_tree(trees, patterns, lambda tree, pattern: matching(tree.functions, pattern))
    assert missing == LOOKED_UP_FUNCTIONS


def test_cited_kernel_files_exist(trees):
    cited = {name for rule in RULES.rules.values() for name in rule.references if name not in RULES.sources}
    places = [name.removeprefix("linux-").split(":") for name in cited]
    assert places
    assert [path for version, path in places if not (trees[version].root / path).is_file()] == []


def test_every_source_is_cited():
    cited = {name for rule in RULES.rules.values() for name in rule.references}
    assert RULES.sources.keys() - cited == set()


def test_what_the_kernel_calls_hardening_is_given_up_only_as_hardening(kernel_tree):
    fragments = [
        kernel_tree / "kernel/configs/hardening.config",
        *kernel_tree.glob("arch/*/configs/hardening.config"),
    ]
    defences = {name for path in fragments for name, on in read_config(path).values.items() if on == "y"}
    # Recommended by the Kernel Self-Protection Project, despite their names.
    defences |= {"DEBUG_LIST", "DEBUG_SG", "DEBUG_NOTIFIERS", "DEBUG_CREDENTIALS", "DEBUG_VIRTUAL"}
    defences |= {"SLUB_DEBUG_ON", "SCHED_STACK_END_CHECK", "BUG_ON_DATA_CORRUPTION", "KASAN_HW_TAGS"}
    classes = {
        rule.terms(remedy)[0]
        for rule, remedy in REMEDIES
        for symbol, value in remedy.config.items()
        if value == "n" and not defences.isdisjoint(RULES.names(symbol))
    }
    assert classes == {"hardening"}


def test_no_defence_can_be_changed_for_free():
    free = [
        rule.id
        for rule, remedy in REMEDIES
        if rule.tradeoff in ("hardening", "mitigation")
        and rule.terms(remedy)[0] == "none"
        and not remedy.advice
    ]
    assert free == []


def test_the_root_causes_of_lebench_have_their_figures():
    causes = {
        *("kpti", "retpoline", "slab-freelist-random", "hardened-usercopy", "fault-around", "memcg", "thp"),
        *("userfaultfd", "forced-context-tracking", "tlb-layout", "cpu-idle-states"),
    }
    with_figure = {rule.id for rule in RULES.rules.values() if "lebench" in (f.source for f in rule.figure)}
    assert causes - with_figure == set()


def test_what_users_rely_on_is_not_removed_for_free():
    # The latency tracers serve those who tune a system; some Btrfs formats mount only on a debug build.
    features = {"IRQSOFF_TRACER", "PREEMPT_TRACER", "BTRFS_DEBUG"}
    classes = {
        symbol: rule.terms(remedy)[0]
        for rule, remedy in REMEDIES
        for symbol in features & remedy.config.keys()
    }
    assert classes == dict.fromkeys(features, "feature")
