"""All boots of one subject, and the versioned file that stores them."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from klab.core.grouping import grouped
from klab.core.redact import masked_arguments, masked_setting
from klab.core.stored import StoredFormat
from klab.core.textfile import MIB, read_text
from klab.errors import InputError
from klab.guest.metrics import CYCLES
from klab.guest.sample import EMULATED, Measurement, Sample

SIZE_LIMIT = 512 * MIB
_FORMAT = StoredFormat("klab_results", 1)


class Result(msgspec.Struct, frozen=True, omit_defaults=True):
    """Results files store this type, so fields may only be added."""

    name: str
    machine: str
    samples: list[Sample]
    loads: dict[str, str] = {}  # each workload's description
    settings: dict[str, str] = {}
    audit_rules: str = ""

    def boots(self) -> dict[str, list[Measurement]]:
        """Each boot's measurement, keyed by workload or test name."""
        return grouped(item for sample in self.samples for item in sample.measurements.items())

    @property
    def headline(self) -> str:
        return next(iter(self.samples[0].measurements.values())).headline

    @property
    def has_emulated_clock(self) -> bool:
        return any(EMULATED in sample.conditions for sample in self.samples)

    @property
    def method(self) -> str:
        if self.headline == CYCLES:
            return "counted in the emulator; cycles are modelled from the counts"
        if self.has_emulated_clock:
            return "the clock of an emulated CPU, which says nothing of speed"
        return "timed"

    def without_secrets(self) -> Result:
        return msgspec.structs.replace(
            self,
            name=masked_arguments(self.name, self.samples[0].boot_line),
            samples=[sample.without_secrets() for sample in self.samples],
            settings={path: masked_setting(path, value) for path, value in self.settings.items()},
        )

    def __post_init__(self) -> None:
        if not self.samples or not all(sample.measurements for sample in self.samples):
            raise ValueError("a result has no samples")
        if any(boot.headline != self.headline for boots in self.boots().values() for boot in boots):
            raise ValueError("a result mixes counts and times")


class Results(msgspec.Struct, frozen=True):
    results: list[Result]
    paired: bool = False  # the kernels' runs were interleaved in one measurement, on the same seeds

    def __post_init__(self) -> None:
        shapes = [[(name, len(boots)) for name, boots in result.boots().items()] for result in self.results]
        if not shapes or (self.paired and shapes.count(shapes[0]) < len(shapes)):
            raise ValueError("there are no results, or their runs do not pair up")


def looks_stored(start: str) -> bool:
    return _FORMAT.version_in(start) is not None


def read_results(path: Path) -> Results:
    found = _FORMAT.decode(read_text(path, SIZE_LIMIT), Results, path)
    return Results([result.without_secrets() for result in found.results], found.paired)


def encode(found: Results, **findings: object) -> bytes:
    """The JSON of a results file. `findings` are not read back, but recomputed from the samples."""
    return (
        msgspec.json.encode({_FORMAT.field: _FORMAT.version, **findings, **msgspec.structs.asdict(found)})
        + b"\n"
    )


def require_comparable(results: Sequence[Result], wanted: Sequence[str] = ()) -> list[str]:
    """Returns the workloads and tests that every result has, limited to `wanted` if that is given."""
    for result in results:
        _require_one_kernel(result)
    first = results[0]
    for other in results[1:]:
        if other.method != first.method:
            raise InputError(
                f"{first.name} ({first.method}) cannot be compared with {other.name} ({other.method})"
            )
        if first.headline == CYCLES and other.machine != first.machine:
            raise InputError(
                f"{first.name} was counted on {first.machine}, and {other.name} on {other.machine}"
            )
        for workload, load in other.loads.items():
            if first.loads.get(workload, load) != load:
                raise InputError(f"{first.name} and {other.name} ran different loads of {workload}")
    names = [result.boots() for result in results]
    if not (shared := [name for name in wanted or names[0] if all(name in other for other in names)]):
        among = f" among {', '.join(wanted)}" if wanted else ""
        raise InputError(f"the results have no workload or test in common{among}")
    return shared


def missing_tests(results: Sequence[Result], wanted: Sequence[str] = ()) -> dict[str, list[int]]:
    """Maps each test to the indexes of the results that lack it. `wanted` defaults to every test seen."""
    present = [result.boots() for result in results]
    tests = wanted or [test for own in present for test in own]
    lacking = {test: [place for place, own in enumerate(present) if test not in own] for test in tests}
    return {test: places for test, places in lacking.items() if places}


def _require_one_kernel(result: Result) -> None:
    versions = list(dict.fromkeys(sample.version for sample in result.samples))
    if len(versions) > 1:
        raise InputError(
            f"{result.name} holds runs of different kernels: {versions[0]!r} and {versions[1]!r}",
            "measure it again",
        )
