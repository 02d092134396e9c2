"""Splits a boot line where the kernel does."""

import re

_WORD = re.compile(r'(?:"[^"]*"?|[^\s"])+')


def boot_words(line: str) -> list[str]:
    """The words as they were written. A space between double quotes does not end one."""
    return _WORD.findall(line)


def name_and_value(word: str) -> tuple[str, str]:
    name, _, value = word.replace('"', "").partition("=")
    return name, value
