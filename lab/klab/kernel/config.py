"""Kernel configs: whole ones, defconfigs and fragments."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from klab.core.textfile import read_text
from klab.errors import InputError
from klab.kernel.choices import overruled

ARCHES = ("x86_64", "i386", "arm64", "arm", "riscv", "powerpc", "s390", "loongarch")

_SETTING = re.compile(
    r"^[ \t]*(?:CONFIG_(\w+)[ \t]*=(.*)|#[ \t]*CONFIG_(\w+)[ \t]+is not set\b)", re.MULTILINE
)
_CHANGED_SETTING = re.compile(r"^[ \t]*[-+<>!][ \t]*(?:CONFIG_\w+=|# CONFIG_\w+ is not set)", re.MULTILINE)
_VALUE = re.compile(r'[ \t]*("(?:[^"\\]++|\\.)*+"|-?\d+|0[xX][0-9a-fA-F]+|[ymnYMN]|)[ \t]*(?:#.*)?')
_HEADER = re.compile(r"#[ \t]*Linux(?:/(\w+)| kernel version:)[ \t]+(\d+(?:\.\d+){1,3})")
_ARCH_COMMENT = re.compile(r"#[ \t]*(\w+)[ \t]*\n")
_OTHER_PROJECT = re.compile(r"DO NOT EDIT\.\n# ((?!Linux).+) Configuration")
_UBUNTU_SIGNATURE = re.compile(r'(\d+\.\d+\.\d+)"$')

_ARCH_OF_SYMBOL = {
    "X86_64": "x86_64",
    "X86_32": "i386",
    "ARM64": "arm64",
    "ARM": "arm",
    "RISCV": "riscv",
    "PPC": "powerpc",
    "PPC64": "powerpc",
    "S390": "s390",
    "LOONGARCH": "loongarch",
}
ARCH_OF_NAME = {arch: arch for arch in ARCHES} | {
    "amd64": "x86_64",
    "i686": "i386",
    "aarch64": "arm64",
    "riscv64": "riscv",
    "ppc64": "powerpc",
    "ppc64le": "powerpc",
    "s390x": "s390",
    "loongarch64": "loongarch",
}

# Symbols without a prompt, from the start and the end of what Kconfig writes. Defconfigs,
# fragments and files that were cut short lack one or both.
_EARLY_GENERATED = "INIT_ENV_ARG_LIMIT"
_LATE_GENERATED = ("TRACING_SUPPORT", "HAVE_FUNCTION_TRACER")
# From Linux 5.2, Kconfig marks the end of each menu. These are the first and the last.
_FIRST_MENU_END, _LAST_MENU_END = "# end of General setup", "# end of Kernel hacking"


@dataclass(frozen=True)
class KernelConfig:
    values: dict[str, str]
    """Right-hand sides as written, by symbol without CONFIG_; "n" for "is not set"."""
    version: str | None = None
    arch: str | None = None
    complete: bool = False
    """True if Kconfig wrote out every symbol, so that an absent one is off."""
    name: str = "config"
    cut_short: bool = False
    """True if the file starts like Kconfig's own output but is truncated."""

    def enabled(self, symbol: str) -> bool:
        return self.values.get(symbol) in ("y", "m")

    def string(self, symbol: str) -> str:
        """A string option without its quotes and escapes, or "" where it has no value."""
        raw = self.values.get(symbol, "")
        return re.sub(r"\\(.)", r"\1", raw[1:-1]) if raw.startswith('"') else ""


def read_config(path: Path) -> KernelConfig:
    return parse_config(read_text(path), str(path))


def parse_config(text: str, name: str) -> KernelConfig:
    """Text around the settings is passed over. As in Kconfig, the last value or choice counts."""
    if changed := _CHANGED_SETTING.search(text):
        raise InputError(
            f"{name} is not a kernel config: it is a diff or a quotation, with {changed[0].strip()!r}",
            hint="give the config that results from it, or take the marks off the start of its lines",
        )
    # Symbols are ordered by their last mention, because that decides which member of a choice wins.
    values: dict[str, str] = {}
    for symbol, raw, unset in _SETTING.findall(text):
        values.pop(symbol or unset, None)
        values[symbol or unset] = (raw if raw in ("y", "m") else _value(raw, symbol, name)) if symbol else "n"
    if not values or "\0" in text:
        found = "it is a binary file" if "\0" in text else "it has no CONFIG_ lines"
        raise InputError(
            f"{name} is not a kernel config: {found}",
            hint="the running kernel's config is /boot/config-$(uname -r) or /proc/config.gz",
        )
    header = _HEADER.search(text)
    if not header and (project := _OTHER_PROJECT.search(text, 0, 400)):
        raise InputError(f"{name} is not a kernel config: its header says {project[1]!r}")
    signature = _UBUNTU_SIGNATURE.search(values.get("VERSION_SIGNATURE", ""))
    version = header[2] if header else signature[1] if signature else None
    starts = _EARLY_GENERATED in values
    ends = any(symbol in values for symbol in _LATE_GENERATED) and (
        _LAST_MENU_END in text or _FIRST_MENU_END not in text
    )
    return KernelConfig(
        values=values | overruled(values, version),
        version=version,
        arch=_arch(values, header or _ARCH_COMMENT.search(text, 0, 200)),
        complete=starts and ends,
        name=name,
        cut_short=(starts or "CC_VERSION_TEXT" in values) and not ends,
    )


def format_config(values: Mapping[str, str]) -> str:
    return "".join(
        f"# CONFIG_{symbol} is not set\n" if value == "n" else f"CONFIG_{symbol}={value}\n"
        for symbol, value in values.items()
    )


def line_numbers(text: str) -> dict[str, int]:
    """The line, counted from 1, on which each symbol gets its value."""
    matches = enumerate(map(_SETTING.match, text.split("\n")), start=1)
    return {match[1] or match[3]: number for number, match in matches if match}


def _value(raw: str, symbol: str, name: str) -> str:
    match = _VALUE.fullmatch(raw.strip())
    if not match:
        raise InputError(
            f"{name}: CONFIG_{symbol} has the value {raw[:60]!r}",
            hint="a value is y, m, n, a number, or a string in double quotes",
        )
    return match[1].lower() if len(match[1]) == 1 else match[1]


def _arch(values: Mapping[str, str], comment: re.Match[str] | None) -> str | None:
    # Symbols come first: a header that says "x86" leaves the word size open.
    for symbol, arch in _ARCH_OF_SYMBOL.items():
        if values.get(symbol) == "y":
            return arch
    named = comment[1] if comment else ""
    if named == "x86" or values.get("X86") == "y":
        return {"y": "x86_64", "n": "i386"}.get(values.get("64BIT", ""))
    return ARCH_OF_NAME.get(named)
