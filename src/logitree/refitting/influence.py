"""What the prior alone says, what the data alone say, and what they say together."""

from __future__ import annotations

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from logitree.data.table import Table
from logitree.errors import FitError, IdentificationWarning, LogitreeWarning, SpecError, warn
from logitree.estimate.driver import fit_model
from logitree.inference.fitted import FittedModel
from logitree.inference.predict import predict_interval
from logitree.inference.uncertainty import INTERVAL_COLUMNS
from logitree.model.rows import NewRows


def prior_influence(
    model: FittedModel, table: Table, new: Table, level: float, groups: str
) -> pd.DataFrame:
    if not model.is_one_model or model.rule.count_distribution is None:
        raise SpecError(
            "Setting the prior against the data needs one fit to categories, or a binomial or "
            "Poisson lt.bayesglm."
        )

    def predicted(fitted: FittedModel) -> pd.DataFrame:
        return predict_interval(fitted, NewRows.read(fitted.structure, new, groups), level)

    specs = {
        "prior": replace(model.spec.without_design(), sampling_weights=None),
        "data": model.spec.without_priors(),
    }
    both = predicted(model)
    parts = {}
    for source, spec in specs.items():
        try:
            with warnings.catch_warnings(action="ignore", category=LogitreeWarning):
                by_numpy = replace(spec, engine="numpy")
                like = model.structure.encoding
                parts[source] = predicted(
                    fit_model(by_numpy, table, like, silence_data=source == "prior")
                )
        except FitError as error:
            warn(f"The {source} alone give no estimate. {error}", IdentificationWarning)
            parts[source] = both.assign(**dict.fromkeys(INTERVAL_COLUMNS, np.nan))
    joined = pd.concat(parts | {"both": both}, names=["source"]).reset_index("source")
    columns = ["row", "category", "source", *INTERVAL_COLUMNS]
    return joined.sort_index(kind="stable").reset_index(drop=True)[columns]
