"""Wald tests of linear hypotheses, on the joint covariance of all stages."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from logitree.arrays import Floats, Ints
from logitree.data.encoding import INTERCEPT
from logitree.errors import SpecError, suggestion
from logitree.model.record import Record
from logitree.model.rules import binary_tree
from logitree.spec.labels import spell

TEST_COLUMNS = ["statistic", "df", "p_value", "test"]


@dataclass(frozen=True)
class Test:
    """A chi-squared statistic. With finite `residual_df` it is referred to the F distribution."""

    statistic: float
    df: float
    name: str
    residual_df: float = math.inf

    def line(self) -> tuple[float, float, float, str]:
        statistic = max(self.statistic, 0.0)
        if self.df <= 0:
            return statistic, 0, math.nan, self.name
        if math.isinf(self.residual_df):
            return statistic, self.df, float(special.chdtrc(self.df, statistic)), self.name
        return (
            statistic,
            self.df,
            float(special.fdtrc(self.df, self.residual_df, statistic / self.df)),
            self.name,
        )


class Wald:
    def __init__(self, record: Record) -> None:
        self.record, self.coef = record, record.coefficients()
        self.factors = list(record.coefficient_factors())
        self.errors = record.standard_errors()
        self.degrees = record.degrees(self.errors**2, record.between().standard_errors() ** 2)

    def test(self, matrix: Floats, value: Any = 0.0) -> Test:
        """Restrictions that repeat others, or that the model imposes, add no degree of freedom."""
        sizes = np.maximum(np.abs(matrix) @ self.errors, 1e-300)
        moves = np.hstack([matrix[:, at] @ factor for at, factor in self.factors]) / sizes[:, None]
        directions, spreads, _ = np.linalg.svd(moves, full_matrices=False)
        kept = spreads > 1e-9
        whitened = ((matrix @ self.coef - value) / sizes) @ directions[:, kept] / spreads[kept]
        df = np.min(
            np.broadcast_to(self.degrees, len(self.coef))[matrix.any(axis=0)], initial=np.inf
        )
        return Test(float(whitened @ whitened), int(kept.sum()), "Wald", float(df))

    def zero(self, positions: Ints) -> Test:
        if not len(positions):
            return Test(0.0, 0, "Wald", self.record.df)
        matrix = np.zeros((len(positions), len(self.coef)))
        matrix[np.arange(len(positions)), positions] = 1
        return self.test(matrix)


def term_of_coefficients(record: Record) -> Ints:
    """Each coefficient's term; 0, the intercept's, for a cutpoint too."""
    terms = np.zeros(len(record.labels), dtype=np.intp)
    for predictor in record.predictors:
        terms[predictor.params] = record.encoding.term_of_column[predictor.columns]
    return terms


def wald(record: Record, hypotheses: Any, value: Any) -> pd.DataFrame:
    listed = isinstance(hypotheses, list) and all(
        isinstance(h, str | tuple | Mapping) for h in hypotheses
    )
    if listed or isinstance(hypotheses, str | tuple | Mapping):
        rows = [
            row for own in (hypotheses if listed else [hypotheses]) for row in _rows(record, own)
        ]
    else:
        rows = np.atleast_2d(hypotheses).tolist()
    if (
        np.ndim(rows) != 2
        or len(rows[0]) != len(record.labels)
        or np.shape(value) not in ((), (len(rows),))
    ):
        raise SpecError(
            "A hypothesis is a term, a (stage, term) pair, a dict of weights by those, or a row "
            f"of {len(record.labels)} weights; and value= is one number, or one for each "
            "restriction."
        )
    return pd.DataFrame(
        [Wald(record).test(np.array(rows, dtype=np.float64), value).line()], columns=TEST_COLUMNS
    )


def _rows(record: Record, hypothesis: Any) -> list[Floats]:
    """A dict is one weighted sum. A name restricts each coefficient that it matches."""
    unit = np.eye(len(record.labels))
    if not isinstance(hypothesis, Mapping):
        return list(unit[_matches(record, hypothesis)])
    for key in hypothesis:
        if len(_matches(record, key)) > 1:
            raise SpecError(
                f"{key!r} names several coefficients. Give a weight to each (stage, term) pair."
            )
    return [
        sum(
            (weight * unit[_matches(record, key)[0]] for key, weight in hypothesis.items()),
            0 * unit[0],
        )
    ]


def _matches(record: Record, key: Any) -> list[int]:
    part, name = key if isinstance(key, tuple) else (None, key)
    terms = [
        record.encoding.terms[term].label if term else "" for term in term_of_coefficients(record)
    ]
    found = [
        position
        for position, ((own_part, own), term) in enumerate(zip(record.labels, terms, strict=True))
        if name in (own, term) and (part is None or spell(part) == own_part)
    ]
    if not found:
        known = record.labels if isinstance(key, tuple) else [own for _, own in record.labels]
        raise SpecError(
            f"The fit has no coefficient {key!r}. {suggestion(key, dict.fromkeys(known))}"
        )
    return found


def equal_slopes(record: Record) -> pd.DataFrame:
    rule = binary_tree(record.rule, "A test of equal slopes")
    if len({stage.link for stage in rule.stages if hasattr(stage, "link")}) > 1:
        raise SpecError("The stages' links differ, so their slopes are in different units.")
    unit, tester, terms = np.eye(len(record.labels)), Wald(record), term_of_coefficients(record)
    firsts: dict[str, int] = {}
    rows: dict[str, list[Floats]] = {}
    for position, (_, name) in enumerate(record.labels):
        if name != INTERCEPT and firsts.setdefault(name, position) != position:
            rows.setdefault(record.encoding.terms[terms[position]].label, []).append(
                unit[position] - unit[firsts[name]]
            )
    if not rows:
        raise SpecError("No slope is in more than one stage, so there is nothing to compare.")
    parts = [*rows.items(), ("all", [row for own in rows.values() for row in own])]
    return pd.DataFrame(
        [(term, *tester.test(np.array(own)).line()) for term, own in parts],
        columns=["term", *TEST_COLUMNS],
    )
