"""The same call gives the same numbers as R."""

import numpy as np
import pytest

import logitree as lt
from tests.support import data
from tests.support.compare import OPTIMISER, assert_close

CALLS = [
    ("Prestige", "carData", "prestige ~ education * type + log(income)", "gaussian", {"scaled": "outcome"}, ""),
    ("Prestige", "carData", "prestige ~ education", "gaussian('log')", {"weights": "women", "scaled": "outcome"}, ", weights = women"),
    ("Mroz", "carData", "lfp ~ k5 + poly(age, 2) + wc + inc", "binomial", {}, ""),
    ("Mroz", "carData", "lfp ~ k5 + wc", "binomial('probit')", {}, ""),
    ("Mroz", "carData", "lfp ~ k5 + wc", "binomial('probit')", {"prior_scale": 2.5}, ", prior.scale = 2.5"),
    ("Mroz", "carData", "lfp ~ 0 + wc + scale(age)", "binomial('cauchit')", {}, ""),
    ("Mroz", "carData", "lfp ~ 1", "binomial('cloglog')", {}, ""),
    ("menarche", "MASS", "cbind(Menarche, Total - Menarche) ~ Age", "binomial", {}, ""),
    ("menarche", "MASS", "I(Menarche / Total) ~ Age", "quasibinomial", {"weights": "Total"}, ", weights = Total"),
    ("esoph", "datasets", "cbind(ncases, ncontrols) ~ ordered(agegp) + ordered(alcgp)", "binomial", {}, ""),
    ("quine", "MASS", "Days ~ Eth * Sex + Age", "poisson", {}, ""),
    ("quine", "MASS", "Days ~ Eth + Age", "poisson('sqrt')", {}, ""),
    ("quine", "MASS", "Days ~ Eth + Age", "quasipoisson", {}, ""),
    ("ships", "MASS", "incidents ~ type + offset(log(service + 1))", "poisson", {}, ""),
    ("trees", "datasets", "Volume ~ log(Girth) + log(Height)", "Gamma", {}, ""),
    ("trees", "datasets", "Volume ~ log(Girth) + log(Height)", "Gamma('log')", {}, ""),
    ("trees", "datasets", "I(Volume / 30) ~ log(Girth)", "inverse.gaussian('log')", {}, ""),
    ("trees", "datasets", "Volume ~ Girth", "quasi('log', 'mu^2')", {"variance": "mu^2"}, ""),
    (
        "Mroz", "carData", "lfp ~ k5 * wc + age", "binomial",
        {"prior_mean": [-1, 0, 0.5, 0], "prior_scale": [1, 2, 3, np.inf], "prior_df": [3, np.inf, 7, np.inf],
         "prior_mean_for_intercept": 1, "prior_scale_for_intercept": 0.5, "prior_df_for_intercept": 4},
        """, prior.mean = c(-1, 0, 0.5, 0), prior.scale = c(1, 2, 3, Inf), prior.df = c(3, Inf, 7, Inf),
           prior.mean.for.intercept = 1, prior.scale.for.intercept = 0.5, prior.df.for.intercept = 4""",
    ),
    ("Mroz", "carData", "lfp ~ age + inc", "binomial", {"scaled": False}, ", scaled = FALSE"),
    ("GSSvocab", "carData", "nativeBorn ~ gender + ageGroup", "binomial", {}, ""),
    ("GSSvocab", "carData", "vocab ~ gender + educGroup", "poisson", {}, ""),
]  # fmt: skip


@pytest.mark.parametrize(("name", "package", "formula", "family", "options", "in_r"), CALLS)
def test_bayesglm(r, engine, name, package, formula, family, options, in_r):
    frame = data.dataset(name, package)
    frame = frame[frame.women > 0] if "women" in in_r else frame
    call = f"arm::bayesglm({formula}, {family}, d{in_r})"
    expected = r(
        f"""fit <- {call}
        list(coef = coef(fit), se = sqrt(diag(vcov(fit))), mean = unname(fitted(fit)),
             nobs = nobs(fit), p = unname(coef(summary(fit))[, 4]), names = names(coef(fit)))""",
        d=frame,
    )
    family_name, *link = family.replace("(", "'").split("'")
    link = link[1] if link else None
    fit = lt.bayesglm(formula, frame, family=family_name, link=link, engine=engine, **options)
    assert fit.coef.index.tolist() == np.atleast_1d(expected["names"]).tolist()
    assert_close(fit.coef, expected["coef"])
    assert_close(fit.se, expected["se"])
    assert_close(fit.tidy().p_value.to_numpy(), expected["p"])
    assert_close(fit.predict(fit.data.dropna()).to_numpy(), expected["mean"])
    assert fit.nobs == expected["nobs"]


@pytest.mark.parametrize(
    ("name", "package", "formula", "family", "weights"),
    [
        ("trees", "datasets", "Volume ~ Girth", "gaussian", "Height"),
        ("trees", "datasets", "Volume ~ log(Girth)", "Gamma", "Height"),
        ("Prestige", "carData", "prestige ~ education", "inverse.gaussian", None),
        ("quine", "MASS", "Days ~ Eth", "poisson", None),
        ("menarche", "MASS", "cbind(Menarche, Total - Menarche) ~ Age", "binomial", None),
        ("menarche", "MASS", "I(Menarche / Total) ~ Age", "binomial", "Total"),
    ],
)
def test_flat_bayesglm_has_the_likelihood_and_intervals_of_glm(
    r, engine, name, package, formula, family, weights
):
    frame = data.dataset(name, package)
    flat = {"prior_scale": np.inf, "prior_scale_for_intercept": np.inf}
    fit = lt.bayesglm(formula, frame, family=family, weights=weights, engine=engine, **flat)
    expected = r(
        f"""fit <- glm({formula}, {family}, d, weights = {weights or "NULL"}, epsilon = 1e-14)
        list(loglik = c(logLik(fit)), aic = AIC(fit), bic = BIC(fit),
             se = unname(predict(fit, type = "response", se.fit = TRUE)$se.fit))""",
        d=frame,
    )
    assert_close(
        [fit.loglik, fit.aic, fit.bic], [expected[k] for k in ("loglik", "aic", "bic")], 1e-7
    )
    # The covariance lags one step behind the coefficients, in R as here.
    assert_close(fit.predict_interval().std_error.to_numpy(), expected["se"], rtol=1e-3)


