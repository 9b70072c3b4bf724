"""Imputations that suit their analysis, against the fit to the data before any were lost."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import logitree as lt
from benchmarks.imputation_bias import STUDIES, lose
from logitree.imputation import compatible
from tests.support.compare import assert_close

NUMPY = {"engine": "numpy"}
gaussian = partial(lt.bayesglm, **NUMPY)


def study(name, rows):
    return STUDIES[name].data(np.random.default_rng(0), rows)


def was_continued(fit):
    return any("chains were continued" in note for note in fit.notes)


@pytest.mark.parametrize("name", ["product", "square", "logarithm", "auxiliary"])
def test_nonlinear_terms_are_right_by_default(name):
    """With 5,000 rows these have errors near 0.02; the plain chains miss by more than 0.05."""
    case = STUDIES[name]
    imputed = lt.impute(study(name, 5_000), m=3, iterations=3, seed=0)
    before = imputed.to_long()
    fit = imputed.fit(case.formula, lt.bayesglm, **case.options)
    assert_close(fit.coef, case.truth, 0.05)
    assert was_continued(fit)
    plain = lt.pool(lt.bayesglm(case.formula, each, **case.options) for each in imputed)
    assert abs(plain.coef.iloc[-1] - case.truth[-1]) > 0.05
    assert_frame_equal(imputed.to_long(), before)


def test_a_missing_outcome_keeps_its_uncertainty():
    """Such rows say nothing, so the pooled errors are those of the complete cases."""
    gaps = study("logarithm", 400)
    formula = "y ~ z + log(x)"
    imputed = lt.impute(gaps, formula=formula, model=gaussian, m=60, iterations=1, seed=0)
    assert_close(imputed.fit(formula, gaussian).se, gaussian(formula, gaps).se, 0, 0.15)


def test_formula_gives_data_that_suit_it():
    gaps = study("product", 3_000)
    imputed = lt.impute(gaps, formula="y ~ x * z", model=lt.bayesglm, m=2, seed=0)
    by_hand = lt.pool(gaussian("y ~ x * z", each) for each in imputed)
    assert_close(by_hand.coef, [0, 1, 1, 1], 0.06)
    assert_close(imputed.fit("y ~ x * z", gaussian).coef, by_hand.coef)
    assert not was_continued(imputed.fit("y ~ x + z", gaussian))
    assert was_continued(imputed.fit("y ~ x * z + I(x^2)", gaussian))
    assert_frame_equal(imputed[0].mask(gaps.isna()), gaps)
    assert "Compatible with y ~ x * z" in str(imputed)
    assert imputed.methods.method[1] == "under the analysis model"


def test_one_seed_gives_one_result_however_it_is_run():
    run = partial(
        lt.impute, study("auxiliary", 200), formula="y ~ x * z", model=lt.bayesglm, m=2, seed=0
    )
    whole = run(iterations=3).to_long()
    assert_frame_equal(run(iterations=1).more(2).to_long(), whole)
    assert_frame_equal(run(iterations=3, n_jobs=2).to_long(), whole)


def categories(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=rows)
    g = rng.integers(3, size=rows)
    latent = x * (g - 1) * 1.5 + rng.logistic(size=rows)
    full = pd.DataFrame(
        {
            "o": pd.Categorical.from_codes(np.digitize(latent, [-1, 1]), [*"abc"], ordered=True),
            "count": rng.poisson(np.exp(1 + 0.4 * x * (g - 1))),
            "x": x,
            "g": pd.Categorical.from_codes(g, [*"pqr"]),
        }
    )
    full["k"] = rng.binomial(6, 1 / (1 + np.exp(-x * (g - 1))))
    return full, full.assign(
        **{name: lose(full[name], 0.2, rng) for name in ("o", "count", "x", "g")}
    )


@pytest.mark.parametrize(
    ("outcome", "model"),
    [
        ("o", lt.nested),
        ("o", lt.polr),
        ("o", lt.multinom),
        ("I(o == 'c')", partial(lt.bayesglm, family="binomial")),
        ("cbind(k, 6 - k)", partial(lt.bayesglm, family="binomial")),
        ("count", partial(lt.bayesglm, family="poisson")),
        ("count", partial(lt.bayesglm, family="quasipoisson")),
    ],
    ids=["nested", "polr", "multinom", "binomial", "trials", "poisson", "quasi"],
)
def test_every_kind_of_model_keeps_its_interaction(outcome, model):
    full, gaps = categories(3_000)
    columns = ["x", "g", next(name for name in ("count", "k", "o") if name in outcome)]
    formula = f"{outcome} ~ x * g"
    fit = lt.impute(gaps[columns], m=2, iterations=2, seed=0).fit(formula, model, **NUMPY)
    found, expected = (
        each.tidy().query("term == 'x:gr'").estimate.abs().max()
        for each in (fit, model(formula, full, **NUMPY))
    )
    assert found == pytest.approx(expected, rel=0.12)


def test_a_tree_with_inclusive_values_keeps_its_interaction():
    """Its coefficients trade off against lambda, so the predictions are compared."""
    full, gaps = categories(3_000)
    model = partial(lt.nested, inclusive="estimate")
    imputed = lt.impute(gaps[["o", "x", "g"]], m=2, iterations=2, seed=0)
    new = pd.DataFrame({"x": [-1.0, 1, -1, 1], "g": [*"pprr"]})
    expected = model("o ~ x * g", full).predict(new)
    assert_close(imputed.fit("o ~ x * g", model).predict(new), expected, 0.05)
    assert (model("o ~ x * g", imputed[0]).predict(new) - expected).abs().max(axis=None) > 0.1


def test_a_group_term_continues_chains_that_had_no_groups():
    rng = np.random.default_rng(0)
    g = np.repeat(rng.permutation(60), 15)
    x = rng.normal(size=900)
    full = pd.DataFrame({"g": g, "x": x, "y": x + rng.normal(size=60)[g] + rng.normal(size=900)})
    gaps = full.assign(y=lose(full.y, 0.4, rng))
    expected = gaussian("y ~ x + (1 | g)", full).scales.estimate[0]
    for groups, is_continued in ((None, True), ("g", False)):
        fit = lt.impute(gaps, groups=groups, m=2, iterations=2, seed=0).fit(
            "y ~ x + (1 | g)", gaussian
        )
        assert was_continued(fit) == is_continued
        assert fit.scales.estimate[0] == pytest.approx(expected, rel=0.1)
    completed = lt.impute(
        gaps, formula="y ~ I(x^3)", model=gaussian, groups="g", m=1, iterations=1, seed=0
    )[0]
    assert gaussian("y ~ x + (1 | g)", completed).scales.estimate[0] == pytest.approx(
        expected, rel=0.12
    )


@pytest.mark.parametrize(
    ("formula", "lacking"),
    [
        ("x ~ scale(count) + factor(g) + o", None),
        ("I(x / 2) ~ I(count + k)", None),
        ("k ~ poly(id, 2)", None),
        ("x ~ g * o", "'g:o'"),
        ("x ~ sqrt(k)", "'sqrt(k)'"),
        ("log1p(count) ~ x", "'log1p(count)'"),
        ("k ~ x + id", "'id'"),
    ],
)
def test_chains_go_on_only_for_what_they_lack(formula, lacking):
    gaps = categories(200)[1].assign(id=range(200))
    fit = lt.impute(gaps, m=2, iterations=1, seed=0).fit(formula, gaussian)
    said = [note.split(", so")[0] for note in fit.notes]
    assert said == [f"The imputations did not reflect {lacking}"] * bool(lacking)


def test_a_predictor_that_the_chains_left_out_is_brought_in():
    gaps = study("linear", 3_000)[["y", "x"]]
    fit = lt.impute(gaps, predictors=[], m=2, seed=0).fit("y ~ x", gaussian)
    expected = lt.impute(gaps, m=2, seed=0).fit("y ~ x", gaussian)
    assert_close(fit.coef, expected.coef, 0.05)


def test_weights_given_as_an_array_reach_the_chains():
    gaps = study("square", 300)
    weights = 1 + np.arange(300) % 3
    fit = lt.impute(gaps, m=2, seed=0).fit("y ~ poly(x, 2)", lt.bayesglm, weights=weights, **NUMPY)
    assert was_continued(fit)
    by_name = lt.impute(gaps.assign(w=weights), predictors=list(gaps), m=2, seed=0)
    assert_close(fit.coef, by_name.fit("y ~ poly(x, 2)", gaussian, weights="w").coef, 1e-6)


def test_an_imputed_outcome_was_available():
    gaps = categories(300)[1][["o", "x"]]
    gaps["offered"] = (gaps.o == "c") | (np.arange(300) % 30 > 0)
    gaps.loc[::30, "o"] = None
    model = partial(lt.nested, available={"c": "offered"}, **NUMPY)
    assert was_continued(lt.impute(gaps, predictors=["x"], seed=0).fit("o ~ x", model))
    for completed in lt.impute(
        gaps, formula="o ~ x", model=model, predictors=["x"], iterations=2, seed=0
    ):
        assert completed.offered[completed.o == "c"].all()


def test_a_stages_own_terms_count():
    gaps = categories(200)[1][["o", "x", "k"]].assign(town=np.arange(200) % 7)
    imputed = lt.impute(gaps, m=2, iterations=1, seed=0)
    fit = imputed.fit("o ~ x", stage_formulas={"b vs c": "~ . + I(x^2) + (1 | town)"}, **NUMPY)
    assert any("did not reflect 'I(x^2)', '(1 | town)'" in note for note in fit.notes)


def test_only_open_ended_measurements_go_past_their_observed_range():
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 0.5, 400)
    for values, goes_past in ((x, True), ((100 * x).round(), False), (x.clip(0.7, 1.6), False)):
        y = 5 * np.log(x) + 0.3 * rng.normal(size=400)
        gaps = pd.DataFrame({"y": y, "x": pd.Series(values).mask(np.abs(np.log(x)) > 0.9)})
        found = lt.impute(gaps, formula="y ~ log(x)", model=gaussian, m=1, iterations=3, seed=0)[
            0
        ].x
        assert found.min() > 0
        assert (found.max() > gaps.x.max(), found.min() < gaps.x.min()) == (goes_past, goes_past)


def test_a_function_that_changes_the_data_is_not_trusted():
    def squared(formula, rows):
        return gaussian(formula, rows.assign(x2=rows.x**2))

    gaps = study("square", 200)
    with pytest.warns(lt.LogitreeWarning, match="may not reflect 'x2', which would bias the fit"):
        lt.impute(gaps, m=2, seed=0).fit("y ~ x + x2", squared)
    with pytest.raises(lt.SpecError, match="must fit the data as it gets them"):
        lt.impute(gaps, formula="y ~ x + x2", model=squared)
    with pytest.raises(lt.SpecError, match="model= needs the formula="):
        lt.impute(gaps, model=lt.polr)


def test_an_analysis_that_fails_does_not_end_the_run(monkeypatch):
    def refit(*_):
        raise lt.ConvergenceError

    monkeypatch.setattr(compatible, "refit", refit)
    with pytest.warns(lt.LogitreeWarning, match="no model could be fitted for 'x'"):
        result = lt.impute(study("square", 200), formula="y ~ I(x^2)", model=gaussian, m=1)
    assert result[0].notna().all(axis=None)
