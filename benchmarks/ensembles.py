"""The default ensemble: held-out log loss from small training sets, and its cost."""

import numpy as np
import pandas as pd

import logitree as lt
from benchmarks.held_out import PLAIN, TUNED, compare, ours, split
from benchmarks.measure import duration, header, ratio, row, seconds

REPLICATES = 20


def real(name, package, outcome, rows):
    frame = lt.r_dataset(name, package).rename(columns={outcome: "y"})
    return lambda rng: split(frame, rows, rng)


def simulated(rng, rows, categories, columns, scale, tree=False):
    """From a multinomial logit or, with `tree`, from a chain of logits."""
    x = rng.normal(size=(rows, columns))
    scores = x @ rng.normal(0, scale, (columns, categories))
    if tree:
        stops = scores + rng.logistic(size=scores.shape) > np.log(
            np.arange(categories, 0, -1) - 0.999
        )
        stops[:, -1] = True
    codes = (stops if tree else scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    return pd.DataFrame(x).add_prefix("x").assign(y=pd.Categorical(codes))


def drawn(rows, *shape, **options):
    return lambda rng: split(simulated(rng, 3_200, *shape, **options), rows, rng)


def run(wanted):
    if wanted("accuracy"):
        sets = {
            "Womenlf, 150 rows": real("Womenlf", "carData", "partic", 150),
            "fgl, 140 rows": real("fgl", "MASS", "type", 140),
            "iris, 75 rows": real("iris", "datasets", "Species", 75),
            "multinomial, weak, 200 rows": drawn(200, 5, 10, 0.25),
            "multinomial, strong, 200 rows": drawn(200, 5, 10, 1.0),
            "multinomial, 60 rows": drawn(60, 4, 5, 0.6),
            "a chain, 200 rows": drawn(200, 5, 10, 0.6, tree=True),
        }
        methods = {
            "ensemble": ours(lt.ensemble, seed=0),
            "one tree": ours(lt.nested, engine="numpy"),
            "multinom": ours(lt.multinom),
            "LogisticRegression": PLAIN,
            "LogisticRegressionCV": TUNED,
        }
        compare("Held-out log loss", sets, methods, REPLICATES)
    if wanted("cost"):
        columns = "Rows", "Prior, engine", "Time", "Over trees=1", "Over lt.nested"
        header("Twenty trees of five categories", *columns)
        for rows in (200, 5_000, 100_000):
            cost(simulated(np.random.default_rng(0), rows, 5, 10, 0.5))


def cost(frame):
    for name, options in {
        "learned, NumPy": {"engine": "numpy"},
        "fixed, NumPy": {"prior": lt.Prior(), "engine": "numpy"},
        "fixed, R": {"prior": lt.Prior(), "engine": "r"},
    }.items():
        many, one, plain = (
            seconds(lambda: model("y ~ .", frame, **options, **own))  # noqa: B023
            for model, own in (
                (lt.ensemble, {"trees": 20, "seed": 0}),
                (lt.ensemble, {"trees": 1, "seed": 0}),
                (lt.nested, {}),
            )
        )
        row(f"{len(frame):,}", name, duration(many), ratio(many, one), ratio(many, plain))
