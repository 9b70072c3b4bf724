"""R's algebra of terms: a right side expanded into products of variables, and their coding."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import and_
from typing import TypeAlias

from logitree.errors import FormulaError, LimitError
from logitree.formula.deparse import deparse
from logitree.formula.tree import DOT, Call, Chain, Constant, Name, Node, names_in, walk
from logitree.limits import MAX_TERMS

# The positions of the variables that are multiplied together.
Term: TypeAlias = frozenset[int]
# An ordered set.
Terms: TypeAlias = dict[Term, None]

_FORMULA_OPERATORS = ("+", "-", "*", "/", ":", "%in%", "^")
_HIGHEST_POWER = 100
_MOST_VARIABLES_IN_A_TERM = 100
# Terms that are made only to be merged or removed take time too.
_MOST_TERMS_MADE = 200 * MAX_TERMS


@dataclass(frozen=True)
class Expansion:
    """A right side's variables, in the order of the text, and its terms as positions among them."""

    variables: tuple[Node, ...]
    terms: tuple[tuple[int, ...], ...]
    offsets: tuple[int, ...]
    intercept: bool


def expand(right: Node, dot: Sequence[str], keep_order: bool) -> Expansion:
    """Expand a right side that has no group terms. A dot stands for the columns `dot`."""
    expander = _Expander(dot)
    terms = list(expander.terms(right, adding=True))
    variables = tuple(expander.variables)
    offsets = tuple(place for place, variable in enumerate(variables) if is_offset(variable))
    is_offset_at = frozenset(offsets)
    terms = [term for term in terms if term.isdisjoint(is_offset_at)]
    if not keep_order:
        terms.sort(key=len)
    return Expansion(
        variables, tuple(tuple(sorted(term)) for term in terms), offsets, expander.intercept
    )


def is_offset(node: Node) -> bool:
    return isinstance(node, Call) and node.function == "offset"


def is_bar(node: Node) -> bool:
    return isinstance(node, Chain) and node.operators[0] in ("|", "||")


def uses_every_level(terms: Iterable[tuple[int, ...]]) -> Iterator[tuple[bool, ...]]:
    """For each variable of each term, whether a factor there needs a column for every level.

    Contrasts suffice where the rest of the term is empty, or lies within an earlier term.
    """
    # For each variable, a bit for each earlier term that holds it.
    holders: dict[int, int] = defaultdict(int)
    every_term = -1
    for position, term in enumerate(terms):
        held = [holders[variable] for variable in term]
        before = list(accumulate(held, and_, initial=every_term))
        after = list(accumulate(reversed(held), and_, initial=every_term))[::-1]
        yield tuple(not before[place] & after[place + 1] for place in range(len(term)))
        for variable in term:
            holders[variable] |= 1 << position


