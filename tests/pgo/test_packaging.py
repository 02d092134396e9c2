"""A config like a distribution's, from `kpgo build` to its packages. It builds six kernels."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from klab.core.digests import file_digest
from klab.kernel.built import Kernel
from klab.kernel.default_source import newest_source
from kpgo.cli.main import main

pytestmark = [pytest.mark.kernel, pytest.mark.slow]


def run(cache, *arguments):
    result = CliRunner().invoke(
        main, list(map(str, arguments)), env={"KLAB_CACHE": str(cache)}, catch_exceptions=False
    )
    assert result.exit_code == 0, result.output[-3000:]
    return result.stdout


@pytest.fixture(scope="module")
def options(kernel_tree, lab_cache):
    """In the cache, so that a kept one serves again: the key and its path are part of the kernel."""

    def write(folder):
        # Many tiny modules, of which the training kernel needs none.
        charsets = re.findall(
            r"^config (NLS_(?!DEFAULT|UCS2)\w+)", (kernel_tree / "fs/nls/Kconfig").read_text(), re.M
        )
        modules = "".join(f"CONFIG_{symbol}=m\n" for symbol in [*charsets, "NLS"])
        (folder / "config").write_text(fragment + modules)
        key = ["-subj", "/CN=packager", "-newkey", "rsa:2048", "-keyout", "key.pem", "-out", "key.pem"]
        subprocess.run(["openssl", "req", "-new", "-nodes", "-x509", *key], cwd=folder, check=True)

    fragment = Path(__file__).with_name("distribution.config").read_text()
    folder = lab_cache.entry("tests", {"config": fragment}, write)
    given = ["--config", folder / "config", "--base=tinyconfig", "--signing-key", folder / "key.pem"]
    return [*given, "--seeds=3", "--validate=redis"]


@pytest.fixture(scope="module")
def output(lab_cache, kernel_tree, options, tmp_path_factory):
    folder = tmp_path_factory.mktemp("output")
    run(lab_cache.root, "build", "--workload=redis", "--source", kernel_tree, *options, "--output", folder)
    return folder


def test_the_gain_holds_on_virtio_and_stands_apart_from_the_compilers(output):
    report = json.loads((output / "report.json").read_text())
    gains = {
        w["name"]: w["comparison"]["metrics"]["kernel_instructions"]["change"] for w in report["workloads"]
    }
    assert list(gains) == ["redis", "redis+virtio"]
    assert max(gains.values()) < -0.12
    assert "gcc" in report["reference"]["compiler"]
    assert [gain["workload"] for gain in report["reference"]["gains"]] == list(gains)
    trained = (output / "profile/kernel.profdata.files").read_text().split()
    assert {"drivers/net/virtio_net.c", "fs/ext4/file.c"} <= set(trained)
    assert len(Kernel(output / "optimized").modules()) > 50


@pytest.mark.parametrize("name", ["deb", "rpm", "pacman"])
def test_the_packages_hold_the_validated_kernel_and_its_profile_but_no_key(output, lab_cache, tmp_path, name):
    if name == "pacman" and os.geteuid() == 0:
        pytest.skip("makepkg does not run as root")
    *packages, release, _ = run(lab_cache.root, "package", output, "--format", name).splitlines()
    assert len(packages) == 3
    assert release.endswith("bit for bit")
    for package in packages:
        unpack = ["dpkg-deb", "-x", package, tmp_path] if name == "deb" else ["bsdtar", "-xf", package]
        subprocess.run(unpack, cwd=tmp_path, check=True)
    files = [path for path in tmp_path.rglob("*") if path.is_file() and not path.is_symlink()]
    digests = set(map(file_digest, files))
    for kept in "optimized/bzImage", "optimized/vmlinux", "optimized/config", "profile/kernel.kpgo":
        assert file_digest(output / kept) in digests, kept
    assert set(map(file_digest, Kernel(output / "optimized").modules())) <= digests
    assert any(path.name == "Module.symvers" for path in files)
    assert [
        path for path in files if re.search(rb"PRIVATE KEY-----\n|-fprofile-use=/", path.read_bytes())
    ] == []


def test_another_folder_and_an_empty_cache_give_the_same_bits(output, options, tmp_path):
    profile = shutil.copy(output / "profile/kernel.kpgo", tmp_path)
    again = [
        "--profile",
        profile,
        "--source",
        newest_source(),
        "--no-compiler-gain",
        "--output",
        tmp_path / "out",
    ]
    run(tmp_path / "cache", "build", *options, *again)
    assert file_digest(tmp_path / "out/optimized/vmlinux") == file_digest(output / "optimized/vmlinux")
