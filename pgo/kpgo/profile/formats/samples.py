"""Turns addresses into a sample profile, through llvm-profgen, for vmlinux and its modules."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from klab.core import process, progress
from klab.errors import VerdictError
from klab.kernel.built import module_name, unpack_module
from klab.kernel.toolchain import Toolchain
from klab.machines.tracer import Trace
from kpgo.profile.model import Function, Origin, Profile, Training

SAMPLES_NAME = "kernel.afdo"

_MODULE_ADDRESS = 0xFFFFFFFFC0000000


def from_trace(
    trace: Trace, vmlinux: Path, modules: Sequence[Path], bases: Mapping[str, int], llvm: Toolchain
) -> bytes:
    """`bases` tells where each loaded module's code starts, in the trace's addresses."""
    with tempfile.TemporaryDirectory() as folder, progress.step("Converting the trace to a profile"):
        scratch = Path(folder)
        parts = [_convert(trace, vmlinux.absolute(), 0, scratch / "vmlinux.afdo", llvm)]
        for module in modules:
            if (base := bases.get(name := module_name(module))) is not None:
                binary = scratch / name
                code = range(base, base + _link(module, binary, llvm))
                own = Trace(
                    [block for block in trace.blocks if block[0] in code],
                    [edge for edge in trace.edges if edge[0] in code or edge[1] in code],
                )
                if own.blocks:
                    parts.append(
                        _convert(own, binary, _MODULE_ADDRESS - base, scratch / f"{name}.afdo", llvm)
                    )
        return merged([(part, 1) for part in parts], llvm)


def merged(weighted: Iterable[tuple[Path, int]], llvm: Toolchain) -> bytes:
    with tempfile.NamedTemporaryFile() as output:
        merge = [llvm.tool("profdata"), "merge", "--sample", "--extbinary", "-o", output.name]
        process.output_of([*merge, *(f"--weighted-input={weight},{path}" for path, weight in weighted)])
        return Path(output.name).read_bytes()


def _link(module: Path, binary: Path, llvm: Toolchain) -> int:
    """Links a module with the module loader's layout, and returns the size of its code.

    llvm-profgen cannot read a relocatable file.
    """
    unpack_module(module, plain := binary.with_suffix(".ko"))
    with plain.open("rb") as file:
        code = [s for s in ELFFile(file).iter_sections() if s["sh_flags"] & SH_FLAGS.SHF_EXECINSTR]
        size, placed = 0, []
        for section in code:
            if section.name.startswith(".exit"):  # from here on, the layout depends on the config
                break
            if not section.name.startswith(".init"):
                size += -size % (section["sh_addralign"] or 1)
                placed.append(f'"{section.name}" {_MODULE_ADDRESS + size:#x} : {{ *("{section.name}") }}')
                size += section["sh_size"]
    binary.with_suffix(".lds").write_text(f"SECTIONS {{ {' '.join(placed)} }}")
    link = [llvm.linker, "--unresolved-symbols=ignore-all", "--noinhibit-exec", "--entry=0"]
    process.output_of([*link, "-T", binary.with_suffix(".lds"), "-o", binary, plain])
    return size


def _convert(trace: Trace, binary: Path, shift: int, output: Path, llvm: Toolchain) -> Path:
    def table(rows: Iterable[tuple[int, int, int]], arrow: str) -> str:
        # QEMU may translate one block several times.
        totals: Counter[tuple[int, int]] = Counter()
        for source, target, count in rows:
            totals[(source + shift) % 2**64, (target + shift) % 2**64] += count
        lines = [f"{source:x}{arrow}{target:x}:{n}\n" for (source, target), n in sorted(totals.items())]
        return f"{len(lines)}\n{''.join(lines)}"

    listing = output.with_suffix(".txt")
    listing.write_text(table(trace.blocks, "-") + table(trace.edges, "->"))
    profgen = [llvm.tool("profgen"), "--kernel", f"--binary={binary}", "--use-offset=0"]
    process.output_of([*profgen, f"--unsymbolized-profile={listing}", "-o", output])
    return output


def functions_in(data: bytes, llvm: Toolchain) -> list[Function]:
    """Each function's samples, with those of what was inlined into it."""
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(data)
        text = process.output_of([llvm.tool("profdata"), "merge", "--sample", "--text", "-o", "-", file.name])
    heads = re.findall(r"^(\S+):(\d+):\d+$", text, re.MULTILINE)
    return [Function(name, counts=[int(total)]) for name, total in sorted(heads) if int(total)]


def sample_profile(data: bytes, origin: Origin, training: Training, llvm: Toolchain) -> Profile:
    if not (functions := functions_in(data, llvm)):
        raise VerdictError(
            "the profile is empty: no address maps to a source line of the kernel",
            "vmlinux needs its debug information: check for -g0 in KCFLAGS, and that it is not stripped",
        )
    return Profile(method="autofdo", origin=origin, trainings=[training], functions=functions, samples=data)
