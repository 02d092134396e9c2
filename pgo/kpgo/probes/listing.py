"""Reads --keep-probes: names and patterns, or what a running host prints of its probes."""

import re
from pathlib import Path

from klab.core.textfile import read_text
from klab.errors import InputError
from klab.kernel.symbols import source_name

_NAME = r"[A-Za-z_*?][A-Za-z0-9_*?]*(?:\.[a-z]+|\.\d+)*"
_ADDRESS = r"(?:0x)?[0-9a-f]{16}"
_ENABLED_FUNCTION = re.compile(rf"^({_NAME})(?: \[\w+\])? \(\d+\)", re.MULTILINE)
_NAMING_ONE = [
    _ENABLED_FUNCTION,
    re.compile(rf"{_ADDRESS}\s+[kr]\s+({_NAME})\+0x"),  # kprobes/list
    re.compile(rf"[prf]\d*:\S+ (?:\w+:)?({_NAME})"),  # kprobe_events and dynamic_events
    re.compile(rf"pid \d+ .* k(?:ret)?probe\s+func ({_NAME})"),  # bpftool perf
    re.compile(rf"k(?:ret)?probe (?:{_ADDRESS} )?({_NAME})(?:\+|$|\s+(?:missed|cookie))"),  # bpftool link
    re.compile(rf"{_ADDRESS}\s+(?:[0-9a-f]+\s+)?({_NAME})(?: \[\w+\])?$"),  # bpftool link, kprobe.multi rows
]
_NAMING_NONE = re.compile(
    r"[#$%] |#|```|\S{1,64}@.{1,200}[$#] "  # comments and prompts
    r"|\d+: \w+\s+prog \d+|(?:prog_type|target_obj_id|pids|pinned|tp|tracepoint|event|cgroup_id|ifindex"
    r"|netns_ino|target_name|attach_type|u(?:ret)?probe(?:\.multi)?|k(?:ret)?probe\.multi|addr|offset|ip6?) "
    r"|0x[0-9a-f]+\s+0x"  # the rest of bpftool link
    r"|pid \d+ .* (?:(?:raw_)?tracepoint|u(?:ret)?probe) "  # the rest of bpftool perf
    r"|direct-->|ops: |tramp: |->"  # the rest of enabled_functions
)
# bpftool gives only a number for a tracing link's function, and before 7.3 nothing for a kprobe's.
_UNNAMED_LINK = re.compile(
    r"attach_type\W+(?:trace_f(?:entry|exit)|modify_return)"
    r"|(?:perf_event|kprobe_multi) +prog \d+ *$(?!\n\t(?!pids|pinned))"
    r'|"type": *"perf_event",\s*"prog_id": *\d+\s*}',
    re.MULTILINE,
)
_JSON = re.compile(r"^\[\s*\{.*?\}\s*\]$", re.MULTILINE | re.DOTALL)
_JSON_NAME = re.compile(rf'"func": *"({_NAME})"')
_NAMES = re.compile(rf"(?:k(?:ret)?probe:|fentry:|fexit:)?({_NAME})")
_HINT = "give names, or the output of `bpftool perf`, `bpftool link`, kprobes/list or enabled_functions"


def read_probes(path: Path) -> list[str]:
    text = read_text(path)
    if _UNNAMED_LINK.search(text) and not _ENABLED_FUNCTION.search(text):
        raise InputError(
            f"{path} has links whose functions bpftool does not name",
            "add /sys/kernel/tracing/enabled_functions of the same host to the file",
        )
    found = _JSON_NAME.findall(text)
    for number, line in enumerate(_JSON.sub("", text).splitlines(), 1):
        found += _names_in(line.strip(), f"{path}, line {number}")
    if not found:
        raise InputError(f"{path} names no function", _HINT)
    return sorted(set(map(source_name, found)))


def _names_in(line: str, place: str) -> list[str]:
    for form in _NAMING_ONE:
        if named := form.match(line):
            return [named[1]]
    if _NAMING_NONE.match(line):
        return []
    words = [_NAMES.fullmatch(word) for word in re.findall(r"[^\s,;\"']+", line.partition("#")[0])]
    if not all(words):
        raise InputError(f"{place}: cannot tell which function {line[:80]!r} is about", _HINT)
    return [word[1] for word in words if word]
