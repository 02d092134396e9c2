"""kpgo's commands from end to end in seconds: real compilers, linkers and wrappers, on a fake Kbuild tree.

Its machine is fake too. It runs the instrumented code in user space, and makes up all other counts.
"""

import json
import os
import pickle
import re
import shutil
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from klab.core.cache import Cache
from klab.core.resources import KBUILD_WRAPPERS
from klab.core.steps import execute
from klab.guest.report import CONSOLE
from klab.guest.sample import Measurement, Sample
from klab.kernel.builder import Builder
from klab.kernel.built import Kernel
from klab.kernel.config import parse_config
from klab.machines.base import RECORDING, Machine, RunPlan
from klab.machines.emulator import MODULE_SYMBOLS, MODULES
from klab.machines.hardware import Hardware
from kpgo.methods.lto import OF_TRAINED_FILES
from kpgo.pipeline.plan import plan_build
from kpgo.pipeline.request import BuildRequest
from kpgo.profile.stored import read_profile

HERE = Path(__file__).parent
BOOT_HEADER_BYTES = 1024


def write_trace(kernel, functions, folder):
    trace = {"blocks": [], "edges": [], "windows": [], "kaslr_slide": 0}
    for function in functions:
        code = subprocess.check_output(["objdump", f"--disassemble={function}", kernel.vmlinux], text=True)
        addresses = [int(at, 16) for at in re.findall(r"^(\w+):\t.*\t", code, re.MULTILINE)]
        trace["blocks"].append((addresses[0], addresses[-1], 100_000))
        trace["edges"].append((addresses[-1], addresses[0], 100_000))
    (folder / "trace.json").write_text(json.dumps(trace))
    for name in CONSOLE, MODULES, MODULE_SYMBOLS:
        (folder / name).touch()


@dataclass(frozen=True)
class FakeMachine(Machine):
    cache: Cache
    hardware: Hardware = Hardware()  # noqa: RUF009
    timeout_seconds: float = 0
    repeatable = True
    also_in_training = ()

    def describe(self):
        return "a fake machine"

    def with_hardware(self, hardware):
        return replace(self, hardware=hardware)

    def tracing(self, load_generator):
        return self

    def plan(self, subject, job):
        kernel = subject.kernel

        def boot(folder, seed):
            write_trace(kernel, ["serve"], folder)
            instructions = (800 if "-kpgo-" in kernel.release else 1000) + seed
            counts = {"kernel_instructions": [instructions], "user_instructions": [500]}
            return Sample(seed, {job.name: Measurement("request", 1, counts)})

        return RunPlan({"kernel": kernel.image, "job": job.name}, boot)

    def record(self, subject, job, start, stop, file):
        def run(folder):
            (folder / CONSOLE).touch()
            if file == "/proc/kpgo":
                write_trace(subject.kernel, ["serve", *self.also_in_training], folder)
            (folder / RECORDING).write_bytes(counters(folder) if file == "/proc/kpgo" else b"")

        def counters(folder):
            (folder / "work.o").write_bytes(code := subject.kernel.image.read_bytes()[BOOT_HEADER_BYTES:])
            sections = (KBUILD_WRAPPERS / "training/sections.lds").read_text()
            (folder / "script").write_text(f"SECTIONS {{ .kpgo : {{ {sections} }} }} INSERT AFTER .data;")
            compiler = re.search(rb"clang version (\d+)|$", code)[1]
            command = [f"clang-{compiler.decode()}" if compiler else "gcc", f"-I{KBUILD_WRAPPERS}/training"]
            command += ["-O2", "-no-pie", HERE / "toy/harness.c", "work.o", "-T", "script", "-o", "harness"]
            subprocess.run(command, cwd=folder, check=True)
            return subprocess.run([folder / "harness", "1", "10000"], capture_output=True, check=True).stdout

        return self.cache.entry("runs", {"kernel": subject.kernel.image, "file": file}, run)


