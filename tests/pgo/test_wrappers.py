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

    def compile_with(*flags, profiled=True, **settings):
        env = {**os.environ, "OBJCOPY": llvm.tool("llvm-objcopy"), "KPGO_PROFILE": str(profile) * profiled}
        env |= {"KPGO_METHOD": "autofdo", "KPGO_KEPT": os.devnull, **settings}
        command = [KBUILD_WRAPPERS / "kpgo-cc", llvm.tool("clang"), *flags, "-c", "-o", "unit.o", "unit.c"]
        subprocess.run(command, cwd=tmp_path, env=env, check=True)
        return ELFFile(io.BytesIO((tmp_path / "unit.o").read_bytes()))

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
    assert not {".text.hot.work", ".debug_line"} & section_names(
        compile_unit(*KERNEL_FLAGS, "-mcmodel=small")
    )


def test_a_compile_test_that_names_its_output_last_passes_through(tmp_path, llvm):
    (tmp_path / "unit.c").write_text(SOURCE)
    command = [KBUILD_WRAPPERS / "kpgo-cc", llvm.tool("clang"), *KERNEL_FLAGS, "-c", "unit.c", "-o", "unit.o"]
    subprocess.run(command, cwd=tmp_path, env={**os.environ, "KPGO_METHOD": "clang"}, check=True)
    assert b"__llvm_prf" not in (tmp_path / "unit.o").read_bytes()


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
