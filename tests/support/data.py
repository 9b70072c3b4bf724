"""Small data sets with known answers, and seeded random ones."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

import logitree as lt

_dataset = cache(lt.r_dataset)


def dataset(name, package):
    return _dataset(name, package).copy()


def women():
    return dataset("Womenlf", "carData")


def housing():
    return dataset("housing", "MASS")


def counts(at_zero=(10, 6, 4), at_one=(5, 5, 10)):
    """A two-by-three table, as two rows of counts."""
    return pd.DataFrame([at_zero, at_one], columns=["a", "b", "c"]).assign(x=[0, 1])


def weighted(table):
    return table.melt([c for c in table if c not in "abc"], var_name="y", value_name="n")


def expanded(rows, column="n"):
    return rows.loc[rows.index.repeat(rows[column])].drop(columns=column).reset_index(drop=True)


def table_t(*cells):
    return expanded(weighted(counts(*cells)))


def toy(rows=60, seed=0):
    """Normal x with a true slope of 1, for a binary `y` and an ordered `o`."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, rows))
    levels = ["low", "mid", "high"]
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "g": rng.choice(["p", "q", "r"], rows),
            "y": (rng.random(rows) < expit(x)).astype(int),
            "o": pd.cut(x + rng.logistic(size=rows), [-np.inf, -0.7, 0.7, np.inf], labels=levels),
        }
    )


def separated():
    return pd.DataFrame({"x": np.arange(1.0, 9), "y": [0, 0, 0, 0, 1, 1, 1, 1]})


def three_blocks():
    return pd.DataFrame({"x": np.arange(1.0, 10), "y": np.repeat([1, 2, 3], 3)})
