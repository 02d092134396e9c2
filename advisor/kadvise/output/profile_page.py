"""The page for what was understood of a workload."""

from collections.abc import Iterator
from itertools import islice

from kadvise.evidence.model import Activity
from kadvise.output.wording import joined, present
from klab.pages.document import Bar, Block, Chart, Fields, Heading, Table

_ROWS = 15
_BARS = 8


def workload_name(workload: Activity) -> str:
    return workload.name or ", ".join(workload.programs[:3]) or f"a {workload.format} profile"


def profile_page(workload: Activity) -> Iterator[Block]:
    yield Heading(f"Workload: {workload_name(workload)}", 1)
    yield Fields(
        [
            ("Format", [workload.format]),
            ("Method", present(workload.method)),
            ("Programs", joined(workload.programs)),
            ("Elapsed", _shown(workload.elapsed_seconds, "{:,.3f} s")),
            ("CPU time", _shown(workload.cpu_seconds, "{:,.3f} s")),
            ("In the kernel", _shown(workload.kernel_share, "{:.1%}")),
            ("Syscalls", _counted(workload.total_calls or None, workload)),
            ("Page faults", _counted(workload.page_faults, workload)),
            ("Context switches", _counted(workload.context_switches, workload)),
            ("Bytes per read", _shown(workload.bytes_per_read, "{:,.0f}")),
            ("Traits", joined(sorted(workload.facts))),
            ("Notes", workload.notes),
        ]
    )
    total = workload.total_calls or 1
    yield Table(
        ["Syscall", "Calls", "Share"],
        [[name, f"{calls:,}", f"{calls / total:.1%}"] for name, calls in _busiest_syscalls(workload, _ROWS)],
    )
    yield Table(
        ["Kernel function", "Share of all samples"],
        [[name, f"{share:.2%}"] for name, share in _hottest_functions(workload, _ROWS)],
    )


def workload_charts(workload: Activity) -> Iterator[Chart]:
    calls = [Bar(name, count, count, "") for name, count in _busiest_syscalls(workload, _BARS)]
    yield Chart("The workload's most frequent syscalls", "calls", calls)
    samples = [Bar(name, 100 * part, 100 * part, "") for name, part in _hottest_functions(workload, _BARS)]
    yield Chart("The workload's hottest kernel functions", "% of all samples", samples)


def _busiest_syscalls(workload: Activity, count: int) -> list[tuple[str, int]]:
    calls = ((name, syscall.calls) for name, syscall in workload.syscalls.items())
    return sorted(calls, key=lambda item: -item[1])[:count]


def _hottest_functions(workload: Activity, count: int) -> list[tuple[str, float]]:
    return list(islice(workload.samples.functions().items(), count)) if workload.samples else []


def _shown(value: float | None, template: str) -> list[str]:
    return [] if value is None else [template.format(value)]


def _counted(count: int | None, workload: Activity) -> list[str]:
    return joined([*_shown(count, "{:,}"), *_shown(workload.per_cpu_second(count), "{:,.0f} per CPU second")])
