"""Findings that a packager has accepted, each with a reason."""

from datetime import date
from pathlib import Path, PurePath
from typing import Annotated, Literal

from msgspec import Meta, Struct

from kadvise.rules.load import RuleSet, read_toml, require_known
from kadvise.rules.model import Text


class Waiver(Struct, forbid_unknown_fields=True):
    rule: str
    reason: Annotated[str, Meta(pattern=r"\S")]
    config: Text | None = None
    expires: date | None = None

    def __post_init__(self) -> None:
        self.rule = self.rule.strip().lower()
        self.reason = " ".join(self.reason.split())

    def covers(self, config_name: str) -> bool:
        return self.config is None or PurePath(config_name).match(self.config)

    @property
    def expired(self) -> bool:
        return self.expires is not None and self.expires < date.today()


class _WaiverFile(Struct, forbid_unknown_fields=True):
    schema: Literal[1] = 1
    waiver: list[Waiver] = []


def read_waivers(path: Path, rules: RuleSet) -> list[Waiver]:
    waivers = read_toml(path, _WaiverFile).waiver
    require_known(f"rule in {path}:", (waiver.rule for waiver in waivers), rules.rules)
    return waivers
