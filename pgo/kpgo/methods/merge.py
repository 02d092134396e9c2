"""Merges several profiles, each scaled to the weight that it was given."""

from collections.abc import Sequence

from msgspec.structs import replace

from klab.core import progress
from klab.errors import InputError
from kpgo.methods import METHODS
from kpgo.profile.compilers import require_same_compiler
from kpgo.profile.model import Profile


def merge(weighted: Sequence[tuple[str, Profile, float]]) -> Profile:
    """`weighted` holds (name, profile, weight). How long each training ran makes no difference."""
    first_name, first, _ = next((entry for entry in weighted if entry[1].origin.compiler), weighted[0])
    if len(weighted) == 1:
        return first
    for name, profile, _ in weighted:
        if profile.method != first.method:
            raise InputError(f"{name} is for --method {profile.method}, and {first_name} for {first.method}")
        require_same_compiler(name, profile.origin.compiler, first.origin.compiler)
    if len(versions := {profile.origin.kernel_version for _, profile, _ in weighted} - {""}) > 1:
        progress.note(
            f"These are profiles of Linux {' and '.join(sorted(versions))}; the result names only one"
        )
    weights, counts = sum(weight for _, _, weight in weighted), sum(p.weight for _, p, _ in weighted)
    shares = [(profile, weight / weights) for _, profile, weight in weighted]
    functions, samples = METHODS[first.method].add_up([(p, share * counts / p.weight) for p, share in shares])
    trainings = [replace(t, share=t.share * share) for profile, share in shares for t in profile.trainings]
    probes = sorted({probe for _, profile, _ in weighted for probe in profile.kept_probes})
    return replace(
        first, trainings=trainings, functions=functions, samples=samples, layout=None, kept_probes=probes
    )
