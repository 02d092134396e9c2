"""An optimized kernel that awaits validation, with what it was made from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from klab.kernel.built import Kernel
from klab.kernel.kbuild import Kbuild, Variant
from kpgo.probes.kept import Kept
from kpgo.profile.model import Function, Profile


@dataclass(frozen=True)
class Candidate:
    kbuild: Kbuild
    baseline: Kernel
    optimized: Kernel
    variant: Variant
    profile: Profile  # with the layout that `optimized` has
    compiler_input: Path
    kept: Kept
    matching: Sequence[Function]  # the profile's functions that fit this source and config
    hot_share: float | None  # None where a stored layout was applied

    @property
    def match(self) -> float:
        return sum(function.weight for function in self.matching) / self.profile.weight
