"""One real `kpgo build` with the default method and its layout, and the failures that need a real kernel.

The cache starts empty, unless KLAB_CACHE names one.
"""

import json
import random
import re
import shutil
import subprocess
from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import msgspec
import pytest
from click.testing import CliRunner

from kadvise import Advisor
from klab.core.cache import Cache
from klab.core.steps import execute
from klab.errors import StepError
from klab.guest.subject import Subject
from klab.guest.workload import command_job, load_job
from klab.kernel.built import Kernel
from klab.kernel.config import read_config
from klab.kernel.symbols import code_symbols
from klab.machines import tracer
from klab.machines.base import RECORDING
from klab.machines.emulator import MODULES, Emulator
from kpgo.cli import main
from kpgo.methods import autofdo
from kpgo.methods.trials import Trial
from kpgo.pipeline.plan import plan_build
from kpgo.pipeline.request import BuildRequest
from kpgo.probes.kept import kept_functions
from kpgo.profile.formats import samples
from kpgo.profile.model import Origin, Training
from kpgo.profile.stored import read_profile
from kpgo.report.model import BuildReport
from kpgo.validate.measure import validate

pytestmark = pytest.mark.kernel

NOT_IN_THIS_CONFIG = ("live patching", "BTF", "module ranges")


@pytest.fixture(scope="module")
def cache(lab_cache):
    return lab_cache


@pytest.fixture(scope="module")
def config(config_with):
    return config_with("CONFIG_KALLSYMS=y")  # perf finds the kernel through it


@pytest.fixture(scope="module")
def environment(cache, kernel_tree):
    """With line tables, the baseline also serves the tests of sample profiles."""
    return {"KLAB_CACHE": str(cache.root), "KCFLAGS": f"-g1 -fdebug-prefix-map={kernel_tree}=/users-own-flag"}


@pytest.fixture(scope="module")
def kpgo_build(kernel_tree, config, environment, bbr_workload):
    def run(output):
        arguments = ["build", "--workload", bbr_workload, "--source", kernel_tree, "--config", config]
        arguments += ["--base", "tinyconfig", "--validate", "nginx", "--seeds", "3", "--output", output]
        return CliRunner().invoke(
            main.main, list(map(str, arguments)), env=environment, catch_exceptions=False
        )

    return run


@pytest.fixture(scope="module")
def output(kpgo_build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("output")
    result = kpgo_build(folder)
    assert result.exit_code == 0, result.output[-5000:]
    return folder


@pytest.fixture(scope="module")
def baseline(output):
    return Kernel(output / "baseline")


@pytest.fixture(scope="module")
def training(baseline, cache, bbr_workload):
    return autofdo.trace(baseline, Trial(load_job(str(bbr_workload), "training"), Emulator(cache)))


@pytest.fixture(scope="module")
def exact(baseline, training, llvm):
    """The sample profile of that same trace."""
    data = samples.from_trace(tracer.read(training.folder, tracer.Trace), baseline.vmlinux, [], {}, llvm)
    return samples.sample_profile(data, Origin(), Training("bbr", "", ""), llvm)


@pytest.fixture
def built(output, kernel_tree, config, environment, cache, bbr_workload, monkeypatch):
    """The same build's candidate, from the cache, and its trained workload."""
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    kernel = {"source": kernel_tree, "config": config, "base": "tinyconfig"}
    request = BuildRequest(workloads=[str(bbr_workload)], untrained=["nginx"], **kernel)
    plan = plan_build(request, None, Emulator(cache))
    return execute(plan.optimizing.candidate)[plan.optimizing.candidate], plan.validation.trials[:1]


def test_the_optimized_kernel_gains_and_passes_every_check(output):
    report = msgspec.json.decode((output / "report.json").read_bytes(), type=BuildReport)
    assert {
        check.outcome
        for check in report.checks
        if check.name not in ("stack frames", "inlined away", "code size", *NOT_IN_THIS_CONFIG)
    } == {"passed"}
    assert [(workload.name, workload.trained) for workload in report.workloads] == [
        ("bbr", True),
        ("nginx", False),
    ]
    for workload in report.workloads:
        assert workload.comparison.metrics["kernel_instructions"].change < -0.05
        assert workload.server.metrics["kernel_instructions"].change < -0.05
        assert workload.comparison.metrics["taken_branches"].change < -0.25
    assert "EPOLL" in [change.symbol for change in report.config_changes]
    assert Kernel(output / "optimized").config().values == Kernel(output / "baseline").config().values
    assert (report.profile.method, report.layout) == ("clang", "from a trace of bbr")


def test_the_functions_lie_in_the_order_of_the_layout(output):
    addresses = {symbol.name: symbol.start for symbol in code_symbols(Kernel(output / "optimized"))}
    ordered = [
        addresses[name] for name in (output / "profile/layout/order").read_text().split() if name in addresses
    ]
    assert len(ordered) > 50
    # Functions in sections such as .sched.text cannot move. By chance, half of the pairs would be in order.
    assert sum(first < second for first, second in pairwise(ordered)) > 0.93 * len(ordered)


def test_probes_see_every_system_call_and_the_rest_is_listed(output):
    kept, inlined = (
        (output / "profile" / name).read_text() for name in ("kept-functions", "inlined-functions")
    )
    assert {"__x64_sys_write", "namei.c:lookup_fast", "security_*"} <= set(kept.split())
    assert "\nsock_write_iter: vfs_write" in inlined or "\nfput: " in inlined
    assert "\n__x64_sys_" not in inlined
    assert {"lookup_fast", "__x64_sys_write"} <= {s.name for s in code_symbols(Kernel(output / "optimized"))}


def test_a_kernel_that_inlined_a_kept_function_is_rejected(built, cache):
    candidate, trials = built
    everything = kept_functions(candidate.baseline, ["*"], cache)
    checks = validate(replace(candidate, kept=everything), trials, {"bbr"}, seeds=3).checks
    failed = {check.name: "\n".join(check.problems) for check in checks if check.outcome == "failed"}
    assert failed.keys() == {"probes", "kept functions"}
    assert re.search(r"^\w+: was inlined into .* \(in tcp_bbr\)$", failed["kept functions"], re.MULTILINE)


def test_a_slower_kernel_is_rejected(built):
    candidate, trials = built
    swapped = replace(candidate, baseline=candidate.optimized, optimized=candidate.baseline)
    [gain, *_] = validate(swapped, trials, {"bbr"}, seeds=3).checks
    assert (gain.name, gain.outcome) == ("gain", "failed")
    assert "kernel instructions (slower)" in " ".join(gain.problems)


def test_a_hot_module_gains(output, module_change):
    assert max(module_change(output).values()) < -0.03


def test_an_export_fits_a_config_to_the_profile_and_gates_new_costs(output, kpgo, kernel_tree, tmp_path):
    assert kpgo("export", output, "-o", "an export").exit_code == 0
    assert kpgo("export", output, "-o", "an export").exit_code == 2
    export = tmp_path / "an export"
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=export, check=True)
    shutil.copy(output / "baseline/config", ".config")
    subprocess.run([export / "configure", "-s", "-C", kernel_tree, f"O={tmp_path}"], check=True)
    assert read_config(Path(".config")).values == Kernel(output / "optimized").config().values

    gate = Advisor(waivers=export / "waivers.toml")
    assert not gate.check(Path(".config")).failures()
    Path(".config").write_text(Path(".config").read_text() + "CONFIG_PROVE_LOCKING=y\n")
    assert "lockdep" in [finding.rule.id for finding in gate.check(Path(".config")).failures("medium")]


