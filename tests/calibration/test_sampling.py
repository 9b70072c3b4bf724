"""`sample()` against numerical integration and closed forms, and by simulation-based calibration.

The densities here are written from docs/sampling.md, and share no code with the sampler.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, log_expit, logit, logsumexp

import logitree as lt
from tests.support import data, ranks
from tests.support.integration import LEVELS, assert_quantiles, axis, quantiles

DRAWS = 16_000
CELLS = pd.DataFrame({"x": [0, 1], "yes": [10, 0], "no": [10, 20]})


def binomial(formula, rows, **options):
    return lt.bayesglm(formula, rows, family="binomial", engine="numpy", **options)


def cauchy(values, scale):
    return stats.cauchy.logpdf(values, scale=scale)


def bernoulli(eta, yes, no):
    return yes * log_expit(eta) + no * log_expit(-eta)


def two_cells(rows):
    """A grid of the two cells' log-odds, with the log posterior under the default prior."""
    (first, a), (second, b) = axis(0, 0.5, 40, 501), axis(-3, 2, 1e5, 1501)
    first, second = np.meshgrid(first, second, indexing="ij")
    logs = a[:, None] + b + cauchy((first + second) / 2, 10) + cauchy(second - first, 2.5)
    for eta, (_, cell) in zip((first, second), rows.iterrows(), strict=True):
        logs += bernoulli(eta, cell.yes, cell.no)
    return first, second, logs


def test_a_cell_with_no_successes():
    first, second, logs = two_cells(CELLS)
    fit = binomial("cbind(yes, no) ~ x", CELLS).sample(DRAWS, seed=0)
    intercept, slope = fit.sampled.values
    assert_quantiles(intercept, quantiles(first, logs))
    assert_quantiles(slope, quantiles(second - first, logs))
    assert_quantiles(intercept + slope, quantiles(second, logs))
    exact = expit(quantiles(second, logs)[-1])
    assert exact == pytest.approx(0.098, abs=0.001)
    assert fit.predict_interval().conf_high[1] == pytest.approx(exact, abs=0.01)
    mean = np.average(expit(second), weights=np.exp(logs))
    assert fit.predict()[1] == pytest.approx(mean, abs=0.0015)


def test_complete_separation():
    rows = data.separated()
    (middle, a), (slope, b) = axis(0, 1, 1e5, 701), axis(1, 1, 1e5, 701)
    middle, slope = np.meshgrid(middle, slope, indexing="ij")
    logs = a[:, None] + b + cauchy(middle, 10) + cauchy(slope, 2.5 / (2 * rows.x.std()))
    for x, y in zip(rows.x, rows.y, strict=True):
        logs += bernoulli(middle + slope * (x - 4.5), y, 1 - y)
    drawn = binomial("y ~ x", rows).sample(2 * DRAWS, seed=0).sampled.values
    assert_quantiles(drawn[1], quantiles(slope, logs))
    assert_quantiles(drawn[0] + 4.5 * drawn[1], quantiles(middle, logs))


BELIEFS = {
    "sd": ({"x": 1}, {"sd": 0.1}, lambda p, q: stats.norm.logpdf(q, 0.3, 0.1)),
    "logit_sd": ({"x": 1}, {"logit_sd": 0.8}, lambda p, q: stats.norm.logpdf(logit(q), logit(0.3), 0.8)),
    "n, as rows": ({"x": 1}, {"n": 5}, lambda p, q: 1.5 * np.log(q) + 3.5 * np.log1p(-q)),
    "n, of an average": (
        pd.DataFrame({"x": [0, 1]}), {"n": 30},
        lambda p, q: 9 * np.log(p + q) + 21 * np.log(2 - p - q),
    ),
}  # fmt: skip


@pytest.mark.filterwarnings("ignore::logitree.BeliefWarning")
@pytest.mark.parametrize("form", BELIEFS)
def test_each_form_of_belief(form):
    at, spread, density = BELIEFS[form]
    first, second, logs = two_cells(CELLS)
    with np.errstate(divide="ignore"):
        logs += density(expit(first), expit(second))
    fit = binomial("cbind(yes, no) ~ x", CELLS, beliefs=[lt.Belief(at, 0.3, **spread)])
    intercept, slope = fit.sample(DRAWS, seed=0).sampled.values
    assert_quantiles(intercept, quantiles(first, logs))
    assert_quantiles(intercept + slope, quantiles(second, logs))


FIVE = pd.DataFrame({"g": list("abcde"), "yes": [0, 3, 5, 20, 1], "no": [6, 9, 5, 20, 2]})


