"""Partial pooling against the usual models for ordered outcomes, from 200 training rows."""

import numpy as np
import pandas as pd
from scipy.special import expit

import logitree as lt
from benchmarks.calibration.outcomes import Chain
from benchmarks.held_out import TEST_ROWS, TUNED, compare, ours, split


def simulated(shared_sd, own_sd, stages=4, predictors=8):
    def make(rng):
        x = rng.normal(size=(200 + TEST_ROWS, predictors))
        slopes = rng.normal(0, shared_sd, predictors) + rng.normal(0, own_sd, (stages, predictors))
        truth = Chain().mean(expit(x @ slopes.T - np.log(np.arange(stages, 0, -1))), {})
        y = (truth.cumsum(axis=1) < rng.random((len(x), 1))).sum(axis=1)
        frame = pd.DataFrame(x).add_prefix("x").assign(y=pd.Categorical(y, ordered=True))
        return split(frame, 200, rng)

    return make


def run(wanted):
    values = lt.r_dataset("WVS", "carData").rename(columns={"poverty": "y"})
    housing = lt.r_dataset("housing", "MASS").rename(columns={"Sat": "y"})
    housing = housing.loc[housing.index.repeat(housing.Freq)].drop(columns="Freq")
    sets = {
        "WVS": lambda rng: split(values, 200, rng),
        "housing": lambda rng: split(housing, 200, rng),
        "equal slopes": simulated(0.4, 0.0),
        "similar slopes": simulated(0.4, 0.15),
        "unrelated slopes": simulated(0.0, 0.4),
    }
    methods = {
        "partial pooling": ours(lt.nested, pooling="partial"),
        "no pooling": ours(lt.nested, engine="numpy"),
        "multinom": ours(lt.multinom),
        "polr": ours(lt.polr),
        "bayespolr": ours(lt.bayespolr),
        "LogisticRegressionCV": TUNED,
    }
    title = "Held-out log loss: mean of 50 draws of 200 training rows"
    compare(title, {name: sets[name] for name in filter(wanted, sets)}, methods, replicates=50)