def test_the_output_is_whole(output):
    kernels = [
        f"{side}/{name}" for side in ("baseline", "optimized") for name in ("bzImage", "vmlinux", "config")
    ]
    assert all((output / name).stat().st_size for name in [*kernels, "profile/kernel.profdata"])
    assert json.loads((output / "profile/profile.json").read_text())["schema"] == 1
    page = (output / "report.html").read_text()
    assert page.count("<svg") == 2
    assert "src=" not in page
    assert "<link" not in page


@pytest.mark.parametrize("side", ["baseline", "optimized"])
def test_the_users_kcflags_reach_the_compiler(output, side):
    assert b"/users-own-flag/" in (output / side / "vmlinux").read_bytes()


def test_a_repeat_builds_nothing_and_says_the_same(output, kpgo_build, cache):
    report, entries = (output / "report.json").read_text(), set(cache.root.glob("*/*"))
    (output / "advice").mkdir()  # the user's own
    assert kpgo_build(output).exit_code == 0
    assert (output / "advice").exists()
    assert (output / "report.json").read_text() == report
    assert set(cache.root.glob("*/*")) == entries


def test_the_trace_is_exact_through_thunks_and_kaslr(baseline, training):
    symbols = {symbol.name: symbol for symbol in code_symbols(baseline)}
    edges = tracer.read(training.folder, tracer.Trace).edges

    def calls(caller, callee):
        source, target = symbols[caller], symbols[callee].start
        return sum(n for at, to, n in edges if source.start <= at < source.end and to == target)

    assert training.sample().kaslr_slide
    assert any("Retpolines" in line for line in training.sample().vulnerabilities)
    # Redis answers each of 10,000 requests with one write, which reaches the socket through a retpoline.
    assert calls("vfs_write", "sock_write_iter") == pytest.approx(10_000, abs=20)
    # Only the load generator calls sendto, and its work is counted apart and not trained on.
    assert sum(n for _, to, n in edges if to == symbols["__x64_sys_sendto"].start) == 0
    assert training.sample().measurements["bbr"].load_generator["kernel_entries"][0] > 2 * 10_000
    thunks = {
        symbol.start for name, symbol in symbols.items() if name.startswith("__x86_") and "thunk" in name
    }
    assert not thunks & {target for _, target, _ in edges}


