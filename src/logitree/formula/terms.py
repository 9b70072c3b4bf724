"""Formulas, parsed and expanded into terms by R."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from graphlib import TopologicalSorter
from itertools import pairwise
from operator import attrgetter
from typing import Any

import numpy as np

from logitree import limits
from logitree.errors import FormulaError, LimitError, RError
from logitree.r.bridge.pool import call_r

R_LIMITS = {
    "columns": limits.MAX_DESIGN_COLUMNS,
    "depth": limits.MAX_FORMULA_DEPTH,
    "basis": limits.MAX_BASIS_COLUMNS,
}
_PLAIN_NAME = re.compile(
    r"(?!(if|else|for|in|while|repeat|next|break|function|TRUE|FALSE|NULL|Inf|NaN|NA(_\w+)?)\Z)"
    r"[A-Za-z][A-Za-z0-9_.]*"
)
_OTHER_DIALECTS = {
    "C": "Write factor(x), or relevel(factor(x), ref = ...) to choose the baseline.",
    "Q": "Put an unusual column name between backticks.",
    "center": "Write scale(x, scale = FALSE).",
    "standardize": "Write scale(x).",
    "rescale": "Write I((x - mean(x)) / (2 * sd(x))).",
    "s": "Write ns(x, df = 4) for a spline.",
}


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


@dataclass(frozen=True)
class GroupTerm:
    """Correlated `effects` that vary with each combination of the grouping `columns`."""

    columns: tuple[str, ...]
    effects: Formula


@dataclass(frozen=True)
class Formula:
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

    @classmethod
    def additive(cls, response: str, names: Sequence[str]) -> Formula:
        """A sum of plain columns, which needs no R to read."""
        outcome, *variables = (Expression(quoted(name), (name,)) for name in (response, *names))
        terms = tuple(FormulaTerm(own.label, (own,), (False,)) for own in variables)
        return cls(terms, response=(outcome,), response_label=response, response_code=outcome.label)

    @property
    def predictors(self) -> list[Expression]:
        return [variable for term in self.terms for variable in term.variables] + [*self.offsets]

    def right_side(self, spelt: Callable[[Expression], str] = attrgetter("label")) -> str:
        """Text that R reads back as these very terms, with each variable `spelt` as asked."""
        parts = [":".join(map(spelt, term.variables)) for term in self.terms]
        parts += map(spelt, self.offsets)
        parts += (
            f"({g.effects.right_side(spelt)} | {':'.join(map(quoted, g.columns))})"
            for g in self.groups
        )
        text = " + ".join(parts if self.intercept else ["0", *parts]) or "1"
        # R orders an interaction's variables by where each first appears, even to be removed.
        seen = {variable: place for place, variable in enumerate(dict.fromkeys(self.predictors))}
        if all(sorted(t.variables, key=seen.__getitem__) == [*t.variables] for t in self.terms):
            return text
        order = TopologicalSorter(dict.fromkeys(seen, ()))
        for term in self.terms:
            for earlier, later in pairwise(term.variables):
                order.add(later, earlier)
        return "".join(f"-{spelt(variable)} " for variable in order.static_order()) + "+ " + text

    def with_offset(self, column: str) -> Formula:
        offset = Expression(f"offset = {column}", (column,))
        return replace(self, offsets=(*self.offsets, offset), mentioned=(*self.mentioned, column))


def quoted(name: str) -> str:
    """A column's name as it stands in a formula."""
    if _PLAIN_NAME.fullmatch(name):
        return name
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`").replace("\n", "\\n") + "`"


