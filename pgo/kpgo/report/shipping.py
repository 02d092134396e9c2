"""What a packager must know of a kernel before shipping it."""

from klab.core.digests import folder_digests, value_digest
from klab.kernel.config import KernelConfig
from klab.kernel.kbuild import Kbuild
from klab.kernel.named_files import GENERATED_KEY, named_files


def inputs_digest(kbuild: Kbuild, config: KernelConfig) -> str:
    named = named_files(config, kbuild.source.tree)
    digests = {name: folder_digests(path) if path.is_dir() else path for name, path in named.items()}
    return value_digest([kbuild.source.identity, digests])


def generates_key(config: KernelConfig) -> bool:
    return config.string("MODULE_SIG_KEY") == GENERATED_KEY


def secure_boot(config: KernelConfig) -> str:
    if not config.enabled("EFI_STUB"):
        return "does not boot: the config has no EFI stub, which a signature needs"
    image = "does not boot until you sign the image with a key that the machine trusts"
    if not config.enabled("MODULES"):
        return image
    if not config.enabled("MODULE_SIG_ALL"):
        return f"{image}; its modules are not signed"
    key = "a key that was thrown away" if generates_key(config) else "your key"
    return f"{image}; its modules are signed with {key}"


def obstacles_to_reproducing(config: KernelConfig) -> list[str]:
    """Why another build of the same source, config and profile would have other bits."""
    causes = {
        "it holds the certificate of a new signing key; give --signing-key": generates_key(config),
        "RANDSTRUCT draws a new seed": config.enabled("RANDSTRUCT"),
        "the latent entropy plugin draws new values": config.enabled("GCC_PLUGIN_LATENT_ENTROPY"),
        "ThinLTO names symbols after the source's folder": config.enabled("LTO_CLANG_THIN"),
    }
    return [cause for cause, applies in causes.items() if applies]
