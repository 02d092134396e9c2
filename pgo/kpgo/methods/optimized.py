"""How a build uses a profile. `kpgo build` and `kpgo package` must give make the very same commands."""

import hashlib
from pathlib import Path

from klab.core.digests import content_digest
from klab.kernel.kbuild import Kbuild, Variant
from kpgo.methods import METHODS, instrumented
from kpgo.methods.wrappers import own_options
from kpgo.profile.formats import gcov, llvm_counts
from kpgo.profile.model import Profile


def compiler_input(kbuild: Kbuild, profile: Profile, size_limit: bool) -> Path:
    """The profile as the compiler reads it."""
    method = METHODS[profile.method]

    def write(folder: Path) -> None:
        method.write_input(profile, kbuild, folder / method.input_name)
        if not size_limit:
            own_options(folder / method.input_name).unlink(missing_ok=True)

    recipe = {
        "profile": profile.digest,
        "compiler": kbuild.toolchain.version,
        "size limit": size_limit,
        "code": [method.write_input, instrumented, gcov, llvm_counts],
    }
    return kbuild.cache.entry("profiles", recipe, write) / method.input_name


def optimized_variant(
    kbuild: Kbuild, method: str, profile: Path, kept_list: Path, trained_lto: bool
) -> Variant:
    variant = METHODS[method].optimized_variant(kbuild, profile)
    variant = variant.setting(KPGO_KEPT=kept_list, KPGO_LTO="trained" if trained_lto else "")
    if "LOCALVERSION" not in kbuild.environment:
        # A release name of its own lets it install beside the stock kernel, and beside an earlier build.
        inputs = hashlib.sha256("".join(map(content_digest, (profile, kept_list))).encode())
        variant = variant.setting(LOCALVERSION=f"-kpgo-{inputs.hexdigest()[:8]}")
    return variant
