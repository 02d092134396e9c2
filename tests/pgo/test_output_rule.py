"""What kpgo's commands refuse to write over, and to read."""

import gzip
import shutil
from pathlib import Path

import pytest

from klab.errors import InputError
from kpgo.profile.stored import read_profile
from kpgo.ship import output

FROZEN = Path(__file__).with_name("profile-version-1.json")


def deliver(folder: Path, kernel: str, inputs=()) -> Path:
    def fill(aside: Path) -> None:
        for name in "optimized", "profile":
            (aside / name).mkdir()
        (aside / "optimized/vmlinux").write_text(kernel)
        shutil.copy(FROZEN, aside / "profile/kernel.kpgo")

    claimed = output.claim(folder, inputs)
    same = (folder / "optimized/vmlinux").exists() and (folder / "optimized/vmlinux").read_text() == kernel
    return output.deliver(claimed, fill, claimed.replaces["optimized/vmlinux"] if same else "new")


def package(folder: Path, name: str) -> list[Path]:
    built, package_format = output.Built(folder, None), name.rpartition(".")[2]
    claimed = built.claim_packages(package_format)
    (made := folder.parent / name).write_text("a package")
    return output.receive(claimed, [made])


def test_force_replaces_only_a_profile_that_is_not_an_input(kpgo):
    Path("my.config").write_text("CONFIG_SMP=y\n")
    shutil.copy(FROZEN, "old.kpgo")
    deliver(Path("out"), "kernel")
    for arguments, message in [
        ([FROZEN, "-o", "my.config"], "is not this command's output"),
        (["old.kpgo:2", FROZEN, "-o", "old.kpgo"], "which is an input"),
        (["out", "-o", "out/profile/kernel.kpgo"], "which is an input"),
    ]:
        result = kpgo("merge", *arguments, "--force")
        assert (result.exit_code, message in result.stderr) == (2, True)
    assert Path("my.config").read_text() == "CONFIG_SMP=y\n"
    assert "give --force" in kpgo("merge", FROZEN, "-o", "old.kpgo").stderr
    assert kpgo("merge", FROZEN, "-o", "old.kpgo", "--force").stdout == "Profile: old.kpgo\n"
    assert gzip.decompress(Path("old.kpgo").read_bytes()).startswith(b'{"kpgo_profile":2')


@pytest.mark.parametrize(
    "command",
    [
        ["train", "--workload=redis", "--config=mine/config", "--force", "-o", "mine/config"],
        ["import", "mine/config", "--force", "-o", "mine/config"],
        ["instrument", "--output", "mine"],
        ["build", "--profile", "out", "--output", "out"],
        ["check", "out", "--config=mine/config", "--workload=redis", "--output", "out"],
    ],
)
def test_every_command_refuses_before_any_work(kpgo, command):
    Path("mine").mkdir()
    Path("mine/config").write_text("CONFIG_SMP=y\n")
    deliver(Path("out"), "kernel")
    result = kpgo(*command)
    assert result.exit_code == 2
    assert "which is an input" in result.stderr or "mine exists already" in result.stderr
    assert not Path("cache").exists()


def test_packages_stay_beside_their_kernel_and_a_signed_one_is_never_lost(tmp_path):
    folder = deliver(tmp_path / "out", "first")
    [deb], [rpm] = package(folder, "linux.deb"), package(folder, "linux.rpm")
    deliver(folder, "first")
    assert (deb.parent, deb.exists(), rpm.exists()) == (folder, True, True)
    rpm.write_text("signed")
    for again in lambda: package(folder, "linux.rpm"), lambda: deliver(folder, "second"):
        with pytest.raises(InputError, match=r"linux\.rpm has changed"):
            again()
    rpm.unlink()
    (folder / "mine.deb").write_text("mine")
    assert package(folder, "mine.deb") == [tmp_path / "out-2/mine.deb"]
    deliver(folder, "second")
    assert [path.read_text() for path in folder.glob("*.deb")] == ["mine"]


def test_a_small_profile_that_would_fill_the_memory_is_refused(tmp_path):
    text = FROZEN.read_bytes().replace(b'"functions": [', b'"functions": [' + b'{"name":"a"},' * 3_000_000)
    (path := tmp_path / "bomb.kpgo").write_bytes(gzip.compress(text, 1))
    with pytest.raises(InputError, match="more entries than fit the limit"):
        read_profile(path)