def five_groups(rows):
    """Grids of the intercept, the sd and a group's log-odds; and each group's joint density."""
    (middle, a), (log_sd, b) = axis(-0.5, 0.5, 40, 121), axis(0, 0.7, 7, 121)
    middle, sd, normal = np.ix_(middle, np.exp(log_sd), np.linspace(-6, 6, 401))
    logs = a[:, None, None] + b[:, None] + cauchy(middle, 10)
    logs = logs + stats.rayleigh.logpdf(sd, scale=2.5) + np.log(sd)
    eta = middle + sd * normal
    normals = stats.norm.logpdf(normal)
    by_group = [bernoulli(eta, y, n) + normals for y, n in zip(rows.yes, rows.no, strict=True)]
    logs = logs + sum(logsumexp(each, axis=2, keepdims=True) for each in by_group)
    return middle, sd, eta, logs, [each - logsumexp(each, 2, keepdims=True) for each in by_group]


@pytest.mark.parametrize("copies", [1, 4], ids=["five", "twenty"])
def test_group_effects(copies):
    rows = pd.concat([FIVE] * copies).assign(g=range(5 * copies))
    middle, sd, eta, logs, by_group = five_groups(rows)
    fit = binomial("cbind(yes, no) ~ (1 | g)", rows).sample(DRAWS, seed=0)
    intercept, root, first_effect, *_ = fit.sampled.values
    assert_quantiles(intercept, quantiles(middle, logs))
    assert_quantiles(root, quantiles(sd, logs))
    assert_quantiles(intercept + first_effect, quantiles(eta, logs + by_group[0]))

    # A new group has the range of one group, and the population that of their mean.
    normals = stats.norm.logpdf(np.linspace(-6, 6, 401))
    new = pd.DataFrame({"g": ["new"] * 3})
    one = expit(quantiles(eta, logs + normals))[[1, 3]]
    means = np.average(expit(eta), axis=2, weights=np.exp(normals), keepdims=True)
    population = quantiles(means, logs)[[1, 3]]
    for groups, expected in (("fitted", one), ("average", population)):
        for table in (
            fit.predict_interval(new, 0.5, groups=groups),
            fit.average(new, groups=groups, level=0.5),
        ):
            np.testing.assert_allclose(
                table[["conf_low", "conf_high"]].iloc[0], expected, atol=0.01
            )
            mean = np.average(means, weights=np.exp(logs - logs.max()))
            assert table.estimate[0] == pytest.approx(mean, abs=0.005)


@pytest.mark.parametrize("at", [{}, {"g": "a"}], ids=["population", "one group"])
def test_a_belief_with_groups(at):
    middle, sd, eta, logs, by_group = five_groups(FIVE)
    weights = stats.norm.pdf(np.linspace(-6, 6, 401))
    implied = expit(eta) if at else np.average(expit(eta), 2, weights, keepdims=True)
    logs = logs + by_group[0] + stats.norm.logpdf(implied, 0.4, 0.1)
    rows = FIVE.assign(zero=0.0)
    belief = lt.Belief({"zero": 0} | at, 0.4, sd=0.1)
    fit = binomial("cbind(yes, no) ~ offset(zero) + (1 | g)", rows, beliefs=[belief])
    intercept, root, *_ = fit.sample(DRAWS, seed=0).sampled.values
    assert_quantiles(intercept, quantiles(middle, logs))
    assert_quantiles(root, quantiles(sd, logs))


def test_a_flat_gaussian_has_students_intervals_and_predictions():
    rows = data.toy(9).assign(w=np.arange(1.0, 10))
    plain = lt.bayesglm("z ~ x", rows, weights="w", prior=lt.Prior.flat(), engine="numpy")
    fit = plain.sample(DRAWS, seed=0)
    _, slope, variance = fit.sampled.values
    assert_quantiles(slope, stats.t.ppf(LEVELS, 7, plain.coef["x"], plain.se["x"]))
    assert_quantiles(variance, 7 * plain.dispersion / stats.chi2.isf(LEVELS, 7))
    (mean,) = plain.predict_interval(rows.head(1)).itertuples()
    spread = np.sqrt(mean.std_error**2 + plain.dispersion)
    outcomes = fit.simulate(rows.head(1), DRAWS, seed=0)
    assert_quantiles(outcomes, stats.t.ppf(LEVELS, 7, mean.estimate, spread))


DENSITIES = {
    "Gamma": lambda y, mean, d: stats.gamma.logpdf(y, 1 / d, scale=mean * d),
    "inverse.gaussian": lambda y, mean, d: stats.invgauss.logpdf(y, mean * d, scale=1 / d),
}


