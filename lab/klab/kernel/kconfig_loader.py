"""Loads a kernel tree with kconfiglib, and adds the Kconfig features that came after Linux 5.6."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

import kconfiglib
from kconfiglib import AND, EQUAL, NOT, OR

from klab.core.tools import Need, how_to_get
from klab.core.versions import dotted, tree_version
from klab.errors import InputError
from klab.kernel import quirks
from klab.kernel.config import KernelConfig
from klab.kernel.toolchain import Toolchain

TRANSITIONAL = "(transitional)"

# Architecture: its folder under arch/, and its GNU triple.
_TARGETS = {
    "x86_64": ("x86", "x86_64-linux-gnu"),
    "i386": ("x86", "x86_64-linux-gnu"),
    "arm64": ("arm64", "aarch64-linux-gnu"),
    "arm": ("arm", "arm-linux-gnueabi"),
    "riscv": ("riscv", "riscv64-linux-gnu"),
    "powerpc": ("powerpc", "powerpc64le-linux-gnu"),
    "s390": ("s390", "s390x-linux-gnu"),
    "loongarch": ("loongarch", "loongarch64-linux-gnu"),
}


class Kconfig(kconfiglib.Kconfig):  # type: ignore[misc]
    given: Mapping[str, str]  # the config's values, in the order of their lines

    def _tokenize(self, line: str) -> Any:
        keyword = line.partition("#")[0].strip()
        if keyword == "modules":  # kconfiglib gives MODULES this role by its name
            line = "\n"
        elif keyword == "transitional":  # a prompt makes a symbol take its value from the config
            line = f'prompt "{TRANSITIONAL}"\n'
        return super()._tokenize(line)

    def _expect_expr_and_eol(self) -> Any:
        if self._tokens[0] is not kconfiglib._T_DEPENDS:
            return super()._expect_expr_and_eol()
        dependency, condition = self._parse_expr(True), self._parse_cond()
        return dependency if condition is self.y else (OR, dependency, self._equals(condition, self.n))

    def _equals(self, expression: Any, constant: Any) -> Any:
        """`expression = constant` for y or n, where kconfiglib can compare only symbols."""
        if not isinstance(expression, tuple):
            return (EQUAL, expression, constant)
        operator, *operands = expression
        if operator == NOT:
            return self._equals(operands[0], self.y if constant is self.n else self.n)
        if operator in (AND, OR):
            joined = AND if (operator == AND) == (constant is self.y) else OR
            return (joined, *(self._equals(operand, constant) for operand in operands))
        return expression if constant is self.y else (NOT, expression)


class _Choice(kconfiglib.Choice):  # type: ignore[misc]
    """Since Linux 6.11, a choice avoids members that the config turns off."""

    __slots__ = ()

    def _selection(self) -> Any:
        given = self.kconfig.given
        visible = [symbol for symbol in self.syms if symbol.visibility]
        if self.tri_value != 2 or not visible:
            return None
        chosen = [symbol for symbol in visible if given.get(symbol.name) == "y"]
        unset = [s for s in (self._selection_from_defaults(), *visible) if s and s.name not in given]
        if len(chosen) == 1 or (unset and not chosen):
            return (chosen or unset)[0]
        order = list(given)
        in_order = sorted(chosen or visible, key=lambda symbol: order.index(symbol.name))
        return in_order[-1 if chosen else 0]


def load_kconfig(source: Path, config: KernelConfig, arch: str) -> Kconfig:
    """Runs the tree's compiler probes, in a temporary folder because they write where they run."""
    if not (version := tree_version(source)):
        raise InputError(
            f"{source} is not a kernel source tree", "unpack the source, and name its top folder"
        )
    if arch not in _TARGETS or not (source / "arch" / _TARGETS[arch][0]).is_dir():
        raise InputError(f"{source} has no architecture {arch}")
    variables = _tool_variables(config, _TARGETS[arch][1]) | {
        "ARCH": arch,
        "SRCARCH": _TARGETS[arch][0],
        "KERNELVERSION": dotted(version),
        "srctree": "source",  # the probes do not quote it, so the real path stays out of them
        "PAHOLE": "pahole",
        "PAHOLE_VERSION": str(_number(config, "PAHOLE_VERSION")),  # newer trees take it from make
        "PYTHON3": "python3",
        "RUSTC": "rustc",
        "BINDGEN": "bindgen",
        "LC_ALL": "C",
    }
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "source").symlink_to(source.resolve())
        with chdir(scratch), _environment(variables):
            try:
                kconfig = Kconfig("Kconfig", warn=False)
            except (kconfiglib.KconfigError, OSError) as error:
                raise InputError(f"cannot load the Kconfig files of {source}: {error}".strip()) from error
    if version in quirks.WEAK_IMPLY:
        _weaken_imply(kconfig)
    if version in quirks.CHOICES_AVOID_UNSET_MEMBERS:
        for choice in kconfig.unique_choices:
            choice.__class__ = _Choice
    return kconfig


def _weaken_imply(kconfig: Kconfig) -> None:
    """Since Linux 5.7, `imply` only raises the default, and no longer turns m into y."""
    for symbol in kconfig.unique_defined_syms:
        if (implied := symbol.weak_rev_dep) is not kconfig.n:
            raised = [((OR, value, implied), condition) for value, condition in symbol.defaults]
            symbol.defaults = [*raised, (implied, symbol.direct_dep)]
            symbol.weak_rev_dep = kconfig.n


def _tool_variables(config: KernelConfig, triple: str) -> dict[str, str]:
    """As Kbuild would set them, for the installed compiler that is nearest to the config's own."""
    gcc_release, clang_release = (_number(config, f"{name}_VERSION") // 10000 for name in ("GCC", "CLANG"))
    gcc = Toolchain.nearest("gcc", gcc_release, "" if triple.startswith(os.uname().machine) else f"{triple}-")
    clang = Toolchain.nearest("clang", clang_release)
    if not (toolchain := (clang or gcc) if config.enabled("CC_IS_CLANG") else (gcc or clang)):
        llvm = [Need(name, name) for name in ("clang", "lld", "llvm")]
        raise InputError(f"Kconfig needs a compiler for {triple}", how_to_get(llvm))
    uses_gnu_ld = toolchain.is_clang and config.enabled("LD_IS_BFD") and shutil.which(f"{triple}-ld")
    clang_flags = (
        f"--target={triple} -fintegrated-as -Werror=unknown-warning-option -Werror=option-ignored "
        "-Werror=ignored-optimization-argument -Werror=unused-command-line-argument"
    )
    return {name.upper(): toolchain.tool(name) for name in ("ar", "nm", "objcopy")} | {
        "CC": toolchain.compiler,
        "LD": f"{triple}-ld" if uses_gnu_ld else toolchain.linker,
        "CLANG_FLAGS": clang_flags if toolchain.is_clang else "",
        "CC_VERSION_TEXT": toolchain.version,
    }


def _number(config: KernelConfig, symbol: str) -> int:
    value = config.values.get(symbol, "")
    return int(value) if value.isdecimal() and len(value) < 9 else 0


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Replaces the environment for a block, so that kconfiglib's macros do not see the user's variables."""
    saved = dict(os.environ)
    os.environ.clear()
    os.environ.update({name: saved[name] for name in ("PATH", "HOME", "LD_LIBRARY_PATH") if name in saved})
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(saved)
