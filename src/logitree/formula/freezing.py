"""Freezing: whatever a variable learns from the training rows is written into its tree.

A frozen tree gives a row the same value in any company, so it can be saved and replayed.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from logitree.arrays import Floats
from logitree.errors import DataError, FormulaError, listing
from logitree.formula.evaluation import Evaluator, arguments_of, summarise
from logitree.formula.functions import polynomials, splines, summaries
from logitree.formula.functions.catalogue import DOTS, function_name, match_arguments, role_of
from logitree.formula.functions.polynomials import Recurrence, columns_of
from logitree.formula.tree import Call, Constant, Node, Texts, call, map_operands, names_in
from logitree.formula.vectors import (
    MISSING_LEVEL,
    Vector,
    as_factor,
    constant,
    factor_codes,
    flag,
    make_list,
    one_column,
    single_text,
    text_constant,
)

_BINARY_INPUTS = ("center", "full", "0/1", "-0.5,0.5")


class Freezer:
    """Freezes trees on the evaluator's rows, each of which counts `times` times."""

    def __init__(self, evaluator: Evaluator, times: Floats) -> None:
        self.evaluator = evaluator
        self.times = times

    def freeze(self, node: Node, levels_matter: bool = False) -> Node:
        """The frozen tree. An outermost factor is matched by label, so its levels do not matter."""
        name = function_name(node)
        node = map_operands(node, lambda operand: self.freeze(operand, name != "known_levels"))
        if not isinstance(node, Call):
            return node
        role = role_of(node)
        if (role in ("plain", "step") and name != "relevel") or not names_in(node):
            return node
        if role == "summary":
            return literal(summarise(node, self._training(self.evaluator.operands(node))))
        if role == "basis":
            return self._basis(node)
        if name == "relevel" or labels_unlisted_levels(node):
            known = self._with_known_levels(_operand(node, "x"))
            changes = {"x": known} if name == "relevel" else {"x": known, "levels": _levels(known)}
            node = _with_arguments(node, changes)
        return self._with_known_levels(node) if levels_matter and role == "factor" else node

    def _with_known_levels(self, node: Node) -> Call:
        if isinstance(node, Call) and node.function == "known_levels":
            return node
        levels = as_factor(self.evaluator.value(node, as_labels=True)).labels
        texts = [None if level == MISSING_LEVEL else level for level in levels]
        return call("known_levels", node, literal(text_constant(texts)))

    def _training(self, values: Sequence[Vector]) -> list[Vector]:
        """The values on the training rows, repeated, without rows where any of them is missing."""
        times = self.times
        for value in values:
            if value.per_row and value.kind != "list" and (gaps := value.missing()).any():
                times = np.where(gaps.any(axis=1) if value.is_matrix else gaps, 0, times)
        if not times.any():
            raise DataError("it is missing in every row that could be fitted.")
        if (times == 1).all():
            return list(values)
        rows = np.repeat(np.arange(len(times)), times.astype(np.intp))
        return [
            replace(value, values=value.values[rows])
            if value.per_row and not value.items
            else value
            for value in values
        ]

    def _training_columns(self, variables: Sequence[Vector]) -> list[Floats]:
        columns = [column for value in self._training(variables) for column in columns_of(value)]
        if not all(np.isfinite(column).all() for column in columns):
            raise FormulaError("it is given infinite values.")
        return columns

    def _basis(self, node: Call) -> Node:
        arguments = arguments_of(node, self.evaluator.operands(node))
        name = function_name(node)
        if name == "rescale":
            return self._rescale(node, **arguments)
        if name == "poly":
            return self._poly(node, arguments)
        learned = self._scale(**arguments) if name == "scale" else self._knots(name, arguments)
        changes = {key: None if value is None else literal(value) for key, value in learned.items()}
        return _with_arguments(node, changes) if changes else node

    def _scale(
        self, x: Vector, center: Vector | None = None, scale: Vector | None = None
    ) -> dict[str, Vector | None]:
        learned: dict[str, Vector | None] = {}
        if polynomials.is_learned(center, "center"):
            means = [summaries.accurate_mean(column) for column in self._training_columns([x])]
            center = learned["center"] = constant(means)
        if polynomials.is_learned(scale, "scale"):
            columns = self._training_columns([x])
            centres = polynomials.per_column(center, "center", len(columns), 0.0)
            squares = [
                ((c - centre) ** 2).sum() for c, centre in zip(columns, centres, strict=True)
            ]
            learned["scale"] = constant(np.sqrt(np.array(squares) / max(len(columns[0]) - 1, 1)))
        return learned

    def _rescale(self, node: Call, x: Vector, binary_inputs: Vector | None = None) -> Node:
        """arm's rescale(), as a call to scale(): by two standard deviations, unless binary."""
        option = single_text(binary_inputs, "binary.inputs", "center")
        if option not in _BINARY_INPUTS:
            raise FormulaError(f"binary.inputs must be one of {listing(_BINARY_INPUTS)}.")
        source = _operand(node, "x")
        if x.kind not in ("number", "integer"):
            known = self._with_known_levels(call("factor", source))
            source = call("as.numeric", known)
            x = factor_codes(self.evaluator.value(known))
        (values,) = self._training_columns([one_column(x)])
        low = values.min()
        high = values.max()
        is_binary = low < high and ((values == low) | (values == high)).all()
        centre = summaries.accurate_mean(values)
        spread = 2 * summaries.sd(constant(values)).values[0]
        if is_binary and option != "full":
            choices = {"center": (centre, 1), "0/1": (low, high - low), "-0.5,0.5": (0.5, 1)}
            centre, spread = choices[option]
        scaled = call("scale", source, center=_number(centre), scale=_number(spread))
        return call("as.numeric", scaled)

    def _poly(self, node: Call, arguments: dict[str, Any]) -> Node:
        if "coefs" in arguments or flag(arguments.get("raw"), "raw"):
            return node
        variables, degree = polynomials.poly_inputs(
            arguments["x"], arguments.get("parts", ()), arguments.get("degree")
        )
        columns = self._training_columns(variables)
        lists = [Recurrence.learn(column, degree).to_list() for column in columns]
        if len(lists) > 1:
            return _with_arguments(node, {"coefs": literal(make_list(lists))})
        source = _operand(node, "x")
        if variables[0].is_matrix:
            # R cannot replay a basis on a matrix of one column, such as scale(x).
            source = call("as.numeric", source)
        return _with_arguments(node, {"x": source, "coefs": literal(lists[0])})

    def _knots(self, name: str, arguments: dict[str, Vector]) -> dict[str, Vector | None]:
        needs_knots = "df" in arguments and "knots" not in arguments
        if "boundary_knots" in arguments and not needs_knots:
            return {}
        (x,) = self._training_columns([one_column(arguments["x"])])
        ends = arguments.get("boundary_knots") or constant([x.min(), x.max()])
        learned: dict[str, Vector | None] = {"df": None, "Boundary.knots": ends}
        if not needs_knots:
            return learned
        df = polynomials.basis_size(arguments["df"], "df", 1)
        fewest = splines.spline_degree(arguments.get("degree")) if name == "bs" else 1
        fewest += flag(arguments.get("intercept"), "intercept")
        if df < fewest:
            self.evaluator.warnings[f"'df' was too small; have used {fewest}"] = None
        if df > fewest:
            count = df - fewest
            knots, was_moved = splines.knots_at_quantiles(x, splines.boundary_of(ends), count)
            learned["knots"] = constant(knots)
            if was_moved:
                self.evaluator.warnings["knots that fell on the boundary were moved inside"] = None
        return learned


