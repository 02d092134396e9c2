"""Advice and files for a kernel that stays as it is. benchmarks/applied_fixes.py applies them in a guest."""

import configparser
import shlex
import subprocess

import pytest

SETTINGS = "KASAN INIT_ON_ALLOC_DEFAULT_ON NUMA_BALANCING NUMA_BALANCING_DEFAULT_ENABLED"


@pytest.fixture
def written(kadvise, tmp_path):
    def fix(*arguments):
        kadvise("fix", *arguments, "--output", folder := tmp_path / "out")
        paths = (path for path in folder.rglob("[!.]*") if path.is_file())
        return {str(path.relative_to(folder)): path.read_text() for path in paths}

    return fix


def boot_line_with(drop_in):
    script = f'GRUB_CMDLINE_LINUX_DEFAULT=quiet\n{drop_in}printf %s "$GRUB_CMDLINE_LINUX_DEFAULT"'
    return shlex.split(subprocess.check_output(["sh", "-c", script], text=True))


def test_check_offers_no_rebuild(findings, config):
    found = findings(config(SETTINGS), "--no-rebuild")
    assert {remedy["stage"] for finding in found.values() for remedy in finding["remedies"]} == {
        "boot",
        "runtime",
    }
    assert (found["kasan"]["state"], next(iter(found))) == ("costly", "init-on-alloc")


def test_each_form_comes_with_its_undo(written, config, file):
    line = file("ro init_on_alloc=1\n")
    files = written(config(SETTINGS), "--no-rebuild", "--allow=features,hardening", "--cmdline", line)
    assert files.keys() == {
        *("kadvise.cmdline", "kadvise-sysctl.conf", "kadvise-grub.cfg"),
        *("kadvise-tuned/tuned.conf", "kadvise-steps.txt"),
    }
    assert boot_line_with(files["kadvise-grub.cfg"]) == ["quiet", "init_on_alloc=0", "numa_balancing=disable"]
    profile = configparser.ConfigParser()
    profile.read_string(files["kadvise-tuned/tuned.conf"])
    assert dict(profile["sysctl"]) == {"kernel.numa_balancing": "0"}
    assert profile["bootloader"]["cmdline_kadvise"] == "init_on_alloc=0 numa_balancing=disable"
    steps = files["kadvise-steps.txt"]
    assert steps.count("# Apply:") == steps.count("# Undo:") == 4
    assert "kasan: no remedy without a rebuild" in steps
    assert "init-on-alloc (hardening)" in steps
    assert "disable'\ngrubby --update-kernel=ALL --args=init_on_alloc=1\n" in steps


def test_no_file_is_empty_or_left_from_an_earlier_run(written, config):
    assert "kadvise-tuned/tuned.conf" in written(config(SETTINGS), "--allow=features")
    assert written(config(SETTINGS)).keys() == {"kadvise.config"}


def test_a_users_text_stays_text(written, config, rule_file):
    odd = "a=$(id);'${f:exec:id}`id`"
    files = written(config("OWN"), "--rules", rule_file(own=[f'remedy = [{{ boot = "{odd}" }}]']))
    assert boot_line_with(files["kadvise-grub.cfg"]) == ["quiet", odd]
    grubby = next(line for line in files["kadvise-steps.txt"].splitlines() if line.startswith("grubby"))
    assert shlex.split(grubby)[-1] == f"--args={odd}"
    assert "kadvise-tuned/tuned.conf" not in files
