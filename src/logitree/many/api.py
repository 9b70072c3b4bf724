"""`lt.bayesglm_many`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse as sp

from logitree.api import bayesglm, request
from logitree.data.table import Table
from logitree.errors import DataError, FormulaError, listing
from logitree.formula.deparse import quoted
from logitree.formula.terms import parse_formula
from logitree.many.fits import ManyFits, fit_outcomes
from logitree.many.model import OUTCOME, SharedModel
from logitree.many.outcomes import ByOutcome
from logitree.parallel import single_threaded_blas
from logitree.spec.aliases import BySlope, ColumnLike, ContrastsLike, DataLike, LinkLike, OtherFrame
from logitree.spec.arguments import DEFAULT_FAMILY
from logitree.spec.prior import Prior, Scaling
from logitree.spec.spec import Spec

# The data's rows, with a column for each outcome.
OutcomesLike: TypeAlias = pd.DataFrame | OtherFrame | NDArray[Any] | sp.sparray | sp.spmatrix


def bayesglm_many(
    formula: str,
    data: DataLike,
    outcomes: OutcomesLike | Sequence[str],
    *,
    family: str = DEFAULT_FAMILY,
    link: LinkLike | None = None,
    variance: str | None = None,
    weights: ColumnLike | OutcomesLike | None = None,
    offset: ColumnLike | OutcomesLike | None = None,
    prior: Prior | None = None,
    prior_mean: BySlope = Prior.mean,
    prior_scale: BySlope | None = None,
    prior_df: BySlope = Prior.df,
    prior_mean_for_intercept: float = Prior.intercept_mean,
    prior_scale_for_intercept: float | None = None,
    prior_df_for_intercept: float = Prior.intercept_df,
    scaled: Scaling = Prior.scaled,
    contrasts: ContrastsLike | None = None,
    keep_order: bool | None = None,
    maxit: int | None = None,
    n_jobs: int | None = None,
) -> ManyFits:
    """`bayesglm` for each of many outcomes, on the same predictors, by the NumPy solver.

    `formula` is a right side, such as "~ x + z". `outcomes` is a DataFrame, an array or a sparse
    matrix, with a column for each; or a list of the data's columns. Each is fitted to the rows in
    which it is not missing. One that cannot be fitted is listed in the result's `problems`.

    `weights` and `offset` are one column for all the outcomes, or else a table shaped like
    `outcomes`. `n_jobs` is joblib's. The other arguments are as in `bayesglm`.
    """
    options = dict(locals())
    for name in ("formula", "data", "outcomes", "n_jobs"):
        del options[name]
    if not isinstance(formula, str) or not formula.lstrip().startswith("~"):
        raise FormulaError(
            f"The formula must be a right side, such as '~ x + z', since outcomes= gives the left; "
            f"got {formula!r}."
        )
    table = Table(data)
    if isinstance(outcomes, list | tuple | pd.Index) and all(isinstance(n, str) for n in outcomes):
        columns = {name: table.series(name).array for name in outcomes}
        outcomes = pd.DataFrame(columns, table.index)[list(outcomes)]
    read = ByOutcome.read(outcomes, table, "outcomes")
    is_realigned = isinstance(outcomes, pd.DataFrame) and not outcomes.index.equals(table.index)
    by_outcome = {}
    for role in ("weights", "offset"):
        if len(getattr(options[role], "shape", ())) == 2:
            if is_realigned and not isinstance(options[role], pd.DataFrame):
                raise DataError(
                    f"outcomes is matched to the data by its index, which differs, so the rows of "
                    f"an array of {role} could be in either's order. Give a DataFrame."
                )
            by_outcome[role] = _matching(options[role], read, table, role)
            options[role] = None
    defaults = bayesglm.__kwdefaults__ or {}
    text = f"{quoted(OUTCOME)} {formula.strip()}"
    spec, table = request(bayesglm, text, data, **defaults | options | {"engine": "numpy"})
    if "." in formula:
        spec = _without_outcomes_in_dot(spec, table, read)
    with single_threaded_blas:
        model = SharedModel.of(spec, table)
    tables = read, by_outcome.get("weights"), by_outcome.get("offset")
    return ManyFits(model, tables, fit_outcomes(model, tables, n_jobs), n_jobs)


def _matching(given: Any, outcomes: ByOutcome, table: Table, role: str) -> ByOutcome:
    """Weights or offsets with a column for each outcome, matched by name if both have names."""
    if isinstance(given, pd.DataFrame) and outcomes.are_named and given.columns.is_unique:
        places = given.columns.to_flat_index().get_indexer(outcomes.names)
        if (places < 0).any():
            raise DataError(f"{role} has no column for {listing(outcomes.names[places < 0])}.")
        given = given.iloc[:, places]
    read = ByOutcome.read(given, table, role)
    if len(read.names) != len(outcomes.names):
        raise DataError(
            f"{role} has {len(read.names):,} columns for {len(outcomes.names):,} outcomes. Give a "
            "column for each, or a one-dimensional one for all."
        )
    if read.are_named and outcomes.are_named and not np.all(read.names == outcomes.names):
        raise DataError(f"{role} must have the columns of outcomes, in the same order.")
    if read.not_numbers:
        raise DataError(
            f"{role} must be numbers, but {listing(read.names[[*read.not_numbers]])} is not."
        )
    return read


def _without_outcomes_in_dot(spec: Spec, table: Table, outcomes: ByOutcome) -> Spec:
    taken = {*spec.columns, *map(str, outcomes.names if outcomes.are_named else ())}
    others = tuple(name for name in table.names if name not in taken)
    parsed = parse_formula(spec.formula, others, keep_order=spec.keeps_order)
    text = f"{quoted(OUTCOME)} ~ {parsed.right_side()}"
    return replace(spec, formula=text, explicit_formula=text, parsed=parsed)
