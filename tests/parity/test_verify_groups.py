"""`verify` against multilevel and nominal models saved in R."""

import numpy as np
import pytest

import logitree as lt
from tests.support import data
from tests.support.reports import failed, row

pytestmark = pytest.mark.filterwarnings("ignore::logitree.LogitreeWarning")

FLAT = {"prior_scale": np.inf, "prior_scale_for_intercept": np.inf}
HOUSING = "Sat ~ Infl + Type + Cont"
# The fit that lmer makes with REML = FALSE.
ML = FLAT | {"reml": False}


def test_glmer(against):
    formula = "cbind(incidence, size - incidence) ~ period + (1 | herd)"
    fit = lt.bayesglm(
        formula, data.dataset("cbpp", "lme4"), family="binomial", quadrature=1, **FLAT
    )
    code = f"lme4::glmer({formula}, lme4::cbpp, binomial)"
    for control in ("", ", control = lme4::glmerControl(calc.derivs = FALSE)"):
        report = against(fit, code[:-1] + control + ")")
        assert report.ok, report
        assert report.complete
        assert row(report, "group scales").ok
    exact = against(fit, code[:-1] + ", control = lme4::glmerControl(tolPwrss = 1e-12))")
    assert row(exact, "errors").difference < 1e-3
    assert failed(against(fit, f"m <- {code}; m@theta <- m@theta * 1.02; m")) == {"group scales"}
    assert "nAGQ = 0" in against(fit, code.replace("binomial", "binomial, nAGQ = 0")).causes[0]
    report = against(fit, "glm(cbind(incidence, size - incidence) ~ period, binomial, lme4::cbpp)")
    assert report.causes[0].startswith("different group terms")


@pytest.mark.parametrize("groups", ["(Days | Subject)", "(Days || Subject)", "(1 | Subject)"])
def test_lmer(against, groups):
    formula = f"Reaction ~ Days + {groups}"
    rows = data.dataset("sleepstudy", "lme4").iloc[lambda d: np.arange(len(d)) % 7 > 0]
    fit = lt.bayesglm(formula, rows, **ML)
    report = against(fit, f"lme4::lmer({formula}, d, REML = FALSE)", d=rows)
    assert report.ok, report
    assert report.complete
    report = against(fit, f"lme4::lmer({formula}, d)", d=rows)
    assert "group scales" in failed(report)
    assert len(report.causes) == 1
    assert "REML" in report.causes[0]


def test_a_group_scale_of_zero_agrees(against):
    formula = "Yield ~ 1 + (1 | Batch)"
    fit = lt.bayesglm(formula, data.dataset("Dyestuff2", "lme4"), **ML)
    assert fit.scales.estimate[0] < 1e-6
    report = against(fit, f"lme4::lmer({formula}, lme4::Dyestuff2, REML = FALSE)")
    assert report.ok, report


def test_nothing_that_a_saved_model_holds_is_run(against, tmp_path):
    mark = tmp_path / "ran"
    formula = "Reaction ~ Days + (1 | Subject)"
    fit = lt.bayesglm(formula, data.dataset("sleepstudy", "lme4"), **ML)
    code = f"""
    m <- lme4::lmer({formula}, lme4::sleepstudy, REML = FALSE)
    touch <- eval(bquote(function(...) file.create(.(mark))), baseenv())
    for (part in list(m@pp, m@resp)) {{
      fields <- as.environment(part)
      for (name in ls(fields)) {{
        rm(list = name, envir = fields)
        makeActiveBinding(name, touch, fields)
      }}
    }}
    m@call <- bquote(file.create(.(mark)))
    m
    """
    assert against(fit, code, mark=str(mark)).ok
    code = f"m <- MASS::polr({HOUSING}, h, Freq); m$call <- bquote(file.create(.(mark))); m"
    assert against(lt.polr(HOUSING, data.housing(), weights="Freq"), code, mark=str(mark)).ok
    assert not mark.exists()


def test_laplace_against_the_default_is_named_and_both_remedies_work(against):
    formula = "cbind(incidence, size - incidence) ~ period + (1 | herd)"
    fit = lt.bayesglm(formula, data.dataset("cbpp", "lme4"), family="binomial", **FLAT)
    code = f"lme4::glmer({formula}, lme4::cbpp, binomial, nAGQ = 1)"
    report = against(fit, code)
    assert not report.ok
    assert report.causes == (
        "different approximation: adaptive quadrature here, and Laplace's in R. "
        "Use quadrature=1, or refit in R with nAGQ = 25.",
    )
    assert against(fit.update(quadrature=1), code).ok
    for engine in ("r", "numpy"):
        report = against(fit.update(engine=engine), code.replace("nAGQ = 1", "nAGQ = 25"))
        assert report.ok, report
        assert report.complete


