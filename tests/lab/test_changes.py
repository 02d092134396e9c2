"""What is said of a config's changes, on a Kconfig file of a few lines."""

import msgspec
import pytest

from klab.core.cache import Cache
from klab.kernel.changes import show_changes
from klab.kernel.configure import Cause, Change
from klab.kernel.kbuild import Kbuild
from klab.kernel.source import Source
from klab.kernel.toolchain import Toolchain
from klab.kernel.unmet import unmet_dependencies

KCONFIG = """
config MODULES
	bool "Modules"
	modules
config PROBED
	def_bool y
config LTO
	bool "LTO"
config BTF
	bool "BTF"
config CC_VERSION
	int
config BUS
	tristate "A bus"
config RUST
	bool "Rust"
	depends on MODULES && PROBED
	depends on !BTF || !LTO
config DRIVER
	tristate "A driver"
	depends on BUS
config FEATURE
	bool "A feature"
	depends on BUS && CC_VERSION >= 20 && n
choice
	prompt "A choice" if !LTO
config MEMBER
	bool "A member"
endchoice
"""


@pytest.fixture
def kbuild_of_few_options(tmp_path):
    (tmp_path / "arch/x86").mkdir(parents=True)
    (tmp_path / "Kconfig").write_text(KCONFIG)
    (tmp_path / "Makefile").write_text("VERSION = 7\nPATCHLEVEL = 3\nSUBLEVEL = 0\n")
    return Kbuild(Source(tmp_path, "few", (7, 3, 0)), Toolchain("gcc"), Cache(tmp_path / "cache"))


def test_only_the_unmet_dependencies_are_named(kbuild_of_few_options, tmp_path):
    built = tmp_path / "config"
    built.write_text("CONFIG_MODULES=y\nCONFIG_LTO=y\nCONFIG_BTF=y\nCONFIG_BUS=m\nCONFIG_CC_VERSION=19\n")
    wanted = dict.fromkeys(["RUST", "DRIVER", "FEATURE", "MEMBER"], "y")
    assert unmet_dependencies(kbuild_of_few_options, built, wanted) == {
        "RUST": "PROBED=y and (!BTF || !LTO)",
        "DRIVER": "BUS=y",
        "FEATURE": "CC_VERSION >= 20 and a feature that the toolchain lacks",
        "MEMBER": "!LTO",
    }


def test_a_kconfig_that_cannot_be_read_hides_no_loss(kbuild_of_few_options, tmp_path, capsys):
    (tmp_path / "Kconfig").write_text("syntax of the future\n")
    (tmp_path / "config").write_text("CONFIG_LTO=y\n")
    assert unmet_dependencies(kbuild_of_few_options, tmp_path / "config", {"RUST": "y"}) == {}
    assert "dependencies are unknown" in capsys.readouterr().err


def test_a_loss_has_a_line_and_the_compilers_changes_share_one(capsys):
    show_changes(
        [
            Change("MEMCG", "y", "n", Cause.LOST, lost=True, needs="CGROUPS=y"),
            Change("CC_IS_GCC", "y", "n", Cause.COMPILER),
            Change("CC_VERSION_TEXT", '"gcc"', '"clang"', Cause.COMPILER),
        ]
    )
    assert capsys.readouterr().err.splitlines() == [
        "Options, lost (1):",
        "  CONFIG_MEMCG: y -> n (needs CGROUPS=y)",
        "Options, changed by the compiler (2):",
        "  CC_IS_GCC=n CC_VERSION_TEXT",
    ]


def test_a_change_that_an_earlier_release_stored_still_opens():
    stored = '{"symbol": "MEMCG", "asked": "y", "got": "n", "cause": "lost: a dependency is not met"}'
    assert (
        str(msgspec.json.decode(stored, type=Change))
        == "CONFIG_MEMCG: y -> n (lost: a dependency is not met)"
    )
