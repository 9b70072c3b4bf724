"""R text written from a syntax tree, spelt as R's `deparse` spells it."""

from __future__ import annotations

import math
import unicodedata

from logitree.formula.tree import PREFIXES, Call, Chain, Constant, Name, Node, Texts, is_operation

KEYWORDS = {
    "TRUE": Constant("logical", True),
    "FALSE": Constant("logical", False),
    "NULL": Constant("null", None),
    "Inf": Constant("number", math.inf),
    "NaN": Constant("number", math.nan),
    "NA": Constant("logical", None),
    "NA_real_": Constant("number", None),
    "NA_integer_": Constant("integer", None),
    "NA_character_": Constant("text", None),
}
RESERVED = frozenset(
    ("if", "else", "for", "in", "while", "repeat", "next", "break", "function", "NA_complex_")
)
ESCAPES = {"\a": "a", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t", "\v": "v", "\\": "\\"}

_KEYWORD_TEXT = {constant: text for text, constant in KEYWORDS.items()}
_UNSPACED = ("/", "^", ":", "%%", "%/%")
# R's parser refuses these marks of writing direction inside a string.
_DIRECTION_MARKS = "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"


def deparse(node: Node, *, exact: bool = False, backticks: bool = True) -> str:
    """The text of a node as in a term's name or, if `exact`, with each constant's type and bits."""
    if isinstance(node, Name):
        return quoted(node.text) if backticks else node.text
    if isinstance(node, Constant):
        return _constant(node, exact)
    if isinstance(node, Texts):
        missing = _constant(Constant("text", None), exact)
        return f"c({', '.join(missing if text is None else _string(text) for text in node.values)})"
    parts = [deparse(operand, exact=exact, backticks=backticks) for operand in node.operands]
    return _chain(node, parts) if isinstance(node, Chain) else _call(node, parts)


def _chain(chain: Chain, parts: list[str]) -> str:
    first, *rest = parts
    # A frozen mean may be negative, and -2^2 is -4.
    if chain.operators[0] == "^" and is_operation(chain.operands[0]):
        first = f"({first})"
    joints = (
        operator if operator in _UNSPACED else f" {operator} " for operator in chain.operators
    )
    return first + "".join(joint + part for joint, part in zip(joints, rest, strict=True))


def _call(call: Call, parts: list[str]) -> str:
    if call.function in PREFIXES:
        return call.function + parts[0]
    arguments = ", ".join(
        f"{quoted(tag)} = {part}" if tag else part
        for tag, part in zip(call.tags, parts, strict=True)
    )
    return f"({arguments})" if call.function == "(" else f"{call.function}({arguments})"


def _constant(constant: Constant, exact: bool) -> str:
    value = constant.value
    if isinstance(value, str):
        return _string(value)
    if value is None and not exact:
        return "NULL" if constant.kind == "null" else "NA"
    if value is None or constant.kind == "logical":
        return _KEYWORD_TEXT[constant]
    if constant.kind == "integer":
        return f"{value:.0f}L" if exact else f"{value:.0f}"
    if exact and isinstance(value, float) and math.isfinite(value) and not _is_small_whole(value):
        # R can misread the last bit of a decimal, but not of a hexadecimal.
        mantissa, exponent = value.hex().split("p")
        return f"{mantissa.rstrip('0').rstrip('.')}p{exponent}"
    return number_text(value)


def _is_small_whole(value: float) -> bool:
    return value.is_integer() and abs(value) < 1e15


def number_text(value: float) -> str:
    """A number as R's `as.character` writes it, except that a whole one never loses a digit."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Inf" if value > 0 else "-Inf"
    mantissa, exponent = f"{value + 0.0:.14e}".split("e")
    mantissa = mantissa.rstrip("0").rstrip(".")
    scientific = f"{mantissa}e{exponent}"
    is_whole = isinstance(value, int) or (value.is_integer() and abs(value) < 2**64)
    if is_whole and float(scientific) != value:
        return str(int(value))
    decimals = max(len(mantissa.partition(".")[2]) - int(exponent), 0)
    fixed = f"{value + 0.0:.{decimals}f}"
    return fixed if len(fixed) <= len(scientific) else scientific


def _is_name_character(character: str) -> bool:
    if character.isalpha() or character.isdecimal() or character in "._":
        return True
    # R takes the vowel signs of South Asian scripts for letters, but not their other marks.
    is_mark = "\u0900" <= character < "\u0f00" and unicodedata.category(character)[0] == "M"
    return is_mark and not unicodedata.combining(character)


def quoted(name: str) -> str:
    """A column's name as it stands in a formula."""
    starts_well = name[:1].isalpha() or (name[:1] == "." and not name[1:2].isdecimal())
    is_word = name in KEYWORDS or name in RESERVED
    if starts_well and not is_word and all(map(_is_name_character, name)):
        return name
    return "`" + "".join(_escaped(character, "`") for character in name) + "`"


def _string(text: str) -> str:
    if text.isprintable() and '"' not in text and "\\" not in text:
        return f'"{text}"'
    if any(map(_is_hidden, text)):
        # R does not let one string mix octal and Unicode escapes.
        pieces = (
            _escaped(character, '"') if character.isprintable() else f"\\U{{{ord(character):x}}}"
            for character in text
        )
    else:
        pieces = (_escaped(character, '"') for character in text)
    return '"' + "".join(pieces) + '"'


def _is_hidden(character: str) -> bool:
    if character.isascii():
        return False
    return character in _DIRECTION_MARKS or unicodedata.category(character) in ("Cc", "Zl", "Zp")


def _escaped(character: str, quote: str) -> str:
    if character == quote or character in ESCAPES:
        return "\\" + ESCAPES.get(character, quote)
    if character.isascii() and not character.isprintable():
        return f"\\{ord(character):03o}"
    return character
