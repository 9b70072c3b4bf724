"""The size and the false discovery rate of the tests of `lt.bayesglm_many`."""

import pytest

from benchmarks.many import error_rates


@pytest.mark.parametrize(
    "world",
    ["Binomial, 500 rows, 20% missing", "Poisson, 200 rows", "Gaussian, 30 rows, 10% missing"],
)
def test_tests_reject_at_their_stated_rates(world):
    for size, false_discoveries, power in error_rates(world, studies=12).values():
        # Three standard errors, for 4,800 true nulls and about 1,000 discoveries.
        assert size == pytest.approx(0.05, abs=0.01)
        # Benjamini and Hochberg's rate is 5% of the share of nulls, which is four fifths.
        assert false_discoveries == pytest.approx(0.04, abs=0.02)
        # Otherwise a test that found nothing would have no false discoveries.
        assert power > 0.4
