"""--verbose: logs each command that is run, by our code or by a library, on standard error."""

import os
import shlex
import sys
from typing import Any

import click

lazy from klab.core.redact import BOOT_LINES_IN_USE, masked_text

# klab.core.process starts every program with this prefix. It is noise, so the log omits it.
_LAUNCHER = ["setpriv", "--pdeathsig", "TERM", "--"]


def verbose_option() -> click.Option:
    help_text = "Log each command that is run."
    return click.Option(["--verbose"], is_flag=True, expose_value=False, callback=_turn_on, help=help_text)


def _turn_on(context: click.Context, option: click.Parameter, wanted: bool) -> None:
    state = context.meta  # shared by the group and its command, which both take the option
    if not wanted or state.get("verbose"):
        return

    def log(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "subprocess.Popen" and state["verbose"]:
            click.echo(_as_shell(*arguments[1:]), err=True)

    state["verbose"] = True
    sys.addaudithook(log)  # Python cannot remove a hook, so it is switched off instead
    context.find_root().call_on_close(lambda: state.update(verbose=False))


def _as_shell(command: list[Any], folder: str | None, environment: dict[str, str] | None) -> str:
    words = list(map(os.fsdecode, command))
    words = words[len(_LAUNCHER) :] if words[: len(_LAUNCHER)] == _LAUNCHER else words
    changed = [f"{k}={shlex.quote(v)}" for k, v in (environment or {}).items() if os.environ.get(k) != v]
    place = [f"cd {shlex.quote(str(folder))} &&"] if folder else []
    # Logs get pasted into bug reports, and a boot line may hold a key.
    return masked_text(" ".join(["+", *place, *changed, shlex.join(words)]), " ".join(BOOT_LINES_IN_USE))
