"""Comparisons by label, with absolute tolerances."""

import numpy as np
import pandas as pd

# Both engines take arm's own steps, so only rounding differs.
ROUNDING = 1e-8
# R's optim() stops on the objective, which leaves about this much in the coefficients.
OPTIMISER = 1e-5


def assert_close(actual, expected, atol=ROUNDING, rtol=0.0):
    if isinstance(actual, pd.Series) and isinstance(expected, pd.Series):
        assert sorted(actual.index) == sorted(expected.index)
        expected = expected if actual.index.equals(expected.index) else expected[actual.index]
    if isinstance(actual, pd.DataFrame) and isinstance(expected, pd.DataFrame):
        actual, expected = actual.rename(columns=str), expected.rename(columns=str)
        assert sorted(actual.columns) == sorted(expected.columns)
        expected = expected[actual.columns]
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), atol=atol, rtol=rtol)


def assert_same_fit(actual, expected, atol=ROUNDING):
    assert_close(actual.coef, expected.coef, atol)
    assert_close(actual.se, expected.se, atol)
