"""R users' habits, at their edges."""

import numpy as np
import pandas as pd
import pytest

import logitree as lt
from tests.support import data
from tests.support.compare import assert_close

ROWS = data.toy(200).assign(positive=lambda d: np.exp(d.z))
NUMPY = {"engine": "numpy"}


def test_multinom_takes_the_higher_of_two_modes():
    fit = lt.multinom("o ~ x", ROWS, prior=lt.Prior(scale=1e-9, scaled=False), **NUMPY)
    slopes = lt.multinom("o ~ x", ROWS, **NUMPY).coef.xs("x", level="term")
    assert slopes.abs().max() > 1
    # A slope of one would cost about 41 in log prior, which is more than the data gain.
    assert_close(fit.coef.xs("x", level="term"), 0, 1e-6)


def test_the_null_deviance_with_no_intercept_is_that_of_the_offset():
    fit = lt.bayesglm("z ~ 0 + x + offset(y / 2)", ROWS, **NUMPY)
    assert fit.null_deviance == pytest.approx(((ROWS.z - ROWS.y / 2) ** 2).sum())
    assert np.isnan(lt.bayesglm("positive ~ 0 + g", ROWS, family="Gamma", **NUMPY).null_deviance)


def test_update_drops_the_options_that_a_change_outdates():
    fit = lt.bayesglm("z ~ x + g", ROWS, contrasts={"g": "sum"}, prior_scale=0.01, **NUMPY)
    flat = fit.update(". ~ . - g", prior=lt.Prior.flat())
    assert_close(flat.coef.to_numpy(), np.polyfit(ROWS.x, ROWS.z, 1)[::-1])
    assert_close(
        flat.update(prior_scale=0.01).coef,
        lt.bayesglm("z ~ x", ROWS, prior_scale=0.01, **NUMPY).coef,
    )


def test_an_array_argument_that_other_rows_lack_is_named():
    fit = lt.bayesglm("z ~ x", ROWS, weights=ROWS.positive, **NUMPY)
    with pytest.raises(lt.DataError, match="weights was given as an array"):
        fit.update(data=ROWS.head(50))


@pytest.mark.r
def test_contrasts_may_be_a_frame_by_level():
    coding = pd.DataFrame({"P": [0, 0, 1], "Q": [0, 1, 0]}, index=list("rqp"))
    fit = lt.bayesglm("z ~ g", ROWS, contrasts={"g": coding}, prior=lt.Prior.flat())
    means = ROWS.groupby("g").z.mean()
    assert_close(fit.coef[["gP", "gQ"]].to_numpy(), (means[["p", "q"]] - means["r"]).to_numpy())
    assert lt.verify(fit).ok
