import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]


def test_the_commands_run_from_a_wheel(tmp_path):
    # By way of the source distribution, as a packager would.
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, CHECKOUT], check=True)
    [wheel] = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    subprocess.run([sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, wheel], check=True)

    def run(*command):
        env = {
            "PYTHONPATH": str(site),
            "KLAB_CACHE": str(tmp_path / "cache"),
            "PATH": f"{site}/bin:{site}/klab/data/kbuild-wrappers:/usr/bin",
        }
        return subprocess.run(
            command, cwd=tmp_path, env=env, check=True, capture_output=True, text=True
        ).stdout

    assert run(sys.executable, "-c", "import klab; print(klab.__file__)").startswith(str(site))
    config = site / "klab/data/configs/server.config"
    assert "init-on-alloc" in run("kadvise", "check", config, "--workload", "redis", "--format", "html")
    assert "redis-benchmark" in run("kpgo", "doctor")
    assert "getpid" in run("klab", "run", "--machine=local", "--workload=lebench", "--test=getpid")
    assert run("kpgo-cc", "echo", "wrapped") == "wrapped\n"
    shipped = {
        "klab/pages/page.html.j2",
        "klab/data/guest/init",
        "klab/pages/flame.svg.j2",
        "klab/data/native/tracer.c",
    }
    assert shipped <= set(zipfile.ZipFile(wheel).namelist())
    [metadata], [sdist] = site.glob("kpgo-*.dist-info"), tmp_path.glob("*.tar.gz")
    assert "License-Expression: GPL-2.0-or-later" in (metadata / "METADATA").read_text()
    assert "Version 2, June 1991" in (metadata / "licenses/LICENSE").read_text()
    with tarfile.open(sdist) as archive:
        assert f"{sdist.name.removesuffix('.tar.gz')}/LICENSE" in archive.getnames()
