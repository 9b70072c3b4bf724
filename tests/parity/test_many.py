"""`lt.bayesglm_many` against a loop over `arm::bayesglm` in stock R."""

import numpy as np
import pandas as pd
import pytest

import logitree as lt
from tests.support.many import FORMULA, predictors, simulate

pytestmark = pytest.mark.r
LOOP = """
fits <- lapply(outcomes, function(y) {
  rows <- cbind(data, y = y)[!is.na(y), ]
  arm::bayesglm(y ~ x + z + g + offset(o), family = get(family), data = rows, weights = w)
})
list(coef = t(sapply(fits, coef)), se = t(sapply(fits, function(fit) sqrt(diag(vcov(fit))))))
"""


@pytest.mark.parametrize("gaps", [0, 0.2])
@pytest.mark.parametrize("family", ["binomial", "poisson", "gaussian"])
def test_every_outcome_equals_arm(r, family, gaps):
    data = predictors(150)
    outcomes = simulate(data, family, 25, gaps=gaps)
    # arm 1.14's Gaussian prior ignores the predictors' units.
    scaled = "outcome" if family == "gaussian" else True

    fits = lt.bayesglm_many(
        FORMULA, data, outcomes, family=family, weights="w", offset="o", scaled=scaled
    )

    expected = r(LOOP, data=data, outcomes=outcomes, family=family)
    assert list(fits.coef) == list(expected["coef"])
    np.testing.assert_allclose(fits.coef, expected["coef"], rtol=0, atol=1e-8)
    np.testing.assert_allclose(fits.se, expected["se"], rtol=0, atol=1e-8)


@pytest.mark.parametrize("fdr", ["bh", "by"])
def test_flat_tests_and_q_values_equal_drop1_and_p_adjust(r, fdr):
    data = predictors(300)
    outcomes = simulate(data, "binomial", 15, gaps=0.1)

    fits = lt.bayesglm_many(FORMULA, data, outcomes, family="binomial", prior=lt.Prior.flat())

    expected = r(
        """p <- sapply(outcomes, function(y) {
          fit <- glm(y ~ x + z + g, binomial, cbind(data, y = y))
          drop1(fit, test = "LRT")["g", "Pr(>Chi)"]
        })
        cbind(p, p.adjust(p, toupper(fdr)))""",
        data=data,
        outcomes=outcomes,
        fdr=fdr,
    )
    np.testing.assert_allclose(
        fits.anova("g", fdr=fdr)[["p_value", "q_value"]], expected, rtol=1e-6
    )


def test_verify_refits_a_sample_and_notices_a_wrong_batch():
    data = predictors(100)
    outcomes = simulate(data, "binomial", 6, gaps=0.1)
    fits = lt.bayesglm_many(FORMULA, data, outcomes, family="binomial")

    checked = lt.verify(fits, outcomes=2, seed=0)

    assert checked.ok
    assert checked.table.stage.nunique() == 2
    assert set(checked.table.stage) < set(outcomes)
    fits._found.coef[3, 1] += 1e-5
    wrong = lt.verify(fits, outcomes=["y3"])
    assert wrong.table.quantity[~wrong.table.ok].tolist() == ["the batch's estimates"]


def test_a_prior_with_centres_gives_each_outcome_its_lone_fit():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(5, 1, 60)})
    outcomes = pd.DataFrame(rng.random((60, 3)) < 0.4, columns=list("abc")).astype(float)
    outcomes.iloc[:9, 1] = np.nan
    prior = lt.Prior(centre={"x": 3}, intercept_scale=0.5, scaled=False)
    many = lt.bayesglm_many("~ x", rows, outcomes, family="binomial", prior=prior)
    for name, y in outcomes.items():
        options = {"family": "binomial", "prior": prior, "engine": "numpy"}
        alone = lt.bayesglm("y ~ x", rows.assign(y=y), **options)
        np.testing.assert_allclose(many.coef.loc[name], alone.coef, atol=1e-9)


@pytest.mark.filterwarnings("ignore::logitree.LogitreeWarning")
def test_a_table_of_offsets_survives_a_lone_fit_and_is_never_misaligned():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=90)})
    counts = pd.DataFrame({"a": rng.poisson(3, 90), "b": rng.poisson(3, 90) * (rows.x > 9)})
    options = {"family": "poisson", "offset": rng.normal(size=(90, 2)), "prior": lt.Prior.flat()}
    many = lt.bayesglm_many("~ x", rows, counts, **options)
    assert len(many) == len(many.problems) == 1
    with pytest.raises(lt.DataError, match="could be in either's order"):
        lt.bayesglm_many("~ x", rows, counts[::-1], **options)
