"""Ways to draw predictors, to gather and record rows, and to fit them, for the settings."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtr

import logitree as lt
from benchmarks.calibration.outcomes import Chain
from benchmarks.calibration.worlds import usual_predictors

BASELINE_COLUMNS = {"a": "pa", "b": "pb", "c": "pc"}
_BELIEVED_ROW = {"x": 0.5, "z": 0.0, "t": 1}


# Predictors


def in_thousandths(rng, rows):
    columns = usual_predictors(rng, rows)
    return columns | {"x": columns["x"] / 1000}


def rounded(rng, rows):
    """Few distinct rows, which can be counted."""
    return {name: np.round(values) for name, values in usual_predictors(rng, rows).items()}


def with_offers(rng, rows):
    return usual_predictors(rng, rows) | {"offered": rng.random(rows) < 0.7}


def with_baseline(rng, rows):
    """Someone else's probabilities, which know something that the predictors do not."""
    shares = Chain().mean(expit(rng.normal(0, 0.8, (rows, 2))), {})
    return usual_predictors(rng, rows) | dict(zip(BASELINE_COLUMNS.values(), shares.T, strict=True))


def baseline_log_odds(rows):
    a, b, c = (rows[name].to_numpy() for name in BASELINE_COLUMNS.values())
    return np.log(np.column_stack([a / (b + c), b / c]))


def with_many(rng, rows):
    """Five more numbers, `x1` to `x5`, and the factor `f`, which is `z` in six bins."""
    columns = usual_predictors(rng, rows)
    columns |= {f"x{j}": rng.normal(size=rows) for j in range(1, 6)}
    bins = (6 * ndtr(columns["z"])).astype(int)
    return columns | {"f": pd.Categorical.from_codes(bins, list("uvwxyz"))}


# Gathering and recording


def by_outcome(rng, rows):
    """A survey that undersamples the first outcome, so that ignoring its weights is wrong."""
    chance = np.where(rows["y"] == rows["y"].min(), 0.4, 0.9)
    return rows.assign(w=1 / chance)[rng.random(len(rows)) < chance]


def as_weights(rng, rows):
    return rows.groupby(list(rows), observed=True).size().reset_index(name="n")


def as_counts(rng, rows):
    counts = pd.get_dummies(rows["y"]).set_axis(list("abc"), axis=1)
    return counts.groupby([rows[name] for name in "xzt"]).sum().reset_index()


def imputed(rng, rows):
    """Imputations of `x`, which is missing at random: in 40% of rows above the lowest outcome."""
    outcome = rows["y"].cat.codes if rows["y"].dtype == "category" else rows["y"]
    missing = rng.random(len(rows)) < np.where(outcome > 0, 0.4, 0.1)
    # With one incomplete column, further sweeps add nothing.
    return lt.impute(rows.assign(x=rows["x"].mask(missing)), m=5, iterations=1, seed=rng)


# Fitting


def fitting(function, **options):
    return lambda formula, sample: function(formula, sample.data, engine="numpy", **options)


def fitting_each(function, **options):
    """For a sample whose data are imputations."""
    return lambda formula, sample: sample.data.fit(formula, function, engine="numpy", **options)


def believing(function, **strength):
    """A fit with an honest belief about "a": one that errs by as much as it admits.

    In a world that departs from the hypotheses, the belief is also off by 1.5 in log odds.
    """

    def fit(formula, sample):
        truth = sample.world.average(pd.DataFrame([_BELIEVED_ROW]))[0, 0]
        centre = expit(logit(truth) + 1.5) if sample.world.departure else truth
        stated = float(np.clip(_stated(sample.rng, centre, **strength), 0.02, 0.98))
        belief = lt.Belief(_BELIEVED_ROW, {"a": stated}, **strength)
        return function(formula, sample.data, engine="numpy", beliefs=[belief])

    return fit


def _stated(rng, truth, *, n=None, sd=None, logit_sd=None):
    if n:
        return rng.binomial(n, truth) / n
    return rng.normal(truth, sd) if sd else expit(rng.normal(logit(truth), logit_sd))
