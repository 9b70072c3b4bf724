"""A fit's coefficients, as labelled pandas objects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import special

from logitree.inference.fitted import FittedModel


def coefficient_index(model: FittedModel) -> pd.Index[Any]:
    part = model.spec.kind.part
    labels = model.structure.labels
    terms = [term for _, term in labels]
    if part is None:
        return pd.Index(terms, name="term")
    # Levels in the order of the fit keep pandas from warning about an unsorted index.
    part_codes, parts = pd.factorize(np.array([name for name, _ in labels], dtype=object))
    term_codes, term_names = pd.factorize(np.array(terms, dtype=object))
    return pd.MultiIndex(
        [list(model.rule.categories[1:] if part == "category" else parts), list(term_names)],
        cast("list[Sequence[int]]", [part_codes, term_codes]),
        names=[part, "term"],
        verify_integrity=False,
    )


def tidy(model: FittedModel, level: float) -> pd.DataFrame:
    summary = model.uncertainty.summarise(model.coefficients)
    table = summary.table(dict(coefficient_index(model).to_frame(index=False)), level)
    df = summary.df
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = (summary.estimate - model.null_values) / summary.std_error
    tail = (
        special.ndtr(-abs(statistic)) if np.isinf(df).all() else special.stdtr(df, -abs(statistic))
    )
    table = table.assign(statistic=statistic, p_value=2 * tail)
    return table.assign(**model.uncertainty.more_columns(model.coefficients, df))