@pytest.fixture(scope="module")
def perf_data(baseline, cache, bbr_workload):
    """A real recording, by perf in a guest with KASLR."""
    job = load_job(str(bbr_workload), "training")
    perf = command_job("perf", []).workload.programs
    record = f"perf record -q -a -N -e cpu-clock -o /tmp/perf.data -- {job.load.run}"
    job = replace(
        job,
        workload=msgspec.structs.replace(job.workload, programs=job.workload.programs | perf),
        load=msgspec.structs.replace(job.load, run=record),
    )
    return Emulator(cache).record(Subject("baseline", baseline), job, ":", ":", "/tmp/perf.data") / RECORDING


def weights(profile):
    return Counter({function.name: function.weight for function in profile.functions})


def hottest(profile, count):
    return {name for name, _ in weights(profile).most_common(count)}


def test_a_recording_without_branch_stacks_is_imported_and_says_so(kpgo, perf_data, baseline, exact):
    result = kpgo("import", perf_data, "--kernel", baseline.folder, "-o", "data.kpgo")
    assert result.exit_code == 0, result.stderr
    assert "has no branch stacks" in result.stderr
    assert "not checked" not in result.stderr
    sampled = read_profile(Path("data.kpgo"))
    # With KASLR left in, few samples would fall in the 3% of all functions that the load runs.
    ran = weights(exact)
    assert sum(weight for name, weight in weights(sampled).items() if name in ran) > 0.6 * sampled.weight
    with Path("script").open("w") as text:
        subprocess.run(
            ["perf", "script", "-f", "-i", perf_data, "--show-mmap-events"], stdout=text, check=True
        )
    assert (
        kpgo("import", "script", "--kernel", baseline.vmlinux, "--same-kernel", "-o", "text.kpgo").exit_code
        == 0
    )
    assert read_profile(Path("text.kpgo")).functions == sampled.functions


def test_another_kernels_recording_and_host_are_refused(kpgo, perf_data, output):
    for command in ["import", perf_data], ["train", "--seconds", "1"]:
        result = kpgo(*command, "--kernel", output / "optimized", "-o", "profile")
        assert result.exit_code == 2
        assert "has the build id" in result.stderr


def test_an_empty_profile_is_refused(kpgo, baseline, perf_data, llvm):
    subprocess.run([llvm.tool("objcopy"), "--strip-debug", baseline.vmlinux, "vmlinux"], check=True)
    result = kpgo("import", perf_data, "--kernel", "vmlinux", "-o", "profile")
    assert result.exit_code == 1
    assert "the profile is empty" in result.stderr


def branch_stacks(trace, slide, count):
    """Walks the exact trace at random, and prints 32 branches at a time as perf does."""
    rng, ends, entered, taken = random.Random(1), {}, Counter(), defaultdict(Counter)
    for first, last, n in trace.blocks:
        ends[first] = last
        entered[last] += n
    for source, target, n in trace.edges:
        taken[source][target] += n
    firsts = sorted(ends)
    for at in rng.choices([to for _, to, _ in trace.edges], [n for _, _, n in trace.edges], k=count):
        stack = []
        while len(stack) < 32 and at in ends:
            last = ends[at]
            if rng.random() * entered[last] < taken[last].total():
                [at] = rng.choices(list(taken[last]), taken[last].values())
                stack.insert(0, f"{(last + slide) % 2**64:#x}/{(at + slide) % 2**64:#x}/P/-/-/0 ")
            elif (at := firsts[bisect_right(firsts, last) % len(firsts)]) - last > 15:
                break
        yield " ".join(stack)


def test_branch_stacks_give_the_profile_that_the_exact_trace_gives(kpgo, baseline, training, exact):
    trace = tracer.read(training.folder, tracer.Trace)
    address = (training.folder / MODULES).read_text().split()[5]
    module = f"PERF_RECORD_MMAP -1/0: [{address}(0x3000) @ 0]: x [tcp_bbr]"
    Path("script").write_text("\n".join([module, *branch_stacks(trace, training.sample().kaslr_slide, 5000)]))
    result = kpgo("import", "script", "--kernel", baseline.folder, "-o", "profile")
    assert result.exit_code == 0, result.stderr
    assert "no branch stacks" not in result.stderr
    assert len(hottest(exact, 20) & hottest(read_profile(Path("profile")), 25)) >= 17


@pytest.mark.parametrize(
    ("run", "timeout", "message"),
    [
        ("while :; do :; done", 5, r"did not finish redis in 5 s. The end of .*console.log:\n  \| "),
        ("reboot -f", 300, "stopped before it finished"),
        ("redis-benchmark -q -t set,get -n 10", 300, "did not do its work: nothing matches"),
    ],
    ids=["hung", "crashed", "idle"],
)
def test_a_bad_run_is_never_a_sample(baseline, tmp_path, run, timeout, message):
    redis = load_job("redis", "training")
    broken = replace(redis, load=msgspec.structs.replace(redis.load, warm_up="", run=run))
    plan = Emulator(Cache(tmp_path), timeout_seconds=timeout).plan(Subject("baseline", baseline), broken)
    with pytest.raises(StepError, match=message):
        plan.run(Cache(tmp_path), 1)
    assert not list(tmp_path.glob("runs/*/sample.json"))
