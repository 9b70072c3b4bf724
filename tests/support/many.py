"""Predictors, and tables of outcomes that depend on them."""

import numpy as np
import pandas as pd
from scipy.special import expit

FORMULA = "~ x + z + g"


def predictors(rows, seed=0):
    rng = np.random.default_rng(seed)
    columns = {
        "x": rng.normal(size=rows),
        "z": 3.0 * rng.integers(0, 2, rows),
        "g": rng.choice(list("abc"), rows),
        "w": rng.integers(1, 4, rows).astype(float),
        "o": rng.normal(0, 0.2, rows),
    }
    return pd.DataFrame(columns)


def simulate(data, family, count, gaps=0.0, seed=1):
    rng = np.random.default_rng(seed)
    eta = rng.normal(0, 0.5, count) + np.outer(data.x, rng.normal(0, 0.5, count))
    if "binomial" in family:
        y = (rng.random(eta.shape) < expit(eta)).astype(float)
    elif "poisson" in family:
        y = rng.poisson(np.exp(eta)).astype(float)
    elif family == "gaussian":
        y = (eta + rng.normal(size=eta.shape)) * rng.lognormal(size=count)
    else:
        y = rng.gamma(5, np.exp(eta / 4) / 5)
    y[rng.random(y.shape) < gaps] = np.nan
    return pd.DataFrame(y, index=data.index).add_prefix("y")
