"""Small groups that cross, or lie within, large ones: where Laplace's approximation is far out."""

import numpy as np
import pandas as pd
import pytest

import logitree as lt
from tests.support.compare import assert_close

FORMULA = "y ~ x + (1 | person) + (1 | item)"


def pairs(people=1000, items=20, intercept=-3, sds=(2, 0.6), size=2, seed=0, is_nested=False):
    rng = np.random.default_rng(seed)
    person = np.arange(people).repeat(size)
    item = person % items if is_nested else rng.integers(0, items, len(person))
    x = rng.normal(size=len(person))
    by_item = rng.normal(0, sds[1], items)[item]
    eta = intercept + x / 2 + rng.normal(0, sds[0], people)[person] + by_item
    latent = eta + rng.logistic(size=len(x))
    rating = pd.Categorical(np.digitize(latent, [0, 1.5]), ordered=True)
    columns = {"x": x, "person": person, "item": item, "by_item": by_item}
    return pd.DataFrame(columns).assign(y=latent > 0, rating=rating)


def logit(rows, formula=FORMULA, **options):
    return lt.bayesglm(formula, rows, family="binomial", **options)


def table(fit):
    return pd.concat([fit.tidy(), fit.scales])[["estimate", "std_error"]].to_numpy().T


def test_a_rare_outcome_in_crossed_pairs_is_near_the_truth():
    rows = pairs()
    fit = logit(rows)
    estimates, errors = table(fit)
    assert_close((estimates - [-3, 0.5, 2, 0.6]) / errors, 0, 2.5)
    assert not fit.notes
    with pytest.warns(lt.IdentificationWarning, match="'person' say so little.*Leave out quadr"):
        assert logit(rows, quadrature=1).scales.estimate[0] > 5


@pytest.mark.parametrize(
    ("model", "outcome", "options"),
    [
        (lt.bayesglm, "y", {"family": "binomial"}),
        (lt.polr, "rating", {}),
        (lt.nested, "rating", {}),
    ],
)
def test_groups_that_barely_cross_give_the_nested_integral(model, outcome, options):
    """One row of next to no weight is all that makes them cross."""
    rows = pairs(600, 8, intercept=-1.5, size=3, is_nested=True).assign(w=1.0)
    crossing = pd.concat([rows, rows.head(1).assign(item=1, w=1e-9)], ignore_index=True)
    formula = FORMULA.replace("y", outcome, 1)
    crossed = model(formula, crossing, weights="w", **options)
    exact = model(formula, rows, quadrature=7 if model is lt.nested else 15, **options)
    assert crossed.account.stages[0].without_nodes == ("item",)
    (found, found_errors), (expected, errors) = table(crossed), table(exact)
    assert_close((found - expected) / errors, 0, 0.3)
    assert_close(found_errors / errors, 1, 0.08)
    assert_close(crossed.loglik, exact.loglik, 0.2)


def test_the_scale_of_many_pairs_in_a_few_regions_has_the_error_that_many_nodes_give():
    rows = pairs(20_000, 20, sds=(1, 0.6), intercept=-2, is_nested=True)
    (found, found_errors), (expected, errors) = (
        table(logit(rows, quadrature=n)) for n in (None, 7)
    )
    assert_close((found - expected) / errors, 0, 0.2)
    assert_close(found_errors / errors, 1, 0.05)


@pytest.mark.parametrize("is_nested", [True, False])
def test_new_people_in_a_known_large_group_have_its_own_share(is_nested):
    """At the joint mode, the large groups' effects make up for all the small ones' skew."""
    rows = pairs(3000, 6, is_nested=is_nested)
    found = logit(rows).predict(rows.assign(person=-1))
    assert_close(found.to_numpy().mean() / rows.y.mean(), 1, 0.03)


@pytest.mark.parametrize(("model", "outcome"), [(lt.bayespolr, "rating"), (lt.nested, "rating")])
def test_r_finds_the_same_likelihood_and_predictions(model, outcome):
    fit = model(FORMULA.replace("y", outcome, 1), pairs(200, 8, intercept=-1, size=3))
    report = lt.verify(fit)
    assert report.ok, report
    assert report.table.query("quantity == 'log-likelihood'").ok.dropna().tolist() == [True]


@pytest.mark.parametrize(("people", "seed", "is_nested"), [(1000, 2, False), (500, 92, True)])
def test_pairs_that_do_not_vary_are_not_found_to(people, seed, is_nested):
    rows = pairs(people, sds=(0, 0.6), seed=seed, is_nested=is_nested)
    assert logit(rows).anova(logit(rows, "y ~ x + (1 | item)")).p_value.item() > 0.05


def test_two_small_factors_are_warned_of_where_one_is_left_far_out():
    rows = pairs(300, 200, intercept=-5, size=3, seed=1)
    with pytest.warns(lt.IdentificationWarning, match="'item' say so little.*sample"):
        assert logit(rows).scales.estimate[1] > 2.5
