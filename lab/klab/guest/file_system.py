"""The root file system in which a workload runs, in a guest and on a running system alike."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from klab.core import process, progress
from klab.core.cache import Cache
from klab.core.resources import GUEST_SCRIPTS, NATIVE
from klab.core.textfile import MIB
from klab.core.tools import BUSYBOX, STATIC_LIBC, require
from klab.errors import InputError
from klab.guest.native import compiled
from klab.guest.roots import with_libraries
from klab.guest.workload import Job

SIZE_LIMIT = 2048 * MIB

_TOOLS = ("measure", "batch", "unprivileged", "hypervisor")
_FOLDERS = ("bin", "boot", "data", "dev", "proc", "sys", "tmp", "workload/data")
_ACCOUNTS = {
    "/etc/passwd": "root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n",
    "/etc/group": "root:x:0:\nnogroup:x:65534:\n",
    "/etc/hosts": "127.0.0.1 localhost\n",
}


def workload_root(job: Job, cache: Cache) -> Path:
    """A folder with the workload's programs, libraries and data. Its scripts come with each run."""
    workload = job.workload
    programs = job.root.programs()
    busybox, _ = require([BUSYBOX, STATIC_LIBC])
    files = {"/init": GUEST_SCRIPTS / "init", "/workload/run-workload": GUEST_SCRIPTS / "run-workload"}
    for source in (
        *(NATIVE / f"{tool}.c" for tool in _TOOLS),
        *(job.folder / name for name in workload.sources),
    ):
        files[f"/bin/{source.stem}"] = compiled(cache, source, ["-static"])
    files |= with_libraries({"/bin/busybox": busybox}) | job.root.files()
    if sum(path.stat().st_size for path in files.values()) > SIZE_LIMIT:
        raise InputError(f"{job.name} carries more than the limit of {SIZE_LIMIT // MIB} MiB")
    texts = _ACCOUNTS | workload.files

    def fill(folder: Path) -> None:
        folder.chmod(0o700)  # the user's files may be private
        root = folder / "root"
        for name in _FOLDERS:
            (root / name).mkdir(parents=True)
        write_files(root, files, texts)
        for place in programs:
            if not (link := root / "bin" / Path(place).name).exists():
                link.symlink_to(place.replace("/workload/data/", "/data/"))
        if workload.prepare:
            _prepare(job, root / "workload/data", files["/bin/unprivileged"], folder / "prepare.log")
        for path in root, *root.rglob("*"):
            if not path.is_symlink():
                path.chmod(0o1777 if path == root / "tmp" else 0o755)

    recipe = {"files": files, "texts": texts, "prepare": workload.prepare}
    return cache.entry("roots", recipe, fill) / "root"


def host_search_path(job: Job) -> str:
    """PATH for the scripts that run outside the guest."""
    folders = dict.fromkeys(str(path.parent.resolve()) for path in job.root.programs().values())
    return os.pathsep.join([*folders, *os.get_exec_path()])


def host_prologue(job: Job) -> str:
    """Shell aliases for those scripts, where this system has a program under another name."""
    names = {Path(place).name: path for place, path in job.root.programs().items()}
    renamed = {name: shlex.quote(str(path)) for name, path in names.items() if name != path.name}
    return "".join(f"alias {name}={shlex.quote(path)}\n" for name, path in renamed.items())


def script_prologue(job: Job) -> str:
    """Shell aliases for the workload's programs. BusyBox's shell would otherwise prefer its own applets."""
    names = [Path(place).name for place in job.root.programs()]
    return "".join(f"alias {name}=/bin/{name}\n" for name in names if shlex.quote(name) == name)


def write_files(root: Path, files: Mapping[str, Path], texts: Mapping[str, str]) -> None:
    for place in {**files, **texts}:
        (root / place.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
    for place, path in files.items():
        shutil.copy(path, root / place.lstrip("/"))
    for place, text in texts.items():
        (root / place.lstrip("/")).write_text(text)


def _prepare(job: Job, data: Path, unprivileged: Path, log: Path) -> None:
    # Work in a temporary folder, because the user `nobody` may be unable to enter the cache.
    with tempfile.TemporaryDirectory() as scratch, progress.step(f"Preparing {job.name}'s data"):
        tools, work = Path(scratch), Path(scratch) / "data"
        tools.chmod(0o711)
        shutil.copytree(data, work)
        shutil.copy(unprivileged, tools / "unprivileged")
        env = {"PATH": f"{tools}{os.pathsep}{host_search_path(job)}", "KLAB_INCLUDE": str(NATIVE)}
        process.run(["sh", "-ec", host_prologue(job) + job.workload.prepare], log, cwd=work, env=env)
        shutil.copytree(work, data, symlinks=True, dirs_exist_ok=True)
