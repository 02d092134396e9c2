import subprocess
import sys
import time

import pytest

from klab.core import process
from klab.errors import StepError


def test_a_failure_shows_the_end_of_its_log(tmp_path):
    with pytest.raises(StepError) as failure:
        process.run(["sh", "-c", "seq 1000; exit 7"], tmp_path / "log")
    assert "status 7" in str(failure.value)
    assert str(failure.value).endswith("| 1000")
    assert "| 500" not in str(failure.value)


def test_an_outer_make_does_not_leak_in(monkeypatch):
    monkeypatch.setenv("MAKEFLAGS", "CC=false")
    monkeypatch.setenv("KCFLAGS", "-DKEPT")
    assert process.output_of(["sh", "-c", 'echo "$MAKEFLAGS|$KCFLAGS"']) == "|-DKEPT\n"


def test_a_child_dies_even_when_we_are_killed(tmp_path, has_ended):
    script = (
        "from pathlib import Path; from klab.core import process;"
        "process.run(['sh', '-c', 'echo $$ >new; mv new pid; exec sleep 900'], Path('log'))"
    )
    parent = subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path)
    while not (tmp_path / "pid").exists():
        time.sleep(0.05)
    child = int((tmp_path / "pid").read_text())
    parent.kill()
    parent.wait()
    assert has_ended(child)
