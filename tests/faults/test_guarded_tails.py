"""Rows so far on the wrong side that R's guard on probabilities hides them from its steps."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import logitree as lt
from tests.support.compare import assert_close

LINKS = {"cloglog": stats.gumbel_l, "probit": stats.norm}


def with_an_exception(link):
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(size=2000), {"cloglog": 3.2, "probit": 6.0}[link])
    y = rng.random(len(x)) < LINKS[link].cdf(2 * x)
    y[-1] = False
    return pd.DataFrame({"x": x, "y": y.astype(int)})


def maximum(rows, link):
    def loss(coef):
        eta = coef[0] + coef[1] * rows.x
        return -np.where(rows.y, LINKS[link].logcdf(eta), LINKS[link].logsf(eta)).sum()

    return optimize.minimize(loss, [0, 0.5], method="Nelder-Mead", tol=1e-9).x


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize(("prior", "tolerance"), [(lt.Prior.flat(), 1e-4), (lt.Prior(), 5e-3)])
def test_every_route_reaches_the_maximum(link, prior, tolerance):
    rows = with_an_exception(link)
    expected = maximum(rows, link)
    options = {"link": link, "prior": prior}
    alone = lt.bayesglm("y ~ x", rows, family="binomial", engine="numpy", **options)
    assert_close(alone.coef, expected, tolerance)
    assert any("R's can differ" in note for note in alone.notes)
    assert_close(alone.deviance, -2 * alone.loglik, 1e-6)
    many = lt.bayesglm_many("~ x", rows, rows[["y"]], family="binomial", **options)
    assert_close(many.coef.loc["y"], alone.coef, 1e-8)
    three = rows.assign(y=np.where(rows.y, "a", np.resize(["b", "c"], len(rows))))
    tree = lt.nested("y ~ x", three, tree=list("abc"), engine="numpy", **options)
    assert_close(tree.coef.iloc[:2].to_numpy(), alone.coef.to_numpy(), 1e-8)


@pytest.mark.r
def test_the_r_engine_says_that_r_stops_short():
    with pytest.raises(lt.ConvergenceError, match=r"stop short of the maximum.*engine='numpy'"):
        lt.bayesglm(
            "y ~ x", with_an_exception("cloglog"), family="binomial", link="cloglog", engine="r"
        )
