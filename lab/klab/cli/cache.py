"""The `cache` command of klab and kpgo."""

import re
import time
from collections.abc import Iterator, Sequence
from datetime import date
from itertools import groupby
from pathlib import Path

import click
import msgspec
from rich.filesize import decimal

from klab.cli.options import format_option
from klab.core import process
from klab.core.cache import Cache
from klab.errors import InputError
from klab.kernel.built import Kernel
from klab.pages.document import Block, Paragraph, Table
from klab.pages.write import print_page

_ENTRY_NAME = re.compile(r"[0-9a-f]{16}(\.partial)?")
_DAY_SECONDS = 86_400


class Entry(msgspec.Struct, frozen=True):
    kind: str
    path: str
    bytes: int
    last_used: float
    holds: str


def _folders(root: Path, kinds: Sequence[str]) -> list[Path]:
    """The cache's entries. Anything else is skipped, since KLAB_CACHE may name a folder with other files."""
    ours = [
        path
        for path in sorted(root.glob("*/*"))
        if _ENTRY_NAME.fullmatch(path.name)
        and not (path.is_symlink() or path.parent.is_symlink())
        and path.is_dir()
        and ((path / "recipe.json").exists() or path.with_suffix(".lock").exists())
    ]
    known = sorted({path.parent.name for path in ours})
    if unknown := sorted(set(kinds) - set(known)):
        raise InputError(f"{root} has no {', '.join(unknown)}", f"it has {', '.join(known) or 'nothing'}")
    return [path for path in ours if not kinds or path.parent.name in kinds]


def _entries(folders: Sequence[Path]) -> list[Entry]:
    listing = process.output_of(
        ["du", "--summarize", "--block-size=1", "--null", "--files0-from=-"],
        stdin="".join(f"{path}\0" for path in folders),
    )
    sizes = {path: int(size) for size, path in re.findall(r"(\d+)\t([^\0]+)\0", listing)}
    return [Entry(p.parent.name, str(p), sizes[str(p)], p.stat().st_mtime, _holds(p)) for p in folders]


def _holds(folder: Path) -> str:
    if folder.suffix:
        return "an unfinished step"
    return f"Linux {Kernel(folder).release}" if Kernel(folder).image.exists() else ""


def _total(entries: Sequence[Entry]) -> str:
    return decimal(sum(entry.bytes for entry in entries))


def _day(entries: Sequence[Entry]) -> str:
    return date.fromtimestamp(max(entry.last_used for entry in entries)).isoformat()


def _page(root: Path, entries: Sequence[Entry], each: bool) -> Iterator[Block]:
    yield Paragraph(f"{root} holds {_total(entries)}.")
    if each:
        newest_first = sorted(entries, key=lambda entry: -entry.last_used)
        rows = [[f"{e.kind}/{Path(e.path).name}", _total([e]), _day([e]), e.holds] for e in newest_first]
        yield Table(["Entry", "Size", "Last used", "Holds"], rows, numbers=[1])
    elif entries:
        kinds = {kind: list(group) for kind, group in groupby(entries, lambda entry: entry.kind)}
        rows = [[kind, str(len(group)), _total(group), _day(group)] for kind, group in kinds.items()]
        yield Table(["Kind", "Entries", "Size", "Last used"], rows, numbers=[1, 2])


@click.group()
def cache() -> None:
    """Inspect and prune the cache of builds and runs."""


@cache.command(name="list")
@click.argument("kinds", metavar="[KIND]...", nargs=-1)
@format_option()
def list_(kinds: tuple[str, ...], output_format: str) -> None:
    """Show the size of each kind of entry, or each entry of some kinds."""
    root = Cache.default().root
    entries = _entries(_folders(root, kinds))
    print_page(_page(root, entries, each=bool(kinds)), output_format, {"schema": 1, "entries": entries})


@cache.command()
@click.argument("kinds", metavar="[KIND]...", nargs=-1)
@click.option(
    "--unused-for",
    "days",
    type=click.IntRange(0, 100_000),
    default=30,
    show_default=True,
    metavar="DAYS",
    help="0 removes every entry.",
)
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
def prune(kinds: tuple[str, ...], days: int, dry_run: bool) -> None:
    """Remove the entries that no run has used for a while."""
    store = Cache.default()
    with store.alone():
        cutoff = time.time() - days * _DAY_SECONDS
        old = [path for path in _folders(store.root, kinds) if path.stat().st_mtime <= cutoff]
        entries = _entries(old)
        for path in [] if dry_run else sorted(old, key=lambda path: not path.suffix):
            _remove(path)
    click.echo(f"{'Would remove' if dry_run else 'Removed'} {len(entries)} entries, {_total(entries)}")


def _remove(folder: Path) -> None:
    """Renames the entry to .partial first, so that a half-deleted entry is never taken for a whole one."""
    aside = folder.with_suffix(".partial")
    if not aside.exists():
        folder = folder.rename(aside)
    process.output_of(["sh", "-c", 'chmod -R u+w "$0" && rm -r "$0"', folder])
    folder.with_suffix(".lock").unlink(missing_ok=True)
