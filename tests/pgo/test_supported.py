"""What kpgo does not support is refused before anything compiles."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

from klab.kernel.default_source import INSTALLED_SOURCE
from klab.machines.qemu import qemu_version

# Its olddefconfig adds the file `defaults`, and takes Rust out.
MAKEFILE = """VERSION = {}
PATCHLEVEL = {}
SUBLEVEL = 0
tinyconfig:
	echo CONFIG_64BIT=y >$(O)/.config
olddefconfig:
	cat defaults >>$(O)/.config
	$(if $(LLVM),sed -i /CONFIG_RUST=/d $(O)/.config)
"""
KCONFIG = """config RUST_IS_AVAILABLE
	bool
config RUST
	bool "Rust"
	depends on RUST_IS_AVAILABLE
"""


@pytest.fixture
def plan(kpgo, install, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}/bin{os.pathsep}{os.environ['PATH']}")

    def run(*options, linux=(7, 3), config="", defaults=""):
        install("linux/init/main.c")
        Path("linux/arch/x86").mkdir(parents=True)
        Path("linux/Makefile").write_text(MAKEFILE.format(*linux))
        Path("linux/Kconfig").write_text(KCONFIG)
        Path("linux/defaults").write_text(defaults)
        Path("config").write_text(f"CONFIG_64BIT=y\n{config}")
        kernel = ["--source=linux", "--config=config", "--base=tinyconfig"]
        return kpgo("build", "--workload=redis", "--dry-run", *kernel, *options)

    qemu_version.cache_clear()
    yield run
    qemu_version.cache_clear()


def refusal(result):
    assert result.exit_code == 2, result.output
    return " ".join(result.stderr.split())


@pytest.mark.parametrize("linux", [(6, 0), (7, 4)])
def test_another_linux(plan, linux):
    assert "kpgo builds Linux 6.1 to 7.3" in refusal(plan(linux=linux))


@pytest.mark.parametrize("release", ["11", "17"])
def test_another_gcc(plan, install, release):
    install("bin/gcc", release)
    assert f"needs gcc 12 to 16, and this is {release}" in refusal(plan("--method=gcc"))


def test_another_clang(plan, install, llvm):
    install(f"bin/{llvm.compiler}", "24.1.0")
    assert "needs clang 19 to 23, and this is 24.1.0" in refusal(plan())


@pytest.mark.parametrize("release", ["7.1.0", "12.0.0"])
def test_another_qemu(plan, install, release):
    install("bin/qemu-system-x86_64", f"QEMU emulator version {release}")
    assert "needs QEMU 7.2 to 11" in refusal(plan())


@pytest.mark.parametrize("symbol", ["LTO_CLANG_THIN_DIST", "AUTOFDO_CLANG", "PROPELLER_CLANG"])
def test_an_option_that_only_kconfig_turned_on(plan, symbol):
    said = refusal(plan(defaults=f"CONFIG_{symbol}=y\n"))
    assert f"CONFIG_{symbol}: " in said
    assert f"--disable {symbol}" in said


def test_rust_is_not_lost_with_a_change_of_compiler(plan, install, tmp_path, monkeypatch):
    monkeypatch.setenv("RUST_LIB_SRC", str(install("rust/core/src/lib.rs").parents[2]))
    for program in "rustc", "bindgen":
        install(f"bin/{program}")
    said = refusal(plan(config="CONFIG_RUST=y\n"))
    assert "CONFIG_RUST: y -> n (changed by the compiler: needs RUST_IS_AVAILABLE=y)" in said
    assert "make rustavailable" in said


def test_doctor_names_a_missing_source_among_the_rest(kpgo, tmp_path, monkeypatch):
    monkeypatch.setattr("kpgo.pipeline.target.INSTALLED_SOURCE", replace(INSTALLED_SOURCE, name="/absent/*"))
    monkeypatch.setenv("PATH", str(tmp_path))
    said = refusal(kpgo("doctor"))
    assert "linux-source; or name a tree or a tarball with --source" in said
    assert "bison: sudo apt-get install bison" in said
