import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from click.testing import CliRunner

from klab.core.cache import Cache
from klab.core.resources import KBUILD_WRAPPERS
from klab.guest.subject import Subject
from klab.guest.workload import load_job
from klab.kernel.built import Kernel
from klab.kernel.kbuild import Kbuild
from klab.kernel.source import Source
from klab.kernel.symbols import code_symbols
from klab.kernel.toolchain import Toolchain
from klab.machines import tracer
from klab.machines.emulator import Emulator
from kpgo.cli.main import main
from kpgo.methods import METHODS
from kpgo.profile.model import Origin, Training

HERE = Path(__file__).parent
KERNEL_FLAGS = ["-O2", "-fno-pic", "-mcmodel=kernel", "-fno-stack-protector", '-DKBUILD_MODNAME="unit"']


@pytest.fixture
def kpgo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KLAB_CACHE", str(tmp_path / "cache"))
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@dataclass
class Toy:
    """A source tree of one file, built through the real wrappers and run in user space."""

    folder: Path
    method: object
    kbuild: Kbuild
    unit: str
    kept: tuple = ("vfs_write",)

    @property
    def source(self):
        return self.kbuild.source.tree / f"{self.unit}.c"

    def environment(self, variant):
        """With what Kbuild exports."""
        tools = {
            name.upper(): self.kbuild.toolchain.tool(name) for name in ("ar", "nm", "objcopy", "readelf")
        }
        (kept := self.folder / "kept").write_text("".join(f"{line}\n" for line in self.kept))
        settings = {"KPGO_KEPT": str(kept), "srctree": str(self.kbuild.source.tree)}
        return {**os.environ, **variant.environment(), **tools, **settings}

    def compile(self, objects, variant, *flags):
        (objects / "kernel").mkdir(parents=True, exist_ok=True)
        command = [*shlex.split(variant.variables["CC"]), *KERNEL_FLAGS, *flags]
        command += ["-c", "-o", f"{self.unit}.o", self.source]
        subprocess.run(command, cwd=objects, env=self.environment(variant), check=True)
        return (objects / f"{self.unit}.o").read_bytes()

    def build(self, name, variant):
        objects = self.folder / name
        self.compile(objects, variant)
        shutil.copy(objects / "kernel/work.o", objects / "vmlinux.o")
        for extract in variant.extracts:
            for file, data in extract(objects, self.kbuild.source.tree):
                (objects / file).write_bytes(data)
        return Kernel(objects)

    def train(self, threads=1, requests=10_000, name="toy"):
        """The profile, and how many interrupts each served a request."""
        kernel, program = Kernel(self.folder / "training"), self.folder / "harness"
        if not program.exists():
            variant = self.method.training_variant(self.kbuild)
            self.build("training", variant)
            sections = (KBUILD_WRAPPERS / "training/sections.lds").read_text()
            (self.folder / "script").write_text(
                f"SECTIONS {{ .kpgo : {{ {sections} }} }} INSERT AFTER .data;"
            )
            compiler = variant.variables["CC"].split()[1]
            inputs = [HERE / "toy/harness.c", kernel.folder / "vmlinux.o", "-T", self.folder / "script"]
            subprocess.run(
                [compiler, "-O2", "-no-pie", f"-I{KBUILD_WRAPPERS}/training", *inputs, "-o", program],
                check=True,
            )
        ran = subprocess.run([program, str(threads), str(requests)], capture_output=True, check=True)
        origin = Origin(kernel_version="6.12.1", compiler=self.kbuild.toolchain.version)
        return self.method.profile_of(ran.stdout, kernel, origin, Training(name, "requests", "here")), int(
            ran.stderr
        )

    def variant(self, profile):
        if not profile:
            return self.method.training_variant(self.kbuild)
        compiler_input = self.folder / self.method.input_name
        self.method.write_input(profile, self.kbuild, compiler_input)
        return self.method.optimized_variant(self.kbuild, compiler_input)

    def optimize(self, profile):
        return self.build("optimized", self.variant(profile))


@pytest.fixture
def make_toy(tmp_path, llvm):
    def make(method, name="first", unit="kernel/work"):
        tree = tmp_path / name / "linux"
        (tree / "kernel").mkdir(parents=True)
        shutil.copy(HERE / "toy/work.c", tree / "kernel")
        kbuild = Kbuild(
            Source(tree, name, (6, 12, 1)), Toolchain("gcc") if method == "gcc" else llvm, Cache(tmp_path)
        )
        return Toy(tmp_path / name, METHODS[method], kbuild, unit)

    return make


@pytest.fixture(scope="session")
def bbr_workload():
    return HERE / "bbr.toml"


@pytest.fixture(scope="session")
def config_with(tmp_path_factory):
    def write(*lines):
        path = tmp_path_factory.mktemp("config") / "smallest.config"
        path.write_text("\n".join([(HERE / "smallest.config").read_text(), *lines, ""]))
        return path

    return write


@pytest.fixture(scope="session")
def module_change(lab_cache, bbr_workload):
    """Of each count in module code, between the two kernels of a build's output."""

    def counted(kernel):
        job = load_job(str(bbr_workload))
        run = Emulator(lab_cache, detail="stacks").plan(Subject("kernel", kernel), job).run(lab_cache, 1)
        image_end = code_symbols(kernel)[-1].start
        outside = [counts for _, at, counts in tracer.read(run.folder, tracer.Paths).paths if at > image_end]
        return {
            m: sum(c.get(m, 0) for c in outside) / job.load.units
            for m in ("kernel_instructions", "taken_branches")
        }

    def change(output):
        before, after = (counted(Kernel(output / side)) for side in ("baseline", "optimized"))
        print("in the module, per request:", before, after)
        assert before["kernel_instructions"] > 100
        return {metric: after[metric] / before[metric] - 1 for metric in before}

    return change
