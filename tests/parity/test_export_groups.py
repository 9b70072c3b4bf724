"""The exported script on groups, nominal terms and inclusive values: right fits, and wrong ones."""

import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import logitree as lt
from tests.support import data, fits
from tests.support.stock_r import reference_runtime

pytestmark = [pytest.mark.r, pytest.mark.filterwarnings("ignore::logitree.LogitreeWarning")]

FLAT = lt.Prior.flat()
EVERYTHING = {"coefficients", "errors", "log-likelihood", "predictions", "group scales"}
NO_GROUPS = EVERYTHING - {"group scales"}
RECOMPUTED = {"log-likelihood", "predictions"}


def people():
    """Six rows each, with a large intercept and a slope of their own, within families."""
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(100), 6)
    x = rng.normal(size=600)
    intercepts, slopes, families = rng.normal(size=(3, 100))
    score = x + 2 * intercepts[person] + x * slopes[person] + families[person // 5]
    rating = np.digitize(score + rng.logistic(size=600), [-1, 1])
    return pd.DataFrame(
        {
            "person": person,
            "family": person // 5,
            "x": x,
            "o": rating,
            "n": rng.poisson(np.exp(score / 2)),
            "k": rng.integers(1, 4, 600),
            "w": rng.gamma(4, 0.25, 600),
            "offered": (rating == 2) | (rng.random(600) < 0.7),
        }
    )


PEOPLE = people()
ROWS = fits.rows()
CASES = {
    "clmm, a scale of zero": (EVERYTHING - {"errors"}, lambda: lt.polr("o ~ scale(x) + offset(x / 3) + (1 | family/person)", PEOPLE, weights="w", quadrature=1)),
    "clmm, cloglog": (EVERYTHING, lambda: lt.polr("o ~ x + (1 | person)", PEOPLE, method="cloglog", quadrature=1)),
    "clmm, slopes": (EVERYTHING, lambda: lt.polr("o ~ x + (x | person)", PEOPLE, quadrature=1)),
    "glmer and clmm": (EVERYTHING, lambda: lt.nested("pmin(n, 3) ~ x + (1 | person)", PEOPLE, tree=[0, lt.Ordered(1, 2, 3)], prior=FLAT)),
    "glmer, poisson": (EVERYTHING, lambda: lt.bayesglm("n ~ x + offset(log(k)) + (1 | person)", PEOPLE, family="poisson", prior=FLAT, quadrature=5)),
    "glmer, toenail": (EVERYTHING, lambda: lt.bayesglm("outcome ~ time + (1 | patientID)", data.dataset("toenail", "lme4"), family="binomial", prior=FLAT)),
    "clm": (NO_GROUPS, lambda: lt.nested("rating ~ ns(x, 2) + z * g + offset(z / 4)", ROWS, tree=["v", lt.Ordered("w", "x", "y", "z")], nominal="~ y", prior=FLAT, weights="amount")),
    "multinom": (NO_GROUPS, lambda: lt.nested("rating ~ x + g", ROWS, tree=[["y", "v"], [["z", "w"], "x"]], inclusive=1, prior=FLAT, weights="amount")),
    "cutpoints that meet": (RECOMPUTED, lambda: lt.polr("pmin(n, 4) ~ 1", ROWS.head(50), nominal="~ x * z")),
    "quadrature, loglog": (RECOMPUTED, lambda: lt.polr("o ~ x + (1 | person)", PEOPLE, method="loglog")),
    "quadrature, nested": (RECOMPUTED, lambda: lt.nested("o ~ x + (1 | family/person)", PEOPLE)),
    "three nodes": (RECOMPUTED, lambda: lt.bayesglm("cbind(n, k) ~ x + (1 | person)", PEOPLE, family="binomial", link="cloglog", quadrature=3)),
    "robit with offers": (RECOMPUTED, lambda: lt.nested("o ~ x + (1 | person)", PEOPLE, link=lt.Robit(4), quadrature=1, available={2: "offered"}, weights="w")),
    "shared factor": (RECOMPUTED, lambda: lt.nested("o ~ x + (ordered(k) | family)", PEOPLE, across_stages="shared")),
    "inclusive, pooled": (RECOMPUTED, lambda: lt.nested("o ~ x + g", ROWS, inclusive=0.4, prior=FLAT, pooling="complete", available={"high": "offered"})),
    "too many effects": ({"predictions"}, lambda: lt.nested("pmin(n, 3) ~ x + (x | person)", PEOPLE)),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_a_right_fit_passes_on_all_that_r_can_check(case):
    checked, fit = CASES[case]
    report = lt.verify(fit())
    assert report.ok, report
    assert set(report.table.dropna(subset="ok").quantity) == checked, report


@pytest.mark.parametrize(
    ("kind", "part"),
    [
        ("multilevel polr", "coefficient"),
        ("multilevel shared", "coefficient"),
        ("multilevel shared", "root"),
        ("multilevel multinom", "effect"),
        ("multilevel inclusive", "root"),
        ("inclusive", "coefficient"),
        ("inclusive one", "coefficient"),
        ("nominal", "coefficient"),
    ],
)
def test_a_fit_whose_estimate_has_moved_fails(kind, part):
    fit = fits.fitted(kind)
    place = {"coefficient": len(fit.coef) - 1, "root": len(fit.coef), "effect": -1}[part]
    params = fit.params.copy()
    params[place] += 1e-3
    assert not lt.verify(replace(fit, params=params)).ok


def test_a_wrong_total_log_likelihood_fails():
    fit = fits.fitted("multilevel shared")
    table = lt.verify(replace(fit, account=replace(fit.account, loglik=fit.loglik + 0.05))).table
    failed = table[~table.ok.fillna(True)]
    assert failed[["stage", "quantity"]].to_numpy().tolist() == [["all", "log-likelihood"]]


@pytest.mark.parametrize(
    ("factor", "verdict"), [(1.05, "not checked: errors"), (1.5, "differ in errors")]
)
def test_errors_unlike_clmms_never_pass(factor, verdict, tmp_path, r):
    fit = lt.polr("rating ~ temp + (1 | judge)", data.dataset("wine", "ordinal"), quadrature=1)
    script = fit.to_r(tmp_path)
    change = (
        "p <- readRDS(path); p$stages[[1]]$se <- p$stages[[1]]$se * factor; saveRDS(p, path); 0"
    )
    r(change, path=str(tmp_path / "python.rds"), factor=factor)
    runtime = reference_runtime()
    done = subprocess.run(
        [runtime.rscript, script], env=runtime.environment, capture_output=True, text=True
    )
    assert verdict in done.stdout + done.stderr
