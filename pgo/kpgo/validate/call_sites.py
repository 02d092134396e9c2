"""What the callers of kept functions do in the machine code: the arguments they pass, the results they use.

Each finding rests on the straight code around a call. What that does not settle counts neither way.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Literal, NamedTuple

# The argument registers in System V order, each with its sub-registers.
_ARGUMENTS = [
    re.compile(rf"%(?:{names})\b")
    for names in ("[re]?dil?", "[re]?sil?", "[re]?dx|d[lh]", "[re]?cx|c[lh]", "r8[dwb]?", "r9[dwb]?")
]
_RESULT = re.compile(r"%(?:[re]?ax|a[lh])\b")
_PLAIN_WRITE = re.compile(r"(?:mov\w*|lea) +(.*),(%\w+)|xor +(%\w+),\3")
# Instructions without implicit register operands.
_EXPLICIT = re.compile(
    r"(?:lock )?(?:mov(?!s[bwlq]? )|lea|add|sub|and|or|xor|cmp(?!xchg|s)|test|inc|dec|neg|not"
    r"|s[ah][lr]|ro[lr]|set|cmov|bt|bswap|push|pop|j(?!mp))"
)
_TARGET = re.compile(r"^(?:call|j\w+) (\w+)$", re.MULTILINE)
_LEAVES = re.compile(r"^(?:ret|j\w+ +[\w*])", re.MULTILINE)
_WITHOUT_EFFECT = re.compile(
    r"(?:(?:endbr64|nop.*|int3|ret|xchg +%ax,%ax|call __fentry__|jmp __x86_return_thunk|j\w+ \."
    r"|(?:cmp|test)\w* .*|(?:mov|lea|xor|or|and|add|sub|set|push|pop)\w* .*%\w+)\n)*"
)


class Site(NamedTuple):
    caller: str
    passed: frozenset[int]  # arguments that are loaded for this call
    missing: frozenset[int]  # arguments whose registers an earlier call clobbered, and nothing reloaded
    result: Literal["tested", "ignored", "unknown"]


@dataclass(frozen=True)
class Calls:
    sites: Mapping[str, Sequence[Site]]  # by the kept function that they call
    callees: Mapping[str, Set[str]]  # for every function, the functions that it calls or jumps to
    without_effect: Set[str]  # kept functions that only return a value, whose calls a compiler could drop


def calls_in(bodies: Mapping[str, str], kept: Set[str], conventional: Set[str]) -> Calls:
    """`conventional` names the functions that are known to use and clobber registers as the ABI says."""
    clobbering = {f"call {name}" for name in conventional & bodies.keys() if _LEAVES.search(bodies[name])}
    callees = {name: set(_TARGET.findall(body)) for name, body in bodies.items()}
    sites = defaultdict(list)
    for caller, body in bodies.items():
        code = body.splitlines() if callees[caller] & kept else []
        for place, instruction in enumerate(code):
            mnemonic, _, callee = instruction.partition(" ")
            if callee in kept and mnemonic in ("call", "jmp"):
                following = code[place + 1 : place + 30] if mnemonic == "call" else []
                passed, missing = _arguments(code[max(place - 30, 0) : place], following, clobbering)
                sites[callee].append(Site(caller, passed, missing, _result(following, clobbering)))
    return Calls(sites, callees, {n for n in kept & bodies.keys() if _WITHOUT_EFFECT.fullmatch(bodies[n])})


def _overwrites(instruction: str, register: re.Pattern[str]) -> bool:
    write = _PLAIN_WRITE.fullmatch(instruction)
    return bool(write and register.fullmatch(write[2] or write[3]) and not register.search(write[1] or ""))


def _next_use(following: Sequence[str], register: re.Pattern[str]) -> str:
    """The first instruction that names the register, or that may use it implicitly, such as a call."""
    for instruction in following:
        if instruction.startswith("j") or not _EXPLICIT.match(instruction) or register.search(instruction):
            return instruction
    return ""


def _result(following: Sequence[str], clobbering: Set[str]) -> Literal["tested", "ignored", "unknown"]:
    use = _next_use(following, _RESULT)
    if use.startswith(("test", "cmp")) and _RESULT.search(use):
        return "tested"
    return "ignored" if use in clobbering or _overwrites(use, _RESULT) else "unknown"


def _arguments(
    preceding: Sequence[str], following: Sequence[str], clobbering: Set[str]
) -> tuple[frozenset[int], frozenset[int]]:
    unnamed, passed, only_for_this_call = set(range(len(_ARGUMENTS))), set[int](), True
    for instruction in reversed(preceding):
        if instruction in clobbering:
            return frozenset(passed), frozenset(unnamed)
        if not _EXPLICIT.match(instruction):
            break
        only_for_this_call &= not instruction.startswith("j")
        for number in [n for n in unnamed if _ARGUMENTS[n].search(instruction)]:
            unnamed.remove(number)
            # GCC keeps values in the registers that it knows a callee to leave alone.
            later = _next_use(following, register := _ARGUMENTS[number])
            survives = register.search(later) and not _overwrites(later, register)
            if only_for_this_call and _overwrites(instruction, register) and not survives:
                passed.add(number)
    return frozenset(passed), frozenset()


def broken_calls(before: Calls, after: Calls) -> Iterator[str]:
    for callee, old_sites in sorted(before.sites.items()):
        new_sites = after.sites.get(callee, [])
        always_passed = {n for site in old_sites for n in site.passed}.difference(
            *(site.missing for site in old_sites)
        )
        for caller, number in sorted({(s.caller, n) for s in new_sites for n in s.missing & always_passed}):
            yield f"{callee}: {caller} no longer passes argument {number + 1}"
        old, new = _results(old_sites), _results(new_sites)
        for caller in sorted(old.keys() & after.callees.keys()):
            if old[caller] == {"tested"} and new.get(caller) == {"ignored"}:
                yield f"{callee}: {caller} no longer looks at its result"
            elif callee in before.without_effect and not {caller, *after.callees[caller]} & new.keys():
                yield f"{callee}: {caller} no longer calls it"


def _results(sites: Sequence[Site]) -> dict[str, set[str]]:
    results = defaultdict[str, set[str]](set)
    for site in sites:
        results[site.caller].add(site.result)
    return dict(results)
