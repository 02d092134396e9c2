"""The baseline, and the kernel that a profile makes of the same source and config."""

import hashlib
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import msgspec

from klab.core import progress
from klab.core.digests import content_digest
from klab.errors import VerdictError
from klab.kernel.built import Kernel, build_kernel
from klab.kernel.config import read_config
from klab.kernel.kbuild import Kbuild, Variant
from klab.kernel.kept_objects import kept_objects
from kpgo.layout.relink import Tracing, build_laid_out
from kpgo.methods import METHODS
from kpgo.methods.lto import with_lto
from kpgo.methods.training import baseline_kernel
from kpgo.methods.wrappers import keeping, noting, own_options, placement_of, with_setting
from kpgo.probes.inlined import keep_unstripped_modules
from kpgo.probes.kept import Kept, kept_functions
from kpgo.profile.model import Function, Profile


@dataclass(frozen=True)
class Build:
    baseline: Kernel
    optimized: Kernel
    profile: Profile
    compiler_input: Path
    matching: list[Function]
    hot_share: float | None
    lto: str
    kbuild: Kbuild
    variant: Variant
    layout_outcome: str
    kept: Kept

    @property
    def match(self) -> float:
        """The share of the profile's weight that fits this source and config."""
        return sum(function.weight for function in self.matching) / self.profile.weight


def profiled_variant(
    kbuild: Kbuild, profile: Profile, kept_list: Path, lto_added: bool, size_limit: bool
) -> tuple[Path, Variant]:
    """The profile as the compiler reads it, and the build that uses it."""
    method = METHODS[profile.method]

    def write_input(folder: Path) -> None:
        method.write_input(profile, kbuild, folder / method.input_name)
        if not size_limit:
            own_options(folder / method.input_name).unlink(missing_ok=True)

    recipe = {
        "profile": profile.digest,
        "tree": str(kbuild.source.tree),
        "compiler": kbuild.compiler,
        "size limit": size_limit,
        "kpgo": version("kpgo"),
    }
    compiler_input = kbuild.cache.entry("profiles", recipe, write_input) / method.input_name
    variant = keeping(method.optimized_variant(kbuild, compiler_input), kept_list)
    variant = replace(variant, variables={**variant.variables, "PAHOLE": "kpgo-pahole"})
    if lto_added:
        variant = with_setting(variant, "KPGO_LTO", "trained")
    # It installs beside the stock kernel, and beside the last one.
    if "LOCALVERSION" not in kbuild.environment:
        inputs = hashlib.sha256("".join(map(content_digest, (compiler_input, kept_list))).encode())
        variant = with_setting(variant, "LOCALVERSION", f"-kpgo-{inputs.hexdigest()[:8]}")
    return compiler_input, variant


def optimize(
    kbuild: Kbuild,
    config: Path,
    profile: Profile,
    tracing: Tracing,
    lto: str | None = None,
    size_limit: bool = True,
) -> Build:
    method = METHODS[profile.method]
    optimized_config, outcome = with_lto(kbuild, config, lto or method.default_lto)
    progress.note(f"LTO: {outcome}")
    baseline = baseline_kernel(method, kbuild, config)
    kept = kept_functions(baseline, profile.kept_probes, kbuild.cache)
    lto_added = optimized_config != config
    compiler_input, variant = profiled_variant(kbuild, profile, kept.list_file, lto_added, size_limit)
    with kept_objects(kbuild, optimized_config) as objects:
        reusing = objects.used_by(kbuild)
        labelled = noting(noting(variant, keep_unstripped_modules), objects.label)
        if method.takes_layout and read_config(optimized_config).enabled("LTO_CLANG_FULL"):
            first, optimized, layout = build_laid_out(
                reusing, optimized_config, labelled, profile.layout, tracing, baseline
            )
            skipped = tracing.skipped
        else:
            first = optimized = build_kernel(reusing, optimized_config, "the optimized kernel", labelled)
            layout, skipped = None, "it needs --method clang and full LTO"
    layout_outcome = f"from a trace of {layout.traced}" if layout else f"skipped: {skipped}"
    progress.note(f"Layout: {layout_outcome}")
    if not (matching := method.matching(profile, baseline, optimized)):
        raise VerdictError("no function of the profile matches this source and config", "train again")
    return Build(
        baseline=baseline,
        optimized=optimized,
        profile=msgspec.structs.replace(profile, layout=layout),
        compiler_input=compiler_input,
        matching=matching,
        # A layout hides the compiler's marks, and a stored one fits only code that has had this check.
        hot_share=None if layout and first == optimized else hot_share(first, matching),
        lto=outcome,
        variant=variant,
        kbuild=kbuild,
        layout_outcome=layout_outcome,
        kept=kept,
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
