"""Which of an option's dependencies keeps it out of a config."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import kconfiglib
from kconfiglib import AND, STR_TO_TRI, expr_str, expr_value, split_expr

from klab.core import progress
from klab.errors import InputError
from klab.kernel.config import KernelConfig, read_config
from klab.kernel.kbuild import Kbuild
from klab.kernel.kconfig_loader import load_kconfig


def unmet_dependencies(kbuild: Kbuild, resolved: Path, wanted: Mapping[str, str]) -> dict[str, str]:
    """For each option, what its wanted value needs and `resolved` lacks. Empty where it lacks nothing."""

    def find(_: Path) -> dict[str, str]:
        config = read_config(resolved)
        with progress.step("Finding the dependencies of lost options"):
            kconfig = load_kconfig(kbuild.source.tree, config, kbuild.arch.name)
        _pin_values(kconfig, config)
        return {
            name: _in_words(unmet_terms(kconfig.syms[name], STR_TO_TRI.get(value, 1)))
            for name, value in wanted.items()
            if name in kconfig.syms
        }

    recipe = {**kbuild.recipe(), "config": resolved, "wanted": wanted}
    try:
        return kbuild.cache.value("kconfig-dependencies", recipe, find, dict[str, str])
    except InputError as error:  # Kbuild may read a source that kconfiglib cannot, and the build can go on
        progress.note(f"The lost options' dependencies are unknown: {error}")
        return {}


def unmet_terms(item: Any, level: int) -> list[Any]:
    """The conditions on a symbol's or a choice's prompt that are below `level`: 1 for m, 2 for y."""
    needed = 1 if item.orig_type == kconfiglib.BOOL else level  # m is enough for a bool to be y
    prompts = [split_expr(node.prompt[1], AND) for node in item.nodes if node.prompt]
    unmet = [[term for term in terms if expr_value(term) < needed] for terms in prompts]
    return [
        # A member depends on its choice, whose own prompt holds the conditions.
        condition
        for term in min(unmet, key=len, default=[])
        for condition in (unmet_terms(term, 1) if isinstance(term, kconfiglib.Choice) else [term])
    ]


def _pin_values(kconfig: Any, config: KernelConfig) -> None:
    """Makes kconfiglib use the values that Kbuild found, since its own probes may find other tools."""
    for symbol in kconfig.unique_defined_syms:
        if symbol.orig_type in (kconfiglib.BOOL, kconfiglib.TRISTATE):
            symbol._cached_str_val = config.values.get(symbol.name, "n")
            symbol._cached_tri_val = STR_TO_TRI[symbol._cached_str_val]
        else:
            symbol._cached_str_val = config.string(symbol.name) or config.values.get(symbol.name, "").strip(
                '"'
            )


def _in_words(terms: list[Any]) -> str:
    def spelled(term: Any) -> str:
        if isinstance(term, tuple):
            return f"({expr_str(term)})" if term[0] == kconfiglib.OR else str(expr_str(term))
        # A probe such as $(cc-option,...) has become the constant n by now.
        return "a feature that the toolchain lacks" if term.is_constant else f"{term.name}=y"

    return " and ".join(dict.fromkeys(map(spelled, terms)))
