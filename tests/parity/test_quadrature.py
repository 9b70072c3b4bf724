"""The default quadrature's estimates and errors: against lme4, plain integration and many nodes."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from scipy.special import expit, logsumexp

import logitree as lt
from benchmarks.multilevel import grouped
from logitree.estimate.groups.gauge import Gauge
from logitree.estimate.groups.quadrature import Chooser
from tests.support.compare import assert_close
from tests.support.groups import chain, covariance_of, grid, multinomial, sample, two_stages

FLAT = lt.Prior.flat()
# In standard errors, for several effects. It takes a point off a 95% interval's coverage.
DEFAULT_ERROR = 0.3


@pytest.mark.parametrize("probabilities", [chain, multinomial])
def test_quadrature_maximises_the_exact_likelihood(probabilities):
    rows = sample()
    points, weights = grid(2, 28)
    design = np.column_stack([np.ones(len(rows)), rows.x])

    def loglik(values):
        """By the coefficients, the two standard deviations and their correlation."""
        effects = points @ np.linalg.cholesky(covariance_of(values[4:])).T
        eta = design @ values[:4].reshape(2, 2).T + effects[:, None]
        p = probabilities(eta.reshape(-1, 2)).reshape(len(points), len(rows), 3)
        logs = np.log(p[:, np.arange(len(rows)), rows.y.cat.codes]).reshape(len(points), -1, 6)
        return logsumexp(logs.sum(axis=2), axis=0, b=weights[:, None]).sum()

    def fitted(**options):
        if probabilities is multinomial:
            return lt.multinom("y ~ x + (1 | g)", rows, prior=FLAT, **options)
        return two_stages(rows, prior=FLAT, across_stages="correlated", **options)

    fit = fitted(quadrature=15)
    found = np.append(fit.coef, fit.scales.estimate)
    errors = np.append(fit.se, fit.scales.std_error)
    steps = np.diag(errors / 100)

    def slopes(values):
        return np.array([loglik(values + step) - loglik(values - step) for step in steps]) * 50

    assert_close(fit.loglik, loglik(found), 2e-3)
    assert_close(at_estimate := slopes(found), 0, 5e-3)
    information = np.array([at_estimate - slopes(found + step / 10) for step in steps]) * 1000
    assert_close(np.linalg.inv(information).diagonal(), 1, 1e-2)
    default = fitted()
    assert_close(
        (np.append(default.coef, default.scales.estimate) - found) / errors, 0, DEFAULT_ERROR
    )
    assert_close(np.append(default.se, default.scales.std_error) / errors, 1, 0.01)
    assert_close(default.loglik, fit.loglik, 0.02)


def test_nested_groups_are_integrated_level_by_level():
    rows = sample(160, 3, stages=1, sd=2.0).assign(y=lambda d: d.y == "c00")
    inner, weights = grid(1, 40)

    def loss(values):
        eta = (
            values[0]
            + values[1] * rows.x.to_numpy()
            + (values[2] * inner + values[3] * inner.T)[..., None]
        )
        logs = (
            np.log(expit(eta * (2 * rows.y.to_numpy() - 1))).reshape(40, 40, 40, 4, 3).sum(axis=4)
        )
        by_school = logsumexp(logs, axis=0, b=weights[:, None, None, None]).sum(axis=2)
        return -logsumexp(by_school, axis=0, b=weights[:, None]).sum()

    def fitted(**options):
        fit = lt.bayesglm(
            "y ~ x + (1 | g) + (1 | school)",
            rows,
            family="binomial",
            prior=FLAT,
            engine="numpy",
            **options,
        )
        return fit, np.append(fit.coef, fit.scales.estimate)

    fit, found = fitted(quadrature=15)
    best = optimize.minimize(loss, found, options={"gtol": 1e-3})
    assert_close(found, best.x, 2e-3)
    assert_close(fit.loglik, -best.fun, 2e-3)
    laplace, rough = fitted()
    assert rough[2] < 0.95 * found[2]
    assert "the groups of 'g' are small for Laplace's approximation" in laplace.notes[0]
    assert not fit.notes


def test_many_small_groups_within_a_few_large_ones():
    """Their joint mode lies far from the outer groups' own."""
    rows = sample(1500, 2, stages=1, sd=2.0).assign(
        y=lambda d: d.y == "c00", region=lambda d: d.g % 6
    )
    rows["y"] |= (rows.region < 2) & (rows.z > 0)
    default, exact = (lt.nested("y ~ x + (1 | region/g)", rows, quadrature=n) for n in (None, 15))
    assert_close((default.coef - exact.coef) / exact.se, 0, DEFAULT_ERROR)
    assert_close(
        (default.scales.estimate - exact.scales.estimate) / exact.scales.std_error, 0, DEFAULT_ERROR
    )


