"""Boots a kernel in QEMU's emulator, and counts what it executes."""

import gzip
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final, Literal

from klab.core import progress
from klab.core.cache import Recipe
from klab.errors import InputError
from klab.guest.report import GuestReport
from klab.guest.sample import Sample
from klab.guest.subject import Subject
from klab.guest.workload import Job, command_job
from klab.kernel.arch import DEFAULT_ARCH, Arch
from klab.kernel.built import Kernel
from klab.kernel.symbols import Symbol, code_symbols, parse_symbols
from klab.machines import tracer
from klab.machines.base import RECORDING, RunPlan
from klab.machines.hardware import Hardware
from klab.machines.qemu import NO_APIC_TIMER, Guest, QemuMachine, qemu_version

ICACHE_KIB: Final = 32
MODULE_SYMBOLS = "module-symbols"
MODULES = "modules"

_LIST_SYMBOLS = f"! grep -q . /proc/modules || grep '\\[' /proc/kallsyms >{MODULE_SYMBOLS}"
_LIST_MODULES = {
    "stacks": _LIST_SYMBOLS,
    "edges": f"cat /proc/modules >{MODULES}; {_LIST_SYMBOLS}",
    None: "",
}


@dataclass(frozen=True)
class Emulator(QemuMachine):
    timed = False

    data_cache: bool = False
    detail: Literal["edges", "stacks"] | None = None
    detail_with_load_generator: bool = False
    user_code: bool = False  # count user space as if it were the kernel
    arch: Arch = DEFAULT_ARCH
    cpu: str = ""  # in place of the architecture's default
    icache_kib: Literal[8, 16, 32, 64, 128] = ICACHE_KIB

    @property
    def repeatable(self) -> bool:
        """A virtio device is served by the host, so its timing differs from run to run."""
        return not self.hardware.has_devices

    @property
    def _cpu(self) -> str:
        return self.cpu or self.arch.cpu

    def with_hardware(self, hardware: Hardware) -> Emulator:
        return replace(self, hardware=hardware)

    def tracing(self, load_generator: bool) -> Emulator:
        return replace(self, detail="edges", detail_with_load_generator=load_generator)

    def describe(self) -> str:
        simulated = ", with a data cache and TLB" if self.data_cache else ""
        simulated += f", a {self.icache_kib} KiB i-cache" if self.icache_kib != ICACHE_KIB else ""
        return f"QEMU {qemu_version(self.arch)} (TCG), {self._cpu}, {self.hardware.describe()}{simulated}"

    def arguments(self) -> list[str]:
        # With icount, guest time is a count of instructions. An idle guest skips ahead, unless it may
        # be waiting for a device.
        icount = f"shift=0,sleep={'off' if self.repeatable else 'on'}"
        return ["-accel", "tcg", "-cpu", self._cpu, "-icount", icount, "-rtc", "base=2020-01-01,clock=vm"]

    def plan(self, subject: Subject, job: Job) -> RunPlan:
        # Calibrating the APIC timer takes the emulator longer than most loads, and one vCPU can do without
        # it. Profiling runs keep it, because a profile should hold the timer code that real machines run.
        if self.hardware.vcpus == 1 and self.detail != "edges":
            subject = replace(subject, boot=(NO_APIC_TIMER, *subject.boot))
        guest = self.guest(subject, job, _LIST_MODULES[self.detail])
        recipe, boot = self._with_tracer(guest)

        def count(folder: Path, seed: int) -> Sample:
            report, windows = boot(folder, seed), tracer.read(folder, tracer.Windows)
            return report.counted(seed, windows.windows, windows.kaslr_slide)

        return RunPlan(recipe, count)

    def _with_tracer(self, guest: Guest) -> tuple[Recipe, Callable[[Path, int], GuestReport]]:
        asked = {
            self.detail: bool(self.detail),
            "data-cache": self.data_cache,
            "load-generator": self.detail_with_load_generator,
            "user-code": self.user_code,
        }
        switches = [*(f"{name}=on" for name, on in asked.items() if on), f"icache-kib={self.icache_kib}"]
        plugin = ",".join([str(tracer.plugin(self.arch, self.cache)).replace(",", ",,"), *switches])
        regions = tracer.region_map(self.symbols(guest.kernel), self.arch, self.cache)

        def boot(folder: Path, seed: int) -> GuestReport:
            (folder / tracer.MAP).symlink_to(regions)
            report = guest.boot(folder, [*self.arguments(), "-seed", str(seed), "-plugin", plugin])
            for listing in MODULE_SYMBOLS, MODULES:
                (folder / listing).write_text(report[listing])
            return report

        traced = [Path(plugin).parent.name, switches, regions.parent.name]
        return {**guest.recipe(), "machine": self.arguments(), "tracer": traced}, boot

    def record(self, subject: Subject, job: Job, start: str, stop: str, file: str) -> Path:
        afterwards = f"gzip -1 <{file} >{RECORDING}\n{_LIST_MODULES[self.detail]}"
        guest = self.guest(subject, job, afterwards, (start, stop))
        if self.detail:
            recipe, boot = self._with_tracer(guest)
        else:
            recipe = {**guest.recipe(), "machine": self.arguments()}

        def fill(folder: Path) -> None:
            folder.chmod(0o700)  # it holds the workload's files and output
            report = boot(folder, 0) if self.detail else guest.boot(folder, [*self.arguments(), "-seed", "0"])
            (folder / RECORDING).write_bytes(gzip.decompress(report.file(RECORDING)))

        return self.cache.entry("runs", recipe, fill)

    def symbols(self, kernel: Kernel) -> list[Symbol]:
        """Debian's packages have no System.map, so such a kernel is booted once to list its own symbols."""
        if kernel.system_map.exists():
            return code_symbols(kernel)
        plain = self.with_hardware(Hardware())
        guest = plain.guest(
            Subject(kernel.release, kernel, ("nokaslr", NO_APIC_TIMER)),
            command_job(":", []),
            "grep ' [tTwW] [^[]*$' /proc/kallsyms | gzip -1 >symbols.gz",
        )

        def survey(folder: Path) -> None:
            with progress.step(f"Listing the symbols of {kernel.release}"):
                report = guest.boot(folder, plain.arguments())
            (folder / "System.map").write_bytes(gzip.decompress(report.file("symbols.gz")))

        folder = self.cache.entry("surveys", {"kernel": kernel.image}, survey)
        if not (symbols := parse_symbols((folder / "System.map").read_text())):
            raise InputError(f"Linux {kernel.release} has no kallsyms", "put its System.map beside the image")
        return symbols
