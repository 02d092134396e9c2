"""What the pipeline asks of a method."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from klab.kernel.built import Kernel
from klab.kernel.kbuild import Kbuild, Variant
from klab.machines.base import Run
from kpgo.methods.trials import Trial
from kpgo.profile.model import Function, MethodName, Origin, Profile


class Method(ABC):
    name: ClassVar[MethodName]
    # Whether the training kernel has counters. If it has none, it also serves as the baseline.
    instrumented: ClassVar[bool]
    default_lto: ClassVar[str]
    input_name: ClassVar[str]  # the file name of the profile in the compiler's own format
    takes_layout: ClassVar[bool] = False

    @abstractmethod
    def training_variant(self, kbuild: Kbuild) -> Variant: ...

    @abstractmethod
    def train(self, kernel: Kernel, trial: Trial, origin: Origin) -> tuple[Profile, Run]:
        """The profile of one run, and that run, which was traced."""

    @abstractmethod
    def add_up(self, scaled: Sequence[tuple[Profile, float]]) -> tuple[list[Function], bytes]:
        """The functions and samples of several profiles, each multiplied by its factor."""

    @abstractmethod
    def write_input(self, profile: Profile, kbuild: Kbuild, path: Path) -> None:
        """Writes the profile to `path` in the format of the compiler of `kbuild`."""

    @abstractmethod
    def optimized_variant(self, kbuild: Kbuild, compiler_input: Path) -> Variant: ...

    @abstractmethod
    def matching(self, profile: Profile, baseline: Kernel, optimized: Kernel) -> list[Function]:
        """The profile's functions that fit the source that was built."""
