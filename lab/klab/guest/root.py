"""The root file system in which a workload runs, in a guest and on a running system alike."""

import glob
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from klab.core import process, progress
from klab.core.cache import Cache
from klab.core.digests import file_digest
from klab.core.resources import GUEST_SCRIPTS, NATIVE
from klab.core.textfile import MIB
from klab.core.tools import BUSYBOX, require
from klab.errors import InputError
from klab.guest.native import compiled
from klab.guest.workload import Job

SIZE_LIMIT = 2048 * MIB
FILE_LIMIT = 100_000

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
    programs = located_programs(job)
    files = {"/init": GUEST_SCRIPTS / "init", "/workload/run-workload": GUEST_SCRIPTS / "run-workload"}
    for source in (
        *(NATIVE / f"{tool}.c" for tool in _TOOLS),
        *(job.folder / name for name in workload.sources),
    ):
        files[f"/bin/{source.stem}"] = compiled(cache, source, ["-static"])
    files |= with_libraries({"/bin/busybox": require([BUSYBOX])[0], **programs, **_carried(job)})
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

    digests = {place: file_digest(path) for place, path in files.items()}
    recipe = {"files": digests, "texts": texts, "prepare": workload.prepare}
    return cache.entry("roots", recipe, fill) / "root"


def located_programs(job: Job) -> dict[str, Path]:
    """By their place in the guest. Programs find their own parts from there, so it is as on the host."""
    located = zip(job.workload.programs, require(job.needs()), strict=True)
    return {
        _place_in_data(name)
        if "/" in name[1:] and name[0] != "/"
        else str(path.parent.resolve() / path.name): path
        for name, path in located
    }


def host_search_path(job: Job) -> str:
    """PATH for the scripts that run outside the guest."""
    folders = dict.fromkeys(str(path.parent.resolve()) for path in located_programs(job).values())
    return os.pathsep.join([*folders, *os.get_exec_path()])


def script_prologue(job: Job) -> str:
    """BusyBox's shell would run its own gzip, say, before the one that the workload carries."""
    names = [Path(place).name for place in located_programs(job)]
    return "".join(f"alias {name}=/bin/{name}\n" for name in names if shlex.quote(name) == name)


def write_files(root: Path, files: Mapping[str, Path], texts: Mapping[str, str]) -> None:
    for place in {**files, **texts}:
        (root / place.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
    for place, path in files.items():
        shutil.copy(path, root / place.lstrip("/"))
    for place, text in texts.items():
        (root / place.lstrip("/")).write_text(text)


def with_libraries(files: Mapping[str, Path]) -> dict[str, Path]:
    """Adds what the files need to run: a script's interpreter, and shared libraries."""
    heads = {path: _head(path) for path in files.values()}
    interpreters = {
        os.path.normpath(name): Path(name) for head in heads.values() for name in _interpreters(head)
    }
    binaries = [
        *(path for path, head in heads.items() if head.startswith(b"\x7fELF")),
        *interpreters.values(),
    ]
    # ldd fails on a static program, which needs nothing.
    listing = process.output_of(["xargs", "-0", "sh", "-c", 'ldd "$@" || true', "ldd"], stdin=_nul(binaries))
    libraries = {os.path.normpath(path): Path(path) for path in re.findall(r"(/.+) \(0x", listing)}
    # The guest has no ld.so.cache, so what lies outside the loader's own folders is offered there too.
    offered = {f"/usr/lib/{path.name}": path for place, path in libraries.items() if place[:4] != "/lib"}
    return {**offered, **libraries, **interpreters, **files}


def _nul(paths: Iterable[Path]) -> str:
    return "".join(f"{path.absolute()}\0" for path in paths)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.readline(256)


def _interpreters(head: bytes) -> list[str]:
    words = os.fsdecode(head[2:]).split() if head.startswith(b"#!") else []
    if words[:1] == ["/usr/bin/env"]:
        words[1:] = [f"/bin/{word}" for word in words[1:2]]
    return [word for word in words if word.startswith("/") and word != "/bin/sh" and Path(word).is_file()]


def _place_in_data(relative: str) -> str:
    return "/workload/data/" + re.sub(r"^(\.\./)+.*?([^/]+)$", r"\2", os.path.normpath(relative))


def _carried(job: Job) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for pattern in job.workload.carry:
        exact = (job.folder / pattern).exists()
        if not (names := [pattern] if exact else glob.glob(pattern, root_dir=job.folder)):  # noqa: PTH207
            raise InputError(f"{job.name} carries {pattern}, which does not exist")
        for name in names:
            top = job.folder / name
            place = Path(os.path.normpath(name) if name.startswith("/") else _place_in_data(name))
            for path in filter(Path.is_file, top.rglob("*") if top.is_dir() else [top]):
                if not (other := files.setdefault(str(place / path.relative_to(top)), path)).samefile(path):
                    raise InputError(f"{other} and {path} would have the same name in the guest")
                if len(files) > FILE_LIMIT:
                    raise InputError(f"{job.name} carries more than the limit of {FILE_LIMIT:,} files")
    return files


def _prepare(job: Job, data: Path, unprivileged: Path, log: Path) -> None:
    # Not in the cache, which the user nobody may be unable to enter.
    with tempfile.TemporaryDirectory() as scratch, progress.step(f"Preparing {job.name}'s data"):
        tools, work = Path(scratch), Path(scratch) / "data"
        tools.chmod(0o711)
        shutil.copytree(data, work)
        shutil.copy(unprivileged, tools / "unprivileged")
        env = {"PATH": f"{tools}{os.pathsep}{host_search_path(job)}", "KLAB_INCLUDE": str(NATIVE)}
        process.run(["sh", "-ec", job.workload.prepare], log, cwd=work, env=env)
        shutil.copytree(work, data, symlinks=True, dirs_exist_ok=True)
