"""Held-out log loss from small training sets: the parts that the accuracy suites share."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import StratifiedKFold

import logitree as lt
from benchmarks.measure import header, row

TEST_ROWS = 3_000


def split(frame, rows, rng):
    """Random training rows that hold every category at least three times, and the rest."""
    while True:
        order = rng.permutation(len(frame))
        train, test = frame.iloc[order[:rows]], frame.iloc[order[rows : rows + TEST_ROWS]]
        if train.y.value_counts().min() >= 3:
            return train, test


def scikit_learn(make):
    def probabilities(train, test):
        x = pd.get_dummies(pd.concat([train, test]).drop(columns="y"), drop_first=True, dtype=float)
        x = ((x - x[: len(train)].mean()) / x[: len(train)].std().replace(0, 1)).to_numpy()
        return make().fit(x[: len(train)], train.y.cat.codes).predict_proba(x[len(train) :])

    return probabilities


def ours(model, **options):
    return lambda train, test: model("y ~ .", train, **options).predict(test).to_numpy()


PLAIN = scikit_learn(lambda: LogisticRegression(max_iter=1000))
TUNED = scikit_learn(
    lambda: LogisticRegressionCV(
        scoring="neg_log_loss", max_iter=1000, cv=StratifiedKFold(5, shuffle=True, random_state=0)
    )
)


def log_loss(method, train, test):
    try:
        p = method(train, test)[np.arange(len(test)), test.y.cat.codes]
    except lt.FitError:
        return np.nan
    return -np.log(np.maximum(p, 1e-15)).mean()


def compare(title, sets, methods, replicates):
    """`sets` map a name to a function of a generator that gives training and test rows."""
    header(title, "Data", *methods)
    means = []
    for name, make in sets.items():
        splits = (make(np.random.default_rng(seed)) for seed in range(replicates))
        losses = np.array([[log_loss(m, *own) for m in methods.values()] for own in splits])
        # A method that refuses a training set is scored on the others, which flatters it.
        means.append(np.nanmean(losses, axis=0))
        refused = np.isnan(losses).sum(axis=0)
        row(
            name,
            *(
                f"{m:.4f}" + f" ({n} refused)" * bool(n)
                for m, n in zip(means[-1], refused, strict=True)
            ),
        )
    row("**Average**", *(f"{mean:.4f}" for mean in np.mean(means, axis=0)))
