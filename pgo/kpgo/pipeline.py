"""The baseline, and the kernel that a profile makes of the same source and config."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from klab import progress
from klab.config import read_config
from klab.errors import VerdictError
from klab.kbuild import Kbuild, Variant
from klab.kernel import Kernel, build_kernel
from kpgo.lto import with_lto
from kpgo.methods import METHODS
from kpgo.profile import Function, Profile
from kpgo.relink import Tracing, build_laid_out
from kpgo.training import training_kernel
from kpgo.wrappers import placement_of, with_setting


@dataclass(frozen=True)
class Build:
    baseline: Kernel
    optimized: Kernel
    profile: Profile
    compiler_input: Path
    matching: list[Function]
    hot_share: float
    lto: str
    kbuild: Kbuild
    variant: Variant
    layout: Path | None
    layout_outcome: str

    @property
    def match(self) -> float:
        """The share of the profile's weight that fits this source and config."""
        return sum(function.weight for function in self.matching) / self.profile.weight


def optimize(
    kbuild: Kbuild, config: Path, profile: Profile, tracing: Tracing, lto: str | None = None
) -> Build:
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
    if optimized_config != config:
        variant = with_setting(variant, "KPGO_LTO", "trained")
    possible = method.takes_layout and read_config(optimized_config).enabled("LTO_CLANG_FULL")
    if possible and tracing.jobs:
        first, optimized, layout = build_laid_out(kbuild, optimized_config, variant, tracing)
        layout_outcome = f"from a trace of {', '.join(job.name for job, _ in tracing.jobs)}"
    else:
        layout_outcome = f"skipped: {tracing.skipped if possible else 'it needs --method clang and full LTO'}"
        progress.note(f"Layout: {layout_outcome}")
        first = optimized = build_kernel(kbuild, optimized_config, "the optimized kernel", variant)
        layout = None
    if not (matching := method.matching(profile, baseline, optimized)):
        raise VerdictError("no function of the profile matches this source and config", "train again")
    return Build(
        baseline=baseline,
        optimized=optimized,
        profile=profile,
        compiler_input=compiler_input,
        matching=matching,
        hot_share=hot_share(first, matching),  # a layout marks functions as hot by itself
        lto=outcome,
        variant=variant,
        kbuild=kbuild,
        layout=layout,
        layout_outcome=layout_outcome,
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