def parse_formula(
    text: Any, columns: tuple[str, ...], *, parent: str | None = None, keep_order: bool = False
) -> Formula:
    """A dot stands for `columns` or, in a stage's own formula, for the right side of `parent`."""
    if not isinstance(text, str):
        raise FormulaError(f"A formula must be text such as 'y ~ x + z'; got {text!r}.")
    if len(text) > limits.MAX_FORMULA_CHARACTERS:
        raise LimitError(
            f"The formula has {len(text):,} characters; the limit is "
            f"{limits.MAX_FORMULA_CHARACTERS:,}. Use a dot to stand for many columns."
        )
    has_dot = "." in text or "." in (parent or "")
    formula = _parse(text, columns if has_dot else (), parent, keep_order)
    if parent is None and not formula.response:
        raise FormulaError(f"The formula {_short(text)} needs an outcome to the left of the ~.")
    outcome = (formula if parent is None else _parse(parent, columns, None, keep_order)).response
    for variable in formula.predictors:
        if variable in outcome:
            raise FormulaError(f"{variable.label} is on both sides of the formula {_short(text)}.")
    if parent is not None and formula.response:
        raise FormulaError(f"A stage's formula has no left side; start {_short(text)} with the ~.")
    return formula


def columns_named(text: str, parent: str | None = None) -> tuple[list[str], bool]:
    """The columns that a formula names, and whether it also has a dot for all the others."""
    stand_in = "(any other column)"
    formula = parse_formula(text, (stand_in, f"{stand_in} 2"), parent=parent)
    names = [*(name for part in formula.response for name in part.inputs), *formula.mentioned]
    return [name for name in names if not name.startswith(stand_in)], stand_in in names


@lru_cache(maxsize=256)
def _parse(text: str, columns: tuple[str, ...], parent: str | None, keep_order: bool) -> Formula:
    if "\0" in text:
        raise FormulaError(f"The formula {_short(text)} contains a null character.")
    try:
        parsed = call_r(
            "parse_formula",
            text=text,
            columns=list(columns),
            parent=parent,
            keep_order=keep_order,
            limits=R_LIMITS,
        ).value
    except RError as error:
        raise refusal(f"the formula {_short(text)}", str(error)) from None
    groups = tuple(
        GroupTerm(tuple(g["columns"]), _right_side(g["effects"])) for g in parsed["groups"]
    )
    fixed = _right_side(parsed)
    grouped = (name for group in groups for name in (*group.columns, *group.effects.mentioned))
    formula = replace(fixed, groups=groups, mentioned=(*fixed.mentioned, *grouped))
    if (response := parsed["response"]) is None:
        return formula
    return replace(
        formula,
        response=tuple(map(_expression, response["parts"])),
        response_label=response["label"][0],
        response_code=response["code"][0],
        count_names=None if response["names"] is None else tuple(response["names"]),
    )


def _right_side(parsed: dict[str, Any]) -> Formula:
    variables = [_expression(variable) for variable in parsed["variables"]]
    terms = []
    for position, label in enumerate(parsed["labels"]):
        codes = parsed["codes"][:, position]
        used = np.flatnonzero(codes)
        every_level = tuple((codes[used] == 2).tolist())
        terms.append(FormulaTerm(label, tuple(variables[i] for i in used), every_level))
    return Formula(
        terms=tuple(terms),
        offsets=tuple(variables[int(position) - 1] for position in parsed["offsets"]),
        intercept=bool(parsed["intercept"][0]),
        mentioned=tuple(name for variable in variables for name in variable.inputs),
    )


def _expression(described: dict[str, Any]) -> Expression:
    (label,), code = described["label"], described["code"]
    if not described["inputs"]:
        raise FormulaError(
            f"{label} in the formula uses no column. Put an unusual column name between backticks."
        )
    inputs = tuple(described["inputs"])
    return Expression(label, inputs, code[0] if code else None)


def refusal(subject: str, reason: str) -> Exception:
    """The error for a formula, or part of one, that R's side turned down."""
    if reason.startswith("limit: ") or "overflow" in reason:
        return LimitError(f"Cannot use {subject}: {reason.removeprefix('limit: ')}. Simplify it.")
    advice = ""
    if call := re.match(r"it calls (.*)\(\), which", reason):
        advice = _OTHER_DIALECTS.get(call[1], "Compute that column in pandas instead.")
    elif reason.startswith("<text>"):
        reason = "R cannot parse it: " + reason.splitlines()[0].split(": ", 1)[-1]
        advice = "Put a column name with spaces or signs between backticks."
    return FormulaError(f"Cannot use {subject}: {reason}. {advice}".strip())


def _short(text: str) -> str:
    return repr(text if len(text) <= 120 else text[:117] + "...")
