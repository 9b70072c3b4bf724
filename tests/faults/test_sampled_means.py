"""Sampled fits whose posterior means are infinite, or whose posteriors are improper or split."""

import numpy as np
import pandas as pd
import pytest

import logitree as lt
from tests.support.compare import assert_close


def test_a_count_for_the_population_is_a_quantile_of_the_lognormal_mean():
    rows = pd.DataFrame({"g": list("abcde"), "y": [2, 5, 9, 4, 12]})
    fit = lt.bayesglm("y ~ 1 + (1 | g)", rows, family="poisson", engine="numpy").sample(seed=1)
    posterior = fit.to_arviz().posterior
    intercept, sd = (posterior[name].to_numpy().ravel() for name in ("coefficient", "scale"))
    expected = np.quantile(np.exp(intercept + sd**2 / 2), [0.5, 0.025, 0.975])
    new = pd.DataFrame({"g": ["new"] * 3})
    columns = ["estimate", "conf_low", "conf_high"]
    for table in (fit.predict_interval(new, groups="average"), fit.average(new, groups="average")):
        assert_close(table[columns].to_numpy() / expected, 1, 1e-9)
    assert_close(fit.predict(new).to_numpy(), expected[0], 1e-9)


def test_a_flat_gamma_with_the_identity_link_is_refused():
    rows = pd.DataFrame({"y": [0.8, 1, 2, 1.5]})
    options = {"family": "Gamma", "link": "identity", "prior": lt.Prior.flat(), "engine": "numpy"}
    with pytest.raises(lt.SpecError, match="posterior is improper"):
        lt.bayesglm("y ~ 1", rows, **options).sample()


def test_a_second_mode_that_the_chains_miss_is_pointed_out():
    """By integration, most of this posterior lies near 1.6, and the rest in a spike at zero."""
    cells = pd.DataFrame({"x": [-0.5, 0.5], "yes": [31, 69], "no": [69, 31]})
    options = {"family": "binomial", "prior_scale": 1e-5, "engine": "numpy"}
    fit = lt.bayesglm("cbind(yes, no) ~ x", cells, **options)
    with pytest.warns(lt.SamplingWarning, match="No draw of 'x' is near"):
        assert "second mode" in fit.sample(2000, seed=1).notes[0]