@pytest.fixture
def tree(tmp_path):
    shutil.copytree(HERE / "fake-linux", tmp_path / "linux")
    shutil.copytree(HERE / "toy", tmp_path / "linux/kernel")
    (tmp_path / "config").write_text("CONFIG_64BIT=y\n")
    return tmp_path / "linux"


@pytest.fixture
def run(kpgo, tree, monkeypatch):
    for module in "kpgo.cli.building", "kpgo.cli.training", "kpgo.cli.main":
        monkeypatch.setattr(f"{module}.Emulator", FakeMachine)

    def run(command, *options, status=0):
        kernel = ["--source", tree, "--config=config", "--base=tinyconfig"]
        options += ("--validate=redis", "--seeds=3") if command in ("build", "check") else ()
        result = kpgo(command, *options, *(kernel if command not in ("package", "export") else []))
        assert result.exit_code == status, result.output
        return result

    return run


def steps_in(text):
    return re.findall(r"^(?:Step )?\d+(?: of \d+)?\. +(.*)", text, re.MULTILINE)


def report(folder="kpgo-out"):
    return json.loads(Path(folder, "report.json").read_text())


def compiled(log):
    return re.findall(r"^  CC +(\S+)", Path(log).read_text(), re.MULTILINE)


@pytest.mark.parametrize(
    ("method", "lto", "layout"),
    [
        ("clang", OF_TRAINED_FILES, "from a trace of redis"),
        ("gcc", "none", "skipped: it needs --method clang and full LTO"),
        ("autofdo", "ThinLTO (added CONFIG_LTO_CLANG_THIN)", "skipped: it needs --method clang and full LTO"),
    ],
)
def test_a_build_does_what_its_dry_run_said_and_packages(run, method, lto, layout):
    planned = run("build", "--workload=redis", f"--method={method}", "--dry-run").stdout
    assert re.search(rf"^LTO +{re.escape(lto)}\nLayout +{layout}$", planned, re.MULTILINE)
    assert not [*Path().glob("cache/kernels/*"), *Path().glob("kpgo-out")]
    assert ("Build the instrumented kernel" in planned) == (method != "autofdo")

    done = run("build", "--workload=redis", f"--method={method}").stderr
    assert steps_in(done[done.index("Step 1 of") :]) == steps_in(planned)
    assert (report()["lto"], report()["layout"], report()["passed"]) == (lto, layout, True)

    *packages, release, _ = run("package", "kpgo-out", "--format=deb").stdout.splitlines()
    assert release.endswith("bit for bit")
    headers, image = (subprocess.check_output(["dpkg-deb", "-c", deb], text=True) for deb in packages)
    assert "/.config" in headers
    assert {"kernel.kpgo", "kept-functions", "inlined-functions"} <= set(re.findall(r"/kpgo/(\S+)", image))


def test_the_layout_takes_one_more_link_and_a_repeat_takes_nothing(run):
    run("build", "--workload=redis")
    assert sorted(compiled("kpgo-out/baseline/build.log")) == ["init/main.o", "kernel/work.o"]
    assert compiled("kpgo-out/optimized/build.log") == []
    assert Path("kpgo-out/optimized/build.log").read_text().count("  LD      vmlinux.o") == 2
    assert Path("kpgo-out/profile/layout/order").read_text() == "serve\n"
    first, entries = report(), set(Path("cache").glob("*/*"))
    assert "Building" not in run("build", "--workload=redis").stderr
    assert (report(), set(Path("cache").glob("*/*"))) == (first, entries)


def instrumented_logs():
    kernels = [log.parent for log in Path("cache").glob("kernels/*/build.log")]
    return sorted(compiled(k / "build.log") for k in kernels if "instrumented" in Kernel(k).release)


