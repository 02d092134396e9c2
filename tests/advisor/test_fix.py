import subprocess

import pytest

from kadvise import Advisor
from kadvise.evidence.model import Syscall
from klab.kernel.config import parse_config, read_config

EVERYTHING = "features,hardening,mitigations"
MIXED = "PROVE_LOCKING USERFAULTFD DEBUG_LIST SLAB_FREELIST_RANDOM MITIGATION_PAGE_TABLE_ISOLATION"
DEFENCE = ['tradeoff = "hardening"', 'gives_up = "A defence."']


def settings(fragment):
    return parse_config(fragment + "CONFIG_END=y\n", "fragment").values.keys() - {"END"}


@pytest.mark.parametrize(
    ("allow", "removed"),
    [
        ("", ""),
        ("features", "USERFAULTFD"),
        ("Hardening", "DEBUG_LIST SLAB_FREELIST_RANDOM"),
        ("kpti, userfaultfd", "MITIGATION_PAGE_TABLE_ISOLATION USERFAULTFD"),
        (EVERYTHING, MIXED),
    ],
)
def test_only_what_is_allowed_is_given_up(kadvise, config, allow, removed):
    fragment = kadvise("fix", config(MIXED), "--allow", allow).stdout
    assert settings(fragment) & set(MIXED.split()) == {"PROVE_LOCKING", *removed.split()}
    assert ("Exposure" in fragment) == bool(allow)


def test_an_unknown_class_is_refused(kadvise, config):
    assert "did you mean features" in kadvise("fix", config(), "--allow", "featurs", status=2).stderr


def test_output_files(kadvise, config, rule_file, tmp_path):
    rules = rule_file(
        """define = { listed = 'boot_lists("list=a")' }""",
        one=['remedy = [{ sysctl = { "vm.a" = "0" } }, { boot = "list=a" }, { config = { ONE = "n" } }]'],
        two=['remedy = [{ write = { "/sys/b" = "5%" } }, { boot = "list=b" }, { boot = "second-best" }]'],
        defence=[*DEFENCE, 'remedy = [{ sysctl = { "vm.c" = "0" } }, { boot = "unsafe" }]'],
    )
    path = config("ONE TWO DEFENCE")
    original = path.read_text()
    kadvise("fix", path, "--rules", rules, "--output", tmp_path / "out")
    files = {file.name: file.read_text() for file in (tmp_path / "out").iterdir()}
    assert files["kadvise.cmdline"] == "list=a list=b\n"
    assert files["kadvise-sysctl.conf"] == "vm.a = 0\n"
    assert files["kadvise-tmpfiles.conf"] == "w /sys/b - - - - 5%%\n"
    assert "ONE" in settings(files["kadvise.config"])
    assert "unsafe" not in files["kadvise.config"]
    assert path.read_text() == original


def test_the_config_is_never_overwritten(kadvise, config, tmp_path):
    path = config(name="kadvise.config")
    assert "which is an input" in kadvise("fix", path, "--output", tmp_path, status=2).stderr


def test_a_file_name_cannot_add_a_setting(kadvise, config):
    names = ["a\nCONFIG_ODD=y", *("x" * size + " CONFIG_ODD is not set" for size in (20, 40, 120))]
    assert not any("ODD" in settings(kadvise("fix", config(name=name)).stdout) for name in names)


def test_what_the_workload_needs_stays(kadvise, config, recording):
    profile = recording(
        syscalls={"userfaultfd": Syscall(1)}, facts=frozenset(["memory-cgroup", "userfaultfd"])
    )
    fragment = kadvise("fix", config("MEMCG USERFAULTFD"), "--profile", profile, "--allow", EVERYTHING).stdout
    assert not settings(fragment) & {"MEMCG", "USERFAULTFD"}
    assert "cgroup_disable=memory" not in fragment
    assert "userfaultfd: the workload needs this" in fragment


def test_a_waived_finding_stays(kadvise, config, file):
    waivers = file('[[waiver]]\nrule = "lockdep"\nreason = "debug flavour"')
    fragment = kadvise("fix", config("PROVE_LOCKING"), "--waivers", waivers).stdout
    assert "PROVE_LOCKING" not in settings(fragment)
    assert "waived: debug flavour" in fragment


