"""Does the fitted story, independent decisions with these probabilities, resemble the data?"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse as sp

from logitree.arrays import Floats, Ints
from logitree.document import Document, Heading, Paragraph
from logitree.errors import LimitError, SpecError
from logitree.inference.cells import Cells
from logitree.inference.effects import Averager
from logitree.inference.observed import Observed
from logitree.inference.predict import outputs
from logitree.inference.predictors import PredictorColumn, estimated_columns
from logitree.inference.simulate import generator, positive_count
from logitree.model.rules import MeanRule

_BINS, _ALARM = 10, 0.05
_MOST_VALUES = 50_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """`table` has a test for each check and category. `ratio` is the observed misfit over the
    simulated, and `p_adjusted` allows for the whole table, so a true model has a 5% chance of
    any alarm. `calibration` holds the bins of predicted probability."""

    table: pd.DataFrame
    calibration: pd.DataFrame

    @property
    def ok(self) -> bool:
        return not self.table["alarm"].astype(bool).any()

    def summary(self) -> Document:
        verdict = (
            "The data resemble draws from the model."
            if self.ok
            else "The data differ from draws from the model."
        )
        return Document((Heading("Model check"), Paragraph(verdict), self.table))

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().to_html()


@dataclass(frozen=True)
class _Partition:
    """Cells whose totals are checked, for some of the outputs."""

    name: str
    cells: Cells
    outputs: list[int]
    two_sided: bool = False


def check(observed: Observed, by: Any, draws: int, seed: Any) -> Check:
    new, rule, counts = observed.new, observed.new.record.rule, observed.frequencies
    poisson = isinstance(rule, MeanRule) and rule.family.name == "poisson"
    if isinstance(rule, MeanRule) and rule.family.has_dispersion:
        raise SpecError(
            f"The {rule.family.name} family estimates its own variance, so this check does not "
            "apply."
        )
    if new.record.imputations > 1:
        raise SpecError(
            "check() is for a fit to one data set. Check the fit to each completed one."
        )
    if observed.factors is not None or (counts[new.complete] % 1).any():
        raise SpecError(
            "check() simulates whole observations, so it cannot use sampling weights or "
            "fractional weights."
        )
    draws, labels = positive_count("draws", draws), outputs(rule)
    predicted = new.fill((len(labels),), new.record.predict)
    partitions = _partitions(observed, predicted, by)
    if (
        sum(len(own.cells) * len(labels) for own in partitions) * max(draws, len(new.record.params))
        > _MOST_VALUES
    ):
        raise LimitError(
            "There are too many groups to simulate. Use fewer draws, or coarser groups."
        )
    totals = _simulated_totals(observed, predicted, partitions, draws, generator(seed), poisson)
    variances = predicted * (1 if poisson else 1 - predicted)
    keys, misfits, bins = [], [], []
    for partition, own in zip(partitions, totals, strict=True):
        membership = partition.cells.membership(new.complete, counts[new.complete])
        sizes = membership.sum(axis=1)
        gradients = Averager(new, counts, partition.cells)({})[1].reshape(
            len(sizes), len(labels), -1
        )
        for k, simulated in zip(partition.outputs, own, strict=True):
            expected, sd = (
                membership @ predicted[k, new.complete],
                np.sqrt(membership @ variances[k, new.complete]),
            )
            # One added observation's worth keeps a cell that expects next to nothing from ruling.
            unit = np.sqrt(sd**2 + 0.5)
            moves = np.hstack(
                [gradients[:, k, source.params] @ source.factor for source in new.record.sources]
            )
            misfits.append(
                _misfits(simulated - expected[:, None], sd, unit, moves * sizes[:, None])
            )
            keys.append((partition.name, labels[k], partition.two_sided))
            if partition.name == "calibration":
                low, high = np.quantile(simulated[:, 1:], [0.025, 0.975], axis=1)
                columns = {
                    "predicted": expected,
                    "observed": simulated[:, 0],
                    "simulated_low": low,
                    "simulated_high": high,
                }
                bins.append(
                    pd.DataFrame(
                        {"category": [labels[k]] * len(sizes), "total": sizes}
                        | {n: v / sizes for n, v in columns.items()}
                    )
                )
    return Check(_tests(keys, np.array(misfits)), pd.concat(bins, ignore_index=True))


def _partitions(observed: Observed, predicted: Floats, by: Any) -> list[_Partition]:
    new, every = observed.new, list(range(len(predicted)))
    partitions = [
        _Partition("calibration", _bins(observed, own), [k]) for k, own in enumerate(predicted)
    ]
    for name in estimated_columns(new.record):
        if not PredictorColumn.of(observed, name).levels:
            partitions.append(
                _Partition(f"along {name}", _bins(observed, new.table.column(name).values), every)
            )
    if by is not None:
        cells = Cells.of(new.table, by, new.complete)
        partitions.append(
            _Partition(f"totals by {', '.join(cells.keys.columns)}", cells, every, two_sided=True)
        )
    return partitions


def _bins(observed: Observed, values: Floats) -> Cells:
    """Up to ten bins of about equal numbers of observations. Equal values stay together."""
    rows = observed.new.complete
    own = np.nan_to_num(values[rows])
    order = np.argsort(own)
    shares = np.cumsum(observed.frequencies[rows][order]) / observed.frequencies[rows].sum()
    edges = own[order][np.searchsorted(shares, np.arange(1, _BINS) / _BINS)]
    found, places = np.unique(
        np.searchsorted(edges + 1e-12 * np.abs(edges), own), return_inverse=True
    )
    codes = np.full(len(values), -1)
    codes[rows] = places
    return Cells(pd.DataFrame(index=range(len(found))), codes)


def _simulated_totals(
    observed: Observed,
    predicted: Floats,
    partitions: list[_Partition],
    draws: int,
    rng: np.random.Generator,
    poisson: bool,
) -> list[Floats]:
    """For each partition, outputs by cells by data sets: the real one, and then the draws."""
    entropy, stops = int(rng.integers(2**63)), np.cumsum([len(own.cells) for own in partitions])

    def block(positions: Ints) -> list[Floats]:
        own, counts = (
            np.random.default_rng([entropy, positions[0]]),
            observed.frequencies[positions],
        )
        p, ones = predicted[:, positions], np.ones(len(positions))
        if poisson:
            drawn = own.poisson((p * counts)[..., None], (*p.shape, draws))
        elif (counts == 1).all():
            below = np.cumsum(p, axis=0)[..., None] > own.random((len(positions), draws))
            drawn = np.diff(below, axis=0, prepend=False)
        else:
            cells = np.vstack([p, np.maximum(1 - p.sum(axis=0), 0)])
            drawn = own.multinomial(
                counts.astype(np.int64), (cells / cells.sum(axis=0)).T, (draws, len(counts))
            ).T[:-1]
        both = np.concatenate([(observed.outcomes(positions) * counts)[..., None], drawn], axis=2)
        membership = sp.csr_array(
            sp.vstack([each.cells.membership(positions, ones) for each in partitions])
        )
        return [np.stack([membership @ each for each in both])]

    (totals,) = observed.new.total(block, draws * len(predicted) // 4)
    return [
        own[each.outputs]
        for each, own in zip(partitions, np.split(totals, stops[:-1], axis=1), strict=True)
    ]


def _misfits(residuals: Floats, sd: Floats, unit: Floats, moves: Floats) -> Floats:
    """Sums of squared standardised residuals, for the real data and then for each draw.

    Fitting has already shrunk the real residuals along the directions that the
    parameters can move; the simulated ones are shrunk alike, in place of a refit.
    """
    sd = np.maximum(sd, 1e-100)[:, None]
    directions, shares, _ = np.linalg.svd(moves / sd, full_matrices=False)
    simulated = residuals[:, 1:] / sd
    absorbed = (1 - np.sqrt(1 - np.minimum(shares, 1) ** 2))[:, None] * (directions.T @ simulated)
    shrunk = np.column_stack([residuals[:, 0], sd * (simulated - directions @ absorbed)])
    misfits: Floats = ((shrunk / unit[:, None]) ** 2).sum(axis=0)
    return misfits


def _tests(keys: list[tuple[str, Any, bool]], misfits: Floats) -> pd.DataFrame:
    """Westfall and Young's adjustment, by the largest departure in each data set."""
    two_sided, typical = np.array([key[2] for key in keys]), misfits[:, 1:].mean(axis=1)
    # Totals that the model's own terms reproduce leave nothing to test.
    testable = typical > 0.05
    roots = np.cbrt(misfits)
    scores = (roots - roots[:, 1:].mean(axis=1, keepdims=True)) / (
        roots[:, 1:].std(axis=1, keepdims=True) + 1e-100
    )
    departures = np.where(two_sided[:, None], np.abs(scores), scores)
    largest = departures[testable].max(axis=0, initial=-np.inf)
    p_value, adjusted = (
        np.where(testable, (own >= departures[:, :1]).mean(axis=1), np.nan)
        for own in (departures, largest[None])
    )
    alarms = np.where(two_sided, np.where(scores[:, 0] > 0, "varies more", "varies less"), "misfit")
    return pd.DataFrame(
        {
            "check": [key[0] for key in keys],
            "category": [key[1] for key in keys],
            "ratio": np.where(testable, misfits[:, 0] / np.maximum(typical, 0.05), np.nan),
            "p_value": p_value,
            "p_adjusted": adjusted,
            "alarm": np.where(adjusted <= _ALARM, alarms, ""),
        }
    )
