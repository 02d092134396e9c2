"""Real compilers, through the wrappers, on two files that stand for a kernel."""

import shlex
import subprocess
from collections import Counter
from dataclasses import replace

import pytest
from msgspec.structs import replace as with_fields

from klab.kernel.built import Kernel
from klab.kernel.elf import elf_symbols
from kpgo.probes.inlined import Copy, copies_in
from kpgo.probes.inventory import BinaryFunction, Inventory, inventories
from kpgo.probes.kept import kept_functions
from kpgo.validate import probes
from kpgo.validate.audit import damage_to, inlined, lost_entries

HOOKS = """
int security_check(int request, int unused) { return 0; }
void security_note(int request) {}
int outside(int);
int marked(int x) { return outside(x) + 1; }
void *_eil_addr_marked = marked;
static long do_getpid(void) { return 7; }
long __x64_sys_getpid(void) __attribute__((alias("do_getpid")));
int mine(int x) { return x + 2; }
int ordinary(int x) { return outside(x) + 3; }
static __attribute__((noinline)) int lookup_fast(int x) { return x * 9; }
int namesake(int x) { return lookup_fast(x); }
"""
CALLERS = """
int security_check(int, int), marked(int), mine(int), ordinary(int), outside(int);
void security_note(int);
long __x64_sys_getpid(void);
static inline int security_stub(void) { return 0; }
static __attribute__((noinline)) int lookup_fast(int x) { return x * 5; }
int entry(int x) {
    marked(0);
    if (security_check(x, 42) || security_stub()) return outside(1);
    security_note(x);
    return marked(x) + lookup_fast(x) + mine(x) + ordinary(x) + __x64_sys_getpid();
}
"""
KEPT = {"security_check", "security_note", "marked", "mine", "lookup_fast", "__x64_sys_getpid"}
BUILDS = [("clang", "-flto"), ("clang", "-flto=thin"), ("clang", ""), ("autofdo", "-flto=thin"), ("gcc", "")]


class Kernels:
    def __init__(self, make_toy, method, lto):
        self.toy, self.lto = make_toy(method), lto
        self.cache, self.method = self.toy.kbuild.cache, method
        if method == "autofdo":
            (samples := self.toy.folder / "kernel.afdo").write_text("entry:300000:100000\n 1: 100000\n")
            self.variant = self.toy.method.optimized_variant(self.toy.kbuild, samples)
        else:
            self.variant = self.toy.variant(self.toy.train()[0])
        compiler = {"CC": self.variant.variables["CC"].split()[1]}
        self.baseline = self.link("baseline", replace(self.variant, variables=compiler), [HOOKS, CALLERS])
        self.kept = kept_functions(self.baseline, ["MINE", "absent_*"], self.cache)

    def link(self, name, variant, sources, *flags, kept=()):
        objects, units = self.toy.folder / name, ["kernel/work", "kernel/second"][: len(sources)]
        for unit, text in zip(units, sources, strict=True):
            toy = replace(self.toy, unit=unit, kept=kept)
            toy.source.write_text(text)
            toy.compile(objects, variant, "-w", *flags)
        linker, inputs = variant.variables.get("LD", "ld"), [f"{unit}.o" for unit in units]
        (objects / ".config").touch()
        (objects / "arch/x86/kernel").mkdir(parents=True)
        (objects / "arch/x86/kernel/vmlinux.lds").write_text("SECTIONS { .text : { *(.text .text.fixup) } }")
        last = ["--script=./arch/x86/kernel/vmlinux.lds", "--defsym=outside=0x9000", "-e0", "vmlinux.o"]
        for arguments in ["-r", "-o", "vmlinux.o", *inputs], [*last, "-o", "vmlinux"]:
            command = [*shlex.split(linker), *arguments]
            subprocess.run(command, cwd=objects, env=toy.environment(variant), check=True)
        return Kernel(objects)

    def optimized(self, kept, hooks=HOOKS):
        """Without LTO, a compiler sees a function's body only where its caller is in the same file."""
        together = hooks.partition("static __attribute__")[0] + CALLERS
        sources, flags = ([hooks, CALLERS], [self.lto]) if self.lto else ([together], [])
        return self.link("optimized", self.variant, sources, *flags, kept=kept)

    def damage(self, optimized):
        return damage_to(self.kept, self.baseline, optimized, self.cache)


@pytest.mark.parametrize(("method", "lto"), BUILDS)
def test_kept_functions_stay_whole_and_others_are_listed(make_toy, method, lto):
    kernels = Kernels(make_toy, method, lto)
    assert (kernels.kept.names - {"do_getpid"}, kernels.kept.absent) == (KEPT, ["absent_*"])
    listed = kernels.kept.list_file.read_text().split()
    assert {"second.c:lookup_fast", "work.c:lookup_fast", "bpf_lsm_*", "mine"} <= set(listed)

    optimized = kernels.optimized(listed)
    assert kernels.damage(optimized) == []
    symbols = [function.symbol for function in inventories(optimized, kernels.cache)["vmlinux"].functions]
    assert [name for name in symbols if "lookup_fast" in name] == ["lookup_fast"] * (2 if lto else 1)
    assert "security_stub" not in symbols
    assert probes.inlined_functions(kernels.baseline, optimized, kernels.cache).endswith(
        "\nordinary: entry\n"
    )


@pytest.mark.parametrize(("method", "lto"), BUILDS)
def test_the_audit_sees_an_inlined_copy(make_toy, method, lto):
    kernels = Kernels(make_toy, method, lto)
    assert "marked: was inlined into entry" in kernels.damage(kernels.optimized([]))


