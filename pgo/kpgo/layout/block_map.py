"""LLVM's map of the basic blocks in each function that an LTO link generated."""

import msgspec


class Block(msgspec.Struct, frozen=True, rename={"id": "ID", "falls_through": "CanFallThrough"}):
    id: int  # the same in every link of the same code, whatever the order of blocks
    offset: int = msgspec.field(name="Offset")
    size: int = msgspec.field(name="Size")
    falls_through: bool


class Part(msgspec.Struct, frozen=True):
    blocks: list[Block] = msgspec.field(name="BB Entries")


class MappedFunction(msgspec.Struct, frozen=True):
    name: str = msgspec.field(name="Name")
    parts: list[Part] = msgspec.field(name="BB Ranges")  # the blocks at NAME, then those at NAME.cold

    @property
    def entry(self) -> int:
        return self.parts[0].blocks[0].id


class _Entry(msgspec.Struct, rename="pascal"):
    function: MappedFunction


class _Listing(msgspec.Struct):
    entries: list[_Entry] = msgspec.field(name="BBAddrMap", default_factory=list)


def parse_block_map(text: bytes) -> list[MappedFunction]:
    """Parses llvm-readelf's --bb-addr-map JSON, which repeats the BBAddrMap key for each section."""
    [listing] = msgspec.json.decode(text.replace(b'],"BBAddrMap":[', b","), type=list[_Listing])
    return [entry.function for entry in listing.entries]
