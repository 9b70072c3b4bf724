"""One new class, listed in one table, is a whole model."""

import re

import numpy as np
import pytest

import logitree as lt
from logitree.model.stages import STAGE_TYPES
from tests.support import data
from tests.support.compare import assert_close
from tests.support.negative_binomial import NegativeBinomialStage

RNG = np.random.default_rng(0)
ROWS = data.toy(400).assign(n=lambda d: RNG.negative_binomial(2, 2 / (2 + np.exp(1 + d.x / 2))))


@pytest.fixture(autouse=True)
def listed():
    STAGE_TYPES.append(NegativeBinomialStage)
    yield
    STAGE_TYPES.remove(NegativeBinomialStage)


def fitted(rows=ROWS, **options):
    return lt.bayesglm("n ~ x + g", rows, family="negative.binomial", **options)


def test_it_is_glm_nb(r):
    expected = r(
        """m <- MASS::glm.nb(n ~ x + g, d, epsilon = 1e-12)
        list(coef = unname(c(coef(m), log(m$theta))), mean = unname(fitted(m)), df = m$df.residual)""",
        d=ROWS,
    )
    fit = fitted(prior=lt.Prior.flat())
    assert_close(fit.coef.to_numpy(), expected["coef"], 1e-7)
    assert_close(fit.predict().to_numpy(), expected["mean"], 1e-6)
    assert fit.df_residual == expected["df"]


def test_it_gives_effects_and_is_saved(tmp_path):
    fit = fitted()
    assert fit.effects("x").estimate.item() == pytest.approx(fit.coef.x * fit.predict().mean())
    assert re.search(r"log\(shape\).*normal\(0, 5\)", str(fit.summary()))
    fit.save(tmp_path / "fit")
    assert lt.load(tmp_path / "fit").predict_interval(ROWS).equals(fit.predict_interval(ROWS))
    with pytest.raises(lt.SpecError, match="would estimate its own shape"):
        _ = fit.null_deviance


def test_a_constant_that_runs_off_is_held_by_its_prior_or_else_refused():
    steady = ROWS.assign(n=np.arange(400) % 2 + 3)
    assert 3 < fitted(steady).coef["log(shape)"] < 12
    with pytest.raises(lt.ConvergenceError, match="runs off to infinity"):
        fitted(steady, prior=lt.Prior.flat())
