"""Small groups that cross, or lie within, large ones: where Laplace's approximation is far out."""

import numpy as np
import pandas as pd
import pytest

import logitree as lt
from logitree.estimate.groups.marginal import MarginalLikelihood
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
    # A correlation's error depends on its value, except on the scale of its interval.
    is_correlation = np.append([False] * len(exact.coef), exact.scales.stage.str.contains(" & "))
    rescaled = np.where(is_correlation, (1 - expected**2) / (1 - found**2), 1)
    assert_close(rescaled * found_errors / errors, 1, 0.08)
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


def test_a_second_factor_of_small_groups_is_near_the_truth_too():
    rows = pairs(800, 400, intercept=-4, sds=(2, 0.7), size=3)
    fit = logit(rows)
    estimates, errors = table(fit)
    assert_close((estimates - [-4, 0.5, 2, 0.7]) / errors, 0, 2)
    assert "'item' are small for Laplace's approximation" in fit.notes[0]


def families(seed=0):
    """Pairs of people with three rows each. Ten batches make no difference."""
    rows = pairs(800, 400, intercept=-4, sds=(1, 0.7), size=3, seed=seed, is_nested=True)
    return rows.assign(batch=np.arange(len(rows)) % 10)


def test_a_third_factor_that_does_not_matter_leaves_two_nested_ones_as_they_were():
    rows = families()
    two, three = logit(rows), logit(rows, f"{FORMULA} + (1 | batch)")
    (found, found_errors), (expected, errors) = table(three), table(two)
    assert_close((found[:4] - expected) / errors, 0, 0.3)
    assert_close(found_errors[1:4] / errors[1:], 1, 0.1)
    assert (report := lt.verify(three)).ok, report


def test_the_top_of_three_levels_has_the_scale_that_it_has_as_the_top_of_two():
    rows = pairs(1200, 20, intercept=-3.5, size=3, is_nested=True)
    rows = rows.assign(family=rows.person % 600)
    two, three = logit(rows), logit(rows, f"{FORMULA} + (1 | family)")
    assert three.account.stages[0].without_nodes == ("item",)
    assert_close(
        (three.scales.estimate[1] - two.scales.estimate[1]) / two.scales.std_error[1], 0, 0.3
    )


def test_the_middle_of_three_levels_is_tested_as_the_outer_of_two_is():
    rows = families().assign(area=lambda d: d.item % 20)
    found, expected = (
        logit(rows, f"{FORMULA}{more}").anova(logit(rows, f"y ~ x + (1 | person){more}"))
        for more in (" + (1 | area)", "")
    )
    assert_close(found.statistic, expected.statistic, 0.5)


@pytest.mark.parametrize("bars", ["(1 | item) + (1 | batch)", "(1 | other)"])
def test_the_estimate_is_the_top_of_the_likelihood_that_is_reported(monkeypatch, bars):
    rows = families().head(600).assign(other=np.arange(600) % 97)
    slopes = []
    loglik = MarginalLikelihood.loglik

    def differenced(likelihood, point):
        step = 1e-5 * np.linspace(-1, 1, len(point.params))
        low, high = (likelihood.at(point.params + s, point).deviance for s in (-step, step))
        slopes.extend([(low - high) / 4e-5, point.gradient @ step / 1e-5])
        return loglik(likelihood, point)

    monkeypatch.setattr(MarginalLikelihood, "loglik", differenced)
    assert logit(rows, f"y ~ x + (1 | person) + {bars}").account.stages[0].crossing_gain
    assert_close(*slopes, 1e-5)


def test_factors_of_one_size_give_one_fit_in_either_order():
    rows = pairs(150, 150, intercept=-1).assign(item=np.arange(300) * 7 % 150)
    other = logit(rows, "y ~ x + (1 | item) + (1 | person)")
    assert_close(other.coef, logit(rows).coef, 1e-8)


def test_a_belief_may_name_one_grouping_and_not_the_other():
    rows = pairs(200, 8, intercept=-1, size=3)
    belief = lt.Belief({"x": 0, "item": 1}, 0.5, logit_sd=0.01)
    fit = logit(rows, beliefs=[belief])
    assert_close(fit.predict(pd.DataFrame({"x": [0], "item": 1, "person": -1})), 0.5, 0.01)
