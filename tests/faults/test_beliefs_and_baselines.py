"""Beliefs land where they are stated, baselines mean what they say, and no row is lost."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import logitree as lt
from tests.faults.kinds import FLAT, KINDS
from tests.support import data
from tests.support.compare import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::logitree.BeliefWarning")

LINKS = ["logit", "probit", "cloglog", "cauchit", lt.Robit(4), lt.Robust(0.1)]
BASELINE = {"a": "pa", "b": "pb", "c": "pc"}
# The beliefs below are far firmer than the data, which leaves them about this much room.
FIRM = 0.03


@pytest.mark.r
def test_a_belief_about_one_type_of_behaviour_is_about_that_type():
    at = pd.DataFrame({"Anger": [20, 20], "btype": "shout"})
    answers = data.dataset("VerbAgg", "lme4").sample(300, random_state=0)
    belief = lt.Belief(at, {"no": 0.3}, sd=0.005)
    fit = lt.nested("resp ~ Anger + (1 | btype)", answers, beliefs=[belief])
    assert fit.predict(at)["no"].mean() == pytest.approx(0.3, abs=FIRM)


def first_probability(fit, at, **options):
    return np.asarray(fit.predict(at, **options)).ravel()[0]


@pytest.mark.parametrize("strength", [{"sd": 0.005}, {"logit_sd": 0.02}, {"n": 5000}], ids=str)
@pytest.mark.parametrize("kind", ["nested", "binomial"])
def test_a_belief_that_names_a_group_moves_that_group_and_not_the_population(rows, kind, strength):
    at = {"x": 0.0, "g": int(rows.groupby("g").y.mean().idxmax())}
    belief = lt.Belief(at, 0.3 if kind == "binomial" else {"a": 0.3}, **strength)
    plain, fit = (KINDS[kind]("x + (1 | g)", rows, beliefs=each) for each in (None, [belief]))
    assert first_probability(plain, at) > 0.7
    assert first_probability(fit, at) == pytest.approx(0.3, abs=FIRM)
    before, after = (first_probability(each, at, groups="average") for each in (plain, fit))
    assert after == pytest.approx(before, abs=FIRM)


@pytest.mark.parametrize("strength", [{"sd": 0.005}, {"logit_sd": 0.02}, {"n": 5000}], ids=str)
@pytest.mark.parametrize("kind", ["nested", "binomial"])
def test_a_belief_that_names_no_group_is_about_the_population(rows, kind, strength):
    belief = lt.Belief({"x": 0.0}, 0.3 if kind == "binomial" else {"a": 0.3}, **strength)
    fit = KINDS[kind]("x + (1 | g)", rows, beliefs=[belief])
    found = first_probability(fit, {"x": 0.0, "g": 0}, groups="average")
    assert found == pytest.approx(0.3, abs=FIRM)


@pytest.mark.r
def test_the_error_of_a_believed_probability_is_at_most_a_half():
    mother = {"hincome": 15, "children": "present"}
    belief = lt.Belief(mother, {"fulltime": 0.15}, sd=0.05)
    fit = lt.nested("partic ~ hincome + children", data.women().head(80), beliefs=[belief])
    assert fit.prior_influence(mother).std_error.between(0, 0.5).all()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("nested", {}),
        ("nested", {"pooling": "partial"}),
        ("nested", {"link": "probit"}),
        ("binomial", {}),
    ],
)
def test_the_error_of_a_probability_under_the_prior_alone_is_at_most_a_half(rows, kind, options):
    table = KINDS[kind]("x", rows, **options).prior_influence({"x": [0.0, 3.0]})
    assert "prior" in set(table.source)
    assert table.std_error.between(0, 0.5).all()


@pytest.mark.parametrize("link", LINKS, ids=str)
def test_a_right_baseline_has_no_intercept_under_any_link(link):
    counts = pd.DataFrame({"a": [80, 30], "b": [5, 42], "c": [15, 28]})
    counts = counts.join(counts.add_prefix("p") / 100)
    binomial = lt.bayesglm(
        "cbind(a, b + c) ~ 1", counts, family="binomial", link=link, baseline="pa", prior=FLAT
    )
    tree = lt.nested(
        "cbind(a, b, c) ~ 1", counts, tree=list("abc"), link=link, baseline=BASELINE, prior=FLAT
    )
    assert_close([*binomial.coef, *tree.coef], 0, 1e-5)


def with_baseline(rows):
    first = 0.5 + 0.3 * np.tanh(rows.x)
    second = (1 - first) * (0.5 + 0.2 * np.tanh(rows.x + rows.w))
    return rows.assign(pa=first, pb=second, pc=1 - first - second)


@pytest.mark.parametrize("link", LINKS, ids=str)
def test_a_baseline_alone_is_a_model(rows, link):
    rows = with_baseline(rows)
    shares = rows[list(BASELINE.values())].to_numpy()
    fit = lt.nested("o ~ 0", rows, baseline=BASELINE, link=link)
    assert fit.coef.empty
    assert_close(fit.predict().to_numpy(), shares)
    assert_close(fit.loglik, np.log(shares[rows.index, rows.o.cat.codes]).sum())
    fit = lt.bayesglm("y ~ 0", rows, family="binomial", baseline="pa", link=link)
    assert_close(fit.predict().to_numpy(), shares[:, 0])


def test_an_offset_alone_is_a_model(rows):
    fit = lt.bayesglm("count ~ 0 + offset(x / 3)", rows, family="poisson")
    assert_close(fit.loglik, stats.poisson.logpmf(rows["count"], np.exp(rows.x / 3)).sum())


def test_compare_scores_a_baseline_alone(rows):
    rows = with_baseline(rows)
    fits = {right: lt.nested(f"o ~ {right}", rows, baseline=BASELINE) for right in ("0", "x")}
    table = lt.compare(fits, seed=0).query("metric == 'log_loss' and model == '0'")
    chosen = rows[list(BASELINE.values())].to_numpy()[rows.index, rows.o.cat.codes]
    assert_close(table.estimate.item(), -np.log(chosen).mean())


def slopes_on_the_baseline(fit):
    return fit.tidy().query("term not in ['(Intercept)', 'z']")


@pytest.mark.parametrize(
    ("kind", "baseline"), [("nested", BASELINE), ("binomial", "pa")], ids=["nested", "binomial"]
)
def test_the_slope_on_a_baseline_is_tested_against_one(rows, kind, baseline):
    rows = with_baseline(rows)
    fit = KINDS[kind]("z", rows, baseline=baseline, baseline_slope=True, prior=FLAT)
    slopes = slopes_on_the_baseline(fit)
    scores = ((slopes.estimate - 1) / slopes.std_error).to_numpy()
    assert_close(slopes.statistic.to_numpy(), scores)
    assert_close(slopes.p_value.to_numpy(), 2 * stats.norm.sf(np.abs(scores)))
    # The stages are independent, so their statistics add up.
    assert_close(fit.wald(slopes.term.unique().tolist()).statistic.item(), scores @ scores)
    by_wald, by_ratio = (
        fit.anova(test=test).query("stage == 'all' and term != 'z'").statistic.sum()
        for test in ("wald", "auto")
    )
    assert_close(by_wald, scores @ scores)
    trusted = KINDS[kind]("z", rows, baseline=baseline, prior=FLAT)
    assert_close(by_ratio, 2 * (fit.loglik - trusted.loglik), 1e-5)
    assert_close(fit.anova(trusted).statistic.item(), by_ratio, 1e-5)


@pytest.mark.parametrize(
    "options", [{}, {"baseline_slope": True}, {"pooling": "partial"}, {"link": "probit"}], ids=str
)
def test_a_gap_in_an_unavailable_options_baseline_drops_no_row(rows, options):
    rows = with_baseline(rows).assign(offered=(rows.o == "c") | (rows.z > 0))
    gaps = rows.assign(pc=rows.pc.where(rows.offered))
    fit, whole = (
        lt.nested("o ~ x", each, available={"c": "offered"}, baseline=BASELINE, **options)
        for each in (gaps, rows)
    )
    assert fit.nobs == len(rows)
    assert_close(fit.predict(gaps), whole.predict(rows), 1e-6)


@pytest.mark.parametrize("right", ["~ cost", "~ log(cost)", "~ offset(-cost / 4)"])
def test_a_gap_that_only_a_skipped_stage_needs_drops_no_row(right, engine):
    trips = pd.DataFrame(
        {
            "mode": ["bus", "walk", "car"] * 2 + ["bus", "walk"],
            "cost": [np.nan, np.nan, 1, 2, 3, 2.5, np.nan, np.nan],
        }
    ).assign(has_car=lambda d: d.cost.notna())
    options = {
        "tree": lt.Split("car", ["bus", "walk"], name="car"),
        "stage_formulas": {"car": right},
        "available": {"car": "has_car"},
        "engine": engine,
    }
    fit, filled = (
        lt.nested("mode ~ 1", each, **options) for each in (trips, trips.fillna({"cost": 9}))
    )
    assert fit.nobs == 8
    assert_close(fit.coef, filled.coef)
    assert_close(fit.predict(), filled.predict())
    assert_close(fit.predict(trips), filled.predict())
