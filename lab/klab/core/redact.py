"""Keeps secrets out of what is stored and printed. What is not known to be harmless counts as one.

A recording of someone's system leaves such things out: see the `shareable_` functions. A result has to show
that two kernels were booted differently, so there the `masked_` functions put MASK in their place.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping

from klab.core.boot_line import boot_words, name_and_value, split_at_init

MASK = "REDACTED"

# The kernel's own switches for mitigations, hardening, debugging, memory, scheduling and power.
_BOOT_PARAMETER = re.compile(
    r"mitigations|k?pti|no(?:pti|pcid|invpcid|kaslr|smt|smap|smep|ibrs|ibpb|hz\w*|watchdog|softlockup|spec\w*|bp|tsc"
    r"|_(?:entry|uaccess|rfi|stf)_\w+|randmaps|hlt|hugeiomap|hugevmalloc|fsgsbase)"
    r"|spec(?:tre)?_\w+|ssbd|retbleed|l1tf|l1d_flush|mds|tsx\w*|tsa|mmio_stale_data|srbds|gather_data_sampling"
    r"|reg_file_data_sampling|indirect_target_selection|vmscape|ibt|cfi|kvm(?:_intel|_amd|_arm)?\.\w+|arm64\.no\w+"
    r"|init_on_(?:alloc|free)|hardened_usercopy|randomize_kstack_offset|sl[au]b_\w+|page_(?:alloc\.\w+|poison|owner"
    r"|table_check)|debug_(?:pagealloc|guardpage_minorder|objects)|no_debug_objects|vm_debug|dma_debug|vsyscall"
    r"|(?:kasan|kfence|kcsan|kmsan|lockdep|zswap|randomize)[\w.]*|kmemleak|stack_depot_disable|stacktrace|ftrace"
    r"|rodata|lockdown|lsm|security|selinux|enforcing|apparmor|ima_(?:policy|appraise|tcb|appraise_tcb)|audit\w*"
    r"|cgroup(?:_disable|_enable|_no_v1|_favordynmods|\.memory)|swapaccount|psi|(?:no)?delayacct|schedstats|noautogroup|profile"
    r"|systemd\.unified_cgroup_hierarchy|transparent_hugepage\w*|thp_\w+|(?:default_)?hugepages?\w*|hugetlb_\w+"
    r"|numa\w*|preempt|threadirqs|isolcpus|irqaffinity|rcu\w*(?:\.\w+)?|skew_tick|highres|nmi_watchdog|tsc"
    r"|clocksource|(?:intel_|amd_)?iommu(?:\.\w+)?|swiotlb|mem_encrypt|idle|(?:intel_idle|processor|cpuidle"
    r"|cpufreq|workqueue)\.\w+|(?:intel|amd)_pstate|split_lock_detect|pcie_aspm(?:\.policy)?|maxcpus|nr_cpus"
    r"|clearcpuid|rseq_debug|sysctl\.(?:vm\.\w+|kernel\.(?:numa_|sched_|nmi_|watchdog|task_delay|split_lock)\w*)"
)
# What klab adds to a boot line, and the commonest words of any other. They say nothing of tuning.
_ROUTINE_PARAMETER = re.compile(
    r"console|earlyprintk|panic|log_buf_len|noreplace_smp|cryptomgr\.notests|nolapic_timer|klab\.(?:home|boot)"
    r"|ro|rw|quiet|splash|debug|loglevel|mem|nosmp|noapic|nolapic|acpi"
)
_NUMBERS = re.compile(r"-?\d{1,20}(?: -?\d{1,20})*")
_WORD_SYSCTLS = {"net.core.default_qdisc", "net.ipv4.tcp_congestion_control", "vm.mem_profiling"}
_CONFIG_STRING = re.compile(r'^CONFIG_(\w+)="(.+)"$', re.MULTILINE)
_PRIVATE_SYMBOL = re.compile(r"KEY|HOSTNAME|SALT|PATH|FILE|DIR$|SOURCE|FIRMWARE|LIST$|PARTITION|INIT$")
_SECRET_SETTING = re.compile(r"(?:key|secret|password)$")
_PARAMETER_NAME = re.compile(r"[a-z][a-z0-9_.-]*|BOOT_IMAGE")
_SWITCH = re.compile(r"[01yYnN]|on|off")
_LOGGED_LINE = re.compile(r"(?:Kernel command|Command) line: (.*)")
_SHORTEST_SECRET = 4  # masking a shorter value would also hit unrelated text in a log


def shareable_boot_line(line: str) -> str:
    for_kernel, _ = split_at_init(line)
    return " ".join(word.replace('"', "") for word in for_kernel if _is_among(word, _BOOT_PARAMETER))


def shareable_config(text: str) -> str:
    return _CONFIG_STRING.sub(_shareable_option, text)


def _shareable_option(setting: re.Match[str]) -> str:
    symbol, value = setting.groups()
    if "CMDLINE" in symbol:
        value = shareable_boot_line(value.replace("\\", ""))
    elif _PRIVATE_SYMBOL.search(symbol):
        value = ""
    return f'CONFIG_{symbol}="{value}"'


def shareable_sysctls(sysctls: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value for name, value in sysctls.items() if name in _WORD_SYSCTLS or _NUMBERS.fullmatch(value)
    }


def _is_among(word: str, names: re.Pattern[str]) -> bool:
    name, value = name_and_value(word)
    return bool(names.fullmatch(name.replace("-", "_"))) and " " not in value


def masked_word(word: str) -> str:
    is_short_word = len(word) < _SHORTEST_SECRET  # such as `--`, or a run level
    if is_short_word or _is_among(word, _BOOT_PARAMETER) or _is_among(word, _ROUTINE_PARAMETER):
        return word
    name, value = name_and_value(word)
    if not (_PARAMETER_NAME.fullmatch(name) and value.strip("=")):  # a bare word may be a key itself
        return MASK
    return word if _SWITCH.fullmatch(value) else f"{name}={MASK}"


def masked_boot_line(line: str) -> str:
    return " ".join(map(masked_word, boot_words(line)))


def boot_line_recipe(line: str) -> str:
    """The boot line as a cache key. Recipes are stored in plain text, so secrets become a digest."""
    if all(masked_word(word) == word for word in boot_words(line)):
        return line
    return f"{masked_boot_line(line)} {hashlib.sha256(os.fsencode(line)).hexdigest()[:16]}"


def masked_setting(path: str, value: str) -> str:
    """Masks the value of a file in /proc/sys or /sys if the file's name suggests a secret."""
    return MASK if _SECRET_SETTING.search(path) else value


