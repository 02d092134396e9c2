"""The text form of LLVM's instrumented profiles, which llvm-profdata reads and writes."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from klab.errors import InputError
from kpgo.profile.model import Function

_TREE_OF_KNOWN_FILE = re.compile(
    r"^(\S*?)(?:kernel/sched/core|kernel/fork|mm/memory|fs/namei)\.c;", re.MULTILINE
)
_CALLS, _SIZES = 0, 1
_VALUES_PER_SITE = 255  # LLVM's limit


def as_text(functions: Sequence[Function]) -> str:
    lines: list[object] = [":ir"]
    for function in functions:
        lines += [function.key, function.checksum, len(function.counts), *function.counts]
        kinds = {
            _CALLS: function.calls,
            _SIZES: [{str(size): n for size, n in site.items()} for site in function.values],
        }
        lines += [used] if (used := sum(map(bool, kinds.values()))) else []
        for kind, sites in kinds.items():
            lines += [kind, len(sites)] if sites else []
            for site in sites:
                common = Counter(site).most_common(_VALUES_PER_SITE)
                lines += [len(common), *(f"{value}:{n}" for value, n in common)]
        lines.append("")
    return "".join(f"{line}\n" for line in lines)


def parse_text(text: str) -> list[Function]:
    """Parses `llvm-profdata merge --text`. Static functions' paths become relative to the source tree."""
    if (kinds := re.findall(r"^:(\w+)$", text, re.MULTILINE)) != ["ir"]:
        raise InputError(
            f"it is a profile of the kind {'+'.join(kinds) or 'fe'}, and only one of the kind ir fits",
            "instrument with plain -fprofile-generate",
        )
    # Before LLVM 18, a colon separated the file from the function.
    text = re.sub(r"^(\S+\.c):(?=[A-Za-z_])", r"\1;", text, flags=re.MULTILINE)
    trees = Counter(_TREE_OF_KNOWN_FILE.findall(text))
    tree = max(trees, key=trees.__getitem__, default="")
    records = re.sub(r"^[#:].*\n", "", text, flags=re.MULTILINE).split("\n\n")
    return [
        _function(iter(record.splitlines()), lambda key: key.removeprefix(tree).lstrip("./"))
        for record in records
        if record.strip()
    ]


def _function(lines: Iterator[str], relative: Callable[[str], str]) -> Function:
    source, _, name = relative(next(lines)).rpartition(";")
    checksum, counts = int(next(lines)), [int(next(lines)) for _ in range(int(next(lines)))]
    kinds: dict[int, list[dict[str, int]]] = {}
    for _ in range(int(next(lines, "0"))):
        sites = kinds.setdefault(int(next(lines)), [])
        for _ in range(int(next(lines))):
            pairs = [next(lines).rpartition(":") for _ in range(int(next(lines)))]
            sites.append({relative(value): int(n) for value, _, n in pairs if " " not in value})
    sizes = [{int(size): n for size, n in site.items()} for site in kinds.get(_SIZES, [])]
    return Function(name, source, checksum, counts, kinds.get(_CALLS, []), sizes)
