"""Sampled fits whose posterior means are infinite, or whose posteriors do not exist."""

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
