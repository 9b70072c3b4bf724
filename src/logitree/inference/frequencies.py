"""Frequency weights, which cannot go with imputed rows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from logitree.arrays import Floats
from logitree.data.table import fingerprint
from logitree.errors import DataError
from logitree.inference.fitted import FittedModel
from logitree.inference.observed import Observed


def are_categories(model: FittedModel, outcomes: Floats) -> bool:
    """Whether each row of some outcomes is of one category, and is no share and no number."""
    return model.rule.gives_probabilities and not (outcomes > np.floor(outcomes)).any()


def are_frequencies(model: FittedModel, outcomes: Floats) -> bool:
    """Whether a row's weight says how often it occurred, and is no trials and no precision."""
    are_shares = model.rule.gives_probabilities and not are_categories(model, outcomes)
    return not are_shares and model.rule.dispersion == 1


def refuse_frequencies(model: FittedModel) -> None:
    """A row that stands for several observations needs a value for each, and was given one."""
    if not model.spec.weights:
        return
    observed = Observed.of(model)
    rows = observed.new.complete
    response = observed.response
    if are_frequencies(model, response.outcomes(rows)) and response.frequencies[rows].max() > 1:
        raise DataError(
            "weights= makes a row stand for several observations, but it was imputed as one, so "
            "the estimates and errors would be wrong. Give each observation a row before imputing, "
            'as by data.loc[data.index.repeat(data["n"])].drop(columns="n"), and leave out '
            "weights=. If they are a survey's weights, pass them as sampling_weights=."
        )


def refuse_imputed_frequencies(models: Sequence[FittedModel]) -> None:
    """The same, for fits whose data sets differ in their values but not in their weights.

    Rows that were counted after they were imputed have different weights in each data set.
    """
    name = models[0].spec.weights
    if not name or not all(model.has_rows for model in models):
        return
    weights = {fingerprint(model.training_table(), [name]) for model in models}
    if len(weights) == 1 and len({model.data_fingerprint for model in models}) > 1:
        refuse_frequencies(models[0])