ORDERED = """
list(coef = c(coef(fit), fit$zeta), vcov = vcov(fit), p = fitted(fit), aic = AIC(fit))
"""


@pytest.mark.parametrize("method", ["logistic", "probit", "loglog", "cloglog"])
def test_polr(r, method):
    fit = lt.polr("Sat ~ Infl + Type + Cont", data.housing(), weights="Freq", method=method)
    expected = r(
        """fit <- MASS::polr(Sat ~ Infl + Type + Cont, MASS::housing, Freq, method = method,
                             Hess = TRUE, start = c(rep(0, 6), -1, 1),
                             control = list(reltol = 1e-15))"""
        + ORDERED,
        method=method,
    )
    assert_close(fit.coef, expected["coef"], OPTIMISER)
    assert_close(fit.vcov, expected["vcov"], OPTIMISER)
    assert_close(fit.predict(), expected["p"], OPTIMISER)
    assert_close(fit.aic, expected["aic"], 1e-7)


def test_the_cauchit_is_the_maximum_of_its_whole_likelihood(r):
    """polr cuts off the Cauchy's tails, so its own answer depends on its starting values."""
    fit = lt.polr("Sat ~ Infl + Type + Cont", data.housing(), weights="Freq", method="cauchit")
    expected = r(
        """h <- MASS::housing; x <- model.matrix(~ Infl + Type + Cont, h)[, -1]; y <- as.integer(h$Sat)
        loss <- function(b) {
          cuts <- c(-Inf, b[7:8], Inf); eta <- drop(x %*% b[1:6])
          -sum(h$Freq * log(pcauchy(cuts[y + 1] - eta) - pcauchy(cuts[y] - eta)))
        }
        best <- optim(c(rep(0, 6), -1, 1), loss, method = "BFGS", hessian = TRUE,
                      control = list(reltol = 1e-16, fnscale = 1681, ndeps = rep(1e-4, 8)))
        list(coef = best$par, vcov = solve(best$hessian), loglik = -best$value)"""
    )
    assert_close(fit.coef.to_numpy(), expected["coef"], OPTIMISER)
    assert_close(fit.vcov.to_numpy(), expected["vcov"], OPTIMISER)
    assert_close(fit.loglik, expected["loglik"], 1e-7)


@pytest.mark.parametrize(
    ("options", "in_r"),
    [
        ({}, ""),
        ({"method": "probit"}, "method = 'probit',"),
        ({"method": "loglog"}, "method = 'cloglog',"),
        ({"prior_mean": [1, 0, 0], "prior_scale": 0.3, "prior_df": 5}, "prior.mean = c(1, 0, 0), prior.scale = 0.3, prior.df = 5,"),
        ({"prior_counts_for_bins": [1, 0, 4]}, "prior.counts.for.bins = c(1, 0, 4),"),
        ({"scaled": True}, "prior.scale = 2.5 / c(2 * sd(d$x), 1, 1),"),
    ],
)  # fmt: skip
def test_bayespolr(r, options, in_r):
    fit = lt.bayespolr("o ~ x + g", data.toy(), **{"scaled": False} | options)
    call = f"fit <- arm::bayespolr(o ~ x + g, d, {in_r} control = list(reltol = 1e-15))"
    expected = r(call + ORDERED, d=data.toy())
    assert_close(fit.coef, expected["coef"], OPTIMISER)
    assert_close(fit.vcov, expected["vcov"], OPTIMISER)
    assert_close(fit.predict(), expected["p"], OPTIMISER)


@pytest.mark.parametrize(
    ("name", "package", "formula", "weights"),
    [
        ("housing", "MASS", "Sat ~ Infl + Type + Cont", "Freq"),
        ("Womenlf", "carData", "partic ~ scale(hincome) + children", None),
        ("Womenlf", "carData", "partic ~ 0 + children", None),
        ("Mroz", "carData", "lfp ~ k5 + wc", None),
    ],
)
def test_multinom(r, name, package, formula, weights):
    frame = data.dataset(name, package)
    fit = lt.multinom(formula, frame, weights=weights)
    expected = r(
        f"""fit <- nnet::multinom({formula}, d, {weights or ""}, Hess = TRUE, reltol = 1e-15, maxit = 1000)
        list(coef = c(t(coef(fit))), vcov = unname(vcov(fit)), aic = AIC(fit),
             last = unname(fitted(fit)[, ncol(fitted(fit))]))""",
        d=frame,
    )
    assert_close(fit.coef.to_numpy(), expected["coef"], OPTIMISER)
    assert_close(fit.vcov.to_numpy(), expected["vcov"].to_numpy(), OPTIMISER)
    assert_close(fit.predict().iloc[:, -1].to_numpy(), expected["last"], OPTIMISER)
    assert_close(fit.aic, expected["aic"], 1e-7)