def test_the_worse_finding_wins_a_clash(config, rule_file):
    rules = rule_file(
        mild=['remedy = [{ boot = "level=1" }, { config = { LEVEL = "1" } }]'],
        worse=['severity = "high"', 'remedy = [{ boot = "level=2" }, { config = { LEVEL = "2" } }]'],
    )
    fix = Advisor(rule_files=[rules]).fix(config("MILD WORSE LEVEL=0"))
    assert fix.settings("config")["LEVEL"] == "2"
    assert ("mild", "a worse finding sets LEVEL otherwise") in fix.left
    assert list(fix.settings("boot")) == ["level=2"]


def test_a_boot_argument_takes_no_defence_with_it(config, rule_file):
    rules = rule_file(
        debug=['remedy = [{ boot = "checks=off" }]'],
        defence=[*DEFENCE, """active = 'not boot("checks=off")'"""],
    )
    advisor, path = Advisor(rule_files=[rules]), config("DEBUG DEFENCE")
    assert not advisor.fix(path).settings("boot")
    assert list(advisor.fix(path, ["hardening"]).settings("boot")) == ["checks=off"]


@pytest.fixture
def small_tree(tmp_path):
    tree = tmp_path / "tree"
    (tree / "arch/x86").mkdir(parents=True)
    (tree / "Makefile").write_text("VERSION = 6\nPATCHLEVEL = 12\nSUBLEVEL = 3\n")
    options = {"HELD": "", "HOLDER": "select HELD", "PARENT": "", "CHILD": "depends on PARENT"}
    (tree / "Kconfig").write_text("".join(f'config {s}\n\tbool "{s}"\n\t{x}\n' for s, x in options.items()))
    return tree


def test_a_select_names_its_culprit(kadvise, config, rule_file, small_tree):
    fragment = kadvise(
        "fix", config("HELD HOLDER"), "--rules", rule_file(held=[]), "--source", small_tree
    ).stdout
    assert "HELD" not in settings(fragment)
    assert "held: HELD stays y: selected by HOLDER" in fragment


def test_a_defence_is_not_lost_as_collateral(config, rule_file, small_tree):
    advisor = Advisor(rule_files=[rule_file(parent=[], child=[*DEFENCE, 'remedy = [{ advice = "None." }]'])])
    path = config("PARENT CHILD")
    safe = advisor.fix(path, source=small_tree)
    assert not safe.settings("config")
    assert ("parent", "the config change would also remove child") in safe.left

    allowed = advisor.fix(path, ["child"], small_tree)
    assert allowed.settings("config") == {"PARENT": "n"}
    assert allowed.collateral == {"CHILD": ("y", "n")}
    assert ("child", "hardening", "A defence.") in allowed.exposure


def test_debians_fragment_survives_the_real_olddefconfig(kadvise, corpus_configs, kernel_tree, tmp_path):
    debian = corpus_configs / "debian-6.12-x86_64.config"
    fragment = tmp_path / "fragment"
    fragment.write_text(kadvise("fix", debian, "--allow", EVERYTHING, "--source", kernel_tree).stdout)
    merge = [kernel_tree / "scripts/kconfig/merge_config.sh", "-m", "-O", tmp_path, debian, fragment]
    subprocess.run(merge, cwd=tmp_path, check=True, capture_output=True)
    subprocess.run(
        ["make", "-C", kernel_tree, f"O={tmp_path}", "olddefconfig"], check=True, capture_output=True
    )

    wanted, result = read_config(fragment).values, read_config(tmp_path / ".config").values
    assert len(wanted) > 20
    assert {symbol: result.get(symbol) for symbol in wanted} == wanted


def test_the_class_to_allow_is_one_that_brings_a_change(config, rule_file):
    doubtful = """{ boot = "a", when = 'cpu("mds", "x")', tradeoff = "feature", gives_up = "A." }"""
    advisor = Advisor(rule_files=[rule_file(own=[*DEFENCE, f'remedy = [{doubtful}, {{ boot = "b" }}]'])])
    classes = [kind for kind, rules in advisor.fix(config("OWN")).not_allowed.items() if "own" in rules]
    assert classes == ["hardening"]
