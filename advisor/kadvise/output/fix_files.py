"""A fix as a config fragment, a boot line, sysctls and sysfs writes."""

import re
from collections.abc import Iterable, Iterator
from textwrap import wrap

from kadvise.advice.fix import CLASSES, Fix
from kadvise.output.deployment import GRUB, SYSCTLS, TUNED, WRITES, routes, steps_text
from kadvise.output.wording import joined, kernel_name, one_figure
from klab.core.outputs import Contents
from klab.kernel.config import format_config
from klab.pages.document import one_line

FRAGMENT, _BOOT_LINE, _STEPS = "kadvise.config", "kadvise.cmdline", "kadvise-steps.txt"
FIX_FILES = Contents(
    "kadvise fix", [FRAGMENT, _BOOT_LINE, SYSCTLS, WRITES, GRUB, TUNED.partition("/")[0], _STEPS]
)
_WIDTH = 108


def fix_files(fix: Fix) -> dict[str, str]:
    """Content by file name. A file that would have nothing to say is left out."""
    heading = "Pick the parts that fit your system, and run them as root in this folder."
    steps = steps_text(fix)
    files = {
        FRAGMENT: fragment(fix) if fix.can_rebuild else "",
        _BOOT_LINE: "".join(f"{line}\n" for line in joined(fix.settings("boot"), " ")),
        **{name: text for route in routes(fix) for name, text in route.files.items()},
        _STEPS: steps and _comment(heading) + steps,
    }
    if not fix.can_rebuild:
        files[_STEPS] = fragment(fix) + (steps and "\n" + files[_STEPS])
    return {name: text for name, text in files.items() if text}


def fragment(fix: Fix) -> str:
    report = fix.report
    merging = [
        "Merge with scripts/kconfig/merge_config.sh.",
        "Checked against the rules, but not against a source tree: --source lists all that Kconfig changes."
        if fix.collateral is None
        else "Every line survives olddefconfig in the source tree that was given.",
    ]
    heading = [
        f"kadvise fix for {report.name} ({kernel_name(report)})",
        *(merging if fix.can_rebuild else []),
        *fix.notes,
        *([] if fix.steps else ["There is nothing to change within what was allowed."]),
    ]
    exposure = [f"{rule} ({tradeoff}): {loss}" for rule, tradeoff, loss in fix.exposure]
    not_allowed = [
        f"{option}: {', '.join(fix.not_allowed[tradeoff])}"
        for option, tradeoff in CLASSES.items()
        if tradeoff in fix.not_allowed
    ]
    collateral = [f"{symbol}: {old} -> {new}" for symbol, (old, new) in (fix.collateral or {}).items()]
    parts = [
        "".join(map(_comment, heading)),
        _section("Exposure: what these changes give up", exposure),
        *_config_changes(fix),
        _section("Without a rebuild, at run time", _changes(fix, "runtime"), wrapped=False),
        _section("Without a rebuild, on the boot line", _changes(fix, "boot"), wrapped=False),
        _section("By hand", _changes(fix, "advice")),
        _section("Collateral changes that Kconfig makes", collateral),
        _section("Left as it is", [f"{rule}: {reason}" for rule, reason in fix.left]),
        _section("Left out, unless --allow names the class or the rule", not_allowed),
        _section("Subsystems that stay unless --allow names their rule", joined(fix.only_by_name)),
    ]
    return "\n".join(filter(None, parts))


def _config_changes(fix: Fix) -> Iterator[str]:
    written: set[str] = set()
    for finding, offer, settings in fix.steps_of("config"):
        lines = {symbol: value for symbol, value in settings.items() if symbol not in written}
        if lines:
            written |= lines.keys()
            cost = ", ".join(filter(None, [finding.severity, one_figure(offer.estimate)]))
            aid = f". Loses: {offer.gives_up}" if offer.gives_up and offer.tradeoff == "none" else ""
            yield _comment(f"{finding.rule.id}: {finding.rule.title} ({cost}){aid}") + format_config(lines)


def _changes(fix: Fix, stage: str) -> list[str]:
    return [f"{step.finding.rule.id}: {step.offer.change}" for step in fix.steps if step.offer.stage == stage]


def _section(title: str, items: Iterable[str], wrapped: bool = True) -> str:
    body = "".join(_comment(item, "  ", wrapped) for item in items)
    return body and _comment(f"{title}:") + body


def _comment(text: str, indent: str = "", wrapped: bool = True) -> str:
    # merge_config.sh greps comments too, and a wrapped line could read as "# CONFIG_X is not set".
    text = re.sub(r"\b(CONFIG_)+", "", one_line(text))
    lines = wrap(text, _WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
    return "".join(f"# {indent}{line}\n" for line in (lines if wrapped else [text]))
