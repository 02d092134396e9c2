"""Runs other programs. None of them outlives this process."""

import os
import shlex
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from klab.errors import StepError

TAIL_LINES = 25

Command = Sequence[str | Path]


def cpu_count() -> int:
    return len(os.sched_getaffinity(0))


def _tied_to_us(command: Command) -> list[str]:
    # SIGTERM and not SIGKILL, so that make stops its compilers too.
    return ["setpriv", "--pdeathsig", "TERM", "--", *map(str, command)]


def _environment(extra: Mapping[str, str | None] | None) -> dict[str, str]:
    """None unsets a variable."""
    # A make that calls us must not pass its own variables into the kernel's.
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("MAKE", "MFLAGS", "KCONFIG_"))
    }
    # Kbuild drops LC_ALL, and the checks read its compiler's messages.
    wanted = {**inherited, "LC_ALL": "C", "LC_MESSAGES": "C", **(extra or {})}
    return {name: value for name, value in wanted.items() if value is not None}


def log_text(log: Path) -> str:
    return log.read_text(errors="replace")


def _tail(text: str) -> str:
    return "\n".join(f"  | {line}" for line in text.splitlines()[-TAIL_LINES:])


def failure(summary: str, log: Path, hint: str | None = None) -> StepError:
    return StepError(f"{summary}. The end of {log}:\n{_tail(log_text(log))}", hint)


def output_of(command: Command, *, stdin: str = "", cwd: Path | None = None) -> str:
    result = subprocess.run(
        _tied_to_us(command),
        input=stdin,
        capture_output=True,
        errors="replace",
        cwd=cwd,
        env=_environment(None),
    )
    if result.returncode:
        raise StepError(f"{shlex.join(map(str, command))} failed:\n{_tail(result.stderr or result.stdout)}")
    return result.stdout


def run(
    command: Command,
    log: Path,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str | None] | None = None,
    each_second: Callable[[], None] = lambda: None,
    stdin: Path = Path(os.devnull),
    stdout: Path | None = None,
) -> None:
    """Appends the command and its output to the log. `each_second` may raise to stop it."""
    with log.open("a") as messages, stdin.open() as source, (stdout or log).open("a") as output:
        print("$", shlex.join(map(str, command)), file=messages, flush=True)
        child = subprocess.Popen(
            _tied_to_us(command),
            stdin=source,
            stdout=output,
            stderr=messages,
            cwd=cwd,
            env=_environment(env),
        )
    try:
        while child.returncode is None:
            each_second()
            with suppress(subprocess.TimeoutExpired):
                child.wait(timeout=1)
    finally:
        child.terminate()
        child.wait()
    if child.returncode:
        raise failure(f"{Path(command[0]).name} failed with status {child.returncode}", log)
