"""Turns the options that were asked for into a whole config, and accounts for every difference."""

import re
import shlex
import shutil
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

import msgspec

from klab.core import progress
from klab.core.resources import CONFIGS
from klab.core.versions import Version
from klab.errors import InputError
from klab.kernel.arch import arch_of
from klab.kernel.config import KernelConfig, format_config, read_config
from klab.kernel.kbuild import Kbuild
from klab.kernel.kconfig_index import KconfigIndex, kconfig_index
from klab.kernel.named_files import without_absent_keys
from klab.kernel.quirks import OPTION_NAMES, SUCCESSORS
from klab.kernel.toolchain import Toolchain, rust_needs
from klab.kernel.unmet import unmet_dependencies

Options = Mapping[str, str]

SERVER_CONFIG = CONFIGS / "server.config"
GUEST_CONFIG = CONFIGS / "guest.config"

# Security options, and Rust. Others may vanish with a new compiler or release, but losing these needs
# --allow-lost.
_GUARDED = re.compile(
    r"(?!\w+_DISABLE$)"  # a way to turn a defence off, such as SECURITY_SELINUX_DISABLE
    r"(?:GCC_PLUGIN_|RANDSTRUCT_|KSTACK_ERASE|MITIGATION_|HARDEN|SECURITY_|RANDOMIZE_|CFI|RUST$)"
)

# These tell a defconfig from a fragment. They are off by default, so a defconfig names one of each group,
# while a fragment leaves them to its base.
_ESSENTIALS = {
    "a root file system": "BLK_DEV_INITRD ROOT_NFS EXT2_FS EXT4_FS XFS_FS BTRFS_FS F2FS_FS EROFS_FS SQUASHFS",
    "tmpfs": "TMPFS DEVTMPFS",
    "networking": "NET EXPERT",  # a kernel without NET must have been cut down under EXPERT
}

# Kconfig probes these tools for their versions, and drops an option whose tool is missing.
_PROBED_TOOLS = ("pahole", "rustc", "bindgen", "ld", "as")


class Cause(StrEnum):
    """In the order in which they are shown. Reports store the texts."""

    LOST = "lost: a dependency is not met"
    ABSENT_KEY = "the key that the config names is not in this source"
    REPLACED = "replaced in this source"
    RENAMED = "renamed in this source"
    UNKNOWN = "not in this source"
    SELECTED = "turned on by another option"
    GUEST = "added so that the guest can run"
    COMPILER = "changed by the compiler"
    DERIVED = "derived by Kconfig"


class Change(msgspec.Struct, frozen=True):
    symbol: str
    asked: str | None
    got: str
    cause: Cause
    lost: bool = False  # the user could choose it, did, and does not get it
    needs: str = ""  # the dependencies of a lost option that are not met

    @property
    def reason(self) -> str:
        if not self.needs:
            return self.cause
        return f"needs {self.needs}" if self.cause == Cause.LOST else f"{self.cause}: needs {self.needs}"

    @property
    def values(self) -> str:
        return f"CONFIG_{self.symbol}: {self.asked or 'unset'} -> {self.got}"

    def __str__(self) -> str:
        return f"{self.values} ({self.reason})"


def _losses_first(changes: Iterable[Change]) -> list[Change]:
    return sorted(
        changes, key=lambda change: (not change.lost, list(Cause).index(change.cause), change.symbol)
    )


@dataclass(frozen=True)
class Configured:
    path: Path
    changes: list[Change]


def require_whole(config: KernelConfig) -> None:
    """Rejects a fragment, which Kconfig would complete with bare defaults: no LSM, modules or file system."""
    if config.cut_short:
        raise InputError(f"{config.name} is cut short: it lacks the end of a config", "give the whole file")
    lacking = [what for what, symbols in _ESSENTIALS.items() if not any(map(config.enabled, symbols.split()))]
    if lacking and not config.complete:
        raise InputError(
            f"{config.name} is a fragment, not a whole config: it does not turn on {', nor '.join(lacking)}",
            "merge it into your config with "
            f"`scripts/kconfig/merge_config.sh -m YOUR.config {shlex.quote(config.name)}`, and give the "
            "resulting .config; or lay it over the kernel's own with --base defconfig or --base tinyconfig",
        )


