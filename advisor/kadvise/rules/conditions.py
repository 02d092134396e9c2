"""Conditions: a small subset of Python's expression syntax, with a third value, None, for "unknown".

The text is parsed, never executed. Each node becomes a closure over the facts of one kernel.
"""

import ast
import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from klab.core.versions import parse_version
from klab.kernel.config import ARCHES

LENGTH_LIMIT = 2000
DEPTH_LIMIT = 20


class Answers(Protocol):
    """What a condition is evaluated on. It also has a method for each name in FUNCTIONS and VARIABLES."""

    def value(self, symbol: str) -> str | None: ...
    def enabled(self, symbol: str) -> bool | None: ...
    def disabled(self, symbol: str) -> bool | None: ...
    def defined(self, name: str) -> bool | None: ...


class Signature(NamedTuple):
    is_test: bool
    arguments: int | None = None  # None: one or more


FUNCTIONS = {
    **dict.fromkeys(("boot", "booted_with", "boot_lists"), Signature(is_test=True)),
    **dict.fromkeys(("cpu_flag", "cpu_is", "trait", "program", "calls"), Signature(is_test=True)),
    "cpu": Signature(is_test=True, arguments=2),
    **dict.fromkeys(("boot_value", "sysctl", "knob"), Signature(is_test=False, arguments=1)),
    **dict.fromkeys(("rate", "call_share", "sampled", "sampled_user"), Signature(is_test=False)),
}
VARIABLES = {
    *("version", "arch", "audit_rules", "audit_enabled", "bytes_per_read"),
    *("cpu_vendor", "cpu_family", "cpu_model"),
}

_Evaluate = Callable[[Answers], Any]
_Compare = Callable[[Any, Any], bool]

_COMPARISONS: dict[type[ast.cmpop], _Compare] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, whole: item in whole,
    ast.NotIn: lambda item, whole: item not in whole,
}


