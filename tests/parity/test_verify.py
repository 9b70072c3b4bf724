"""What `verify` claims to have checked, and its comparisons with models saved in R."""

import json
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import logitree as lt
from logitree.cli.use import verify_command
from tests.support import data, fits
from tests.support.reports import failed, row
from tests.support.stock_r import reference_runtime

pytestmark = pytest.mark.filterwarnings("ignore::logitree.LogitreeWarning")

FLAT = {"prior_scale": np.inf, "prior_scale_for_intercept": np.inf}
WORK = "arm::bayesglm(partic == 'not.work' ~ hincome + children, binomial, w)"
HOURS = "arm::bayesglm(partic == 'parttime' ~ children + hincome, binomial, w[w$partic != 'not.work', ])"
HOUSING = "Sat ~ Infl + Type + Cont"
PAIRS = "Sat ~ (Infl + Type + Cont)^2"
TREE = ["not.work", ["parttime", "fulltime"]]


@pytest.fixture(scope="module")
def women():
    return lt.nested("partic ~ hincome + children", data.women(), tree=TREE)


@pytest.fixture(scope="module")
def pairs():
    return lt.polr(PAIRS, data.housing(), weights="Freq")


# ---- What was and was not checked ----


@pytest.mark.r
def test_a_whole_check_names_what_it_checked(women):
    report = lt.verify(women)
    assert report.complete
    assert (
        report.heading
        == "R and Python agree on coefficients, errors, log-likelihood and predictions"
    )


@pytest.mark.r
@pytest.mark.parametrize(
    ("options", "heading"),
    [
        ({"formula": "o ~ x", "cluster": "m"}, "R and Python agree on coefficients, log-likelihood and predictions; not checked: errors"),
        ({"formula": "o ~ x + (1 | g)"}, "R and Python agree on log-likelihood and predictions; not checked: coefficients, errors and group scales"),
        ({"formula": "o ~ x", "stage_formulas": {"low vs mid+high": "~ . + (1 | g)"}},
         "R and Python agree on log-likelihood, predictions, coefficients (stage 'mid vs high') and errors (stage 'mid vs high'); "
         "not checked: coefficients (stage 'low vs mid+high'), errors (stage 'low vs mid+high') and group scales"),
    ],
)  # fmt: skip
def test_what_was_not_checked_is_never_ok(options, heading, tmp_path):
    fit = lt.nested(data=fits.rows(), tree=["low", "mid", "high"], **options)
    report = lt.verify(fit)
    assert report.ok
    assert not report.complete
    assert report.heading == heading
    assert report.table.ok.isna().equals(report.table.difference.isna())

    runtime = reference_runtime()
    script = subprocess.run(
        [runtime.rscript, fit.to_r(tmp_path)],
        env=runtime.environment,
        capture_output=True,
        text=True,
        check=True,
    )
    assert script.stdout.splitlines()[-1] == heading + "."

    fit.save(tmp_path / "m.fit", data=True)
    command = CliRunner().invoke(verify_command, [str(tmp_path / "m.fit"), "--format", "json"])
    document = json.loads(command.output)
    assert (document["ok"], document["complete"], document["heading"]) == (True, False, heading)
    assert [line["ok"] is None for line in document["table"]] == report.table.ok.isna().tolist()

    for text in (str(report), script.stdout):
        assert text.count(" yes") == report.table.ok.sum()


@pytest.mark.r
def test_an_ensemble_says_that_its_weights_were_not_checked():
    report = lt.verify(fits.fitted("ensemble"))
    assert report.ok
    assert "tree weights" in report.heading.partition("not checked: ")[2]


def test_a_check_of_nothing_is_not_ok(against, women):
    report = against(women, HOURS)
    nothing = replace(report, table=report.table[report.table.ok.isna()])
    assert not nothing.ok
    assert nothing.heading.startswith("R and Python were not compared; not checked: ")


# ---- Models saved in R ----


