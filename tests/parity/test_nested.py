"""Each stage is `arm::bayesglm` on its own rows, and probabilities are their products."""

import numpy as np
import pandas as pd
import pytest

import logitree as lt
from tests.support import data
from tests.support.compare import OPTIMISER, assert_close

STAGE = """
d <- na.omit(d[all.vars(as.formula(formula))])
outcome <- all.vars(as.formula(formula))[1]
rows <- d[d[[outcome]] %in% c(first, second), ]
rows[[outcome]] <- as.numeric(rows[[outcome]] %in% first)
fit <- arm::bayesglm(as.formula(formula), binomial(link), rows, maxit = 1000, keep.order = FALSE)
list(coef = coef(fit), se = sqrt(diag(vcov(fit))), loglik = -deviance(fit) / 2,
     p = unname(predict(fit, d, type = "response")))
"""
REAL = {
    "Womenlf": ("carData", "partic ~ hincome * children + region", ["not.work", ["parttime", "fulltime"]]),
    "Chile": ("carData", "vote ~ sex + age + education + log(income) + statusquo", [["Y", "N"], ["A", "U"]]),
    "BEPS": ("carData", "vote ~ age + gender + Blair + Hague + Europe * political.knowledge", None),
    "WVS": ("carData", "poverty ~ religion + degree + country + age + gender", None),
    "fgl": ("MASS", "type ~ RI + Na + Mg + Al + Si + K + Ca", None),
    "iris": ("datasets", "Species ~ Sepal.Length + Sepal.Width + Petal.Length + Petal.Width", None),
    "survey": ("MASS", "Exer ~ Sex + Pulse + I(Height / 100) + Smoke", "frequency"),
    "GSSvocab": ("carData", "educGroup ~ gender + nativeBorn + ageGroup", None),
}  # fmt: skip


def check_against_arm(r, fit, formula, frame, link="logit"):
    probabilities, loglik = dict.fromkeys(fit.tree.categories, 1.0), 0.0
    for stage in fit.tree.stages:
        first, second = ([str(label) for label in branch] for branch in stage.branches)
        expected = r(STAGE, d=frame, formula=formula, first=first, second=second, link=link)
        assert_close(fit.coef[stage.name], expected["coef"])
        assert_close(fit.se[stage.name], expected["se"])
        loglik += expected["loglik"]
        for branch, p in zip(stage.branches, (expected["p"], 1 - expected["p"]), strict=True):
            for label in branch:
                probabilities[label] = probabilities[label] * p
    assert_close(fit.predict(fit.data.dropna()), pd.DataFrame(probabilities))
    assert_close(fit.loglik, loglik, rtol=1e-12)


@pytest.mark.parametrize("name", REAL)
def test_real_data(r, engine, name):
    package, formula, tree = REAL[name]
    frame = data.dataset(name, package)
    fit = lt.nested(formula, frame, tree=tree, engine=engine)
    assert fit.engine == engine
    check_against_arm(r, fit, formula, frame)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
@pytest.mark.parametrize("frame", [data.three_blocks(), data.table_t((15, 12, 3), (10, 10, 0))])
def test_separated_data(r, engine, frame, link):
    check_against_arm(r, lt.nested("y ~ x", frame, link=link, engine=engine), "y ~ x", frame, link)


def test_weights_give_arm_on_the_repeated_rows(r, engine):
    formula = "Sat ~ Infl + Type + Cont"
    fit = lt.nested(formula, data.housing(), weights="Freq", engine=engine)
    for stage in fit.tree.stages:
        first, second = map(list, stage.branches)
        rows = data.expanded(data.housing(), "Freq")
        expected = r(STAGE, d=rows, formula=formula, first=first, second=second, link="logit")
        assert_close(fit.coef[stage.name], expected["coef"])
        assert_close(fit.se[stage.name], expected["se"])


def test_formulas_priors_and_links_by_stage(r, engine):
    fit = lt.nested(
        "partic ~ hincome",
        data.women(),
        tree=lt.Split("not.work", lt.Split("parttime", "fulltime", name="hours"), name="work"),
        stage_formulas={"hours": "~ . + children + offset(hincome / 50)"},
        prior={
            "hours": lt.Prior(mean={"children": 1}, scale={"hincome": 0.5}, df=7, intercept_scale=2)
        },
        link={"work": "probit"},
        engine=engine,
    )
    expected = r("""
        d <- carData::Womenlf
        list(work = coef(arm::bayesglm(partic == "not.work" ~ hincome, binomial("probit"), d)),
             hours = coef(arm::bayesglm.fit(
               model.matrix(~ hincome + children, w <- d[d$partic != "not.work", ]),
               as.numeric(w$partic == "parttime"), offset = w$hincome / 50, family = binomial(),
               prior.mean = c(0, 1), prior.scale = c(0.5, 2.5), prior.df = 7,
               prior.scale.for.intercept = 2)))
    """)
    assert_close(fit.coef["work"], expected["work"])
    assert_close(fit.coef["hours"], expected["hours"])


@pytest.mark.parametrize(("link", "method"), [("logit", "logistic"), ("probit", "probit")])
def test_an_ordered_stage_is_bayespolr_with_scaled_priors(r, link, method):
    frame = data.dataset("survey", "MASS").dropna()
    tree = ["Never", lt.Ordered("Occas", "Regul", "Heavy")]
    fit = lt.nested("Smoke ~ Sex + Pulse", frame, tree=tree, link=link)
    expected = r(
        """
        s <- d[d$Smoke != "Never", ]
        s$Smoke <- factor(s$Smoke, c("Occas", "Regul", "Heavy"))
        centre <- mean(s$Pulse); unit <- 2 * sd(s$Pulse)
        rescaled <- function(rows) transform(rows, Pulse = (Pulse - centre) / unit)
        fit <- arm::bayespolr(Smoke ~ Sex + Pulse, rescaled(s), method = method, control = list(reltol = 1e-15))
        first <- arm::bayesglm(Smoke == "Never" ~ Sex + Pulse, binomial(link), d)
        slopes <- coef(fit) / c(1, unit)
        list(coef = c(slopes, fit$zeta + centre * slopes[2]), se = sqrt(diag(vcov(fit)))[1:2] / c(1, unit),
             p = cbind(Never = fitted(first), (1 - fitted(first)) * predict(fit, rescaled(d), type = "probs")))
        """,
        d=frame,
        link=link,
        method=method,
    )
    assert_close(fit.coef["Occas < Regul < Heavy"], expected["coef"], OPTIMISER)
    assert_close(fit.se["Occas < Regul < Heavy"].iloc[:2], expected["se"], OPTIMISER)
    assert_close(fit.predict(), expected["p"], OPTIMISER)


def test_an_ordered_cloglog_stage_has_the_true_link_under_a_prior(r):
    vague = lt.Prior(scale=1e6, df=np.inf, intercept_scale=np.inf)
    tree = [lt.Ordered("Low", "Medium", "High")]
    fit = lt.nested(
        "Sat ~ Infl", data.housing(), weights="Freq", tree=tree, link="cloglog", prior=vague
    )
    expected = r("""
        fit <- MASS::polr(Sat ~ Infl, MASS::housing, Freq, method = "cloglog", Hess = TRUE,
                          control = list(reltol = 1e-15))
        list(coef = c(coef(fit), fit$zeta), se = sqrt(diag(vcov(fit))))
    """)
    assert fit.account.stages[0].method == "arm::bayespolr"
    assert_close(fit.coef.droplevel(0), expected["coef"], OPTIMISER)
    assert_close(fit.se.droplevel(0), expected["se"], OPTIMISER)
