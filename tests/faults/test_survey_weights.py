"""Weights of the wrong kind, rows of several trials, and what a subpopulation leaves out."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import logitree as lt
from tests.support.compare import assert_close
from tests.support.surveys import DESIGN, FAY, logit, sample, stratified, with_half_samples

FLAT = lt.Prior.flat()
COUNTING = {
    "binomial": logit,
    "nested": lambda rows, **options: lt.nested("o ~ x", rows, engine="numpy", **options),
    "polr": lambda rows, **options: lt.polr("o ~ x", rows, engine="numpy", **options),
    "multinom": lambda rows, **options: lt.multinom("o ~ x", rows, engine="numpy", **options),
}


@pytest.fixture
def rows():
    return stratified()


@pytest.mark.parametrize("fitting", COUNTING.values(), ids=COUNTING)
def test_a_surveys_weights_are_not_taken_for_counts(rows, fitting):
    words = "weights='w' counts observations.*belong in sampling_weights="
    for design in ({"strata": "stratum"}, {"fpc": 0.1}, {"strata": "stratum", "cluster": "psu"}):
        with pytest.raises(lt.DataError, match=words):
            fitting(rows, weights="w", **design)
    with pytest.warns(lt.DesignWarning, match=words):
        fitting(rows, weights="w", cluster="stratum")
    whole = rows.assign(w=rows.w.round())
    with pytest.warns(lt.DesignWarning, match="480 rows stand for .* far too small"):
        doubted = fitting(whole, weights="w", strata="stratum")
    stated = fitting(whole, weights="w", strata="stratum", sampling_weights=np.ones(len(rows)))
    assert_close(stated.se, doubted.se, 1e-9)


def test_precisions_and_trials_are_still_weights(rows):
    options = {"strata": "stratum", "prior": FLAT}
    precise, sampled = (
        lt.bayesglm("z ~ x", rows, engine="numpy", **{argument: "w"}, **options)
        for argument in ("weights", "sampling_weights")
    )
    assert_close(precise.se, sampled.se, 1e-6)
    rows["n"] = 30
    rows["ok"] = np.random.default_rng(0).binomial(30, expit(rows.x))
    shares = logit(rows, "I(ok / n) ~ x", weights="n", **options)
    assert_close(shares.se, logit(rows, "cbind(ok, n - ok) ~ x", **options).se, 1e-8)
    with pytest.raises(lt.DataError, match=r"cbind\(.* counts observations"):
        logit(rows, "cbind(ok * w, n) ~ x", **options)


@pytest.mark.parametrize("seed", range(5))
def test_rows_of_trials_say_what_was_assumed(rows, seed):
    rng = np.random.default_rng(seed)
    design = {"sampling_weights": "w", "strata": "stratum", "prior": FLAT}
    rows["ok"] = rng.binomial(10, expit(rows.x))
    fit = logit(rows, "cbind(ok, 10 - ok) ~ x", **design)
    assert "Each trial that a row counts is taken as a sampling unit" in fit.notes[0]
    written = rows.loc[rows.index.repeat(10)].reset_index(drop=True)
    written["y"] = written.index % 10 < written.ok
    # As in glm, errors come from the last step but one, and the two fits start from different means.
    assert_close(fit.se, logit(written, **design).se, 2e-5)
    assert not logit(written, **design).notes

    rows["ok"] = rng.binomial(10, expit(rows.x + 1.2 * rows.z))
    with pytest.warns(lt.DesignWarning, match="times as much as independent trials.*cluster="):
        logit(rows, "cbind(ok, 10 - ok) ~ x", **design)
    assert not logit(rows, "cbind(ok, 10 - ok) ~ x", cluster=rows.index, **design).notes


def replicated(rows, method, rng):
    """The rows with right replicate weights, and how to describe those."""
    cluster = 2 * rows.stratum + rows.psu - 1
    options = {}
    if method in ("brr", "fay"):
        options = {"rho": 0.5} if method == "fay" else {}
        return with_half_samples(rows, **options), lt.Replicates("rep*", method, **options)
    factors = {
        "bootstrap": 2 * (rng.integers(1, 3, (12, 10))[rows.stratum] == rows[["psu"]].to_numpy()),
        "jackknife": (1 - np.eye(24)[cluster]) * 24 / 23,
        "jk2": 1 + np.eye(12)[rows.stratum] * (3 - 2 * rows[["psu"]].to_numpy()),
        "sdr": 1 + rng.choice([-1, 0, 0, 1], (24, 80))[cluster] / np.sqrt(2),
    }[method]
    weights = pd.DataFrame(factors).mul(rows.w, axis=0).add_prefix("rep")
    return rows.join(weights), lt.Replicates("rep*", method)


@pytest.mark.parametrize("method", ["brr", "fay", "bootstrap", "jackknife", "jk2", "sdr"])
def test_replicates_of_another_weight_are_noted(method):
    for seed in range(8):
        rows, replicates = replicated(stratified(seed=seed), method, np.random.default_rng(seed))
        assert not logit(rows, "y ~ x * g", sampling_weights="w", replicates=replicates).notes
    with pytest.warns(lt.DesignWarning, match="centre .* errors from .* another weight than 'w'"):
        logit(rows.assign(w=rows.w * (1 + 5 * rows.y)), sampling_weights="w", replicates=replicates)


@pytest.mark.parametrize(
    ("model", "formula"),
    [
        (logit, "y ~ scale(x)"),
        (logit, "y ~ ns(x, 3)"),
        (logit, "y ~ bs(x, 4)"),
        (logit, "y ~ poly(x, 2)"),
        (logit, "y ~ I(x > median(x))"),
        (logit, "I(x > median(x)) ~ z"),
        (lt.nested, "I(x > median(x)) ~ z"),
        (lt.polr, "o ~ scale(x)"),
        (lt.bayespolr, "o ~ ns(x, 2)"),
        (lt.multinom, "o ~ poly(x, 2)"),
    ],
)
def test_a_subpopulation_learns_from_its_own_rows(rows, model, formula):
    def coefficients(data):
        if model is logit:
            return logit(data, formula, sampling_weights="w").coef
        return model(formula, data, sampling_weights="w", engine="numpy").coef

    inside = rows.x > 0
    assert_close(coefficients(rows.assign(w=rows.w * inside)), coefficients(rows[inside]), 1e-7)


@pytest.mark.parametrize("model", [lt.nested, lt.polr, lt.multinom])
def test_a_code_found_only_outside_the_subpopulation_gets_advice_that_works(rows, model):
    rows["code"] = rows.o.cat.codes.where(rows.z < 1, 9)
    rows["w"] *= rows.z < 1
    with pytest.raises(lt.DataError, match=r"equal to 9\. Only rows of zero weight.*value missing"):
        model("code ~ x", rows, **DESIGN, engine="numpy")
    rows["code"] = rows.code.mask(rows.code == 9)
    rows["known"] = rows.o.cat.codes
    found, expected = (model(f"{y} ~ x", rows, **DESIGN, engine="numpy") for y in ("code", "known"))
    assert_close(found.se.to_numpy(), expected.se.to_numpy(), 1e-8)


def test_a_yes_no_outcome_may_have_a_third_code_outside_the_subpopulation(rows):
    rows["answer"] = rows.y.map({0: "no", 1: "yes"}).where(rows.z < 1, "not asked")
    rows["w"] *= rows.z < 1
    assert_close(logit(rows, "answer ~ x", **DESIGN).se, logit(rows, **DESIGN).se, 1e-10)


@pytest.mark.parametrize(("design", "df"), [(DESIGN, 12), (FAY, 12)])
def test_summaries_and_tables_speak_of_the_design(design, df):
    rows = sample()
    fit = logit(rows, **design)
    assert "AIC and BIC do not apply" in str(fit.summary())
    assert f"{fit.aic:,.2f}" not in str(fit.summary())
    assert f"Design degrees of freedom {df}" in " ".join(str(lt.table(fit)).split())
    with pytest.raises(lt.SpecError, match=r"survey designs\. Give both the same"):
        fit.anova(logit(rows, "y ~ x + z"))
