"""The instructions of each function of a binary, with the target of each direct branch by name."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from klab.core import process
from klab.kernel.symbols import source_name

END = "int3"  # separates the hot and cold parts of a function, and functions with the same name

_HEADING = re.compile(
    r"^(?:Disassembly of section (.+)|([0-9a-f]+) <(.+)>):\n((?:[ \t0-9a-f][^\n]*[^:\n]\n)*)", re.MULTILINE
)
_ADDRESS_AND_PREFIXES = re.compile(r"^ *[0-9a-f]+:\t(?:(?:cs|notrack|bnd|data16) )*| +#.*", re.MULTILINE)
# In a module, a relocation on the next line gives the target.
_BRANCH = re.compile(
    r"^(call|j\w+) +[0-9a-f]+ <(.*)>(?:\n\t+\w+: R_X86_64_P\w+\t([^\n+-]+)([+-]\w+)?)?", re.MULTILINE
)
_RELOCATION = re.compile(r"^\t.*\n", re.MULTILINE)
_DISPLACEMENT_BYTES = 4


def functions_in(binary: Path, aliases: Mapping[str, str]) -> dict[str, str]:
    """One instruction a line. A branch reads `jmp NAME` to a function's entry, and `jmp .` elsewhere.

    objdump picks any of a function's names, and `aliases` gives the one to use.
    """
    text = process.output_of(["objdump", "-dr", "--no-show-raw-insn", binary])
    parts, labels, section = [], {}, ""
    for heading in _HEADING.finditer(text):
        section = heading[1] or section
        if heading[3]:
            labels[section, int(heading[2], 16)] = heading[3]
            parts.append(heading)

    def name_of(label: str) -> str:
        return aliases.get(name := source_name(label), name)

    def by_name(branch: re.Match[str]) -> str:
        mnemonic, target, symbol, addend = branch.groups()
        if symbol:
            offset = int(addend or "0", 16) + _DISPLACEMENT_BYTES
            target = labels.get((symbol, offset), "+") if symbol.startswith(".") or offset else symbol
        return f"{mnemonic} {'.' if '+' in target or target.endswith('.cold') else name_of(target)}"

    bodies: dict[str, str] = defaultdict(str)
    for part in parts:
        code = _BRANCH.sub(by_name, _ADDRESS_AND_PREFIXES.sub("", part[4]))
        bodies[name_of(part[3])] += f"{_RELOCATION.sub('', code)}{END}\n"
    return dict(bodies)
