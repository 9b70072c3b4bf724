"""The speed of `lt.impute` on one core, beside mice's defaults at equal m and sweeps."""

import numpy as np
import pandas as pd

import logitree as lt
from benchmarks.measure import duration, header, r_seconds, ratio, row, seconds
from tests.support.stock_r import StockR


def survey(rows, factors=4, numbers=2, incomplete=5):
    """Five-level factors and numbers that share one trait, with 20% missing in some."""
    rng = np.random.default_rng(rows)
    trait, columns = rng.normal(size=rows), {}
    for j in range(factors):
        scores = np.outer(trait, rng.normal(0, 0.7, 5)) + rng.gumbel(size=(rows, 5))
        columns[f"f{j}"] = pd.Categorical.from_codes(scores.argmax(axis=1), [*"abcde"])
    frame = pd.DataFrame(columns | {f"x{j}": trait + rng.normal(size=rows) for j in range(numbers)})
    return frame.assign(
        **{name: frame[name].mask(rng.random(rows) < 0.2) for name in frame.columns[:incomplete]}
    )


def ordered(frame):
    return frame.assign(**{c: frame[c].cat.as_ordered() for c in frame.select_dtypes("category")})


# Each case's data, m and sweeps. The large ones are short so that mice ends.
CASES = {
    "5,000 rows": (lambda: survey(5_000), 5, 5),
    "200 rows": (lambda: survey(200), 5, 5),
    "100,000 rows": (lambda: survey(100_000), 1, 2),
    "40 columns, 2,000 rows": (lambda: survey(2_000, 20, 20, 30), 1, 2),
    "ordered factors, 5,000 rows": (lambda: ordered(survey(5_000)), 2, 5),
    "the Chile survey": (lambda: lt.r_dataset("Chile", "carData"), 5, 5),
}


def run(wanted):
    header("Imputation on one core", "Data", "m x sweeps", "Time", "mice, over it")
    with StockR() as r:
        for name, (make, m, sweeps) in CASES.items():
            if wanted(name):
                frame = make()
                ours = seconds(lambda: lt.impute(frame, m=m, iterations=sweeps, seed=0))  # noqa: B023
                call = f"mice(d, m = {m}, maxit = {sweeps}, printFlag = FALSE)"
                theirs = r_seconds(r, call, "suppressMessages(library(mice))", d=frame)
                row(name, f"{m} x {sweeps}", duration(ours), ratio(theirs, ours))
