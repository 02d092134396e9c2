"""No secret of a boot line is stored or printed."""

import json

import pytest

from klab.analysis.series import Differences
from klab.core.cache import Cache
from klab.core.redact import boot_line_recipe, masked_boot_line, masked_option, masked_text
from klab.guest.subject import Subject
from klab.kernel.builder import Builder

SECRET = "hunter22"


@pytest.mark.parametrize(
    ("line", "masked"),
    [
        ("pti=off rd.luks.key=hunter22 quiet", "pti=off rd.luks.key=REDACTED quiet"),
        ('key="hunter22 and more" nopti', "key=REDACTED nopti"),
        ('"key=hunter22 and more"', "key=REDACTED"),
        ("hunter22 hunter22==", "REDACTED REDACTED"),
        ("ro -- token=hunter22 3", "ro -- token=REDACTED 3"),
        ("mydriver.fast=1 mydriver.pin=1234", "mydriver.fast=1 mydriver.pin=REDACTED"),
    ],
)
def test_what_is_not_known_to_be_harmless_is_masked(line, masked):
    assert masked_boot_line(line) == masked
    assert masked_boot_line(masked) == masked


@pytest.mark.parametrize(
    ("logged", "masked"),
    [
        ('Unknown parameters "key=hunter22", will be', 'Unknown parameters "key=REDACTED", will be'),
        ("`hunter22' invalid for parameter `key'", "`REDACTED' invalid for parameter `key'"),
        ("Command line: ro key=hunt", "Command line: ro key=REDACTED"),
        ("WARNING: CPU: 0 at monkey=7", "WARNING: CPU: 0 at monkey=7"),
    ],
)
def test_a_log_loses_the_secret_in_each_form_and_nothing_else(logged, masked):
    assert masked_text(logged, "ro key=hunter22") == masked


def test_two_secrets_are_two_runs_in_the_cache():
    first, second = boot_line_recipe("key=hunter22"), boot_line_recipe("key=hunter23")
    assert first != second
    assert "hunter" not in first


def test_a_config_keeps_its_secrets_too():
    assert masked_option("CMDLINE", '"nopti key=hunter22"') == '"nopti key=REDACTED"'
    assert masked_option("MODULE_SIG_KEY", '"pkcs11:pin-value=hunter22"') == '"REDACTED"'


def test_bisect_names_a_change_without_its_secret(tmp_path):
    key = "/proc/sys/net/ipv4/tcp_fastopen_key"
    setups = Subject("", None), Subject("", None, (f"key={SECRET}",), {key: SECRET})
    changes = Differences(Builder(Cache(tmp_path)), setups, None).changes()
    assert changes == ["boot with key=REDACTED", f"{key}: default -> REDACTED"]


def test_a_secret_in_an_older_file_is_not_passed_on(klab, saved):
    line = f"quiet rd.luks.key={SECRET}"
    path = saved(f"a with rd.luks.key={SECRET}", {"poll": [9, 9]}, boot_line=line, kernel_log=[f"<6>{line}"])
    output = klab("run", path, "--format=json").stdout
    assert SECRET not in output
    assert json.loads(output)["results"][0]["samples"][0]["kernel_log"] == ["<6>quiet rd.luks.key=REDACTED"]


def files_with(secret, cache):
    runs = (path for kind in ("runs", "unfinished") for path in (cache.root / kind).rglob("*"))
    return [path for path in runs if path.is_file() and not path.is_symlink() and secret in path.read_bytes()]


@pytest.mark.kernel
def test_a_real_boot_leaves_no_secret_and_explain_still_sees_the_difference(
    klab, debian_kernel, lab_cache, tmp_path
):
    sides = "--boot-a", f"rd.luks.key={SECRET}a", "--boot-b", f"rd.luks.key={SECRET}b token={SECRET}c"
    test = "--workload=lebench", "--test=getpid", "--seeds=2"
    result = klab("explain", debian_kernel, *sides, *test, "--save", "found.json")
    stored = (tmp_path / "found.json").read_text()
    assert SECRET not in result.output + stored
    assert "Command line: console=ttyS0" in stored
    assert json.loads(stored)["cues"]["boot_line"] == [
        {"name": "rd.luks.key", "before": "REDACTED", "after": "REDACTED"},
        {"name": "token", "before": None, "after": "REDACTED"},
    ]
    assert "modelled cycles of the kernel" in result.stdout.splitlines()[0]
    assert files_with(SECRET.encode(), lab_cache) == []


@pytest.mark.kernel
def test_a_failed_run_leaves_no_secret(klab, debian_kernel, lab_cache):
    result = klab(
        "run", debian_kernel, "--boot", f"key={SECRET}", "--seeds=1", "--command", "cat /proc/cmdline; false"
    )
    assert "key=REDACTED" in result.stderr
    assert SECRET not in result.output
    assert files_with(SECRET.encode(), lab_cache) == []
