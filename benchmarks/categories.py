"""How the time to fit and to read a model grows with its number of categories."""

import numpy as np
import pandas as pd

import logitree as lt
from benchmarks.measure import duration, header, ratio, row, seconds

# Each model, with a usual number of categories and a large one.
MODELS = {
    "nested": (lambda data: lt.nested("y ~ .", data, engine="numpy"), 10, 100),
    "pooling": (lambda data: lt.nested("y ~ .", data, pooling="partial"), 10, 100),
    "bayespolr": (lambda data: lt.bayespolr("y ~ .", data, engine="numpy"), 10, 100),
    "ensemble": (lambda data: lt.ensemble("y ~ .", data, seed=0), 5, 50),
    "output_codes": (lambda data: lt.output_codes("y ~ .", data, seed=0, engine="numpy"), 5, 30),
    "pairwise": (lambda data: lt.pairwise("y ~ .", data, engine="numpy"), 5, 30),
}
QUESTIONS = {
    "intervals for 500 rows": lambda fit, data: fit.predict_interval(data.head(500)),
    "effects": lambda fit, data: fit.effects(),
    "average=True for 10 rows": lambda fit, data: fit.predict(data.head(10), average=True),
}
ASKED = {
    "ensemble": ["intervals for 500 rows"],
    "output_codes": ["intervals for 500 rows"],
    "pairwise": ["intervals for 500 rows", "average=True for 10 rows"],
}


def choices(categories, rows=3000):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 5))
    utilities = x @ rng.normal(0, 0.4, (5, categories)) + rng.gumbel(size=(rows, categories))
    y = pd.Categorical(utilities.argmax(axis=1), ordered=True)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def _times(name, categories):
    data = choices(categories)
    fitting = MODELS[name][0]
    fit = fitting(data)
    times = {"fit": seconds(lambda: fitting(data))}
    for question in ASKED.get(name, ["intervals for 500 rows", "effects"]):
        times[question] = seconds(lambda ask=QUESTIONS[question]: ask(fit, data))
    return times


def run(wanted):
    header("3,000 rows and 5 predictors", "Model", "Categories", "Work", "Few", "Many", "Ratio")
    for name, (_, few, many) in MODELS.items():
        if wanted(name):
            small, large = _times(name, few), _times(name, many)
            for work in small:
                times = duration(small[work]), duration(large[work])
                row(name, f"{few}, {many}", work, *times, ratio(large[work], small[work]))
