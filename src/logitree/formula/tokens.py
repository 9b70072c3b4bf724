"""The words of R's language: text split into tokens, and the values of the literal ones."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from functools import cache
from itertools import takewhile

from funcparserlib.lexer import Token, TokenSpec, make_tokenizer

from logitree.errors import FormulaError
from logitree.formula.deparse import ESCAPES, KEYWORDS, RESERVED
from logitree.formula.tree import Constant, Texts

_ENTRY = r'"(?:[^"\\]|\\.)*+"|NA_character_'
_PATTERNS = {
    # A long list of frozen levels, spelt as `deparse` spells it, is read at one go.
    "texts": rf"c\((?:(?:{_ENTRY}), ){{100,}}+(?:{_ENTRY})\)",
    "space": r"\s+|#.*",
    "number": r"(0[xX][0-9a-fA-F]+(\.[0-9a-fA-F]*)?([pP][-+]?[0-9]+)?"
    r"|([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?)L?",
    "name": r"([A-Za-z.]|[^\x00-\x7f\s])([\w.]|[^\x00-\x7f\s])*",
    "assignment": r"<<?-|->",
    "sign": r"\*\*|::|[<>=!]=|&&|\|\||%(in|/)?%|[-+*/^:<>=!&|~(),]",
    "backticked": r"(?s)`([^`\\]|\\.)+`",
    "string": r"""(?s)"([^"\\]|\\.)*"|'([^'\\]|\\.)*'""",
    "other": r"%[^%\s]*%|.",
}
_ESCAPE = (
    r"(?s)\\(?:(?P<octal>[0-7]{1,3})|(?P<hexadecimal>x[0-9a-fA-F]{1,2}"
    r"|[uU]\{[0-9a-fA-F]{1,8}\}|u[0-9a-fA-F]{1,4}|U[0-9a-fA-F]{1,8})|(?P<single>.))"
)
_UNESCAPED = {letter: character for character, letter in ESCAPES.items()}
_UNESCAPED |= {character: character for character in "'\"` \n"}
_BACKTICKS = "Put a column name with spaces or signs between backticks."
_CONTEXT_CHARACTERS = 40


@cache
def _tokenizer() -> Callable[[str], Iterable[Token]]:
    return make_tokenizer([TokenSpec(kind, pattern) for kind, pattern in _PATTERNS.items()])


def tokens_of(text: str) -> list[Token]:
    """The tokens of one expression, without its spaces and comments."""
    if unusable := re.search(r"[\x00\ud800-\udfff]", text):
        what = "a null character" if unusable[0] == "\0" else "a character that is not Unicode"
        raise FormulaError(f"it contains {what}, at character {unusable.start() + 1}.")
    tokens: list[Token] = []
    open_brackets = 0
    has_ended = False
    for token in _tokenizer()(text):
        if token.type == "space":
            is_complete = bool(tokens) and (tokens[-1].type != "sign" or tokens[-1].value == ")")
            has_ended |= "\n" in token.value and is_complete and open_brackets == 0
            continue
        if has_ended or token.value == ";":
            advice = "End a line with + to continue it."
            raise syntax_error(text, token, "it must be one expression, but another starts", advice)
        open_brackets += (token.value == "(") - (token.value == ")")
        tokens.append(_classified(text, token))
    return tokens


def _classified(text: str, token: Token) -> Token:
    """The token, with keywords told from names and with escapes resolved."""
    kind = token.type
    value = token.value
    if kind == "name":
        letters = len(list(takewhile(_continues_name, value)))
        if letters < len(value):
            assert token.start is not None
            line, column = token.start
            raise unexpected(text, Token("other", value[letters], (line, column + letters)))
        if value in KEYWORDS or value in RESERVED:
            kind = "keyword" if value in KEYWORDS else "other"
    elif kind in ("string", "backticked", "texts"):
        try:
            # The grammar splits a list, so here its escapes are only checked.
            inside = _without_quotes(value)
            value = value if kind == "texts" else inside
        except ValueError as error:
            problem = f"{error} is not an escape that can be used, in the text that starts"
            raise syntax_error(text, token, problem, "Write a backslash as \\\\.") from None
    elif value == "**":
        value = "^"
    return Token(kind, value, token.start, token.end)


def _without_quotes(literal: str) -> str:
    inside = literal[1:-1]
    return re.sub(_ESCAPE, _unescaped, inside) if "\\" in inside else inside


def listed_texts(text: str) -> Texts:
    entries = re.findall(_ENTRY, text)
    return Texts(tuple(_without_quotes(entry) if entry[0] == '"' else None for entry in entries))


def _continues_name(character: str) -> bool:
    return character == "." or f"a{character}".isidentifier()


def _unescaped(escape: re.Match[str]) -> str:
    if escape["single"] in _UNESCAPED:
        return _UNESCAPED[escape["single"]]
    if not escape["single"]:
        digits = escape["hexadecimal"]
        code = int(digits[1:].strip("{}"), 16) if digits else int(escape["octal"], 8)
        # Only \u and \U name characters. The others name bytes, which mean nothing past ASCII.
        largest = 0x10FFFF if digits and digits[0] != "x" else 0x7F
        if 0 < code <= largest and not 0xD800 <= code <= 0xDFFF:
            return chr(code)
    raise ValueError(escape[0])


def number_constant(text: str) -> Constant:
    digits = text.removesuffix("L")
    try:
        value = float.fromhex(digits) if digits[:2] in ("0x", "0X") else float(digits)
    except OverflowError:
        value = math.inf
    if text.endswith("L") and value.is_integer() and value < 2**31:
        return Constant("integer", value)
    if digits.isdecimal() and len(digits) <= 20 and value < 2**64 and int(digits) != value:
        return Constant("number", int(digits))
    return Constant("number", value)


def unexpected(text: str, token: Token) -> FormulaError:
    if token.type == "other" and token.value in "'\"`":
        return syntax_error(text, token, f"nothing closes the {token.value}", "")
    advice = {
        "=": "Write == to compare.",
        "<-": "Write < - to compare with a negative number.",
        "$": "Name the column by itself.",
        "[": "Name the column by itself.",
        "~": "A formula has one ~, outside any parentheses.",
        ")": "",
        ",": "A comma goes between two arguments of a function.",
    }
    problem = f"it has an unexpected {token.value[:_CONTEXT_CHARACTERS]!r}"
    return syntax_error(text, token, problem, advice.get(token.value, _BACKTICKS))


def syntax_error(text: str, token: Token | None, problem: str, advice: str) -> FormulaError:
    """An error with a caret under the token or, without one, under the end of the text."""
    lines = text.rstrip().split("\n")
    line, column = token.start if token and token.start else (len(lines), len(lines[-1]) + 1)
    place = f"line {line}, character {column}" if len(lines) > 1 else f"character {column}"
    start = max(column - 1 - _CONTEXT_CHARACTERS, 0)
    excerpt = lines[line - 1][start : column + _CONTEXT_CHARACTERS]
    shown = "".join(character if character.isprintable() else " " for character in excerpt)
    sentence = f"{problem} at {place}. {advice}".rstrip()
    return FormulaError(f"{sentence}\n  {shown}\n  {' ' * (column - 1 - start)}^")