def test_stages_are_matched_by_label(against, women):
    one, both = against(women, HOURS), against(women, f"list({HOURS}, {WORK})")
    assert one.ok
    assert one.table.note.tolist()[-1] == "not checked: not in the file"
    assert not one.complete
    assert one.table.ok.isna().tolist()[-1]
    assert one.heading.endswith("not checked: stage 'not.work vs parttime+fulltime'")
    assert both.ok
    assert both.complete
    assert set(both.table.stage) == set(women.tree.names)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (
            "w)",
            "transform(w, children = relevel(children, 'present')))",
            "baseline level of children: 'absent' here, and 'present' in R",
        ),
        ("==", "!=", "flipped response"),
        ("w)", "w[-(1:3), ])", "different rows: 263 observations here, and 260 in R"),
        ("w)", "w, prior.scale = 1)", "different prior: the scale for hincome"),
        ("w)", "w, prior.df = 7)", "different prior: the df for hincome"),
        ("arm::bayesglm", "glm", "this fit has a prior and R has none"),
        ("binomial", "binomial('probit')", "different family or link"),
        ("+ children", "+ children + region", "different terms: only one side has 'regionBC'"),
        ("w)", "transform(w, children = ordered(children)))", "Write ordered(children)"),
        ("w)", "transform(w, hincome = rev(hincome)))", "some values in the data differ"),
    ],
)
def test_the_likely_cause_is_named(against, women, old, new, cause):
    report = against(women, WORK.replace(old, new))
    assert not report.ok
    assert len(report.causes) == 1
    assert cause in report.causes[0]


def test_glm_polr_and_multinom(against):
    flat = {"prior_scale": np.inf, "prior_scale_for_intercept": np.inf}
    glm = lt.bayesglm("Freq ~ Infl * Type", data.housing(), family="poisson", **flat)
    assert against(glm, "glm(Freq ~ Type * Infl, poisson, h)").ok
    polr, multinom = (
        model(HOUSING, data.housing(), weights="Freq") for model in (lt.polr, lt.multinom)
    )
    assert against(polr, f"MASS::polr({HOUSING}, h, Freq, Hess = TRUE)").ok
    assert "without Hess" in str(against(polr, f"MASS::polr({HOUSING}, h, Freq)"))
    assert against(multinom, f"nnet::multinom({HOUSING}, h, Freq, Hess = TRUE)").ok
    reverse = "h$Sat <- factor(h$Sat, rev(levels(h$Sat)));"
    assert (
        "flipped response" in against(polr, f"{reverse} MASS::polr({HOUSING}, h, Freq)").causes[0]
    )
    assert (
        "different baseline category"
        in against(multinom, f"{reverse} nnet::multinom({HOUSING}, h, Freq)").causes[0]
    )
    with pytest.raises(lt.SpecError, match=r"Its twin is lt\.polr"):
        against(multinom, f"MASS::polr({HOUSING}, h, Freq)")


def test_other_files_are_refused(against, women, tmp_path):
    with pytest.raises(lt.FileError, match=r"class 'data\.frame', not a bayesglm"):
        against(women, "w")
    pd.DataFrame().to_csv(tmp_path / "text.rds")
    with pytest.raises(lt.FileError, match=r"text\.rds"):
        lt.verify(women, against=tmp_path / "text.rds")


# ---- Loose convergence, or a different model ----


def test_polr_at_its_default_tolerance_agrees_and_is_called_loose(against, pairs):
    loose = against(pairs, f"MASS::polr({PAIRS}, h, Freq, Hess = TRUE)")
    assert loose.ok, loose
    assert loose.complete
    assert "R stopped short" in row(loose, "coefficients").note
    tight = against(
        pairs, f"MASS::polr({PAIRS}, h, Freq, Hess = TRUE, control = list(reltol = 1e-15))"
    )
    assert tight.ok
    assert row(tight, "coefficients").note == ""


