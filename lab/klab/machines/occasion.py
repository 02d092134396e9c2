"""Ensures that all runs of a measurement happen in one boot of the host, with unchanged settings."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from klab.core import progress
from klab.core.cache import Recipe
from klab.errors import StepError
from klab.machines.base import Machine
from klab.machines.host_state import HostState, change_between


class _Start(msgspec.Struct, frozen=True):
    name: str
    host_state: dict[str, str] | None


class Occasion(msgspec.Struct, frozen=True):
    """One attempt at a measurement. Timed runs are cached under its `name`, so no other one reuses them."""

    machine: Machine
    name: str = ""
    host_state: HostState | None = None
    record: Path | None = None  # the file from which a later command resumes an interrupted measurement

    def require_same_host(self) -> None:
        if not (self.host_state and self.record):
            return
        if change := change_between(self.host_state, self.machine.host_state() or {}):
            self.record.unlink()
            raise StepError(f"{change} during the measurement, so its runs were discarded", "repeat it")


@contextmanager
def occasion_for(machine: Machine, measurement: Recipe) -> Iterator[Occasion]:
    if machine.repeatable:
        yield Occasion(machine)
        return
    with machine.cache.workspace("unfinished", measurement) as folder:
        record, state = folder / "start.json", machine.host_state()
        name = _name_to_resume(record, state) or uuid.uuid4().hex
        record.write_bytes(msgspec.json.encode({"name": name, "host_state": state}))
        yield Occasion(machine, name, state, record)
        record.unlink()


def _name_to_resume(record: Path, state: HostState | None) -> str | None:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        start = msgspec.json.decode(record.read_bytes(), type=_Start)
        if start.host_state is None or state is None:
            change: str | None = "the system was booted again"
        else:
            change = change_between(start.host_state, state) or change_between(state, start.host_state)
        if not change:
            progress.note("Resuming a measurement that did not finish")
            return start.name
        progress.note(f"An earlier measurement did not finish. It starts anew, because {change}")
    return None
