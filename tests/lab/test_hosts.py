"""Other distributions' package names and file layouts."""

import platform
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from klab.core.distribution import host_distribution
from klab.core.tools import Need, require
from klab.errors import InputError
from klab.guest.file_system import host_prologue
from klab.guest.roots import libraries_in
from klab.guest.workload import load_job, workload_names
from klab.kernel.arch import DEFAULT_ARCH
from klab.kernel.config import KernelConfig
from klab.kernel.toolchain import Toolchain, option_needs
from klab.machines.qemu import boot_needs


@pytest.fixture
def running_on(monkeypatch):
    def pretend(name, like=""):
        monkeypatch.setattr(platform, "freedesktop_os_release", lambda: {"ID": name, "ID_LIKE": like})

    return pretend


@pytest.fixture
def bare_path(tmp_path, monkeypatch):
    """PATH is tmp_path/bin, which has only what starts a process."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/setpriv").symlink_to(shutil.which("setpriv"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))


@pytest.mark.parametrize(
    ("name", "like", "command"),
    [
        ("debian", "", "sudo apt-get install libelf-dev linux-perf lld-20"),
        ("linuxmint", "ubuntu debian", "sudo apt-get install libelf-dev linux-tools-generic lld-20"),
        ("fedora", "", "sudo dnf install elfutils-libelf-devel perf lld20"),
        ("cachyos", "arch", "sudo pacman -S --needed libelf perf lld20"),
    ],
)
def test_each_system_gets_its_own_install_command(running_on, name, like, command):
    running_on(name, like)
    with pytest.raises(InputError) as refusal:
        require(Need("/absent", package) for package in ("libelf-dev", "linux-perf", "lld-20"))
    assert refusal.value.hint == f"all at once: {command}"


@pytest.mark.parametrize("name", ["fedora", "gentoo"])
def test_an_unknown_package_is_not_guessed(running_on, name):
    running_on(name)
    with pytest.raises(InputError, match=r"/absent: not found; on Debian it is in shop-tools$"):
        require([Need("/absent", "shop-tools")])


@pytest.mark.parametrize("name", ["fedora", "arch"])
def test_all_that_a_build_or_a_workload_needs_has_a_package(running_on, name):
    running_on(name)
    everything = KernelConfig(dict.fromkeys(["RUST", "GENDWARFKSYMS", "DEBUG_INFO_BTF", "MODULES"], "y"))
    needs = [*Toolchain("clang").needs(), *boot_needs(DEFAULT_ARCH, disk=True), *option_needs(everything)]
    needs += [need for workload in workload_names() for need in load_job(workload).root.needs()]
    host = host_distribution()
    assert [need for need in needs if not host.packages_for(need.package)] == []


@pytest.mark.parametrize(
    ("system", "programs", "llvm", "linker"),
    [
        ("debian", "clang clang-21 ld.lld ld.lld-21", "-21", "ld.lld-21"),
        ("debian", "clang clang-21", "-21", "ld.lld-21"),
        ("debian", "clang clang-21 ld.lld", "1", "ld.lld"),
        ("debian", "", "-19", "ld.lld-19"),
        ("arch", "clang clang-21 ld.lld", "1", "ld.lld"),
        ("arch", "clang clang-21", "1", "ld.lld"),
        ("arch", "", "1", "ld.lld"),
        ("fedora", "clang clang-21 ld.lld clang-19 ld.lld-19", "-19", "ld.lld-19"),
    ],
)
def test_llvm_is_found_in_each_layout(running_on, bare_path, install, system, programs, llvm, linker):
    running_on(system)
    for program in programs.split():
        install(f"bin/{program}", "21.1.0")
    found = Toolchain.llvm()
    assert (found.make_variables, found.linker) == ({"LLVM": llvm}, linker)


def test_an_older_llvm_is_taken_from_its_own_folder(running_on, bare_path, install, tmp_path):
    running_on("arch")
    install("bin/clang", "22.1.0")
    install("bin/ld.lld")
    folder = install("llvm20/ld.lld").parent
    (tmp_path / "bin/clang-20").symlink_to(install("llvm20/clang", "20.1.0"))
    found = Toolchain.llvm(20)
    assert found.make_variables == {"LLVM": f"{folder}/"}
    assert (found.release, found.linker, found.tool("nm")) == (20, f"{folder}/ld.lld", f"{folder}/llvm-nm")


def test_rust_needs_its_tools_and_source_unless_it_may_be_lost(bare_path, install, tmp_path):
    install("bin/rustc", tmp_path)
    config = KernelConfig({"RUST": "y"})
    missing = [need.package for need in option_needs(config) if not need.locate()]
    assert missing == ["bindgen", "rust-src"]
    install("lib/rustlib/src/rust/library/core/src/lib.rs")
    install("bin/bindgen")
    assert len(require(option_needs(config))) == 3
    assert option_needs(config, may_lose={"RUST"}) == []


def test_the_loader_is_where_programs_ask_for_it():
    on_arch = (
        "/usr/bin/redis server:\n"
        "\tlinux-vdso.so.1 (0x00007f01)\n"
        "\tlibc.so.6 => /usr/lib/libc.so.6 (0x00007f02)\n"
        "\t/lib64/ld-linux-x86-64.so.2 => /usr/lib64/ld-linux-x86-64.so.2 (0x00007f03)\n"
    )
    assert libraries_in(on_arch) == {
        "/usr/lib/libc.so.6": Path("/usr/lib/libc.so.6"),
        "/lib64/ld-linux-x86-64.so.2": Path("/usr/lib64/ld-linux-x86-64.so.2"),
    }


def test_a_library_from_elsewhere_is_put_beside_libc():
    on_fedora = "\tlibc.so.6 => /lib64/libc.so.6 (0x01)\n\tlibmine.so => /opt/my libs/libmine.so (0x02)\n"
    assert libraries_in(on_fedora)["/lib64/libmine.so"] == Path("/opt/my libs/libmine.so")


POSTGRESQL = "/usr/bin/postgres /usr/bin/initdb /usr/bin/pg_ctl /usr/bin/pg_isready /usr/bin/pgbench"
HTTPD = (
    "{0}/httpd/modules/mod_mpm_event.so {0}/httpd/modules/mod_authz_core.so {0}/httpd/modules/mod_unixd.so"
)


@pytest.mark.parametrize(
    ("workload", "files"),
    [
        ("apache", f"/bin/httpd /bin/ab /usr/lib64/libgcc_s.so.1 {HTTPD.format('/usr/lib64')}"),
        ("apache", f"/bin/httpd /bin/ab /usr/lib/libgcc_s.so.1 {HTTPD.format('/usr/lib')}"),
        ("compile", "/usr/bin/gcc /bin/as /usr/libexec/gcc/x86_64-redhat-linux/15/cc1"),
        ("compile", "/usr/bin/gcc /bin/as /usr/lib/gcc/x86_64-pc-linux-gnu/15.2.1/cc1"),
        ("mysql", "/usr/libexec/mariadbd /bin/sysbench /usr/share/sysbench/a /usr/share/mariadb/english/a"),
        ("postgresql", f"{POSTGRESQL} /usr/share/pgsql/timezonesets/a /usr/lib64/pgsql/plpgsql.so"),
        ("postgresql", f"{POSTGRESQL} /usr/share/postgresql/timezonesets/a /usr/lib/postgresql/plpgsql.so"),
    ],
)
def test_a_server_is_found_in_fedoras_and_archs_layout(install, tmp_path, monkeypatch, workload, files):
    def moved(names):
        return re.sub(r"(?<![^|])/", f"{tmp_path}/", names)

    monkeypatch.setattr("klab.core.tools.find_program", lambda n: next(tmp_path.glob(f"bin/{n}"), None))
    installed = {install(name.lstrip("/")) for name in files.split()}
    root = load_job(workload).root
    packages = {moved(names): package for names, package in root.packages.items()}
    found = replace(root, packages=packages, carry=list(map(moved, root.carry))).files()
    assert {path for path in found.values() if path.is_relative_to(tmp_path)} == installed


def test_scripts_call_a_program_by_its_first_name(install, tmp_path):
    program = install("other name", "found")
    (tmp_path / "mine.toml").write_text(
        f'schema = 1\nname = "mine"\nprograms = {{ "first-name|{program}" = "" }}\nloads.training.run = ""'
    )
    job = load_job(str(tmp_path / "mine.toml"))
    assert job.root.programs() == {f"{tmp_path}/first-name": program}
    assert subprocess.check_output(["sh", "-c", f"{host_prologue(job)}first-name"], text=True) == "found\n"