@pytest.mark.parametrize("seed", range(5))
def test_the_tenth_example_of_bayespolr(against, seed):
    x = np.random.default_rng(seed).normal(size=55)
    rows = pd.DataFrame({"y": np.repeat(np.arange(1, 11), np.arange(1, 11)), "x": x - x.mean()})
    fit = lt.bayespolr(
        "y ~ x",
        rows,
        prior_scale=np.inf,
        prior_df=np.inf,
        prior_counts_for_bins=10000,
        scaled=False,
    )
    code = "arm::bayespolr(factor(y) ~ x, d, prior.scale = Inf, prior.df = Inf, prior.counts.for.bins = 10000)"
    report = against(fit, code, d=rows)
    assert report.ok, report
    assert report.complete
    other = against(fit, code.replace("10000", "9000"), d=rows)
    assert not other.ok
    assert "counts for bins" in other.causes[0]


@pytest.mark.parametrize(
    ("before", "after", "quantity"),
    [
        ("", "m$coefficients[1] <- m$coefficients[1] + 0.001", "coefficients"),
        ("h$Freq[1] <- h$Freq[1] - 1", "", "observations"),
        ("h$Freq[1:2] <- h$Freq[1:2] + c(-1, 1)", "", "log-likelihood"),
        ("h$Freq[1:2] <- h$Freq[1:2] + c(-0.01, 0.01)", "", "log-likelihood"),
    ],
)
def test_a_small_real_difference_is_not_taken_for_loose_convergence(
    against, pairs, before, after, quantity
):
    report = against(pairs, f"{before}\nm <- MASS::polr({PAIRS}, h, Freq, Hess = TRUE)\n{after}\nm")
    assert quantity in failed(report)
    assert "stopped short" not in str(report)
    assert report.heading.startswith("R and Python differ in ")


def test_a_fit_that_stopped_far_short_fails_and_says_why(against, pairs):
    report = against(pairs, f"MASS::polr({PAIRS}, h, Freq, control = list(reltol = 1e-5))")
    assert failed(report) == {"coefficients"}
    assert "R stopped short of the optimum of the same model" in report.causes[0]


@pytest.mark.parametrize("method", ["logistic", "probit"])
def test_bayespolr_fails_on_a_slightly_different_prior(against, method):
    fit = lt.bayespolr(HOUSING, data.housing(), weights="Freq", method=method, scaled=False)
    code = f"arm::bayespolr({HOUSING}, h, Freq, method = '{method}', prior.scale = 2.5)"
    report = against(fit, code)
    assert report.ok, report
    report = against(fit, code.replace("2.5", "2.6"))
    assert "prior" in failed(report)
    assert "different prior: the scale for InflMedium" in report.causes[0]


def test_scaling_that_arm_lacks_is_named(against):
    fit = lt.bayespolr("o ~ x", data.toy(), scaled=True)
    report = against(fit, "arm::bayespolr(o ~ x, d)", d=data.toy())
    assert not report.ok
    assert "scaled=False" in report.causes[0]


def test_sandwich_errors_are_not_compared_with_a_models(against):
    fit = lt.bayesglm("y ~ x + z + g", fits.rows(), family="binomial", cluster="m", **FLAT)
    report = against(fit, "glm(y ~ x + z + g, binomial, d)", d=fits.rows())
    assert report.ok, report
    assert report.heading.endswith("not checked: errors")


def test_separation_is_named(against):
    glass = data.dataset("fgl", "MASS")
    report = against(
        lt.multinom("type ~ .", glass), "nnet::multinom(type ~ ., MASS::fgl, maxit = 2000)"
    )
    assert not report.ok
    assert "the data do not determine the estimates" in report.causes[0]


# ---- Names ----


def test_the_advice_to_write_ordered_works(against):
    code = "h$Infl <- ordered(h$Infl); MASS::polr(Sat ~ Infl * Cont, h, Freq, Hess = TRUE)"
    report = against(lt.polr("Sat ~ Infl * Cont", data.housing(), weights="Freq"), code)
    assert "Write ordered(Infl)" in report.causes[0]
    advised = lt.polr("Sat ~ ordered(Infl) * Cont", data.housing(), weights="Freq")
    assert against(advised, code).ok
    report = against(advised, "MASS::polr(Sat ~ Infl * Cont, h, Freq)")
    assert report.causes == (
        "different contrasts for Infl: contr.poly here, and contr.treatment in R. "
        "Use contrasts={'Infl': 'contr.treatment'}.",
    )


