"""Reads the archive that data/guest/run-workload prints, and refuses a run that did not do its work."""

import re
import tarfile
from collections.abc import Sequence
from pathlib import Path

from klab.core import process
from klab.core.grouping import grouped
from klab.errors import StepError, as_input_error
from klab.guest.metrics import TAIL_LATENCY, TIME, Counts
from klab.guest.sample import EMULATED, Columns, Measurement, Sample
from klab.guest.workload import Job

ARCHIVE = "report.tar"
CONSOLE = "console.log"


class GuestReport:
    def __init__(self, folder: Path, job: Job) -> None:
        self._job, self._folder = job, folder
        try:
            with tarfile.open(folder / ARCHIVE) as archive:
                self._files = {
                    Path(member.name).name: file.read()
                    for member in archive
                    if (file := archive.extractfile(member))
                }
        except tarfile.TarError as error:
            raise process.failure(
                f"the guest stopped before it finished {job.name}", folder / CONSOLE
            ) from error
        if step := self["step"].strip():
            raise self._failure(f"a command failed while {step}")
        for output in self._outputs:
            if unmet := job.load.unmet_expectations(output):
                raise self._failure(f"nothing matches {unmet[0]!r}")

    def __getitem__(self, name: str) -> str:
        return self.file(name).decode(errors="replace")

    def file(self, name: str) -> bytes:
        return self._files.get(name, b"")

    @property
    def _outputs(self) -> list[str]:
        rounds = sum(name.startswith("output.") for name in self._files)
        return [
            self[f"output.{number}"].replace("\r\n", "\n").replace("\r", "\n")
            for number in range(1, rounds + 1)
        ]

    def _failure(self, cause: str) -> StepError:
        log = self._folder / "workload.log"
        log.write_text("".join([self["start.log"], *self._outputs]))
        hint = "a file may have to be carried into the guest, or the kernel may lack an option"
        return process.failure(f"{self._job.name} did not do its work: {cause}", log, hint)

    def _windows(self) -> list[tuple[str, float]]:
        """The workload or test name, and the nanoseconds, of each measured interval."""
        tests = self._job.workload.tests
        if not tests:
            return [(self._job.name, float(time)) for time in self["nanoseconds"].split()]
        found = re.findall(r"^(\S+) (\d+)$", self["output.1"], re.MULTILINE)
        if missing := set(tests) - {test for test, _ in found}:
            raise self._failure(f"it printed no sample of {min(missing)}")
        return [(test, float(time)) for test, time in found if test in tests]

    def counted(self, seed: int, windows: Sequence[tuple[Counts, Counts]], kaslr_slide: int) -> Sample:
        names = [name for name, _ in self._windows()]
        if len(names) != len(windows):
            raise self._failure(f"it printed {len(names)} samples, and marked {len(windows)} windows")
        rows = grouped(zip(names, windows, strict=True))
        measurements = {
            name: self._measurement(_columns([own for own, _ in both]), _columns([load for _, load in both]))
            for name, both in rows.items()
        }
        return self._sample(seed, measurements, kaslr_slide, [])

    def timed(self, seed: int) -> Sample:
        columns = {name: {TIME: times} for name, times in grouped(self._windows()).items()}
        if (pattern := self._job.workload.tail_latency) and not self._job.workload.tests:
            found = [re.findall(pattern, output, re.MULTILINE) for output in self._outputs]
            if not all(found):
                raise self._failure(f"nothing matches its `tail_latency`, {pattern!r}")
            with as_input_error("`tail_latency` must match only a number: ", ValueError):
                columns[self._job.name][TAIL_LATENCY] = [max(map(float, row)) * 1e6 for row in found]
        conditions = [re.sub(r".*?(smt/\w+|\w+):", r"\1 ", line) for line in self["conditions"].splitlines()]
        conditions.append(f"load average {self['loadavg'].partition(' ')[0]}")
        return self._sample(
            seed, {name: self._measurement(own, {}) for name, own in columns.items()}, 0, conditions
        )

    def _measurement(self, own: Columns, load_generator: Columns) -> Measurement:
        workload = self._job.workload
        try:
            return Measurement(workload.unit, self._job.load.units, own, load_generator, bool(workload.tests))
        except ValueError as error:
            raise self._failure(str(error)) from error

    def _sample(
        self, seed: int, measured: dict[str, Measurement], slide: int, conditions: list[str]
    ) -> Sample:
        if self["hypervisor"].startswith("TCG") and conditions:
            conditions.append(EMULATED)
        return Sample(
            seed,
            measured,
            self["version"].strip(),
            self["cmdline"].strip(),
            self["vulnerabilities"].splitlines(),
            conditions,
            self["log"].splitlines(),
            slide,
        ).without_secrets()


def _columns(rows: Sequence[Counts]) -> Columns:
    return {metric: [row.get(metric, 0) for row in rows] for metric in sorted(set().union(*rows))}
