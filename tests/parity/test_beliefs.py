"""Priors on predicted probabilities: closed forms, R's optim, elicited priors and baselines."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import logitree as lt
from tests.support import data
from tests.support.compare import OPTIMISER, assert_close, assert_same_fit

pytestmark = pytest.mark.filterwarnings("ignore::logitree.BeliefWarning")

FLAT = lt.Prior.flat()
WOMEN, TREE = "partic ~ hincome + children", ["not.work", "parttime", "fulltime"]
HER = {"hincome": 15, "children": "present"}
OTHER = {"hincome": 30, "children": "absent"}


def women(*beliefs, **options):
    return lt.nested(WOMEN, data.women(), tree=TREE, beliefs=list(beliefs), **options)


def test_intercept_only_closed_forms(engine):
    rows = data.table_t()  # 15 a, 11 b and 14 c.
    whole = lt.Belief({}, {"a": 0.5, "b": 0.3, "c": 0.2}, n=10)
    fit = lt.nested("y ~ 1", rows, prior=FLAT, beliefs=[whole], engine=engine)
    assert_close(fit.predict().iloc[0].to_numpy(), np.array([20, 14, 16]) / 50)
    assert (fit.nobs, fit.engine) == (40, engine)
    assert fit.loglik == pytest.approx(np.log(np.array([20, 14, 16]) / 50) @ [15, 11, 14])
    yes = rows.assign(y=rows.y == "a")
    fit = lt.bayesglm(
        "y ~ 1",
        yes,
        family="binomial",
        prior=FLAT,
        beliefs=[lt.Belief({}, 0.5, n=10)],
        engine=engine,
    )
    assert fit.predict().iloc[0] == pytest.approx(20 / 50)
    assert fit.se.item() == pytest.approx((50 * 0.4 * 0.6) ** -0.5, abs=1e-5)


def test_the_beta_form_for_a_category_two_stages_deep():
    fit = lt.nested(
        "y ~ 1",
        data.table_t(),
        tree=list("abc"),
        prior=FLAT,
        beliefs=[lt.Belief({}, {"c": 0.2}, n=10)],
    )
    assert_close(fit.predict().iloc[0].to_numpy(), [0.68 * 15 / 26, 0.68 * 11 / 26, 0.32])
    assert abs(fit.vcov.iloc[0, 1]) > 1e-3


def test_pseudo_data_are_rows_added_by_hand_in_r(r, engine):
    fit = women(
        lt.Belief(HER, {"not.work": 0.5, "parttime": 0.3, "fulltime": 0.2}, n=20),
        prior=FLAT,
        engine=engine,
    )
    expected = r("""
        d <- rbind(transform(carData::Womenlf[1:3], w = 1),
                   data.frame(partic = c("not.work", "parttime", "fulltime"), hincome = 15, children = "present", w = c(10, 6, 4)))
        fits <- list(glm(partic == "not.work" ~ hincome + children, binomial, d, w, mustart = (partic == "not.work") / 2 + 0.25),
                     glm(partic == "parttime" ~ hincome + children, binomial, d, w, partic != "not.work", mustart = (partic == "parttime") / 2 + 0.25))
        list(coef = unname(unlist(lapply(fits, coef))), se = unname(unlist(lapply(fits, function(f) sqrt(diag(vcov(f)))))))
    """)
    assert_close(fit.coef.to_numpy(), expected["coef"])
    assert_close(fit.se.to_numpy(), expected["se"])


@pytest.mark.r
def test_beliefs_do_not_move_the_scaling_of_the_priors(engine):
    far = lt.Belief(
        {"hincome": 120, "children": "absent"}, {"not.work": 0.9, "parttime": 0.05}, n=1e-12
    )
    assert_same_fit(women(far, engine=engine), women())


@pytest.mark.parametrize(
    ("spread", "term"),
    [({"sd": 0.02}, "dnorm(p, 0.2, 0.02, log = TRUE)"), ({"logit_sd": 0.1}, "dnorm(qlogis(p), qlogis(0.2), 0.1, log = TRUE)"),
     ({"n": 150}, "150 * (0.2 * log(p) + 0.8 * log(1 - p))")],
)  # fmt: skip
@pytest.mark.parametrize("at", [HER, pd.DataFrame([HER, OTHER])], ids=["point", "average"])
def test_a_category_two_stages_deep_matches_optim(r, spread, term, at):
    prior = lt.Prior(scale=2, df=np.inf, intercept_scale=5, intercept_df=np.inf, scaled=False)
    fit = women(lt.Belief(at, {"fulltime": 0.2}, **spread), prior=prior)
    expected = r(
        f"""d <- carData::Womenlf; x <- cbind(1, d$hincome, d$children == "present"); works <- d$partic != "not.work"
        at <- rbind(c(1, 15, 1), c(1, 30, 0))[seq_len(rows), , drop = FALSE]
        posterior <- function(b) {{
          p <- mean(plogis(-at %*% b[1:3]) * plogis(-at %*% b[4:6]))
          sum(dbinom(!works, 1, plogis(x %*% b[1:3]), log = TRUE)) +
            sum(dbinom(d$partic[works] == "parttime", 1, plogis(x[works, ] %*% b[4:6]), log = TRUE)) +
            sum(dnorm(b, 0, c(5, 2, 2), log = TRUE)) + {term}
        }}
        control <- list(fnscale = -1, reltol = 1e-16, parscale = rep(c(1, 0.05, 1), 2), ndeps = rep(1e-5, 6), maxit = 5000)
        b <- double(6)
        for (i in 1:3) b <- optim(b, posterior, method = "BFGS", control = control)$par
        b""",
        rows=1 if isinstance(at, dict) else 2,
    )
    assert_close(fit.coef.to_numpy(), expected, OPTIMISER)


@pytest.mark.r
@pytest.mark.parametrize(
    ("formula", "options"),
    [(WOMEN, {}), (WOMEN, {"pooling": "partial"}), (WOMEN, {"link": "cloglog"}), (WOMEN + " + (1 | region)", {}),
     (WOMEN + " + (1 | region)", {"pooling": "complete"})],
)  # fmt: skip
def test_a_tight_belief_pins_and_a_vague_one_changes_nothing(formula, options):
    groups = "average" if "|" in formula else "fitted"

    def fitted(**spread):
        beliefs = [lt.Belief(HER, {"fulltime": 0.3}, **spread)] if spread else None
        fit = lt.nested(formula, data.women(), tree=TREE, beliefs=beliefs, **options)
        return fit.predict_interval(HER, groups=groups).set_index("category")

    for tight in ({"sd": 1e-4}, {"logit_sd": 5e-4}, {"n": 2e7}):
        pinned = fitted(**tight).loc["fulltime"]
        assert (pinned.estimate, pinned.std_error) == pytest.approx((0.3, 1e-4), abs=1e-5)
    for vague in ({"logit_sd": 1e4}, {"n": 1e-8}):
        assert_close(fitted(**vague).iloc[:, 1:], fitted().iloc[:, 1:], 1e-4)


@pytest.mark.r
def test_the_summary_lists_beliefs_and_flags_one_that_the_data_contradict():
    with pytest.warns(
        lt.BeliefWarning,
        match="contradict the belief that fulltime has probability 0.6 at hincome = 15",
    ) as caught:
        fit = women(
            lt.Belief(HER, {"fulltime": 0.6}, sd=0.05), lt.Belief(OTHER, {"not.work": 0.5}, n=10)
        )
    assert len(caught) == len(fit.notes) == 1
    assert "hincome = 30, children = absent" in str(fit.summary())


def test_a_belief_can_determine_what_a_flat_fit_cannot(engine):
    rows = data.table_t((15, 12, 3), (10, 10, 0))
    belief = lt.Belief({"x": 1}, {"a": 0.4, "b": 0.4, "c": 0.2}, n=5)
    fit = lt.nested("y ~ x", rows, prior=FLAT, beliefs=[belief], engine=engine)
    assert fit.predict({"x": 1}).c.item() == pytest.approx(1 / 25)


@pytest.mark.r
def test_the_rows_of_a_belief_are_saved_only_with_the_data(tmp_path):
    fit = women(lt.Belief(data.women().assign(secret="hush"), {"fulltime": 0.3}, sd=0.05))
    fit.save(tmp_path / "with", data=True)
    fit.save(tmp_path / "without")
    assert b"hush" not in (tmp_path / "with").read_bytes()
    assert lt.load(tmp_path / "without").spec.beliefs[0].at is None
    assert_close(
        lt.load(tmp_path / "with").prior_influence(HER).estimate,
        fit.prior_influence(HER).estimate,
        1e-12,
    )


@pytest.mark.r
def test_prior_influence_shows_the_three_side_by_side():
    fit = women(lt.Belief(HER, {"fulltime": 0.2}, sd=0.03))
    table = fit.prior_influence(HER).set_index(["category", "source"]).loc["fulltime"]
    assert table.index.tolist() == ["prior", "data", "both"]
    assert (table.estimate["prior"], table.std_error["prior"]) == pytest.approx(
        (0.2, 0.03), abs=1e-3
    )
    assert (table.estimate["data"], table.std_error["data"]) == pytest.approx(
        (0.092343, 0.022756), abs=1e-5
    )
    assert table.estimate["both"] == fit.predict(HER).fulltime.item()
    with pytest.warns(lt.IdentificationWarning, match="data alone give no estimate"):
        assert (
            lt.nested("y ~ x", data.three_blocks()).prior_influence({"x": 1}).estimate.isna().sum()
            == 3
        )
    grouped = lt.nested(WOMEN + " + (1 | region)", data.women(), tree=TREE, pooling="partial")
    assert grouped.prior_influence(HER, groups="average").estimate.between(0, 1).all()


ELICITED = {
    "one": [lt.Belief(HER, {"fulltime": 0.3}, sd=0.05)],
    "several": [lt.Belief(HER, {"fulltime": 0.1}, sd=0.03), lt.Belief(HER, {"not.work": 0.7}, logit_sd=0.3),
                lt.Belief(OTHER, {("parttime", "fulltime"): 0.6}, n=15)],
    "distribution": [lt.Belief(HER, {"not.work": 0.6, "parttime": 0.25, "fulltime": 0.15}, n=40)],
    "average": [lt.Belief(pd.DataFrame([HER, OTHER, HER | {"hincome": 5}]), {"parttime": 0.2}, sd=0.06)],
}  # fmt: skip


@pytest.mark.r
@pytest.mark.parametrize("link", ["logit", "probit"])
@pytest.mark.parametrize("case", ELICITED)
def test_an_elicited_prior_meets_its_beliefs_in_fresh_draws(case, link):
    predictors, options = data.women().drop(columns="partic"), {"tree": TREE, "link": link}
    elicited = lt.elicit(WOMEN, predictors, ELICITED[case], seed=0, **options)
    assert_close(elicited.table.achieved_mean, elicited.table.asked_mean, 0.01)
    for belief in ELICITED[case]:
        draws = lt.prior_predict(
            WOMEN, predictors, belief.at, prior=elicited.prior, draws=40_000, seed=1, **options
        )
        for categories, p in belief.statements:
            implied = draws[list(categories)].sum(axis=1).groupby("draw").mean()
            assert implied.mean() == pytest.approx(p, abs=0.01)
            spread = belief.sd or belief.logit_sd or np.sqrt(p * (1 - p) / (belief.n + 1))
            assert (logit(implied) if belief.logit_sd else implied).std() == pytest.approx(
                spread, rel=0.1
            )
    in_r, in_numpy = (
        lt.nested(WOMEN, data.women(), prior=elicited.prior, engine=e, **options)
        for e in ("r", "numpy")
    )
    assert_same_fit(in_r, in_numpy)


@pytest.mark.r
def test_what_beliefs_leave_free_keeps_the_default_and_the_fit_follows_the_prior():
    belief = lt.Belief(HER, {"not.work": 0.4}, sd=0.001)
    prior = lt.elicit(WOMEN, data.women(), [belief], tree=TREE, seed=0).prior
    first, second = prior.values()
    assert second == lt.Prior()
    assert (first.df, first.scale["childrenpresent"]) == ({"hincome": 1, "childrenpresent": 1}, 2.5)
    fit = women(prior=prior)
    assert fit.predict(HER)["not.work"].item() == pytest.approx(0.4, abs=0.002)
    assert lt.verify(fit).ok


def test_eliciting_for_bayesglm():
    prior = lt.elicit("y ~ x", data.toy(), [lt.Belief({"x": 2}, 0.3, sd=0.001)], seed=0).prior
    assert lt.bayesglm("y ~ x", data.toy(), family="binomial", prior=prior).predict(
        {"x": 2}
    ).item() == pytest.approx(0.3, abs=0.002)


def test_prior_predict_has_the_default_priors_quartiles():
    at_means = {"x": data.toy().x.mean()}
    draws = lt.prior_predict("y ~ x", data.toy(), at_means, draws=40_000, seed=0)
    assert_close(logit(draws.y.quantile([0.25, 0.75])), [-10, 10], 0.4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lt.Belief(HER, {"fulltime": 0}, sd=0.1), "strictly between 0 and 1"),
        (lambda: lt.Belief(HER, {"fulltime": 0.6, "parttime": 0.5}, n=1), "more than one"),
        (
            lambda: lt.Belief(HER, {"fulltime": 0.1}, sd=0.4),
            "no probability with mean 0.1 has an sd of 0.4",
        ),
        (lambda: lt.Belief(HER, {"fulltime": 0.1}), "exactly one of sd, logit_sd and n, not 0"),
        (lambda: lt.Belief(HER, {"fulltime": 0.1}, sd=0.1, n=3), "not 2"),
        (
            lambda: women(lt.Belief({"hincome": 1}, {"fulltime": 0.1}, n=3)),
            "{'hincome': 1}.*no value for 'children'",
        ),
        (lambda: women(lt.Belief(HER | {"age": 1}, {"fulltime": 0.1}, n=3)), "leave out 'age'"),
        (
            lambda: women(lt.Belief(HER, {"full": 0.1}, n=3)),
            "no category 'full'. Did you mean 'fulltime'",
        ),
        (lambda: women(lt.Belief(HER, 0.1, n=3)), "say which category"),
        (
            lambda: women(lt.Belief(HER, {"fulltime": 0.5, "parttime": 0.5}, n=3)),
            "leaves no probability",
        ),
        (
            lambda: women(
                ELICITED["one"][0], lt.Belief(HER | {"children": "no"}, {"fulltime": 0.1}, n=3)
            ),
            "'no'}.*not fitted on",
        ),
        (lambda: women(*ELICITED["one"], engine="r"), "lacks beliefs"),
        (
            lambda: lt.bayesglm("x ~ z", data.toy(), beliefs=[lt.Belief({"z": 0}, 0.5, n=1)]),
            "family='binomial'",
        ),
        (lambda: lt.elicit(WOMEN, data.women(), ELICITED["one"]), "Give tree="),
        (lambda: lt.prior_predict("y ~ x", data.toy(), prior=FLAT), "flat prior"),
        (
            lambda: lt.elicit(
                "y ~ x",
                data.toy(),
                [lt.Belief({"x": x}, p, sd=0.02) for x, p in enumerate([0.2, 0.8, 0.2])],
                seed=0,
            ),
            r"cannot all be met.*The furthest is Belief\({'x': 1}",
        ),
    ],
)
@pytest.mark.r
def test_refusals(make, message):
    with pytest.raises(lt.SpecError, match=message):
        make()


def crowd(rows=4000, trust=1.0):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(rows, 3))
    said, true = (
        np.exp(k * scores) / np.exp(k * scores).sum(axis=1, keepdims=True) for k in (1, trust)
    )
    y = np.array(list("abc"))[(true.cumsum(axis=1) < rng.random((rows, 1))).sum(axis=1)]
    return pd.DataFrame(said, columns=["pa", "pb", "pc"]).assign(y=y, x=rng.normal(size=rows))


BASELINE = {"a": "pa", "b": "pb", "c": "pc"}


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit", lt.Robit(5)], ids=str)
def test_coefficients_of_zero_give_the_crowds_probabilities(link):
    silent = lt.Prior(scale=1e-9, df=np.inf, intercept_scale=1e-9, intercept_df=np.inf)
    fit = lt.nested("y ~ x", crowd(200), baseline=BASELINE, prior=silent, link=link, engine="numpy")
    assert_close(fit.predict().to_numpy(), crowd(200)[["pa", "pb", "pc"]].to_numpy())


def test_a_baseline_is_each_stages_offset(r, engine):
    fit = lt.nested("y ~ .", crowd(), tree=list("abc"), baseline=BASELINE, engine=engine)
    expected = r(
        "coef(arm::bayesglm(y == 'b' ~ x + offset(log(pb / pc)), binomial, d[d$y != 'a', ]))",
        d=crowd(),
    )
    assert_close(fit.coef["b vs c"], expected)
    assert (fit.coef / fit.se).abs().max() < 3
    assert_same_fit(
        lt.nested("y ~ x", crowd(), tree=list("abc"), baseline={"a": "pa", "b": "pb"}), fit
    )


@pytest.mark.r
def test_how_far_to_trust_the_crowd_is_estimated():
    rows = crowd(trust=0.5)
    fit = lt.nested("y ~ x", rows, tree=list("abc"), baseline=BASELINE, baseline_slope=True)
    assert fit.coef["b vs c", "log(pb/pc)"] == pytest.approx(0.5, abs=0.06)
    assert fit.account.stages[1].prior.mean.tolist() == [0, 0, 1]
    single = lt.bayesglm("y == 'a' ~ x", rows, family="binomial", baseline="pa")
    assert_close(
        single.predict(), expit(single.coef.iloc[0] + single.coef.x * rows.x + logit(rows.pa))
    )
    assert lt.verify(single).ok


def test_a_baseline_with_availability_and_its_refusals():
    rows = crowd(300).assign(offered=lambda d: (d.y == "c") | (d.x > 0))
    rows.loc[~rows.offered, "pc"] = 0
    fit = lt.nested("y ~ x", rows, baseline=BASELINE, available={"c": "offered"})
    assert (fit.predict().c[~rows.offered] == 0).all()
    for frame, options, message in [
        (rows, {"baseline": BASELINE}, "strictly between 0 and 1, but 'pc' is 0"),
        (crowd(99).assign(pa=0.99, pb=0.99), {"baseline": BASELINE}, "add up to"),
        (rows, {"baseline": {"a": "pa"}}, "no column for 'b', 'c'"),
        (rows, {"baseline_slope": True}, "needs a baseline"),
    ]:
        with pytest.raises(lt.LogitreeError, match=message):
            lt.nested("y ~ x", frame, **options)


@pytest.mark.parametrize("tree", [None, ["a", "b"]])
def test_prior_predict_scales_weighted_columns_as_the_fit_does(tree):
    x = np.linspace(-2, 2, 40)
    rows = pd.DataFrame({"x": x, "y": list("ab" * 20), "w": np.where(abs(x) > 1.5, 30, 1)})
    model = lt.nested if tree else partial(lt.bayesglm, family="binomial")
    fit = model("y ~ x", rows, weights="w", engine="numpy")
    options = {"tree": tree, "weights": "w", "draws": 20_000, "seed": 0}
    drawn = lt.prior_predict("y ~ x", rows, {"x": [0, 0.01]}, **options).iloc[:, 0].unstack()
    slopes = (logit(drawn[1]) - logit(drawn[0])) / 0.01
    # A Cauchy's scale is its median size. Draws whose intercept rounds to certainty are lost.
    assert_close(
        slopes[drawn[0].between(1e-9, 1 - 1e-9)].abs().median()
        / fit.account.stages[0].prior.scale[1],
        1,
        0.05,
    )