def test_large_groups_get_no_nodes_and_small_ones_many():
    assert "(Laplace)" in str(two_stages(sample(10, 1500)).summary())
    assert "adaptive quadrature" in str(two_stages(sample(400, 3, sd=2.5)).summary())


def test_pairs_with_four_effects_each_get_the_nodes_that_they_need():
    """Errors along single axes are then small beside those of the axes together."""
    rows = sample(1000, 2, 4, sd=2.0)
    default, finer = (lt.nested("y ~ x + (1 | g)", rows, quadrature=n) for n in (None, 6))
    assert_close((default.coef - finer.coef) / finer.se, 0, DEFAULT_ERROR)
    gaps = (default.scales.estimate - finer.scales.estimate) / finer.scales.std_error
    assert_close(gaps, 0, DEFAULT_ERROR)


def test_a_sample_of_many_groups_gives_the_errors_that_all_of_them_do(monkeypatch):
    rows = sample(1500, 10, sd=0.9)
    relabelled = rows.assign(g=rows.g * 7 % 1501)
    sampled, other = two_stages(rows), two_stages(relabelled)
    monkeypatch.setattr("logitree.estimate.groups.quadrature._LEAST_SHARE", 1)
    whole = two_stages(rows)
    assert (sampled.scales.std_error != whole.scales.std_error).all()
    assert_close((sampled.coef - whole.coef) / whole.se, 0, 0.01)
    assert_close(sampled.se / whole.se, 1, 0.01)
    assert_close(sampled.scales.std_error / whole.scales.std_error, 1, 0.01)
    assert_close(sampled.scales.std_error / other.scales.std_error, 1, 1e-4)


