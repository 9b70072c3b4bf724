"""The NumPy twins of polr, bayespolr, multinom and ordered stages, and what only they can fit."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit, logit, softmax

import logitree as lt
from tests.support import data
from tests.support.compare import OPTIMISER, assert_close, assert_same_fit

pytestmark = pytest.mark.filterwarnings("ignore::logitree.BeliefWarning")

FLAT = lt.Prior.flat()
LEVELS = ["low", "mid", "high"]
ORDERED = lt.Ordered(*LEVELS)
TIGHT = "control = list(reltol = 1e-15)"
FACTS = "\nlist(coef = c(coef(fit), fit$zeta), vcov = vcov(fit), p = fitted(fit), loglik = c(logLik(fit)))"


@pytest.fixture
def rows():
    frame = data.toy(150)
    return frame.assign(n=1 + frame.index % 3, offered=(frame.o == "high") | (frame.z > -0.5))


def twin(function, formula, rows, **options):
    fit = function(formula, rows, engine="numpy", **options)
    assert fit.engine == "numpy"
    return fit


# Against R


@pytest.mark.parametrize("weights", [None, "n"])
@pytest.mark.parametrize("right", ["x + g", "x + g + offset(z / 2)"])
@pytest.mark.parametrize("method", ["logistic", "probit", "loglog", "cloglog"])
def test_polr(r, rows, method, right, weights):
    fit = twin(lt.polr, f"o ~ {right}", rows, method=method, weights=weights)
    expected = r(
        f"""fit <- MASS::polr(o ~ {right}, d, {weights or ""}, method = "{method}", Hess = TRUE,
                              start = c(0, 0, 0, -1, 1), {TIGHT})"""
        + FACTS,
        d=rows,
    )
    assert_close(fit.coef, expected["coef"], OPTIMISER)
    assert_close(fit.vcov, expected["vcov"], OPTIMISER)
    assert_close(fit.predict(), expected["p"], OPTIMISER)
    assert_close(fit.loglik, expected["loglik"], 1e-7)


def test_polr_with_the_cauchit_link_keeps_the_tails_that_mass_cuts(rows):
    fit = twin(lt.polr, "o ~ x + z + offset(z / 2)", rows, method="cauchit", weights="n")

    def loglik(b):
        below = stats.cauchy.cdf(
            b[2:] - (rows[["x", "z"]] @ b[:2] + rows.z / 2).to_numpy()[:, None]
        )
        return log_likelihood(np.diff(below, prepend=0, append=1), rows, rows.n)

    best = mode(loglik, [1, 0, -1, 1])
    assert_close(fit.coef.to_numpy(), best, OPTIMISER)
    assert_close(fit.loglik, loglik(best), 1e-7)


@pytest.mark.parametrize(
    ("right", "options", "in_r"),
    [
        ("x + g", {}, "prior.scale = 2.5 / c(2 * sd(d$x), 1, 1)"),
        ("x + g", {"scaled": False}, "prior.scale = 2.5"),
        ("x + g + offset(z / 2)", {"scaled": False}, "prior.scale = 2.5"),
        ("x + g", {"scaled": False, "method": "probit"}, "method = 'probit'"),
        ("x + g", {"scaled": False, "method": "loglog"}, "method = 'cloglog'"),
        ("x + g", {"scaled": False, "prior_counts_for_bins": [1, 0, 4]}, "prior.counts.for.bins = c(1, 0, 4)"),
        ("x + g", {"scaled": False, "prior_mean": [1, 0, 0], "prior_scale": 0.3, "prior_df": 5},
         "prior.mean = c(1, 0, 0), prior.scale = 0.3, prior.df = 5"),
    ],
)  # fmt: skip
@pytest.mark.parametrize("weights", [None, "n"])
def test_bayespolr(r, rows, right, options, in_r, weights):
    fit = twin(lt.bayespolr, f"o ~ {right}", rows, weights=weights, **options)
    # arm's own weights are not repeated rows, so it gets the rows repeated.
    expected = r(
        f"fit <- arm::bayespolr(o ~ {right}, d, {in_r}, {TIGHT})" + FACTS,
        d=data.expanded(rows) if weights else rows,
    )
    assert_close(fit.coef, expected["coef"], OPTIMISER)
    assert_close(fit.vcov, expected["vcov"], OPTIMISER)


@pytest.mark.parametrize("weights", [None, "n"])
@pytest.mark.parametrize("formula", ["o ~ x + g", "o ~ 0 + g", "g ~ x * z", "y ~ x"])
def test_multinom(r, rows, formula, weights):
    fit = twin(lt.multinom, formula, rows, weights=weights)
    expected = r(
        f"""fit <- nnet::multinom({formula}, d, {weights or ""}, Hess = TRUE, reltol = 1e-15, maxit = 1000)
        list(coef = c(t(coef(fit))), vcov = unname(vcov(fit)), loglik = c(logLik(fit)))""",
        d=rows,
    )
    assert_close(fit.coef.to_numpy(), expected["coef"], OPTIMISER)
    assert_close(fit.vcov.to_numpy(), expected["vcov"].to_numpy(), OPTIMISER)
    assert_close(fit.loglik, expected["loglik"], 1e-7)


@pytest.mark.parametrize(
    ("prior", "call"),
    [
        (FLAT, "MASS::polr(rating ~ x + offset(z / 2), d, Hess = TRUE"),
        (
            lt.Prior(),
            "arm::bayespolr(rating ~ x + offset(z / 2), d, prior.scale = 2.5 / (2 * sd(d$x))",
        ),
    ],
    ids=["flat", "default"],
)
@pytest.mark.parametrize(("link", "method"), [("logit", "logistic"), ("probit", "probit")])
def test_an_ordered_stage_is_r_on_the_rows_that_reach_it(r, rows, prior, call, link, method):
    rows["rating"] = rows.o.cat.add_categories("none").mask(rows.g == "p", "none")
    options = {"tree": ["none", ORDERED], "prior": prior, "link": link, "weights": "n"}
    fit = twin(lt.nested, "rating ~ x + offset(z / 2)", rows, **options)
    reached = data.expanded(rows[rows.g != "p"]).assign(rating=lambda d: d.o)
    expected = r(f"fit <- {call}, method = '{method}', {TIGHT})" + FACTS, d=reached)
    stage = "low < mid < high"
    assert_close(fit.coef[stage], expected["coef"], OPTIMISER)
    assert_close(fit.vcov.loc[stage, stage], expected["vcov"], OPTIMISER)


EVERY_TWIN = pytest.mark.parametrize(
    ("function", "fixed"),
    [(lt.polr, {}), (lt.bayespolr, {}), (lt.multinom, {}), (lt.nested, {"tree": ORDERED})],
    ids=["polr", "bayespolr", "multinom", "ordered stage"],
)


@pytest.mark.r
@EVERY_TWIN
@pytest.mark.parametrize(
    "options",
    [{}, {"sampling_weights": "n"}, {"cluster": np.arange(150) // 5}],
    ids=["plain", "survey", "clusters"],
)
def test_the_engine_changes_no_answer(rows, function, fixed, options):
    ours = twin(function, "o ~ x + g", rows, **fixed, **options)
    in_r = function("o ~ x + g", rows, engine="r", **fixed, **options)
    assert in_r.engine == function("o ~ x + g", rows, **fixed, **options).engine == "r"
    assert_same_fit(ours, in_r, OPTIMISER)
    columns = ["estimate", "std_error"]
    assert_close(ours.effects()[columns], in_r.effects()[columns], OPTIMISER)


@EVERY_TWIN
def test_counts_weights_and_rows_agree(function, fixed):
    counts = data.counts()
    rows = data.weighted(counts).astype({"y": pd.CategoricalDtype(list("abc"), ordered=True)})
    fixed = {"tree": lt.Ordered(*"abc")} if fixed else {}
    expected = twin(function, "y ~ x", data.expanded(rows), **fixed)
    assert_same_fit(twin(function, "y ~ x", rows, weights="n", **fixed), expected, OPTIMISER)
    assert_same_fit(twin(function, "cbind(a, b, c) ~ x", counts, **fixed), expected, OPTIMISER)


@pytest.mark.parametrize("function", [lt.polr, lt.multinom])
def test_maximum_likelihood_refuses_separated_data(function):
    with pytest.raises(lt.SeparationError, match="'x' separates"):
        twin(function, "y ~ x", data.three_blocks())


@pytest.mark.parametrize(
    "options",
    [
        {"prior": lt.Prior()},
        {"available": {"high": "offered"}},
        {"beliefs": [lt.Belief({"x": 0}, {"low": 0.3}, sd=0.1)]},
    ],
    ids=["prior", "available", "beliefs"],
)
def test_what_r_cannot_fit_goes_to_numpy_unless_r_is_insisted_on(rows, options):
    assert lt.multinom("o ~ x", rows, **options).engine == "numpy"
    with pytest.raises(lt.SpecError, match="engine"):
        lt.multinom("o ~ x", rows, engine="r", **options)


# Against posteriors that are written out here, for the formula "o ~ x + z"


def mode(log_density, start):
    found = optimize.minimize(
        lambda b: -log_density(b), start, jac="3-point", options={"gtol": 1e-7}
    )
    assert np.abs(found.jac).max() < 1e-5
    return found.x


def log_likelihood(probabilities, rows, weights=1):
    return np.sum(weights * np.log(probabilities[np.arange(len(rows)), rows.o.cat.codes]))


def cumulative(b, rows):
    """`b` is the two slopes, and then the two cutpoints."""
    below = expit(b[2:] - (rows[["x", "z"]].to_numpy() @ b[:2])[:, None])
    return np.diff(below, prepend=0, append=1).clip(1e-300)


def multinomial(b, rows, offered=True):
    """`b` is an intercept and two slopes for "mid", and then for "high"."""
    scores = (
        np.column_stack([np.ones(len(rows)), rows.x, rows.z])
        @ np.append(np.zeros(3), b).reshape(3, 3).T
    )
    scores[:, 2] = np.where(offered, scores[:, 2], -np.inf)
    return softmax(scores, axis=1)


def spreads(rows):
    return np.array(
        [np.ptp(rows[name]) if rows[name].nunique() == 2 else 2 * rows[name].std() for name in "xz"]
    )


def multinomial_prior(b, rows, prior):
    by_category = np.reshape(b, (2, 3))
    at_means = by_category @ [1, rows.x.mean(), rows.z.mean()]
    slopes = stats.t.logpdf(by_category[:, 1:], prior.df, prior.mean, prior.scale / spreads(rows))
    return (
        slopes.sum()
        + stats.t.logpdf(
            at_means, prior.intercept_df, prior.intercept_mean, prior.intercept_scale
        ).sum()
    )


def cumulative_prior(b, rows):
    """Cauchy slopes, and a third of an observation of each category at the means."""
    at_means = cumulative(b, rows[["x", "z"]].mean().to_frame().T)
    return stats.cauchy.logpdf(b[:2], 0, 2.5 / spreads(rows)).sum() + np.log(at_means).mean()


# Each fit's function, options, probabilities, log prior and starting values.
MODELS = {
    "polr": (lt.polr, {}, cumulative, lambda b, rows: 0, [1, 0, -1, 1]),
    "bayespolr": (lt.bayespolr, {}, cumulative, cumulative_prior, [1, 0, -1, 1]),
    "ordered stage": (lt.nested, {"tree": ORDERED}, cumulative, cumulative_prior, [1, 0, -1, 1]),
    "multinom": (lt.multinom, {}, multinomial, lambda b, rows: 0, np.zeros(6)),
    "multinom with a prior": (lt.multinom, {"prior": lt.Prior()}, multinomial, lambda b, rows: multinomial_prior(b, rows, lt.Prior()), np.zeros(6)),
}  # fmt: skip
HERE = {"x": 1.0, "z": -0.5}
STRENGTHS = {
    "none": (None, lambda p: 0),
    "sd": ({"sd": 0.03}, lambda p: stats.norm.logpdf(p, 0.2, 0.03)),
    "logit_sd": ({"logit_sd": 0.2}, lambda p: stats.norm.logpdf(logit(p), logit(0.2), 0.2)),
    "n": ({"n": 80}, lambda p: 80 * (0.2 * np.log(p) + 0.8 * np.log1p(-p))),
}


@pytest.mark.parametrize("about", ["a category at a point", "two categories on average"])
@pytest.mark.parametrize("strength", STRENGTHS)
@pytest.mark.parametrize("model", MODELS)
def test_a_fit_with_a_belief_is_the_posterior_mode(rows, model, strength, about):
    function, options, probabilities, log_prior, start = MODELS[model]
    spread, log_belief = STRENGTHS[strength]
    if about == "a category at a point":
        at, key, columns = pd.DataFrame([HERE]), "mid", [1]
    else:
        at, key, columns = rows[["x", "z"]].head(10), ("low", "mid"), [0, 1]
    beliefs = spread and [lt.Belief(at, {key: 0.2}, **spread)]
    fit = twin(function, "o ~ x + z", rows, beliefs=beliefs, **options)

    def log_posterior(b):
        believed = np.clip(probabilities(b, at)[:, columns].sum(axis=1).mean(), 0, 1 - 1e-12)
        return (
            log_likelihood(probabilities(b, rows), rows) + log_prior(b, rows) + log_belief(believed)
        )

    best = mode(log_posterior, start)
    assert_close(fit.coef.to_numpy(), best, OPTIMISER)
    # A belief counts in neither of these.
    assert fit.nobs == len(rows)
    assert_close(fit.loglik, log_likelihood(probabilities(fit.coef.to_numpy(), rows), rows))


@pytest.mark.parametrize(
    ("function", "options", "call"),
    [
        (lt.polr, {}, f"MASS::polr(o ~ x + z, d, n, Hess = TRUE, {TIGHT})"),
        (
            lt.nested,
            {"tree": ORDERED, "prior": FLAT},
            f"MASS::polr(o ~ x + z, d, n, Hess = TRUE, {TIGHT})",
        ),
        (lt.multinom, {}, "nnet::multinom(o ~ x + z, d, n, Hess = TRUE, reltol = 1e-15)"),
    ],
    ids=["polr", "ordered stage", "multinom"],
)
def test_a_belief_worth_some_observations_is_rows_added_by_hand_in_r(
    r, rows, function, options, call
):
    belief = lt.Belief(HERE, {"low": 0.5, "mid": 0.3, "high": 0.2}, n=20)
    fit = twin(function, "o ~ x + z", rows, weights="n", beliefs=[belief], **options)
    added = pd.DataFrame(HERE | {"o": pd.Categorical(LEVELS, dtype=rows.o.dtype), "n": [10, 6, 4]})
    expected = r(
        f"fit <- {call}\nlist(coef = unname(c(t(coef(fit)), fit$zeta)), vcov = unname(vcov(fit)))",
        d=pd.concat([rows[list(added)], added]),
    )
    assert_close(fit.coef.to_numpy(), expected["coef"], OPTIMISER)
    assert_close(fit.vcov.to_numpy(), expected["vcov"].to_numpy(), OPTIMISER)


@pytest.mark.parametrize("model", MODELS)
def test_a_belief_that_the_data_contradict_is_warned_of(rows, model):
    function, options, *_ = MODELS[model]
    with pytest.warns(lt.BeliefWarning, match="low"):
        twin(
            function, "o ~ x + z", rows, beliefs=[lt.Belief(HERE, {"low": 0.9}, sd=0.02)], **options
        )


@pytest.mark.parametrize("weights", [None, "n"])
@pytest.mark.parametrize(
    "prior",
    [
        lt.Prior(),
        lt.Prior(mean=0.1, scale=0.5, df=7, intercept_mean=1, intercept_scale=0.3, intercept_df=4),
        lt.Prior(scale=1, df=np.inf),
    ],
    ids=["default", "t", "normal"],
)
def test_multinom_with_a_prior_is_the_posterior_mode(rows, prior, weights):
    # One predictor is far from zero, and the other takes two values.
    rows = rows.head(60).assign(x=lambda d: 2 * d.x + 5, z=lambda d: 3.0 * (d.z > 0))
    fit = lt.multinom("o ~ x + z", rows, prior=prior, weights=weights)
    long = data.expanded(rows) if weights else rows
    best = mode(
        lambda b: log_likelihood(multinomial(b, long), long) + multinomial_prior(b, long, prior),
        np.zeros(6),
    )
    assert_close(fit.coef.to_numpy(), best, OPTIMISER)
    assert_close(fit.loglik, log_likelihood(multinomial(fit.coef.to_numpy(), long), long))


def information(probabilities, rows):
    x, p = np.column_stack([np.ones(len(rows)), rows.x, rows.z]), probabilities[:, 1:]
    return sum(
        np.kron(np.diag(p[i]) - np.outer(p[i], p[i]), np.outer(x[i], x[i]))
        for i in range(len(rows))
    )


def test_a_normal_prior_adds_its_precision_to_multinoms_information(rows):
    prior = lt.Prior(scale=1, df=np.inf, intercept_scale=2, intercept_df=np.inf)
    fit = lt.multinom("o ~ x + z", rows, prior=prior)
    means = np.array([1, rows.x.mean(), rows.z.mean()])
    precision = np.outer(means, means) / 4 + np.diag(np.append(0, spreads(rows) ** 2))
    total = information(fit.predict().to_numpy(), rows) + np.kron(np.eye(2), precision)
    assert_close(fit.vcov.to_numpy(), np.linalg.inv(total), OPTIMISER)


def test_a_flat_prior_is_multinoms_default_and_a_proper_one_survives_separation(rows):
    assert_same_fit(lt.multinom("o ~ x", rows, prior=FLAT), lt.multinom("o ~ x", rows))
    fit = lt.multinom("y ~ x", data.three_blocks(), prior=lt.Prior())
    assert np.isfinite([*fit.coef, *fit.se]).all()
    assert fit.predict_class().tolist() == data.three_blocks().y.tolist()


def test_multinom_chooses_among_the_available_categories(rows):
    fit = lt.multinom("o ~ x + z", rows, available={"high": "offered"})
    best = mode(lambda b: log_likelihood(multinomial(b, rows, rows.offered), rows), np.zeros(6))
    expected = multinomial(best, rows, rows.offered)
    assert_close(fit.coef.to_numpy(), best, OPTIMISER)
    assert_close(fit.vcov.to_numpy(), np.linalg.inv(information(expected, rows)), OPTIMISER)
    assert_close(fit.predict().to_numpy(), expected, OPTIMISER)
    assert (fit.predict().high[~rows.offered] == 0).all()
    assert_close(
        fit.predict(rows.assign(offered=True)).to_numpy(), multinomial(best, rows), OPTIMISER
    )


def test_multinoms_baseline_may_be_the_unavailable_category(rows):
    moved = rows.assign(o=rows.o.cat.reorder_categories(["high", "low", "mid"]))
    first, last = (
        lt.multinom("o ~ x + z", each, available={"high": "offered"}) for each in (moved, rows)
    )
    assert_close(first.predict(), last.predict(), OPTIMISER)


def test_multinom_refuses_a_choice_that_was_not_available(rows):
    with pytest.raises(lt.DataError, match="'high'"):
        lt.multinom("o ~ x", rows.assign(offered=rows.z > 0), available={"high": "offered"})
