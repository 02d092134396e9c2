import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from klab.cli.main import main
from klab.core.cache import Cache


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


def run(cache, *arguments):
    return CliRunner().invoke(main, ["cache", *arguments], env={"KLAB_CACHE": str(cache.root)})


def add(cache, kind, name, size=100_000):
    return cache.entry(kind, {"name": name}, lambda folder: (folder / "data").write_bytes(os.urandom(size)))


def test_each_entry_is_listed_with_its_size(cache):
    small, large = add(cache, "runs", "small"), add(cache, "sources", "large", 3_000_000)
    sizes = {e["path"]: e["bytes"] for e in json.loads(run(cache, "list", "--format=json").stdout)["entries"]}
    assert sizes == pytest.approx({str(small): 100_000, str(large): 3_000_000}, abs=20_000)
    assert "3.0 MB" in run(cache, "list").stdout
    assert large.name in run(cache, "list", "sources").stdout
    assert "it has runs, sources" in run(cache, "list", "source").stderr


def test_pruning_keeps_what_a_run_has_used_since(cache):
    unused, used = add(cache, "runs", "unused"), add(cache, "runs", "used")
    for folder in unused, used:
        os.utime(folder, (0, 0))
    add(cache, "runs", "used")
    assert "Would remove 1 " in run(cache, "prune", "--dry-run").stdout
    assert unused.exists()
    assert run(cache, "prune").exit_code == 0
    assert list(cache.root.glob("runs/*/")) == [used]


def test_pruning_all_leaves_the_users_own_files(cache):
    entry = add(cache, "runs", "mine")
    entry.with_suffix(".partial").mkdir()
    (entry / "read-only").mkdir(0o500)
    own = [cache.root / "notes/0123456789abcdef", cache.root / "runs/notes"]
    for folder in own:
        folder.mkdir(parents=True)
    assert run(cache, "prune", "--unused-for=0").exit_code == 0
    assert sorted(cache.root.glob("*/*")) == own


def test_nothing_is_pruned_beside_a_run(cache):
    script = "from klab.core.cache import *; print(Cache.default().entry('runs', {}, Path.touch)); input()"
    env = os.environ | {"KLAB_CACHE": str(cache.root)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-uc", script], env=env, **pipes) as other:
        other.stdout.readline()
        assert "another run is using" in run(cache, "prune", "--unused-for=0").stderr
        other.communicate("\n")
    assert "Removed 1 " in run(cache, "prune", "--unused-for=0").stdout
