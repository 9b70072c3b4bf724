"""How often 95% intervals cover the truth, in seeded simulations of pooled and multilevel fits."""

import numpy as np
import pandas as pd
from scipy.special import expit

import logitree as lt
from benchmarks.measure import header, row

REPLICATES, STAGES, PREDICTORS = 400, 3, 4
# The spread of the slopes among stages, and of the intercepts among groups.
SETTINGS = {
    "pooled, equal slopes": ("partial", 0.0, 0.0),
    "pooled, similar slopes": ("partial", 0.15, 0.0),
    "pooled, unrelated slopes": ("partial", 0.5, 0.0),
    "multilevel": ("none", 0.3, 0.8),
    "pooled and multilevel": ("partial", 0.15, 0.8),
}


def chain_probabilities(eta):
    stop = np.column_stack([expit(eta), np.ones(len(eta))])
    return stop * np.cumprod(np.column_stack([np.ones(len(eta)), 1 - stop[:, :-1]]), axis=1)


def replicate(seed, pooling, slope_sd, group_sd, rows=600, groups=30):
    rng = np.random.default_rng(seed)
    x, g = rng.normal(size=(rows, PREDICTORS)), rng.integers(0, groups, rows)
    slopes = rng.normal(0, 0.5, PREDICTORS) + rng.normal(0, slope_sd, (STAGES, PREDICTORS))
    coef = np.column_stack([[-1.0, -0.5, 0.0], slopes])
    effects = rng.normal(0, group_sd, (groups, STAGES))
    truth = chain_probabilities(coef[:, 0] + x @ slopes.T + effects[g])
    y = (truth.cumsum(axis=1) < rng.random((rows, 1))).sum(axis=1)
    frame = pd.DataFrame(x).add_prefix("x").assign(g=g, y=y)
    formula = "y ~ x0 + x1 + x2 + x3" + " + (1 | g)" * bool(group_sd)
    fit = lt.nested(formula, frame, pooling=pooling)
    tables = (fit.tidy(), fit.predict_interval(frame.head(50)))
    return [
        np.mean((table.conf_low <= true) & (true <= table.conf_high))
        for table, true in zip(tables, (coef.ravel(), truth[:50].ravel()), strict=True)
    ]


def run(wanted):
    title = f"Coverage of 95% intervals: {REPLICATES} data sets of 600 rows and four categories"
    header(title, "Setting", "Coefficients", "Probabilities")
    for name in filter(wanted, SETTINGS):
        shares = np.mean([replicate(seed, *SETTINGS[name]) for seed in range(REPLICATES)], axis=0)
        row(name, *(f"{share:.1%}" for share in shares))
