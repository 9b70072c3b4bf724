"""Formulas, parsed and expanded into terms as R does it. The rest of logitree starts here."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from graphlib import TopologicalSorter
from itertools import pairwise
from operator import attrgetter
from typing import Any

from logitree import limits
from logitree.errors import DataError, FormulaError, LimitError
from logitree.formula import inspection
from logitree.formula.algebra import check_variable, expand, is_offset, uses_every_level
from logitree.formula.deparse import deparse
from logitree.formula.deparse import quoted as quoted
from logitree.formula.functions.catalogue import function_name
from logitree.formula.grammar import parse_code, parse_sides
from logitree.formula.groups import Bar, grouping_factors, split_bars
from logitree.formula.tree import DOT, Call, Name, Node, fill_dots, is_operation, names_in


@dataclass(frozen=True)
class Expression:
    """A variable of a formula: a column's name, or R `code` on the columns `inputs`."""

    label: str
    inputs: tuple[str, ...]
    code: str | None = None


@dataclass(frozen=True)
class FormulaTerm:
    """A product of variables. A factor among them has either contrasts or `every_level`."""

    label: str
    variables: tuple[Expression, ...]
    every_level: tuple[bool, ...]

    @property
    def key(self) -> frozenset[str]:
        """What it is, whatever the order of its variables."""
        return frozenset(variable.label for variable in self.variables)


@dataclass(frozen=True)
class GroupTerm:
    """Correlated `effects` that vary with each combination of the grouping `columns`."""

    columns: tuple[str, ...]
    effects: Formula


@dataclass(frozen=True)
class Formula:
    """A formula, expanded into terms. Its labels and code are written from its syntax tree."""

    terms: tuple[FormulaTerm, ...]
    offsets: tuple[Expression, ...] = ()
    intercept: bool = True
    groups: tuple[GroupTerm, ...] = ()
    response: tuple[Expression, ...] = ()
    response_label: str = ""
    response_code: str = ""
    # The names of the columns of a cbind() response.
    count_names: tuple[str, ...] | None = None
    # Every column on the right side, even one that is named only to be left out.
    mentioned: tuple[str, ...] = ()

    def __hash__(self) -> int:
        """Of a few fields: hashing every term would cost much of what a cache saves."""
        return hash((self.response_code, self.mentioned, len(self.terms)))

    @classmethod
    @lru_cache(maxsize=32)
    def additive(cls, response: str, names: tuple[str, ...]) -> Formula:
        """A sum of plain columns."""
        outcome, *variables = (Expression(quoted(name), (name,)) for name in (response, *names))
        terms = tuple(FormulaTerm(each.label, (each,), (False,)) for each in variables)
        return cls(terms, response=(outcome,), response_label=response, response_code=outcome.label)

    @property
    def outcome_columns(self) -> list[str]:
        """Those that the left side reads."""
        return list(dict.fromkeys(name for part in self.response for name in part.inputs))

    @property
    def predictors(self) -> list[Expression]:
        return [variable for term in self.terms for variable in term.variables] + [*self.offsets]

    def summands(self, spelt: Callable[[Expression], str] = attrgetter("label")) -> list[str]:
        """The text of each term, offset and group term."""
        parts = [":".join(_operand(each, spelt) for each in term.variables) for term in self.terms]
        parts += map(spelt, self.offsets)
        parts += (
            f"({group.effects.right_side(spelt)} | {':'.join(map(quoted, group.columns))})"
            for group in self.groups
        )
        return parts

    def right_side(self, spelt: Callable[[Expression], str] = attrgetter("label")) -> str:
        """Text that R reads back as these very terms, with each variable `spelt` as asked."""
        parts = self.summands(spelt)
        text = " + ".join(parts if self.intercept else ["0", *parts]) or "1"
        # R orders an interaction's variables by where each first appears, even to be removed.
        seen = {variable: place for place, variable in enumerate(dict.fromkeys(self.predictors))}
        if all(sorted(t.variables, key=seen.__getitem__) == [*t.variables] for t in self.terms):
            return text
        order = TopologicalSorter(dict.fromkeys(seen, ()))
        for term in self.terms:
            for earlier, later in pairwise(term.variables):
                order.add(later, earlier)
        return "".join(f"-{_operand(each, spelt)} " for each in order.static_order()) + "+ " + text

    @cached_property
    def written_out(self) -> str:
        """The whole formula, with no dot."""
        return f"{self.response_code} ~ {self.right_side()}"

    def with_offset(self, column: str) -> Formula:
        offset = Expression(f"offset = {column}", (column,))
        return replace(self, offsets=(*self.offsets, offset), mentioned=(*self.mentioned, column))


