"""Gaps that depend on columns outside the analysis, and answers that stop at a threshold."""

import numpy as np
import pandas as pd
import pytest

import logitree as lt
from benchmarks.imputation import all_incomplete, mixed, with_gaps
from benchmarks.imputation_auxiliaries import shifts
from benchmarks.imputation_bias import STUDIES
from tests.support.compare import assert_close


@pytest.mark.parametrize(
    ("gaps", "kind", "source", "form", "most"),
    [
        ("outcome", "yes/no", "noise", "yes/no", 0.08),
        ("outcome", "yes/no", "noise", "21 columns", 0.08),
        ("outcome", "ordered", "outcome", "yes/no", 0.08),
        ("outcome", "unordered", "outcome", "yes/no", 0.08),
        ("outcome", "count", "noise", "number", 0.04),
        ("outcome", "Gaussian", "outcome", "factor", 0.035),
        ("yes/no", "ordered", "noise", "number", 0.1),
        ("yes/no", "yes/no", "outcome", "number", 0.1),
    ],
)
def test_the_estimates_are_those_of_the_whole_data(gaps, kind, source, form, most):
    """The slopes are 0.2 to 1, and about 40% of the values are lost."""
    assert_close(shifts(gaps, kind, source, form, 8_000, 4), 0, most)


def test_a_logit_has_its_true_coefficients_by_default():
    case = STUDIES["yes or no by an auxiliary"]
    gaps = case.data(np.random.default_rng(0), 30_000)
    fit = lt.impute(gaps, m=2, iterations=2, seed=0).fit(case.formula, lt.bayesglm, **case.options)
    assert_close(fit.coef, case.truth, 0.06)


@pytest.mark.parametrize("formula", [None, "y ~ age * vote", "vote ~ age * y"])
def test_only_adults_have_answers(formula):
    rng = np.random.default_rng(0)
    age = rng.integers(0, 80, 1_200)
    is_adult = age >= 18
    full = pd.DataFrame(
        {
            "age": age,
            "vote": np.where(is_adult, rng.choice([*"abc"], 1_200), "not asked"),
            "hours": (is_adult & (rng.random(1_200) < 0.7)) * rng.integers(5, 50, 1_200),
            "y": rng.normal(size=1_200),
        }
    )
    model = lt.bayesglm if formula and formula.startswith("y") else None
    gaps = with_gaps(full, ["age", "vote", "hours"], rng)
    imputed = lt.impute(gaps, formula=formula, model=model, m=3, iterations=3, seed=0)
    for completed in imputed:
        assert ((completed.age >= 18) == (completed.vote != "not asked")).all()
        assert not completed.hours[completed.age < 18].any()
    listed = set(imputed.impossible.itertuples(index=False, name=None))
    assert {("vote", "not asked", "age", "above 17"), ("vote", "a", "age", "below 18")} <= listed


def test_an_answer_that_fades_has_no_threshold():
    assert not lt.impute(all_incomplete(mixed, 3_000, 60), m=1, iterations=1).plan.thresholds
