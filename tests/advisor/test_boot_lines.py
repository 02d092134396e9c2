"""A boot line means what it means to that kernel. benchmarks/boot_lines.py asks real kernels the same."""

import subprocess
import sys
from pathlib import Path

import pytest

from kadvise import Advisor
from kadvise.evidence.bootline import parse_cmdline
from kadvise.evidence.model import System
from kadvise.evidence.redact import redacted
from kadvise.rules.load import load_rules
from klab.core.boot_line import parse_argument
from klab.errors import InputError

X86 = """CPU_SUP_INTEL CPU_SUP_AMD KVM MITIGATION_PAGE_TABLE_ISOLATION MITIGATION_RETPOLINE MITIGATION_RETHUNK
MITIGATION_IBRS_ENTRY MITIGATION_IBPB_ENTRY MITIGATION_UNRET_ENTRY MITIGATION_SRSO MITIGATION_TSA
MITIGATION_CALL_DEPTH_TRACKING INIT_ON_ALLOC_DEFAULT_ON PREEMPT_DYNAMIC PREEMPT MEMCG AUDITSYSCALL SLUB_DEBUG
SECURITY_SELINUX SECURITY_SELINUX_BOOTPARAM SECURITY_APPARMOR IOMMU_SUPPORT IOMMU_DEFAULT_DMA_STRICT
TRANSPARENT_HUGEPAGE TRANSPARENT_HUGEPAGE_ALWAYS DEBUG_KMEMLEAK LSM="yama,selinux,bpf,apparmor"
"""
NO_KERNEL_VECTORS = "mitigations=auto,no_user_kernel,no_guest_host"


@pytest.mark.parametrize(
    ("version", "line", "rule", "state"),
    [
        *(
            ("6.12", f"mitigations={value}", "kpti", "costly")
            for value in ("no", "0", "OFF", "off,x", "offx")
        ),
        ("6.12", "mitigations=off mitigations=bad", "kpti", "ok"),
        ("6.12", "mitigations=off mitigations=auto", "kpti", "costly"),
        ("7.3", "mitigations=off mitigations=auto", "kpti", "ok"),
        ("7.3", "mitigations=offx", "retpoline", "ok"),
        ("6.12", 'mitigations="off"', "kpti", "ok"),
        ("6.12", 'mitigations=o"ff"', "kpti", "costly"),
        ("6.12", "x" * 2040 + " mitigations=off", "kpti", "costly"),
        ("6.12", "nopti pti=on", "kpti", "costly"),
        ("6.12", "pti=on nopti", "kpti", "ok"),
        ("6.1", "pti=on nopti", "kpti", "costly"),
        ("6.12", "pti=0", "kpti", "costly"),
        ("6.12", "kpti=0", "kpti", "costly"),
        ("6.1", "mitigations=off pti=on", "kpti", "costly"),
        ("6.12", "mitigations=off pti=on", "kpti", "ok"),
        ("7.3", "mitigations=off pti=on", "kpti", "costly"),
        ("6.17", "mitigations=off spectre_v2=retpoline", "retpoline", "unknown"),
        ("6.12", NO_KERNEL_VECTORS, "kpti", "costly"),
        *(("6.17", NO_KERNEL_VECTORS, rule, "ok") for rule in ("kpti", "retpoline", "retbleed-ibrs", "srso")),
        *(("7.3", NO_KERNEL_VECTORS, rule, "costly") for rule in ("mds", "tsa")),
        ("7.3", f"{NO_KERNEL_VECTORS},no_user_user,no_guest_guest", "mds", "ok"),
        ("7.3", "mitigations=auto,no_user_kernel", "retpoline", "costly"),
        ("7.3", "mitigations=auto,bad,no_user_kernel", "kpti", "costly"),
        ("6.12", "spectre_v2=off spectre_v2=bad", "retpoline", "costly"),
        ("7.3", "spectre_v2=off spectre_v2=bad", "retpoline", "ok"),
        ("6.12", "spectre-v2=off", "retpoline", "costly"),
        ("6.12", "ro -- nospectre_v2", "retpoline", "ok"),
        ("7.3", "ro -- nospectre_v2", "retpoline", "costly"),
        ("6.12", "spectre_v2=eibrs", "retpoline", "unknown"),
        ("6.12", "spectre_v2_user=prctl,ibpb", "ibpb-always", "costly"),
        ("6.12", "retbleed=off retbleed=nosmt", "retbleed-unret", "ok"),
        ("6.12", "mds=off", "mds", "unknown"),
        ("6.12", "mds=off tsx_async_abort=off mmio_stale_data=off", "mds", "ok"),
        ("6.12", "init_on_alloc=Nope", "init-on-alloc", "ok"),
        ("6.12", "init_on_alloc=0 init_on_alloc=maybe", "init-on-alloc", "ok"),
        ("6.12", "init_on_alloc=disable", "init-on-alloc", "costly"),
        ("7.3", "init_on_alloc=disable", "init-on-alloc", "ok"),
        ("6.12", "preempt=none", "preempt-full", "ok"),
        ("7.3", "preempt=none", "preempt-full", "costly"),
        ("6.12", "preempt=lazy", "preempt-full", "costly"),
        ("7.3", "preempt=lazy", "preempt-full", "ok"),
        ("6.12", "audit=no", "audit-syscall-context", "costly"),
        ("6.12", "audit=Off audit=1", "audit-syscall-context", "ok"),
        ("6.12", "selinux=off", "selinux", "costly"),
        ("6.12", "selinux=0x0", "selinux", "ok"),
        ("6.12", "selinux=0", "apparmor", "costly"),
        ("6.12", "lsm=apparmor,bpf,selinux", "selinux", "ok"),
        ("6.12", "iommu=pt iommu.passthrough=0", "iommu-strict", "costly"),
        ("6.12", "intel_iommu=on,strict iommu.strict=0", "iommu-strict", "costly"),
        ("6.12", "transparent_hugepage=Never", "thp", "costly"),
        ("6.12", "cgroup_disable=memory cgroup_disable=io", "memcg", "ok"),
        ("6.12", "kmemleak=off kmemleak=on", "kmemleak", "ok"),
        ("6.12", "slub_debug=- slab_debug", "slub-debug", "costly"),
        ("6.12", "slub_debug=FZ slab_debug=-", "slub-debug", "ok"),
        ("6.12", "slub_debug=P,dentry slub_debug=-", "slub-debug", "costly"),
    ],
)
def test_x86(advisor, config, version, line, rule, state):
    assert advisor.check(config(X86, version), System(cmdline=line)).finding(rule).state == state


