"""What a profile holds, for people and for scripts."""

from collections.abc import Iterator
from itertools import accumulate

import msgspec

from klab.pages.document import Block, Fields, Heading, Paragraph, Table
from kpgo.profile.model import Profile, Training

_SHARES = (0.5, 0.9, 0.99)


class HotFunction(msgspec.Struct, frozen=True):
    name: str
    source: str
    share: float


class Overview(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    method: str
    kernel_version: str
    source_sha256: str
    config_sha256: str
    compiler: str
    trainings: list[Training]
    functions_reached: int
    functions_known: int | None
    functions_for_share: dict[str, int]
    hot: list[HotFunction]


def overview(profile: Profile, top: int) -> Overview:
    origin, total = profile.origin, profile.weight
    ranked = sorted(profile.functions, key=lambda function: -function.weight)
    running = list(accumulate(function.weight for function in ranked))
    return Overview(
        method=profile.method,
        kernel_version=origin.kernel_version,
        source_sha256=origin.source_sha256,
        config_sha256=origin.config_sha256,
        compiler=origin.compiler,
        trainings=profile.trainings,
        functions_reached=len(ranked),
        functions_known=origin.function_count or None,
        functions_for_share={
            f"{share:.0%}": 1 + sum(n < share * total for n in running) for share in _SHARES
        },
        hot=[
            HotFunction(function.name, function.source, function.weight / total) for function in ranked[:top]
        ],
    )


def page(shown: Overview) -> Iterator[Block]:
    facts = {
        "Method": shown.method,
        "Linux": shown.kernel_version,
        "Compiler": shown.compiler,
        "Source": shown.source_sha256,
        "Config": shown.config_sha256,
    }
    yield Heading("Profile", 1)
    yield Fields([(label, [value or "not recorded"]) for label, value in facts.items()])
    rows = [[t.workload, f"{t.share:.0%}", t.load, t.machine] for t in shown.trainings]
    yield Table(["Workload", "Weight", "Load", "Taken on"], rows, numbers=[1])
    known = shown.functions_known
    coverage = f" of {known:,} ({shown.functions_reached / known:.1%})" if known else ""
    spread = ", ".join(f"{count:,} hold {share}" for share, count in shown.functions_for_share.items())
    yield Paragraph(
        f"Training reached {shown.functions_reached:,} functions{coverage}. Of its weight, {spread}."
    )
    rows = [[function.name, f"{function.share:.1%}", function.source] for function in shown.hot]
    yield Table(["Function", "Weight", "Source"], rows, optional="Source", numbers=[1])
    unit = "samples, with those of inlined code" if shown.method == "autofdo" else "branch counters"
    yield Paragraph(f"A function's weight is the sum of its {unit}. It is not a time.")
