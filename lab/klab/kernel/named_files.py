"""Keys, firmware and other files that a config names, and that end up in the kernel."""

from collections.abc import Set
from pathlib import Path

from klab.errors import InputError
from klab.kernel.config import KernelConfig

_NAMING_OPTIONS = (
    "BOOT_CONFIG_EMBED_FILE",
    "EFI_SBAT_FILE",
    "INITRAMFS_SOURCE",
    "MODULE_SIG_KEY",
    "SYSTEM_BLACKLIST_HASH_LIST",
    "SYSTEM_REVOCATION_KEYS",
    "SYSTEM_TRUSTED_KEYS",
    "UNUSED_KSYMS_WHITELIST",
)
# Without these lists the kernel would trust more than the config intends, so dropping one needs --allow-lost.
_DISTRUST_OPTIONS = ("SYSTEM_REVOCATION_KEYS", "SYSTEM_BLACKLIST_HASH_LIST")

GENERATED_KEY = "certs/signing_key.pem"


def _is_a_file_name(name: str) -> bool:
    return bool(name) and name != GENERATED_KEY and not name.startswith("pkcs11:")


def without_absent_keys(config: KernelConfig, tree: Path, may_lose: Set[str]) -> dict[str, str]:
    """Config changes that drop or replace key files which exist only in a distribution's own tree.

    An absolute path is the user's, and stays.
    """

    def absent(symbol: str) -> bool:
        name = config.string(symbol)
        return _is_a_file_name(name) and not Path(name).is_absolute() and not (tree / name).exists()

    droppable = ["SYSTEM_TRUSTED_KEYS", *(symbol for symbol in _DISTRUST_OPTIONS if symbol in may_lose)]
    changes = dict.fromkeys(filter(absent, droppable), '""')
    return changes | (signing_with(GENERATED_KEY, config) if absent("MODULE_SIG_KEY") else {})


def signing_with(key: str, config: KernelConfig) -> dict[str, str]:
    return {"MODULE_SIG_KEY": f'"{key}"'} | ({"MODULE_SIG_ALL": "y"} if config.enabled("MODULE_SIG") else {})


def named_files(config: KernelConfig, tree: Path) -> dict[str, Path]:
    """Raises now for a missing file, which make would find only minutes later."""
    named = [(symbol, name) for symbol in _NAMING_OPTIONS for name in config.string(symbol).split()]
    firmware = Path(config.string("EXTRA_FIRMWARE_DIR"))
    named += [("EXTRA_FIRMWARE", str(firmware / name)) for name in config.string("EXTRA_FIRMWARE").split()]
    paths = {}
    for symbol, name in named:
        if not _is_a_file_name(name):
            continue
        path = tree / name
        if not path.exists():
            raise InputError(
                f"CONFIG_{symbol} names {name}, and there is no {path}",
                "give that option the absolute path of your own file, or "
                + (
                    f"accept its loss with --allow-lost {symbol}"
                    if symbol in _DISTRUST_OPTIONS
                    else "empty it"
                ),
            )
        paths[name] = path
    return paths
