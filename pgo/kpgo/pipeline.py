"""The baseline, and the kernel that a profile makes of the same source and config."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from klab import progress
from klab.errors import VerdictError
from klab.kbuild import Kbuild
from klab.kernel import Kernel, build_kernel
from kpgo.lto import with_lto
from kpgo.methods import METHODS
from kpgo.profile import Function, Profile
from kpgo.training import training_kernel
from kpgo.wrappers import placement_of


@dataclass(frozen=True)
class Build:
    baseline: Kernel
    optimized: Kernel
    profile: Profile
    compiler_input: Path
    matching: list[Function]
    hot_share: float
    lto: str

    @property
    def match(self) -> float:
        """The share of the profile's weight that fits this source and config."""
        return sum(function.weight for function in self.matching) / self.profile.weight


def optimize(kbuild: Kbuild, config: Path, profile: Profile, lto: str | None = None) -> Build:
    method = METHODS[profile.method]
    optimized_config, outcome = with_lto(kbuild, config, lto or method.default_lto)
    progress.note(f"LTO: {outcome}")
    if method.instrumented:
        baseline = build_kernel(kbuild, config, "the baseline")
    else:
        baseline = training_kernel(method, kbuild, config)

    def write_input(folder: Path) -> None:
        method.write_input(profile, kbuild, folder / method.input_name)

    recipe = {
        "profile": profile.digest,
        "tree": str(kbuild.source.tree),
        "compiler": kbuild.compiler,
        "kpgo": version("kpgo"),
    }
    compiler_input = kbuild.cache.entry("profiles", recipe, write_input) / method.input_name
    variant = method.optimized_variant(kbuild, compiler_input)
    optimized = build_kernel(kbuild, optimized_config, "the optimized kernel", variant)
    if not (matching := method.matching(profile, baseline, optimized)):
        raise VerdictError("no function of the profile matches this source and config", "train again")
    return Build(
        baseline, optimized, profile, compiler_input, matching, hot_share(optimized, matching), outcome
    )


def hot_share(optimized: Kernel, functions: list[Function]) -> float:
    """Proof that the compiler used the profile: nothing else makes it put these functions in .text.hot."""
    placement = placement_of(optimized)
    hot = sum(function.weight for function in functions if function.name in placement.hot)
    # The copy that inlining leaves of a hot function is cold, or has a cold part, and tells nothing.
    untouched = placement.ordinary - placement.hot - placement.aside
    share = hot / (hot + sum(function.weight for function in functions if function.name in untouched) or 1)
    if share <= 0.5:
        raise VerdictError(
            f"the compiler did not use the profile: it marked {share:.0%} of its weight as hot",
            f"check KCFLAGS for a -fno-profile flag; the log is {optimized.log}",
        )
    return share
