"""Everything that states an error or a test allows for clusters."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import logitree as lt
from tests.faults.kinds import FLAT, KINDS, ONE_MODEL, without_prior
from tests.support.compare import assert_close

WIDE = lt.Prior(scale=1e6, intercept_scale=1e6)
pytestmark = pytest.mark.filterwarnings("ignore:The errors rest on only")


@pytest.mark.filterwarnings("ignore::logitree.BeliefWarning")
@pytest.mark.parametrize("strength", [{"n": 20_000}, {"sd": 0.004}], ids=["n", "sd"])
@pytest.mark.parametrize("design", ["cluster", "sampling_weights"])
@pytest.mark.parametrize("kind", ["nested", "binomial", "multinom"])
def test_a_flat_prior_is_the_limit_of_a_wide_one_with_beliefs(rows, kind, design, strength):
    stated = 0.5 if kind == "binomial" else {"a": 0.5, "b": 0.25}
    options = {
        "beliefs": [lt.Belief({"x": 0.0}, stated, **strength)],
        design: 1 + np.arange(len(rows)),
    }
    flat, wide = (KINDS[kind]("x", rows, prior=prior, **options) for prior in (FLAT, WIDE))
    assert_close(flat.se, wide.se, 0, 0.01)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", ["nested", "ordered stage", "binomial", "polr", "multinom"])
def test_raw_fractions_allow_for_clusters(rows, kind, weighted):
    rows["sw"] = 1.0 + weighted * (rows.index % 4)
    rows["half"] = rows.z > 0
    fit = without_prior(kind, "x", rows, cluster="g", sampling_weights="sw" if weighted else None)
    chosen = rows[["y"]] if kind == "binomial" else pd.get_dummies(rows.o)

    def error(inside):
        """Of a ratio, by linearisation."""
        weights = rows.sw * inside
        share = chosen.mul(weights, axis=0).sum() / weights.sum()
        totals = (chosen - share).mul(weights / weights.sum(), axis=0).groupby(rows.g).sum()
        return np.sqrt(40 / 39 * (totals**2).sum()).to_numpy()

    assert_close(fit.proportions().std_error.to_numpy(), error(True))
    assert_close(
        fit.proportions(rows.half).std_error.to_numpy(),
        np.append(error(~rows.half), error(rows.half)),
    )


@pytest.mark.parametrize("kind", ["binomial", "nested", "multinom"])
def test_clusters_of_zero_weight_stay_in_the_design(kind):
    cells = [
        (g, i < yes, float(g < 3)) for g, yes in enumerate([1, 2, 4, 3, 3, 3]) for i in range(5)
    ]
    frame = pd.DataFrame(cells, columns=["g", "y", "sw"]).assign(o=lambda d: d.y)
    fit = without_prior(kind, "1", frame, sampling_weights="sw", cluster="g")
    share = 7 / 15
    scores = np.array([1, 2, 4]) - 5 * share
    expected = np.sqrt(6 / 5 * scores @ scores) / (15 * share * (1 - share))
    assert_close([fit.se.item(), expected], [0.6339, 0.6339], 1e-4)


@pytest.mark.parametrize("kind", ONE_MODEL)
def test_clusters_of_zero_weight_count_in_the_factor_but_not_the_degrees_of_freedom(rows, kind):
    rows = rows.assign(psu=rows.g % 10, sw=lambda d: (d.psu < 5) * 1.0)
    whole, part = (
        KINDS[kind]("x", each, sampling_weights="sw", cluster="psu")
        for each in (rows, rows[rows.sw > 0])
    )
    assert_close(whole.coef, part.coef, 1e-5)
    # A prior's share of the variance takes no such factor, and is under 2% here.
    assert_close(whole.se, part.se * np.sqrt((10 / 9) / (5 / 4)), 0, 0.005)
    table = whole.tidy()  # As survey::degf counts them.
    assert_close((table.conf_high - table.estimate) / table.std_error, stats.t.ppf(0.975, 4))


def hotelling(fit, restrictions, clusters):
    """The p-value of W (G - q) / (q (G - 1)) against F(q, G - q)."""
    values, count = restrictions @ fit.coef.to_numpy(), len(restrictions)
    wald = values @ np.linalg.solve(restrictions @ fit.vcov.to_numpy() @ restrictions.T, values)
    return stats.f.sf(wald * (clusters - count) / (count * (clusters - 1)), count, clusters - count)


def with_factor(rows, levels, clusters):
    return rows.assign(f=(rows.index % levels).map("l{}".format), psu=rows.g % clusters)


def rows_of_factor(fit):
    return np.eye(len(fit.coef))[fit.tidy().term.str.startswith("fl")]


@pytest.mark.parametrize("clusters", [10, 40])
@pytest.mark.parametrize("kind", [kind for kind in ONE_MODEL if kind != "bayespolr"])
def test_joint_tests_with_clusters_are_hotellings(rows, kind, clusters):
    rows = with_factor(rows, 4, clusters)
    fit, smaller = (without_prior(kind, right, rows, cluster="psu") for right in ("x + f", "x"))
    expected = hotelling(fit, rows_of_factor(fit), clusters)
    assert_close(fit.wald("f").p_value.item(), expected)
    assert_close(fit.anova().query("stage == 'all' and term == 'f'").p_value.item(), expected)
    assert_close(fit.anova(smaller).p_value.item(), expected)


@pytest.mark.parametrize("clusters", [10, 40])
def test_equal_slopes_with_clusters_is_hotellings(rows, clusters):
    fit = lt.nested("o ~ x + f", with_factor(rows, 4, clusters), cluster="psu", prior=FLAT)
    first, second = np.split(rows_of_factor(fit), 2)
    found = fit.equal_slopes().query("term == 'f'").p_value.item()
    assert_close(found, hotelling(fit, first - second, clusters))


@pytest.mark.parametrize("clusters", [5, 8])
@pytest.mark.parametrize("kind", ONE_MODEL)
def test_a_test_needs_more_clusters_than_restrictions(rows, kind, clusters):
    rows = with_factor(rows, 9, clusters)
    fit, smaller = (KINDS[kind](right, rows, cluster="psu") for right in ("x + f", "x"))
    tests = [lambda: fit.wald("f"), fit.anova, lambda: fit.anova(smaller)]
    for test in [*tests, fit.equal_slopes] if kind == "nested" else tests:
        with pytest.raises(lt.SpecError, match="clusters"):
            test()
    assert 0 < fit.wald("x").p_value.item() < 1


def test_a_faint_prior_leaves_a_joint_test_with_clusters_as_it_was(rows):
    rows = with_factor(rows, 4, 10)
    flat, faint = (lt.nested("o ~ x + f", rows, cluster="psu", prior=p) for p in (FLAT, None))
    expected = flat.wald("f").p_value.item()
    with_its_whole_share = hotelling(faint, rows_of_factor(faint), 10)
    assert abs(faint.wald("f").p_value.item() - expected) < abs(with_its_whole_share - expected) / 3
