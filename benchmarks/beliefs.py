"""What beliefs add to the time of a fit, and how long `elicit` takes."""

import numpy as np

import logitree as lt
from benchmarks.measure import duration, header, ratio, row, seconds
from benchmarks.shapes import numeric


def run(wanted):
    frame = numeric(10_000, 10)
    plain = lt.nested("y ~ .", frame, engine="numpy")
    points = frame.drop(columns="y").head(10)
    # Beliefs near the truth, about categories at every depth of the tree.
    stated = plain.predict(points).to_numpy() * np.random.default_rng(0).uniform(0.8, 1.2, (10, 5))
    labels = frame.y.cat.categories
    beliefs = [
        lt.Belief(at, {labels[i % 5]: min(stated[i, i % 5], 0.9)}, logit_sd=0.2)
        for i, at in enumerate(points.to_dict("records"))
    ]
    base = seconds(lambda: lt.nested("y ~ .", frame, engine="numpy").se)
    calls = {
        "fit with ten beliefs": lambda: lt.nested("y ~ .", frame, beliefs=beliefs).se,
        "elicit, one belief": lambda: lt.elicit(
            "y ~ .", frame, beliefs[:1], tree=plain.tree, seed=0
        ),
        "elicit, ten beliefs": lambda: lt.elicit("y ~ .", frame, beliefs, tree=plain.tree, seed=0),
    }
    header("Beliefs, at 10,000 x 10 and five categories", "Call", "Time", "Over a plain NumPy fit")
    for name in filter(wanted, calls):
        own = seconds(calls[name])
        row(name, duration(own), ratio(own, base))
