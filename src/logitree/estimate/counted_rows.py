"""Checks on a survey whose rows each count several observations, which become sampling units."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from logitree.arrays import Floats
from logitree.data.response import NumericResponse
from logitree.data.sample_design import SampleDesign
from logitree.errors import DataError
from logitree.inference.observed import Observed
from logitree.inference.sandwich import linearised_meat

# Whole weights that average this much are likelier a survey's than counts of its respondents.
_LARGE_WEIGHT = 20
# Rows that add less than this share to the variance do too little harm to mention.
_HARMLESS_EXCESS = 0.2


def check_frequencies(observed: Observed) -> tuple[str, ...]:
    """Refuse, or else doubt, counts of observations that look like sampling weights."""
    spec = observed.model.spec
    response = observed.response
    rows = observed.new.complete
    is_precision = isinstance(response, NumericResponse) and not response.counts_trials
    if spec.sampling_weights or is_precision:
        return ()
    counts = response.frequencies[rows]
    source = f"weights={spec.weights!r}" if spec.weights else response.name
    fractional = ~np.isclose(counts, counts.round(), rtol=1e-9, atol=0)
    if fractional.any():
        fault = (
            f"{source} counts observations, but gives {counts[fractional][0]:g} of them. A "
            "survey's weights belong in sampling_weights=, with a row for each respondent."
        )
        if spec.strata or spec.fpc:
            raise DataError(fault)
        return (f"{fault} As counts, they change the number of observations and any prior's pull.",)
    if spec.cluster or _has_trials(observed) or counts.mean() < _LARGE_WEIGHT:
        return ()
    return (
        f"By {source}, {len(rows):,} rows stand for {counts.sum():,.0f} sampled observations. If "
        "those are a survey's weights the errors are far too small: give them as "
        "sampling_weights=. If they are counts, add sampling_weights= of 1 to say so.",
    )


def trials_remark(observed: Observed) -> tuple[str, ...]:
    """What was assumed of rows that hold several trials, where no clusters say."""
    spec = observed.model.spec
    if spec.cluster or spec.replicates or not _has_trials(observed):
        return ()
    return (
        "Each trial that a row counts is taken as a sampling unit. If whole rows were sampled, as "
        "R's svyglm assumes, give cluster= a label for each row.",
    )


def check_trials(
    observed: Observed, design: SampleDesign, factor: Floats, meat: Floats
) -> tuple[str, ...]:
    """A doubt, if rows vary more than the independent trials that gave `meat` would."""
    spec = observed.model.spec
    # A row that is repeated varies more in any case.
    if not _has_trials(observed) or (spec.weights and spec.terms.count_names):
        return ()
    inside = design.strata >= 0
    units = np.bincount(design.strata[inside], minlength=len(design.units)).astype(np.float64)
    by_row = replace(design, clusters=np.arange(len(inside)), units=units)
    ratios = np.linalg.pinv(meat, hermitian=True) @ linearised_meat(observed, by_row, factor)
    ratio = float(np.trace(ratios)) / len(meat)
    rows = observed.new.complete
    variances = observed.weights[rows] ** 2 / design.observations[rows]
    chance = np.sqrt(2 * variances @ variances) / variances.sum()
    if ratio < 1 + _HARMLESS_EXCESS + 4 * chance:
        return ()
    return (
        f"The rows vary {ratio:.2g} times as much as independent trials would, so the errors are "
        "too small if whole rows were sampled. Give cluster= a label for each row.",
    )


def _has_trials(observed: Observed) -> bool:
    """Whether the outcome is counts or shares, with several observations in some row."""
    response = observed.response
    rows = observed.new.complete
    if observed.model.spec.terms.count_names:
        return bool((response.observations(np.ones(len(response.frequencies)))[rows] > 1).any())
    return isinstance(response, NumericResponse) and response.counts_trials and not response.labels
