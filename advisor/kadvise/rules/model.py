"""The shape of a rule file. docs/rule-format.md says what each field means."""

import re
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from kadvise.rules.conditions import ALWAYS, Condition, require_pattern

Tradeoff = Literal["none", "feature", "hardening", "mitigation"]
Severity = Literal["high", "medium", "low", "negligible"]
Stage = Literal["runtime", "boot", "rebuild", "advice"]
Kind = Literal["sysctl", "write", "boot", "config", "advice"]
Basis = Literal["published", "modelled", "timed", "counted", "emulated"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
_STAGE_OF_KIND: dict[Kind, Stage] = {
    "sysctl": "runtime",
    "write": "runtime",
    "boot": "boot",
    "config": "rebuild",
    "advice": "advice",
}

# Text is written into comments of fragments and scripts, so a line break would escape from the comment.
Text = Annotated[str, Meta(pattern=r"\A[^\x00-\x1f\x7f-\x9f\u2028\u2029]+\Z")]
Id = Annotated[str, Meta(pattern=r"\A[a-z0-9][a-z0-9._-]*\Z")]
Symbol = Annotated[str, Meta(pattern=r"\A(?!CONFIG_)[A-Za-z0-9_]+\Z")]
SymbolValue = Annotated[str, Meta(pattern=r'\A([ymn]|-?\d+|0x[0-9a-fA-F]+|"[^"\x00-\x1f]*")\Z')]
SysctlName = Annotated[str, Meta(pattern=r"\A\w[\w./-]*\Z")]
KernelPath = Annotated[str, Meta(pattern=r"\A/(sys|proc)(/(?!\.\.)[\w.*:-]+)+\Z")]
Url = Annotated[str, Meta(pattern=r"\Ahttps?://[^\s<>]+\Z")]
Sources = Annotated[list[Text], Meta(min_length=1)]

_TREE_SOURCE = re.compile(r"linux-(\d[\w.-]*):([\w./+-]+)")


class _Table(Struct, forbid_unknown_fields=True):
    pass


class Citation(_Table):
    title: Text
    url: Url | None = None


def tree_source(reference: str) -> Citation | None:
    """The source that "linux-6.12:mm/Kconfig" stands for."""
    if not (match := _TREE_SOURCE.fullmatch(reference)):
        return None
    version, path = match.groups()
    return Citation(
        title=f"Linux {version}, {path}", url=f"https://github.com/torvalds/linux/blob/v{version}/{path}"
    )


class Operation(_Table):
    title: Text
    syscalls: list[Text] = []
    counter: Literal["syscalls", "page_faults", "context_switches"] | None = None
    outside_kernel: bool = False

    def __post_init__(self) -> None:
        if self.syscalls and self.counter:
            raise ValueError("an operation has `syscalls` or a `counter`, not both")


class Parameter(_Table):
    """One way in which kernels parse a boot parameter."""

    when: Condition = ALWAYS
    type: Literal["words", "flag", "bool", "integer", "text"] = "words"
    values: list[Text] = []
    adds: list[Text] = []
    spelled: dict[Text, Text] = {}
    also: dict[str, Text] = {}
    bare: str | None = None
    split: Text | None = None
    searched: bool = False
    takes_more: bool = False

    def __post_init__(self) -> None:
        if (self.type == "words") != bool(self.values or self.adds):
            raise ValueError("a parameter has `values` or `adds`, or else a `type`")
        if unlisted := self.spelled.keys() - {*self.values, *self.adds}:
            raise ValueError(f"{min(unlisted)!r} is `spelled`, but is in neither `values` nor `adds`")
        for pattern in (*self.spelled.values(), *self.also.values()):
            require_pattern(pattern)


class Dependency(_Table):
    """What Kconfig says of one symbol."""

    needs: Condition = ALWAYS
    selected_by: Condition | None = None


class CpuPreset(_Table):
    title: Text
    arch: Text
    also: list[Text] = []
    vendor: Text | None = None
    family: int | None = None
    models: list[int] = []
    shown_by: list[Text] = []


class Figure(_Table):
    text: Text
    source: Text


class Cost(_Table):
    per: Id
    ns: tuple[float, float]
    basis: Basis
    derivation: Text
    source: Text
    per_audit_rule: bool = False
    when: Condition = ALWAYS

    def __post_init__(self) -> None:
        if not 0 <= self.ns[0] <= self.ns[1] < float("inf"):
            raise ValueError("`ns` is [low, high], and neither is negative")


class Case(_Table):
    when: Condition
    note: Text
    severity: Severity | None = None


class Reliance(_Table):
    when: Condition
    because: Text


class Remedy(_Table):
    sysctl: dict[SysctlName, Text] = {}
    write: dict[KernelPath, Text] = {}
    boot: Text | None = None
    config: dict[Symbol, SymbolValue] = {}
    advice: Text | None = None
    note: Text | None = None
    tradeoff: Tradeoff | None = None
    gives_up: Text | None = None
    partial: bool = False
    worth: Id | None = None
    brings: list[Id] = []
    takes: list[Id] = []
    when: Condition = ALWAYS

    def __post_init__(self) -> None:
        if sum(bool(getattr(self, kind)) for kind in _STAGE_OF_KIND) != 1:
            raise ValueError("a remedy has exactly one of `sysctl`, `write`, `boot`, `config` and `advice`")
        if self.worth and not self.partial:
            raise ValueError("only a `partial` remedy is `worth` another rule's cost")

    @property
    def kind(self) -> Kind:
        return next(kind for kind in _STAGE_OF_KIND if getattr(self, kind))

    @property
    def stage(self) -> Stage:
        return _STAGE_OF_KIND[self.kind]


class Rule(_Table, kw_only=True):
    id: Id
    title: Text
    category: Id
    summary: Text
    severity: Severity
    tradeoff: Tradeoff
    gives_up: Text | None = None
    sources: Sources
    slows: list[Id] = []
    depends_on: Text | None = None
    emulator_lacks: Text | None = None
    functions: list[Text] = []
    proof: list[Text] | None = None
    user_functions: list[Text] = []
    part_of: list[Id] = []
    subsystem: bool = False

    applies: Condition = ALWAYS
    built: Condition = ALWAYS
    active: Condition = ALWAYS
    observed: Condition | None = None
    affects: Condition | None = None

    figure: list[Figure] = []
    cost: list[Cost] = []
    case: list[Case] = []
    need: list[Reliance] = []
    remedy: Annotated[list[Remedy], Meta(min_length=1)]

    def __post_init__(self) -> None:
        if self.applies is self.built is self.active is ALWAYS and not self.observed:
            raise ValueError("a rule needs `applies`, `built`, `active` or `observed`")
        if self.tradeoff != "none" and not self.gives_up:
            raise ValueError("a rule with a trade-off says what it `gives_up`")
        for remedy in self.remedy:
            if remedy.tradeoff not in (None, "none", self.tradeoff) and not remedy.gives_up:
                raise ValueError("a remedy with a trade-off of its own says what it `gives_up`")
        stages = [get_args(Stage).index(remedy.stage) for remedy in self.remedy if not remedy.advice]
        if stages != sorted(stages):
            raise ValueError("remedies go cheapest first: run time, then boot line, then rebuild")

    @property
    def conditions(self) -> list[Condition]:
        parts: list[Cost | Case | Reliance | Remedy] = [*self.cost, *self.case, *self.need, *self.remedy]
        return [*self.state_conditions, *(part.when for part in parts)]

    @property
    def state_conditions(self) -> list[Condition]:
        return [*filter(None, [self.applies, self.built, self.active, self.observed, self.affects])]

    @property
    def references(self) -> list[str]:
        """Every source that the rule cites, once each."""
        cited: list[Figure | Cost] = [*self.figure, *self.cost]
        return list(dict.fromkeys([*self.sources, *(item.source for item in cited)]))

    def terms(self, remedy: Remedy) -> tuple[Tradeoff, str | None]:
        """A remedy's class of trade-off, and what it gives up."""
        tradeoff = remedy.tradeoff or self.tradeoff
        return tradeoff, remedy.gives_up or (self.gives_up if tradeoff == self.tradeoff else None)


class Emulated(_Table):
    """Costs from the emulator, in modelled cycles, by rule and operation."""

    gigahertz: Annotated[float, Meta(gt=0)]
    source: Text
    cycles: dict[Id, dict[Id, Annotated[int, Meta(ge=0)]]]
    when: Condition = ALWAYS

    def costs(self, rule: str) -> list[Cost]:
        return [
            Cost(
                per=operation,
                ns=(cycles / self.gigahertz, cycles / self.gigahertz),
                basis="emulated",
                derivation=f"{cycles:,} modelled cycles at {self.gigahertz:g} GHz",
                source=self.source,
                when=self.when,
            )
            for operation, cycles in self.cycles.get(rule, {}).items()
        ]


class RuleFile(_Table):
    schema: Literal[1]
    aliases: dict[Symbol, list[Symbol]] = {}
    define: dict[Annotated[str, Meta(pattern=r"\A[a-z][a-z0-9_]*\Z")], Condition] = {}
    parameters: dict[Annotated[str, Meta(pattern=r"\A[\w.-]+\Z")], Parameter | list[Parameter]] = {}
    kconfig: dict[Symbol, Dependency] = {}
    cpus: dict[Id, CpuPreset] = {}
    traits: dict[Id, Text] = {}
    operations: dict[Id, Operation] = {}
    sources: dict[Id, Citation] = {}
    rule: list[Rule] = []
    emulated: Emulated | None = None
