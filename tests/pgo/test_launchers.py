"""ccache and distcc, between the wrapper and a real compiler."""

import socket
import subprocess
import time
from dataclasses import replace

import pytest

from klab.machines.network import free_port


def through(launcher, variant, **env):
    compiler = variant.variables["CC"].replace(" ", f" {launcher} ")
    return replace(variant, variables={"CC": compiler}, env={**variant.env, **env})


def products(objects):
    kept = [path for path in objects.rglob("*") if path.suffix in (".o", ".functions")]
    found = {path.name: path.read_bytes() for path in kept}
    for path in kept:
        path.unlink()
    return found


@pytest.mark.parametrize("stage", ["training", "optimized"])
def test_ccache_gives_back_the_object_and_its_list_of_functions(make_toy, tmp_path, stage):
    toy, objects = make_toy("clang"), tmp_path / "objects"
    variant = toy.variant(toy.train()[0] if stage == "optimized" else None)
    toy.compile(objects, variant)
    direct = products(objects)
    for _ in range(2):
        toy.compile(objects, through("ccache", variant, CCACHE_DIR=str(tmp_path / "ccache")))
        assert products(objects) == direct
    statistics = subprocess.check_output(["ccache", "-d", tmp_path / "ccache", "--print-stats"], text=True)
    assert "direct_cache_hit\t1\n" in statistics


@pytest.fixture
def distcc_settings(tmp_path):
    port = free_port()
    command = ["distccd", "--daemon", "--no-detach", "--log-stderr", "--enable-tcp-insecure", "--jobs=1"]
    command += ["--listen=127.0.0.1", "--allow=127.0.0.1", f"--port={port}"]
    with (
        (tmp_path / "distccd.log").open("w") as log,
        subprocess.Popen(command, stderr=log, cwd="/") as server,
    ):
        try:
            for _ in range(100):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            # distcc would otherwise replace gcc with x86_64-linux-gnu-gcc, which may be another release.
            yield {
                "DISTCC_HOSTS": f"127.0.0.1:{port}",
                "DISTCC_DIR": str(tmp_path),
                "DISTCC_NO_REWRITE_CROSS": "1",
            }
        finally:
            server.terminate()


@pytest.mark.parametrize("method", ["clang", "gcc"])
def test_distcc_keeps_the_profile_and_sends_off_untrained_files(make_toy, tmp_path, distcc_settings, method):
    toy = make_toy(method)
    profile, _ = toy.train()
    variant = through("distcc", toy.variant(profile), **distcc_settings)
    optimized = toy.build("optimized", variant)
    assert toy.method.matching(profile, None, optimized) == profile.functions
    assert b".text.hot" in (optimized.folder / "vmlinux.o").read_bytes()
    untrained = replace(toy, unit="kernel/other")
    untrained.source.write_text("int other(void) { return 1; }")
    untrained.compile(tmp_path / "objects", replace(variant, env={**variant.env, "DISTCC_FALLBACK": "0"}))
    assert (tmp_path / "objects/kernel/other.o").read_bytes().startswith(b"\x7fELF")
