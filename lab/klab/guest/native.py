"""Compiles the C that runs in the emulator and in the guest."""

from pathlib import Path

from klab.core import process
from klab.core.cache import Cache
from klab.core.resources import NATIVE


def compiled(cache: Cache, source: Path, flags: list[str]) -> Path:
    def compile_into(folder: Path) -> None:
        command = ["gcc", "-O2", "-Wall", f"-I{NATIVE}", source, *flags, "-o", folder / "program"]
        process.run([str(word) for word in command], folder / "compile.log")

    headers = [*sorted(source.parent.glob("*.h")), *sorted(NATIVE.glob("*.h"))]
    recipe = {"source": source, "headers": headers, "flags": flags}
    return cache.entry("native", recipe, compile_into) / "program"


def protect_host(cache: Cache) -> Path:
    return compiled(cache, NATIVE / "protect-host.c", ["-static"])
