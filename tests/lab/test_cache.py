import subprocess
import sys
import time

import pytest

from klab.core.cache import Cache

SLOW_FILL = """
import sys, time
from pathlib import Path
from klab.cache import Cache

root = Path(sys.argv[1])

def fill(folder):
    with (root / "fills").open("a") as fills:
        fills.write("x")
    (folder / "first").touch()
    time.sleep(float(sys.argv[2]))
    (folder / "second").touch()

print(*sorted(path.name for path in Cache(root).entry("step", {"n": 1}, fill).iterdir()))
"""


def start_fill(root, seconds):
    return subprocess.Popen(
        [sys.executable, "-c", SLOW_FILL, root, str(seconds)], stdout=subprocess.PIPE, text=True
    )


def test_a_recipe_is_made_once_whatever_its_key_order(tmp_path):
    made = []
    cache = Cache(tmp_path)
    first = cache.entry("step", {"a": 1, "b": 2}, made.append)
    assert cache.entry("step", {"b": 2, "a": 1}, made.append) == first
    assert cache.entry("step", {"a": 1, "b": 3}, made.append) != first
    assert len(made) == 2


def test_an_interrupted_step_keeps_its_log_and_starts_afresh(tmp_path):
    def interrupted(folder):
        (folder / "log").touch()
        raise KeyboardInterrupt

    cache = Cache(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        cache.entry("step", {}, interrupted)
    assert len(list(tmp_path.glob("step/*.partial/log"))) == 1
    finished = cache.entry("step", {}, lambda folder: None)
    assert [path.name for path in finished.iterdir()] == ["recipe.json"]


def test_runs_at_once_share_one_whole_result(tmp_path):
    runs = [start_fill(tmp_path, 1) for _ in range(3)]
    assert {run.communicate()[0] for run in runs} == {"first recipe.json second\n"}
    assert (tmp_path / "fills").read_text() == "x"


def test_a_killed_run_leaves_no_lock_and_no_half_result(tmp_path):
    doomed = start_fill(tmp_path, 60)
    while not list(tmp_path.glob("step/*/first")):
        time.sleep(0.05)
    doomed.kill()
    doomed.communicate()
    assert start_fill(tmp_path, 0).communicate()[0] == "first recipe.json second\n"
