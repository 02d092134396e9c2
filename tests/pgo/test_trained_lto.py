"""LTO in the wrappers must leave a kernel as a plain link would, apart from its code."""

import shlex
import subprocess
from dataclasses import replace

import pytest
from elftools.elf.elffile import ELFFile

from klab.kernel.built import Kernel
from klab.kernel.elf import elf_symbols
from kpgo.methods.wrappers import passing_through, trained_files
from kpgo.validate.interfaces import same_table_order
from kpgo.validate.tables import ordered_tables

# Every file has a static function named init, and registers it in the way of include/linux/init.h.
FILE = r"""
extern int NAME_ran;
int NAME_ran;
static int init(void) { return NAME_ran++; }
static void *addressable __attribute__((used, section(".discard.addressable"))) = init;
asm(".section \".initcall6.init\", \"a\"\n.long init - .\n.previous");
int NAME_option(void) { return NAME_ran + 1; }
static void *option __attribute__((used, section(".init.setup"))) = NAME_option;
int NAME_once __attribute__((section(".data.once"))) = 1;
int NAME_value = 5;
"""
FILES = {
    "first": "",
    "second": "__attribute__((weak)) int hook(void) { return 1; }"
    "__attribute__((always_inline)) int call(void) { return hook(); }",
    "third": "int hook(void) { return 2; }",
    "fourth": "int call(void); int across(void) { return call(); }",
    "fifth": "",
}
SCRIPT = """SECTIONS {
    . = 0xffffffff81000000;
    .text : { *(.text .text.fixup) }
    .tables : ALIGN(8) {
        __setup_start = .; *(.init.setup) __setup_end = .;
        __initcall_start = .; *(.initcall6.init) __initcall_end = .;
    }
    .data : { *(.data) }
    .once : { *(.data.once) }
    .bss : { *(.bss) }
    /DISCARD/ : { *(.discard.*) }
}"""
FLAGS = "-O2 -fno-pic -mcmodel=kernel -fno-asynchronous-unwind-tables -DKBUILD_MODNAME=unit"


@pytest.fixture
def link(make_toy):
    toy = make_toy("clang")
    optimized = toy.variant(toy.train()[0]).setting(KPGO_LTO="trained")
    trained_files(optimized.env["KPGO_PROFILE"]).write_text("kernel/second.c\nkernel/fourth.c\n")

    def link(name, order=FILES):
        variant = optimized if name == "optimized" else passing_through(toy.kbuild.toolchain)
        (objects := toy.folder / name / "kernel").mkdir(parents=True)
        (objects.parent / "arch/x86/kernel").mkdir(parents=True)
        (objects.parent / "arch/x86/kernel/vmlinux.lds").write_text(SCRIPT)
        script = ["touch .config config"]
        for file in order:
            source = replace(toy, unit=f"kernel/{file}").source
            source.write_text(FILE.replace("NAME", file) + FILES[file])
            script.append(
                f"{variant.variables['CC']} {FLAGS} -c -o kernel/{file}.o {shlex.quote(str(source))}"
            )
            (objects / f".{file}.o.cmd").write_text(f"savedcmd_kernel/{file}.o := {script[-1]}\n")
        linker = variant.variables["LD"]
        script += [
            f"$AR cDPrST vmlinux.a {' '.join(f'kernel/{file}.o' for file in order)}",
            f"{linker} -r -o vmlinux.o --whole-archive vmlinux.a --no-whole-archive",
            f"{linker} --script=./arch/x86/kernel/vmlinux.lds -e0 -o vmlinux --whole-archive vmlinux.a",
        ]
        command = ["sh", "-ec", "\n".join(script)]
        subprocess.run(command, cwd=objects.parent, env=toy.environment(variant), check=True)
        (objects.parent / "config").write_text("CONFIG_64BIT=y\n")
        return Kernel(objects.parent)

    return link


def code_of(kernel, *selection):
    return subprocess.check_output(["objdump", "-d", *selection, kernel.vmlinux], text=True)


def test_tables_keep_their_order_and_each_initcall_its_own_function(link):
    baseline, optimized = link("baseline"), link("optimized")
    assert ordered_tables(optimized)["boot options"] == [f"{file}_option" for file in FILES]
    assert same_table_order(baseline, optimized).outcome == "passed"

    start = next(s.address for s in elf_symbols(optimized.vmlinux) if s.name == "__initcall_start")
    with optimized.vmlinux.open("rb") as file:
        file.seek(next(ELFFile(file).address_offsets(start)))
        for number, name in enumerate(FILES):
            target = start + 4 * number + int.from_bytes(file.read(4), "little", signed=True)
            code = code_of(optimized, f"--start-address={target:#x}", f"--stop-address={target + 6:#x}")
            assert "<init>:" in code
            assert f"<{name}_ran>" in code


def test_another_order_fails_the_check(link):
    check = same_table_order(link("baseline"), link("reversed", order=[*reversed(FILES)]))
    assert check.problems == ["boot options: fifth_option stands where the baseline has first_option"]


def test_an_initcall_that_could_not_be_marked_stops_the_link(link, monkeypatch, capfd):
    unknown_form = r'asm(".pushsection .initcall1.init, \"a\"\n.long 0\n.popsection");'
    monkeypatch.setitem(FILES, "fourth", FILES["fourth"] + unknown_form)
    with pytest.raises(subprocess.CalledProcessError):
        link("optimized")
    assert "cannot keep the order of .initcall1.init" in capfd.readouterr().err


def test_code_crosses_files_and_data_stays_in_its_sections(link):
    baseline, optimized = link("baseline"), link("optimized")
    assert "<call>" in code_of(baseline, "--disassemble=across")
    assert "<hook>" in code_of(optimized, "--disassemble=across")
    assert "$0x2," in code_of(optimized, "--disassemble=hook")
    # The overridden weak function would be dead code, which objtool rejects.
    assert b".text.hook" not in (optimized.folder / "vmlinux.o").read_bytes()

    def data_sections(kernel):
        with kernel.vmlinux.open("rb") as file:
            names = [section.name for section in ELFFile(file).iter_sections()]
        variables = (s for s in elf_symbols(kernel.vmlinux) if s.name.endswith(("_ran", "_once", "_value")))
        return {symbol.name: names[symbol.section] for symbol in variables}

    assert data_sections(optimized) == data_sections(baseline)
    for name in FILES:
        assert (
            len({(kernel.folder / f"kernel/{name}.o").read_bytes() for kernel in (baseline, optimized)}) == 1
        )


@pytest.mark.parametrize(("module", "has_profile"), [("work", True), ("larger", False)])
def test_only_a_module_of_one_file_gets_its_profile_before_the_link(make_toy, tmp_path, module, has_profile):
    toy = make_toy("clang")
    variant = toy.variant(toy.train()[0]).setting(KPGO_LTO="trained")
    names = ['-DKBUILD_BASENAME="work"', f'-DKBUILD_MODNAME="{module}"']
    assert (b".text.hot" in toy.compile(tmp_path, variant, "-w", "-DMODULE", *names)) == has_profile
