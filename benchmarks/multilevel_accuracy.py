"""Held-out log loss with group effects, and with an estimated inclusive value."""

import warnings

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import logitree as lt
from benchmarks.calibration.outcomes import Chain, Cumulative
from benchmarks.held_out import compare
from benchmarks.measure import header, row

REPLICATES = 30


def by_share(frame, formula, share):
    """Training rows that hold every category, and the rest. Groups are in both."""

    def make(rng):
        while True:
            is_training = rng.random(len(frame)) < share
            train, test = frame[is_training], frame[~is_training]
            if train.y.value_counts().min() >= 2 and len(test):
                train.attrs["formula"] = formula
                return train, test

    return make


def simulated(probabilities, groups=100, size=8):
    """`probabilities` takes a generator, the predictors and each row's group."""

    def make(rng):
        g = np.repeat(np.arange(groups), 5 * size)
        x = rng.normal(size=(len(g), 2))
        y = drawn(rng, probabilities(rng, x, g))
        frame = pd.DataFrame({"x": x[:, 0], "z": x[:, 1], "g": g, "y": y})
        return by_share(frame, "y ~ x + z + (1 | g)", 0.2)(rng)

    return make


def drawn(rng, probabilities):
    codes = (probabilities.cumsum(axis=1)[:, :-1] < rng.random((len(probabilities), 1))).sum(axis=1)
    return pd.Categorical(codes, ordered=True)


def cumulative(rng, x, g):
    eta = x @ [0.8, -0.4] + rng.normal(0, 2, g.max() + 1)[g]
    return Cumulative((-2.2, -0.7, 0.7, 2.2)).mean(eta[:, None], {})


def chain(correlation):
    def probabilities(rng, x, g):
        own = rng.normal(size=(g.max() + 1, 4)) * np.sqrt(1 - correlation)
        effects = 1.2 * (own + rng.normal(size=(len(own), 1)) * np.sqrt(correlation))
        eta = x @ rng.normal(-0.4, 0.3, (2, 4)) + effects[g] - np.log([4, 3, 2, 1])
        return Chain().mean(expit(eta), {})

    return probabilities


def multinomial(rng, x, g):
    return softmax(x @ rng.normal(0, 0.5, (2, 4)) + rng.normal(size=(g.max() + 1, 4))[g], axis=1)


def method(model, **options):
    def probabilities(train, test):
        with warnings.catch_warnings(action="ignore", category=lt.IdentificationWarning):
            return model(train.attrs["formula"], train, **options).predict(test).to_numpy()

    return probabilities


def by_aic(formula, train):
    return min((model(formula, train) for model in (lt.nested, lt.polr)), key=lambda fit: fit.aic)


def excess_losses(truth, rng):
    """Over the true model's, for five categories and 2,000 training rows."""
    x = rng.normal(size=(22_000, 5))
    scores = x @ rng.normal(0, 0.8, (5, 5))
    p = (
        softmax(scores, axis=1)
        if truth == "multinomial"
        else Chain().mean(expit(scores[:, :4] - np.log([4, 3, 2, 1])), {})
    )
    frame = pd.DataFrame(x).add_prefix("x").assign(y=drawn(rng, p))
    fits = (
        lt.nested("y ~ .", frame[:2_000], inclusive=value, engine="numpy")
        for value in (0, 1, "estimate")
    )
    return [
        (p[2_000:] * np.log(p[2_000:] / fit.predict(frame[2_000:]).to_numpy())).sum(axis=1).mean()
        for fit in fits
    ]


def laplace_shortfall(size, sd, rng):
    """How far Laplace's standard deviation is from quadrature's; and whether a note says so."""
    g = np.repeat(np.arange(1000), size)
    x = rng.normal(size=len(g))
    frame = pd.DataFrame(
        {"x": x, "g": g, "y": x + rng.normal(0, sd, 1000)[g] + rng.logistic(size=len(g)) > 0}
    )
    rough, exact = (lt.nested("y ~ x + (1 | g)", frame, quadrature=nodes) for nodes in (1, None))
    return rough.scales.estimate.item() / exact.scales.estimate.item() - 1, bool(rough.notes)


def run(wanted):
    wine = lt.r_dataset("wine", "ordinal").rename(columns={"rating": "y"})
    verbal = lt.r_dataset("VerbAgg", "lme4").rename(columns={"resp": "y"})
    soup = lt.r_dataset("soup", "ordinal").rename(columns={"SURENESS": "y"})
    sets = {
        "wine": by_share(wine, "y ~ temp + contact + (1 | judge)", 0.8),
        "VerbAgg": by_share(verbal, "y ~ Anger + btype + situ + mode + (1 | id)", 0.5),
        "soup": by_share(soup, "y ~ PROD + DAY + (1 | RESP)", 0.8),
        "cumulative truth": simulated(cumulative),
        "multinomial truth": simulated(multinomial),
        "independent stages": simulated(chain(0.0)),
        "correlated stages": simulated(chain(0.6)),
    }
    before = {"across_stages": "independent", "quadrature": 1}
    methods = {
        "default": method(lt.nested),
        "independent, Laplace": method(lt.nested, **before),
        "clmm's model": method(lt.polr, quadrature=1),
        "default, pooled slopes": method(lt.nested, pooling="partial"),
        "default or polr, by AIC": method(by_aic),
    }
    if chosen := {name: sets[name] for name in sets if wanted(f"groups, {name}")}:
        compare(f"Held-out log loss: mean of {REPLICATES} splits", chosen, methods, REPLICATES)
    if wanted("inclusive"):
        header("Excess log loss at 2,000 rows", "Truth", "Plain chain", "Multinomial", "Estimated")
        for truth in ("multinomial", "chain"):
            losses = [
                excess_losses(truth, np.random.default_rng(seed)) for seed in range(REPLICATES)
            ]
            row(truth, *(f"{loss:.4f}" for loss in np.mean(losses, axis=0)))
    if wanted("Laplace"):
        sizes = (2, 4, 8, 16, 32)
        header(
            "Laplace's standard deviation; a star marks a note", "sd", *(f"{n} rows" for n in sizes)
        )
        for sd in (0.5, 1, 2, 4):
            found = (laplace_shortfall(size, sd, np.random.default_rng(0)) for size in sizes)
            row(sd, *(f"{share:+.0%}" + "*" * noted for share, noted in found))