class Condition:
    """Raises ValueError for text that is no condition."""

    def __init__(self, text: str) -> None:
        self.text = " ".join(text.split())
        self.symbols: set[str] = set()
        self.definitions: set[str] = set()
        self.calls: list[tuple[str, tuple[str, ...]]] = []
        if len(self.text) > LENGTH_LIMIT:
            raise ValueError(f"a condition is longer than the limit of {LENGTH_LIMIT} characters")
        try:
            tree = ast.parse(self.text, mode="eval")
        except (SyntaxError, MemoryError, RecursionError) as error:
            raise ValueError(f"cannot parse the condition {self.text[:200]!r}") from error
        self.evaluate: Callable[[Answers], bool | None] = self._truth(tree.body, 0)

    @property
    def reads_settings(self) -> bool:
        return any(function in ("sysctl", "knob") for function, _ in self.calls)

    def _truth(self, node: ast.expr, depth: int) -> _Evaluate:
        if depth > DEPTH_LIMIT:
            raise ValueError(f"a condition nests deeper than the limit of {DEPTH_LIMIT}")
        match node:
            case ast.Name(name) if not name.islower():
                symbol = self._symbol(name)
                return lambda facts: facts.enabled(symbol)
            case ast.Name(name) if name not in VARIABLES:
                self.definitions.add(name)
                return lambda facts: facts.defined(name)
            case ast.BoolOp(op, operands):
                return _connective(
                    [self._truth(part, depth + 1) for part in operands], isinstance(op, ast.Or)
                )
            case ast.UnaryOp(ast.Not(), operand):
                inner = self._truth(operand, depth + 1)
                return lambda facts: None if (value := inner(facts)) is None else not value
            case ast.Compare(left, ops, rights):
                pairs = zip([left, *rights], ops, rights, strict=False)
                return _connective([self._comparison(*pair) for pair in pairs], decisive=False)
            case ast.Call(ast.Name("first"), [_, _, *_] as operands, []):
                return _first_known([self._truth(part, depth + 1) for part in operands])
            case ast.Call(ast.Name("disabled"), [ast.Name(name)], []) if not name.islower():
                symbol = self._symbol(name)
                return lambda facts: facts.disabled(symbol)
            case ast.Call(ast.Name("matches"), [subject, ast.Constant(str() as pattern)], []):
                text, search = self._quantity(subject), require_pattern(pattern).search
                return lambda facts: None if (value := text(facts)) is None else bool(search(str(value)))
            case ast.Call(ast.Name(name)) if name in FUNCTIONS and FUNCTIONS[name].is_test:
                return self._call(name, node)
            case ast.Constant(bool() | None as constant):
                return lambda _: constant
        raise ValueError(f"`{ast.unparse(node)}` is not a test that a condition can make")

    def _quantity(self, node: ast.expr) -> _Evaluate:
        match node:
            case ast.Name(name) if not name.islower():
                symbol = self._symbol(name)
                return lambda facts: facts.value(symbol)
            case ast.Name(name) if name in VARIABLES:
                return operator.methodcaller(name)
            case ast.Call(ast.Name(name)) if name in FUNCTIONS and not FUNCTIONS[name].is_test:
                return self._call(name, node)
        raise ValueError(f"`{ast.unparse(node)}` is not a value that a condition can compare")

    def _symbol(self, name: str) -> str:
        symbol = name.removeprefix("CONFIG_")
        self.symbols.add(symbol)
        return symbol

    def _call(self, name: str, node: ast.Call) -> _Evaluate:
        function = FUNCTIONS[name]
        arguments = tuple(map(_literal, node.args))
        count_fits = len(arguments) == function.arguments if function.arguments else bool(arguments)
        if node.keywords or not count_fits or not all(isinstance(item, str) for item in arguments):
            raise ValueError(f"`{name}` takes {function.arguments or 'one or more'} quoted argument(s)")
        if name == "cpu":
            require_pattern(arguments[1])
        self.calls.append((name, arguments))
        return operator.methodcaller(name, *arguments)

    def _comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> _Evaluate:
        swapped = isinstance(left, ast.Constant)
        subject, literal = (right, _literal(left)) if swapped else (left, _literal(right))
        quantity = self._quantity(subject)
        name = subject.id if isinstance(subject, ast.Name) else ""
        membership = isinstance(op, ast.In | ast.NotIn)
        expected = (str if swapped else tuple) if membership else (str, int, float)
        if type(op) not in _COMPARISONS or not isinstance(literal, expected) or literal == ():
            raise ValueError(f"cannot compare `{ast.unparse(subject)}` with {literal!r} in this way")
        items = literal if isinstance(literal, tuple) else (literal,)
        if name == "arch" and not set(items) <= set(ARCHES):
            raise ValueError(f"`arch` is one of {', '.join(ARCHES)}")

        convert: Callable[[Any], Any] = str if isinstance(items[0], str) else _number
        if name == "version":
            if membership or not isinstance(literal, str) or not (literal := parse_version(literal)):
                raise ValueError('`version` compares with a quoted version, such as "6.12"')
            convert = _to_precision(len(literal))
        compare = _COMPARISONS[type(op)]

        def evaluate(facts: Answers) -> bool | None:
            if (value := quantity(facts)) is None or (value := convert(value)) is None:
                return None
            return compare(literal, value) if swapped else compare(value, literal)

        return evaluate


def require_pattern(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise ValueError(f"bad pattern {pattern!r}: {error}") from error


def _literal(node: ast.expr) -> Any:
    try:
        value = ast.literal_eval(node)
    except (ValueError, TypeError) as error:
        raise ValueError(f"`{ast.unparse(node)}` should be a number or quoted text") from error
    return tuple(value) if isinstance(value, list) else value


def _number(value: str | float) -> float | None:
    """An option that is off counts as 0."""
    if value in ("n", ""):
        return 0
    try:
        return int(value, 16) if isinstance(value, str) and value.startswith("0x") else float(value)
    except ValueError:
        return None


def _to_precision(parts: int) -> Callable[[tuple[int, ...]], tuple[int, ...]]:
    """Lets "6.1" stand for every 6.1.x."""
    return lambda version: (*version, 0, 0)[:parts]


def _connective(operands: list[_Evaluate], decisive: bool) -> _Evaluate:
    """Kleene's `or` where True decides, and `and` where False does."""

    def evaluate(facts: Answers) -> bool | None:
        result: bool | None = not decisive
        for operand in operands:
            value: bool | None = operand(facts)
            if value is decisive:
                return decisive
            if value is None:
                result = None
        return result

    return evaluate if len(operands) > 1 else operands[0]


def _first_known(operands: list[_Evaluate]) -> _Evaluate:
    return lambda facts: next((value for part in operands if (value := part(facts)) is not None), None)


ALWAYS = Condition("True")
