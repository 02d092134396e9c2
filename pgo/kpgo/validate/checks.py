"""What must hold before an optimized kernel is handed over."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from functools import reduce
from operator import or_
from typing import Literal

import msgspec

from klab.analysis.compare import Comparison, Verdict
from klab.guest.metrics import INSTRUCTIONS, METRIC_TITLES
from klab.guest.sample import Sample
from klab.kernel.config import KernelConfig
from klab.kernel.quirks import OPTION_NAMES
from klab.kernel.symbols import source_name
from kpgo.profile.model import Function, Profile
from kpgo.validate.thunks import Bypass

_BUILD_WARNING = re.compile(
    r"^.*(?:warn|warning|error): (?:objtool|modpost|resolve_btfids): (.*)$", re.MULTILINE | re.IGNORECASE
)
_LARGE_FRAME = re.compile(r"stack frame size \((\d+)\) exceeds limit \((\d+)\) in (?:function )?'(.+?)'")
_LARGE_FRAME_GCC = re.compile(
    r"In function .([\w.]+)[^\n]*\n[^\n]*the frame size of (\d+) bytes is larger than (\d+) bytes"
)
_LOG_WARNING = re.compile(r"<[0-4]>(?:\[[^\]]*\])* *(.*)")
_NUMBER = re.compile(r"\b(?:0x)?[0-9a-f]*\d[0-9a-f]*\b|\d+")
_OFFSET = re.compile(r"\+0x[0-9a-f]+| \(section: [^)]*\)")

_GOOD_MATCH = 0.9  # with GCC, 3% of the weight is in noinstr code, which it builds without a profile
_LISTED_FUNCTIONS = 10
_MOST_GROWTH = 0.1
_LARGEST_FRAME = 2048  # the kernel's default limit on 64 bits; a config that grew from tinyconfig has 1024

Pair = tuple[Sample, Sample]

_THUNK_OPTIONS = {"return": "MITIGATION_RETHUNK", "indirect branch": "MITIGATION_RETPOLINE"}


class Check(msgspec.Struct, frozen=True):
    name: str
    outcome: Literal["passed", "failed", "noted", "not-applicable"]
    summary: str
    problems: list[str] = []


def passed_unless(name: str, problems: Iterable[str], when_passed: str, when_failed: str) -> Check:
    found = list(problems)
    return Check(name, "failed", when_failed, found) if found else Check(name, "passed", when_passed)


def profile_fits(
    profile: Profile, matching: Sequence[Function], share: float, hot_share: float | None
) -> Check:
    fitting = {(function.key, function.checksum) for function in matching}
    lost = sorted(
        (f for f in profile.functions if (f.key, f.checksum) not in fitting), key=lambda f: -f.weight
    )
    total = profile.weight
    by = "name" if profile.method == "autofdo" else "name and control flow"
    summary = f"{share:.1%} of its weight matches by {by}, "
    if hot_share is None:
        summary += "and the code is the one that its layout was made for"
    else:
        summary += f"and {hot_share:.0%} of what was not inlined lies in .text.hot"
    if share >= _GOOD_MATCH:
        return Check("profile", "passed", summary)
    heaviest = [
        f"{function.key}: {function.weight / total:.1%} lost" for function in lost[:_LISTED_FUNCTIONS]
    ]
    return Check("profile", "noted", summary, heaviest)


def same_config(changed: Sequence[str]) -> Check:
    return passed_unless("config", changed, "no option differs from the baseline's but LTO", "options differ")


def same_mitigations(pairs: Sequence[Pair]) -> Check:
    differing = {
        line for before, after in pairs for line in {*before.vulnerabilities} ^ {*after.vulnerabilities}
    }
    listed = len(pairs[0][0].vulnerabilities)
    if not listed and not differing:
        return Check("mitigations", "not-applicable", "this kernel lists no CPU vulnerabilities")
    return passed_unless(
        "mitigations",
        sorted(differing),
        f"both kernels report the same state for {listed} CPU vulnerabilities",
        "the kernels report different mitigations",
    )


def kaslr_is_on(config: KernelConfig, pairs: Sequence[Pair]) -> Check:
    if not config.enabled("RANDOMIZE_BASE"):
        return Check("KASLR", "not-applicable", "the config has no CONFIG_RANDOMIZE_BASE")
    if "nokaslr" in config.string("CMDLINE").split():
        return Check("KASLR", "not-applicable", "CONFIG_CMDLINE has nokaslr")
    slides = {optimized.kaslr_slide for _, optimized in pairs}
    return passed_unless(
        "KASLR",
        ["every boot ran at the linked address"] if slides == {0} else [],
        f"the optimized kernel booted at {len(slides)} random addresses",
        "the optimized kernel did not move",
    )


def no_new_bypass(config: KernelConfig, before: Counter[Bypass], after: Counter[Bypass]) -> Check:
    guarded = [kind for kind, name in _THUNK_OPTIONS.items() if any(map(config.enabled, OPTION_NAMES[name]))]
    if not guarded:
        return Check("thunks", "not-applicable", "the config has neither retpolines nor return thunks")
    return passed_unless(
        "thunks",
        (f"{bypass.kind} at {bypass.place}" for bypass in after - before if bypass.kind in guarded),
        f"no new {' or '.join(guarded)} bypasses its thunk",
        "new branches bypass their thunks",
    )


def _build_warnings(log: str) -> Counter[str]:
    """Each run of make that links vmlinux repeats its warnings, so the runs' counts are not added up."""
    runs = (_BUILD_WARNING.findall(run) for run in log.split("\n$ make "))
    return reduce(or_, (Counter(source_name(_OFFSET.sub("", warning)) for warning in run) for run in runs))


