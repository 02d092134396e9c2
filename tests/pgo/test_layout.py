import random
import subprocess
from collections import Counter
from itertools import pairwise

import pytest
from msgspec.structs import replace

from klab.core.cache import Cache
from klab.core.digests import value_digest
from klab.guest.workload import load_job
from klab.kernel.config import format_config, parse_config
from klab.kernel.symbols import Symbol, parse_symbols
from klab.machines.emulator import Emulator
from klab.machines.hardware import Hardware
from klab.machines.tracer import Trace
from kpgo.layout import flow
from kpgo.layout.block_map import Block, MappedFunction, Part, parse_block_map
from kpgo.layout.chains import chain_order
from kpgo.layout.tracing import tracing_like
from kpgo.profile.model import Training


@pytest.mark.parametrize("seed", range(50))
def test_every_node_is_placed_once_and_the_heaviest_transfer_needs_no_jump(seed):
    rng = random.Random(seed)
    counts = {node: rng.randrange(1000) for node in range(rng.randrange(3, 30))}
    transfers = {tuple(rng.choices(range(35), k=2)): rng.randrange(1000) for _ in range(60)} | {(2, 1): 1000}
    order = chain_order(counts, transfers, first=0)
    assert sorted(order) == list(counts)
    assert order[0] == 0
    assert (2, 1) in pairwise(order)


def mapped(name, *parts):
    """Each block is its id, and is 16 bytes long."""
    return MappedFunction(
        name, [Part([Block(id, 16 * n, 16, True) for n, id in enumerate(p)]) for p in parts]
    )


# The compiler took block 3 of `serve` for cold, and block 1 for hot.
FUNCTIONS = [mapped("helper", [0]), mapped("serve", [0, 1, 2], [3]), mapped("twin", [0])]
STARTS = [("helper", 0x100), ("serve", 0x200), ("serve.cold", 0x300), ("twin", 0x400), ("twin", 0x500)]
BLOCKS = flow.placed_blocks(FUNCTIONS, [Symbol(name, start, start + 0x100) for name, start in STARTS])
# One call in 1,000 falls through all three blocks. The others go by block 3, which calls `helper`.
TRACE = Trace(
    blocks=[
        (0x200, 0x20A, 1000),
        (0x210, 0x22F, 1),
        (0x300, 0x302, 999),
        (0x100, 0x10F, 999),
        (0x307, 0x30B, 999),
        (0x220, 0x22F, 999),
    ],
    edges=[(0x20A, 0x300, 999), (0x302, 0x100, 999), (0x10F, 0x307, 999), (0x30B, 0x220, 999)],
)


def test_a_trace_gives_each_block_its_count_with_what_fell_through():
    found, ids = flow.flow_of(TRACE, BLOCKS), [placed.block.id for placed in BLOCKS]
    assert [(placed.function, found.counts[n]) for n, placed in enumerate(BLOCKS)] == [
        ("helper", 999),
        *(("serve", count) for count in (1000, 1, 1000, 999)),
    ]
    transfers = {(ids[a], ids[b]): count for (a, b), count in found.transfers.items()}
    assert transfers == {(0, 3): 999, (3, 2): 999, (0, 1): 1, (1, 2): 1}
    assert found.calls == {("serve", "helper"): 999}


def test_the_hot_path_comes_out_straight_and_a_callee_follows_its_caller(tmp_path):
    flow.write_layout(BLOCKS, flow.flow_of(TRACE, BLOCKS), tmp_path)
    assert (tmp_path / "clusters").read_text() == "v1\nf helper\nc 0\nf serve\nc 0 3 2\n"
    assert (tmp_path / "order").read_text() == "serve\nhelper\n"


def test_a_function_that_seldom_ran_is_placed_but_not_rearranged(tmp_path):
    flow.write_layout(BLOCKS, flow.Flow(Counter({0: 990, 1: 10})), tmp_path)
    assert (tmp_path / "clusters").read_text() == "v1\nf helper\nc 0\n"
    assert (tmp_path / "order").read_text() == "helper\nserve\n"


def test_workloads_count_by_their_shares_and_not_their_lengths():
    short, long = flow.Flow(Counter({0: 100})), flow.Flow(Counter({1: 99_900}))
    assert flow.mixed([(short, 0.75), (long, 0.25)]).counts == {0: 75_000, 1: 25_000}


def test_only_a_training_that_can_be_repeated_is_traced(tmp_path, bbr_workload):
    emulator, own = Emulator(Cache(tmp_path)), load_job(str(bbr_workload), "training")
    plain = Training("lebench", "", "", 0.25, ["poll"], Hardware(), built_in=True)

    def traced(*trainings, config="CONFIG_64BIT=y", given=()):
        trials = tracing_like(trainings, given, emulator, parse_config(config, "config")).trials
        return [(trial.name, trial.job.workload.tests, trial.weight) for trial in trials]

    assert traced(plain, replace(plain, tests=["select"])) == [("lebench", ["poll", "select"], 0.5)]
    disk = Hardware(disk=True)
    for other in {"hardware": disk}, {"hardware": None}, {"built_in": False}, {"workload": "mine"}:
        assert traced(plain, replace(plain, **other)) == []
    drivers = format_config(dict.fromkeys(disk.options(), "m"))
    assert traced(replace(plain, hardware=disk), config=drivers) == [("lebench+virtio", ["poll"], 0.25)]

    on_own = replace(plain, workload="bbr", tests=[], built_in=False, load_sha256=value_digest(own.load))
    assert traced(on_own, given=[own]) == [("bbr", [], 0.25)]
    assert traced(on_own, given=[load_job(str(bbr_workload), "validation")]) == traced(on_own) == []


