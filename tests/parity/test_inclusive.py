"""The inclusive value, against its definition written out."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import logitree as lt
from tests.support.compare import assert_close

FLAT = lt.Prior.flat()
TREE = [["a", "b"], ["c", "d"]]


def probabilities(coef, weight, x):
    top, left, right = coef.reshape(3, 2) @ [np.ones(len(x)), x]
    first = expit(top + weight * (np.logaddexp(0, left) - np.logaddexp(0, right)))
    parts = (
        first * expit(left),
        first * expit(-left),
        (1 - first) * expit(right),
        (1 - first) * expit(-right),
    )
    return np.column_stack(parts)


@cache
def sample(weight, rows=3000):
    rng = np.random.default_rng(1)
    x = rng.normal(size=rows)
    p = probabilities(np.array([0, 0.5, 0.3, 2.5, -0.2, 0.3]), weight, x)
    codes = (p.cumsum(axis=1)[:, :-1] < rng.random((rows, 1))).sum(axis=1)
    return pd.DataFrame({"y": np.array(list("abcd"))[codes], "x": x, "g": np.arange(rows) % 40})


def test_an_estimate_is_the_mode_with_its_curvature():
    rows = sample(0.5)
    fit = lt.nested("y ~ x", rows, tree=TREE, prior=FLAT, inclusive="estimate")
    found = fit.coef.to_numpy()
    chosen = pd.factorize(rows.y, sort=True)[0]
    steps = 1e-4 * np.eye(7)
    assert fit.coef.index[-1] == ("all", "(Inclusive value)")

    def loglik(values):
        return np.log(
            probabilities(values[:6], values[6], rows.x)[np.arange(len(rows)), chosen]
        ).sum()

    def slopes(values):
        changes = np.array([loglik(values + step) - loglik(values - step) for step in steps]) / 2e-4
        return changes - np.eye(7)[6] * (values[6] - 0.5) / 0.25

    assert_close(fit.loglik, loglik(found), 1e-8)
    assert_close(slopes(found), 0, 1e-4)
    information = np.array([slopes(found - step) - slopes(found + step) for step in steps]) / 2e-4
    assert_close(fit.vcov.to_numpy(), np.linalg.inv(information), 1e-6)
    assert_close(fit.predict(rows).to_numpy(), probabilities(found[:6], found[6], rows.x), 1e-12)


@pytest.mark.parametrize(
    ("weight", "model"), [(0, "the plain tree."), (1, "the multinomial logit.")]
)
def test_the_summary_says_which_model_the_data_lean_to(weight, model):
    fit = lt.nested("y ~ x", sample(weight, 20_000), tree=TREE, inclusive="estimate")
    assert f"The data lean to {model}" in " ".join(str(fit.summary()).split())
    true, false = (
        fit.anova(fit.update(inclusive=value, engine="numpy")) for value in (weight, 1 - weight)
    )
    assert (true.df.item(), true.test.item()) == (1, "Wald")
    assert true.larger.item() == "y ~ x, inclusive='estimate'"
    assert true.p_value.item() > 0.01
    assert false.p_value.item() < 1e-6


def test_the_summary_says_so_if_the_two_models_are_one():
    fit = lt.nested("y ~ I(x > 0)", sample(1), tree=TREE, inclusive="estimate")
    assert "can hardly tell them apart" in " ".join(str(fit.summary()).split())


def test_with_one_and_groups_it_is_the_multilevel_multinomial_logit():
    rows = sample(1, 800)
    rng = np.random.default_rng(0)
    habit = rng.choice(list("abcd"), 40)[rows.g]
    rows = rows.assign(
        y=np.where(rng.random(800) < rng.random(40)[rows.g] / 2, habit, rows.y), w=1 + rows.g % 2
    )
    rows["open"] = (rows.y == "b") | (rng.random(800) < 0.6)
    options = {"prior": FLAT, "weights": "w", "available": {"b": "open"}, "quadrature": 1}
    tree = lt.nested("y ~ x + (1 | g)", rows, tree=TREE, inclusive=1, **options)
    softmax = lt.multinom("y ~ x + (1 | g)", rows, **options)
    assert_close(tree.loglik, softmax.loglik, 1e-6)
    for groups, tolerance in (("fitted", 1e-4), ("average", 2e-3)):
        ours, theirs = (
            fit.predict_interval(rows.head(20), groups=groups).iloc[:, 2:4]
            for fit in (tree, softmax)
        )
        assert_close(ours, theirs, tolerance)


def test_a_category_that_the_tree_leaves_out_changes_nothing():
    rows = sample(1, 500)
    wider = rows.assign(y=pd.Categorical(rows.y, ["none", *"abcd"]))
    plain, other = (lt.nested("y ~ x", d, tree=TREE, inclusive="estimate") for d in (rows, wider))
    assert_close(other.predict(rows).to_numpy(), plain.predict(rows).to_numpy(), 1e-12)


def test_latent_draws_follow_the_probabilities():
    fit = lt.nested("y ~ x", sample(1), tree=TREE, inclusive="estimate")
    drawn = fit.simulate({"x": 1.5}, 6000, latent=True, seed=0).drop_duplicates("draw")
    shares = drawn.category.value_counts(normalize=True).sort_index()
    assert_close(shares.to_numpy(), fit.predict({"x": 1.5}).iloc[0].to_numpy(), 0.02)


@pytest.mark.parametrize("value", ["yes", True, np.nan, 5, [1]])
def test_other_values_are_refused(value):
    with pytest.raises(lt.SpecError, match="inclusive must be 'estimate', or a number"):
        lt.nested("y ~ x", sample(0), inclusive=value)


def test_separation_is_refused_under_a_flat_prior():
    rows = sample(1, 400).assign(flag=lambda d: (d.y != "b") & (d.g < 15))
    with pytest.raises(lt.SeparationError, match="'flagTRUE' separates the outcomes"):
        lt.nested("y ~ x + flag", rows, tree=TREE, inclusive=1, prior=FLAT)
