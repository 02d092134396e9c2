"""A profile: what training saw, and where it came from. A change of format needs migration.py."""

import hashlib
import os
from typing import Annotated, Literal

import msgspec

from klab.machines.hardware import Hardware

VERSION = 2

MethodName = Literal["autofdo", "clang", "gcc"]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
# These patterns restrict strings that end up in a compiler's input or, for `source`, in a cache path.
Word = Annotated[str, msgspec.Meta(pattern=r"\A[^\s\x00]+\Z")]
Probe = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9_*?]+\Z")]
RelativePath = Annotated[str, msgspec.Meta(pattern=r"\A(?!/)[^\s\x00;]*\Z")]


class Function(msgspec.Struct, frozen=True, omit_defaults=True):
    name: Word
    # Clang: the file of a static function. GCC: the object, without its suffix.
    source: RelativePath = ""
    checksum: int = 0  # of the control flow
    counts: list[Count] = []  # of branches; with AutoFDO, the samples in all of the function
    calls: list[dict[Word, Count]] = []  # for each indirect call, by the target's key
    values: list[dict[int, Count]] = []  # for each copy or division, by size or divisor
    compiled_in: RelativePath = ""  # Clang only: the file that was compiled
    # GCC only:
    declared_in: str = ""  # empty unless the function is static
    histograms: dict[Literal["interval", "power of two", "average"], list[Count]] = {}
    alignments: list[Count] = []
    first_run: Count = 0

    def __post_init__(self) -> None:
        # Kbuild spells some files as arch/x86/kvm/../../../virt/kvm, and compilers keep the spelling.
        if ".." in self.source and os.path.normpath(self.source).startswith(".."):
            raise ValueError(f"{self.source} is outside the kernel's source")

    @property
    def key(self) -> str:
        return f"{self.source};{self.name}" if self.source else self.name

    @property
    def weight(self) -> int:
        return sum(self.counts)


class Training(msgspec.Struct, frozen=True):
    workload: str
    load: str  # this and `machine` are for people to read
    machine: str
    share: float = 1.0  # of the profile's weight
    tests: list[str] = []
    hardware: Hardware | None = None  # the emulated guest's; None for a real machine or an imported file
    built_in: bool = False  # whether `workload` names one of ours
    load_sha256: str = ""  # empty where it is not known


class Origin(msgspec.Struct, frozen=True, kw_only=True):
    """The kernel that was profiled. What an imported file does not tell is empty."""

    kernel_version: str = ""
    source_sha256: str = ""
    compiler: str = ""
    config_sha256: str = ""
    config: str = ""
    function_count: Count = 0


class Layout(msgspec.Struct, frozen=True):
    """The linker's order of basic blocks and of functions. It fits only code with this fingerprint."""

    traced: str
    fingerprint: str
    clusters: str
    order: str


class Profile(msgspec.Struct, frozen=True, kw_only=True):
    kpgo_profile: int = VERSION
    method: MethodName
    origin: Origin
    trainings: Annotated[list[Training], msgspec.Meta(min_length=1)]
    functions: list[Function]
    samples: bytes = b""  # with AutoFDO, the profile in LLVM's format
    layout: Layout | None = None
    kept_probes: list[Probe] = []  # from --keep-probes; every build with this profile keeps them

    def encoded(self) -> bytes:
        return msgspec.json.encode(self)

    @property
    def digest(self) -> str:
        """The profile's digest without its layout, which only the linker reads."""
        return hashlib.sha256(msgspec.structs.replace(self, layout=None).encoded()).hexdigest()

    @property
    def weight(self) -> int:
        return sum(function.weight for function in self.functions)


class ProfileRecord(msgspec.Struct, frozen=True, kw_only=True):
    """What profile.json and report.json say of a profile."""

    schema: Literal[1] = 1
    method: str
    sha256: str
    kernel_version: str
    config_sha256: str
    compiler: str
    workload: str
    load: str
    functions: int

    @staticmethod
    def of(profile: Profile, sha256: str) -> ProfileRecord:
        return ProfileRecord(
            method=profile.method,
            sha256=sha256,
            kernel_version=profile.origin.kernel_version,
            config_sha256=profile.origin.config_sha256,
            compiler=profile.origin.compiler,
            workload=", ".join(training.workload for training in profile.trainings),
            load="; ".join(training.load for training in profile.trainings),
            functions=len(profile.functions),
        )
