"""Formulas against R's `model.matrix`: agreement, bad input, and speed."""

import collections

import numpy as np
import pandas as pd

import logitree as lt
from benchmarks.measure import duration, header, r_seconds, ratio, row, seconds
from tests.support import random_formulas
from tests.support.help_formulas import help_examples
from tests.support.model_matrix import TOLERANCE, Design, distance_from_r
from tests.support.stock_r import StockR

RANDOM_FORMULAS = 5_000
RANDOM_TEXTS = 30_000
HELP_PACKAGES = ["stats", "datasets", "splines", "MASS", "nnet", "arm"]
TIMED_ROWS = 1_000_000
TIMED = [
    "log(z) + I(x^2)",
    "poly(x, 3)",
    "ns(x, 4)",
    "bs(x, 6)",
    "factor(k) * scale(x)",
    "cut(x, c(-9, 0, 1, 9))",
]


def run(wanted):
    with StockR() as r:
        if wanted("agreement"):
            agreement(r)
        if wanted("bad input"):
            bad_input()
        if wanted("speed"):
            speed(r)


def agreement(r):
    training, new = random_formulas.rows(72, seed=0), random_formulas.rows(12, seed=1)
    # A few are refused, on purpose or by R as well, so draw more than are needed.
    drawn = (
        (random_formulas.random_formula(seed), training, new, seed % 2 == 1)
        for seed in range(2 * RANDOM_FORMULAS)
    )
    examples, refused = help_examples(r, HELP_PACKAGES)
    header(
        f"Names and numbers against model.matrix, to {TOLERANCE:g}, on training and new rows",
        *("formulas", "compared", "differ", "largest difference", "no matrix to compare"),
    )
    failures = _compare(r, "random", drawn, RANDOM_FORMULAS)
    failures += _compare(r, "help pages", examples, len(examples))
    print(f"\n{len(refused)} more from the help pages are outside the language:\n")
    for reason in refused.values():
        print("-", reason.splitlines()[0])
    if failures:
        raise SystemExit("\n".join(failures))


def _compare(r, name, cases, enough):
    distances, failures, skipped = [], [], 0
    for formula, *arguments in cases:
        try:
            found = distance_from_r(r, formula, *arguments)
            assert found is None or found < TOLERANCE, f"it differs by {found}"
        except AssertionError as error:
            failures.append(f"{formula}: {error}")
            continue
        if found is None:
            skipped += 1
        else:
            distances.append(found)
        if len(distances) + len(failures) >= enough:
            break
    row(name, len(distances) + len(failures), len(failures), f"{max(distances):.1e}", skipped)
    return failures


def bad_input():
    rows = random_formulas.rows(72, seed=0)
    outcomes = ("accepted", "FormulaError", "LimitError", "DataError")
    header("Random input, parsed and evaluated; any other error stops the run", "input", *outcomes)
    for draw in (random_formulas.random_text, random_formulas.random_misuse):
        counts = collections.Counter()
        for seed in range(RANDOM_TEXTS):
            try:
                Design(draw(seed), rows)
                counts["accepted"] += 1
            except (lt.FormulaError, lt.LimitError, lt.DataError) as error:
                counts[type(error).__name__] += 1
        row(draw.__name__.replace("_", " "), *(counts[outcome] for outcome in outcomes))


def speed(r):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=TIMED_ROWS), rng.uniform(1, 5, TIMED_ROWS)
    rows = pd.DataFrame({"y": x + z, "x": x, "z": z, "k": rng.integers(5, size=TIMED_ROWS)})
    header(f"From {TIMED_ROWS:,} rows to the matrix", "right side", "logitree", "R", "speed-up")
    for right in TIMED:
        ours = seconds(lambda right=right: Design(f"y ~ {right}", rows))
        theirs = r_seconds(r, f"model.matrix(~ {right}, d)", "library(splines)", d=rows)
        row(f"`{right}`", duration(ours), duration(theirs), ratio(theirs, ours))
