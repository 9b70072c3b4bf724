"""`lt.bayesglm_many`: its speed beside a loop in R, its memory, and its tests' error rates."""

import numpy as np
import pandas as pd
from scipy import sparse as sp
from scipy.special import expit

import logitree as lt
from benchmarks.measure import duration, header, r_seconds, ratio, row, seconds
from benchmarks.resources import peak_memory
from tests.support.stock_r import StockR

FORMULA = "~ x0 + x1 + x2 + x3 + x4"
# R's loop is timed on this many of the outcomes, and compared on them all.
_TIMED_IN_R = 200
_LOOP = f"""
fit_each <- function(columns) lapply(outcomes[columns], function(y) {{
  data$y <- y
  fit <- arm::bayesglm(y {FORMULA}, family = get(family), data = data[!is.na(y), ])
  c(coef(fit), sqrt(diag(vcov(fit))))
}})
"""
_JUST_FITS = _LOOP.replace("c(coef(fit), sqrt(diag(vcov(fit))))", "NULL").replace(
    "data[!is.na(y), ]", "if (anyNA(y)) data[!is.na(y), ] else data"
)
# The family, the rows, the intercept and the share of each outcome that is missing.
WORLDS = {
    "Binomial, 500 rows": ("binomial", 500, 0.0, 0.0),
    "Binomial, 500 rows, 20% missing": ("binomial", 500, 0.0, 0.2),
    "Binomial, 500 rows, 3% ones": ("binomial", 500, -3.5, 0.0),
    "Binomial, 60 rows": ("binomial", 60, 0.0, 0.0),
    "Poisson, 200 rows": ("poisson", 200, 0.0, 0.0),
    "Gaussian, 30 rows, 10% missing": ("gaussian", 30, 0.0, 0.1),
}


def draw(rng, family, eta, gaps=0.0):
    if family == "binomial":
        y = 1.0 * (rng.random(eta.shape) < expit(eta))
    else:
        y = 1.0 * rng.poisson(np.exp(eta)) if family == "poisson" else rng.normal(eta)
    return pd.DataFrame(np.where(rng.random(y.shape) < gaps, np.nan, y)).add_prefix("y")


def predictors(rng, rows):
    return pd.DataFrame(rng.normal(size=(rows, 5))).add_prefix("x")


def sparse_case(count=20_000, rows=10_000, density=0.05):
    rng = np.random.default_rng(0)
    ones = rng.binomial(rows, density, count)
    places = np.concatenate([rng.choice(rows, n, replace=False).astype(np.int32) for n in ones])
    parts = np.ones(len(places)), places, np.append(0, ones.cumsum()).astype(np.int32)
    return predictors(rng, rows), sp.csc_array(parts, shape=(rows, count))


def error_rates(world, studies, count=500, seed=0):
    """For the tests of a number and of a factor: their size, false discovery rate and power.

    In each study, a fifth of the outcomes depend on both. Rates are nominally 5%.
    """
    family, rows, intercept, gaps = WORLDS[world]
    rng = np.random.default_rng(seed)
    is_null = np.arange(count) >= count // 5
    found = {"tidy, x0": [], "anova, x0": [], "anova, g": []}
    for _ in range(studies):
        data = predictors(rng, rows).assign(g=np.resize(list("abc"), rows))
        signal = (data.x0 + 2 * (data.g == "b")) * 8 / rows**0.5 / (1 + (family != "binomial"))
        eta = intercept + np.outer(signal, ~is_null) + np.outer(data.x1, rng.normal(0, 0.3, count))
        fits = lt.bayesglm_many("~ x0 + x1 + g", data, draw(rng, family, eta, gaps), family=family)
        tables = (fits.tidy().query("term == 'x0'"), fits.anova("x0"), fits.anova("g"))
        for rates, table in zip(found.values(), tables, strict=True):
            discovered = table.q_value.to_numpy() < 0.05
            size = (table.p_value.to_numpy()[is_null] < 0.05).mean()
            false_share = discovered[is_null].sum() / max(discovered.sum(), 1)
            rates.append((size, false_share, discovered[~is_null].mean()))
    return {test: np.mean(rates, axis=0) for test, rates in found.items()}


def _beside_r(r, family, gaps):
    rng = np.random.default_rng(0)
    data = predictors(rng, 1000)
    outcomes = draw(rng, family, data.to_numpy() @ rng.normal(0, 0.3, (5, 2000)), gaps)
    options = {"family": family, "scaled": "outcome" if family == "gaussian" else True}
    ours = seconds(lambda: lt.bayesglm_many(FORMULA, data, outcomes, **options)) / 2000
    inputs = {"data": data, "outcomes": outcomes, "family": family}
    theirs = r_seconds(r, f"fit_each(1:{_TIMED_IN_R})", _JUST_FITS, **inputs) / _TIMED_IN_R
    expected = r(f"{_LOOP}\ndo.call(rbind, fit_each(TRUE))", **inputs)
    fits = lt.bayesglm_many(FORMULA, data, outcomes, **options)
    gap = np.abs(np.hstack([fits.coef, fits.se]) - expected.to_numpy()).max()
    return duration(ours), duration(theirs), ratio(theirs, ours), f"{gap:.0e}"


def run(wanted):
    cases = {
        "binomial": ("binomial", 0),
        "binomial, 10% missing": ("binomial", 0.1),
        "poisson": ("poisson", 0),
        "gaussian": ("gaussian", 0),
    }
    if chosen := [name for name in cases if wanted(f"speed, {name}")]:
        title = "2,000 outcomes, 1,000 rows and 5 predictors: time for each outcome"
        header(title, "Family", "logitree", "R's loop", "Ratio", "Largest difference")
        with StockR() as r:
            for name in chosen:
                row(name, *_beside_r(r, *cases[name]))
    if wanted("memory"):
        header("20,000 sparse outcomes, 10,000 rows, 5% ones", "MB before the call", "Peak MB")
        setup = "from benchmarks.many import *\ndata, outcomes = sparse_case()"
        sizes = peak_memory(setup, "lt.bayesglm_many(FORMULA, data, outcomes, family='binomial')")
        row(*(f"{size / 1e6:.0f}" for size in sizes))
    if wanted("rates"):
        title = "40 studies of 500 outcomes: size, false discovery rate and power, in percent"
        header(title, "Outcomes", "`tidy()`, a number", "`anova`, a number", "`anova`, a factor")
        for world in WORLDS:
            rates = error_rates(world, 40).values()
            row(world, *(f"{100 * a:.1f}, {100 * b:.1f}, {100 * c:.0f}" for a, b, c in rates))
