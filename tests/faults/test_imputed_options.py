"""Imputations under a model's options, against the fit to the data before any were lost."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import logitree as lt
from logitree.imputation import analysis
from tests.support.compare import assert_close

glm = partial(lt.bayesglm, engine="numpy")
ROWS = 4000


def covariates():
    rng = np.random.default_rng(0)
    x = rng.normal(size=ROWS)
    return pd.DataFrame({"x": x, "z": 0.3 * x + rng.normal(size=ROWS)}), rng


def with_gaps(rows, name):
    return rows.assign(**{name: rows[name].mask(np.random.default_rng(1).random(len(rows)) < 0.4)})


def oversampled(rows, rng):
    is_rare = rng.random(ROWS) < 0.5
    y = rng.random(ROWS) < expit(-1 + 2 * is_rare + rows.x * (1 + rows.z) / 2)
    rows = rows.assign(y=y.astype(float), w=np.where(is_rare, 1.0, 9.0))
    return rows, "y ~ x * z", {"family": "binomial", "sampling_weights": "w"}


def subpopulation(rows, rng):
    inside = rng.random(ROWS) < 0.5
    rows = rows.assign(y=inside * rows.x + rows.z + rng.normal(size=ROWS), w=inside * 1.0)
    return rows, "y ~ x + z", {"sampling_weights": "w"}


def precisions(rows, rng):
    w = rng.integers(1, 30, ROWS)
    y = rows.x + rows.z + rows.x * rows.z + 4 * rng.normal(size=ROWS) / np.sqrt(w)
    return rows.assign(y=y, w=w), "y ~ x * z", {"weights": "w"}


def log_link(rows, rng):
    y = rng.gamma(4, np.exp(1 + rows.x + 0.3 * rows.z) / 4)
    return rows.assign(y=y), "y ~ x + z", {"family": "Gamma", "link": "log"}


def offset(rows, rng):
    known = 2 * rng.normal(size=ROWS)
    y = known + rows.x + rows.z + rng.normal(size=ROWS) / 2
    return rows.assign(y=y), "y ~ x + z", {"offset": known}


@pytest.mark.parametrize("name", ["x", "y"])
@pytest.mark.parametrize("case", [oversampled, subpopulation, precisions, log_link, offset])
def test_the_estimates_are_those_of_the_whole_data(case, name):
    rows, formula, options = case(*covariates())
    whole = glm(formula, rows, **options)
    fit = lt.impute(with_gaps(rows, name), m=3, seed=0).fit(formula, glm, **options)
    assert_close((fit.coef - whole.coef) / whole.se, 0, 3)
    assert (fit.se < 2.2 * whole.se).all()


def test_an_outcome_of_several_columns_keeps_its_gaps():
    rows, rng = covariates()
    gaps = with_gaps(rows.assign(a=rng.binomial(20, expit(rows.x * (1 + rows.z))), n=20), "a")
    formula = "cbind(a, n - a) ~ x * z"
    model = partial(glm, family="binomial")
    for imputed in (lt.impute(gaps, m=2), lt.impute(gaps, m=2, formula=formula, model=model)):
        fit = imputed.fit(formula, model)
        assert_close(fit.coef, model(formula, gaps).coef, 1e-8)
        assert any("cannot draw 'a'" in note for note in fit.notes)


def test_a_groups_label_is_not_imputed_as_a_number():
    rows, rng = covariates()
    g = rng.integers(0, 60, ROWS)
    rows = rows.assign(g=g, y=rng.normal(size=60)[g] + rows.x + rng.normal(size=ROWS))
    gaps = with_gaps(rows, "g")
    fit = lt.impute(gaps, m=2, seed=0).fit("y ~ x + (1 | g)", glm)
    assert_close(fit.se, glm("y ~ x + (1 | g)", gaps).se, 1e-6)


def test_frequencies_are_refused_with_what_to_do():
    rows, rng = covariates()
    gaps = with_gaps(rows.assign(y=rng.random(ROWS) < 0.5, n=3).head(100), "x")
    model = partial(glm, family="binomial", weights="n")
    with pytest.raises(lt.DataError, match="Give each observation a row"):
        lt.impute(gaps, m=2).fit("y ~ x", model)
    with pytest.raises(lt.DataError, match="Give each observation a row"):
        lt.impute(gaps, formula="y ~ x", model=model)
    assert_close(lt.impute(gaps, m=2).fit("y ~ z", model).coef, model("y ~ z", gaps).coef)


def test_sampling_weights_count_under_a_prior_for_each_coefficient():
    rows, formula, options = oversampled(*covariates())
    options |= {"prior_scale": [2.5, 2.5, 1]}
    whole = glm(formula, rows, **options)
    imputed = lt.impute(with_gaps(rows, "y"), predictors=["x", "z"], m=3, seed=0)
    assert_close((imputed.fit(formula, glm, **options).coef - whole.coef) / whole.se, 0, 3)


def test_sampling_weights_that_cannot_be_a_term_are_refused(monkeypatch):
    def refit(*_):
        raise lt.ConvergenceError("It did not converge.")

    monkeypatch.setattr(analysis, "refit", refit)
    rows, formula, options = oversampled(*covariates())
    with pytest.raises(lt.DataError, match=r"with sqrt\(w\) as a further term"):
        lt.impute(with_gaps(rows.head(200), "y"), m=2).fit(formula, glm, **options)


def test_groups_count_under_a_model_that_takes_no_group_term():
    rows, rng = covariates()
    g = np.arange(ROWS) % 50
    rows = rows.assign(
        g=g, y=rng.poisson(np.exp(1 + rows.x * rows.z / 5 + rng.normal(size=50)[g] / 2))
    )
    model = partial(glm, family="quasipoisson")
    imputed = lt.impute(
        with_gaps(rows, "y"), formula="y ~ x * z", model=model, groups="g", m=1, seed=0
    )
    assert imputed.analysis.lacks_groups
    found, expected = (each.groupby("g").y.mean().std() for each in (imputed[0], rows))
    assert found == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("name", ["x", "y"])
def test_an_interaction_is_tested_between_two_pools(name):
    rows = precisions(*covariates())[0].head(300)
    imputed = lt.impute(with_gaps(rows, name), m=3, seed=0)
    larger, smaller = (imputed.fit(f"y ~ x {sign} z", glm) for sign in "*+")
    assert_close(smaller.anova(larger).statistic.item(), larger.wald("x:z").statistic.item(), 1e-8)


def test_the_model_given_to_impute_is_the_default():
    gaps = with_gaps(precisions(*covariates())[0].head(200), "x")
    imputed = lt.impute(gaps, formula="y ~ x * z", model=glm, m=2, iterations=1)
    assert_close(imputed.fit("y ~ x * z").coef, imputed.fit("y ~ x * z", glm).coef, 0)


def test_stacked_imputations_are_not_taken_for_one_sample():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=60), "y": rng.normal(size=60)})
    long = lt.impute(rows.assign(x=rows.x.mask(rows.index < 9)), m=2, seed=0).to_long()
    with pytest.raises(lt.DataError, match=r"'\.imp' numbers several imputations.*lt\.pool"):
        lt.bayesglm("y ~ x", long, engine="numpy")
    with pytest.raises(lt.DataError, match=r"'\.imp' numbers several imputations.*copy 0"):
        lt.impute(long)
    with pytest.raises(lt.DataError, match="numbers several imputations"):
        lt.bayesglm("y ~ x", rows, engine="numpy").update(data=long)
    assert lt.bayesglm("y ~ x", long[long[".imp"] == 1], engine="numpy").nobs == 60


def test_overdispersion_does_not_bias_an_imputed_poisson_slope():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2500)
    rows = pd.DataFrame({"x": x, "y": rng.poisson(np.exp(1.5 + 0.4 * x) * rng.gamma(1, 1, 2500))})
    options = {"family": "poisson", "engine": "numpy"}
    imputed = lt.impute(rows.assign(x=rows.x.mask(rng.random(2500) < 0.3)), m=3, seed=1)
    whole = lt.bayesglm("y ~ x", rows, **options).coef.x
    assert imputed.fit("y ~ x", lt.bayesglm, **options).coef.x == pytest.approx(whole, abs=0.04)