@pytest.mark.parametrize("method", ["clang", "gcc"])
def test_only_what_ran_is_compiled_again(run, method):
    run("build", "--workload=redis", f"--method={method}", "--quick")
    assert instrumented_logs() == [["kernel/work.o"]]
    assert "init/main.o" not in compiled("kpgo-out/optimized/build.log")


def test_a_file_that_only_training_reaches_gets_counters(run, monkeypatch):
    monkeypatch.setattr(FakeMachine, "also_in_training", ["start_kernel"])
    said = run("train", "--workload=redis", "-o", "trained.kpgo").stderr
    assert "led by init/main.o. They hold 50.0% of what ran, and get counters now" in said
    assert [sorted(log) for log in instrumented_logs()] == [
        ["init/main.o", "kernel/work.o"],
        ["kernel/work.o"],
    ]


def test_an_interrupted_build_resumes_at_the_object(run, tree, tmp_path, monkeypatch):
    (tree / "kernel/work.c").write_text(
        f'#include "{tmp_path}/late.h"\n' + (tree / "kernel/work.c").read_text()
    )
    run("instrument", "--output=instrumented", "--method=autofdo", status=3)
    (tmp_path / "late.h").touch()
    run("instrument", "--output=instrumented", "--method=autofdo")
    assert sorted(compiled("instrumented/build.log")) == ["init/main.o", "kernel/work.o", "kernel/work.o"]


def test_a_stored_layout_serves_until_the_code_changes(run, tree):
    run("build", "--workload=redis")
    again = run("build", "--profile=kpgo-out", "--output=again", "--quick").stderr
    assert "the profile's own if it fits this code" in again
    assert report("again")["vmlinux_sha256"] == report()["vmlinux_sha256"]

    source = tree / "kernel/work.c"
    source.write_text(source.read_text().replace("keep(0);", "if (rounds & 1) keep(0);"))
    run("build", "--profile=kpgo-out", "--output=quick", "--quick")
    assert (report("quick")["layout"], read_profile(Path("quick")).layout) == ("skipped: --quick", None)
    run("check", "kpgo-out", "--output=checked")
    old, new = (read_profile(Path(name)).layout for name in ("kpgo-out", "checked"))
    assert old.fingerprint != new.fingerprint


@pytest.mark.parametrize("method", ["clang", "gcc"])
def test_an_export_and_a_lost_cache_both_give_the_validated_kernel(run, tree, tmp_path, method):
    run("build", "--workload=redis", f"--method={method}")
    run("export", "kpgo-out", "-o", "an export")
    moved = shutil.copytree(tree, tmp_path / "another-tree")
    (objects := tmp_path / "objects").mkdir()
    shutil.copy("kpgo-out/optimized/config", objects / ".config")
    subprocess.run([tmp_path / "an export/make", "-C", moved, f"O={objects}", "vmlinux"], check=True)
    assert (objects / "vmlinux").read_bytes() == Path("kpgo-out/optimized/vmlinux").read_bytes()

    shutil.rmtree("cache/objects")
    packaged = run("package", "kpgo-out", "--format=deb")
    assert "compiled again" in packaged.stderr
    assert "bit for bit" in packaged.stdout


def test_a_profile_from_two_cpus_gets_a_layout_where_the_config_has_smp(run):
    run("train", "--workload=redis", "--vcpus=2", "-o", "two.kpgo")
    assert read_profile(Path("two.kpgo")).trainings[0].hardware == Hardware(vcpus=2)
    assert (
        "2 vCPUs, 1024 MiB, which this config cannot run"
        in run("build", "--profile=two.kpgo", "--dry-run").stdout
    )
    Path("config").write_text("CONFIG_64BIT=y\nCONFIG_SMP=y\n")
    run("build", "--profile=two.kpgo")
    assert report()["layout"] == "from a trace of redis"


def test_a_dry_run_says_when_the_config_rules_out_lto(run):
    Path("config").write_text("CONFIG_64BIT=y\nCONFIG_GCOV_KERNEL=y\n")
    planned = run("build", "--workload=redis", "--dry-run").stdout
    assert re.search(r"LTO +skipped: this config does not allow it\nLayout +skipped", planned)
    assert not any("layout" in step or "lay out" in step for step in steps_in(planned))


