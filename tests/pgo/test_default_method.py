"""`kpgo build` with its defaults, on the config of the speed targets. It builds five kernels."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from klab.core.digests import file_digest
from klab.kernel.built import Kernel
from kpgo.cli.main import main

pytestmark = [pytest.mark.kernel, pytest.mark.slow]

REFERENCE = Path(__file__).parents[2] / "benchmarks/reference.config"


@pytest.fixture(scope="module")
def build(lab_cache, tmp_path_factory):
    def run(config, *options):
        output = tmp_path_factory.mktemp("output")
        arguments = ["build", "--workload=redis", "--validate=redis", "--seeds=3", "--base=tinyconfig"]
        arguments += [f"--config={config}", f"--output={output}", *options]
        env = {"KLAB_CACHE": str(lab_cache.root)}
        result = CliRunner().invoke(main, arguments, env=env, catch_exceptions=False)
        assert result.exit_code == 0, result.output[-3000:]
        print(result.stdout)
        return output, json.loads((output / "report.json").read_text())

    return run


@pytest.fixture(scope="module")
def built(build):
    return build(REFERENCE)


def saved(comparison):
    return -comparison["metrics"]["kernel_instructions"]["change"]


def test_the_kernel_is_laid_out_and_keeps_its_probes(built):
    _, report = built
    checks = {check["name"]: check for check in report["checks"]}
    assert (report["profile"]["method"], report["layout"]) == ("clang", "from a trace of redis")
    assert saved(report["workloads"][0]["comparison"]) > 0.17
    assert checks["probes"]["outcome"] == "passed"
    assert any(problem.startswith("tcp_poll:") for problem in checks["inlined away"]["problems"])


def test_the_stored_profile_gives_the_same_kernel_with_its_layout(build, built):
    output, report = build(REFERENCE, f"--profile={built[0] / 'profile/kernel.kpgo'}")
    assert report["vmlinux_sha256"] == built[1]["vmlinux_sha256"]
    assert (output / "profile/layout/clusters").exists()


def test_plain_make_builds_the_same_kernel_from_the_stored_files(built, kernel_tree, tmp_path):
    output, _ = built
    stored = (output / "profile").rename(tmp_path / "moved profile")
    (objects := tmp_path / "objects").mkdir()
    (objects / ".config").write_text((output / "optimized/config").read_text())
    command = [stored / "make", "-s", "-C", kernel_tree, f"O={objects}", f"-j{os.cpu_count()}", "vmlinux"]
    subprocess.run(command, check=True)
    assert file_digest(objects / "vmlinux") == file_digest(output / "optimized/vmlinux")


def test_advice_is_applied_only_as_allowed_and_counted_apart(build, built, tmp_path):
    (config := tmp_path / "config").write_text(f"{REFERENCE.read_text()}CONFIG_INIT_ON_FREE_DEFAULT_ON=y\n")
    output, report = build(config, "--advise", "--allow=init-on-free")
    assert [fix["rule"] for fix in report["advice"]["applied"]] == ["init-on-free"]
    original, optimized = (Kernel(output / side).config() for side in ("advice/original", "optimized"))
    assert original.enabled("INIT_ON_FREE_DEFAULT_ON")
    assert not optimized.enabled("INIT_ON_FREE_DEFAULT_ON")
    assert optimized.enabled("INIT_ON_ALLOC_DEFAULT_ON")
    [gain], profile = report["advice"]["gains"], saved(report["workloads"][0]["comparison"])
    assert 0.01 < saved(gain["fixes"]) < profile < saved(gain["total"])
    assert "init-on-free" in (output / "report.html").read_text()
