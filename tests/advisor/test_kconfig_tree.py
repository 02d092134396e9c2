import os
import re
import subprocess

import pytest

from kadvise.advice.kconfig_tree import KconfigTree, SideEffect
from klab.errors import InputError
from klab.kernel.config import format_config, read_config

KCONFIG = """\
config MODULES
    def_bool y
    modules
config PROBE
    def_bool $(shell,touch litter && echo y)
config EXPERT
    bool "expert"
config HIDDEN
    bool "hidden" if EXPERT
    default y
config TRACER
    bool "tracer"
    select HOOKS
config HOOKS
    bool "hooks"
config TRACER_STATS
    bool "statistics"
    depends on TRACER
config SIZE
    int "size"
    range 1 8
    default 4
config NEW_NAME
    bool "renamed"
    default OLD_NAME
config OLD_NAME
    bool
    transitional # since 6.18
config LIBRARY
    tristate "library"
config USER
    tristate "user"
    depends on LIBRARY if LIBRARY && !EXPERT
    help
      modules
choice
    prompt "tick"
config SLOW
    bool "slow"
config FAST
    bool "fast"
config FASTEST
    bool "fastest"
    depends on EXPERT
endchoice
"""
CONFIG = "CONFIG_TRACER=y\nCONFIG_TRACER_STATS=y\nCONFIG_OLD_NAME=y\nCONFIG_SLOW=y\n"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a tree; with $odd name")
    (folder / "arch/x86").mkdir(parents=True)
    (folder / "Makefile").write_text("VERSION = 7\nPATCHLEVEL = 0\nSUBLEVEL = 0\n")
    (folder / "Kconfig").write_text(KCONFIG)
    return folder


@pytest.fixture(scope="module")
def tree(source):
    return KconfigTree(source, CONFIG, "x86_64")


@pytest.mark.parametrize(
    ("symbol", "wanted", "reason"),
    [
        ("TRACER", "n", "^$"),
        ("FAST", "y", "^$"),
        ("HOOKS", "n", "selected by TRACER"),
        ("HIDDEN", "n", "only with EXPERT"),
        ("FASTEST", "y", "only with EXPERT"),
        ("PROBE", "n", "no prompt"),
        ("OLD_NAME", "y", "an old name"),
        ("SIZE", "9", "outside its range"),
        ("TRACER", "5", "no value for an option of type bool"),
        ("NOWHERE", "y", "no such option"),
    ],
)
def test_each_line_says_why(tree, symbol, wanted, reason):
    (line,) = tree.resolve({symbol: wanted}).lines
    assert re.search(reason, line.reason)


def test_choice_names_the_member_that_won(tree):
    line, _ = tree.resolve({"SLOW": "y", "FAST": "y"}).lines
    assert line.reason.endswith("falls on FAST")


def test_collateral_changes_and_lines_that_vanish(tree):
    resolution = tree.resolve({"TRACER": "n", "TRACER_STATS": "n"})
    assert resolution.collateral == [SideEffect("HOOKS", "y", "n")]
    assert [(line.holds, line.written) for line in resolution.lines] == [(True, True), (True, False)]


def test_transitional_symbol_migrates_and_is_not_written(tree):
    values = tree.values({})
    assert values["NEW_NAME"] == "y"
    assert "OLD_NAME" not in values


@pytest.mark.parametrize(
    ("library", "expert", "user"), [("n", "n", "y"), ("m", "n", "m"), ("y", "n", "y"), ("m", "y", "y")]
)
def test_conditional_dependency(tree, library, expert, user):
    assert tree.values({"LIBRARY": library, "EXPERT": expert, "USER": "y"})["USER"] == user


def test_loading_leaves_no_trace(source, monkeypatch):
    monkeypatch.chdir(source)
    environment = dict(os.environ)
    assert KconfigTree(source, CONFIG, "x86_64").values({})["PROBE"] == "y"
    assert sorted(path.name for path in source.iterdir()) == ["Kconfig", "Makefile", "arch"]
    assert dict(os.environ) == environment


def test_wrong_trees_are_refused(source, tmp_path):
    with pytest.raises(InputError, match="not a kernel source tree"):
        KconfigTree(tmp_path, CONFIG, "x86_64")
    with pytest.raises(InputError, match="no architecture arm64"):
        KconfigTree(source, CONFIG, "arm64")


@pytest.mark.kernel
@pytest.mark.parametrize("fixture", ["kernel_tree", "kernel_tree_6_1"])
def test_agrees_with_olddefconfig(request, fixture, tmp_path):
    source = request.getfixturevalue(fixture)
    config = tmp_path / ".config"

    def make(target):
        subprocess.run(["make", "-s", "-C", source, f"O={tmp_path}", "ARCH=x86_64", target], check=True)
        return read_config(config).values

    def settings(values):
        return {name: value for name, value in values.items() if value != "n" and name != "CC_VERSION_TEXT"}

    before = make("defconfig")
    tree = KconfigTree(source, config.read_text(), "x86_64")
    fragment = {"FTRACE": "n", "HZ_100": "y", "KALLSYMS": "n", "MEMCG": "y", "PREEMPT_VOLUNTARY": "n"}
    config.write_text(
        format_config({name: before[name] for name in before if name not in fragment} | fragment)
    )
    after = make("olddefconfig")

    assert settings(tree.values(fragment)) == settings(after)
    resolution = tree.resolve(fragment)
    assert {line.symbol for line in resolution.lines if not line.holds} == {
        name for name, value in fragment.items() if after.get(name, "n") != value
    }
    assert SideEffect("HZ", before["HZ"], "100") in resolution.collateral
