"""The exported script, on the inputs that make plain R go wrong, and on tampered data."""

import subprocess

import numpy as np
import pytest

import logitree as lt
from tests.support import data, fits
from tests.support.stock_r import reference_runtime

pytestmark = pytest.mark.filterwarnings("ignore::logitree.LogitreeWarning")

ROWS = fits.rows().assign(
    w=lambda d: d.amount / 3, seconds=lambda d: 1.7e9 + 60 * d.x, gap=lambda d: d.z.mask(d.m == 3),
    rare=lambda d: d.g.mask((d.o == "low") & (d.m == 1), "only"),
)  # fmt: skip
CHAIN = [lt.Ordered("low", "mid", "high")]
HARD = {
    "fractional weights": lambda: lt.nested("o ~ ns(x, 3) + g + offset(z)", ROWS, weights="w", prior=lt.Prior(scale={"g": 1})),
    "huge weights": lambda: lt.nested("o ~ x + I(z - mean(z))", ROWS, weights=ROWS.m * 1e6, link="probit"),
    "far column, absent level": lambda: lt.nested("o ~ seconds + rare", ROWS),
    "dot, gaps and term order": lambda: lt.nested("o ~ g:m + . - n", ROWS[["o", "m", "gap", "g", "n"]]),
    "factors made in R": lambda: lt.nested("rating ~ ordered(m) + relevel(g, 'q') + I(o > 'low') + factor(y)", ROWS),
    "no intercept, number labels": lambda: lt.nested("m ~ 0 + x + o", ROWS, weights="w"),
    "large binomial weights": lambda: lt.bayesglm("y ~ x", ROWS, family="binomial", weights=ROWS.m * 1000),
    "small weights": lambda: lt.bayesglm("x ~ scale(gap) + g", ROWS, weights=ROWS.w / 900, offset="z"),
    "quasi": lambda: lt.bayesglm("n ~ x * g + z", ROWS, family="quasi", link="log", variance="mu"),
    "flat glm": lambda: lt.bayesglm("cbind(n, m) ~ x * g + z", ROWS, family="binomial", prior_scale=np.inf, prior_scale_for_intercept=np.inf),
    "robust counts": lambda: lt.bayesglm("cbind(n, m) ~ x", ROWS, family="binomial", link=lt.Robust()),
    "ordered cloglog": lambda: lt.nested("o ~ seconds + g + offset(z / 3)", ROWS, tree=CHAIN, link="cloglog", weights="w"),
    "ordered, no slopes": lambda: lt.nested("cbind(n, m, y) ~ 1", ROWS, tree=[lt.Ordered("y", "n", "m")]),
    "bayespolr priors": lambda: lt.bayespolr("o ~ x + g", ROWS, method="probit", prior_mean=[1, 0, 0], prior_df=4, prior_counts_for_bins=[1, 0, 2]),
    "polr cauchit": lambda: lt.polr("o ~ poly(z, 2) + x", ROWS, method="cauchit", weights="m"),
    "separated multinom": lambda: lt.multinom("type ~ .", data.dataset("fgl", "MASS")),
}  # fmt: skip


def run(script, **environment):
    runtime = reference_runtime()
    return subprocess.run(
        [runtime.rscript, script],
        env=runtime.environment | environment,
        capture_output=True,
        text=True,
        errors="replace",
    )


@pytest.mark.r
@pytest.mark.parametrize("case", HARD)
def test_verify_passes_where_plain_r_goes_wrong(case):
    report = lt.verify(HARD[case]())
    assert report.ok, report


@pytest.fixture(scope="module")
def women():
    return lt.nested(
        "partic ~ hincome + children", data.women(), tree=["not.work", ["parttime", "fulltime"]]
    )


@pytest.mark.r
def test_the_script_is_short_and_ordinary_and_runs_from_anywhere(women, tmp_path):
    script = women.to_r(tmp_path / "for a colleague")
    text = script.read_text()
    assert '.y %in% "not.work" ~ hincome + children' in text
    assert len(text.splitlines()) < 55
    done = run(script)
    assert done.returncode == 0
    assert done.stdout.splitlines()[-1].startswith("R and Python agree on coefficients")
    with pytest.raises(lt.FileError, match="already holds"):
        women.to_r(script.parent)
    assert women.to_r(script.parent, overwrite=True) == script


@pytest.mark.parametrize(
    "change", ["d <- d[-5, ]", "levels(d$children) <- rev(levels(d$children))", "levels(d$partic)[c(1, 3)] <- levels(d$partic)[c(3, 1)]",
               "d$children <- relevel(d$children, 'present')"],
)  # fmt: skip
def test_the_script_fails_on_changed_data(r, women, tmp_path, change):
    script = women.to_r(tmp_path)
    r(f"d <- readRDS(path); {change}; saveRDS(d, path); 0", path=str(tmp_path / "data.rds"))
    done = run(script)
    assert done.returncode != 0
    assert "R and Python differ" in done.stderr


@pytest.mark.r
@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.iloc[1:],
        lambda d: d.assign(children=d.children.map({"absent": "present", "present": "absent"})),
    ],
)
def test_verify_fails_on_a_dropped_row_or_a_swapped_level(women, change):
    report = lt.verify(women, data=change(data.women()))
    assert not report.ok
    assert "these data differ" in str(report)


@pytest.mark.r
def test_other_models_are_shown_and_never_fail():
    fit = lt.nested(
        "Sat ~ Infl + Type + Cont", data.housing(), weights="Freq", prior=lt.Prior.flat()
    )
    report = lt.verify(fit, rscript=reference_runtime().rscript)
    assert report.ok
    others = report.other_models.set_index("model")
    assert others.largest_probability_difference["nnet::multinom"] == pytest.approx(
        0.015, abs=0.001
    )
    assert others.loglik_minus_ours["MASS::polr"] == pytest.approx(
        -1739.575 - fit.loglik, abs=0.001
    )
    assert "Different models" in str(report)
    with pytest.raises(lt.RuntimeSetupError, match="no program 'nowhere'"):
        lt.verify(fit, rscript="nowhere")


@pytest.mark.r
def test_labels_and_names_stay_text_in_the_script(tmp_path):
    labels = ['"); file.create("ran"); ("', "a\nfile.create('ran')\n#", "=é`\\"]
    name = "x`\n\"é); file.create('ran') #"
    rows = data.toy().assign(
        o=lambda d: d.o.cat.rename_categories(labels),
        g=lambda d: d.g.map(dict(zip("pqr", labels, strict=True))),
    )
    rows = (
        rows[["o", "g", "x"]]
        .rename(columns={"x": name})
        .assign(**{labels[0]: np.arange(60) % 2 + 1})
    )
    done = run(lt.nested("o ~ .", rows, weights=labels[0]).to_r(tmp_path), LANG="C")
    assert done.returncode == 0, done.stderr
    assert not (tmp_path / "ran").exists()
