"""SIGINT to a command's own process, and not to its group, ends it and all that it has started."""

import signal
import subprocess
import sys
import time

import pytest

# The shell passes no signal on to `sleep`, as it does not to a linker.
PROGRAM = """
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import click
from klab.core import process
from klab.core.cache import Cache
from klab.cli.command import CommandGroup

SLOW = ["sh", "-c", "sleep 900 & echo $! >new; mv new pid; wait"]

def run(_): process.run(SLOW, Path("log"))
def output_of(_): process.output_of(SLOW)
def wait_for_lock(_): Cache(Path("cache")).entry("slow", {{}}, run)

@click.group(cls=CommandGroup, invoke_without_command=True)
def main():
    with ThreadPoolExecutor({threads}) as pool:
        list({mapper}({work}, range(9)))

main()
"""


@pytest.mark.parametrize(
    ("mapper", "work", "threads"),
    [
        ("map", "run", 1),
        ("pool.map", "run", 1),
        ("pool.map", "output_of", 1),
        ("pool.map", "wait_for_lock", 2),
    ],
)
def test_an_interrupt_reaches_every_thread_and_every_descendant(tmp_path, has_ended, mapper, work, threads):
    (tmp_path / "program.py").write_text(PROGRAM.format(mapper=mapper, work=work, threads=threads))
    with subprocess.Popen(
        [sys.executable, "program.py"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as command:
        try:
            while not (tmp_path / "pid").exists():
                assert command.poll() is None
                time.sleep(0.05)
            grandchild = int((tmp_path / "pid").read_text())
            command.send_signal(signal.SIGINT)
            errors = command.communicate(timeout=120)[1]
        finally:
            command.kill()
    assert (command.returncode, errors.splitlines()[-1]) == (130, "interrupted")
    assert "Traceback" not in errors
    assert has_ended(grandchild)