def no_new_build_warning(log_before: str, log_after: str) -> Check:
    before, after = map(_build_warnings, (log_before, log_after))
    return passed_unless(
        "objtool and modpost",
        after - before,
        f"no new warning ({before.total()} in the baseline)",
        "the optimized build has warnings that the baseline lacks",
    )


def _frames(log: str) -> list[tuple[str, str, str]]:
    from_gcc = [(size, limit, function) for function, size, limit in _LARGE_FRAME_GCC.findall(log)]
    return _LARGE_FRAME.findall(log) + from_gcc


def large_frames(config: KernelConfig, log_before: str, log_after: str) -> Check:
    """Inlining merges frames, and the compiler reports those past CONFIG_FRAME_WARN."""
    if config.values.get("FRAME_WARN", "0") == "0":
        return Check("stack frames", "not-applicable", "without CONFIG_FRAME_WARN, their sizes are not known")
    known = {source_name(function) for _, _, function in _frames(log_before)}
    grown = {
        f"{source_name(function)}: {size} bytes, limit {limit}": int(size)
        for size, limit, function in _frames(log_after)
        if source_name(function) not in known
    }
    if grown and max(grown.values()) > _LARGEST_FRAME:
        summary = "a frame grew too large for the kernel's stack; --keep-probes stops a function's inlining"
        return Check("stack frames", "failed", summary, list(grown))
    if grown:
        return Check("stack frames", "noted", "frames grew past CONFIG_FRAME_WARN", list(grown))
    return Check("stack frames", "passed", "no frame grew past CONFIG_FRAME_WARN")


def code_size(bytes_before: int, bytes_after: int) -> Check:
    growth = bytes_after / bytes_before - 1
    summary = f"the functions of vmlinux grow by {growth:.1%}, to {bytes_after / 2**20:.1f} MiB"
    return Check("code size", "noted" if growth > _MOST_GROWTH else "passed", summary)


def no_new_log_warning(pairs: Sequence[Pair]) -> Check:
    before, after = (
        {
            _NUMBER.sub("", warning[1]): warning[1]
            for sample in side
            for warning in map(_LOG_WARNING.match, sample.kernel_log)
            if warning
        }
        for side in zip(*pairs, strict=True)
    )
    return passed_unless(
        "kernel log",
        (line for shape, line in after.items() if shape not in before),
        f"no warning that the baseline lacks, in {len(pairs)} boots",
        "the optimized kernel logs warnings that the baseline lacks",
    )


def is_faster(comparisons: Mapping[str, Comparison], trained: Set[str]) -> Check:
    problems = [
        f"{workload}: {difference.change:+.1%} {METRIC_TITLES[metric]} ({difference.verdict})"
        for workload, comparison in comparisons.items()
        for metric, difference in comparison.metrics.items()
        if difference.verdict == Verdict.SLOWER
        or (workload in trained and metric == INSTRUCTIONS and difference.verdict != Verdict.FASTER)
    ]
    gain = f"fewer kernel instructions for {', '.join(sorted(trained))}, and " if trained else ""
    return passed_unless(
        "gain",
        problems,
        f"{gain}no count is measurably worse on any workload",
        "the optimized kernel is slower, or shows no gain",
    )
