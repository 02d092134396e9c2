"""What was understood of a profile, as the JSON of `kadvise profile`."""

from itertools import islice
from typing import Any

import msgspec

from kadvise.evidence.model import Activity, heaviest_first

SCHEMA = 1
_LISTED_FUNCTIONS = 30


def summarize(workload: Activity) -> dict[str, Any]:
    fields = msgspec.structs.asdict(workload)
    del fields["samples"]
    by_calls = heaviest_first({name: syscall.calls for name, syscall in workload.syscalls.items()})
    functions = workload.samples.functions() if workload.samples else {}
    return {
        "schema": SCHEMA,
        **fields,
        "syscalls": {name: msgspec.structs.asdict(workload.syscalls[name]) for name in by_calls},
        "total_calls": workload.total_calls,
        "syscalls_per_cpu_second": workload.per_cpu_second(workload.total_calls or None),
        "sample_weight": workload.samples.total if workload.samples else None,
        "kernel_share": workload.kernel_share,
        "kernel_functions": dict(islice(functions.items(), _LISTED_FUNCTIONS)),
        "facts": sorted(workload.facts),
    }
