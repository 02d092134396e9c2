"""All boots of one subject, and the versioned file that stores them."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from klab.errors import InputError
from klab.metrics import CYCLES
from klab.sample import EMULATED, Measurement, Sample
from klab.stored import StoredFormat
from klab.textfile import MIB, read_text

SIZE_LIMIT = 512 * MIB
_FORMAT = StoredFormat("klab_results", 1)


class Result(msgspec.Struct, frozen=True, omit_defaults=True):
    """Stored, so fields may only be added."""

    name: str
    machine: str
    samples: list[Sample]
    loads: dict[str, str] = {}  # each workload's description
    settings: dict[str, str] = {}
    audit_rules: str = ""

    def boots(self) -> dict[str, list[Measurement]]:
        """By workload or test."""
        boots: dict[str, list[Measurement]] = {}
        for sample in self.samples:
            for name, measurement in sample.measurements.items():
                boots.setdefault(name, []).append(measurement)
        return boots

    @property
    def headline(self) -> str:
        return next(iter(self.samples[0].measurements.values())).headline

    @property
    def method(self) -> str:
        if self.headline == CYCLES:
            return "counted in the emulator; cycles are modelled from the counts"
        emulated = EMULATED in self.samples[0].conditions
        return "the clock of an emulated CPU, which says nothing of speed" if emulated else "timed"

    def __post_init__(self) -> None:
        if not self.samples or not all(sample.measurements for sample in self.samples):
            raise ValueError("a result has no samples")


class Results(msgspec.Struct, frozen=True):
    results: list[Result]
    paired: bool = False  # their runs were taken side by side, seed for seed

    def __post_init__(self) -> None:
        shapes = [[(name, len(boots)) for name, boots in result.boots().items()] for result in self.results]
        if not shapes or (self.paired and shapes.count(shapes[0]) < len(shapes)):
            raise ValueError("there are no results, or their runs do not pair up")


def looks_stored(start: str) -> bool:
    return _FORMAT.version_in(start) is not None


def read_results(path: Path) -> Results:
    return _FORMAT.decode(read_text(path, SIZE_LIMIT), Results, path)


def encode(found: Results, **findings: object) -> bytes:
    """What was found stands beside the samples, and is worked out anew when the file is opened."""
    return (
        msgspec.json.encode({_FORMAT.field: _FORMAT.version, **findings, **msgspec.structs.asdict(found)})
        + b"\n"
    )


def require_comparable(results: Sequence[Result]) -> list[str]:
    """The workloads and tests that all of them have."""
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
    if not (shared := [name for name in names[0] if all(name in other for other in names)]):
        raise InputError("the results have no workload or test in common")
    return shared
