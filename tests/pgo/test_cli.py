import os
import shutil

import pytest

from klab.kernel.config import read_config
from klab.kernel.configure import resolve
from kpgo.methods.lto import with_lto


def test_doctor_is_content_with_a_complete_machine(kpgo):
    assert kpgo("doctor").exit_code == 0


@pytest.mark.parametrize("command", [["doctor"], ["build", "--workload", "redis"]])
def test_missing_tools_are_named_before_any_work(kpgo, tmp_path, monkeypatch, command):
    (tmp_path / "setpriv").symlink_to(shutil.which("setpriv"))
    monkeypatch.setenv("PATH", os.fspath(tmp_path))
    result = kpgo(*command)
    assert result.exit_code == 2
    assert "qemu-system-x86_64: sudo apt-get install qemu-system-x86" in result.stderr
    assert "llvm-profgen-19: sudo apt-get install llvm-19" in result.stderr
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("text", "message"), [("CONFIG_ARM64=y\n", "for arm64"), ("hello\n", "not a kernel config")]
)
def test_a_config_that_cannot_be_built_is_refused(kpgo, tmp_path, text, message):
    (tmp_path / "config").write_text(text)
    result = kpgo("build", "--workload", "redis", "--config", "config")
    assert result.exit_code == 2
    assert message in result.stderr


def test_an_unknown_workload_lists_the_known(kpgo):
    result = kpgo("build", "--workload", "../redis")
    assert result.exit_code == 2
    assert "nginx, postgresql, redis" in result.stderr


def test_the_users_files_are_never_replaced(kpgo, tmp_path):
    (tmp_path / "profile").write_text("mine")
    result = kpgo("build", "--workload", "redis", "--output", ".")
    assert result.exit_code == 2
    assert (tmp_path / "profile").read_text() == "mine"


def test_lto_is_skipped_before_an_option_is_lost(kbuild):
    config = resolve(kbuild, {"64BIT": "y", "DEBUG_FS": "y", "GCOV_KERNEL": "y"}, "tinyconfig")
    chosen, outcome, _ = with_lto(kbuild, config, "thin")
    assert outcome.startswith("skipped")
    assert read_config(chosen).enabled("GCOV_KERNEL")