def labels_unlisted_levels(node: Node) -> bool:
    """Whether a call gives labels to a factor's levels without saying what those levels are."""
    if not isinstance(node, Call) or node.function not in ("factor", "ordered"):
        return False
    given = match_arguments(node)
    return "labels" in given and "levels" not in given


def _operand(node: Call, parameter: str) -> Node:
    return node.operands[match_arguments(node).index(parameter)]


def _levels(known: Call) -> Node:
    return _operand(known, "levels")


def _with_arguments(node: Call, changes: Mapping[str, Node | None]) -> Call:
    """The call with some arguments replaced, added or, for None, removed."""
    matched = list(zip(match_arguments(node), node.operands, strict=True))
    named = {parameter: operand for parameter, operand in matched if parameter != DOTS} | {
        **changes
    }
    kept = {parameter: operand for parameter, operand in named.items() if operand is not None}
    dots = [operand for parameter, operand in matched if parameter == DOTS]
    return call(node.function, kept.pop("x"), *dots, **kept)


def literal(vector: Vector) -> Node:
    """The tree of a constant."""
    if vector.kind == "list":
        tags = tuple(item.tag for item in vector.items)
        return Call("list", tuple(map(literal, vector.items)), tags)
    entries: list[Node]
    if vector.is_coded and len(vector.values) > 1:
        return Texts(tuple(vector.texts()))
    if vector.is_coded:
        entries = [Constant("text", text) for text in vector.texts()]
    else:
        entries = [_number(value) for value in vector.values.tolist()]
    return entries[0] if len(entries) == 1 else call("c", *entries)


def _number(value: float) -> Node:
    size = Constant("number", abs(float(value)))
    return call("-", size) if value < 0 else size
