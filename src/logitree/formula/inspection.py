"""Questions about a variable that its syntax tree answers, without any data."""

from __future__ import annotations

from dataclasses import replace

from logitree.formula.freezing import labels_unlisted_levels
from logitree.formula.functions.catalogue import PACKAGES, function_name, match_arguments, role_of
from logitree.formula.tree import (
    NULL,
    Call,
    Chain,
    Constant,
    Name,
    Node,
    Texts,
    call,
    map_operands,
    names_in,
    operands,
    walk,
)

_SMOOTH_OPERATORS = frozenset(("+", "-", "*", "/", "^"))


def learns(tree: Node) -> bool:
    """Whether a row's value can depend on which other rows are evaluated with it."""
    for node in walk(tree):
        role = role_of(node)
        has_levels = role == "factor" and (node is not tree or labels_unlisted_levels(node))
        is_learner = role in ("summary", "basis") or function_name(node) == "relevel"
        if (has_levels or is_learner) and names_in(node):
            return True
    return False


def jumps_with(node: Node, column: str) -> bool:
    """Whether the value depends on a numeric column through a step."""
    if _ignores_size(node):
        return False
    stepped: tuple[Node, ...] = ()
    if isinstance(node, Chain) and not _SMOOTH_OPERATORS.issuperset(node.operators):
        stepped = node.operands
    elif isinstance(node, Call) and node.function == "ifelse":
        stepped = (node.operands[match_arguments(node).index("test")],)
    elif role_of(node) in ("step", "factor") or function_name(node) == "!":
        stepped = operands(node)
    if any(_varies_with(operand, column) for operand in stepped):
        return True
    return any(jumps_with(operand, column) for operand in operands(node))


def _ignores_size(node: Node) -> bool:
    """Whether a change to one row's number leaves the value alone, as with a frozen summary."""
    return role_of(node) == "summary" or function_name(node) == "is.na"


def _varies_with(node: Node, column: str) -> bool:
    if _ignores_size(node):
        return False
    return node == Name(column) or any(_varies_with(operand, column) for operand in operands(node))


def in_stock_r(node: Node, unordered: bool = False) -> Node:
    """A frozen tree that R can evaluate with no helper defined and no package attached."""
    name = function_name(node)
    # R's relevel() refuses an ordered factor.
    node = map_operands(node, lambda operand: in_stock_r(operand, unordered=name == "relevel"))
    if not isinstance(node, Call):
        return node
    if name in PACKAGES:
        return replace(node, function=f"{PACKAGES[name]}::{name}")
    if name != "known_levels":
        return node
    given = dict(zip(match_arguments(node), node.operands, strict=True))
    options: dict[str, Node] = {}
    if any(map(_is_or_lists_missing_text, walk(given["levels"]))):
        options["exclude"] = NULL
    if unordered:
        options["ordered"] = Constant("logical", False)
    return call("factor", given["x"], given["levels"], **options)


def _is_or_lists_missing_text(node: Node) -> bool:
    return None in node.values if isinstance(node, Texts) else node == Constant("text", None)
