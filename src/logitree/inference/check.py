"""Does the fitted story, independent decisions with these probabilities, resemble the data?"""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse as sp

from logitree.arrays import Floats, Ints
from logitree.document import Document, Heading, Paragraph
from logitree.errors import LimitError, SpecError
from logitree.inference.averager import Averager
from logitree.inference.cells import Cells, bins_of
from logitree.inference.group_draw import predictions_at_a_draw
from logitree.inference.observed import Observed
from logitree.inference.predictors import PredictorColumn
from logitree.limits import MAX_CHECKED_VALUES
from logitree.spec.aliases import Seed
from logitree.spec.arguments import generator, positive_count

_BINS = 10
_ALARM = 0.05
_CALIBRATION = "calibration"


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """The result of comparing data with simulations from their model.

    `table` has a test for each check and category. `ratio` is the observed misfit over the
    simulated, and `p_adjusted` allows for the whole table, so a true model has a 5% chance of
    any alarm. `calibration` holds the bins of predicted probability.
    """

    table: pd.DataFrame
    calibration: pd.DataFrame

    @property
    def ok(self) -> bool:
        return not self.table["alarm"].astype(bool).any()

    def summary(self) -> Document:
        verdict = f"The data {'resemble' if self.ok else 'differ from'} draws from the model."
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


def check(observed: Observed, by: Any, draws: int, seed: Seed) -> Check:
    _require_checkable(observed)
    model = observed.model
    new = observed.new
    counts = observed.frequencies
    draws = positive_count("draws", draws)
    labels = model.rule.outputs
    rng = generator(seed)
    # The groups' modes follow their own rows' noise, and would make a true model look wrong.
    at_a_draw = bool(model.structure.groups or model.sampled)
    if model.sampled:
        params = model.draw_params(1, rng)[:, 0]
        predicted = new.fill((len(labels),), lambda rows: model.structure.predict(rows, params))
    elif at_a_draw:
        predicted = predictions_at_a_draw(observed, rng)
    else:
        predicted = new.fill((len(labels),), model.predictions)
    partitions = _partitions(observed, predicted, by)
    values_per_cell = len(labels) * max(draws, 0 if at_a_draw else model.structure.size)
    if sum(len(partition.cells) for partition in partitions) * values_per_cell > MAX_CHECKED_VALUES:
        raise LimitError(
            "There are too many groups to simulate. Use fewer draws, or coarser groups."
        )
    totals = _simulated_totals(observed, predicted, partitions, draws, rng)
    variances = model.rule.count_variances(predicted)
    keys = []
    misfits = []
    bins = []
    for partition, by_output in zip(partitions, totals, strict=True):
        membership = partition.cells.membership(new.complete, counts[new.complete])
        sizes = membership.sum(axis=1)
        # Residuals at a draw of the parameters have not been shrunk by fitting.
        moves: Floats = np.zeros((len(sizes) * len(labels), 0))
        if not at_a_draw:
            averages = Averager(model, new, counts, partition.cells)({})
            moves = averages.moves(model.uncertainty.factors)
        for k, simulated in zip(partition.outputs, by_output, strict=True):
            expected = membership @ predicted[k, new.complete]
            sd = np.sqrt(membership @ variances[k, new.complete])
            fitting = moves[k :: len(labels)] * sizes[:, None]
            misfits.append(_misfits(simulated - expected[:, None], sd, fitting))
            keys.append((partition.name, labels[k], partition.two_sided))
            if partition.name == _CALIBRATION:
                bins.append(_calibration(labels[k], sizes, expected, simulated))
    return Check(_tests(keys, np.array(misfits)), pd.concat(bins, ignore_index=True))


def _require_checkable(observed: Observed) -> None:
    model = observed.model
    if model.rule.count_distribution is None:
        reason = f"check() cannot apply: a {model.spec.family} variance is not set by its mean."
    elif model.uncertainty.imputations > 1:
        reason = "check() is for a fit to one data set. Check the fit to each completed one."
    elif observed.factors is not None or (observed.frequencies[observed.new.complete] % 1).any():
        reason = (
            "check() simulates whole observations, so it cannot use sampling weights or "
            "fractional weights."
        )
    elif model.spec.has_survey_design:
        reason = (
            "check() simulates independent observations, which a survey design, such as "
            "cluster=, says these are not. Check the fit without it, or one with a group term."
        )
    else:
        return
    raise SpecError(reason)


def _calibration(label: Any, sizes: Floats, expected: Floats, simulated: Floats) -> pd.DataFrame:
    low, high = np.quantile(simulated[:, 1:], [0.025, 0.975], axis=1)
    totals = {
        "predicted": expected,
        "observed": simulated[:, 0],
        "simulated_low": low,
        "simulated_high": high,
    }
    shares = {name: total / sizes for name, total in totals.items()}
    return pd.DataFrame({"category": [label] * len(sizes), "total": sizes} | shares)