def test_the_likelihood_of_a_poisson_glmer_with_nodes_is_checked(against):
    formula = "TICKS ~ YEAR + (1 | BROOD)"
    fit = lt.bayesglm(
        formula,
        data.dataset("grouseticks", "lme4"),
        family="poisson",
        quadrature=9,
        engine="numpy",
        **FLAT,
    )
    report = against(fit, f"lme4::glmer({formula}, lme4::grouseticks, poisson, nAGQ = 9)")
    assert report.ok, report
    assert row(report, "log-likelihood").ok


@pytest.mark.parametrize("across", ["correlated", "shared"])
def test_related_stages_are_named_and_the_remedy_works(against, across):
    rows = data.dataset("VerbAgg", "lme4").iloc[lambda d: d.id.cat.codes.to_numpy() < 60]
    fit = lt.nested(
        "resp ~ btype + (1 | id)",
        rows,
        tree=["no", "perhaps", "yes"],
        prior=lt.Prior.flat(),
        across_stages=across,
        quadrature=1,
        engine="numpy",
    )
    code = "lme4::glmer(resp == 'no' ~ btype + (1 | id), d, binomial)"
    report = against(fit, code, d=rows)
    assert not report.ok
    (cause,) = report.causes
    assert across in cause
    assert cause.endswith("Use across_stages='independent'.")
    assert against(fit.update(across_stages="independent"), code, d=rows).ok


@pytest.mark.parametrize(
    "groups", ["(1 | judge)", "(1 | judge) + (1 | bottle)", "(1 + contact | judge)"]
)
def test_clmm(against, groups):
    formula = f"rating ~ temp + {groups}"
    fit = lt.polr(formula, data.dataset("wine", "ordinal"), quadrature=1)
    code = f"ordinal::clmm({formula}, data = ordinal::wine)"
    report = against(fit, code)
    assert report.ok, report
    assert report.complete
    assert failed(against(fit, f"m <- {code}; m$ST[[1]] <- m$ST[[1]] * 1.05; m")) == {
        "group scales"
    }


def test_clmm_against_the_default(against):
    formula = "rating ~ temp + contact + (1 | judge)"
    fit = lt.polr(formula, data.dataset("wine", "ordinal"))
    code = f"ordinal::clmm({formula}, data = ordinal::wine, nAGQ = 1)"
    assert against(fit, code).causes == (
        "different approximation: adaptive quadrature here, and Laplace's in R. "
        "Use quadrature=1, or refit in R with nAGQ = 25.",
    )
    for nodes in (10, 25):
        report = against(fit, code.replace("nAGQ = 1", f"nAGQ = {nodes}"))
        assert report.ok, report
        assert report.complete


@pytest.mark.parametrize("signs", ["", ", sign.nominal = 'negative', sign.location = 'positive'"])
def test_clm_with_nominal_terms(against, signs):
    fit = lt.polr("Sat ~ Infl", data.housing(), weights="Freq", nominal="~ Type + Cont")
    code = f"ordinal::clm(Sat ~ Infl, nominal = ~ Type + Cont, data = h, weights = Freq{signs})"
    report = against(fit, code)
    assert report.ok, report
    assert report.complete
    assert (
        "different terms" in against(fit.update(formula=HOUSING, nominal="~ Type"), code).causes[0]
    )
    report = against(fit, f"h$Type <- relevel(h$Type, 'Atrium'); {code}")
    assert "different baseline level of Type" in report.causes[0]


def test_clmms_exchange_of_links_is_named_and_the_remedy_works(against):
    formula = "rating ~ temp + contact + (1 | judge)"
    fit = lt.polr(formula, data.dataset("wine", "ordinal"), method="cloglog", quadrature=1)
    code = f"ordinal::clmm({formula}, data = ordinal::wine, link = 'cloglog')"
    (cause,) = against(fit, code).causes
    assert "useMatrix = TRUE" in cause
    assert against(fit, code[:-1] + ", control = ordinal::clmm.control(useMatrix = TRUE))").ok