@pytest.mark.parametrize(
    ("line", "rule", "state"),
    [
        ("kpti=0", "kpti", "ok"),
        ("kpti=off", "kpti", "ok"),
        ("nopti", "kpti", "costly"),
        ("pti=off", "kpti", "costly"),
        ("mitigations=off kpti=1", "kpti", "costly"),
        ("spectre_v2=off", "arm64-spectre-v2", "costly"),
        ("nospectre_v2", "arm64-spectre-v2", "ok"),
    ],
)
def test_arm64(advisor, config, line, rule, state):
    path = config("UNMAP_KERNEL_AT_EL0", arch="arm64")
    assert advisor.check(path, System(cmdline=line)).finding(rule).state == state


def test_the_version_is_asked_for_only_where_it_matters(advisor, file):
    fragment = file("CONFIG_X86_64=y\nCONFIG_PAGE_TABLE_ISOLATION=y\n")
    plain, ordered = (
        advisor.check(fragment, System(cmdline=line)).finding("kpti") for line in ("nopti", "pti=on nopti")
    )
    assert (plain.state, ordered.state) == ("ok", "unknown")
    assert "--kernel-version" in " ".join(ordered.missing)


def test_ignored_arguments_are_named(advisor, config):
    line = "ro mitigations=no kpti=0 preempt=none iommu=soft pti=off vendor=1"
    notes = advisor.check(config(X86, "7.3"), System(cmdline=line)).notes
    assert "This kernel does not act on these boot arguments: mitigations=no kpti=0 preempt=none" in notes


def test_every_built_in_parameter_is_described_and_survives_a_recording():
    rules = load_rules()
    conditions = [*rules.define.values(), *(c for rule in rules.rules.values() for c in rule.conditions)]
    words = {word for c in conditions for name, words in c.calls if name.startswith("boot") for word in words}
    words |= {
        word for rule in rules.rules.values() for fix in rule.remedy for word in (fix.boot or "").split()
    }
    assert {parse_argument(word)[0] for word in words} - rules.parameters.keys() == set()
    assert (
        set(redacted(System(cmdline=" ".join(rules.parameters))).cmdline.split()) == rules.parameters.keys()
    )