def test_a_config_made_for_gcc_is_also_built_with_gcc(run):
    Path("config").write_text("CONFIG_64BIT=y\nCONFIG_CC_IS_GCC=y\n")
    assert "Build the kernel with GCC" in steps_in(run("build", "--workload=redis", "--quick").stderr)
    assert [gain["workload"] for gain in report()["reference"]["gains"]] == ["redis"]
    run("build", "--workload=redis", "--quick", "--stock=kpgo-out/baseline", "--output=against-stock")
    assert report("against-stock")["reference"]["stock"]


def test_own_probes_are_kept_and_travel_with_the_profile(run):
    Path("probes").write_text("serve\nabsent_*\n")
    run("train", "--workload=redis", "--keep-probes=probes", "-o", "kept.kpgo")
    run("build", "--profile=kept.kpgo", "--quick")
    assert "serve" in Path("kpgo-out/profile/kept-functions").read_text().split()
    [check] = [check for check in report()["checks"] if check["name"] == "kept functions"]
    assert (check["outcome"], check["problems"]) == ("noted", ["absent_*"])
    run("instrument", "--keep-probes=probes", "--output=instrumented")
    assert Path("instrumented/keep-probes").read_text() == "absent_*\nserve\n"


def test_a_compiler_that_ignored_the_profile_is_noticed(run, monkeypatch):
    monkeypatch.setenv("KCFLAGS", "-fno-profile-sample-use")
    result = run("build", "--workload=redis", "--method=autofdo", "--lto=none", status=1)
    assert "the compiler did not use the profile" in result.stderr


def test_verbose_logs_each_command(run, kpgo):
    logged = run("instrument", "--output=first", "--verbose").stderr
    assert re.search(
        r"^\+ .*KPGO_METHOD=clang .*make -C \S+/linux .*'CC=kpgo-cc clang.* bzImage$", logged, re.M
    )
    assert "+ " in kpgo("--verbose", "doctor").stderr
    assert "+ " not in run("instrument", "--output=second").stderr


def test_a_plan_is_a_value_that_runs_elsewhere(run, tree):
    request = BuildRequest(
        workloads=["redis"], source=tree, config=Path("config"), base="tinyconfig", seeds=3
    )
    plan = plan_build(request, None, FakeMachine(Cache.default()))
    steps = pickle.loads(pickle.dumps(plan.optimizing.candidate))
    assert execute(steps)[steps].profile.layout


def test_klab_compiles_only_what_changed_even_if_its_date_is_old(tree, tmp_path):
    def build():
        builder = Builder(Cache(tmp_path / "cache"), tree, "tinyconfig")
        return sorted(
            compiled(builder.build(builder.configured(parse_config("CONFIG_64BIT=y", "c")), "it").log)
        )

    assert build() == ["init/main.o", "kernel/work.o"]
    (tree / "init/main.c").touch()
    assert build() == ["init/main.o"]
    os.utime(tree / "kernel/work.c", (0, 0))
    assert "kernel/work.o" in build()


def test_a_kernel_that_misses_a_limit_is_rejected_and_cannot_be_shipped(run):
    run("build", "--workload=redis", "--quick")
    run("check", "kpgo-out", "--quick", "--min-gain=60", "--output=checked", status=1)
    outcomes = {check["name"]: check["outcome"] for check in report("checked")["checks"]}
    assert (outcomes["min-match"], outcomes["min-gain"]) == ("passed", "failed")
    assert [
        path.parent.name for path in Path("checked").glob("*/bzImage") if path.parent.name != "baseline"
    ] == ["rejected"]
    assert "Rejected" in Path("checked/report.html").read_text()
    assert "failed validation" in run("package", "checked", "--format=deb", status=2).stderr
