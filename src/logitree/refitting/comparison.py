"""`lt.compare`: cross-validation of any fits to one outcome, on the same folds."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from logitree.arrays import Floats, Ints
from logitree.data.table import Table
from logitree.errors import (
    DataError,
    FitError,
    LogitreeError,
    LogitreeWarning,
    SamplingWarning,
    SpecError,
    warn,
)
from logitree.estimate.driver import fit_model
from logitree.estimate.sampling.driver import FEWEST_DRAWS
from logitree.formula.terms import quoted
from logitree.inference.cells import Cells
from logitree.inference.fitted import FittedModel
from logitree.inference.loo import Lines, complaint, left_out_probabilities
from logitree.inference.observed import Observed
from logitree.model.rows import NewRows
from logitree.parallel import process_map
from logitree.refitting.sampling import sample
from logitree.spec.aliases import ColumnLike, DataLike, Seed
from logitree.spec.arguments import generator, positive_count
from logitree.spec.labels import spell
from logitree.spec.spec import Spec

_OUTCOME = "(outcome)"
_COUNT = "(count)"

_BINOMIAL = ("failure", "success")


@dataclass(frozen=True)
class _Entry:
    """One fit's spec and columns, with a row for each row and category that occur together."""

    name: Any
    spec: Spec
    frame: pd.DataFrame
    levels: list[Ints]
    order: list[int]
    is_sampled: bool


def compare(
    fits: Mapping[Any, FittedModel],
    *,
    folds: int | Literal["loo"] = 5,
    groups: ColumnLike | None = None,
    seed: Seed = None,
    n_jobs: int | None = None,
    data: DataLike | None = None,
) -> pd.DataFrame:
    """Refit each model without each fold, and score its predictions for that fold.

    The table has each model's log loss, Brier score, accuracy and, for an ordered
    outcome, ranked probability score; and its `difference` from the best model, with
    the standard error of that paired difference.

    Args:
        fits: Fits by name, to the same rows and outcome.
        folds: Observations are dealt into so many folds, evenly within each category.
            A sampled fit is sampled again without each. If all are sampled fits, "loo" leaves
            out one observation at a time, by importance sampling, and refits nothing.
        groups: A column, or a value for each row. Each group then stays in one fold.
        seed: For dealing the folds.
        n_jobs: How many refits to run at once, as in joblib.
        data: The training rows, for fits that were saved without them.
    """
    if not (
        isinstance(fits, Mapping)
        and fits
        and all(isinstance(fit, FittedModel) for fit in fits.values())
    ):
        raise SpecError("compare needs a dict of fits by name.")
    if isinstance(folds, str) and folds == "loo":
        for name, fit in fits.items():
            fit.require_draws(f"With folds='loo', {name!r}")
        if any(given is not None for given in (groups, seed, n_jobs)):
            raise SpecError("folds='loo' deals no folds, so it takes no groups=, seed= or n_jobs=.")
    elif positive_count("folds", folds) < 2:
        raise SpecError("folds must be at least 2.")
    observed = {name: _observed(name, fit, data) for name, fit in fits.items()}
    first = next(iter(observed.values()))
    for name, each in observed.items():
        if sorted(_labels(each)) != sorted(_labels(first)):
            raise SpecError(f"{name!r} and {next(iter(fits))!r} have different categories.")
    ordered = [each for each in observed.values() if each.model.rule.ordered]
    labels = _labels((ordered or [first])[0])
    shared, counts = _shared_counts(observed, labels)
    category, place = np.nonzero(counts)
    rows = shared[place]
    if folds == "loo":
        weights = counts[category, place]
        left_out = [
            _left_out(name, each, rows, category, weights, labels)
            for name, each in observed.items()
        ]
        return _scores(list(fits), np.array(left_out), category, weights, None, bool(ordered))
    rng = generator(seed)
    units = Cells.of(first.new.table, groups, shared).codes[shared[place]]
    if (units < 0).any():
        raise DataError("groups is missing in some of the fitted rows.")
    held = _deal(counts[category, place], category, None if groups is None else units, folds, rng)
    for position, label in enumerate(labels):
        if np.count_nonzero(held[:, category == position].sum(axis=1)) == 1:
            raise DataError(
                f"Every observation of {label!r} falls in one fold, so no model can be fitted "
                "without that fold. Merge it with another category, or leave out its rows."
            )
    entries = [_entry(name, each, rows, category, labels) for name, each in observed.items()]
    cases = [
        (entry, fold, stream) for entry in entries for fold, stream in enumerate(rng.spawn(folds))
    ]
    predicted = process_map(partial(_predict_fold, held), cases, n_jobs, "Cross-validating")
    fold, line = np.nonzero(held)
    probabilities = np.array(
        [np.vstack(predicted[i * folds : (i + 1) * folds]) for i in range(len(entries))]
    )
    weights = held[fold, line] * (1.0 if first.factors is None else first.factors[rows[line]])
    return _scores(
        list(fits),
        probabilities,
        category[line],
        weights,
        None if groups is None else units[line],
        bool(ordered),
    )


