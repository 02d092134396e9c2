"""Links with a map of the basic blocks, traces that kernel, and gives the next link a layout."""

import gzip
from collections.abc import Iterator, Sequence
from pathlib import Path

from klab.core.cache import Cache
from klab.kernel.built import Kernel
from klab.kernel.kbuild import Variant
from klab.kernel.symbols import code_symbols
from klab.machines import tracer
from kpgo.layout import block_map, chains, flow
from kpgo.methods.reach import traced
from kpgo.methods.trials import Trial, names_of
from kpgo.profile.model import Layout

_BLOCKS, _FINGERPRINT = "blocks.json.gz", "fingerprint"


def block_map_of(objects: Path, tree: Path) -> Iterator[tuple[str, bytes]]:
    """Stores the basic-block map, which clang-link.sh writes only if it had no layout that fits the code."""
    if (blocks := objects / ".kpgo-blocks").exists():
        yield _BLOCKS, gzip.compress(blocks.read_bytes(), 1)
        yield _FINGERPRINT, (objects / ".kpgo-fingerprint").read_bytes()


def awaits_layout(kernel: Kernel) -> bool:
    return (kernel.folder / _BLOCKS).exists()


def layout_folder(layout: Layout, cache: Cache) -> Path:
    files = {flow.CLUSTERS: layout.clusters, flow.ORDER: layout.order, _FINGERPRINT: layout.fingerprint}
    return cache.texts("layouts", {f"layout/{name}": text for name, text in files.items()}) / "layout"


def with_layout(variant: Variant, layout: Layout | None, cache: Cache) -> Variant:
    return variant.setting(KPGO_LAYOUT=layout_folder(layout, cache)) if layout else variant


def trace_layout(mapped: Kernel, trials: Sequence[Trial], cache: Cache) -> Layout:
    runs = [run.folder for run in traced(mapped, "the optimized kernel", trials)]
    shares = [trial.weight for trial in trials]

    def write(folder: Path) -> None:
        functions = block_map.parse_block_map(gzip.decompress((mapped.folder / _BLOCKS).read_bytes()))
        blocks = flow.placed_blocks(functions, code_symbols(mapped))
        flows = [flow.flow_of(tracer.read(run, tracer.Trace), blocks) for run in runs]
        mixed = flow.mixed(list(zip(flows, shares, strict=True)))
        # splitting.sh says why live patching rules cold parts out.
        flow.write_layout(blocks, mixed, folder, may_split=not mapped.config().enabled("LIVEPATCH"))

    recipe = {"kernel": mapped.digest, "traces": runs, "shares": shares, "code": [flow, chains, block_map]}
    folder = cache.entry("layouts", recipe, write)
    return Layout(
        traced=names_of(trials),
        fingerprint=(mapped.folder / _FINGERPRINT).read_text(),
        clusters=(folder / flow.CLUSTERS).read_text(),
        order=(folder / flow.ORDER).read_text(),
    )