def resolve(kbuild: Kbuild, options: Options, base: str | None = None) -> Path:
    """The config that olddefconfig makes of the options, laid over the make target `base`."""
    beneath = read_config(_run_kconfig(kbuild, base, "")).values if base else {}
    # Kconfig takes the member of a choice that is set last, so `options` must come after the base's values.
    kept = {symbol: value for symbol, value in beneath.items() if symbol not in options}
    return _run_kconfig(kbuild, "olddefconfig", format_config({**kept, **options}))


def with_changes(kbuild: Kbuild, config: KernelConfig, changes: Options) -> Path:
    kept = {symbol: value for symbol, value in config.values.items() if symbol not in changes}
    return resolve(kbuild, {**kept, **changes})


def minimal(kbuild: Kbuild, config: KernelConfig) -> dict[str, str]:
    """The options that differ from their defaults."""
    return read_config(
        _run_kconfig(kbuild, "savedefconfig", format_config(config.values), "defconfig")
    ).values


def symbol_names(given: Iterable[str]) -> frozenset[str]:
    return frozenset(symbol.upper().removeprefix("CONFIG_") for symbol in given)


def _run_kconfig(kbuild: Kbuild, target: str, given: str, product: str = ".config") -> Path:
    def run(folder: Path) -> None:
        # The object folder is shared, because compiling Kconfig's own program takes longer than running it.
        workspace = kbuild.cache.workspace("objects", {**kbuild.recipe(), "for": "Kconfig", "tree": tree})
        with workspace as objects, progress.step(f"Configuring ({target})"):
            (objects / ".config").write_text(given)
            kbuild.make(objects, [target], folder / "configure.log")
            (objects / product).rename(folder / "config")

    tree = str(kbuild.source.tree)
    probed = [*_PROBED_TOOLS, kbuild.toolchain.linker]
    recipe = {
        **kbuild.recipe(),
        "target": target,
        "given": given,
        "tools": [Path(tool) for tool in map(shutil.which, probed) if tool],
        "rust": [need.locate() for need in rust_needs()] if "CONFIG_RUST=y" in given else [],
    }
    return kbuild.cache.entry("configs", recipe, run) / "config"


def differences(asked: Options, got: Options) -> dict[str, str]:
    """The symbols of `asked` whose value in `got` differs, with that value."""
    return {
        symbol: got.get(symbol, "n")
        for symbol, value in asked.items()
        if got.get(symbol, "n") != value and (symbol in got or value not in ("", '""'))
    }


def differing_symbols(one: Options, other: Options) -> set[str]:
    return {*differences(one, other), *differences(other, one)}


