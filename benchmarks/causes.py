"""Measures the causes of the LEBench paper (Ren et al., SOSP 2019) on today's kernel, in the emulator.

usage: python benchmarks/causes.py
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from klab.analysis.bench import Bench
from klab.analysis.compare import compare
from klab.analysis.reports.common import interval, percent
from klab.core.cache import Cache
from klab.guest.metrics import CYCLES, INSTRUCTIONS
from klab.guest.subject import Subject
from klab.guest.workload import load_job, with_tests
from klab.kernel.builder import Builder
from klab.kernel.config import read_config
from klab.machines.emulator import Emulator
from klab.pages.document import Block, Table
from klab.pages.write import print_page

CONFIG = Path(__file__).with_name("causes.config")

# The slowdown in percent that each cause was published with: the paper's table 3, and Arora's 2023 article.
PUBLISHED = {
    "KPTI": {"recv": "63", "small-read": "60"},
    "Retpolines": {"poll": "89", "recv": "25"},
    "Slab freelist randomization": {"big-select": "45"},
    "Hardened usercopy": {"send": "18", "select": "18"},
    "Memory cgroups": {"big-munmap": "81"},
    "Huge pages off": {"big-read": "83"},
    "userfaultfd": {"big-fork": "12"},
    "Forced context tracking": {"small-read": "171", "recv": "149"},
    "37 audit rules": {"getpid": ""},
}
REMOVED_AT_BOOT = {
    "KPTI": "pti=off",
    "Retpolines": "spectre_v2=off",
    "Hardened usercopy": "hardened_usercopy=off",
    "Memory cgroups": "cgroup_disable=memory",
    "Huge pages off": "transparent_hugepage=always",
}
REMOVED_BY_BUILD = {"userfaultfd": "USERFAULTFD", "Slab freelist randomization": "SLAB_FREELIST_RANDOM"}
# As on the machine of the article, few or none of them name getpid.
AUDIT_RULES = "".join(f"-a always,exit -F arch=b64 -S chmod -F uid={1000 + n}\n" for n in range(37))


def pages(builder: Builder) -> Iterator[Block]:
    config = builder.configured(read_config(CONFIG))

    def built(name: str, changes: dict[str, str]) -> Subject:
        return Subject(name, builder.build(builder.changed(config, changes), name))

    usual = built("the usual kernel", {})
    forced = built("forced context tracking", {"CONTEXT_TRACKING_USER_FORCE": "y"})
    without_and_with = {
        **{cause: (replace(usual, boot=(word,)), usual) for cause, word in REMOVED_AT_BOOT.items()},
        **{cause: (built(f"no {cause}", {symbol: "n"}), usual) for cause, symbol in REMOVED_BY_BUILD.items()},
        "Forced context tracking": (usual, forced),
        "37 audit rules": (usual, replace(usual, audit_rules=AUDIT_RULES)),
    }
    rows = []
    for cause, tests in PUBLISHED.items():
        jobs, columns = with_tests([load_job("lebench")], list(tests)), []
        for data_cache in False, True:
            bench = Bench(Emulator(builder.cache, data_cache=data_cache), jobs, 2, builder)
            before, after = (result.boots() for result in bench.measure(without_and_with[cause]))
            columns.append(compare({test: (before[test], after[test]) for test in tests}))
        for test, published in tests.items():
            plain, with_data = (column[test].metrics for column in columns)
            changes = plain[INSTRUCTIONS], plain[CYCLES], with_data[CYCLES]
            cycles = f"{plain[CYCLES].before:,.0f} to {plain[CYCLES].after:,.0f}"
            rows.append(
                [cause, test, published and f"+{published}%", *(percent(d.change) for d in changes), cycles]
            )
    yield Table(
        ["Cause", "Test", "Published", "Instructions", "Cycles", "With data cache", "Cycles each"], rows
    )

    none = built("no cause", dict.fromkeys(REMOVED_BY_BUILD.values(), "n"))
    subjects = [forced, usual, replace(none, boot=tuple(REMOVED_AT_BOOT.values()))]
    jobs = [load_job(name) for name in ("redis", "apache", "nginx")]
    *slow, fast = Bench(Emulator(builder.cache), jobs, 4, builder).measure(subjects)
    sides = {
        f"{job.name}, from {r.name}": (r.boots()[job.name], fast.boots()[job.name])
        for job in jobs
        for r in slow
    }
    rows = []
    for name, comparison in compare(sides, only=[CYCLES, INSTRUCTIONS]).items():
        figures = [f"{percent(d.change)} ({interval(d)})" for d in comparison.metrics.values()]
        whole = percent(comparison.all_instructions_change or 0)
        rows.append([name, *figures, f"{comparison.kernel_share:.0%}", whole])
    yield Table(["All causes removed", "Cycles", "Instructions", "Kernel's share", "With user space"], rows)


if __name__ == "__main__":
    print_page(pages(Builder(Cache.default(), base="tinyconfig")), "markdown")