def masked_option(symbol: str, value: str) -> str:
    """Masks secrets in a Kconfig value, which is spelled as in .config, with its quotes."""
    if "CMDLINE" in symbol and value.startswith('"'):
        line = value[1:-1].replace("\\", "")
        return f'"{masked_boot_line(line)}"'
    return f'"{MASK}"' if "pkcs11:" in value else value  # such a URI may hold a PIN


def masked_arguments(text: str, boot_line: str) -> str:
    """Masks this boot line's secret arguments where they appear as whole words, as in a kernel's label."""
    for word in boot_words(boot_line):
        text = re.sub(rf"(?<!\S){re.escape(word)}(?!\S)", masked_word(word).replace("\\", r"\\"), text)
    return text


def logged_boot_lines(log: str) -> list[str]:
    return _LOGGED_LINE.findall(log)


def masked_text(text: str, boot_line: str) -> str:
    """A log or a message without the secrets of this boot line."""
    secrets = [word for word in dict.fromkeys(boot_words(boot_line)) if masked_word(word) != word]
    for pattern, mask in _replacements(sorted(secrets, key=len, reverse=True)):
        text = re.sub(rf"(?<![A-Za-z0-9]){pattern}(?![A-Za-z0-9])", mask, text)
    return text


def _replacements(secrets: Iterable[str]) -> list[tuple[str, str]]:
    """(pattern, mask) pairs: whole arguments first, and then the partial forms in which logs repeat them."""
    whole, parts = [], []
    for word in secrets:
        name, value = name_and_value(word)
        mask = masked_word(word)
        whole.append((re.escape(word), mask))
        if mask == MASK:
            parts.append((re.escape(word.replace('"', "")), MASK))
        if len(value) >= _SHORTEST_SECRET:
            parts.append((re.escape(value), MASK))
        if mask != MASK:  # the log may have truncated the value, or quoted it for a shell
            parts.append((rf"{re.escape(name)}=(?!{MASK}\b[\"',]*(?:\s|$))\S+", mask))
    return [*whole, *parts]


# The boot lines that this process has used, so that --verbose can mask them wherever they stand in a command.
BOOT_LINES_IN_USE: set[str] = set()
