"""The part of R's grammar that formulas use. Whatever it returns calls only allowed functions."""

from __future__ import annotations

from collections import deque
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any

from funcparserlib.lexer import Token
from funcparserlib.parser import (
    NoParseError,
    Parser,
    finished,
    forward_decl,
    many,
    maybe,
    some,
    tok,
)

from logitree.errors import FormulaError, LimitError
from logitree.formula.deparse import KEYWORDS
from logitree.formula.functions.catalogue import match_arguments
from logitree.formula.tokens import (
    listed_texts,
    number_constant,
    syntax_error,
    tokens_of,
    unexpected,
)
from logitree.formula.tree import (
    PRECEDENCE,
    PREFIXES,
    Call,
    Chain,
    Constant,
    Name,
    Node,
    call,
    operands,
    walk,
)
from logitree.limits import MAX_FORMULA_DEPTH

# Freezing wraps some calls in others, and adds lists of numbers.
_DEPTH_OF_FROZEN_CODE = MAX_FORMULA_DEPTH + 10


def parse_sides(text: str) -> tuple[Node | None, Node]:
    """The left side of a formula, if it has one, and its right side."""
    tokens = tokens_of(text)
    if not any(token.type == "sign" and token.value == "~" for token in tokens):
        raise FormulaError("it has no ~ between the outcome and the predictors.")
    left, right = _parse(maybe(_expression()) + -_sign("~") + _expression(), text, tokens)
    for side in filter(None, (left, right)):
        _check(side, MAX_FORMULA_DEPTH)
    return left, right


@lru_cache(maxsize=1024)
def parse_code(text: str) -> Node:
    """The tree of a variable's code, which may have come from a file."""
    node: Node = _parse(_expression(), text, tokens_of(text), _DEPTH_OF_FROZEN_CODE)
    _check(node, _DEPTH_OF_FROZEN_CODE)
    return node


def _parse(
    rule: Parser[Token, Any], text: str, tokens: list[Token], deepest: int = MAX_FORMULA_DEPTH
) -> Any:
    steps = ({"(": 1, ")": -1}.get(token.value, 0) for token in tokens if token.type == "sign")
    depths = [0, *accumulate(steps)]
    if max(depths) > deepest:
        raise _too_deep()
    try:
        return (rule + -finished).parse(tokens)
    except NoParseError as error:
        if error.state.max < len(tokens):
            raise unexpected(text, tokens[error.state.max]) from None
        advice = "A ) is missing." if depths[-1] > 0 else ""
        raise syntax_error(text, None, "it ends too early,", advice) from None


def _check(tree: Node, deepest: int) -> None:
    level = [tree]
    # The sum of terms, and the names at the bottom, are not calls.
    for _ in range(deepest + 2):
        level = [operand for node in level for operand in operands(node)]
    if level:
        raise _too_deep()
    for node in walk(tree):
        if isinstance(node, Call) and node.function not in (*PREFIXES, "("):
            match_arguments(node)


def _too_deep() -> LimitError:
    return LimitError(f"its calls are nested more than {MAX_FORMULA_DEPTH} deep. Simplify it.")


def _sign(*values: str) -> Parser[Token, Token]:
    return some(lambda token: token.type == "sign" and token.value in values)


@cache
def _expression() -> Parser[Token, Any]:
    """The grammar. It reads operators as a flat run, which `_by_precedence` then arranges."""
    expression: Parser[Token, Any] = forward_decl()
    word = tok("name")
    name = word | tok("backticked")
    constant = (
        (tok("number") >> number_constant)
        | (tok("string") >> (lambda text: Constant("text", text)))
        | (tok("texts") >> listed_texts)
        | (tok("keyword") >> KEYWORDS.__getitem__)
    )
    function = ((word + -_sign("::") + word) >> "::".join) | word
    argument = maybe((name | tok("string")) + -_sign("=")) + expression
    arguments = (argument >> list) + many(-_sign(",") + argument)
    function_call = (function + -_sign("(") + maybe(arguments) + -_sign(")")) >> _function_call
    enclosed = (-_sign("(") + expression + -_sign(")")) >> (lambda inner: call("(", inner))
    operand = many(_sign(*PREFIXES)) + (function_call | (name >> Name) | constant | enclosed)
    expression.define(((operand >> list) + many(_sign(*PRECEDENCE) + (operand >> list))) >> _run)
    return expression


def _function_call(parsed: Any) -> Call:
    function, given = parsed
    arguments = [given[0], *given[1]] if given else []
    tags = tuple(tag or "" for tag, _ in arguments)
    return Call(function, tuple(value for _, value in arguments), tags)


def _run(parsed: Any) -> Node:
    (prefixes, operand), rest = parsed
    items = deque([*prefixes, operand])
    for operator, (prefixes, operand) in rest:
        items.extend([operator, *prefixes, operand])
    return _by_precedence(items, weakest=0, depth=0)


def _by_precedence(items: deque[Any], weakest: int, depth: int) -> Node:
    """Take from `items` one expression, whose operators bind at least as tightly as `weakest`."""
    if depth > _DEPTH_OF_FROZEN_CODE:
        raise _too_deep()
    first = items.popleft()
    node: Node = first
    if isinstance(first, Token):
        rank = PRECEDENCE[f"prefix {first.value}"]
        node = call(first.value, _by_precedence(items, rank, depth + 1))
    while items and (rank := PRECEDENCE[items[0].value]) >= weakest:
        parts = [node]
        operators = []
        while items and PRECEDENCE[items[0].value] == rank:
            operators.append(items.popleft().value)
            # Only ^ groups from the right.
            parts.append(_by_precedence(items, rank + (operators[-1] != "^"), depth + 1))
        if rank == PRECEDENCE["<"] and len(operators) > 1:
            raise FormulaError("comparisons cannot be chained. Write a < x & x < b.")
        node = Chain(tuple(parts), tuple(operators))
    return node
