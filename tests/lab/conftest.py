import json
import os
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from kadvise.evidence.procfs import is_running
from klab.cli.main import main


@pytest.fixture
def klab(lab_cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KLAB_CACHE", str(lab_cache.root))
    return lambda *arguments: CliRunner().invoke(
        main, list(map(os.fspath, arguments)), catch_exceptions=False
    )


@pytest.fixture
def klab_json(klab):
    def run(*arguments, status=0):
        result = klab(*arguments, "--format", "json")
        assert result.exit_code == status, result.stderr
        return json.loads(result.stdout)

    return run


@pytest.fixture
def stored_results():
    return Path(__file__).with_name("results-version-1.json")


@pytest.fixture
def short_runs(monkeypatch):
    monkeypatch.setattr("klab.guest.scripts._TIMED_ROUNDS", 1)
    monkeypatch.setattr("klab.guest.scripts._REPEATS", {"timed": 5})


@pytest.fixture
def saved(tmp_path):
    """Writes a counted result with these kernel instructions, in each run, for each test."""

    def write(name, tests, user_instructions=0, microbenchmark=True, **fields):
        def measurement(instructions):
            windows = {"kernel_instructions": [instructions], "user_instructions": [user_instructions]}
            return {"unit": "request", "units": 1, "windows": windows, "microbenchmark": microbenchmark}

        runs = zip(*tests.values(), strict=True)
        samples = [
            {"seed": seed, "measurements": dict(zip(tests, map(measurement, run), strict=True)), **fields}
            for seed, run in enumerate(runs)
        ]
        result = {"name": name, "machine": "QEMU", "samples": samples}
        (tmp_path / f"{name}.json").write_text(json.dumps({"klab_results": 1, "results": [result]}))
        return f"{name}.json"

    return write


@pytest.fixture
def has_ended():
    """Waits up to a minute for a process that is not our child."""

    def wait(pid):
        for _ in range(1200):
            if not is_running(pid):
                return True
            time.sleep(0.05)
        return False

    return wait
