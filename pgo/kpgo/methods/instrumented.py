"""What Clang's and GCC's instrumented methods share: the runtime, its dump, and adding up counters."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from itertools import zip_longest
from operator import or_
from pathlib import Path

from msgspec.structs import replace

from klab.guest.subject import Subject
from klab.kernel.built import Kernel
from klab.kernel.kbuild import Kbuild, Variant
from klab.machines.base import RECORDING, Run
from kpgo.methods.base import Method
from kpgo.methods.function_lists import FUNCTION_LISTS, notes_of
from kpgo.methods.trials import Trial
from kpgo.methods.wrappers import wrapped
from kpgo.profile.formats.counters import functions_of, read_dump
from kpgo.profile.model import Function, Origin, Profile, Training

COUNTERS_FILE = "/proc/kpgo"
START, STOP = (f"echo {command} >{COUNTERS_FILE}" for command in ("start", "stop"))

# A compiler optimizes for size what a profile shows to be rare, and for speed what it does not show at
# all. So a function this much colder than the hottest is left out. gcc.options has the same figure.
COLD_RATIO = 100_000

# Instrumented code fails two build checks. objtool objects to counter updates after BUG(). GCC makes each
# function take its own address, which modpost reports where an __init function replaces a weak one.
_ONLY_WARN = {"CONFIG_SECTION_MISMATCH_WARN_ONLY": "y", "CONFIG_OBJTOOL_WERROR": ""}


class Instrumented(Method):
    instrumented = True

    def _wrapped(self, kbuild: Kbuild, parts: Sequence[str], profile: Path | None = None) -> Variant:
        return wrapped(kbuild.toolchain, self.name, parts, profile).extracting(FUNCTION_LISTS[self.name])

    def training_variant(self, kbuild: Kbuild) -> Variant:
        variant = self._wrapped(kbuild, ["training"])
        # Give it its own release: its modules load into no other kernel, and must not overwrite another's.
        variant = variant.setting(LOCALVERSION=f"{kbuild.environment.get('LOCALVERSION', '')}-instrumented")
        return dataclasses.replace(variant, variables={**variant.variables, **_ONLY_WARN})

    def train(self, kernel: Kernel, trial: Trial, origin: Origin) -> tuple[Profile, Run]:
        subject, training = Subject("the instrumented kernel", kernel), trial.as_training()
        # The first start allocates memory. Done during the load, that would pass for the workload's work.
        workload = replace(trial.job.workload, setup=f"{START}\n{STOP}\n{trial.job.workload.setup}")
        job = dataclasses.replace(trial.job, workload=workload)
        run = trial.machine.tracing(load_generator=True).record(subject, job, START, STOP, COUNTERS_FILE)
        return self.profile_of((run / RECORDING).read_bytes(), kernel, origin, training), Run(run)

    def profile_of(self, dump: bytes, kernel: Kernel, origin: Origin, training: Training) -> Profile:
        """`origin` has the number of functions in the files that have no counters."""
        notes = notes_of(kernel)
        counted = len({(note.unit, note.function.name) for note in notes})
        return Profile(
            method=self.name,
            origin=replace(origin, function_count=origin.function_count + counted),
            trainings=[training],
            functions=sum_functions([(functions_of(read_dump(dump), notes), 1)]),
        )

    def add_up(self, scaled: Sequence[tuple[Profile, float]]) -> tuple[list[Function], bytes]:
        return sum_functions([(profile.functions, factor) for profile, factor in scaled]), b""

    def matching(self, profile: Profile, baseline: Kernel, optimized: Kernel) -> list[Function]:
        built = {(note.function.key, note.function.checksum) for note in notes_of(optimized)}
        return [function for function in profile.functions if (function.key, function.checksum) in built]


def worth_using(functions: Sequence[Function]) -> list[Function]:
    hottest = max(max(function.counts, default=0) for function in functions)
    return [function for function in functions if max(function.counts, default=0) * COLD_RATIO >= hottest]


def sum_functions(scaled: Sequence[tuple[Sequence[Function], float]]) -> list[Function]:
    """Adds up scaled counts. Versions of a function with different checksums stay separate.

    A function from a gcov tree has no value sites, so the lists to add may differ in length.
    """
    versions: dict[object, list[tuple[Function, float]]] = {}
    for functions, factor in scaled:
        for f in functions:
            versions.setdefault((f.key, f.checksum, len(f.counts)), []).append((f, factor))
    return sorted((f for f in map(_sum, versions.values()) if f.weight), key=lambda f: (f.key, f.checksum))


def _sum(parts: Sequence[tuple[Function, float]]) -> Function:
    functions, factors = zip(*parts, strict=True)

    def counts(rows: Sequence[list[int]]) -> list[int]:
        return [
            round(sum(n * k for n, k in zip(column, factors, strict=True)))
            for column in zip_longest(*rows, fillvalue=0)
        ]

    def site[Key](rows: Sequence[dict[Key, int]]) -> dict[Key, int]:
        seen: Counter[Key] = Counter()
        for row, factor in zip(rows, factors, strict=True):
            seen.update({value: round(n * factor) for value, n in row.items()})
        return dict(+seen)

    first: Function = functions[0]
    return replace(
        first,
        counts=counts([f.counts for f in functions]),
        calls=[site(rows) for rows in zip_longest(*(f.calls for f in functions), fillvalue={})],
        values=[site(rows) for rows in zip_longest(*(f.values for f in functions), fillvalue={})],
        histograms={
            kind: counts([f.histograms.get(kind, []) for f in functions])
            for kind in dict.fromkeys(kind for f in functions for kind in f.histograms)
        },
        alignments=[
            reduce(or_, column) for column in zip_longest(*(f.alignments for f in functions), fillvalue=0)
        ],
        first_run=min((f.first_run for f in functions if f.first_run), default=0),
    )
