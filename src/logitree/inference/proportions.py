"""Raw counts and fractions in each cell, beside the model's average there."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Bools, Floats, Ints
from logitree.data.replicate_weights import ReplicateWeights
from logitree.data.sample_design import SampleDesign
from logitree.errors import DataError, SpecError
from logitree.inference.cell_shares import CellShares
from logitree.inference.cells import Cells
from logitree.inference.observed import Observed
from logitree.inference.uncertainty import barnard_rubin, critical_value


def proportions(observed: Observed, by: Any, level: float) -> pd.DataFrame:
    """Intervals are Wilson's, on the sample size that would give each fraction's variance."""
    new = observed.new
    model = observed.model
    if not model.rule.gives_probabilities:
        raise SpecError(f"A {model.spec.family} outcome has no proportions.")
    cells = Cells.of(new.table, by, new.complete)
    labels = model.rule.outputs
    if not len(cells):
        raise DataError("by= is missing in every fitted row.")

    def block(positions: Ints) -> tuple[Floats, ...]:
        plain = cells.membership(positions, observed.frequencies[positions])
        weighted = cells.membership(positions, observed.weights[positions])
        outcomes = observed.response.outcomes(positions).T
        predicted = model.predictions(new.encode(positions)).T
        ones = np.ones((len(positions), 1))
        return plain @ outcomes, plain @ ones, *(weighted @ v for v in (outcomes, predicted, ones))

    count, size, chosen, expected, total = new.total(block, len(labels))
    share = chosen / total
    variance, df, unvaried = _pooled_variance(observed, cells)
    binomial = share * np.maximum(1 - share, 0)
    effective = np.where(binomial > 1e-12, binomial / np.maximum(variance, 1e-300), unvaried)
    z = critical_value(level, df)
    middle = share + z**2 / (2 * effective)
    shrink = 1 + z**2 / effective
    half = z * np.sqrt(variance + (z / (2 * effective)) ** 2)
    columns = {
        "count": count,
        "total": size + 0 * count,
        "estimate": share,
        "std_error": np.sqrt(variance),
        "conf_low": ((middle - half) / shrink).clip(0, share),
        "conf_high": ((middle + half) / shrink).clip(share, 1),
        "model": expected / total,
    }
    table = {"category": list(labels) * len(cells)} | {k: v.ravel() for k, v in columns.items()}
    return cells.labelled(pd.DataFrame(table))


def _pooled_variance(observed: Observed, cells: Cells) -> tuple[Floats, Any, Floats]:
    """The fractions' variances, their degrees of freedom, and each cell's size by Kish's rule."""
    count = observed.model.uncertainty.imputations
    imputation = observed.imputation
    parts = [_variance(observed, cells, imputation == i) for i in range(count)]
    shares, variances, dfs, sizes = (
        np.ma.masked_invalid(part) for part in zip(*parts, strict=True)
    )
    within, df, size = (np.asarray(part.mean(axis=0)) for part in (variances, dfs, sizes))
    if count == 1:
        return within, df, size
    between = (1 + 1 / count) * shares.var(axis=0, ddof=1).filled(0)
    missing_share = between / np.maximum(within + between, 1e-300)
    return within + between, barnard_rubin(missing_share, count - 1, df), size


def _variance(
    observed: Observed, cells: Cells, data_set: Bools
) -> tuple[Floats, Floats, Floats, Floats]:
    """For one data set: the fractions, their variances and degrees of freedom, and Kish's sizes."""
    spec = observed.model.spec
    table = observed.new.table
    fitted = observed.new.complete[data_set[observed.new.complete]]
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = CellShares.of(observed, cells, fitted[cells.codes[fitted] >= 0])
        if spec.replicates:
            weights = ReplicateWeights.read(spec, table, shares.rows)
            variance, df = shares.replicated(weights, observed.model.uncertainty.df)
        elif spec.has_survey_design:
            design = SampleDesign.read(spec, table, observed.response, fitted, data_set)
            variance, df = shares.linearised(design)
        else:
            variance, df = shares.independent()
            for groups in observed.new.groups:
                clustered, fewer = shares.linearised(SampleDesign.of_groups(groups, shares.rows))
                # Group terms can only add variance.
                df = np.where(clustered > variance, fewer, df)
                variance = np.maximum(clustered, variance)
        return shares.value, variance, df + 0 * variance, shares.sizes + 0 * variance
