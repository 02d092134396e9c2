"""Plants causes of kernel time, one at a time, under a real server, and checks that kadvise names each first.

usage: python benchmarks/planted_causes.py KERNEL.deb WORK [CAUSE...]

Redis runs in a Debian guest, and `kadvise record` records it there. The causes are in planted_causes.toml.
kadvise sees only the recordings, which stay in WORK. Exits 1 where more than one cause is missed, or the
untouched guest gets an alarm. It needs root and debootstrap.
"""

import sys
import tempfile
from pathlib import Path

import click
import msgspec
from debian_guest import DebianGuest, guest_options, make_guest

from kadvise import Advisor, Report
from kadvise.output.wording import one_figure
from klab.core.grouping import grouped

UNTOUCHED = "untouched"
_RUN = """
{plant}
systemd-run --quiet --unit=server {unit} redis-server --save '' --dir /var/lib/redis {server}
until redis-cli ping; do sleep 0.5; done
systemd-run --quiet --unit=load redis-benchmark -q -l -c 8 -n 100000000 -r 10000 {load}
kadvise record --pid "$(pidof redis-server)" --duration 6 --output {name}.json
systemctl stop load server
{undo}
"""


class Cause(msgspec.Struct, forbid_unknown_fields=True):
    rule: str | None = None  # the rule that describes it, if there is one
    boot: str = ""
    plant: str = ""
    undo: str = ""
    unit: str = ""  # options for systemd-run
    server: str = ""
    load: str = "-t set"


def record(guest: DebianGuest, causes: dict[str, Cause], results: Path) -> dict[str, Path]:
    """Causes with the same boot line share a boot, and each is undone before the next."""
    recordings: dict[str, Path] = {}
    for number, (boot, names) in enumerate(grouped((c.boot, name) for name, c in causes.items()).items()):
        script = "".join(_RUN.format(name=name, **msgspec.structs.asdict(causes[name])) for name in names)
        guest.run({"run": script}, folder := results / f"boot-{number}", boot)
        recordings |= {name: folder / f"{name}.json" for name in names}
    return recordings


def is_right(report: Report, cause: Cause, name: str, causes: dict[str, Cause]) -> bool:
    if name == UNTOUCHED:  # an alarm is an action that is high, or that blames a cause which was not planted
        planted = {other.rule for other in causes.values()}
        return not any(a.finding.severity == "high" or a.finding.rule.id in planted for a in report.actions)
    return bool(report.actions) and report.actions[0].finding.rule.id == cause.rule


@click.command(help=__doc__)
@guest_options
@click.argument("names", metavar="[CAUSE]...", nargs=-1)
def main(kernel: Path, work: Path, accelerator: str, names: tuple[str, ...]) -> None:
    causes = msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=dict[str, Cause])
    guest = make_guest(kernel, work, accelerator)
    results = Path(tempfile.mkdtemp(prefix="recordings-", dir=work))
    missed = []
    for name, path in record(guest, {name: causes[name] for name in names or causes}, results).items():
        report = Advisor().check(path)
        missed += [] if is_right(report, causes[name], name, causes) else [name]
        firsts = (
            f"{a.finding.rule.id} ({one_figure(a.estimate) or 'no figure'})" for a in report.actions[:2]
        )
        click.echo(f"{name:<20}{'wrong' if name in missed else 'right':<7}{', '.join(firsts) or 'no action'}")
    click.echo(f"Shares are of the guest's time under {accelerator}. The recordings are in {results}")
    sys.exit(len(missed) > 1 or UNTOUCHED in missed)


if __name__ == "__main__":
    main()
