"""Runs the kernel's own selftests, kprobes, ftrace, backtraces and a module on both kernels of a build.

usage: python benchmarks/safety.py OUTPUT

OUTPUT comes from `kpgo build` with the built-in config. Exits with 1 where the kernels disagree.
"""

import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import msgspec

from klab.core.cache import Cache
from klab.guest.subject import Subject
from klab.guest.workload import Job, command_job, load_job
from klab.kernel.built import Kernel
from klab.kernel.default_source import newest_source
from klab.kernel.kbuild import Kbuild
from klab.kernel.source import open_source
from klab.kernel.toolchain import Toolchain
from klab.machines.base import RECORDING
from klab.machines.emulator import Emulator
from kpgo.probes.kept import built_in_probes

# With their arguments. Tests that spin for seconds of guest time would take the emulator hours.
SELFTESTS = {
    "mm": [
        *("map_populate", "map_fixed_noreplace", "madv_populate", "mlock2-tests", "mremap_dontunmap"),
        *("mdwe_test", "mseal_test", "mrelease_test", "mkdirty"),
    ],
    "net": [
        *("socket", "tcp_inq -4", "bind_timewait", "rxtimestamp --ipv4"),
        *("tcp_fastopen_backup_key", "af_unix/msg_oob", "af_unix/scm_pidfd"),
    ],
    "futex/functional": [
        *("futex_wait", "futex_waitv", "futex_requeue", "futex_requeue_pi", "futex_wait_timeout"),
        *("futex_wait_wouldblock", "futex_wait_uninitialized_heap", "futex_wait_private_mapped_file"),
    ],
    "timers": ["nanosleep", "nsleep-lat", "set-timer-lat", "valid-adjtimex", "set-tai", "set-tz"],
}
_TRACING = "/sys/kernel/debug/tracing"
_STACK_BOTTOM = re.compile(r"entry_SYSCALL_64|ret_from_fork|common_startup|secondary_startup|asm_\w+")
_PROBED = {"__x64_sys_read", "__x64_sys_write", *filter(str.isidentifier, built_in_probes())}
_FEWEST_HITS, _LEAST_SHARE = 100, 0.9


def selftest_job(cache: Cache) -> Job:
    kbuild = Kbuild(open_source(newest_source(), cache), Toolchain("gcc"), cache)
    top = kbuild.source.tree / "tools/testing/selftests"
    tests = [f"{folder}/{test}" for folder, listed in SELFTESTS.items() for test in listed]

    def build(folder: Path) -> None:
        kbuild.make(folder / "objects", ["headers"], folder / "headers.log")
        includes = [folder / "objects/usr/include", top, top / "futex/include", top / "../../include"]
        (folder / "tests").mkdir()
        for name in (test.split()[0] for test in tests):
            helpers = [top / "mm/vm_util.c"] if name.startswith("mm/") else []
            command = ["gcc", "-w", "-D_GNU_SOURCE=", *(f"-I{path}" for path in includes), f"{top}/{name}.c"]
            program = folder / "tests" / name.replace("/", "-")
            # pthread_exit loads libgcc_s, and the guest gets only the libraries that a program names.
            subprocess.run(
                [*command, *helpers, "-lm", "-Wl,--no-as-needed", "-lgcc_s", "-o", program], check=True
            )

    programs = cache.entry("selftests", {**kbuild.recipe(), "tests": tests}, build) / "tests"
    script = [
        f'echo "TEST {test}"; {programs}/{test.replace("/", "-")} && :; echo "status $?"' for test in tests
    ]
    return command_job("{{ {}; }} >/tmp/seen 2>&1".format("; ".join(script)), [str(programs)])


def recorded(kernel: Kernel, job: Job, start: str = ":", stop: str = ":") -> str:
    run = Emulator(Cache.default()).record(Subject("the kernel", kernel), job, start, stop, "/tmp/seen")
    return (run / RECORDING).read_text()


def selftest_results(kernel: Kernel, job: Job) -> dict[str, list[str]]:
    verdict = re.compile(r"^(?:not )?ok \d+(?: # SKIP)?|^status \d+|\[(?:OK|FAILED|UNSUPPORTED)\]", re.M)
    outputs = (text.partition("\n") for text in recorded(kernel, job).split("TEST ")[1:])
    return {name: verdict.findall(output) for name, _, output in outputs}


def traced_counts(kernel: Kernel) -> dict[str, int]:
    """Under Redis over the BBR module: hits of kprobes and ftrace, and backtraces from the tick."""
    redis = load_job("redis")
    job = replace(
        redis, workload=msgspec.structs.replace(redis.workload, modules={"TCP_CONG_BBR": "tcp_bbr"})
    )
    start = f"""cd {_TRACING}; echo 16384 >buffer_size_kb
        for name in {" ".join(sorted(_PROBED))}; do
            echo "p:probed/$name $name" >>kprobe_events || :
        done 2>/dev/null
        echo 'common_pid < 0' >events/probed/filter
        echo 'p:tick/tick update_process_times' >>kprobe_events; echo stacktrace >events/tick/tick/trigger
        echo vfs_write tcp_sendmsg >set_ftrace_filter; echo function >current_tracer
        echo 1 >events/probed/enable"""
    stop = """echo 0 >tracing_on; echo bbr >/proc/sys/net/ipv4/tcp_congestion_control; redis-cli ping
        cat kprobe_profile trace /proc/modules >/tmp/seen"""
    seen = recorded(kernel, job, start, stop)
    counts = Counter(
        {f"kprobe {name}": int(n) for name, n in re.findall(r"^  (\w+) +(\d+) +\d+$", seen, re.M)}
    )
    counts.update(f"ftrace {name}" for name in re.findall(r": (\w+) <-", seen))
    for bottom in re.findall(r"<stack trace>\n(?: => .*\n)* => (.*)\n", seen):
        counts["whole backtraces" if _STACK_BOTTOM.match(bottom) else "broken backtraces"] += 1
    counts["modules loaded"] = len(re.findall(r"^tcp_bbr .* Live", seen, re.M))
    return {name: counts[name] for name in (*+counts, "broken backtraces") if name != "kprobe tick"}


def main(output: Path) -> int:
    kernels, job = (
        [Kernel(output / side) for side in ("baseline", "optimized")],
        selftest_job(Cache.default()),
    )
    with ThreadPoolExecutor(2) as pool:
        before, after = pool.map(selftest_results, kernels, [job, job])
        hits_before, hits_after = pool.map(traced_counts, kernels)
    faults = [name for name in before if before[name] != after.get(name)]
    for name, verdicts in before.items():
        outcomes = Counter(re.sub(r"(?<=ok) \d+", "", verdict) for verdict in verdicts)
        print(f"{name:50} {'DIFFERS' if name in faults else 'same':8}", dict(outcomes))
    for name in hits_before | hits_after:
        a, b = hits_before.get(name, 0), hits_after.get(name, 0)
        print(f"{name:50} {a:9,} {b:9,}")
        if "probe" in name or "ftrace" in name:
            faults += [name] * (a >= _FEWEST_HITS and b < a * _LEAST_SHARE)
    faults += [name for name in ("whole backtraces", "modules loaded") if not hits_after.get(name)]
    faults += ["broken backtraces"] * (hits_after["broken backtraces"] > hits_before["broken backtraces"])
    print(f"Counted in the emulator. Faults: {', '.join(faults) or 'none'}")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
