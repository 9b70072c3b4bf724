"""Flat fits with groups, nominal terms or inclusive values, against their twins in stock R."""

from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import logitree as lt
from tests.support import data, fits
from tests.support.compare import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::logitree.LogitreeWarning")

# What is promised, in the units of each quantity.
TOLERANCE = 1e-3
FLAT = lt.Prior.flat()
WINE = "rating ~ temp + contact + (1 | judge)"
SOUP = "SURENESS ~ PROD + DAY + (1 | RESP)"
# clmm's routine for one intercept, which alone has quadrature, exchanges two links. Its general
# routine names them as clm and polr do.
CLMM = """
if (nodes > 1) link <- switch(link, cloglog = "loglog", loglog = "cloglog", link)
control <- ordinal::clmm.control(useMatrix = nodes == 1)
m <- ordinal::clmm(as.formula(formula), data = d, link = link, nAGQ = nodes, control = control)
list(coef = coef(m), se = sqrt(diag(vcov(m)))[names(coef(m))], loglik = m$logLik,
     sd = sapply(ordinal::VarCorr(m), attr, "stddev", USE.NAMES = FALSE), groups = as.list(names(m$ST)))
"""
CLM = """
m <- ordinal::clm(as.formula(formula), nominal = as.formula(nominal), data = d, link = link, gradTol = 1e-9)
coef <- setNames(coef(m), sub(".(Intercept)", "", names(coef(m)), fixed = TRUE))
list(coef = coef, se = setNames(sqrt(diag(vcov(m))), names(coef)), loglik = m$logLik)
"""
# With nodes, glmer's log-likelihood is measured from that of a perfect fit.
GLMER = """
control <- lme4::glmerControl("bobyqa", tolPwrss = 1e-12, optCtrl = list(rhoend = 1e-8))
m <- lme4::glmer(as.formula(formula), d, binomial, nAGQ = 25, control = control)
y <- lme4::getME(m, "y")
perfect <- sum(dbinom(round(y * weights(m)), weights(m), y, log = TRUE))
list(coef = lme4::fixef(m), se = sqrt(diag(as.matrix(vcov(m)))), loglik = c(logLik(m)) + perfect,
     sd = unname(m@theta), groups = as.list(names(m@cnms)))
"""


@cache
def rows(name):
    if name == "VerbAgg":
        return data.dataset(name, "lme4").iloc[lambda d: d.id.cat.codes.to_numpy() < 60]
    return data.dataset(name, "ordinal" if name in ("wine", "soup") else "lme4")


def assert_same(fit, twin):
    """`pytest -rP` shows the differences."""

    def by_term(values):
        return values.set_axis(values.index.get_level_values(-1))

    assert set(by_term(fit.coef).index) == set(twin["coef"].index)
    gaps = {
        "coefficients": by_term(fit.coef) - twin["coef"],
        "errors": by_term(fit.se) - twin["se"],
        "log-likelihood": fit.loglik - twin["loglik"],
    }
    if "sd" in twin:
        scales = fit.scales.set_index("group").estimate
        gaps["scales"] = scales[twin["groups"]].to_numpy() - np.asarray(twin["sd"])
    largest = pd.Series({name: np.abs(np.asarray(gap)).max() for name, gap in gaps.items()})
    print(largest.map("{:.1e}".format).to_dict())
    assert (largest < TOLERANCE).all(), largest


def method(link):
    return link.replace("logit", "logistic")


@pytest.mark.parametrize(
    ("name", "formula", "link", "nodes"),
    [
        *(("wine", WINE, link, nodes) for link in ("logit", "probit", "cloglog", "loglog") for nodes in (1, 10)),
        ("soup", SOUP, "logit", 1),
        ("soup", SOUP, "logit", 10),
        ("soup", "SURENESS ~ PROD + (1 | RESP) + (1 | RESP:PROD)", "probit", 1),
        ("VerbAgg", "resp ~ Anger + btype + (1 | id) + (1 | item)", "logit", 1),
    ],
)  # fmt: skip
def test_polr_with_groups_is_clmm(r, name, formula, link, nodes):
    fit = lt.polr(formula, rows(name), method=method(link), quadrature=nodes)
    twin = r(CLMM, d=rows(name), formula=formula, link=link, nodes=nodes)
    twin["groups"] = [group.replace("PROD:RESP", "RESP:PROD") for group in twin["groups"]]
    assert_same(fit, twin)


@pytest.mark.parametrize(("name", "formula"), [("wine", WINE), ("soup", SOUP)])
def test_the_default_quadrature_is_clmm_with_ten_nodes(r, name, formula):
    twin = r(CLMM, d=rows(name), formula=formula, link="logit", nodes=10)
    assert_same(lt.polr(formula, rows(name)), twin)


