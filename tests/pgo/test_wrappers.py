import io
import os
import shutil
import subprocess

import pytest
from elftools.elf.elffile import ELFFile

from klab.core.resources import KBUILD_WRAPPERS

KERNEL_FLAGS = ["-O2", "-fno-pic", "-mcmodel=kernel", '-DKBUILD_MODNAME="unit"']

SOURCE = """\
int often(int), rarely(int);
int work(int x) {
    if (x == 7)
        if (rarely(0) && rarely(1) && rarely(2)) return rarely(x) * rarely(x + 1);
    return often(x) + 1;
}
"""
PROFILE = "work:300000:100000\n 1: 100000\n 2: 0\n 3: 100000 often:100000\n"


@pytest.fixture
def compile_unit(tmp_path, llvm):
    (tmp_path / "unit.c").write_text(SOURCE)
    profile = tmp_path / "a profile; $(false)"
    profile.write_text(PROFILE)

    def compile_with(*flags, profiled=True, output="unit.o", **settings):
        env = {**os.environ, "OBJCOPY": llvm.tool("objcopy"), "KPGO_PROFILE": str(profile) * profiled}
        env |= {"KPGO_METHOD": "autofdo", "KPGO_KEPT": os.devnull, **settings}
        command = [KBUILD_WRAPPERS / "kpgo-cc", llvm.compiler, *flags, "-c", "-o", output, "unit.c"]
        (tmp_path / output).parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(command, cwd=tmp_path, env=env, check=True)
        return ELFFile(io.BytesIO((tmp_path / output).read_bytes()))

    return compile_with


def section_names(elf):
    return {section.name for section in elf.iter_sections()}


def test_a_split_function_comes_out_as_objtool_needs_it(compile_unit):
    elf = compile_unit(*KERNEL_FLAGS)
    assert {".text.hot.work", ".text.split.work"} <= section_names(elf)
    assert ".llvm.call-graph-profile" not in section_names(elf)
    [cold] = elf.get_section_by_name(".symtab").get_symbol_by_name("work.cold")
    assert cold["st_info"]["type"] == "STT_FUNC"


def test_a_module_gets_the_profile_unless_it_is_an_outside_one(compile_unit):
    assert ".text.hot.work" in section_names(compile_unit(*KERNEL_FLAGS, "-DMODULE"))
    assert ".text.hot.work" not in section_names(
        compile_unit(*KERNEL_FLAGS, "-DMODULE", KBUILD_EXTMOD="/dkms")
    )


def test_code_outside_the_kernel_proper_is_left_alone(compile_unit):
    vdso = compile_unit(*KERNEL_FLAGS, "-mcmodel=small", output="arch/x86/entry/vdso/unit.o")
    assert not {".text.hot.work", ".debug_line"} & section_names(vdso)


def wrapper(tmp_path, *command, **settings):
    env = {**os.environ, "KPGO_METHOD": "clang", **settings}
    command = [KBUILD_WRAPPERS / command[0], *command[1:]]
    return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)


def test_kbuilds_tests_of_fortify_source_pass_through(tmp_path, llvm):
    (tmp_path / "unit.c").write_text(SOURCE)
    (output := tmp_path / "lib/test_fortify/unit.o").parent.mkdir(parents=True)
    wrapper(
        tmp_path, "kpgo-cc", llvm.compiler, *KERNEL_FLAGS, "-c", "unit.c", "-o", "lib/test_fortify/unit.o"
    )
    assert b"__llvm_prf" not in output.read_bytes()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([*KERNEL_FLAGS, "-mcmodel=small", "-c", "-o", "unit.o", "unit.c"], "-mcmodel=kernel"),
        ([*KERNEL_FLAGS, "-c", "unit.c", "-o", "unit.o"], "is not a C file"),
        (["-fthinlto-index=unit.thinlto.bc", "-c", "-o", "unit.o", "unit.bc"], "distributed ThinLTO"),
    ],
)
def test_a_kernel_file_that_would_get_no_flags_fails(tmp_path, llvm, arguments, cause):
    (tmp_path / "unit.c").write_text(SOURCE)
    ran = wrapper(tmp_path, "kpgo-cc", llvm.compiler, *arguments)
    assert (ran.returncode, cause in ran.stderr) == (1, True)
    assert not (tmp_path / "unit.o").exists()


@pytest.mark.parametrize(
    ("script", "profile", "cause"),
    [
        ("--script=arch/x86/kernel/vmlinux.lds", "", "to put the counters before"),
        ("--script=arch/x86/kernel/vmlinux.lds", "profile", "does not gather .text"),
        ("-Tarch/x86/kernel/vmlinux.lds", "profile", "its script is not"),
    ],
)
def test_a_linker_script_that_is_not_understood_fails(tmp_path, script, profile, cause):
    (tmp_path / "arch/x86/kernel").mkdir(parents=True)
    (tmp_path / "arch/x86/kernel/vmlinux.lds").write_text("SECTIONS { .text : { *(.text) } }")
    ran = wrapper(tmp_path, "kpgo-ld", "ld", script, "-o", "vmlinux", "vmlinux.o", KPGO_PROFILE=profile)
    assert (ran.returncode, cause in ran.stderr) == (1, True)


def test_a_thread_local_access_that_is_not_rewritten_fails(tmp_path):
    (tmp_path / "unit.s").write_text("\tmovq\t__gcov_other@gottpoff(%rip), %rax\n")
    ran = wrapper(tmp_path, "training/as", "-o", "unit.o", "unit.s")
    assert (ran.returncode, "thread-local" in ran.stderr) == (1, True)


def test_training_flags_add_line_tables_and_no_instrumentation(compile_unit):
    training = compile_unit(*KERNEL_FLAGS, profiled=False)
    plain = compile_unit(*KERNEL_FLAGS[:-1], profiled=False)
    assert ".debug_line" in section_names(training) - section_names(plain)
    assert training.get_section_by_name(".text").data() == plain.get_section_by_name(".text").data()


def test_full_debug_information_keeps_its_types(compile_unit):
    [unit] = compile_unit(*KERNEL_FLAGS, "-g").get_dwarf_info().iter_CUs()
    assert "DW_TAG_base_type" in {entry.tag for entry in unit.iter_DIEs()}


def test_kconfig_gets_its_usual_answer_where_pahole_is_missing(kernel_tree, tmp_path):
    (tmp_path / "sed").symlink_to(shutil.which("sed"))

    def version_of(pahole):
        probe = [kernel_tree / "scripts/pahole-version.sh", pahole]
        return subprocess.run(probe, env={"PATH": tmp_path}, capture_output=True).stdout

    assert version_of(KBUILD_WRAPPERS / "kpgo-pahole") == version_of("pahole") == b"0\n"
