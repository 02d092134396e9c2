"""A fix in the forms that distributions take, each with the commands that apply and undo it."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from kadvise.advice.fix import Fix
from klab.core.boot_line import boot_words, parse_argument

SYSCTLS, WRITES = "kadvise-sysctl.conf", "kadvise-tmpfiles.conf"
GRUB, TUNED = "kadvise-grub.cfg", "kadvise-tuned/tuned.conf"
# tuned runs what stands in ${...}, and splits lists at semicolons. It has no quoting for them.
_PLAIN = re.compile(r"[\w.,:=/*+@ -]*")


class Route(NamedTuple):
    title: str
    files: dict[str, str]
    apply: list[str]
    undo: list[str]


def routes(fix: Fix) -> Iterator[Route]:
    sysctls, writes, boot = fix.settings("sysctl"), fix.settings("write"), list(fix.settings("boot"))
    if sysctls:
        yield _sysctl_d(sysctls)
    if writes:
        yield _tmpfiles_d(writes)
    if boot:
        yield _grub_drop_in(boot)
        yield _grubby(boot, fix.boot_line)
    words = [*boot, *sysctls.values(), *writes.values()]
    if words and all(map(_PLAIN.fullmatch, words)) and all(path.startswith("/sys/") for path in writes):
        yield _tuned(sysctls, writes, boot)


def steps_text(fix: Fix) -> str:
    return "".join(
        f"\n## {route.title}\n# Apply:\n{_lines(route.apply)}# Undo:\n{_lines(route.undo)}"
        for route in routes(fix)
    )


def _sysctl_d(sysctls: Mapping[str, str]) -> Route:
    installed, saved = "/etc/sysctl.d/99-kadvise.conf", "sysctls-before-kadvise"
    return Route(
        "Sysctls, now and at every boot",
        {SYSCTLS: _lines([f"{name} = {value}" for name, value in sysctls.items()])},
        [
            f"test -e {saved} || sysctl {' '.join(sysctls)} >{saved}",
            f"cp -i {SYSCTLS} {installed}",
            f"sysctl -p {installed}",
        ],
        [f"rm {installed}", f"sysctl -p {saved} && rm {saved}"],
    )


def _tmpfiles_d(writes: Mapping[str, str]) -> Route:
    installed = "/etc/tmpfiles.d/kadvise.conf"
    escaped = {path: value.replace("\\", "\\\\").replace("%", "%%") for path, value in writes.items()}
    return Route(
        "Settings in /sys, now and at every boot",
        {WRITES: _lines([f"w {path} - - - - {value}" for path, value in escaped.items()])},
        [f"cp -i {WRITES} {installed}", f"systemd-tmpfiles --create {installed}"],
        [f"rm {installed}", "# The earlier values return at the next boot."],
    )


def _grub_drop_in(boot: list[str]) -> Route:
    installed = "/etc/default/grub.d/99-kadvise.cfg"
    # Quoted twice: for the shell that reads this file, and for GRUB. _DEFAULT comes last on the boot line,
    # and the recovery entries go without it.
    line = f'GRUB_CMDLINE_LINUX_DEFAULT="$GRUB_CMDLINE_LINUX_DEFAULT "{shlex.quote(shlex.join(boot))}'
    return Route(
        "Boot arguments on Debian and Ubuntu, from the next boot",
        {GRUB: _lines([line])},
        ["mkdir -p /etc/default/grub.d", f"cp -i {GRUB} {installed}", "update-grub"],
        [f"rm {installed}", "update-grub"],
    )


def _grubby(boot: list[str], boot_line: str | None) -> Route:
    def command(option: str, words: list[str]) -> str:
        return f"grubby --update-kernel=ALL {option}={shlex.quote(' '.join(words))}"

    # grubby replaces an argument of the same name, so those that should stay are given again.
    names = {parse_argument(word)[0] for word in boot}
    earlier = [word for word in boot_words(boot_line or "") if parse_argument(word)[0] in names]
    undo = [command("--remove-args", boot), *([command("--args", earlier)] if earlier else [])]
    if boot_line is None:
        undo.append("# Add back any earlier argument of the same name, which grubby replaced.")
    return Route(
        "Boot arguments on Fedora, RHEL and their kin, from the next boot",
        {},
        [command("--args", [*earlier, *boot])],
        undo,
    )


def _tuned(sysctls: Mapping[str, str], writes: Mapping[str, str], boot: list[str]) -> Route:
    sections = {
        "main": {"summary": "Changes from kadvise fix"},
        "sysctl": sysctls,
        "sysfs": writes,
        "bootloader": {"cmdline_kadvise": " ".join(boot)} if boot else {},
    }
    text = "\n".join(
        _lines([f"[{name}]", *(f"{key}={value}" for key, value in settings.items())])
        for name, settings in sections.items()
        if settings
    )
    return Route(
        "Or all of it with tuned, on top of the active profile; boot arguments from the next boot",
        {TUNED: text},
        [
            "# From tuned 2.23, the folder is /etc/tuned/profiles/kadvise.",
            "cp -riT kadvise-tuned /etc/tuned/kadvise",
            "tuned-adm profile $(sed 's/\\bkadvise$//' /etc/tuned/active_profile) kadvise",
        ],
        [
            "tuned-adm profile $(sed 's/\\bkadvise$//' /etc/tuned/active_profile) || tuned-adm off",
            "rm -r /etc/tuned/kadvise",
        ],
    )


def _lines(lines: list[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
