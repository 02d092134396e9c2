import runpy
import subprocess
import sys
import time

import pytest

from klab.core.cache import Cache

SLOW_FILL = """
import sys, time
from pathlib import Path
from klab.core.cache import Cache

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
    if not (script := root / "fill.py").exists():
        script.write_text(SLOW_FILL)
    return subprocess.Popen([sys.executable, script, root, str(seconds)], stdout=subprocess.PIPE, text=True)


def test_a_recipe_is_made_once_whatever_its_key_order(tmp_path):
    made = []

    def fill(folder):
        made.append(folder)

    cache = Cache(tmp_path)
    first = cache.entry("step", {"a": 1, "b": 2}, fill)
    assert cache.entry("step", {"b": 2, "a": 1}, fill) == first
    assert cache.entry("step", {"a": 1, "b": 3}, fill) != first
    assert len(made) == 2


def test_a_file_counts_by_its_contents_and_not_by_its_path(tmp_path):
    def entry(name, text):
        (tmp_path / name).write_text(text)
        return Cache(tmp_path).entry("step", {"input": tmp_path / name}, lambda folder: None)

    assert entry("a", "one") == entry("b", "one") != entry("a", "two")


def test_the_code_that_fills_an_entry_counts_but_its_comments_do_not(tmp_path):
    def entry(name, body):
        (tmp_path / name).write_text(f"def fill(folder):\n    {body}\n")
        return Cache(tmp_path).entry("step", {}, runpy.run_path(str(tmp_path / name))["fill"])

    assert entry("a.py", "pass") == entry("b.py", '"What."; pass  # why') != entry("c.py", "folder.touch()")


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
        assert doomed.poll() is None
        time.sleep(0.05)
    doomed.kill()
    doomed.communicate()
    assert start_fill(tmp_path, 0).communicate()[0] == "first recipe.json second\n"