def test_the_audit_sees_what_noinline_alone_lets_a_compiler_do(make_toy):
    kernels = Kernels(make_toy, "clang", "-flto")
    hooks = HOOKS.replace("void security_note", "__attribute__((noinline)) void security_note").replace(
        "int security_check(int request, int unused) {",
        "int seen; __attribute__((noinline)) int security_check(int request, int unused) { seen = request;",
    )
    kernels.kept = replace(
        kernels.kept, functions={"vmlinux": frozenset(["security_check", "security_note", "marked"])}
    )
    assert kernels.damage(kernels.optimized(["marked"], hooks)) == [
        "security_check: entry no longer passes argument 2",
        "security_check: entry no longer looks at its result",
        "security_note: entry no longer calls it",
    ]


def test_a_function_needs_its_name_once_and_its_ftrace_and_btf_entries(make_toy):
    kernels = Kernels(make_toy, "gcc", "")
    plain = inventories(kernels.baseline, kernels.cache)["vmlinux"]
    [mine] = [with_fields(f, has_ftrace_entry=True) for f in plain.functions if f.symbol == "mine"]
    before = with_fields(plain, functions=[mine], in_btf={"mine"})

    def lost(**changes):
        return list(lost_entries({"mine"}, before, with_fields(before, **changes)))

    assert lost() == []
    assert lost(functions=[]) == ["mine: has no symbol"]
    assert lost(functions=[with_fields(mine, symbol="mine.llvm.7")]) == ["mine: is now named mine.llvm.7"]
    assert lost(functions=[mine, mine]) == ["mine: shares its name with another function"]
    assert lost(functions=[with_fields(mine, has_ftrace_entry=False)]) == ["mine: has no ftrace entry"]
    assert lost(in_btf=set()) == ["mine: is not in BTF"]


def test_a_silenced_probe_fails_on_any_workload_and_other_functions_are_listed():
    before, kept = Counter(vfs_write=1000, fput=1000, vfs_mkdir=3), {"vfs_write", "vfs_mkdir"}
    whole, lost = (before, Counter(vfs_write=990)), (before, Counter(vfs_write=10, fput=1000))
    assert probes.probes_fire({"redis": whole}, kept).outcome == "passed"
    assert probes.probes_fire({"redis": whole, "nginx": lost}, kept).problems == [
        "vfs_write: entered 1,000 times in the baseline, and 10 now, under nginx"
    ]
    assert probes.inlined_away({"redis": whole}, kept).problems == [
        "fput: entered 1,000 times in the baseline, and 0 now"
    ]
    assert probes.inlined_away({"nginx": lost}, kept).outcome == "passed"


def test_a_file_with_a_weak_kept_function_stays_out_of_lto(make_toy, tmp_path):
    toy = make_toy("clang")
    variant = toy.variant(toy.train()[0])
    toy.source.write_text("__attribute__((weak)) int vfs_write(void) { return 1; }")
    native = toy.compile(tmp_path, variant, "-flto")
    assert native.startswith(b"\x7fELF")
    assert b".text." not in native
    assert replace(toy, kept=()).compile(tmp_path, variant, "-flto").startswith(b"BC")


def test_a_weak_kept_function_gets_no_section_of_its_own_even_with_counts(make_toy, tmp_path):
    toy = replace(make_toy("clang"), kept=("serve",))
    variant = toy.variant(toy.train()[0])
    toy.source.write_text(
        toy.source.read_text().replace("unsigned serve", "__attribute__((weak)) unsigned serve")
    )
    assert b".text.serve" not in toy.compile(tmp_path, variant, "-flto")


def test_a_static_function_counts_as_inlined_only_in_the_files_where_the_baseline_has_it():
    def inlined_in(file, is_static=False):
        before = Inventory([BinaryFunction("hook", (0, 0), 1, file, False)], set(), set())
        return list(inlined({"hook"}, before, {"hook": {Copy("fork.c", "copy_process", is_static)}}))

    assert inlined_in("mremap.c") == inlined_in(None, is_static=True) == []
    assert inlined_in("fork.c") == inlined_in(None) == ["hook: was inlined into copy_process"]


@pytest.mark.parametrize("method", ["clang", "gcc"])
def test_full_debug_information_tells_a_static_copy_from_a_global_one(make_toy, tmp_path, method):
    toy = make_toy(method)
    variant = toy.variant(toy.train()[0])
    toy.source.write_text(
        "void keep(int); static void own(void) { keep(1); } void shared(void) { keep(2); }"
        "void entry(void) { own(); shared(); keep(3); }"
    )
    toy.compile(tmp_path, variant, "-g", "-w")
    copies = copies_in(tmp_path / "kernel/work.o")
    assert copies == {"own": {Copy("work.c", "entry", True)}, "shared": {Copy("work.c", "entry", False)}}


def test_a_copy_that_the_baseline_lacks_does_not_share_a_kept_functions_name(make_toy, tmp_path):
    toy = make_toy("clang")
    variant = toy.variant(toy.train()[0])
    toy.source.write_text(HOOKS)
    for kept, symbol in ("work.c:lookup_fast", "lookup_fast"), ("other.c:lookup_fast", "lookup_fast.part.0"):
        replace(toy, kept=[kept]).compile(tmp_path, variant, "-w")
        assert symbol in [s.name for s in elf_symbols(tmp_path / "kernel/work.o")]