def test_a_users_own_parameter(config, rule_file):
    rules = rule_file(
        """parameters.trace = { when = 'version >= "6.0"', values = ["on", "off"] }""",
        own=["""active = 'not boot("trace=off")'"""],
    )
    states = [
        Advisor(rule_files=[rules]).check(config("OWN", version), System(cmdline=line)).finding("own").state
        for version, line in [("6.1", "trace=off"), ("6.1", "trace=0"), ("5.4", "trace=off")]
    ]
    assert states == ["ok", "costly", "costly"]


@pytest.mark.parametrize(
    ("preamble", "active", "cause"),
    [
        ("", 'boot("mitigations=none")', "gives mitigations no value 'none'"),
        ("parameters.a = { when = 'boot(\"a\")', type = 'flag' }", "A", "cannot use `boot`"),
        ("parameters.a = { values = ['b'], spelled = { b = '(' } }", "A", "bad pattern"),
        ("parameters.a = {}", "A", "has `values` or `adds`"),
    ],
)
def test_mistakes_in_parameters_are_named(rule_file, preamble, active, cause):
    with pytest.raises(InputError, match=cause):
        load_rules([rule_file(preamble, own=[f"active = '{active}'"])])


@pytest.mark.parametrize(
    "text",
    [
        'GRUB_CMDLINE_LINUX=ro\nGRUB_CMDLINE_LINUX+=" nosmt"',
        "EXTRA='nosmt'\nexport GRUB_CMDLINE_LINUX=\"ro $EXTRA\" # not GRUB_CMDLINE_LINUX=x",
        'A=no; B=${A}smt; GRUB_CMDLINE_LINUX="ro "$B',
        'GRUB_CMDLINE_LINUX="ro \\\n  nosmt"\nGRUB_DISTRIBUTOR=`lsb_release -i -s 2> /dev/null || echo Own`',
        'GRUB_CMDLINE_LINUX=ro\nGRUB_CMDLINE_LINUX="${GRUB_CMDLINE_LINUX:+$GRUB_CMDLINE_LINUX }nosmt"',
        'GRUB_CMDLINE_LINUX="${GRUB_CMDLINE_LINUX:-ro}"\nif true; then A=1; fi\n'
        "GRUB_CMDLINE_LINUX_DEFAULT=nosmt",
        'GRUB_CMDLINE_LINUX_DEFAULT=x\nunset GRUB_CMDLINE_LINUX_DEFAULT\nGRUB_CMDLINE_LINUX="ro nosmt"',
    ],
)
def test_grub_defaults_are_read_as_the_shell_reads_them(text):
    script = f"{text}\necho $GRUB_CMDLINE_LINUX $GRUB_CMDLINE_LINUX_DEFAULT"
    by_shell = subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout.strip()
    assert parse_cmdline(text).cmdline == by_shell == "ro nosmt"


@pytest.mark.parametrize(
    "text",
    [
        'GRUB_CMDLINE_LINUX="ro $ELSEWHERE"',
        'GRUB_CMDLINE_LINUX="ro $(cat /etc/more)"',
        'GRUB_CMDLINE_LINUX="ro \\$tuned_params"',
        'GRUB_CMDLINE_LINUX="ro nosmt',
        "if [ -d /x ]; then\n  GRUB_CMDLINE_LINUX=nosmt\nfi",
        "[ -d /x ] && GRUB_CMDLINE_LINUX=nosmt",
        "GRUB_CMDLINE_LINUX=ro\n. /etc/default/more",
        "A=xx\n" + 'A="$A$A"\n' * 40 + "GRUB_CMDLINE_LINUX=$A",
    ],
)
def test_a_grub_line_that_only_running_would_show_is_refused(text):
    with pytest.raises(InputError, match="depends on"):
        parse_cmdline(text)


@pytest.mark.slow
@pytest.mark.kernel
def test_a_real_kernel_agrees(debian_kernel):
    benchmark = Path(__file__).parents[2] / "benchmarks/boot_lines.py"
    result = subprocess.run([sys.executable, benchmark, debian_kernel], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert " agrees" in result.stdout
