"""The boot line that /etc/default/grub sets. The file is a shell script, which is read and never run."""

import re

from klab.errors import InputError

_LINE_VARIABLES = ("GRUB_CMDLINE_LINUX", "GRUB_CMDLINE_LINUX_DEFAULT")
_LONGEST_TEXT = 1 << 16
_HINT = "give the line that was booted: `cat /proc/cmdline`"

_WORD = r"""(?:"(?:[^"\\]|\\.)*"|'[^']*'|`[^`]*`|\$\{[^{}]*\}|\\.|[^\s;"'\\])*"""
_STATEMENT = re.compile(
    rf"""(?<!\S)\#[^\n]*
    | (?<![^\s;])(?P<name>[A-Za-z_]\w*+)(?P<append>\+?)=(?P<word>{_WORD})
    | (?:^|(?<=;))[ \t]*+(?:(?P<opens>if|case|for|while)|(?P<closes>fi|esac|done))(?![^\s;])
    | (?P<guards>&&|\|\|)(?=[ \t]*+(?:export[ \t]++)?\w++\+?=)
    | (?:^|(?<=;))[ \t]*+unset[ \t]++(?P<unset>\w+)
    | (?:^|(?<=;)|(?<=&&))[ \t]*+(?P<includes>\.|source)[ \t]""",
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)
_PIECE = re.compile(
    r"""\$\{(?P<braced>\w+)(?::(?P<operator>[-+])(?P<operand>[^{}]*))?\}|\$(?P<plain>\w+)|\\(?P<escaped>.)|.""",
    re.DOTALL,
)
_ASSIGNS_LINE = re.compile(r"^[^#\n]*?\bGRUB_CMDLINE_LINUX(?:_DEFAULT)?\+?=", re.MULTILINE)

# None stands for a value that only running the script would show.
_Variables = dict[str, str | None]


def is_grub_defaults(text: str) -> bool:
    return bool(_ASSIGNS_LINE.search(text))


def grub_boot_line(text: str) -> str:
    if len(text) > _LONGEST_TEXT:
        raise InputError("it is too long for /etc/default/grub", _HINT)
    variables: _Variables = dict.fromkeys(_LINE_VARIABLES, "")
    depth, guarded = 0, False
    for statement in _STATEMENT.finditer(text):
        if name := statement["name"] or statement["unset"]:
            word = f"${{{name}}}" if statement["append"] else ""
            is_conditional = depth > 0 or guarded
            # A word ends at a quote only where that quote is never closed.
            is_open = text.startswith(("'", '"'), statement.end())
            word += statement["word"] or ""
            variables[name] = None if is_conditional or is_open else _expand(word, variables)
        if statement["includes"]:
            variables = dict.fromkeys(variables)
        depth = max(0, depth + bool(statement["opens"]) - bool(statement["closes"]))
        guarded = bool(statement["guards"])
    words = []
    for name in _LINE_VARIABLES:
        # A `$` that the shell leaves is a variable of GRUB's own, such as tuned's $tuned_params.
        if (value := variables[name]) is None or "$" in value:
            raise InputError(
                f"{name} depends on a command, a condition, an unclosed quote or another file",
                _HINT,
            )
        words += value.split()
    return " ".join(words)


def _expand(word: str, variables: _Variables, quote: str = "") -> str | None:
    result, position = "", 0
    while piece := _PIECE.match(word, position):
        value: str | None = piece[0]
        if quote == "'" or (piece[0] in "\"'" and quote in ("", piece[0])):
            # One character at a time, since nothing is special between single quotes.
            value, position = word[position], position + 1
            if value == quote or not quote:
                value, quote = "", "" if quote else value
        else:
            position = piece.end()
            value = _substitute(piece, variables, quote)
        if value is None or len(result := result + value) > _LONGEST_TEXT:
            return None
    return result


def _substitute(piece: re.Match[str], variables: _Variables, quote: str) -> str | None:
    if escaped := piece["escaped"]:
        return "" if escaped == "\n" else escaped if not quote or escaped in '$`"\\' else piece[0]
    if name := piece["braced"] or piece["plain"]:
        value = variables.get(name)
        takes_operand = piece["operator"] == ("+" if value else "-")
        return _expand(piece["operand"], variables, quote) if value is not None and takes_operand else value
    return None if piece[0] in "$`" else piece[0]