def _left_out(
    name: Any, observed: Observed, rows: Ints, category: Ints, counts: Floats, labels: list[str]
) -> Floats:
    """Lines by categories: the probabilities without one of each line's observations."""
    order = np.array(list(map(_labels(observed).index, labels)))
    draws = observed.model.require_draws("folds='loo'")
    p, shapes = left_out_probabilities(Lines(observed, draws, rows, order[category], counts))
    if message := complaint(shapes, repr(name)):
        warn(message, SamplingWarning)
    return p[:, order]


def _observed(name: Any, fit: FittedModel, data: DataLike | None) -> Observed:
    if not fit.rule.gives_probabilities or fit.uncertainty.imputations > 1:
        raise SpecError(
            f"{name!r} cannot be compared: that needs a fit to categories, in one data set."
        )
    return Observed.of(fit, fit.training_table(data))


def _labels(observed: Observed) -> list[str]:
    return list(map(spell, observed.model.rule.categories or _BINOMIAL))


def _shared_counts(observed: dict[Any, Observed], labels: list[str]) -> tuple[Ints, Floats]:
    """The rows that every fit used, and their counts as categories by those rows."""
    (first_name, first) = next(iter(observed.items()))
    found = []
    shared = first.new.complete
    for each in observed.values():
        shared = np.intersect1d(shared, each.new.complete)
    for name, each in observed.items():
        if len(each.new.table) == len(first.new.table):
            shares = each.model.rule.probabilities(each.response.outcomes(shared))
            found.append(
                np.round(
                    shares[list(map(_labels(each).index, labels))] * each.frequencies[shared], 9
                )
            )
            if np.array_equal(found[-1], found[0]):
                continue
        raise SpecError(
            f"{name!r} and {first_name!r} were fitted to different rows, outcomes or weights."
        )
    return shared, found[0]


def _deal(
    counts: Floats, category: Ints, units: Ints | None, folds: int, rng: np.random.Generator
) -> Floats:
    """Folds by lines: how much of each line's count is held out in each fold."""
    if units is not None:
        if units.max() + 1 < folds:
            raise DataError(f"There are only {units.max() + 1} groups for {folds} folds.")
        return np.asarray(
            (rng.permutation(units.max() + 1)[units] % folds == np.arange(folds)[:, None]) * counts
        )
    order = rng.permutation(len(counts))
    order = order[np.argsort(category[order], kind="stable")]
    whole = np.array_equal(counts, np.round(counts))
    # Observations go round the folds like cards. Fractional weights keep each line together.
    sizes = counts if whole else np.ones(len(counts))
    stops = np.empty(len(counts))
    stops[order] = np.cumsum(sizes[order])
    dealt = [
        np.floor((ends + np.arange(folds)[:, None]) / folds) for ends in (stops, stops - sizes)
    ]
    if whole and counts.max() > 1:
        # Splitting each count evenly would make the folds copies of one another.
        return np.asarray(
            rng.multinomial(counts.astype(np.int64), np.full(folds, 1 / folds)).T, dtype=np.float64
        )
    return np.asarray((dealt[0] - dealt[1]) * counts)


