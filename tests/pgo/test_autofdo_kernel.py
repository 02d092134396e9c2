"""--method autofdo on a real kernel with a module. It builds two kernels."""

import json

import pytest
from click.testing import CliRunner

from klab.kernel.built import Kernel
from klab.kernel.symbols import code_symbols
from kpgo.cli.main import main
from kpgo.profile.stored import read_profile

pytestmark = [pytest.mark.kernel, pytest.mark.slow]


@pytest.fixture(scope="module")
def output(lab_cache, config_with, bbr_workload, tmp_path_factory):
    folder = tmp_path_factory.mktemp("autofdo")
    arguments = ["build", "--method=autofdo", f"--workload={bbr_workload}", f"--config={config_with()}"]
    arguments += ["--base=tinyconfig", "--seeds=3", f"--output={folder}"]
    arguments += [f"--validate={name}" for name in ("redis", "nginx", "compile", "lebench")]
    result = CliRunner().invoke(
        main, arguments, env={"KLAB_CACHE": str(lab_cache.root)}, catch_exceptions=False
    )
    print(result.stdout)
    assert result.exit_code in (0, 1), result.output[-3000:]  # an untrained test of LEBench may get slower
    return folder


def test_the_servers_gain_and_no_kept_function_loses_calls_under_any_workload(output):
    report = json.loads((output / "report.json").read_text())
    outcomes = {check["name"]: check["outcome"] for check in report["checks"] if check["name"] != "gain"}
    assert "failed" not in outcomes.values()
    assert (outcomes["probes"], outcomes["kept functions"]) == ("passed", "passed")
    changes = {
        w["name"]: w["comparison"]["metrics"]["kernel_instructions"]["change"] for w in report["workloads"]
    }
    assert max(changes[name] for name in ("bbr", "redis", "nginx")) < -0.04


def test_thin_lto_leaves_a_kept_static_function_its_name(output):
    [folder] = [path.parent for path in output.glob("*/vmlinux") if path.parent.name != "baseline"]
    assert Kernel(folder).config().enabled("LTO_CLANG_THIN")
    assert "lookup_fast" in {symbol.name for symbol in code_symbols(Kernel(folder))}


def test_a_module_is_sampled(output):
    assert "bbr_main" in {function.name for function in read_profile(output).functions}
