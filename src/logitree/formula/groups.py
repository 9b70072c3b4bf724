"""lme4's group terms in a formula: (1 + x | g), (x || g) and (1 | a/b)."""

from __future__ import annotations

from dataclasses import dataclass, replace

from logitree.errors import FormulaError
from logitree.formula.algebra import check_interaction, check_variable, is_bar
from logitree.formula.deparse import deparse
from logitree.formula.tree import NULL, Call, Chain, Name, Node, walk


@dataclass(frozen=True)
class Bar:
    """A group term as written. One that is not `added` takes an earlier one away."""

    effects: Node
    grouping: Node
    correlated: bool
    added: bool


def split_bars(right: Node, added: bool = True) -> tuple[Node, list[Bar]]:
    """The right side with NULL in place of each group term of its sum, and those terms."""
    if isinstance(right, Call) and right.function in ("(", "+", "-"):
        (inner,) = right.operands
        if right.function == "(" and isinstance(inner, Chain) and is_bar(inner):
            if len(inner.operators) > 1:
                raise FormulaError(f"the group term {deparse(right)} has more than one bar.")
            effects, grouping = inner.operands
            return NULL, [Bar(effects, grouping, inner.operators == ("|",), added)]
        signs: tuple[str, ...] = (right.function,)
    elif isinstance(right, Chain) and right.operators[0] in ("+", "-"):
        signs = ("+", *right.operators)
    else:
        return right, []
    parts = [
        split_bars(operand, added != (sign == "-"))
        for sign, operand in zip(signs, right.operands, strict=True)
    ]
    fixed = replace(right, operands=tuple(node for node, _ in parts))
    return fixed, [bar for _, bars in parts for bar in bars]


def grouping_factors(node: Node) -> list[tuple[str, ...]]:
    """The columns whose combinations make each factor. As in lme4, a/b is a, and then b:a."""
    if isinstance(node, Name):
        check_variable(node)
        return [(node.text,)]
    is_wrapper = isinstance(node, Call) and node.function in ("(", "factor", "as.factor")
    if isinstance(node, Call) and is_wrapper and len(node.operands) == 1:
        return grouping_factors(node.operands[0])
    if isinstance(node, Chain) and {*node.operators} in ({":"}, {"/"}):
        check_interaction(sum(isinstance(part, Name) for part in walk(node)))
        factors, *others = map(grouping_factors, node.operands)
        if node.operators[0] == "/":
            for inner in others:
                factors += [(*columns, *factors[-1]) for columns in inner]
            return factors
        if all(len(part) == 1 for part in (factors, *others)):
            return [tuple(name for (columns,) in (factors, *others) for name in columns)]
    raise FormulaError(
        f"groups are given by columns, as in g, a:b or a/b, and not by {deparse(node)}."
    )
