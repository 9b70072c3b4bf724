"""Tests compare only models that are nested, and pooling joins only fits of one model."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import xlogy

import logitree as lt
from tests.faults.kinds import FLAT, KINDS, ONE_MODEL, WITH_GROUPS, without_prior
from tests.support.compare import assert_close

WITH_OFFSETS = [kind for kind in ONE_MODEL if kind != "multinom"]
# Twice a difference of log-likelihoods, each from an optimiser.
RATIO = 1e-5


def assert_not_nested(one, other):
    for first, second in [(one, other), (other, one)]:
        with pytest.raises(lt.SpecError, match="nested"):
            first.anova(second)


@pytest.mark.parametrize("kind", WITH_GROUPS)
def test_anova_refuses_a_group_term_that_only_the_smaller_model_has(rows, kind):
    assert_not_nested(KINDS[kind]("x + (1 | g)", rows), KINDS[kind]("x + z + w", rows))


def test_anova_refuses_that_group_term_under_a_flat_prior_too(rows):
    fit = partial(lt.nested, data=rows, prior=FLAT, engine="numpy")
    assert_not_nested(fit("y ~ x + (1 | g)"), fit("y ~ x + z + w"))


@pytest.mark.parametrize("kind", WITH_OFFSETS)
def test_anova_refuses_different_offsets(rows, kind):
    assert_not_nested(KINDS[kind]("x + offset(w / 2)", rows), KINDS[kind]("x + z", rows))
    assert_not_nested(KINDS[kind]("x", rows), KINDS[kind]("x + z + offset(w / 2)", rows))


@pytest.mark.parametrize(
    ("smaller", "larger"),
    [
        ({}, {"pooling": "complete"}),
        ({}, {"available": {"c": "offered"}}),
        ({"baseline": {"a": "p", "b": "q"}}, {}),
        ({}, {"link": "probit"}),
        ({}, {"tree": ["c", "b", "a"]}),
    ],
    ids=["pooling", "available", "baseline", "link", "tree"],
)
def test_anova_refuses_options_that_make_another_model(rows, smaller, larger):
    rows = rows.assign(offered=(rows.o == "c") | (rows.z > 0), p=0.4 + np.tanh(rows.w) / 5, q=0.2)
    fit = partial(lt.nested, data=rows, prior=FLAT)
    assert_not_nested(fit("o ~ x", **smaller), fit("o ~ x + z + w", **larger))


@pytest.mark.parametrize("kind", ["nested", "binomial", "poisson", "polr"])
def test_anova_accepts_an_offset_that_both_models_have(rows, kind):
    small, large = (
        without_prior(kind, f"{right} + offset(w / 2)", rows) for right in ("x", "x + z")
    )
    assert_close(small.anova(large).statistic.item(), 2 * (large.loglik - small.loglik), RATIO)


@pytest.mark.parametrize(("pooling", "df"), [("complete", 2), ({"x": "complete"}, 1)])
def test_anova_compares_free_with_equal_slopes(rows, pooling, df):
    free, equal = (lt.nested("o ~ x + z", rows, pooling=each) for each in ("none", pooling))
    assert free.anova(equal).df.item() == equal.anova(free).df.item() == df
    free, equal = (
        lt.nested("o ~ x + z", rows, pooling=each, prior=FLAT) for each in ("none", pooling)
    )
    ratio = 2 * (free.loglik - equal.loglik)
    assert_close(
        free.anova(equal).iloc[0][["statistic", "p_value"]].tolist(),
        [ratio, stats.chi2.sf(ratio, df)],
        RATIO,
    )


@pytest.mark.parametrize("kind", ["nested", "ordered stage", "binomial", "poisson", "bayespolr"])
def test_anova_uses_likelihood_ratios_under_the_default_prior(rows, kind):
    small, large = KINDS[kind]("x", rows), KINDS[kind]("x + z", rows)
    assert set(large.anova().test) == set(large.anova(small).test) == {"likelihood ratio"}


@pytest.mark.parametrize("kind", ["nested", "binomial"])
def test_anova_sees_a_difference_between_rare_events(kind):
    events = (np.arange(200) < 7).astype(int)
    frame = pd.DataFrame({"t": np.repeat([0, 1], 100), "y": events, "o": events})
    ratio = 2 * (xlogy([7, 93], [0.07, 0.93]).sum() - xlogy([7, 193], [0.035, 0.965]).sum())
    # The prior keeps the second rate off zero, which may cost up to a half in log-likelihood.
    assert ratio - 1 < KINDS[kind]("t", frame).anova().statistic.item() < ratio + RATIO


@pytest.mark.parametrize("pooling", ["partial", "common"])
def test_a_partially_pooled_fit_is_tested_on_an_unpooled_refit(rows, pooling):
    rows = rows.head(300)
    pooled, free = lt.nested("o ~ x + z", rows, pooling=pooling), lt.nested("o ~ x + z", rows)
    columns = ["statistic", "df", "p_value"]
    assert_close(pooled.equal_slopes()[columns], free.equal_slopes()[columns], RATIO)
    assert_close(pooled.anova()[columns], free.anova()[columns], RATIO)


@pytest.mark.parametrize(("pooling", "count"), [("partial", 3), ("common", 1)])
def test_pooling_has_a_scale_for_each_term_or_one_in_common(rows, pooling, count):
    assert (
        len(lt.nested("o ~ x + z + w", rows, pooling=pooling).scales.query("group == 'stage'"))
        == count
    )


# Imputations

TIGHT = lt.Prior(scale=0.01, df=np.inf)


@pytest.mark.parametrize(
    "wrap",
    [partial, lambda function, **fixed: lambda *given, **more: function(*given, **fixed, **more)],
    ids=["partial", "lambda"],
)
@pytest.mark.parametrize(
    ("function", "formula", "options"),
    [
        (lt.nested, "o ~ x + z", {"prior": TIGHT}),
        (lt.nested, "o ~ x + z", {"pooling": "complete"}),
        (lt.nested, "o ~ x + z", {"link": "probit"}),
        (lt.bayesglm, "y ~ x + z", {"family": "binomial", "prior": TIGHT}),
        (lt.polr, "o ~ x + z", {"method": "probit"}),
        (lt.bayespolr, "o ~ x + z", {"prior_scale": 0.01, "prior_df": np.inf}),
        (lt.multinom, "o ~ x + z", {"cluster": "g"}),
    ],
    ids=["prior", "pooling", "link", "bayesglm", "polr", "bayespolr", "multinom"],
)  # fmt: skip
def test_a_wrapped_model_applies_to_every_imputation(rows, wrap, function, formula, options):
    imputed = lt.impute(
        rows[["x", "z", "y", "o", "g"]].assign(z=rows.z[50:]), m=3, iterations=2, seed=0
    )
    each = [function(formula, completed, **options).coef for completed in imputed]
    assert_close(imputed.fit(formula, wrap(function, **options)).coef, sum(each) / 3, 1e-6)


@pytest.mark.parametrize(
    ("kind", "right", "options"),
    [
        ("nested", "x", {"pooling": "complete"}),
        ("nested", "x", {"prior": TIGHT}),
        ("nested", "x", {"link": "probit"}),
        ("nested", "x", {"cluster": "g"}),
        ("nested", "x", {"sampling_weights": "n"}),
        ("nested", "x", {"available": {"c": "offered"}}),
        ("nested", "x", {"beliefs": [lt.Belief({"x": 0}, {"a": 0.5}, n=10)]}),
        ("nested", "x + offset(w)", {}),
        ("nested", "x + (1 | g)", {}),
        ("binomial", "x", {"prior_scale": 0.01}),
        ("gaussian", "x", {"weights": "n"}),
        ("poisson", "x", {"offset": "w"}),
        ("polr", "x", {"method": "probit"}),
        ("bayespolr", "x", {"prior_scale": 0.01}),
        ("multinom", "x", {"cluster": "g"}),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else value,
)
def test_pool_refuses_different_models(rows, kind, right, options):
    rows = rows.assign(n=1 + rows.g % 3, offered=(rows.o == "c") | (rows.z > 0))
    fits = [KINDS[kind]("x", rows), KINDS[kind](right, rows, **options)]
    with pytest.raises(lt.SpecError, match="cannot be pooled"):
        lt.pool(fits)


@pytest.mark.parametrize("kind", ONE_MODEL)
def test_pool_takes_a_subset_whose_size_depends_on_the_imputations(rows, kind):
    fits = [KINDS[kind]("x", rows), KINDS[kind]("x", rows[10:])]
    pooled = lt.pool(fits)
    assert pooled.nobs == len(rows) - 5
    assert_close(pooled.coef, (fits[0].coef + fits[1].coef) / 2)


def test_pool_refuses_different_outcomes(rows):
    fits = [lt.bayesglm(f"{outcome} ~ x", rows) for outcome in ("amount", "z")]
    with pytest.raises(lt.SpecError, match="cannot be pooled"):
        lt.pool(fits)


def assert_draws_match_the_intervals(fit, rtol):
    low, high = np.quantile(fit.draws(100_000, seed=0), [0.025, 0.975], axis=0)
    table = fit.tidy()
    assert_close(high - low, (table.conf_high - table.conf_low).to_numpy(), 0, rtol)


@pytest.mark.parametrize(
    ("function", "outcome"),
    [(lt.nested, "o"), (lt.multinom, "o"), (lt.polr, "o"), (lt.bayesglm, "amount")],
)
def test_draws_of_a_pooled_fit_agree_with_its_intervals(rows, function, outcome):
    gaps = rows[["x", "z", outcome]].head(300).assign(x=rows.x[221:])
    fit = lt.impute(gaps, m=3, iterations=5, seed=4).fit(f"{outcome} ~ x", function)
    assert fit.tidy().df.min() < 8
    # Each coefficient has degrees of freedom of its own, which joint draws can only come near.
    assert_draws_match_the_intervals(fit, 0.2)


@pytest.mark.parametrize("kind", ["nested", "binomial", "multinom"])
@pytest.mark.filterwarnings("ignore:The errors rest on only")
def test_draws_with_few_clusters_agree_with_the_intervals(rows, kind):
    assert_draws_match_the_intervals(KINDS[kind]("x", rows, cluster=rows.g % 6), 0.03)


def test_draws_with_few_residuals_agree_with_the_intervals(rows):
    assert_draws_match_the_intervals(KINDS["gaussian"]("x", rows.head(7), prior=FLAT), 0.03)


@pytest.mark.parametrize("link", ["logit", "probit"])
@pytest.mark.parametrize(("scale", "is_ratio"), [(2.0, False), (2.5, True)])
def test_a_prior_is_informative_under_every_link_or_none(link, scale, is_ratio):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=80), "y": rng.choice(list("abc"), 80)})
    fit = lt.nested("y ~ x", rows, link=link, prior=lt.Prior(scale=scale), engine="numpy")
    assert fit.anova().equals(fit.anova(test="lr" if is_ratio else "wald"))
