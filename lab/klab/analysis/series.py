"""The changes that lead from one kernel to another: options and boot arguments, or commits."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from klab.core import process
from klab.core.redact import masked_option, masked_setting, masked_word
from klab.errors import InputError, StepError, as_input_error
from klab.guest.subject import Subject
from klab.kernel.builder import Builder
from klab.kernel.built import Kernel
from klab.kernel.config import KernelConfig, read_config
from klab.kernel.configure import differences, differing_symbols, minimal, resolve
from klab.kernel.source import Source, version_of


class Series(ABC):
    @abstractmethod
    def changes(self) -> Sequence[str]: ...

    @abstractmethod
    def after(self, steps: int) -> Subject:
        """Builds the subject that has the first `steps` changes applied."""

    def describe(self, start: int, end: int) -> list[str]:
        return list(self.changes()[start:end])

    def inside(self, step: int) -> Series | None:
        """The series that this step consists of, such as a merge's commits. None if it cannot be split."""
        return None


def _toggled(setup: Subject, target: Subject, kind: str, name: str) -> Subject:
    if kind == "boot":
        return replace(setup, boot=(*setup.boot, name) if name in target.boot else _without(setup.boot, name))
    if kind == "setting":
        settings = {path: value for path, value in setup.settings.items() if path != name}
        return replace(
            setup, settings=settings | ({name: target.settings[name]} if name in target.settings else {})
        )
    return replace(setup, audit_rules=target.audit_rules)


def _without(words: Sequence[str], unwanted: str) -> tuple[str, ...]:
    return tuple(word for word in words if word != unwanted)


def _setting_of(setup: Subject, path: str) -> str:
    return masked_setting(path, setup.settings[path]) if path in setup.settings else "default"


def _option_change(symbol: str, before: KernelConfig, after: KernelConfig) -> str:
    old, new = (masked_option(symbol, config.values.get(symbol, "n")) for config in (before, after))
    return f"CONFIG_{symbol}: {old} -> {new}"


@dataclass(frozen=True)
class Differences(Series):
    """Boot arguments and settings come first, since they need no build."""

    builder: Builder
    setups: tuple[Subject, Subject]
    configs: tuple[KernelConfig, KernelConfig] | None  # None where both setups have the same kernel

    @cached_property
    def _setup_changes(self) -> list[tuple[str, str, str]]:
        before, after = self.setups
        changes = [("boot", w, f"boot without {masked_word(w)}") for w in before.boot if w not in after.boot]
        changes += [("boot", w, f"boot with {masked_word(w)}") for w in after.boot if w not in before.boot]
        changes += [
            ("setting", path, f"{path}: {_setting_of(before, path)} -> {_setting_of(after, path)}")
            for path in {**before.settings, **after.settings}
            if before.settings.get(path) != after.settings.get(path)
        ]
        return changes + [("audit", "", "the audit rules")] * (before.audit_rules != after.audit_rules)

    @cached_property
    def _minimal(self) -> list[dict[str, str]]:
        """Both configs as savedefconfig writes them, so an option and those that follow it are one step."""
        return [minimal(self.builder.kbuild(config), config) for config in self.configs or ()]

    @cached_property
    def _symbols(self) -> list[str]:
        if not self.configs:
            return []
        before, after = self._minimal
        # Kconfig's own order puts an option before the options that depend on it.
        order = dict.fromkeys([*self.configs[1].values, *self.configs[0].values])
        changed = differing_symbols(self.configs[0].values, self.configs[1].values)
        return [symbol for symbol in order if before.get(symbol) != after.get(symbol) and symbol in changed]

    def changes(self) -> list[str]:
        options = [_option_change(symbol, *self.configs) for symbol in self._symbols] if self.configs else []
        return [*(text for _, _, text in self._setup_changes), *options]

    def after(self, steps: int) -> Subject:
        setup = self.setups[0]
        for kind, name, _ in self._setup_changes[:steps]:
            setup = _toggled(setup, self.setups[1], kind, name)
        name = f"{steps} of {len(self.changes())} changes"
        return replace(setup, name=name, kernel=self._kernel(steps, name))

    def _config(self, steps: int) -> KernelConfig | None:
        taken = self._symbols[: max(0, steps - len(self._setup_changes))]
        if not self.configs or not taken or taken == self._symbols:
            return self.configs and self.configs[bool(taken)]
        before, after = self._minimal
        # B may turn off an option that is hidden in A. Enabling its parent must not turn that option on.
        options = {symbol: value for symbol, value in after.items() if symbol not in self._symbols}
        options |= {symbol: value for symbol, value in before.items() if symbol not in taken}
        options |= {symbol: after[symbol] for symbol in taken if symbol in after}
        return read_config(resolve(self.builder.kbuild(self.configs[0]), options))

    def _kernel(self, steps: int, name: str) -> Kernel | None:
        config = self._config(steps)
        return self.builder.build(config, name) if config else self.setups[0].kernel

    def describe(self, start: int, end: int) -> list[str]:
        """The changes between two steps, and the options that Kconfig changed along with them."""
        lines = super().describe(start, end)
        before, after = self._config(start), self._config(end)
        if before and after:
            changed = {**differences(after.values, before.values), **differences(before.values, after.values)}
            named = {line.partition(":")[0] for line in lines}
            lines += [
                f"with it {_option_change(s, before, after)}" for s in changed if f"CONFIG_{s}" not in named
            ]
        return lines


def git(repository: Path, *arguments: str) -> list[str]:
    """The lines that the command prints."""
    return process.output_of(["git", "-C", repository, *arguments]).strip().splitlines()


@dataclass(frozen=True)
class Commits(Series):
    """Commits along first parents. If a merge is the cause, the commits that it merged are searched next."""

    builder: Builder
    checkout: Path  # a clone of our own: the user's work tree and branches are never touched
    config: KernelConfig
    setup: Subject
    commits: Sequence[str]  # the first is the good one

    def changes(self) -> Sequence[str]:
        return self.commits[1:]

    def describe(self, start: int, end: int) -> list[str]:
        return git(self.checkout, "log", "--no-walk=unsorted", "--format=%h %s", *self.changes()[start:end])

    def after(self, steps: int) -> Subject:
        commit = self.commits[steps]
        git(self.checkout, "checkout", "--quiet", "--force", "--detach", commit)
        source = Source(self.checkout, commit, version_of(self.checkout, self.checkout))
        # Options come and go between commits, so this runs olddefconfig without checking for lost ones.
        kbuild = self.builder.kbuild(self.config, source)
        config = read_config(resolve(kbuild, self.config.values))
        return replace(self.setup, name=commit[:12], kernel=self.builder.build(config, commit[:12], source))

    def inside(self, step: int) -> Commits | None:
        parents = git(self.checkout, "rev-parse", f"{self.commits[step]}^@")
        merged = git(self.checkout, "rev-list", "--first-parent", "--reverse", f"{parents[0]}..{parents[-1]}")
        fork = git(self.checkout, "rev-parse", f"{merged[0]}^@")[:1] if merged else []
        return replace(self, commits=[*fork, *merged]) if fork else None


def commits_between(repository: Path, good: str, bad: str) -> list[str]:
    with as_input_error(f"{good} and {bad} must be commits of {repository}. ", StepError):
        ends = [
            git(repository, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")[0]
            for name in (good, bad)
        ]
    between = git(repository, "rev-list", "--first-parent", "--reverse", "--ancestry-path", "..".join(ends))
    if not between:
        raise InputError(
            f"{bad} does not descend from {good} along first parents", "give the good commit first"
        )
    return [ends[0], *between]
