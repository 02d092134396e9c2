"""Tells a command's file arguments apart: configs and recordings, profiles, and descriptions of a system."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from kadvise.evidence.stored import looks_stored
from klab.core.textfile import text_start
from klab.errors import InputError
lazy from kadvise.evidence.profiles import is_profile
lazy from kadvise.evidence.sosreport import is_sosreport
lazy from kadvise.evidence.system import read_system

_SETTING = re.compile(r"^\W{0,8}CONFIG_\w+(?: ?=| is not set)", re.MULTILINE | re.IGNORECASE)


@dataclass
class Inputs:
    configs: list[Path] = field(default_factory=list)
    profiles: list[Path] = field(default_factory=list)
    systems: list[Path] = field(default_factory=list)


def sort_inputs(paths: Iterable[Path]) -> Inputs:
    """What is not recognised counts as a config, whose reader then says what is wrong with it."""
    inputs = Inputs()
    for path in paths:
        if _is_config(path):
            inputs.configs.append(path)
        elif is_sosreport(path):
            inputs.systems.append(path)
        elif is_profile(path):
            inputs.profiles.append(path)
        else:
            (inputs.systems if _describes_system(path) else inputs.configs).append(path)
    return inputs


def _is_config(path: Path) -> bool:
    if not path.is_file():
        return not path.is_dir()  # a pipe can be read only once, so it cannot be looked into
    start = text_start(path)
    return looks_stored(start) or ("\0" not in start and _SETTING.search(start) is not None)


def _describes_system(path: Path) -> bool:
    try:
        read_system(path)
    except InputError:
        return False
    return True
