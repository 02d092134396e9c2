"""Which symbols a kernel source defines."""

import re
from pathlib import Path

import msgspec

from klab.kernel.kbuild import Kbuild

# An entry's body is indented, and so is each entry within a choice.
_ENTRY = re.compile(
    rb"^[ \t]*(?:menu)?config[ \t]+(\w+)(.*(?:\n(?![ \t]+config[ \t]+\w+$)(?:[ \t].*|#.*)?)*)", re.MULTILINE
)
_PROMPT = re.compile(rb"^[ \t]*(?:bool|tristate|int|hex|string|prompt)[ \t]+[\"']", re.MULTILINE)


class KconfigIndex(msgspec.Struct):
    defined: set[str]  # for the architecture that is built
    settable: set[str]  # those with a prompt, so that a user can ask for them
    foreign: dict[str, str]  # symbols that only other architectures define, each with one such architecture


def kconfig_index(kbuild: Kbuild) -> KconfigIndex:
    source, own_arch = kbuild.source, kbuild.arch.folder

    def scan(folder: Path) -> KconfigIndex:
        index = KconfigIndex(set(), set(), {})
        for path in sorted(source.tree.rglob("Kconfig*")):
            parts = path.relative_to(source.tree).parts
            if parts[:2] == ("scripts", "kconfig") or path.is_dir():
                continue
            arch = parts[1] if parts[0] == "arch" and len(parts) > 2 else own_arch
            for name, body in _ENTRY.findall(path.read_bytes()):
                if arch != own_arch:
                    index.foreign[name.decode()] = arch
                    continue
                index.defined.add(name.decode())
                if _PROMPT.search(body):
                    index.settable.add(name.decode())
        index.foreign = {name: arch for name, arch in index.foreign.items() if name not in index.defined}
        return index

    recipe = {"source": source.identity, "arch": own_arch}
    return kbuild.cache.value("kconfig-indexes", recipe, scan, KconfigIndex)