def _operand(variable: Expression, spelt: Callable[[Expression], str]) -> str:
    """A variable's text, in parentheses if it is an operation such as x > 0."""
    is_bare = variable.code is not None and is_operation(tree_of(variable))
    return f"({spelt(variable)})" if is_bare else spelt(variable)


def parse_formula(
    text: Any, columns: tuple[str, ...], *, parent: str | None = None, keep_order: bool = False
) -> Formula:
    """A dot stands for `columns` or, in a stage's own formula, for the right side of `parent`."""
    _check_text(text)
    has_dot = "." in text or "." in (parent or "")
    formula = _parse(text, tuple(columns) if has_dot else (), parent, keep_order)
    if parent is None and not formula.response:
        raise FormulaError(f"The formula {_short(text)} needs an outcome to the left of the ~.")
    outcome = (formula if parent is None else _parse(parent, columns, None, keep_order)).response
    labels = [each.label for each in outcome]
    for variable in formula.predictors:
        if variable.label in labels and variable in outcome:
            raise FormulaError(f"{variable.label} is on both sides of the formula {_short(text)}.")
    if parent is not None and formula.response:
        raise FormulaError(f"A stage's formula has no left side; start {_short(text)} with the ~.")
    return formula


def columns_named(text: str, parent: str | None = None) -> tuple[list[str], bool]:
    """The columns that a formula names, and whether it also has a dot for all the others."""
    stand_in = "(any other column)"
    formula = parse_formula(text, (stand_in, f"{stand_in} 2"), parent=parent)
    names = [*formula.outcome_columns, *formula.mentioned]
    return [name for name in names if not name.startswith(stand_in)], stand_in in names


def update_formula(old_text: str, new_text: str) -> str:
    """R's `update.formula`: the new formula, in which a dot stands for that side of the old one.

    The old formula must have no dot of its own. Its group terms come with the dot, and stay out
    of any product that the dot is in.
    """
    _check_text(new_text)
    old_left, old_right = _sides(old_text)
    left, right = _sides(new_text)
    with refusals_about(f"the formula {_short(new_text)}"):
        if DOT.text in names_in(old_right):
            raise FormulaError("the formula that it updates has a dot. List those terms.")
        left = fill_dots(left or DOT, old_left) if old_left else left
        if left == DOT:
            left = None
        formula = _right_side(right, (), old_right, keep_order=False)
        if left is not None:
            check_variable(left)
    text = " + ".join(formula.summands()) or "1"
    outcome = "" if left is None else f"{deparse(left)} "
    return f"{outcome}~ {text}" + ("" if formula.intercept else " - 1")


def tree_of(expression: Expression) -> Node:
    """A variable's syntax tree. Its code is checked afresh, since it may come from a file."""
    with refusals_about(expression.label):
        tree = (
            Name(expression.inputs[0]) if expression.code is None else parse_code(expression.code)
        )
        if expression.code is not None:
            check_variable(tree)
        if unlisted := {*names_in(tree)} - {*expression.inputs}:
            raise FormulaError(f"its code uses {min(unlisted)!r}, which is not one of its columns.")
    return tree


def frozen_r_code(expression: Expression) -> str:
    """Code for a frozen variable's values in stock R. For an offset, it leaves out offset()."""
    return deparse(inspection.in_stock_r(tree_of(expression)), exact=True)


def learns_from_rows(expression: Expression) -> bool:
    """Whether the variable, as the formula wrote it, learns a centre, knots or levels."""
    if expression.code is None:
        return False
    return inspection.learns(tree_of(replace(expression, code=expression.label)))


def is_stepped(expression: Expression, column: str) -> bool:
    """Whether the variable depends on a numeric column through a jump, and so has no slope."""
    return inspection.jumps_with(tree_of(expression), column)


def has_polynomial_contrasts(expression: Expression) -> bool:
    return function_name(tree_of(expression)) in ("ordered", "as.ordered")


@contextmanager
def refusals_about(subject: str) -> Iterator[None]:
    """Say what a refusal is about. Inside this package, refusals give only their reason."""
    try:
        yield
    except (FormulaError, LimitError) as error:
        raise type(error)(f"Cannot use {subject}: {error}") from None
    except DataError as error:
        raise DataError(f"In {subject}, {error}") from None


def _check_text(text: Any) -> None:
    if not isinstance(text, str):
        raise FormulaError(f"A formula must be text such as 'y ~ x + z'; got {text!r}.")
    if len(text) > limits.MAX_FORMULA_CHARACTERS:
        raise LimitError(
            f"The formula has {len(text):,} characters; the limit is "
            f"{limits.MAX_FORMULA_CHARACTERS:,}. Use a dot to stand for many columns."
        )