def test_an_ill_known_inner_scale_has_the_error_that_many_nodes_give():
    rng = np.random.default_rng(0)
    row = np.arange(1800)
    score = 2 * rng.normal(size=300)[row // 6] + 0.5 * rng.normal(size=900)[row // 2]
    y = pd.Categorical(np.digitize(score + rng.logistic(size=1800), [-1, 0.5, 2]), ordered=True)
    rows = pd.DataFrame({"family": row // 6, "person": row // 2, "y": y})
    default, exact = (
        lt.bayespolr("y ~ (1 | family/person)", rows, quadrature=q) for q in (None, 11)
    )
    assert_close(default.scales.std_error / exact.scales.std_error, 1, 0.04)


@pytest.mark.parametrize(
    ("sizes", "sd"), [([2], 0.3), ([1] * 8 + [2, 3], 1.5)], ids=["a small scale", "lone rows"]
)
def test_groups_that_say_little_about_their_scale_still_match_glmer(r, sizes, sd):
    rng = np.random.default_rng(1)
    g = np.repeat(np.arange(1500), rng.choice(sizes, 1500))
    x = rng.normal(size=len(g))
    y = x / 2 + rng.normal(0, sd, 1500)[g] + rng.logistic(size=len(g)) > 0
    rows = pd.DataFrame({"x": x, "g": g, "y": y})
    expected = r(
        """fit <- lme4::glmer(y ~ x + (1 | g), d, binomial, nAGQ = 25)
        list(estimates = unname(c(lme4::fixef(fit), lme4::getME(fit, "theta"))),
             errors = sqrt(diag(2 * solve(fit@optinfo$derivs$Hessian)))[c(2, 3, 1)])""",
        d=rows,
    )
    fit = lt.bayesglm("y ~ x + (1 | g)", rows, family="binomial", prior=FLAT, engine="numpy")
    errors = np.append(fit.se, fit.scales.std_error)
    assert_close(
        (np.append(fit.coef, fit.scales.estimate) - expected["estimates"]) / errors, 0, 0.03
    )
    assert_close(errors / expected["errors"], 1, 0.015)


@pytest.mark.parametrize(
    ("model", "bars", "nodes"),
    [
        (lt.nested, "(1 | g)", 11),
        (lt.multinom, "(1 | g)", 11),
        (lt.bayespolr, "(1 | school/g)", 11),
        (lt.nested, "(1 | g) + (1 | item)", 1),
    ],
    ids=["nested", "multinom", "bayespolr within schools", "crossed"],
)
def test_many_coefficients_have_the_errors_of_the_whole_curvature(monkeypatch, model, bars, nodes):
    """A rare level and a long-tailed column are where the effects' spread matters most."""
    rng = np.random.default_rng(0)
    rows = sample(160, 3, sd=2.0).assign(
        far=rng.lognormal(0, 1.5, 480), f=rng.choice(list("ABCDEFG"), 480, p=[0.16] * 6 + [0.04])
    )
    formula = f"y ~ x + far + f + {bars}"
    default = model(formula, rows, quadrature=1 if nodes == 1 else None)
    monkeypatch.setattr("logitree.estimate.groups.marginal._MOST_DIFFERENCES", 1000)
    exact = model(formula, rows, quadrature=nodes)
    assert_close(default.se / exact.se, 1, 0.005)


def test_the_errors_are_the_same_in_small_patches(monkeypatch):
    rows = sample()
    whole = two_stages(rows)
    monkeypatch.setattr("logitree.estimate.groups.missing._USUAL_WIDTH", 0.1)
    assert_close(two_stages(rows).se, whole.se, 1e-9)
    monkeypatch.setattr("logitree.estimate.groups.missing.MAX_NODE_VALUES", 0)
    by_differences = two_stages(rows).se
    assert (by_differences != whole.se).all()
    assert_close(by_differences / whole.se, 1, 0.002)


@pytest.mark.parametrize("bars", ["(1 | g)", "(1 | school/g)"])
def test_a_small_groups_error_is_its_distance_from_the_mode_by_plain_integration(bars):
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(1200), 3)
    is_nested = "school" in bars
    effects = rng.normal(0, 3, 1200) + is_nested * rng.normal(0, 2, 600).repeat(2)
    rows = pd.DataFrame({"g": g, "school": g // 2, "y": effects[g] + rng.logistic(size=3600) > 0})
    fit = lt.bayesglm(f"y ~ {bars}", rows, family="binomial")
    found = fit.group_effects
    found = found[found.group == ("school" if is_nested else "g")]
    sds = fit.scales.set_index("group").estimate
    line = np.linspace(-6, 6, 121)
    own = line * sds[found.group.iloc[0]]
    inner = line * sds.drop("school").item() if is_nested else np.zeros_like(line)
    p = expit(fit.coef.item() + own[:, None] + inner)
    yes = rows.groupby("g").y.sum().to_numpy()
    by_count = np.array([p**k * (1 - p) ** (3 - k) @ np.exp(-(line**2) / 2) for k in range(4)])
    weights = by_count[yes].reshape(len(found), -1, len(line)).prod(axis=1) * np.exp(-(line**2) / 2)
    squares = (own - found.estimate.to_numpy()[:, None]) ** 2
    expected = np.sqrt((weights * squares).sum(axis=1) / weights.sum(axis=1))
    assert_close(found.std_error / expected, 1, 0.05)


def test_heavy_tails_and_many_coefficients_have_no_smaller_errors_than_exact_ones(monkeypatch):
    rng = np.random.default_rng(0)
    rows = sample(400, 3, sd=2.0).assign(f=rng.choice(list("ABCDEFG"), 1200))
    default = lt.nested("y ~ x + z + f + (1 | g)", rows, link=lt.Robit(4))
    monkeypatch.setattr("logitree.estimate.groups.marginal._MOST_DIFFERENCES", 1000)
    assert_close(default.se / default.update().se, 1, 0.02)


@pytest.mark.parametrize("bars", ["(1 | school/g)", "(1 + x | school/g)"])
def test_adding_outer_effects_to_inner_ones_first_changes_nothing(monkeypatch, bars):
    rows = sample(60, 12)
    folded = lt.nested(f"y ~ x + {bars}", rows)
    monkeypatch.setattr("logitree.estimate.groups.rows.Link.is_like", lambda *_: False)
    apart = lt.nested(f"y ~ x + {bars}", rows)
    assert_close(folded.coef, apart.coef, 1e-6)
    assert_close(folded.se, apart.se, 1e-5)
    assert_close(folded.group_effects.std_error, apart.group_effects.std_error, 1e-4)


def test_a_trial_of_inner_and_outer_nodes_in_turn_measures_both_together(monkeypatch):
    rows = grouped(12_000, 120, "(1 | g/person)", stages=3)
    distances, splits = [], []
    is_slight, halves = Gauge.is_slight, Chooser.halves

    def measured(gauge, change):
        distances.append(gauge.distance(change))
        return is_slight(gauge, change)

    def split(*arguments):
        splits.append(halves(*arguments))
        return splits[-1]

    monkeypatch.setattr(Gauge, "is_slight", measured)
    monkeypatch.setattr(Chooser, "halves", split)
    in_turn = lt.nested("y ~ x0 + (1 | g/person)", rows)
    assert splits[-1]
    by_halves = distances[-1]
    monkeypatch.setattr(Chooser, "halves", lambda *_: None)
    together = lt.nested("y ~ x0 + (1 | g/person)", rows)
    assert_close(by_halves, distances[-1], 0.02)
    assert_close(in_turn.coef, together.coef, 1e-8)
