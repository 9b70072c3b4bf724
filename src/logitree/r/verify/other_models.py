"""How far the usual models for categories are from a fit."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import pandas as pd

from logitree.api import multinom, polr
from logitree.errors import LogitreeError, LogitreeWarning
from logitree.r.verify.from_fit import category_problem
from logitree.results.fit import Fit

# Rows times coefficients, past which this would take far longer than the check itself.
_MOST_WORK = 2e7


def other_models(fit: Fit, data: Any) -> pd.DataFrame | None:
    """`multinom` and `polr`, fitted to the same rows with the main fixed terms."""
    problem = category_problem(fit, data)
    if problem is None:
        return None
    models: dict[str, Any] = {"nnet::multinom": multinom}
    if problem.ordered:
        models["MASS::polr"] = polr
    ours = fit.predict(problem.frame)
    predicted = ours.notna().all(axis=1).to_numpy()
    frame = problem.frame[predicted]
    rows = []
    for name, model in models.items():
        if model.__name__ == problem.function:
            continue
        if len(frame) * len(fit.coef) > _MOST_WORK:
            rows.append((name, np.nan, np.nan, "not fitted: it would take too long"))
            continue
        try:
            with warnings.catch_warnings(action="ignore", category=LogitreeWarning):
                other = model(problem.formula, frame, weights=problem.weights, engine="r")
                gaps = np.abs(other.predict().to_numpy() - ours[predicted].to_numpy())
            rows.append((name, np.nanmax(gaps), other.loglik - fit.loglik, ""))
        except LogitreeError as error:
            rows.append((name, np.nan, np.nan, f"not fitted: {error}"))
    columns = ["model", "largest_probability_difference", "loglik_minus_ours", "note"]
    return pd.DataFrame(rows, columns=columns) if rows else None
