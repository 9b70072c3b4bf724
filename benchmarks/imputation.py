"""The speed of `lt.impute` on one core, beside mice's defaults at equal m and sweeps."""

from functools import partial

import numpy as np
import pandas as pd

import logitree as lt
from benchmarks.measure import duration, header, r_seconds, ratio, row, seconds
from tests.support.stock_r import StockR


def with_gaps(frame, names, rng):
    return frame.assign(**{name: frame[name].mask(rng.random(len(frame)) < 0.2) for name in names})


def survey(rows, factors=4, numbers=2, incomplete=5):
    """Five-level factors and numbers that share one trait, with 20% missing in some."""
    rng = np.random.default_rng(rows)
    trait, columns = rng.normal(size=rows), {}
    for j in range(factors):
        scores = np.outer(trait, rng.normal(0, 0.7, 5)) + rng.gumbel(size=(rows, 5))
        columns[f"f{j}"] = pd.Categorical.from_codes(scores.argmax(axis=1), [*"abcde"])
    frame = pd.DataFrame(columns | {f"x{j}": trait + rng.normal(size=rows) for j in range(numbers)})
    return with_gaps(frame, frame.columns[:incomplete], rng)


def five_points(latent):
    codes = np.digitize(latent, [-1.5, -0.5, 0.5, 1.5])
    return pd.Categorical.from_codes(codes, [*"12345"], ordered=True)


def items(rows, count, rng):
    """Five-point items that share one trait."""
    trait = rng.normal(size=rows)
    return pd.DataFrame({f"q{j}": five_points(trait + rng.normal(size=rows)) for j in range(count)})


def mixed(rows, count, rng):
    """Numbers, yes/no answers, five-point items and five-level factors in turn, on ten traits."""
    traits = rng.normal(size=(10, rows))
    columns = {}
    for j in range(count):
        trait = 0.8 * traits[j // 4 % 10] + 0.6 * traits[rng.integers(10)]
        latent = trait + rng.normal(size=rows)
        scores = np.outer(trait, rng.normal(0, 0.7, 5)) + rng.gumbel(size=(rows, 5))
        factor = pd.Categorical.from_codes(scores.argmax(axis=1), [*"abcde"])
        yes_no = pd.Categorical.from_codes((latent > 0).astype(int), ["no", "yes"])
        columns[f"v{j}"] = (latent, yes_no, five_points(latent), factor)[j % 4]
    return pd.DataFrame(columns)


def all_incomplete(make, rows, count):
    rng = np.random.default_rng(0)
    frame = make(rows, count, rng)
    return with_gaps(frame, frame.columns, rng)


def ordered(frame):
    return frame.assign(**{c: frame[c].cat.as_ordered() for c in frame.select_dtypes("category")})


# Each case's data, m and sweeps. The large ones are short so that mice ends.
CASES = {
    "5,000 rows": (lambda: survey(5_000), 5, 5),
    "200 rows": (lambda: survey(200), 5, 5),
    "100,000 rows": (lambda: survey(100_000), 1, 2),
    "40 columns, 2,000 rows": (lambda: survey(2_000, 20, 20, 30), 1, 2),
    "ordered factors, 5,000 rows": (lambda: ordered(survey(5_000)), 2, 5),
    "30 five-point items, 1,000 rows": (lambda: all_incomplete(items, 1_000, 30), 5, 5),
    "the Chile survey": (lambda: lt.r_dataset("Chile", "carData"), 5, 5),
}


def beside_mice(wanted):
    header("Imputation on one core", "Data", "m x sweeps", "Time", "mice, over it")
    with StockR() as r:
        for name, (make, m, sweeps) in CASES.items():
            if wanted(name):
                frame = make()
                ours = seconds(lambda: lt.impute(frame, m=m, iterations=sweeps, seed=0))  # noqa: B023
                call = f"mice(d, m = {m}, maxit = {sweeps}, printFlag = FALSE)"
                theirs = r_seconds(r, call, "suppressMessages(library(mice))", d=frame)
                row(name, f"{m} x {sweeps}", duration(ours), ratio(theirs, ours))


def by_itself(wanted):
    header("At the defaults, 5 x 10", "Data", "Time", "Over the time without groups=")
    if wanted(name := "200 mixed columns, 5,000 rows"):
        wide = all_incomplete(mixed, 5_000, 200)
        row(name, duration(seconds(lambda: lt.impute(wide, seed=0))), "")
    for rows, groups in ((200, 10), (5_000, 50), (5_000, 1_000)):
        if wanted(name := f"{rows:,} rows in {groups:,} groups"):
            frame = survey(rows)
            in_groups = frame.assign(school=np.arange(rows) % groups)
            plain = seconds(partial(lt.impute, frame, seed=0))
            grouped = seconds(partial(lt.impute, in_groups, groups="school", seed=0))
            row(name, duration(grouped), ratio(grouped, plain))


def run(wanted):
    beside_mice(wanted)
    by_itself(wanted)
