"""Bias when values are missing because of columns that the analysis leaves out."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit

import logitree as lt
from benchmarks.measure import header, row

FORMULA = "y ~ x * z"
MODELS = {
    "Gaussian": lt.bayesglm,
    "yes/no": partial(lt.bayesglm, family="binomial"),
    "ordered": lt.polr,
    "unordered": lt.multinom,
    "count": partial(lt.bayesglm, family="quasipoisson"),
}
# What the auxiliary column follows, with a correlation of 0.89, and how it is recorded.
SOURCES = ("noise", "outcome")
FORMS = ("number", "yes/no", "factor", "21 columns")
GAPS = ("outcome", "number", "yes/no")


def outcome(kind, eta, source, rng):
    """An outcome's values or codes, and the noise in it."""
    if kind == "unordered":
        noise = rng.gumbel(size=(3, len(eta)))
        return (np.outer([0, -0.5, 1], eta) + noise).argmax(axis=0), noise[2] - noise[0]
    if kind in ("yes/no", "ordered"):
        noise = rng.logistic(size=len(eta))
        return np.digitize(eta + noise, [0] if kind == "yes/no" else [-1.5, 0, 1.5]), noise
    noise = rng.normal(size=len(eta))
    if kind == "count":
        return rng.poisson(np.exp(0.5 + 0.4 * eta + 0.5 * noise * (source == "noise"))), noise
    return eta + noise, noise


def auxiliaries(form, signal, rng):
    """Columns that follow a signal, and a score of the one that decides the gaps."""
    number = signal + 0.5 * rng.normal(size=len(signal))
    if form == "number":
        return {"a": number}, number
    if form == "factor":
        codes = np.digitize(number, [-0.7, 0, 0.7])
        return {"a": pd.Categorical(codes)}, 0.6 * (codes - 1.5)
    columns = {"a": number > 0}
    for place in range(20 if form == "21 columns" else 0):
        weak = signal * (place < 10) + 2 * rng.normal(size=len(signal))
        columns[f"a{place}"] = weak > 0 if place % 2 else weak
    return columns, 0.7 * np.sign(number)


def shifts(gaps, kind, source, form, rows, replicates):
    """Each coefficient after imputation, less that before any value was lost: its mean."""
    model = partial(MODELS[kind], engine="numpy")
    found = []
    for seed in range(replicates):
        rng = np.random.default_rng(seed)
        x, z = rng.normal(size=(2, rows))
        if gaps == "yes/no":
            x = (x + 0.3 * z > 0) * 1.0
        y, noise = outcome(kind, x + z + 0.5 * x * z, source, rng)
        signal = {"noise": noise, "outcome": y, "covariate": x}[source]
        others, score = auxiliaries(form, (signal - signal.mean()) / signal.std(), rng)
        if kind in ("ordered", "unordered"):
            y = pd.Categorical(y, ordered=kind == "ordered")
        full = pd.DataFrame({"y": y, "x": x, "z": z, **others})
        name = "y" if gaps == "outcome" else "x"
        is_lost = rng.random(rows) < 0.95 * expit(2 * score - 0.5)
        lost = full.assign(**{name: full[name].mask(is_lost)})
        (completed,) = lt.impute(lost, formula=FORMULA, model=model, m=1, seed=seed)
        found.append(model(FORMULA, completed).coef - model(FORMULA, full).coef)
    return np.mean(found, axis=0)


def run():
    title = f"{FORMULA}: a coefficient's largest bias, in 8 data sets of 4,000 rows"
    header(title, "Gaps in", "Outcome", "The auxiliary follows", *FORMS)
    for gaps, kind in product(GAPS, MODELS):
        for source in SOURCES if gaps == "outcome" else (*SOURCES, "covariate"):
            biases = (np.abs(shifts(gaps, kind, source, form, 4_000, 8)).max() for form in FORMS)
            row(gaps, kind, source, *(f"{bias:.2f}" for bias in biases))
