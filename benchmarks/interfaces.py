"""One model through each interface, beside scikit-learn's own classifier."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

import logitree as lt
from benchmarks.ensembles import simulated
from benchmarks.measure import duration, header, ratio, row, seconds
from logitree.sklearn import NestedLogitClassifier

PEER = """
import sys, pandas, sklearn.linear_model as m
d = pandas.read_csv(sys.argv[1]); m.LogisticRegression().fit(d.drop(columns="y"), d.y)
"""


def calls(frame, path):
    """By name: our call, and scikit-learn's for the same job."""
    x, y = frame.drop(columns="y").to_numpy(), frame.y.to_numpy()
    fit, estimator = lt.nested("y ~ .", frame, engine="numpy"), NestedLogitClassifier().fit(x, y)
    peer = LogisticRegression().fit(x, y)
    command = [
        Path(sys.executable).with_name("logitree"),
        "fit",
        path,
        "y ~ .",
        "--engine",
        "numpy",
    ]

    # An installed package has its bytecode, which a checkout may be set never to write.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}

    def process(*arguments):
        return lambda: subprocess.run(arguments, check=True, capture_output=True, env=environment)

    return {
        "lt.nested": (lambda: lt.nested("y ~ .", frame, engine="numpy"), lambda: peer.fit(x, y)),
        "estimator, fit": (lambda: estimator.fit(x, y), lambda: peer.fit(x, y)),
        "estimator, predict_proba": (
            lambda: estimator.predict_proba(x),
            lambda: peer.predict_proba(x),
        ),
        "lt.compare": (
            lambda: lt.compare({"": fit}, seed=0),
            lambda: cross_val_score(peer, x, y, scoring="neg_log_loss"),
        ),
        "logitree fit": (process(*command), process(sys.executable, "-c", PEER, path)),
    }


def run(wanted):
    header("Interfaces, five categories", "Call", "Rows", "Time", "scikit-learn, over it")
    with tempfile.TemporaryDirectory() as folder:
        for rows in (1_000, 200_000):
            frame = simulated(np.random.default_rng(rows), rows, 5, 12, 0.4)
            frame.to_csv(path := Path(folder, "rows.csv"), index=False)
            for name, pair in calls(frame, path).items():
                if wanted(name):
                    ours, theirs = map(seconds, pair)
                    row(name, f"{rows:,}", duration(ours), ratio(theirs, ours))
