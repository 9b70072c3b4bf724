"""Raw counts and fractions in each cell, beside the model's average there."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse as sp

from logitree.arrays import Floats, Ints
from logitree.errors import DataError, SpecError
from logitree.inference.cells import Cells
from logitree.inference.observed import Observed
from logitree.inference.sandwich import cluster_codes, sampled_units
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
    rows = new.complete[cells.codes[new.complete] >= 0]

    def block(positions: Ints) -> tuple[Floats, ...]:
        plain = cells.membership(positions, observed.frequencies[positions])
        weighted = cells.membership(positions, observed.weights[positions])
        outcomes = observed.response.outcomes(positions).T
        predicted = model.predictions(new.encode(positions)).T
        ones = np.ones((len(positions), 1))
        return plain @ outcomes, plain @ ones, *(weighted @ v for v in (outcomes, predicted, ones))

    count, size, chosen, expected, total = new.total(block, len(labels))
    share = chosen / total
    variance, df, unvaried = _pooled_variance(observed, cells, rows)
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


def _pooled_variance(observed: Observed, cells: Cells, rows: Ints) -> tuple[Floats, Any, Floats]:
    """The fractions' variances, their degrees of freedom, and each cell's size by Kish's rule."""
    count = observed.model.uncertainty.imputations
    imputation = observed.imputation
    parts = [_variance(observed, cells, rows[imputation[rows] == i]) for i in range(count)]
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
    observed: Observed, cells: Cells, rows: Ints
) -> tuple[Floats, Floats, Floats, Floats]:
    """For one data set: fractions, variances by linearisation, degrees of freedom and sizes."""
    model = observed.model
    outcomes = observed.response.outcomes(rows).T
    frequencies = observed.response.frequencies[rows]
    factors = np.ones(len(rows)) if observed.factors is None else observed.factors[rows]
    weighted = cells.membership(rows, frequencies * factors)
    squared = cells.membership(rows, frequencies * factors**2)
    with np.errstate(divide="ignore", invalid="ignore"):
        total = weighted.sum(axis=1)[:, None]
        squares = squared.sum(axis=1)[:, None]
        share = weighted @ outcomes / total
        variance = (squared @ outcomes * (1 - 2 * share) + squares * share**2) / total**2
        if model.spec.sampling_weights and not model.spec.cluster:
            variance *= 1 + 1 / (sampled_units(observed) - 1)
        variance = np.maximum(variance, 0)
        df = np.full(share.shape, 1e12)
        gaps = (outcomes - share[cells.codes[rows]]) * (frequencies * factors)[:, None]
        declared = cluster_codes(observed)
        for codes in observed.new.groups if declared is None else [declared]:
            sums, found = _squared_sums(gaps, cells, rows, codes)
            units = len(np.unique(codes[rows])) if declared is None else sampled_units(observed)
            clustered = sums / total**2 * units / max(units - 1, 1)
            # A cell within one cluster is about that cluster. Group terms can only add variance.
            used = (found > 1) & ((clustered > variance) | (declared is not None))
            variance = np.where(used, clustered, variance)
            df = np.where(used, found - 1, df)
        return share, variance, df, total**2 / squares + 0 * share


def _squared_sums(gaps: Floats, cells: Cells, rows: Ints, codes: Ints) -> tuple[Floats, Floats]:
    """In each cell: the sum of squares of its clusters' total `gaps`, and how many it has."""
    pairs, places = np.unique(codes[rows] * len(cells) + cells.codes[rows], return_inverse=True)
    sums = sp.csr_array((np.ones(len(rows)), (places, np.arange(len(rows))))) @ gaps
    in_cell = sp.csr_array(
        (np.ones(len(pairs)), (pairs % len(cells), np.arange(len(pairs)))),
        shape=(len(cells), len(pairs)),
    )
    return np.asarray(in_cell @ sums**2), np.asarray(in_cell.sum(axis=1))[:, None]
