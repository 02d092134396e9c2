"""Splits a boot line where the kernel does."""

import re

_WORD = re.compile(r'(?:"[^"]*"?|[^\s"])+')


def boot_words(line: str) -> list[str]:
    """The words as they were written. A space between double quotes does not end one."""
    return _WORD.findall(line)


def name_and_value(word: str) -> tuple[str, str]:
    """Splits NAME=VALUE for display: quotes are removed, and dashes in the name are kept."""
    name, _, value = word.replace('"', "").partition("=")
    return name, value


def split_at_init(line: str) -> tuple[list[str], list[str]]:
    """The kernel's own arguments, and init's, which start with `--`."""
    words = boot_words(line)
    end = words.index("--") if "--" in words else len(words)
    return words[:end], words[end:]


def parse_argument(word: str) -> tuple[str, str | None]:
    """As the kernel's next_arg() does, this drops quotes only around the whole word or the whole value."""
    name, equals, value = _unquoted(word).partition("=")
    return name.replace("-", "_"), _unquoted(value) if equals else None


def _unquoted(text: str) -> str:
    return text[1:].removesuffix('"') if text.startswith('"') else text
