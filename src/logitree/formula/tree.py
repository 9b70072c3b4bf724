"""The syntax tree of an R expression."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

# How tightly each operator binds, as in R's help page "Syntax".
_BINDING = (
    ("|", "||"),
    ("&", "&&"),
    ("prefix !",),
    ("==", "!=", "<", "<=", ">", ">="),
    ("+", "-"),
    ("*", "/"),
    ("%in%", "%%", "%/%"),
    (":",),
    ("prefix +", "prefix -"),
    ("^",),
)
PRECEDENCE = {operator: rank for rank, row in enumerate(_BINDING) for operator in row}
PREFIXES = ("+", "-", "!")


@dataclass(frozen=True)
class Name:
    """A column's name, or the dot."""

    text: str


@dataclass(frozen=True)
class Constant:
    """A literal, whose value is None for NA and NULL.

    A number is a Python int only if a double cannot hold it, as with a long identifier.
    """

    kind: Literal["number", "integer", "logical", "text", "null"]
    value: float | str | None


@dataclass(frozen=True)
class Texts:
    """A call of c() on strings and NAs, as one node, since a factor's levels can be very many."""

    values: tuple[str | None, ...]


@dataclass(frozen=True)
class Call:
    """A function, a prefix operator or "(", with its operands. An unnamed one's tag is ""."""

    function: str
    operands: tuple[Node, ...]
    tags: tuple[str, ...]


@dataclass(frozen=True)
class Chain:
    """Operands joined by operators that bind equally, applied from left to right.

    A sum of a thousand terms is one chain, so the length of a formula never makes its tree deep.
    """

    operands: tuple[Node, ...]
    operators: tuple[str, ...]


Node: TypeAlias = Name | Constant | Texts | Call | Chain

DOT = Name(".")
NULL = Constant("null", None)


def call(function: str, /, *unnamed: Node, **named: Node) -> Call:
    return Call(function, (*unnamed, *named.values()), (*[""] * len(unnamed), *named))


def operands(node: Node) -> tuple[Node, ...]:
    return node.operands if isinstance(node, Call | Chain) else ()


def is_operation(node: Node) -> bool:
    """Whether the node is written with an operator, and so may need parentheses."""
    return isinstance(node, Chain) or (isinstance(node, Call) and node.function in PREFIXES)


def walk(node: Node) -> Iterator[Node]:
    """The node and all those inside it, in the order of the text."""
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        pending.extend(reversed(operands(node)))


def names_in(node: Node) -> tuple[str, ...]:
    """Each name once, as R's `all.vars` gives them."""
    return tuple({part.text: None for part in walk(node) if isinstance(part, Name)})


def map_operands(node: Node, change: Callable[[Node], Node]) -> Node:
    if isinstance(node, Call | Chain):
        return replace(node, operands=tuple(map(change, node.operands)))
    return node


def fill_dots(node: Node, filling: Node) -> Node:
    """The node with each dot replaced, in parentheses where an operator could split the filling."""
    if node == DOT:
        return filling
    enclosed = call("(", filling) if is_operation(node) and is_operation(filling) else filling
    return map_operands(node, lambda part: enclosed if part == DOT else fill_dots(part, filling))
