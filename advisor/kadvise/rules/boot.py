"""What a kernel makes of its command line. The `[parameters]` table says how it parses each argument."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from kadvise.rules.conditions import Condition
from kadvise.rules.model import Parameter
from klab.core.boot_line import parse_argument, split_at_init
from klab.core.versions import Version
from klab.kernel.config import KernelConfig

# kstrtobool() looks at the start of a value only: (first version, true, false).
_BOOLEAN_PREFIXES: tuple[tuple[Version, tuple[str, ...], tuple[str, ...]], ...] = (
    ((), ("1", "y", "on"), ("0", "n", "of")),
    ((5, 19), ("t",), ("f",)),
    ((6, 16), ("e",), ("d",)),
)
_OLDEST, _NEWEST = _BOOLEAN_PREFIXES[0][0], _BOOLEAN_PREFIXES[-1][0]
# As kstrtoul() reads a number, with the base that each form has.
_INTEGER_FORMS = ((r"\+?0[xX][0-9a-fA-F]{1,16}", 16), (r"\+?0[0-7]{0,22}", 8), (r"\+?[1-9][0-9]{0,19}", 10))
# COMMAND_LINE_SIZE less its terminator. Elsewhere the limit varies with the version or the config.
_LONGEST_LINE = {"x86_64": 2047, "i386": 2047, "arm64": 2047}
# For a parameter that no table describes.
_USUAL_BOOLEANS = dict.fromkeys(("1", "y", "yes", "on", "true"), "1") | dict.fromkeys(
    ("0", "n", "no", "off", "false"), "0"
)


def ignores_boot_loader(config: KernelConfig) -> bool:
    return config.enabled("CMDLINE_OVERRIDE") or config.enabled("CMDLINE_FORCE")


def command_line(config: KernelConfig, from_loader: str | None) -> str:
    """The line that a kernel ends up with, from its built-in one and the boot loader's."""
    built_in = "" if config.values.get("CMDLINE_BOOL") == "n" else config.string("CMDLINE")
    if ignores_boot_loader(config):
        lines = [built_in]
    elif config.enabled("CMDLINE_EXTEND"):
        lines = [from_loader or "", built_in]
    elif config.arch in ("x86_64", "i386") or (config.arch is None and config.enabled("CMDLINE_BOOL")):
        # The x86 kernel's own /proc/cmdline already starts with the built-in part.
        is_joined = f"{from_loader} ".startswith(f"{built_in} ")
        lines = ["" if is_joined else built_in, from_loader or ""]
    else:
        # Elsewhere the built-in line only stands in for an empty one, and boot loaders rarely pass that.
        lines = [built_in if from_loader == "" else from_loader or ""]
    return " ".join(filter(None, lines))[: _LONGEST_LINE.get(config.arch or "")]


def with_arguments(line: str, arguments: Iterable[str]) -> str:
    """The line with these arguments last, but before the `--` that starts init's own."""
    kernel_words, init_words = split_at_init(line)
    return " ".join([*kernel_words, *arguments, *init_words])


class Reading(NamedTuple):
    """One way in which the kernel may have read a parameter."""

    # The values that it accepted, in order. The last is in force.
    values: tuple[str, ...] = ()
    # Values from the parameter's `adds` list, which accumulate instead of replacing each other.
    added: frozenset[str] = frozenset()

    @property
    def is_set(self) -> bool:
        return bool(self.values or self.added)

    @property
    def value(self) -> str | None:
        return self.values[-1] if self.values else None


