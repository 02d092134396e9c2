import pytest

from kadvise.advice.facts import Facts
from kadvise.evidence.model import Activity, Cpu, Syscall, System
from kadvise.rules.conditions import Condition
from kadvise.rules.load import RuleSet
from klab.kernel.config import KernelConfig

RULES = RuleSet(aliases={"NEW": ("NEW", "OLD")}, define={"on": Condition("ON")})
VALUES = {"ON": "y", "MOD": "m", "OFF": "n", "OLD": "y", "NEW": "n", "HZ": "1000", "LSM": '"yama,bpf"'}


def evaluate(text, values=VALUES, arch="x86_64", complete=False, workload=None, **system):
    config = KernelConfig(values, "6.1.20", arch, complete)
    return Condition(text).evaluate(Facts(RULES, config, System(**system), workload))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ON and MOD and not OFF and CONFIG_ON and on", True),
        ("NEW", True),
        ("ABSENT", None),
        ("not ABSENT", None),
        ("ABSENT and OFF", False),
        ("ABSENT and ON", None),
        ("ABSENT or ON", True),
        ("ABSENT or OFF", None),
        ("first(ABSENT, OFF, ON)", False),
        ("disabled(OFF) and not disabled(ON)", True),
        ("250 < HZ <= 1000", True),
        ("OFF > 0", False),
        ('"bpf" in LSM and MOD == "m"', True),
        ('version <= "6.1" and version < "6.10" and version > "6.1.3"', True),
        ('version >= "6.1.20.1"', False),
        ('arch in ("arm64", "arm")', False),
        ('sysctl("vm.x") == 1', None),
        ('cpu("meltdown", "PTI")', None),
        ('calls("read") or rate("read") > 0 or sampled("f") > 0 or audit_rules > 0', None),
        ('program("*") or boot("nopti")', False),
    ],
)
def test_three_values(text, expected):
    assert evaluate(text) is expected


def test_absent_from_a_whole_config_is_off_but_not_disabled():
    assert evaluate("ABSENT", complete=True) is False
    assert evaluate("disabled(ABSENT)", complete=True) is False


def test_evidence():
    workload = Activity("x", programs=["redis-server"], syscalls={"read": Syscall(50)}, cpu_seconds=2)
    assert evaluate('program("redis*") and rate("read") == 25 and not calls("fork")', workload=workload)
    assert evaluate('cpu("meltdown", "pti")', vulnerabilities={"meltdown": "Mitigation: PTI"})
    assert evaluate('cpu_flag("pcid") and cpu_model == 85', cpu=Cpu(model=85, flags=frozenset(["pcid"])))
    assert evaluate('sysctl("vm.x") == 2', cmdline="sysctl.vm.x=2")


@pytest.mark.parametrize(
    ("text", "cmdline", "expected"),
    [
        ('boot("a=0")', "a=off", True),
        ('boot("a=0")', "a=0 a=1", False),
        ('boot("a_b=x")', "a-b=w,x", True),
        ('boot("a")', "ab b=a", False),
        ('boot("a")', "b -- a", False),
        ('boot_lists("a=x")', "a=x a=y", True),
        ('boot_value("a") > 2', "a=3", True),
    ],
)
def test_boot_line(text, cmdline, expected):
    assert evaluate(text, cmdline=cmdline) is expected


@pytest.mark.parametrize(
    ("arch", "mode", "loader", "winner"),
    [
        ("x86_64", "CMDLINE_BOOL", None, "built-in"),
        ("x86_64", "CMDLINE_BOOL", "a=loader", "loader"),
        ("x86_64", "CMDLINE_OVERRIDE", "a=loader", "built-in"),
        ("arm64", "CMDLINE_FORCE", "a=loader", "built-in"),
        ("arm64", "CMDLINE_FROM_BOOTLOADER", "a=loader", "loader"),
        ("arm64", "CMDLINE_FROM_BOOTLOADER", "", "built-in"),
        ("arm64", "CMDLINE_FROM_BOOTLOADER", None, "neither"),
        ("riscv", "CMDLINE_EXTEND", "a=loader", "built-in"),
    ],
)
def test_built_in_command_line(arch, mode, loader, winner):
    values = {"CMDLINE": '"a=built-in"', mode: "y"}
    for side in ("built-in", "loader"):
        assert evaluate(f'boot("a={side}")', values, arch, cmdline=loader) is (side == winner)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "A and",
        'open("file")',
        "A.b",
        "version",
        "version > 6.1",
        'arch == "x86"',
        'sysctl("a")',
        'sysctl("a") > B',
        'cpu("a")',
        'cpu("a", "(")',
        "boot()",
        "A is None",
        "A in ()",
        "not " * 30 + "A",
        "A or " * 1000 + "A",
    ],
)
def test_refused(text):
    with pytest.raises(ValueError, match=r"\w"):
        Condition(text)