class _Expander:
    """Expands one right side, gathering its variables and its intercept along the way."""

    def __init__(self, dot: Sequence[str]) -> None:
        self.dot = dot
        self.dot_terms: list[Term] = []
        self.variables: list[Node] = []
        self.places: dict[str, int] = {}
        self.intercept = True
        self.terms_made = 0

    def terms(self, node: Node, adding: bool) -> Terms:
        """The terms of a node. `adding` is false under a minus sign, where 1 and 0 swap roles."""
        if isinstance(node, Constant):
            self._set_intercept(node, adding)
            return {}
        if node == DOT:
            return self._dot()
        if isinstance(node, Call) and node.function in ("(", "+"):
            return self.terms(node.operands[0], adding)
        if isinstance(node, Call) and node.function == "-":
            self.terms(node.operands[0], not adding)
            return {}
        if isinstance(node, Chain) and node.operators[0] == "^":
            return self._power(node, adding)
        if isinstance(node, Chain) and node.operators[-1] in _FORMULA_OPERATORS:
            return self._chain(node, adding)
        return {self._variable(node): None}

    def _set_intercept(self, constant: Constant, adding: bool) -> None:
        if constant.value in (0, 1):
            self.intercept = adding == bool(constant.value)
        elif constant.kind != "null":
            raise FormulaError(
                f"{deparse(constant)} is not a term. Put arithmetic inside I(), and an unusual "
                "column name between backticks."
            )

    def _dot(self) -> Terms:
        if not self.dot:
            raise FormulaError("there are no other columns for the dot to stand for.")
        if not all(self.dot):
            raise FormulaError("the dot would include a column that has no name.")
        _require_few(len(self.dot))
        self._count(len(self.dot))
        self.dot_terms = self.dot_terms or [self._variable(Name(name)) for name in self.dot]
        return dict.fromkeys(self.dot_terms)

    def _variable(self, node: Node) -> Term:
        label = deparse(node)
        if label not in self.places:
            if is_bar(node):
                raise FormulaError(
                    f"a group term goes in parentheses of its own, as in + ({label})."
                )
            check_variable(node)
            self.places[label] = len(self.variables)
            self.variables.append(node)
        return frozenset([self.places[label]])

    def _chain(self, chain: Chain, adding: bool) -> Terms:
        # In x %% 2 %in% g, all that comes before %in% is one variable.
        arithmetic = [i + 1 for i, sign in enumerate(chain.operators) if sign in ("%%", "%/%")]
        start = max(arithmetic, default=0)
        first = Chain(chain.operands[: start + 1], chain.operators[:start])
        left = self.terms(first if start else chain.operands[0], adding)
        for operator, node in zip(
            chain.operators[start:], chain.operands[start + 1 :], strict=True
        ):
            right = self.terms(node, adding != (operator == "-"))
            left = self._combine(operator, left, right)
            _require_few(len(left))
        return left

    def _combine(self, operator: str, left: Terms, right: Terms) -> Terms:
        """Apply an operator. It may change `left`, so that a long sum takes linear time."""
        if operator == "+":
            left.update(right)
            return left
        if operator == "-":
            for term in right:
                left.pop(term, None)
            return left
        if not left:
            # As in R, where 1 * x has no terms.
            return left
        if operator == ":":
            return self._products(left, right)
        if operator == "*":
            return left | right | self._products(left, right)
        if operator == "%in%":
            return self._products(left, [frozenset().union(*right)])
        return left | self._products([frozenset().union(*left)], right)

    def _products(self, left: Terms | list[Term], right: Terms | list[Term]) -> Terms:
        _require_few(len(left) * len(right))
        return self._pairs(left, right)

    def _pairs(self, left: Terms | list[Term], right: Terms | list[Term]) -> Terms:
        self._count(len(left) * max(len(right), 1))
        products = {first | second: None for first in left for second in right}
        check_interaction(max(map(len, products), default=0))
        return products

    def _power(self, node: Chain, adding: bool) -> Terms:
        base, exponent = node.operands
        terms = self.terms(base, adding)
        if len(terms) == 1:
            raise FormulaError(
                f"in a formula, {deparse(node)} means just {deparse(base)}; "
                f"write I({deparse(node)}) for a power."
            )
        power = exponent.value if isinstance(exponent, Constant) else None
        if not (isinstance(power, float) and 2 <= power <= _HIGHEST_POWER):
            raise FormulaError(
                f"the power in {deparse(node)} must be a number from 2 to {_HIGHEST_POWER}."
            )
        _require_few(sum(math.comb(len(terms), size + 1) for size in range(int(power))))
        result = terms
        for _ in range(int(power) - 1):
            previous = result
            result = self._pairs(terms, previous)
            if list(result) == list(previous):
                break
        return result

    def _count(self, terms: int) -> None:
        self.terms_made += terms
        if self.terms_made > _MOST_TERMS_MADE:
            raise _too_many_terms()


def _require_few(terms: int) -> None:
    if terms > MAX_TERMS:
        raise _too_many_terms()


def _too_many_terms() -> LimitError:
    return LimitError(f"it expands to more than {MAX_TERMS} terms. Simplify it.")


def check_interaction(variables: int) -> None:
    if variables > _MOST_VARIABLES_IN_A_TERM:
        raise LimitError(
            f"one of its terms has more than {_MOST_VARIABLES_IN_A_TERM} variables. Simplify it."
        )


def check_variable(node: Node) -> None:
    """Refuse a variable that no data could give a meaning."""
    names = names_in(node)
    if not names:
        raise FormulaError(
            f"{deparse(node)} uses no column. Put an unusual column name between backticks."
        )
    for name in names:
        if name == DOT.text:
            raise FormulaError(f"a dot stands for terms, so it cannot be used in {deparse(node)}.")
        if name.startswith("..") and re.fullmatch(r"\.\.(\.|[0-9]+)", name):
            raise FormulaError(f"R reserves the name {name}, so rename that column.")
    for part in walk(node):
        if isinstance(part, Chain) and {"&&", "||"} & {*part.operators}:
            raise FormulaError("&& and || take single values. Write & or | for columns.")