def configure(
    kbuild: Kbuild,
    config: KernelConfig,
    base: str | None = None,
    may_lose: frozenset[str] = frozenset(),
    also_needed: Iterable[str] = (),
) -> Configured:
    """A bootable config with all that was asked for. Losing an option outside `may_lose` is an error."""
    index = kconfig_index(kbuild)
    arch_of(replace(config, arch=config.arch or _likely_arch(config, index)))
    if not base or config.cut_short:
        require_whole(config)
    renamed = _renamed_options(config, index)
    # A fragment is meant for any release. A whole config that names such an option has lost it.
    replaced = _replaced_options(config, kbuild.source.version) if base else {}
    new_names = renamed | replaced
    keyless = without_absent_keys(config, kbuild.source.tree, may_lose)
    asked = {new_names.get(symbol, symbol): value for symbol, value in config.values.items()} | keyless
    alone = read_config(resolve(kbuild, asked, base)).values
    guest = read_config(GUEST_CONFIG).values
    needed = {symbol: value for symbol, value in guest.items() if value != "n" or symbol not in alone}
    needed |= {symbol: "m" if alone.get(symbol) == "m" else "y" for symbol in also_needed}
    added = {symbol: value for symbol, value in needed.items() if alone.get(symbol) != value}
    path = resolve(kbuild, {**asked, **added}, base)
    got = read_config(path).values
    if unmet := differences(needed, got):
        raise InputError(
            f"{config.name} rules out options that the guest needs: {', '.join(f'CONFIG_{s}' for s in unmet)}"
        )
    changes = [Change(old, "y", f"CONFIG_{new}", Cause.RENAMED) for old, new in renamed.items()]
    changes += [Change(old, "y", f"CONFIG_{new}", Cause.REPLACED) for old, new in replaced.items()]
    changes += [
        Change(symbol, config.values.get(symbol), value, Cause.ABSENT_KEY)
        for symbol, value in keyless.items()
        if config.values.get(symbol) != value
    ]
    for_guest = differences({symbol: alone.get(symbol, "n") for symbol in {**got, **alone}}, got)
    changes += [Change(symbol, asked.get(symbol), value, Cause.GUEST) for symbol, value in for_guest.items()]
    if changed := {
        symbol: value for symbol, value in differences(asked, got).items() if symbol not in for_guest
    }:
        with_gcc = read_config(resolve(replace(kbuild, toolchain=Toolchain("gcc")), asked, base)).values
        changes += [
            Change(symbol, asked[symbol], value, _cause(symbol, asked[symbol], value, with_gcc, index))
            for symbol, value in changed.items()
        ]
    changes = _losses_first(_with_losses_marked(changes, kbuild, path, index))
    if refused := [change for change in changes if _needs_consent(change) and change.symbol not in may_lose]:
        hint = "use the --source that the config was made for, or accept each loss with --allow-lost SYMBOL"
        if any("RUST_IS_AVAILABLE" in change.needs for change in refused):
            hint = f"`make rustavailable` in the source says what Rust lacks; or {hint}"
        lines = "".join(f"\n  {change}" for change in refused)
        raise InputError(f"options of {config.name} did not survive olddefconfig:{lines}", hint)
    return Configured(path, changes)


def _with_losses_marked(
    changes: list[Change], kbuild: Kbuild, built: Path, index: KconfigIndex
) -> list[Change]:
    def is_loss(change: Change) -> bool:
        turned_off = change.asked in ("y", "m") and change.got == "n"
        by_compiler = turned_off and change.cause == Cause.COMPILER and change.symbol in index.settable
        return by_compiler or _needs_consent(change)

    wanted = {c.symbol: c.asked or "y" for c in changes if is_loss(c) and c.symbol in index.settable}
    needs = unmet_dependencies(kbuild, built, wanted) if wanted else {}
    return [
        msgspec.structs.replace(c, lost=True, needs=needs.get(c.symbol, "")) if is_loss(c) else c
        for c in changes
    ]


def _likely_arch(config: KernelConfig, index: KconfigIndex) -> str | None:
    """Guesses a defconfig's architecture from its arch-specific symbols. It takes two or more to decide."""
    votes = Counter(arch for symbol, arch in index.foreign.items() if config.enabled(symbol))
    return next((arch for arch, count in votes.most_common(1) if count > 1), None)


def _renamed_options(config: KernelConfig, index: KconfigIndex) -> dict[str, str]:
    """The options that are on, and that this source has under another name."""
    unknown = [symbol for symbol in config.values if config.enabled(symbol) and symbol not in index.defined]
    return {old: new for old in unknown for new in OPTION_NAMES.get(old, ()) if new in index.settable}


def _replaced_options(config: KernelConfig, linux: Version) -> dict[str, str]:
    return {old: new for old, (new, since) in SUCCESSORS.items() if config.enabled(old) and linux in since}


def _cause(symbol: str, asked: str, got: str, with_gcc: Options, index: KconfigIndex) -> Cause:
    if symbol not in index.defined:
        return Cause.UNKNOWN
    if with_gcc.get(symbol, "n") != got:
        return Cause.COMPILER
    if symbol not in index.settable:
        return Cause.DERIVED
    return Cause.SELECTED if got == "y" or asked == "n" else Cause.LOST


def _needs_consent(change: Change) -> bool:
    guarded = (change.asked, change.got) == ("y", "n") and _GUARDED.match(change.symbol) is not None
    return change.cause == Cause.LOST or (guarded and change.cause != Cause.DERIVED)