@dataclass
class BootLine:
    """A parsed boot line. Queries return None if the answer depends on unknown facts about the kernel."""

    text: str
    parameters: Mapping[str, list[Parameter]]
    holds: Callable[[Condition], bool | None]
    version: Version | None

    def __post_init__(self) -> None:
        self.settings = cache(self._read_every_way)

    def sets(self, wanted: str) -> bool | None:
        """Whether "name" has any value, or "name=value" is in force."""
        name, value = parse_argument(wanted)
        return agreed(self._has(name, setting, value) for setting in self.settings(name))

    def lists(self, wanted: str) -> bool | None:
        """Whether any occurrence lists the value."""
        name, value = parse_argument(wanted)
        return agreed(
            value in setting.added or any(value in listed.split(",") for listed in setting.values)
            for setting in self.settings(name)
        )

    def value(self, name: str) -> str | None:
        values = {setting.value for setting in self.settings(parse_argument(name)[0])}
        return values.pop() if len(values) == 1 else None

    def accepts(self, argument: str) -> bool | None:
        """Whether this kernel would act on the argument, were it alone on the line."""
        name = parse_argument(argument)[0]
        if name not in self.parameters:
            return True
        return agreed(
            parser is not None and (parser.takes_more or _read(parser, name, argument, version).is_set)
            for parser, version in self._parsers(name)
        )

    def ignored(self) -> list[str]:
        """The arguments of known parameters on which this kernel surely does not act."""
        return [word for word in dict.fromkeys(split_at_init(self.text)[0]) if self.accepts(word) is False]

    def _read_every_way(self, name: str) -> set[Reading]:
        if not self.text:
            return {Reading()}
        if name not in self.parameters:
            arguments = map(parse_argument, split_at_init(self.text)[0])
            return {Reading(tuple(value or "" for given, value in arguments if given == name))}
        return {
            _read(parser, name, self.text, version) if parser else Reading()
            for parser, version in self._parsers(name)
        }

    def _parsers(self, name: str) -> Iterator[tuple[Parameter | None, Version]]:
        """Each parser that this kernel may have; None where it may have none."""
        for parser in self.parameters[name]:
            if (applies := self.holds(parser.when)) is not False:
                yield from ((parser, v) for v in ([self.version] if self.version else [_OLDEST, _NEWEST]))
            if applies:
                return
        yield None, _NEWEST

    def _has(self, name: str, setting: Reading, wanted: str | None) -> bool:
        if wanted is None or not setting.is_set:
            return setting.is_set
        if name in self.parameters:
            words = {word_for(parser, wanted) for parser in self.parameters[name]} - {None}
            return not words.isdisjoint({setting.value, *setting.added})
        last = setting.values[-1]
        alike = _USUAL_BOOLEANS.get(last.lower(), last) == _USUAL_BOOLEANS.get(wanted, wanted)
        return alike or wanted in last.split(",")


def agreed(answers: Iterable[bool | None]) -> bool | None:
    distinct = set(answers)
    return distinct.pop() if len(distinct) == 1 else None


def word_for(parser: Parameter, wanted: str) -> str | None:
    """The canonical form of a value in a condition, or None if the parser can never produce it."""
    if parser.type == "words":
        return wanted if wanted in (*parser.values, *parser.adds, *parser.also) else None
    return _value(parser, wanted, _NEWEST)


def _read(parser: Parameter, name: str, line: str, version: Version) -> Reading:
    values: list[str | None] = []
    added: set[str] = set()
    for word in _searched_word(parser, name, line) if parser.searched else split_at_init(line)[0]:
        given, text = parse_argument(word)
        argument = given if text is None else f"{given}={text}"
        values += [value for value, pattern in parser.also.items() if re.fullmatch(pattern, argument)]
        if given != name:
            continue
        if parser.type == "flag":
            values.append("")
        elif text is None:
            values.append(parser.bare)
        else:
            for item in text.split(parser.split) if parser.split else [text]:
                values.append(_value(parser, item, version))
                added.update(word for word in parser.adds if _spells(parser, word, item))
    return Reading(tuple(value for value in values if value is not None), frozenset(added))


def _searched_word(parser: Parameter, name: str, line: str) -> list[str]:
    """What x86's cmdline_find_option() finds: the last match, even after `--`, and exactly as spelled."""
    is_flag = parser.type == "flag"
    found = [word for word in line.split() if (word == name if is_flag else word.startswith(f"{name}="))]
    return [word for word in found[-1:] if '"' not in word]


def _value(parser: Parameter, text: str, version: Version) -> str | None:
    match parser.type:
        case "bool":
            for since, true, false in _BOOLEAN_PREFIXES:
                if version >= since and text.lower().startswith(true + false):
                    return "1" if text.lower().startswith(true) else "0"
            return None
        case "integer":
            return next((str(int(text, b)) for form, b in _INTEGER_FORMS if re.fullmatch(form, text)), None)
        case "words":
            return next((word for word in parser.values if _spells(parser, word, text)), None)
    return text


def _spells(parser: Parameter, word: str, text: str) -> bool:
    return bool(re.fullmatch(parser.spelled[word], text)) if word in parser.spelled else word == text
