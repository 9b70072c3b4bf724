"""Models that must equal others, two that must not, and published figures."""

import numpy as np
import pandas as pd
import pytest

import logitree as lt
from tests.support import data
from tests.support.compare import OPTIMISER, assert_close

FLAT = lt.Prior.flat()
HOUSING = "Sat ~ Infl + Type + Cont"
WOMEN = "partic ~ hincome + children"


def test_flat_stages_are_glm(r, engine):
    fit = lt.nested(
        WOMEN, data.women(), tree=["not.work", "parttime", "fulltime"], prior=FLAT, engine=engine
    )
    expected = r("""
        fit <- glm(partic == "parttime" ~ hincome + children, binomial, carData::Womenlf,
                   subset = partic != "not.work")
        list(coef = coef(fit), se = sqrt(diag(vcov(fit))))
    """)
    assert_close(fit.coef["parttime vs fulltime"], expected["coef"], 1e-12)
    assert_close(fit.se["parttime vs fulltime"], expected["se"], 1e-12)


def test_a_flat_chain_is_vgams_stopping_ratio_model(r, engine):
    fit = lt.nested(HOUSING, data.housing(), weights="Freq", prior=FLAT, engine=engine)
    expected = r("""
        fit <- VGAM::vglm(Sat ~ Infl + Type + Cont, VGAM::sratio(parallel = FALSE), MASS::housing,
                          weights = Freq, epsilon = 1e-12)
        list(coef = VGAM::coefvlm(fit, matrix.out = TRUE), p = fit@fitted.values)
    """)
    # VGAM runs to the optimum, while we stop where glm does, a step short of it.
    assert_close(fit.coef.to_numpy(), expected["coef"].to_numpy().T.ravel(), 1e-6)
    assert_close(fit.predict(), expected["p"], 1e-7)


@pytest.mark.parametrize("tree", [["Low", "Medium", "High"], [["High", "Low"], "Medium"]])
def test_any_tree_is_the_multinomial_logit_when_saturated(r, engine, tree):
    fit = lt.nested(
        "Sat ~ Infl * Type * Cont",
        data.housing(),
        weights="Freq",
        tree=tree,
        prior=FLAT,
        engine=engine,
    )
    expected = r("""fitted(nnet::multinom(Sat ~ Infl * Type * Cont, MASS::housing, Freq,
                                          reltol = 1e-15, maxit = 1000))""")
    assert_close(fit.predict(), expected, 1e-6)


def test_one_flat_ordered_stage_is_polr(r):
    tree = [lt.Ordered("Low", "Medium", "High")]
    fit = lt.nested(HOUSING, data.housing(), weights="Freq", tree=tree, prior=FLAT)
    expected = r(
        f"fitted(MASS::polr({HOUSING}, MASS::housing, Freq, control = list(reltol = 1e-15)))"
    )
    assert_close(fit.predict(), expected, OPTIMISER)


@pytest.mark.r
def test_an_additive_tree_is_not_the_multinomial_logit():
    def gap(formula, frame, tree, **options):
        nested = lt.nested(formula, frame, tree=tree, prior=FLAT, **options).predict()
        return (nested - lt.multinom(formula, frame, **options).predict()).abs().max(axis=None)

    assert gap(HOUSING, data.housing(), None, weights="Freq") == pytest.approx(0.015, abs=0.001)
    labels = ["fulltime", "not.work", "parttime"]
    gaps = [gap(WOMEN, data.women(), labels[i:] + labels[:i]) for i in range(3)]
    assert max(gaps) == pytest.approx(0.15, abs=0.01)


@pytest.mark.r
def test_equal_slopes_across_stages_are_not_the_ordered_logit(engine):
    """Equal slopes are one binary fit to the stages' stacked rows."""
    rows = data.housing()
    stacked = pd.concat(
        [rows.assign(stage="1", stop=rows.Sat == "Low"),
         rows[rows.Sat != "Low"].assign(stage="2", stop=lambda d: d.Sat == "Medium")]
    )  # fmt: skip
    equal = lt.nested(
        "stop ~ stage + Infl + Type + Cont", stacked, weights="Freq", prior=FLAT, engine=engine
    )
    assert equal.loglik == pytest.approx(-1741.624, abs=5e-4)
    assert lt.polr(HOUSING, rows, weights="Freq").loglik == pytest.approx(-1739.575, abs=5e-4)


@pytest.mark.r
def test_womenlf_as_published(engine):
    """Friendly and Fox, in the vignette of the R package nestedLogit."""
    options = {"tree": [["fulltime", "parttime"], "not.work"], "prior": FLAT, "engine": engine}
    fit = lt.nested(WOMEN, data.women(), **options)
    assert_close(fit.coef.iloc[:3].to_numpy(), [1.33583, -0.04231, -1.57565], 5e-6)
    assert_close(fit.coef.iloc[3:].to_numpy(), [3.4778, -0.1073, -2.6515], 5e-5)
    assert [float(f"{se:.3g}") for se in fit.se] == [0.384, 0.0198, 0.292, 0.767, 0.0392, 0.541]
    at = fit.predict_interval({"hincome": 15, "children": "present"})
    assert at.category.tolist() == ["fulltime", "not.work", "parttime"]
    assert_close(at.estimate.to_numpy(), [0.092343, 0.705670, 0.201988], 5e-7)
    assert_close(at.std_error.to_numpy(), [0.022756, 0.033942, 0.030774], 5e-7)
    for kept, statistic in [("children", 13.8), ("hincome", 63.5)]:
        smaller = lt.nested(f"partic ~ {kept}", data.women(), **options)
        assert 2 * (fit.loglik - smaller.loglik) == pytest.approx(statistic, abs=0.05)
    slopes = fit.coef.index.get_level_values("term") != "(Intercept)"
    wald = fit.coef[slopes] @ np.linalg.solve(fit.vcov.loc[slopes, slopes], fit.coef[slopes])
    assert wald == pytest.approx(57.813, abs=5e-4)


@pytest.mark.r
def test_housing_as_published():
    """The saved output of the MASS package's examples, from R's default tolerance."""
    fit = lt.polr(HOUSING, data.housing(), weights="Freq")
    slopes = [0.5663937, 1.2888191, -0.5723501, -0.3661866, -1.0910149, 0.3602841]
    assert_close(fit.coef.to_numpy(), [*slopes, -0.4961353, 0.6907083], OPTIMISER)
    assert -2 * fit.loglik == pytest.approx(3479.149, abs=5e-4)
    multinomial = lt.multinom(HOUSING, data.housing(), weights="Freq")
    assert -2 * multinomial.loglik == pytest.approx(3470.084, abs=5e-4)


def test_wine_as_published(wine):
    """Christensen, in the vignette of the R package ordinal."""
    fit = lt.polr("rating ~ temp + contact", wine)
    assert_close(fit.coef.iloc[:2].to_numpy(), [2.5031, 1.5278], 5e-5)
    assert_close(fit.se.iloc[:2].to_numpy(), [0.5287, 0.4766], 5e-5)
    assert fit.loglik == pytest.approx(-86.49, abs=5e-3)