def _partitions(observed: Observed, predicted: Floats, by: Any) -> list[_Partition]:
    new = observed.new
    every = list(range(len(predicted)))

    def binned(values: Floats) -> Cells:
        return bins_of(np.nan_to_num(values), observed.frequencies, new.complete, _BINS)

    partitions = [_Partition(_CALIBRATION, binned(p), [k]) for k, p in enumerate(predicted)]
    for name in new.structure.estimated_columns:
        if not PredictorColumn.of(observed, name).levels:
            partitions.append(
                _Partition(f"along {name}", binned(new.table.column(name).values), every)
            )
    if by is not None:
        cells = Cells.of(new.table, by, new.complete)
        name = f"totals by {', '.join(cells.keys.columns)}"
        partitions.append(_Partition(name, cells, every, two_sided=True))
    return partitions


def _simulated_totals(
    observed: Observed,
    predicted: Floats,
    partitions: list[_Partition],
    draws: int,
    rng: np.random.Generator,
) -> list[Floats]:
    """For each partition, outputs by cells by data sets: the real one, and then the draws."""
    entropy = int(rng.integers(2**63))
    stops = np.cumsum([len(partition.cells) for partition in partitions])
    totals = np.zeros((len(predicted), stops[-1], 1 + draws))
    adding = threading.Lock()

    def block(positions: Ints) -> list[Floats]:
        stream = np.random.default_rng([entropy, positions[0]])
        p = predicted[:, positions]
        counts = observed.frequencies[positions]
        if observed.model.rule.count_distribution == "poisson":
            drawn = stream.poisson((p * counts)[..., None], (*p.shape, draws))
        elif (counts == 1).all():
            below = np.cumsum(p, axis=0)[..., None] > stream.random((len(positions), draws))
            drawn = np.diff(below, axis=0, prepend=False)
        else:
            cells = np.vstack([p, np.maximum(1 - p.sum(axis=0), 0)])
            shares = (cells / cells.sum(axis=0)).T
            drawn = stream.multinomial(counts.astype(np.int64), shares, (draws, len(counts))).T[:-1]
        real = observed.response.outcomes(positions) * counts
        members = [part.cells.membership(positions, np.ones(len(positions))) for part in partitions]
        membership = sp.csr_array(sp.vstack(members))
        present = np.flatnonzero(np.diff(membership.indptr))
        sums = np.stack([membership[present] @ each for each in drawn])
        # These are whole numbers, so the order in which blocks add them changes nothing.
        with adding:
            totals[:, present, 1:] += sums
        return [(membership @ real.T).T]

    (totals[..., 0],) = observed.new.total(block, draws * len(predicted) // 4)
    by_partition = np.split(totals, stops[:-1], axis=1)
    return [
        each[partition.outputs] for partition, each in zip(partitions, by_partition, strict=True)
    ]


def _misfits(residuals: Floats, sd: Floats, moves: Floats) -> Floats:
    """Sums of squared standardised residuals, for the real data and then for each draw.

    Fitting has already shrunk the real residuals along the directions that the
    parameters can move; the simulated ones are shrunk alike, in place of a refit.
    """
    # One added observation's worth keeps a cell that expects next to nothing from ruling.
    unit = np.sqrt(sd**2 + 0.5)[:, None]
    sd = np.maximum(sd, 1e-100)[:, None]
    directions, shares, _ = np.linalg.svd(moves / sd, full_matrices=False)
    simulated = residuals[:, 1:] / sd
    absorbed = (1 - np.sqrt(1 - np.minimum(shares, 1) ** 2))[:, None] * (directions.T @ simulated)
    shrunk = np.column_stack([residuals[:, 0], sd * (simulated - directions @ absorbed)])
    return np.asarray(((shrunk / unit) ** 2).sum(axis=0))


def _tests(keys: list[tuple[str, Any, bool]], misfits: Floats) -> pd.DataFrame:
    """Westfall and Young's adjustment, by the largest departure in each data set."""
    two_sided = np.array([key[2] for key in keys])
    typical = misfits[:, 1:].mean(axis=1)
    # Totals that the model's own terms reproduce leave nothing to test.
    testable = typical > 0.05
    roots = np.cbrt(misfits)
    centre = roots[:, 1:].mean(axis=1)
    spread = roots[:, 1:].std(axis=1)
    scores = (roots - centre[:, None]) / (spread[:, None] + 1e-100)
    departures = np.where(two_sided[:, None], np.abs(scores), scores)
    largest = departures[testable].max(axis=0, initial=-np.inf)
    p_value, adjusted = (
        np.where(testable, (simulated >= departures[:, :1]).mean(axis=1), np.nan)
        for simulated in (departures, largest[None])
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