def test_a_factor_may_be_made_in_either_formula(against):
    fit = lt.polr("Sat ~ relevel(Infl, 'High') + Cont", data.housing(), weights="Freq")
    assert against(
        fit, "h$Infl <- relevel(h$Infl, 'High'); MASS::polr(Sat ~ Infl + factor(Cont), h, Freq)"
    ).ok


# ---- Other classes ----


@pytest.mark.parametrize("weights", [None, "speed"])
def test_lm(against, weights):
    cars = data.dataset("cars", "datasets")
    code = f"lm(dist ~ speed, cars, weights = {weights or 'NULL'})"
    report = against(lt.bayesglm("dist ~ speed", cars, weights=weights, **FLAT), code)
    assert report.ok, report
    assert report.complete
    report = against(lt.bayesglm("dist ~ speed", cars, weights=weights), code)
    assert report.causes == ("different prior: this fit has a prior and R has none.",)


@pytest.mark.parametrize(
    ("formula", "family", "link"),
    [("cbind(n, m) ~ x", "binomial", "cloglog"), ("amount ~ x", "Gamma", "log"), ("n ~ x", "poisson", "sqrt"), ("n ~ x", "quasipoisson", "log"), ("z ~ x", "gaussian", "identity")],
)  # fmt: skip
def test_each_familys_likelihood_is_checked(against, formula, family, link):
    for function, options in (("glm", FLAT), ("arm::bayesglm", {"scaled": False})):
        fit = lt.bayesglm(formula, fits.rows(), family=family, link=link, **options)
        unscaled = ", scaled = FALSE" if "scaled" in options else ""
        report = against(
            fit, f"{function}({formula}, {family}('{link}'), d{unscaled})", d=fits.rows()
        )
        assert report.ok, report
        assert report.complete == (family != "quasipoisson")


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "loglog"])
def test_clm(against, link):
    fit = lt.polr(HOUSING, data.housing(), weights="Freq", method=link.replace("logit", "logistic"))
    code = f"ordinal::clm({HOUSING}, data = h, weights = Freq, link = '{link}')"
    report = against(fit, code)
    assert report.ok, report
    assert report.complete
    assert (
        "different terms"
        in against(fit, code.replace("data =", "scale = ~ Cont, data =")).causes[0]
    )


# An object laid out as ?nestedLogit describes it. Each glm models its dichotomy's second side.
NESTED_LOGIT = """
dichotomies <- list(work = list('not.work', c('fulltime', 'parttime')), full = list('fulltime', 'parttime'))
models <- lapply(dichotomies, function(sides) {
  w$side <- ifelse(w$partic %in% unlist(sides), w$partic %in% sides[[2]], NA)
  glm(side ~ hincome + children, binomial, w)
})
structure(
  list(models = models, formula = partic ~ hincome + children, data = w, data.name = quote(w),
       dichotomies = structure(dichotomies, class = 'dichotomies'), subset = 'NULL'),
  class = 'nestedLogit'
)
"""


def test_nested_logit_is_matched_by_its_dichotomies(against, women):
    def flat(tree):
        return lt.nested(
            "partic ~ hincome + children", data.women(), tree=tree, prior=lt.Prior.flat()
        )

    for tree in (TREE, [["fulltime", "parttime"], "not.work"]):
        report = against(flat(tree), NESTED_LOGIT)
        assert report.ok, report
        assert report.complete
    assert "this fit has a prior and R has none" in against(women, NESTED_LOGIT).causes[0]
    report = against(flat(["fulltime", "parttime", "not.work"]), NESTED_LOGIT)
    assert not report.ok
    assert report.causes[0].startswith("different tree: R splits 'not.work' from ")
