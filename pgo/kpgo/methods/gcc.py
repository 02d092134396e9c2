"""GCC's instrumented method: arc counters and every value profiler."""

import tempfile
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from msgspec.structs import replace

from klab.core import process
from klab.kernel.built import Kernel
from klab.kernel.kbuild import Kbuild, Variant
from kpgo.methods.instrumented import Instrumented, worth_using
from kpgo.profile.formats import gcov
from kpgo.profile.formats.counters import counters_of
from kpgo.profile.model import Function, Profile


class Gcc(Instrumented):
    name = "gcc"
    default_lto = "none"
    input_name = "gcda"

    def write_input(self, profile: Profile, kbuild: Kbuild, path: Path) -> None:
        write_data_files(profile.functions, path)

    def optimized_variant(self, kbuild: Kbuild, compiler_input: Path) -> Variant:
        return self._wrapped(kbuild, ["gcc.options"], compiler_input)

    def matching(self, profile: Profile, baseline: Kernel, optimized: Kernel) -> list[Function]:
        given = replace(profile, functions=_heaviest_versions(profile.functions))
        return super().matching(given, baseline, optimized)


def _heaviest_versions(functions: Sequence[Function]) -> list[Function]:
    """Keeps the heaviest version of each function. A merged profile may have several, and GCC takes one."""
    heaviest = {function.key: function for function in sorted(functions, key=lambda f: f.weight)}
    return [function for function in functions if heaviest[function.key] is function]


def write_data_files(functions: Sequence[Function], folder: Path) -> None:
    def number(function: Function) -> int:
        if not (file := function.declared_in):
            return gcov.function_id(function.name)
        # kpgo-keep spells each file's name from the top of the tree.
        return gcov.function_id(file.removeprefix("./"), function.name, function.source)

    numbers = {function.key: number(function) for function in functions}
    used = worth_using(_heaviest_versions(functions))
    version, highest = _version_mark(), max(max(function.counts) for function in used)
    for unit, group in groupby(sorted(used, key=lambda f: (f.source, f.name)), lambda f: f.source):
        path = folder / f"{unit}.gcda"
        path.parent.mkdir(parents=True, exist_ok=True)
        rows = [(numbers[f.key], f.checksum, counters_of(f, numbers)) for f in group]
        path.write_bytes(gcov.data_file(version, highest, rows))


def _version_mark() -> bytes:
    """The installed GCC's version word, from a .gcno file. GCC ignores a .gcda file that has another."""
    with tempfile.TemporaryDirectory() as scratch:
        command = ["gcc", "-ftest-coverage", "-xc", "-S", "-o", "empty.s", "-"]
        process.output_of(command, stdin="void empty(void) {}", cwd=Path(scratch))
        return gcov.version_mark(Path(scratch, "empty.gcno").read_bytes())