def _entry(name: Any, observed: Observed, rows: Ints, category: Ints, labels: list[str]) -> _Entry:
    model = observed.model
    order = list(map(_labels(observed).index, labels))
    frame = observed.new.table.snapshot(model.account.columns).to_frame()
    frame = frame.iloc[rows].reset_index(drop=True)
    dtype = pd.CategoricalDtype(pd.Index(model.rule.categories or _BINOMIAL), model.rule.ordered)
    frame[_OUTCOME] = pd.Categorical.from_codes(np.array(order)[category], dtype=dtype)
    spec = replace(
        model.spec.without_design(),
        explicit_formula=f"{quoted(_OUTCOME)} ~ {model.spec.terms.right_side()}",
        parsed=None,
        weights=_COUNT,
        n_jobs=None,
        # The engines agree, so the faster one serves unless the fit insisted.
        engine="r" if model.spec.engine == "r" else "numpy",
    )
    levels = [column.values[rows] for column in observed.new.variables if not column.is_number]
    return _Entry(name, spec, frame, levels, order, bool(model.sampled))


def _predict_fold(held: Floats, case: tuple[_Entry, int, np.random.Generator]) -> Floats:
    """Held-out lines by categories. NaN marks a line with a level that the other folds lack."""
    entry, fold, rng = case
    training = held.sum(axis=0) - held[fold]
    testing = np.flatnonzero(held[fold])
    known = np.ones(len(testing), dtype=bool)
    for codes in entry.levels:
        known &= np.isin(codes[testing], codes[training > 0])
    try:
        with warnings.catch_warnings(action="ignore", category=LogitreeWarning):
            model = fit_model(entry.spec, Table(entry.frame.assign(**{_COUNT: training})))
        if entry.is_sampled:
            model = sample(model, FEWEST_DRAWS, rng, None)
    except LogitreeError as error:
        raise FitError(
            f"{entry.name!r} cannot be fitted without fold {fold + 1}. {error}"
        ) from error
    new = NewRows.read(model.structure, Table(entry.frame.iloc[testing[known]]))
    values = new.fill((len(model.rule.outputs),), model.predictions)
    result = np.full((len(testing), len(entry.order)), np.nan)
    result[known] = model.rule.probabilities(values)[entry.order].T
    return result


def _scores(
    names: list[Any], p: Floats, category: Ints, weights: Floats, units: Ints | None, ordered: bool
) -> pd.DataFrame:
    """`p` is models by lines by categories."""
    scored = ~np.isnan(p).any(axis=(0, 2))
    p = p[:, scored]
    category = category[scored]
    weights = weights[scored]
    gaps = p - (category[:, None] == np.arange(p.shape[2]))
    metrics = {
        "log_loss": -np.log(np.maximum(p[:, np.arange(len(category)), category], 1e-15)),
        "brier": (gaps**2).sum(axis=2),
        "accuracy": (p.argmax(axis=2) == category).astype(np.float64),
    }
    if ordered:
        metrics["ranked_probability"] = (gaps.cumsum(axis=2)[..., :-1] ** 2).mean(axis=2)

    def mean_and_error(values: Floats) -> tuple[float, float]:
        mean = float(np.average(values, weights=weights))
        total = weights.sum()
        if units is None:
            return mean, float(np.sqrt(weights @ (values - mean) ** 2 / (total * (total - 1))))
        sums = np.bincount(units[scored], weights * (values - mean))
        return mean, float(np.sqrt(sums @ sums * len(sums) / (len(sums) - 1)) / total)

    lines = []
    for metric, values in metrics.items():
        best = values[(values @ weights * (-1 if metric == "accuracy" else 1)).argmin()]
        lines += [
            (metric, name, *mean_and_error(scores), *mean_and_error(scores - best), weights.sum())
            for name, scores in zip(names, values, strict=True)
        ]
    return pd.DataFrame(
        lines,
        columns=[
            "metric",
            "model",
            "estimate",
            "std_error",
            "difference",
            "difference_error",
            "scored",
        ],
    )