NEVER_TAKEN = "if (divisor == 1) { keep(copy + 1); keep(copy + 2); keep(copy + 3); }"


class Linked:
    """The toy under the config's own full LTO, linked as Kbuild links vmlinux."""

    def __init__(self, toy):
        self.toy, self.objects = toy, toy.folder / "optimized"
        self.variant = toy.variant(toy.train()[0])
        toy.compile(self.objects, self.variant, "-flto")
        (self.objects / "arch/x86/kernel").mkdir(parents=True)
        (self.objects / "arch/x86/kernel/vmlinux.lds").write_text(
            "SECTIONS { .text : { *(.text .text.fixup) } }"
        )
        (self.objects / ".config").write_text("CONFIG_LTO_CLANG_FULL=y\n")

    def link(self, **settings):
        """The messages, and the code symbols in address order."""
        script = f"""$AR cDPrST vmlinux.a kernel/work.o
            {self.variant.variables["LD"]} -r -o vmlinux.o --whole-archive vmlinux.a
            {self.variant.variables["LD"]} --script=./arch/x86/kernel/vmlinux.lds --defsym keep=0 -e0 \
                --defsym memcpy=0 -o vmlinux vmlinux.o
            nm vmlinux"""
        env = self.toy.environment(self.variant) | {name: str(value) for name, value in settings.items()}
        ran = subprocess.run(["sh", "-ec", script], cwd=self.objects, env=env, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        return ran.stderr, parse_symbols(ran.stdout)


def test_a_config_with_live_patching_gets_a_layout_without_cold_parts(make_toy, tmp_path):
    def cold_parts(linked, **settings):
        return [symbol.name for symbol in linked.link(**settings)[1] if symbol.name.endswith(".cold")]

    toy = make_toy("clang")
    toy.source.write_text(toy.source.read_text().replace("keep(copy);", f"keep(copy); {NEVER_TAKEN}"))
    linked = Linked(toy)
    assert cold_parts(linked) == ["serve.cold"]
    (linked.objects / "include/config").mkdir(parents=True)
    (linked.objects / "include/config/LIVEPATCH").touch()
    assert not cold_parts(linked)

    functions = parse_block_map((linked.objects / ".kpgo-blocks").read_bytes())
    blocks = flow.placed_blocks(functions, linked.link()[1])
    [entry] = [placed for placed in blocks if placed.function == "at_boot" and placed.is_entry]
    flow.write_layout(
        blocks, flow.flow_of(Trace([(entry.start, entry.start, 5)], []), blocks), tmp_path, False
    )
    (tmp_path / "fingerprint").write_text((linked.objects / ".kpgo-fingerprint").read_text())
    assert not cold_parts(linked, KPGO_LAYOUT=tmp_path)
    assert linked.link(KPGO_LAYOUT=tmp_path)[1][0].name == "at_boot"


def test_the_linker_takes_a_layout_until_the_code_changes(make_toy, tmp_path):
    linked = Linked(make_toy("clang"))
    _, symbols = linked.link()
    assert b".llvm_bb_addr_map" not in subprocess.check_output(["readelf", "-SW", linked.objects / "vmlinux"])
    blocks = flow.placed_blocks(parse_block_map((linked.objects / ".kpgo-blocks").read_bytes()), symbols)
    [entry] = [placed for placed in blocks if placed.function == "at_boot" and placed.is_entry]
    only_at_boot = Trace([(entry.start, entry.start, 5)], [])
    flow.write_layout(blocks, flow.flow_of(only_at_boot, blocks), tmp_path)
    (tmp_path / "fingerprint").write_text((linked.objects / ".kpgo-fingerprint").read_text())

    def follows_layout(symbols):
        return symbols[0].name == "at_boot", "at_boot.cold" in {symbol.name for symbol in symbols}

    assert follows_layout(symbols) == (False, False)
    messages, symbols = linked.link(KPGO_LAYOUT=tmp_path)
    assert (messages, follows_layout(symbols)) == ("", (True, True))

    with (linked.objects / ".config").open("a") as config:
        config.write(
            'CONFIG_LOCALVERSION="-mine"\nCONFIG_MODULE_SIG_KEY="mine.pem"\nCONFIG_RUSTC_VERSION=1\n'
        )
    messages, symbols = linked.link(KPGO_LAYOUT=tmp_path, KCFLAGS="-fdebug-prefix-map=/build/=")
    assert (messages, follows_layout(symbols)) == ("", (True, True))
    assert "the layout is dropped" in linked.link(KPGO_LAYOUT=tmp_path, KCFLAGS="-O3")[0]
    size_limit = linked.toy.folder / "kernel.profdata.options"
    size_limit.write_text("-mllvm -profile-summary-hot-count=1000\n")
    assert "the layout is dropped" in linked.link(KPGO_LAYOUT=tmp_path)[0]
    size_limit.unlink()

    source = linked.toy.source
    source.write_text(source.read_text().replace("keep(0);", "if (rounds & 1) keep(0);"))
    linked.toy.compile(linked.objects, linked.variant, "-flto")
    messages, symbols = linked.link(KPGO_LAYOUT=tmp_path)
    assert "the layout is dropped" in messages
    assert follows_layout(symbols) == (False, False)
