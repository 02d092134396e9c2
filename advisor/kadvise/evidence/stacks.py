"""Reduces any number of sampled stacks to their kernel frames, in bounded memory."""

import random
import re
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache

from kadvise.evidence.model import UNNAMED, Samples, heaviest_first
from klab.core.grouping import summed

KEPT_STACKS = 20_000
_HELD_STACKS = 5 * KEPT_STACKS
_HELD_CHARACTERS = 48 << 20
_LONGEST_NAME = 100
_HELD_USER_FUNCTIONS, _KEPT_USER_FUNCTIONS = 20_000, 50

# Where frames are not marked as the kernel's, its part begins at one of its entry points.
KERNEL_ENTRY = re.compile(
    r";(?:-(?=;)|(?:kernel|vmlinux|\[kernel\.kallsyms\])`|\[+kernel\.|entry_(?:SYS|INT80)|do_syscall_64"
    r"|asm_(?:exc|sysvec|common)_|ret_from_(?:fork|intr)|(?:secondary|common)_startup_64|secondary_start_kernel"
    r"|__(?:x64|ia32|arm64|riscv|s390x)_sys_|el[01][th]?_(?:64_|32_)?(?:sync|irq|svc)|__(?:prim|second)ary_switched"
    r"|system_call(?:_fastpath|_common|_vectored_common)?\b|tracesys\b|(?:async_)?page_fault\b"
    r"|apic_timer_interrupt|common_interrupt|ret_from_exception|start_secondary\b|x86_64_start_kernel)"
)
_SYMBOL = re.compile(r"(?:[^`]*`)?([A-Za-z_]\w*)")
_IDLE = re.compile(
    r"(?:pv_)?native_safe_halt|acpi_(?:safe_halt|idle_\w+|processor_ffh_cstate_enter)|intel_idle\w*|poll_idle"
    r"|mwait_idle\w*|default_idle\w*|(?:arch_)?cpu_(?:do_)?idle|cpu_idle_poll|cpuidle_enter_state|do_idle|io_idle"
)


@lru_cache(maxsize=1 << 16)
def function_name(frame: str) -> str:
    """The name in the kernel's source: no module, offset, annotation or compiler suffix such as .isra.0."""
    symbol = _SYMBOL.match(frame.strip().removesuffix("_[k]").removesuffix("_[i]"))
    return symbol[1] if symbol and not symbol[1].startswith("ffff") else UNNAMED


def is_idle(function: str) -> bool:
    return _IDLE.fullmatch(function) is not None


def hottest_user_functions(weights: Mapping[str, float]) -> dict[str, float]:
    named = summed((function_name(frame), weight) for frame, weight in weights.items())
    named.pop(UNNAMED, None)
    return {name: named[name] for name in heaviest_first(named)[:_KEPT_USER_FUNCTIONS]}


class StackCollector:
    """Exact up to KEPT_STACKS distinct kernel stacks; beyond that, rare ones are resampled without bias."""

    def __init__(self) -> None:
        self._stacks: dict[str, float] = {}
        self._characters = 0
        self._user = 0.0
        self._user_functions: dict[str, float] = defaultdict(float)
        self._resampled = False
        self._random = random.Random(0)

    def add(self, kernel_frames: str, weight: float) -> None:
        """Frames come outermost first, joined by ";"."""
        if kernel_frames in self._stacks:
            self._stacks[kernel_frames] += weight
        else:
            self._stacks[kernel_frames] = weight
            self._characters += len(kernel_frames)
            if len(self._stacks) > _HELD_STACKS or self._characters > _HELD_CHARACTERS:
                self._resample(min(KEPT_STACKS, len(self._stacks) // 2 + 1))

    def add_user(self, function: str, weight: float) -> None:
        """A sample in user code. A function that is hot is seen before the table is full."""
        self._user += weight
        function = function[:_LONGEST_NAME]
        if function in self._user_functions or len(self._user_functions) < _HELD_USER_FUNCTIONS:
            self._user_functions[function] += weight

    def finish(self) -> tuple[Samples, list[str]]:
        """The samples, and notes on their limits."""
        if len(self._stacks) > KEPT_STACKS:
            self._resample(KEPT_STACKS)
        stacks: dict[str, float] = defaultdict(float)
        idle = 0.0
        for stack, weight in self._stacks.items():
            functions = list(map(function_name, stack.split(";")))
            if is_idle(functions[-1]):
                idle += weight
            else:
                stacks[";".join(functions)] += weight
        samples = Samples(self._user + sum(stacks.values()), dict(stacks))
        samples.user = hottest_user_functions(self._user_functions)
        notes = []
        if idle:
            notes.append(f"Idle time, {idle / (idle + samples.total):.1%} of the samples, is left out.")
        if self._resampled:
            notes.append("Rare stacks were resampled to bound memory; shares are good to about one point.")
        return samples, notes

    def _resample(self, size: int) -> None:
        step = sum(self._stacks.values()) / size
        heavy = {stack: weight for stack, weight in self._stacks.items() if weight >= step}
        light = {stack: weight for stack, weight in self._stacks.items() if weight < step}
        drawn = [stack for stack, weight in light.items() if self._random.random() * step < weight]
        drawn = drawn or list(light)[:1]
        self._stacks = heavy | dict.fromkeys(drawn, sum(light.values()) / max(1, len(drawn)))
        self._characters = sum(map(len, self._stacks))
        self._resampled = True
