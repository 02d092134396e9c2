"""Applies and undoes the files of `kadvise fix` with Debian's own tools, and reads a real sosreport.

usage: python benchmarks/applied_fixes.py KERNEL.deb WORK

The guest runs the very commands of kadvise-steps.txt, and restarts through GRUB. Exits 1 where a setting is
not as it should be after a step. It needs root and debootstrap.
"""

import re
import sys
import tempfile
from pathlib import Path

import click
from debian_guest import guest_options, make_guest

from kadvise import Advisor
from kadvise.output.deployment import routes
from kadvise.output.fix_files import fix_files

# How each fixed rule's setting shows once it has changed.
_CHANGED = {
    "init-on-alloc": r"heap alloc:off",
    "thp": r"\[madvise\]",
    "schedstats": r"sched_schedstats = 0",
}
_AT_BOOT, _AT_RUN_TIME = {"init-on-alloc", "thp"}, {"thp", "schedstats"}
_SHOW = """{{ dmesg | grep 'mem auto-init'; cat /proc/cmdline /sys/kernel/mm/transparent_hugepage/enabled
sysctl kernel.sched_schedstats; }} >/job/{}.state"""
# schedstats=enable gives a sysctl something to change.
_INSTALL_GRUB = """echo 'GRUB_TIMEOUT=0 GRUB_TERMINAL=console
GRUB_CMDLINE_LINUX="console=ttyS0 schedstats=enable"
GRUB_CMDLINE_LINUX_DEFAULT=quiet' >/etc/default/grub
grub-install --force /dev/vda
update-grub
sysctl kernel.sched_schedstats=1
sos report --batch --tmp-dir /job --only-plugins kernel,memory,processor"""


@click.command(help=__doc__)
@guest_options
def main(kernel: Path, work: Path, accelerator: str) -> None:
    guest = make_guest(kernel, work, accelerator)
    results = Path(tempfile.mkdtemp(prefix="fixes-", dir=work))
    guest.run({"run": _INSTALL_GRUB}, results / "start", keep_changes=True)
    [sosreport], [config] = results.glob("start/sosreport-*.tar.?z"), guest.root.glob("boot/config-*")
    fix = Advisor(systems=[sosreport], workload="redis", no_rebuild=True).fix(config, allow=_CHANGED)
    route = {name: found for found in routes(fix) for name in found.files}
    sysctl, tmpfiles = route["kadvise-sysctl.conf"], route["kadvise-tmpfiles.conf"]
    grub, tuned = route["kadvise-grub.cfg"], route["kadvise-tuned/tuned.conf"]
    start_tuned = ["systemctl enable --now tuned", "tuned-adm profile virtual-guest"]
    everything, nothing = set(_CHANGED), set[str]()
    # For each boot, its steps: a name, commands, and the rules whose settings have changed after them.
    boots = [
        [
            ("at first", [], nothing),
            ("sysctl.d applied", sysctl.apply, {"schedstats"}),
            ("sysctl.d undone", sysctl.undo, nothing),
            ("tmpfiles.d applied", [*tmpfiles.apply, *tmpfiles.undo, *grub.apply], {"thp"}),
        ],
        [("GRUB drop-in booted", grub.undo, _AT_BOOT)],
        [
            ("GRUB drop-in undone", [], nothing),
            ("tuned applied", [*start_tuned, *tuned.apply], _AT_RUN_TIME),
        ],
        [
            ("tuned booted", ["sleep 5 # tuned applies its profile after it has started"], everything),
            ("tuned undone", tuned.undo, _AT_BOOT),
        ],
        [("tuned undone, booted", ["tuned-adm active | grep 'profile: virtual-guest$'"], nothing)],
    ]
    wrong = False
    for number, steps in enumerate(boots):
        script = [line for name, commands, _ in steps for line in (*commands, _SHOW.format(f"'{name}'"))]
        folder = results / f"boot-{number}"
        guest.run({**fix_files(fix), "run": "\n".join(script)}, folder, boot=None, keep_changes=True)
        for name, _, expected in steps:
            state = (folder / f"{name}.state").read_text()
            changed = {rule for rule, sign in _CHANGED.items() if re.search(sign, state)}
            wrong |= changed != expected
            verdict = "right" if changed == expected else "wrong"
            click.echo(f"{name:<22}{verdict:<7}changed: {', '.join(sorted(changed)) or 'nothing'}")
    sys.exit(wrong)


if __name__ == "__main__":
    main()
