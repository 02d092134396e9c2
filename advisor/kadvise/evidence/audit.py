"""Audit rules: from audit.rules files or `auditctl -l`. Paths and keys are not kept."""

import re
from pathlib import Path

from kadvise.evidence.model import Audit, AuditRule, System
from klab.errors import InputError

_COMMAND = re.compile(r"\s*+(?:(?:sudo )?(?:\S*/)?auditctl |\S+\.rules:)?(--?[A-Za-z].*)")
_OPTION = re.compile(r"(?:^|\s)-([A-Za-z])\s*([^\s-]\S*)?")
_LISTS = {"exit", "entry", "task", "user", "exclude", "filesystem", "io_uring"}
# The kernel treats watches on files and directories differently. For another system, guess from the name.
_DIRECTORY = re.compile(r"/$|\.d$")


def parse_audit_rules(text: str, of_this_system: bool = False) -> System:
    rules: list[AuditRule] = []
    enabled = True
    task_action = None
    recognised = "No rules" in map(str.strip, text.splitlines())
    for number, line in enumerate(text.splitlines(), 1):
        command = _COMMAND.match(line)
        options = _OPTION.findall(command[1].partition(" #")[0].replace(", ", ",")) if command else []
        values = dict(options)
        if "a" in values or "A" in values:
            where = set((values.get("a") or values.get("A", "")).lower().split(","))
            if not (where & _LISTS and where & {"always", "never"}):
                raise InputError(f"line {number} names no action and list, such as `-a always,exit`")
            if where & {"exit", "entry"}:
                rules.append(_exit_rule(options))
            elif "task" in where and ("always" in where or "F" not in values):
                # The first task rule that matches decides.
                action = "always" if "always" in where else "never"
                task_action = action if "A" in values else task_action or action
        elif "w" in values:
            on_one_file = not (
                _DIRECTORY.search(values["w"]) or (of_this_system and Path(values["w"]).is_dir())
            )
            rules.append(AuditRule(on_one_file=on_one_file))
        elif "D" in values and "k" not in values:
            rules, task_action = [], None
        elif "e" in values:
            enabled = values["e"] != "0"
        recognised |= not values.keys().isdisjoint("aAwDeb")
    if not recognised:
        raise InputError("it has no audit rules", hint="save `auditctl -l`, or give /etc/audit/audit.rules")
    return System(audit=Audit(rules, active=enabled and task_action != "never"))


def parse_auditctl(status: str, rules: str, of_this_system: bool = False) -> System:
    """The output of `auditctl -s` and of `auditctl -l`."""
    switch = "-e 0\n" if re.search(r"enabled[ =]0", status) else ""
    return parse_audit_rules(switch + rules, of_this_system)


def _exit_rule(options: list[tuple[str, str]]) -> AuditRule:
    syscalls = {name for flag, value in options if flag == "S" for name in value.lower().split(",")}
    fields = {value.partition("=")[0] for flag, value in options if flag == "F"}
    return AuditRule(
        syscalls=frozenset() if "all" in syscalls else frozenset(syscalls),
        on_one_file="path" in fields or "inode" in fields,
    )
