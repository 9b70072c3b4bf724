"""Wald tests of linear hypotheses, on the joint covariance of all stages."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Floats, Ints
from logitree.errors import SpecError, suggestion
from logitree.inference.estimand import Linear
from logitree.inference.fitted import FittedModel
from logitree.inference.overlap import overlapping_test
from logitree.inference.uncertainty import TEST_COLUMNS, Test
from logitree.model.structure import Structure
from logitree.spec.labels import spell


def wald_test(
    model: FittedModel, matrix: Floats, value: Any = None, given: Floats | None = None
) -> Test:
    """That `matrix` @ coefficients = `value`, which by default is its value under the null.

    With further restrictions `given`, it is the test for a fit in which those hold.
    Restrictions that repeat others, or that the model imposes, add no degree of freedom.
    """
    if model.spec.kind.is_reduction:
        assert given is None
        return overlapping_test(
            model, matrix, _gaps(model, matrix, value), partial(_whitened, model)
        )
    whitened = _whitened(model, _restrictions(model, matrix, value))
    if given is not None and len(given):
        held = _whitened(model, _restrictions(model, given))
        factors = model.uncertainty.all_factors
        model.uncertainty.require_testable(len(whitened.value) + len(held.value))
        overlap = whitened.moves(factors) @ held.moves(factors).T
        whitened = _whitened(model, whitened - held.combined(overlap))
    return model.uncertainty.test(whitened)


def _restrictions(model: FittedModel, matrix: Floats, value: Any = None) -> Linear:
    """Each scaled so that, were its coefficients' errors to add up, its own would be one."""
    sizes = np.maximum(np.abs(matrix) @ model.standard_errors, 1e-300)
    return Linear(_gaps(model, matrix, value) / sizes, matrix / sizes[:, None])


def _gaps(model: FittedModel, matrix: Floats, value: Any) -> Floats:
    target = matrix @ model.null_values if value is None else value
    return np.asarray(matrix @ model.coefficients.value - target)


def _whitened(model: FittedModel, estimand: Linear) -> Linear:
    moves = estimand.moves(model.uncertainty.all_factors)
    directions, spreads, _ = np.linalg.svd(moves, full_matrices=False)
    kept = spreads > 1e-9
    return estimand.combined((directions[:, kept] / spreads[kept]).T)


def selecting(structure: Structure, positions: Ints | list[int]) -> Floats:
    """The matrix whose rows pick out some coefficients."""
    matrix = np.zeros((len(positions), len(structure.labels)))
    matrix[np.arange(len(positions)), positions] = 1
    return matrix


def wald(model: FittedModel, hypotheses: Any, value: Any) -> pd.DataFrame:
    structure = model.structure
    named = (str, tuple, Mapping)
    if isinstance(hypotheses, named):
        hypotheses = [hypotheses]
    if isinstance(hypotheses, list) and all(isinstance(each, named) for each in hypotheses):
        rows = [row for hypothesis in hypotheses for row in _rows(structure, hypothesis)]
    else:
        rows = np.atleast_2d(hypotheses).tolist()
    size = len(structure.labels)
    if np.ndim(rows) != 2 or len(rows[0]) != size or np.shape(value) not in ((), (len(rows),)):
        raise SpecError(
            "A hypothesis is a term, a (stage, term) pair, a dict of weights by those, or a row "
            f"of {size} weights; and value= is one number, or one for each restriction."
        )
    test = wald_test(model, np.array(rows, dtype=np.float64), value)
    return pd.DataFrame([test.line()], columns=TEST_COLUMNS)


def _rows(structure: Structure, hypothesis: Any) -> list[Floats]:
    """A dict is one weighted sum. A name restricts each coefficient that it matches."""
    if not isinstance(hypothesis, Mapping):
        return list(selecting(structure, _matches(structure, hypothesis)))
    row = np.zeros(len(structure.labels))
    for key, weight in hypothesis.items():
        position, *others = _matches(structure, key)
        if others:
            raise SpecError(
                f"{key!r} names several coefficients. Give a weight to each (stage, term) pair."
            )
        row[position] += weight
    return [row]


def _matches(structure: Structure, key: Any) -> list[int]:
    part, name = key if isinstance(key, tuple) else (None, key)
    terms = [structure.encoding.terms[t].label if t else "" for t in structure.coefficient_terms]
    found = [
        position
        for position, (label, term) in enumerate(zip(structure.labels, terms, strict=True))
        if name in (label[1], term) and (part is None or spell(part) == label[0])
    ]
    if not found:
        known = structure.labels if isinstance(key, tuple) else [n for _, n in structure.labels]
        raise SpecError(
            f"The fit has no coefficient {key!r}. {suggestion(key, dict.fromkeys(known))}"
        )
    return found


def require_comparable_slopes(model: FittedModel) -> None:
    rule = model.rule.single_tree
    if not (rule and rule.couples_stages):
        rule = model.rule.as_yes_no_tree("A test of equal slopes")
    if len({stage.family for stage in rule.stages}) > 1:
        raise SpecError("The stages' links differ, so their slopes are in different units.")


def equal_slopes(model: FittedModel) -> pd.DataFrame:
    structure = model.structure
    firsts = dict[int, int]()
    pairs = dict[str, list[tuple[int, int]]]()
    for position, column in enumerate(structure.coefficient_columns):
        if column and firsts.setdefault(column, position) != position:
            term = structure.encoding.terms[structure.encoding.term_of_column[column]]
            pairs.setdefault(term.label, []).append((position, firsts[column]))
    if not pairs:
        raise SpecError("No slope is in more than one stage, so there is nothing to compare.")
    lines = []
    for label, found in [*pairs.items(), ("all", [p for each in pairs.values() for p in each])]:
        later, first = (selecting(structure, list(side)) for side in zip(*found, strict=True))
        lines.append((label, *wald_test(model, later - first).line()))
    return pd.DataFrame(lines, columns=["term", *TEST_COLUMNS])