@pytest.mark.filterwarnings("ignore:.*Pareto k:logitree.SamplingWarning")
@pytest.mark.parametrize("family", DENSITIES)
def test_a_dispersion_and_its_pointwise_densities(family):
    rows = pd.DataFrame({"y": [0.4, 1.1, 0.9, 2.5, 1.6, 0.7, 1.2, 3.0], "w": [1, 2] * 4})
    eta, log_dispersion = np.ix_(np.linspace(-5, 6, 1101), np.linspace(-4, 5, 301))
    density = DENSITIES[family]
    logs = stats.norm.logpdf(eta) + sum(
        density(y, np.exp(eta), np.exp(log_dispersion) / w) for y, w in rows.to_numpy()
    )
    prior = lt.Prior(intercept_scale=1, intercept_df=np.inf)
    options = {"family": family, "link": "log", "weights": "w", "engine": "numpy"}
    fit = lt.bayesglm("y ~ 1", rows, prior=prior, **options).sample(DRAWS, seed=0)
    intercept, dispersion = fit.sampled.values
    assert_quantiles(intercept, quantiles(eta, logs))
    assert_quantiles(np.log(dispersion), quantiles(log_dispersion, logs))
    pointwise = fit.to_arviz(log_likelihood=True).log_likelihood["outcome"].values
    expected = density(
        rows.y.to_numpy(), np.exp(intercept)[:, None], dispersion[:, None] / rows.w.values
    )
    np.testing.assert_allclose(pointwise.reshape(DRAWS, -1), expected, atol=1e-9)


@pytest.mark.filterwarnings("ignore:.*two cutpoints meet")
def test_cutpoints_that_meet_stay_in_order():
    """Each cell has its own two cutpoints, and nobody in the second is between them."""
    rows = data.counts((10, 6, 4), (12, 0, 9))
    plain = lt.polr("cbind(a, b, c) ~ 1", rows, nominal="~ x")
    drawn = plain.sample(4 * DRAWS, seed=0).sampled.values
    low, gap = np.ix_(np.linspace(-3, 3, 601), np.arange(0.001, 3, 0.002))
    logs = 12 * log_expit(low) + 9 * log_expit(-low - gap)
    first, second = drawn.reshape(2, 2, -1).sum(axis=1)
    assert_quantiles(first, quantiles(low, logs))
    assert_quantiles(second - first, quantiles(gap, logs))


def test_a_flat_multinomial_is_a_dirichlet_and_loo_is_exact():
    """Without one of its own observations, a category's chance is (count - 1) / (total - 1)."""
    counts = np.array([12, 7, 21])
    rows = pd.DataFrame({"y": list("abc"), "n": counts})
    fit = lt.multinom("y ~ 1", rows, weights="n", engine="numpy").sample(DRAWS, seed=0)
    drawn = fit.predict_draws(rows.head(1), DRAWS, seed=0)
    for position, count in enumerate(counts):
        assert_quantiles(drawn.iloc[:, position], stats.beta.ppf(LEVELS, count, 40 - count))
    exact = np.log((counts - 1) / 39)
    loo = fit.loo()
    np.testing.assert_allclose(loo.pointwise.elpd, exact, atol=0.015)
    assert loo.elpd == pytest.approx(counts @ exact, abs=0.1)
    assert loo.parameters == pytest.approx(counts @ (np.log(counts / 40) - exact), abs=0.1)
    scores = lt.compare({"fit": fit}, folds="loo").set_index("metric").estimate
    assert scores["log_loss"] == pytest.approx(-loo.elpd / 40)


def test_imputations_give_the_mixture_of_their_posteriors():
    tables = [CELLS.assign(yes=[10, yes]) for yes in (0, 12)]
    pool = lt.pool([binomial("cbind(yes, no) ~ x", rows) for rows in tables])
    fit = pool.sample(2 * DRAWS, seed=0)
    for rows, drawn in zip(tables, np.split(fit.sampled.values[1], 2), strict=True):
        first, second, logs = two_cells(rows)
        assert_quantiles(drawn, quantiles(second - first, logs))
    assert fit.diagnostics.r_hat.max() < 1.01
    assert fit.tidy().conf_high[1] == pytest.approx(np.quantile(fit.sampled.values[1], 0.975))


@pytest.mark.parametrize(
    ("world", "replications"),
    [("a tree", 40), ("a cumulative model", 40), ("pooling", 20), ("20 correlated groups", 8)],
)
def test_true_values_have_uniform_ranks(world, replications):
    shares, _ = ranks.ranks(world, replications)
    assert ranks.uniformity(shares) > 0.01


def test_ordered_stages_lean_to_a_shared_effect_as_they_do_at_the_mode():
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"g": np.arange(8).repeat(12)})
    rows["y"] = ranks.chain(rng, rng.normal(0, 1, (2, 8))[:, rows.g])

    def departures(outcome):
        fit = lt.nested("y ~ (1 | g)", rows.assign(y=outcome), tree=list("abc"))
        posterior = fit.sample(2 * DRAWS, seed=0).to_arviz().posterior
        draws = np.hstack([part.values.reshape(2 * DRAWS, -1) for part in posterior.values()])
        first, second, correlation = draws[:, 2:5].T
        return (first**2 + second**2 - 2 * correlation * first * second) / 2

    # Unordered categories have no lean, so reweighting their draws gives the ordered posterior.
    free = departures(rows.y.cat.as_unordered())
    expected = np.average(np.log(free), weights=1 / (0.4**2 + free))
    assert np.log(free).mean() - expected > 0.5
    assert np.log(departures(rows.y)).mean() == pytest.approx(expected, abs=0.1)
