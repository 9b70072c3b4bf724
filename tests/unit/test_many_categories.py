"""The routes that fits with many categories take, against plain arithmetic."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import logitree as lt
from logitree import parallel
from logitree.model.quadrature import normal_nodes
from logitree.model.rules import coupling


def table(categories, rows=600, width=2):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, width))
    y = (x @ rng.normal(0, 0.7, (width, categories)) + rng.gumbel(size=(rows, categories))).argmax(
        1
    )
    y[:categories] = np.arange(categories)
    frame = pd.DataFrame(x).add_prefix("x")
    return frame.assign(y=pd.Categorical(y, ordered=True), half=np.arange(rows) % 2)


def errors_by_differences(fit, quantities):
    """The delta method, from nothing but predictions at nearby coefficients."""
    moved = [
        [quantities(fit.params + sign * step) for sign in (1, -1)]
        for step in 1e-5 * np.eye(len(fit.params))
    ]
    gradient = np.array([(up - down).ravel() / 2e-5 for up, down in moved])
    return np.sqrt((gradient * (fit.vcov.to_numpy() @ gradient)).sum(axis=0))


def predictions(fit, rows):
    new = fit._rows(rows, "fitted")
    encoded = new.encode(new.complete)
    return lambda params: fit.structure.predict(encoded, params)


@pytest.mark.parametrize(
    "fitting",
    [
        lambda d: lt.ensemble("y ~ x0 + x1", d, available={3: "on"}, seed=0),
        lambda d: lt.pairwise("y ~ x0 + x1", d, available={3: "on"}, engine="numpy"),
        lambda d: lt.output_codes("y ~ x0 + x1", d, seed=0, engine="numpy"),
        lambda d: lt.one_vs_rest("y ~ x0 + x1", d, engine="numpy"),
        lambda d: lt.nested("y ~ x0 + x1", d, pooling="partial"),
        lambda d: lt.bayespolr("y ~ x0 + x1", d, engine="numpy"),
    ],
)
def test_intervals_are_the_delta_methods(fitting):
    data = table(14, rows=1500)
    data["on"] = (data.y == 3) | (data.half == 0)
    fit = fitting(data)
    rows = data.iloc[20:24].assign(x0=0.3, x1=-0.2, on=[True, False, True, False])
    expected = errors_by_differences(fit, predictions(fit, rows)).reshape(14, 4).T.ravel()
    np.testing.assert_allclose(fit.predict_interval(rows).std_error, expected, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("formula", ["y ~ x0 + x1", "y ~ x0 + site"])
@pytest.mark.parametrize(
    "options",
    [
        {"tree": [[[7, 2], [0, 9, 4]], [3, [8, 1], 6, 5]], "available": {3: "on"}},
        {"tree": lt.Ordered(7, 2, 0, 9, 4, 3, 8, 1, 6, 5)},
    ],
)
@pytest.mark.filterwarnings("ignore:.*not vary:logitree.IdentificationWarning")
def test_a_large_trees_averages_are_the_delta_methods(formula, options):
    data = table(10).assign(site=[f"s{row % 25}" for row in range(600)])
    data["on"] = (data.y == 3) | (data.index % 3 > 0)
    fit = lt.nested(formula, data, engine="numpy", **options)
    predict = predictions(fit, data)

    def by_half(params):
        return predict(params).reshape(10, -1, 2).mean(axis=1).T

    found = fit.average(data, by="half")
    np.testing.assert_allclose(found.estimate, by_half(fit.params).ravel())
    np.testing.assert_allclose(found.std_error, errors_by_differences(fit, by_half), rtol=1e-6)


@pytest.mark.parametrize("zeros", [0, 0.4])
def test_coupling_a_long_code_reaches_the_minimum_in_few_steps(zeros, monkeypatch):
    rng = np.random.default_rng(0)
    matrix = rng.choice([-1.0, 0, 1], (60, 40), p=[(1 - zeros) / 2, zeros, (1 - zeros) / 2])
    stated = expit(rng.normal(0, 1.5, (60, 30)))
    monkeypatch.setattr(coupling, "_MOST_STEPS", 60)

    p = np.exp(coupling.Coupling(coupling.Code(matrix), stated, np.ones((60, 30))).scores)

    p /= p.sum(axis=0)
    first, second = (matrix > 0) * 1.0, (matrix < 0) * 1.0
    gains = first.T @ (stated / (first @ p)) + second.T @ ((1 - stated) / (second @ p)) + 1e-3 / p
    losses = (first + second).T @ (1 / ((first + second) @ p)) + 1e-3 * 40
    np.testing.assert_allclose(gains, losses, rtol=1e-9)


@pytest.mark.parametrize("rows", [25, 2000])
def test_averaged_pairs_are_the_mean_over_draws(rows):
    data = table(5, rows).assign(on=True)
    fit = lt.pairwise("y ~ x0 + x1", data, available={3: "on"}, engine="numpy")
    new = data.head(2).assign(on=[True, False])
    draws = fit.draws(10_000, seed=0).to_numpy().T
    encoded = fit._rows(new, "fitted").encode(np.arange(2))
    context = fit.structure.context(encoded, fit.params).for_draws()
    p = fit.rule.predict(fit.structure.eta(encoded, draws), context)
    gaps = np.abs(fit.predict(new, average=True).to_numpy().T - p.mean(axis=1))
    # Four standard errors of the draws' mean.
    assert (gaps <= 4 * p.std(axis=1) / 100).all()


def test_there_are_enough_nodes_for_more_than_a_thousand_predictors():
    nodes, weights = normal_nodes(1100)
    np.testing.assert_allclose(nodes * weights @ nodes.T, np.eye(1100), atol=1e-9)


@pytest.mark.r
@pytest.mark.parametrize(("levels", "engine"), [(60, "auto"), (60, "numpy"), (5, "auto")])
def test_the_progress_bar_says_when_numpy_would_be_sooner(levels, engine, monkeypatch):
    labels = []
    monkeypatch.delenv("LOGITREE_ENGINE", raising=False)
    monkeypatch.setattr(parallel.Progress, "__exit__", lambda self, *_: labels.append(self.label))
    data = table(2).assign(site=[f"s{row % levels}" for row in range(600)])
    lt.nested("y ~ site", data, engine=engine)
    hinted = any("engine='numpy' gives the same numbers sooner" in str(label) for label in labels)
    assert hinted == (levels == 60 and engine == "auto")


@pytest.mark.parametrize("spread", [0.3, 4])
def test_pairs_at_nodes_are_coupled_as_each_would_be_alone(spread):
    rng = np.random.default_rng(0)
    matrix = np.array([first - second for first, second in combinations(np.eye(12), 2)])
    code = coupling.Code(matrix)
    noise = matrix @ rng.normal(size=(12, 700)) + 0.3 * rng.normal(size=(66, 700))
    stated = expit(matrix @ rng.normal(size=(12, 1)) + spread * noise)
    # The first category is not on offer.
    weights = rng.uniform(0.2, 3, 66) * np.where(matrix[:, 0], 1e-10, 1)
    found = coupling.scores_at_nodes(code, stated, weights)
    alone = coupling.Coupling(code, stated, np.tile(weights[:, None], 700)).scores
    np.testing.assert_allclose(softmax(found[1:], 0), softmax(alone[1:], 0), atol=1e-5)