@lru_cache(maxsize=256)
def _sides(text: str) -> tuple[Node | None, Node]:
    with refusals_about(f"the formula {_short(text)}"):
        return parse_sides(text)


@lru_cache(maxsize=256)
def _parse(text: str, columns: tuple[str, ...], parent: str | None, keep_order: bool) -> Formula:
    left, right = _sides(text)
    parent_left, parent_right = (None, None) if parent is None else _sides(parent)
    outcomes = {name for side in (left, parent_left) if side for name in names_in(side)}
    dot = [name for name in columns if name not in outcomes]
    with refusals_about(f"the formula {_short(text)}"):
        formula = _right_side(right, dot, parent_right, keep_order)
        return formula if left is None else _with_response(formula, left)


def _with_response(formula: Formula, left: Node) -> Formula:
    parts: tuple[Node, ...] = (left,)
    count_names = None
    if isinstance(left, Call) and left.function == "cbind":
        parts = left.operands
        count_names = tuple(tag or _shown(part) for tag, part in zip(left.tags, parts, strict=True))
    for part in parts:
        check_variable(part)
    return replace(
        formula,
        response=tuple(map(_expression, parts)),
        response_label=_shown(left),
        response_code=deparse(left),
        count_names=count_names,
    )


def _shown(node: Node) -> str:
    return deparse(node, backticks=False)


def _right_side(right: Node, dot: Sequence[str], parent: Node | None, keep_order: bool) -> Formula:
    fixed, bars = split_bars(right)
    if parent is not None:
        parent_fixed, parent_bars = split_bars(parent)
        bars = [replace(bar, effects=fill_dots(bar.effects, parent_fixed)) for bar in bars]
        if DOT.text in names_in(fixed):
            bars = parent_bars + bars
        fixed = fill_dots(fixed, parent_fixed)
    groups = _group_terms(bars)
    grouping = {name for group in groups for name in group.columns}
    formula = _expanded(fixed, [name for name in dot if name not in grouping], keep_order)
    grouped = (name for group in groups for name in (*group.columns, *group.effects.mentioned))
    return replace(formula, groups=groups, mentioned=(*formula.mentioned, *grouped))


def _expanded(right: Node, dot: Sequence[str] = (), keep_order: bool = False) -> Formula:
    expansion = expand(right, dot, keep_order)
    variables = [_expression(node) for node in expansion.variables]
    terms = []
    for places, every_level in zip(expansion.terms, uses_every_level(expansion.terms), strict=True):
        members = tuple(variables[place] for place in places)
        terms.append(FormulaTerm(":".join(each.label for each in members), members, every_level))
    return Formula(
        terms=tuple(terms),
        offsets=tuple(variables[place] for place in expansion.offsets),
        intercept=expansion.intercept,
        mentioned=tuple(name for variable in variables for name in variable.inputs),
    )


def _group_terms(bars: Sequence[Bar]) -> tuple[GroupTerm, ...]:
    """One for each grouping factor and each set of effects that are correlated within it."""
    groups: dict[object, GroupTerm] = {}
    for bar in bars:
        blocks = _correlated_blocks(bar)
        for columns in grouping_factors(bar.grouping):
            for block in blocks:
                # However it is written: (x | a:b) takes away (1 + x | b:a).
                effects = frozenset(frozenset(term.variables) for term in block.terms)
                key = (frozenset(columns), block.intercept, effects)
                if bar.added:
                    groups.setdefault(key, GroupTerm(columns, block))
                else:
                    groups.pop(key, None)
    return tuple(groups.values())


def _correlated_blocks(bar: Bar) -> list[Formula]:
    if DOT.text in names_in(bar.effects):
        raise FormulaError("a group term cannot hold a dot.")
    effects = _expanded(bar.effects)
    if effects.offsets:
        raise FormulaError("a group term cannot hold an offset.")
    if len(effects.terms) > limits.MAX_VARYING_COLUMNS:
        raise LimitError(
            f"{len(effects.terms) + effects.intercept} coefficients vary by "
            f"{deparse(bar.grouping)}; the limit is {limits.MAX_VARYING_COLUMNS}."
        )
    if bar.correlated:
        return [effects]
    sides = ["1"] * effects.intercept + [f"0 + {term}" for term in effects.summands()]
    return [_expanded(parse_code(side)) for side in sides]


def _expression(node: Node) -> Expression:
    label = deparse(node)
    if isinstance(node, Call) and is_offset(node):
        (node,) = node.operands
    code = None if isinstance(node, Name) else deparse(node, exact=True)
    return Expression(label, names_in(node), code)


def _short(text: str) -> str:
    return repr(text if len(text) <= 120 else text[:117] + "...")
