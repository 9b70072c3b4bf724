"""Pooled stages against VGAM, polr and mgcv, and the trees on which pooling is refused."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import logitree as lt
from tests.support import data
from tests.support.compare import OPTIMISER, assert_close, assert_same_fit

FLAT = lt.Prior.flat()
HOUSING = "Sat ~ Infl + Type + Cont"
STACKED = """
d <- na.omit(carData::WVS[1:600, ]); d$k <- as.integer(d$poverty)
s <- rbind(transform(d, stage = 1, y = k == 1), transform(d[d$k > 1, ], stage = 2, y = k == 2))
x <- cbind(age = s$age / (2 * sd(d$age)), male = s$gender == "male", degree = s$degree == "yes")
own <- cbind(x * (s$stage == 1), x * (s$stage == 2))
"""


def housing(**options):
    return lt.nested(HOUSING, data.housing(), weights="Freq", **options)


def values(**options):
    return lt.nested(
        "poverty ~ age + gender + degree", data.dataset("WVS", "carData").head(600), **options
    )


def test_complete_pooling_is_vgams_parallel_model(r):
    fit = housing(prior=FLAT, pooling="complete")
    expected = r(f"""
        fit <- VGAM::vglm({HOUSING}, VGAM::sratio(parallel = TRUE), MASS::housing, weights = Freq, epsilon = 1e-12)
        list(coef = VGAM::coefvlm(fit, matrix.out = TRUE), p = fit@fitted.values, aic = VGAM::AICvlm(fit))
    """)
    assert_close(fit.coef.to_numpy(), expected["coef"].to_numpy().T.ravel(), 1e-7)
    assert_close(fit.predict(), expected["p"], 1e-7)
    assert (fit.loglik, fit.aic) == pytest.approx((-1741.624, expected["aic"]), abs=5e-4)
    assert fit.vcov.iloc[1, 8] == pytest.approx(fit.se.iloc[1] ** 2)


def test_complete_pooling_with_cloglog_is_polr(r):
    expected = r(
        f"fitted(MASS::polr({HOUSING}, MASS::housing, Freq, method = 'cloglog', control = list(reltol = 1e-15)))"
    )
    assert_close(housing(prior=FLAT, pooling="complete", link="cloglog").predict(), expected, 1e-6)


@pytest.mark.r
def test_a_fixed_scale_runs_from_complete_pooling_to_none():
    fits = [
        housing(prior=FLAT, pooling=scale) for scale in ("complete", 1e-7, 0.05, 0.3, 1e7, "none")
    ]
    assert_same_fit(fits[1], fits[0], 1e-7)
    assert_same_fit(fits[-2], fits[-1], OPTIMISER)
    assert np.all(np.diff([fit.loglik for fit in fits[1:-1]]) > 0)


@pytest.mark.parametrize("scale", [0.1, 0.6])
def test_a_fixed_scale_is_a_penalised_fit_in_mgcv(r, scale):
    expected = r(
        STACKED
        + """fit <- mgcv::gam(y ~ 0 + factor(stage) + x + own, binomial, s,
                              paraPen = list(own = list(diag(6), sp = 1 / scale^2)), control = list(epsilon = 1e-12))
        p <- predict(fit, type = "response", se.fit = TRUE)
        list(p = unname(c(p$fit))[1:600], se = unname(c(p$se.fit))[1:600], edf = sum(fit$edf))""",
        scale=scale,
    )
    fit = values(prior=FLAT, pooling=scale)
    first = fit.predict_interval().query("category == 'Too Little'")
    assert_close(first.estimate.to_numpy(), expected["p"], 1e-7)
    assert_close(first.std_error.to_numpy(), expected["se"], 1e-7)
    assert fit.glance().parameters.item() == pytest.approx(expected["edf"], abs=1e-6)


def test_learned_scales_maximise_the_laplace_marginal_likelihood(r):
    fit = values(prior=lt.Prior(intercept_scale=np.inf), pooling="common")
    expected = r(
        STACKED
        + """X <- cbind(s$stage == 1, s$stage == 2, x, x * (3 - 2 * s$stage) / sqrt(2))
        marginal <- function(log_scales) {
          scales <- exp(log_scales); precision <- diag(c(0, 0, rep(1 / scales[2:1]^2, each = 3))); b <- double(8)
          for (i in 1:25) {
            p <- plogis(drop(X %*% b)); H <- crossprod(X * sqrt(p * (1 - p))) + precision
            b <- b + drop(solve(H, crossprod(X, s$y - p) - precision %*% b))
          }
          sum(dbinom(s$y, 1, p, log = TRUE)) - drop(b %*% precision %*% b) / 2 - 3 * sum(log_scales) -
            c(determinant(H)$modulus) / 2 + sum(dgamma(scales, 2, scale = c(0.5, 2.5), log = TRUE))
        }
        exp(optim(c(-1, -1), marginal, control = list(fnscale = -1, reltol = 1e-12))$par)"""
    )
    # Our update holds the working weights still while it moves the scales.
    assert_close(fit.scales.estimate.to_numpy(), expected, rtol=0.01)


def test_a_scale_for_each_term_maximises_it_too(r):
    fit = values(prior=lt.Prior(intercept_scale=np.inf), pooling="partial")
    expected = r(
        STACKED
        + """X <- cbind(s$stage == 1, s$stage == 2, x, x * (3 - 2 * s$stage) / sqrt(2))
        marginal <- function(log_scales) {
          scales <- exp(log_scales); each <- scales[c(4, 4, 4, 1:3)]; precision <- diag(c(0, 0, 1 / each^2)); b <- double(8)
          for (i in 1:25) {
            p <- plogis(drop(X %*% b)); H <- crossprod(X * sqrt(p * (1 - p))) + precision
            b <- b + drop(solve(H, crossprod(X, s$y - p) - precision %*% b))
          }
          sum(dbinom(s$y, 1, p, log = TRUE)) - drop(b %*% precision %*% b) / 2 - sum(log(each)) -
            c(determinant(H)$modulus) / 2 + sum(dgamma(scales, 2, scale = c(0.5, 0.5, 0.5, 2.5), log = TRUE))
        }
        exp(optim(rep(-1, 4), marginal, method = "BFGS", control = list(fnscale = -1, reltol = 1e-13))$par)"""
    )
    assert_close(fit.scales.estimate.to_numpy(), expected, rtol=0.01)


@pytest.mark.r
def test_intervals_carry_the_doubt_about_the_scales():
    learned = housing(prior=FLAT, pooling="common")
    fixed = housing(prior=FLAT, pooling=learned.scales.estimate.item())
    assert_close(learned.coef, fixed.coef, OPTIMISER)
    assert (learned.se > fixed.se).all()
    assert not learned.predict(average=True).equals(fixed.predict(average=True))


@pytest.mark.r
def test_pooling_by_term():
    fit = housing(pooling={"Cont": "complete", "InflHigh": 0.1, "Type": "partial"})
    first, second = (fit.coef[stage] for stage in fit.tree.names)
    assert first.ContHigh == pytest.approx(second.ContHigh)
    assert fit.scales.term.tolist() == ["InflHigh", "Type", "shared slopes"]
    assert abs(first.InflMedium - second.InflMedium) > abs(first.InflHigh - second.InflHigh)


@pytest.mark.parametrize("pooling", ["partial", "complete"])
def test_shape_and_units_change_nothing(pooling):
    rows = data.toy(150).assign(n=np.arange(150) % 3 + 1)
    weighted = lt.nested("o ~ x + g", rows, weights="n", pooling=pooling)
    repeated = lt.nested(
        "o ~ g + x", data.expanded(rows).assign(x=lambda d: d.x * 1e5), pooling=pooling
    )
    columns = ["estimate", "std_error"]
    assert_close(
        repeated.predict_interval(rows.assign(x=rows.x * 1e5))[columns],
        weighted.predict_interval()[columns],
    )


def test_other_stages_identify_what_one_cannot():
    rows, chain = data.table_t((15, 12, 3), (10, 10, 0)), list("abc")
    assert np.isfinite(
        lt.nested("y ~ x", rows, tree=chain, prior=FLAT, pooling="complete").se
    ).all()
    with pytest.raises(
        lt.SeparationError, match="the pooled stages by maximum likelihood: 'x' separates"
    ):
        lt.nested("y ~ x", data.three_blocks(), prior=FLAT, pooling="complete")
    with pytest.raises(lt.CollinearityError, match="'x', 'twin' are collinear"):
        lt.nested("o ~ x + twin", data.toy().assign(twin=lambda d: d.x), prior=FLAT, pooling=1)
    assert np.isfinite(lt.nested("y ~ x", data.three_blocks(), pooling="partial").se).all()


def test_partial_pooling_estimates_similar_slopes_better():
    def squared_errors(seed):
        rng = np.random.default_rng(seed)
        x, slopes = rng.normal(size=(150, 4)), rng.normal(0, 0.7, 4) + rng.normal(0, 0.1, (3, 4))
        stops = np.column_stack([rng.random((150, 3)) < expit(x @ slopes.T - 0.5), np.ones(150)])
        frame = pd.DataFrame(x).add_prefix("x").assign(y=stops.argmax(axis=1))
        fits = (lt.nested("y ~ .", frame, pooling=p, engine="numpy") for p in ("partial", "none"))
        return [((fit.coef.to_numpy().reshape(3, 5)[:, 1:] - slopes) ** 2).mean() for fit in fits]

    pooled, separate = np.mean([squared_errors(seed) for seed in range(20)], axis=0)
    assert pooled < 0.6 * separate


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("o ~ x", {"tree": ["mid", "low", "high"]}, "does not follow the outcome's order"),
        ("g ~ x", {}, "the outcome has no order. Make it"),
        ("four ~ x", {"tree": [["a", "b"], ["c", "d"]]}, "not a chain"),
        ("y ~ x", {}, "only one stage"),
        ("o ~ 1", {}, "no slope is in more than one"),
        ("o ~ 0 + x", {}, "no intercept of its own"),
        ("o ~ x", {"link": {"mid vs high": "probit"}}, "links differ"),
        (
            "o ~ x",
            {"prior": {"mid vs high": lt.Prior(scale=1)}},
            "'x' cannot be pooled: its prior differs",
        ),
        (
            "o ~ x",
            {"pooling": {"z": 1}, "stage_formulas": {"mid vs high": "~ . + z"}},
            "only in stage 'mid vs high'",
        ),
        ("o ~ x", {"pooling": {"(Intercept)": 1}}, "neither a slope nor a term"),
        ("o ~ x", {"pooling": -1}, "pooling must be"),
        ("o ~ x", {"engine": "r"}, "lacks pooling"),
        (
            "four ~ x",
            {"tree": ["a", lt.Ordered("b", "c", "d")]},
            "an lt.Ordered stage has one slope",
        ),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(lt.SpecError, match=message):
        lt.nested(
            formula, data.toy().assign(four=list("abcd") * 15), **({"pooling": "partial"} | options)
        )
