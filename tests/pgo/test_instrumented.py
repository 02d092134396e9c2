"""The runtime, the wrappers and both compilers, on a program small enough to know every count."""

import subprocess
from dataclasses import replace

import msgspec
import pytest

from klab.errors import StepError, VerdictError
from kpgo.methods.placement import hot_share, placement_of
from kpgo.profile.formats.counters import read_dump

methods = pytest.mark.parametrize("method", ["clang", "gcc"])


def function(profile, name):
    [found] = [function for function in profile.functions if function.name == name]
    return found


def targets(profile):
    [site] = function(profile, "serve").calls
    return {key.rpartition(";")[2]: count for key, count in site.items()}


def disassembly(kernel):
    return subprocess.check_output(["objdump", "-dr", kernel.folder / "vmlinux.o"], text=True)


@methods
def test_only_the_window_is_counted_and_exactly(make_toy, method):
    profile, _ = make_toy(method).train()
    assert {f.name: max(f.counts) for f in profile.functions} == {
        "serve": 10_000,
        "often": 9_000,
        "seldom": 1_000,
    }
    assert targets(profile) == {"often": 9_000, "seldom": 1_000}
    assert profile.origin.function_count == 4
    # Clang wants a size of 100 as the range from 65.
    assert {16: 9_000, {"clang": 65, "gcc": 100}[method]: 1_000} in function(profile, "serve").values


def test_gcc_runs_every_value_profiler(make_toy):
    serve = function(make_toy("gcc").train()[0], "serve")
    assert {7: 10_000} in serve.values
    assert serve.histograms["average"] == [9_000 * 16 + 1_000 * 100, 10_000]
    assert serve.histograms["power of two"] == [10_000, 0]
    assert sum(serve.histograms["interval"]) == 10_000
    assert serve.first_run
    [bits] = serve.alignments
    assert bits % 16 == 0 < bits < 8192  # the copy's alignment, and no more of its address


@methods
def test_no_count_is_lost_among_cpus_and_interrupts(make_toy, method):
    profile, interrupts = make_toy(method).train(threads=4, requests=200_000)
    assert interrupts > 10
    assert max(function(profile, "serve").counts) == 800_000 + interrupts
    assert any(site.get(16) == 720_000 + interrupts for site in function(profile, "serve").values)
    if method == "clang":  # GCC's call targets go through per-CPU data, which threads do not have
        assert targets(profile) == {"often": 720_000 + interrupts, "seldom": 80_000}


@methods
@pytest.mark.parametrize("unit", ["kernel/work", "kernel/../kernel/work"], ids=["plain", "as KVM spells it"])
def test_a_profile_takes_effect_in_another_folder_after_lines_have_moved(make_toy, method, unit):
    profile, _ = make_toy(method, unit=unit).train()
    other = make_toy(method, "second", unit)
    other.source.write_text("\n" * 40 + other.source.read_text())
    optimized = other.optimize(profile)
    assert other.method.matching(profile, None, optimized) == profile.functions
    assert hot_share(optimized, profile.functions) > 0.9
    assert "serve" in placement_of(optimized).hot
    serve = disassembly(optimized).partition("<serve>:")[2]
    assert "R_X86_64_32S\t.text." in serve  # the pointer is compared with the likely target
    assert "$0x10," in serve  # and the size with the likely one


@methods
def test_what_training_never_reached_is_not_taken_for_cold(make_toy, method):
    toy = make_toy(method)
    optimized = toy.optimize(toy.train()[0])
    symbols = subprocess.check_output(["objdump", "-t", optimized.folder / "vmlinux.o"], text=True)
    [line] = [line for line in symbols.splitlines() if line.endswith(" at_boot")]
    assert line.split()[3] in (".text", ".text.at_boot")


@methods
def test_a_function_whose_control_flow_changed_does_not_match(make_toy, method):
    profile, _ = make_toy(method).train()
    other = make_toy(method, "second")
    other.source.write_text(other.source.read_text().replace("keep(copy);", "if (size) keep(copy);"))
    matching = other.method.matching(profile, None, other.optimize(profile))
    assert {function.name for function in matching} == {"often", "seldom"}


@methods
def test_a_build_without_the_profile_is_refused(make_toy, method):
    toy = make_toy(method)
    profile, _ = toy.train()
    training = toy.build("again", toy.method.training_variant(toy.kbuild))
    with pytest.raises(VerdictError, match="did not use the profile"):
        hot_share(training, profile.functions)


def test_an_untrained_file_gets_no_profile_under_the_configs_own_lto(make_toy, tmp_path):
    toy = make_toy("clang")
    variant, other = toy.variant(toy.train()[0]), replace(toy, unit="kernel/other")
    other.source.write_text("int other(void) { return 1; }")
    for unit in toy, other:
        assert unit.compile(tmp_path, variant, "-flto").startswith(b"BC")
    assert [path.name for path in tmp_path.glob("kernel/*.functions")] == ["work.o.functions"]


def test_a_profile_that_does_not_know_its_files_reaches_all_of_them(make_toy):
    toy = make_toy("clang")
    profile, _ = toy.train()
    unplaced = [msgspec.structs.replace(f, compiled_in="") for f in profile.functions]
    assert "serve" in placement_of(toy.optimize(msgspec.structs.replace(profile, functions=unplaced))).hot


@pytest.mark.parametrize(("name", "called"), [("vfs_write", True), ("vfs_other", False)])
@pytest.mark.parametrize("method", ["clang", "gcc"])
def test_a_function_that_tools_probe_is_not_inlined(make_toy, method, name, called):
    toy = make_toy(method)
    text = toy.source.read_text().replace("keep(copy);", f"{name}(copy);")
    toy.source.write_text(text.replace("\n\n", f"\nvoid {name}(char *copy) {{ keep(copy); }}\n", 1))
    profile, _ = toy.train()
    optimized = toy.optimize(profile)
    assert (f"\t{name}-0x4" in disassembly(optimized)) == called
    assert toy.method.matching(profile, None, optimized) == profile.functions


@pytest.mark.parametrize("dump", [b"", b"kpgdump1", b"kpgdump1" + bytes(48), b"kpgdump1" + bytes(5)])
def test_a_dump_that_is_cut_short_is_refused(dump):
    with pytest.raises(StepError, match="counters"):
        read_dump(dump)


def test_instrumented_code_goes_to_gccs_own_assembler(make_toy, tmp_path):
    """From GCC 15 on, binary data becomes .base64, which Debian 12's assembler does not know."""
    toy = make_toy("gcc")
    data = bytes(range(128, 256)) * 8
    toy.source.write_text(f"const unsigned char image[] = {{{', '.join(map(str, data))}}};")
    assert data in toy.compile(tmp_path, toy.variant(None))
