"""Bias and coverage after imputation, beside mice and complete cases, by simulation."""

import numpy as np
import pandas as pd
from scipy.special import expit

import logitree as lt
from benchmarks.measure import header, row
from tests.support.stock_r import StockR

REPLICATES, ROWS = 400, 500
TRUTH = pd.Series({"(Intercept)": 0.0, "x": 0.5, "gb": 0.5, "gc": 1.0})
MICE = "imputed <- mice::mice(d, m = {m}, maxit = 5, printFlag = FALSE, seed = seed)"
POOLED = """
    s <- summary(mice::pool(with(imputed, lm(y ~ x + g))), conf.int = TRUE)
    data.frame(estimate = s$estimate, conf_low = s$conf.low, conf_high = s$conf.high)
"""


def at_random(rng):
    """A factor and a number that are more often missing where the outcome is high."""
    x = rng.normal(size=ROWS)
    g = (np.outer(x, [0, 0.5, 1]) + rng.gumbel(size=(ROWS, 3))).argmax(axis=1)
    y = 0.5 * x + 0.5 * g + rng.normal(size=ROWS)
    frame = pd.DataFrame({"y": y, "x": x, "g": pd.Categorical.from_codes(g, [*"abc"])})
    return frame.assign(
        g=frame.g.mask(rng.random(ROWS) < expit(y - 1.3)),
        x=frame.x.mask(rng.random(ROWS) < expit(0.7 * y - 2)),
    )


def coverage(r):
    def ours(frame, seed):
        return (
            lt.impute(frame, iterations=5, seed=seed).fit("y ~ x + g", lt.bayesglm, **flat).tidy()
        )

    flat = {"prior": lt.Prior.flat(), "engine": "numpy"}
    methods = {
        "logitree": ours,
        "mice": lambda frame, seed: r(MICE.format(m=5) + POOLED, d=frame, seed=seed),
        "complete cases": lambda frame, _: lt.bayesglm("y ~ x + g", frame, **flat).tidy(),
    }
    header(f"Bias (and coverage of 95% intervals), {REPLICATES} data sets", "Method", *TRUTH.index)
    for name, method in methods.items():
        tables = (method(at_random(np.random.default_rng(s)), s) for s in range(REPLICATES))
        estimate, low, high = (
            np.stack(
                [own[["estimate", "conf_low", "conf_high"]].to_numpy().T for own in tables], axis=1
            )
            - TRUTH.to_numpy()
        )
        covered = ((low < 0) & (high > 0)).mean(axis=0)
        row(
            name,
            *(f"{b:+.3f} ({c:.1%})" for b, c in zip(estimate.mean(axis=0), covered, strict=True)),
        )


def clustered(r):
    town, found = np.repeat(np.arange(50), 30), []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=len(town))
        scores = rng.normal(size=(50, 3))[town] + np.outer(x, [0, 0.5, 1])
        codes = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
        full = pd.DataFrame({"x": x, "y": pd.Categorical.from_codes(codes, [*"abc"]), "town": town})
        gaps = full.assign(y=full.y.mask(rng.random(len(town)) < 0.4))
        by_mice = r(
            MICE.format(m=1) + "; as.character(mice::complete(imputed)$y)", d=gaps, seed=seed
        )
        versions = (
            full.y,
            lt.impute(gaps, m=1, iterations=5, groups="town", seed=seed)[0].y,
            by_mice,
        )
        found.append([pd.get_dummies(list(y)).groupby(town).mean().var().mean() for y in versions])
    header("Variance of groups' shares, 40% missing", "Before deletion", "groups=", "mice")
    row(*(f"{value:.4f}" for value in np.mean(found, axis=0)))


def run(wanted):
    with StockR() as r:
        for part in (clustered, coverage):
            if wanted(part.__name__):
                part(r)
