"""Runs other programs. None of them outlives this process."""

import os
import shlex
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from klab.core.grouping import grouped
from klab.core.interruption import raise_if_interrupted
from klab.errors import StepError

TAIL_LINES = 25
_GRACE_SECONDS = 5

Command = Sequence[str | Path]


def _tied_to_us(command: Command) -> list[str]:
    # SIGTERM and not SIGKILL, so that make stops its compilers too.
    return ["setpriv", "--pdeathsig", "TERM", "--", *map(str, command)]


def _environment(extra: Mapping[str, str | None] | None) -> dict[str, str]:
    """The environment for a child process. A value of None in `extra` unsets that variable."""
    # If make started us, its variables must not leak into the kernel's make.
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("MAKE", "MFLAGS", "KCONFIG_"))
    }
    # Kbuild unexports LC_ALL, so set LC_MESSAGES too: the checks parse the compiler's English messages.
    wanted = {**inherited, "LC_ALL": "C", "LC_MESSAGES": "C", **(extra or {})}
    return {name: value for name, value in wanted.items() if value is not None}


@contextmanager
def _started(command: Command, **settings: Any) -> Iterator[subprocess.Popen[Any]]:
    raise_if_interrupted()
    with subprocess.Popen(_tied_to_us(command), **settings) as child:
        try:
            yield child
        finally:
            if child.poll() is None:
                _stop(child)


def _stop(child: subprocess.Popen[Any]) -> None:
    """Stops the child and its descendants, since a shell does not forward signals to a compiler or linker."""
    for number in signal.SIGTERM, signal.SIGKILL:
        for pid in family(child.pid):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)
        with suppress(subprocess.TimeoutExpired):
            child.wait(_GRACE_SECONDS)
            return


def family(ancestor: int) -> list[int]:
    """The pid and its descendants, without this process and its own children."""
    links = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):  # the process has ended meanwhile
            _state, parent, *_ = (folder / "stat").read_bytes().rpartition(b")")[2].split()
            links.append((int(parent), int(folder.name)))
    children, members = grouped(links), [ancestor]
    for member in members:
        members.extend(pid for pid in children.get(member, []) if pid != os.getpid())
    return members


def log_text(log: Path) -> str:
    return log.read_text(errors="replace")


def _tail(text: str) -> str:
    return "\n".join(f"  | {line}" for line in text.splitlines()[-TAIL_LINES:])


def failure(summary: str, log: Path, hint: str | None = None) -> StepError:
    return StepError(f"{summary}. The end of {log}:\n{_tail(log_text(log))}", hint)


def output_of(command: Command, *, stdin: str = "", cwd: Path | None = None) -> str:
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "errors": "replace"}
    # stdin is a file, because `communicate` sends no more input once it has timed out.
    with TemporaryFile("w+", errors="replace") as source:
        source.write(stdin)
        source.seek(0)
        with _started(command, stdin=source, cwd=cwd, env=_environment(None), **streams) as child:
            while child.returncode is None:
                raise_if_interrupted()
                with suppress(subprocess.TimeoutExpired):
                    output, errors = child.communicate(timeout=1)
    if child.returncode:
        raise StepError(f"{shlex.join(map(str, command))} failed:\n{_tail(errors or output)}")
    return str(output)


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
        streams = {"stdin": source, "stdout": output, "stderr": messages}
        with _started(command, cwd=cwd, env=_environment(env), **streams) as child:
            while child.returncode is None:
                raise_if_interrupted()
                each_second()
                with suppress(subprocess.TimeoutExpired):
                    child.wait(timeout=1)
    if child.returncode:
        raise failure(f"{Path(command[0]).name} failed with status {child.returncode}", log)