def test_a_flat_ordered_stage_is_clmm(r):
    wine = rows("wine")
    tree = [lt.Ordered(*wine.rating.cat.categories)]
    fit = lt.nested(WINE, wine, tree=tree, prior=FLAT, quadrature=1)
    assert_same(fit, r(CLMM, d=wine, formula=WINE, link="logit", nodes=1))


@pytest.mark.parametrize(
    ("name", "formula", "nominal", "link"),
    [
        *(("wine", "rating ~ temp", "~ contact", link) for link in ("logit", "probit", "cloglog", "loglog")),
        ("soup", "SURENESS ~ GENDER + AGEGROUP", "~ PROD + DAY", "logit"),
        ("VerbAgg", "resp ~ btype", "~ Anger + situ", "probit"),
    ],
)  # fmt: skip
def test_nominal_terms_are_clms(r, name, formula, nominal, link):
    fit = lt.polr(formula, rows(name), nominal=nominal, method=method(link))
    assert_same(fit, r(CLM, d=rows(name), formula=formula, nominal=nominal, link=link))


@pytest.mark.parametrize(
    ("name", "formula"),
    [("wine", "rating ~ temp + contact"), ("soup", "SURENESS ~ PROD + DAY + SOUPTYPE"), ("VerbAgg", "resp ~ Anger + btype + situ")],
)  # fmt: skip
def test_equal_slopes_is_nominal_test(r, name, formula):
    code = """
    m <- do.call(ordinal::clm, list(as.formula(formula), data = d))
    tests <- ordinal::nominal_test(m)[-1, ]
    lapply(list(statistic = tests$LRT, df = tests$Df, p_value = tests[["Pr(>Chi)"]]), setNames, rownames(tests))
    """
    expected = pd.DataFrame(r(code, d=rows(name), formula=formula))
    found = lt.polr(formula, rows(name)).equal_slopes().set_index("term")
    found = found.loc[expected.index, expected.columns]
    print((found - expected).abs().max().to_dict())
    assert expected.notna().all(axis=None)
    assert_close(found, expected, TOLERANCE)


GLMER_CASES = {
    "cbpp": "cbind(incidence, size - incidence) ~ period + (1 | herd)",
    "toenail": "outcome ~ treatment * time + (1 | patientID)",
}


@pytest.fixture(scope="module", params=GLMER_CASES)
def glmer(r, request):
    formula = GLMER_CASES[request.param]
    return formula, rows(request.param), r(GLMER, d=rows(request.param), formula=formula)


@pytest.mark.parametrize(
    "options",
    [{}, {"engine": "numpy"}, {"engine": "numpy", "quadrature": 25}],
    ids=["default", "numpy", "numpy with 25 nodes"],
)
def test_quadrature_is_glmers(glmer, options):
    formula, frame, twin = glmer
    assert_same(lt.bayesglm(formula, frame, family="binomial", prior=FLAT, **options), twin)


def trees(leaves):
    """Every way to split some leaves in two, again and again; the first stays on the left."""
    first, *others = leaves
    if not others:
        yield first
    for size in range(len(others)):
        for joining in combinations(others, size):
            for left in trees([first, *joining]):
                for right in trees([leaf for leaf in others if leaf not in joining]):
                    yield [left, right]


def mirrored(tree):
    return [mirrored(branch) for branch in tree[::-1]] if isinstance(tree, list) else tree


# multinom has no choice sets, but takes them as offsets that leave a category no chance.
MULTINOM = """
d$shift <- -200 * (1 - cbind(1, d$has_b, d$has_c, d$has_d))
m <- nnet::multinom(choice ~ x + g + offset(shift), d, reltol = 1e-16, maxit = 10000, trace = FALSE)
list(p = fitted(m), loglik = -m$deviance / 2)
"""


@pytest.mark.parametrize("offered", [1.0, 0.7], ids=["all offered", "choice sets"])
def test_an_inclusive_value_of_one_is_multinom_for_every_tree(r, offered):
    frame = fits.rows().assign(
        choice=lambda d: d.rating.astype(str).map(dict(zip("vwxyz", "abcdd", strict=True)))
    )
    rng = np.random.default_rng(0)
    available = {label: f"has_{label}" for label in "bcd"}
    for label, column in available.items():
        frame[column] = (frame.choice == label) | (rng.random(len(frame)) < offered)
    twin = r(MULTINOM, d=frame)
    every = list(trees("abcd"))
    assert len(every) == 15
    gaps = []
    for tree in [*every, *map(mirrored, every)]:
        fit = lt.nested("choice ~ x + g", frame, tree=tree, inclusive=1, prior=FLAT, available=available if offered < 1 else None)  # fmt: skip
        p = fit.predict()[list("abcd")].to_numpy()
        gaps.append([np.abs(p - twin["p"].to_numpy()).max(), abs(fit.loglik - twin["loglik"])])
    print(np.max(gaps, axis=0))
    assert np.max(gaps) < 1e-6
