"""Progress, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

LOG_INTERVAL_SECONDS = 30

ShowDetail = Callable[[str], None]

_console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def note(message: str) -> None:
    _console.print(message)


@contextmanager
def step(title: str) -> Iterator[ShowDetail]:
    """Announces a step, and yields a function that says how far it has come."""
    started = last_logged = time.monotonic()
    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    if not _console.is_terminal:
        note(f"{title} ...")
    with Progress(*columns, console=_console, transient=True, disable=not _console.is_terminal) as live:
        task = live.add_task(title, total=None)

        def show_detail(detail: str) -> None:
            nonlocal last_logged
            live.update(task, description=f"{title}: {detail}")
            if not _console.is_terminal and time.monotonic() - last_logged > LOG_INTERVAL_SECONDS:
                last_logged = time.monotonic()
                note(f"  {detail}")

        yield show_detail
    note(f"{title}: done in {time.monotonic() - started:.0f} s")
