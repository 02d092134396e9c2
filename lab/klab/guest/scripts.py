"""The files that tell a guest's root what to do in one run. data/guest/run-workload reads them."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path

from klab.core.tools import Need, require
from klab.guest.file_system import script_prologue, write_files
from klab.guest.roots import with_libraries
from klab.guest.subject import Subject
from klab.guest.workload import Job

AUDITCTL = Need("auditctl", "auditd")
_MOVE_DATA = "find /workload/data -mindepth 1 -maxdepth 1 -exec mv {} /data ';'"

# A timed load is short, so it is repeated. A counted one is not: counts hardly vary, and emulation is slow.
_TIMED_ROUNDS = 10
_REPEATS = {"timed": 10_000, "counted": 25}


@dataclass(frozen=True)
class Overlay:
    texts: dict[str, str]
    files: dict[str, Path] = field(default_factory=dict)

    def write(self, root: Path) -> None:
        write_files(root, self.files, self.texts)
        for path in root, *root.rglob("*"):
            path.chmod(0o755)


def workload_scripts(job: Job, timed: bool, disk: bool = False) -> dict[str, str]:
    workload = job.workload
    environment = {
        "KIND": job.kind,
        "ROUNDS": _TIMED_ROUNDS if timed and not workload.tests else 1,
        "REPEATS": _REPEATS["timed" if timed else "counted"],
        "TESTS": " ".join(workload.tests),
        "LOAD_POLICY": "batch" if job.load.take_turns and not timed else "",
        "PORT": workload.port or "",
    }
    scripts = {
        "setup": f"{_MOVE_DATA}\n{workload.setup}\nsync",
        "start": f"{workload.start}\n{workload.on_disk}" if disk else workload.start,
        "warm_up": job.load.warm_up,
        "run": job.load.run,
        "statistics": workload.statistics,
    }
    prologue = script_prologue(job)
    return {
        "/workload/environment": "".join(
            f"export {k}={shlex.quote(str(v))}\n" for k, v in environment.items()
        ),
        **{f"/workload/{name}": f"{prologue}{text}\n" for name, text in scripts.items()},
    }


def settings_script(subject: Subject, root: str = "") -> str:
    """A script that applies the subject's settings, and fails if the kernel lacks one.

    Outside a guest, `root` is the folder that holds the overlay's files.
    """
    lines = []
    for path, value in subject.settings.items():
        pattern = "*".join(map(shlex.quote, path.split("*")))
        lines.append(f'for path in {pattern}; do printf "%s\\n" {shlex.quote(value)} >"$path"; done')
    if subject.audit_rules:
        lines += ["auditctl -e 1", f'auditctl -R "{root}/boot/audit.rules"']
    return "".join(f"{line}\n" for line in lines)


def audit_overlay(subject: Subject) -> Overlay:
    if not subject.audit_rules:
        return Overlay({})
    [auditctl] = require([AUDITCTL])
    return Overlay({"/boot/audit.rules": subject.audit_rules}, with_libraries({"/bin/auditctl": auditctl}))
