"""Multilevel stages against lme4, glmmTMB and blme; predictions for groups; bad groups."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from scipy.special import expit

import logitree as lt
from tests.support import data
from tests.support.compare import assert_close, assert_same_fit

FLAT = {"prior_scale": np.inf, "prior_scale_for_intercept": np.inf}
FACTS = """
table <- as.data.frame(lme4::VarCorr(fit))
list(coef = lme4::fixef(fit), se = sqrt(diag(as.matrix(vcov(fit)))), loglik = c(logLik(fit)), aic = AIC(fit),
     scales = I(sort(table$sdcor[table$grp != "Residual"])), p = unname(fitted(fit)))
"""
PRECISE = "lme4::glmerControl('bobyqa', tolPwrss = 1e-12, optCtrl = list(rhoend = 1e-8))"


def simulated(rows=1500, seed=0, families=60):
    rng = np.random.default_rng(seed)
    person, item = rng.integers(0, 3 * families, rows), rng.integers(0, 12, rows)
    family, (x, z) = person // 3, rng.normal(size=(2, rows))
    shift, slope = rng.multivariate_normal([0, 0], [[0.8, 0.3], [0.3, 0.6]], families).T
    eta = (
        0.5 * x
        - z
        + shift[family]
        + slope[family] * x
        + rng.normal(0, 0.8, 3 * families)[person]
        + rng.normal(0, 0.7, 12)[item]
    )
    columns = {"x": x, "z": z, "family": family, "person": person % 3, "item": item}
    return pd.DataFrame(columns).assign(
        y=rng.random(rows) < expit(eta),
        n=rng.poisson(np.exp(eta / 3)),
        score=eta + rng.normal(size=rows),
    )


def verbal():
    rows = data.dataset("VerbAgg", "lme4")
    return rows[rows.id.cat.codes < 90]


CASES = {
    "cbpp": (lambda: data.dataset("cbpp", "lme4"), "cbind(incidence, size - incidence) ~ period + (1 | herd)", "binomial", "logit"),
    "cbpp cloglog": (lambda: data.dataset("cbpp", "lme4"), "cbind(incidence, size - incidence) ~ period + (1 | herd)", "binomial", "cloglog"),
    "VerbAgg crossed": (verbal, "r2 ~ Gender + btype + (1 | id) + (1 | item)", "binomial", "logit"),
    "VerbAgg slope": (verbal, "r2 ~ mode + situ + (1 + mode | id)", "binomial", "logit"),
    "VerbAgg nested": (verbal, "r2 ~ btype + (1 | id/situ)", "binomial", "logit"),
    "slope": (simulated, "y ~ x + z + (1 + x | family)", "binomial", "logit"),
    "uncorrelated": (simulated, "y ~ x + z + (x || family)", "binomial", "probit"),
    "many nested": (lambda: simulated(3000, families=320), "y ~ x + z + (1 | family/person)", "binomial", "logit"),
    "everything": (simulated, "y ~ z + (1 + x | family) + (1 | family:person) + (1 | item)", "binomial", "logit"),
    "poisson": (simulated, "n ~ x + offset(-z / 3) + (1 + x | family) + (1 | item)", "poisson", "log"),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_a_flat_prior_is_glmer(r, case):
    rows, formula, family, link = CASES[case]
    expected = r(
        f"fit <- lme4::glmer({formula}, d, {family}('{link}'), control = {PRECISE})" + FACTS,
        d=rows(),
    )
    for engine in ("numpy", "r") if case in ("cbpp", "uncorrelated", "poisson") else ("numpy",):
        fit = lt.bayesglm(
            formula, rows(), family=family, link=link, engine=engine, quadrature=1, **FLAT
        )
        assert_close(fit.coef, expected["coef"], 1e-4)
        assert_close(fit.se, expected["se"], 1e-4)
        assert_close(np.sort(fit.scales.estimate), expected["scales"], 1e-4)
        assert_close([fit.loglik, fit.aic], [expected["loglik"], expected["aic"]], 1e-5)
        assert_close(fit.predict().to_numpy(), expected["p"], 1e-4)


@pytest.mark.parametrize("reml", [True, False])
def test_a_gaussian_is_lmer(r, engine, reml):
    rows, formula = (
        data.dataset("sleepstudy", "lme4").assign(w=[1, 2] * 90),
        "Reaction ~ Days + (Days | Subject)",
    )
    expected = r(
        f"fit <- lme4::lmer({formula}, d, REML = {str(reml).upper()}, weights = w, control = lme4::lmerControl('bobyqa'))"
        + FACTS,
        d=rows,
    )
    fit = lt.bayesglm(formula, rows, weights="w", reml=reml, engine=engine, **FLAT)
    assert_close(fit.coef, expected["coef"], 1e-4)
    assert_close(np.sort(fit.scales.estimate), expected["scales"], 1e-3)
    assert_close([fit.loglik, fit.aic], [expected["loglik"], expected["aic"]], 1e-6)


def test_each_stage_is_its_own_glmer_and_effects_have_their_joint_errors(r):
    fit = lt.nested("resp ~ btype + (1 | id)", verbal(), prior=lt.Prior.flat(), quadrature=1)
    assert (fit.engine, fit.account.stages[1].method) == ("r", "lme4::glmer")
    expected = r(
        """fit <- glmmTMB::glmmTMB(resp == "perhaps" ~ btype + (1 | id), d[d$resp != "no", ], binomial)
        effects <- as.data.frame(glmmTMB::ranef(fit))
        list(coef = glmmTMB::fixef(fit)$cond, level = as.character(effects$grp), b = effects$condval, se = effects$condsd)""",
        d=verbal(),
    )
    assert_close(fit.coef["perhaps vs yes"], expected["coef"], 1e-4)
    effects = fit.group_effects.query("stage == 'perhaps vs yes'").set_index("level")
    assert sorted(effects.index) == sorted(expected["level"])
    assert_close(effects.estimate[expected["level"]].to_numpy(), expected["b"], 1e-4)
    assert_close(effects.std_error[expected["level"]].to_numpy(), expected["se"], 1e-4)


@pytest.mark.parametrize(
    ("bars", "prior"),
    [
        ("(1 | family)", "gamma(shape = 1.5, rate = 0.08, posterior.scale = 'var')"),
        ("(1 + x | family)", "wishart(df = 4, scale = diag(6.25, 2))"),
        (
            "(1 | family/person) + (1 | item)",
            "gamma(shape = 1.5, rate = 0.08, posterior.scale = 'var')",
        ),
    ],
)
def test_normal_priors_give_bglmer(r, bars, prior):
    # On standardised columns our priors are ones that blme can state.
    rows = simulated(600, families=20).assign(x=lambda d: (d.x - d.x.mean()) / (2 * d.x.std()))
    options = {
        "prior_scale": 1.5,
        "prior_df": np.inf,
        "prior_scale_for_intercept": 3,
        "prior_df_for_intercept": np.inf,
    }
    fit = lt.bayesglm(f"y ~ x + {bars}", rows, family="binomial", quadrature=1, **options)
    expected = r(
        f"""fit <- blme::bglmer(y ~ x + {bars}, d, binomial, cov.prior = {prior},
                                fixef.prior = normal(sd = c(3, 1.5)), control = {PRECISE})"""
        + FACTS,
        d=rows,
    )
    assert fit.engine == "numpy"
    assert_close(fit.coef, expected["coef"], 1e-4)
    assert_close(np.sort(fit.scales.estimate), expected["scales"], 1e-4)
    assert_close(fit.loglik, expected["loglik"], 1e-4)


def test_wine_is_finite_at_every_stage_and_predicts_for_any_judge(wine):
    fit = lt.nested("rating ~ temp + contact + (1 | judge)", wine)
    assert fit.coef.abs().max() < 10
    assert fit.scales.estimate.between(0.1, 5).all()
    new = pd.DataFrame({"temp": "warm", "contact": "no", "judge": [1, 99, None]})
    own, population = fit.predict(new), fit.predict(new.drop(columns="judge"), groups="average")
    assert own.isna().any(axis=1).tolist() == [False, False, True]
    assert_close(own.iloc[1], population.iloc[1], 1e-14)
    assert (own.iloc[0] - population.iloc[0]).abs().max() > 0.05
    widths = [
        fit.predict_interval(new.iloc[[1]], groups=g).eval("conf_high - conf_low")
        for g in ("fitted", "average")
    ]
    assert widths[0].sum() > widths[1].sum()
    with pytest.raises(lt.DataError, match=r"no column 'judge'.*groups='average'"):
        fit.predict(new.drop(columns="judge"))
    with pytest.raises(lt.SeparationError, match=r"stage '1 vs 2\+3\+4\+5'"):
        lt.nested("rating ~ temp + contact + (1 | judge)", wine, prior=lt.Prior.flat())


def test_a_group_that_never_reached_a_stage_is_averaged_over():
    rows = pd.concat(
        [data.toy(200).assign(g=np.arange(200) % 10), data.toy(4).assign(g=77, o="low")]
    ).astype({"o": str})
    fit = lt.nested(
        "o ~ x + (1 | g)", rows, tree=["low", "mid", "high"], across_stages="independent"
    )
    stage = "mid vs high"
    assert "77" not in fit.group_effects.query("stage == @stage").level.tolist()
    eta, sd = fit.coef[stage] @ [1, 2], fit.scales.estimate.iloc[1]
    average = integrate.quad(lambda b: expit(eta + b) * stats.norm.pdf(b, 0, sd), -30, 30)[0]
    assert fit.predict_stages({"x": 2, "g": 77})[stage].item() == pytest.approx(average, abs=1e-9)
    assert fit.predict_stages({"x": 2}, groups="zero")[stage].item() == pytest.approx(expit(eta))


def test_simulated_rows_of_one_new_group_share_its_effect():
    fit = lt.bayesglm("score ~ 1 + (1 | family)", simulated())
    drawn = fit.simulate({"family": ["new", "new", "other"]}, 4000, seed=0).T.corr().to_numpy()
    share = fit.scales.estimate.item() ** 2 / (fit.scales.estimate.item() ** 2 + fit.dispersion)
    assert_close(drawn[0, 1:], [share, 0], 0.05)


def test_counts_weights_rows_and_units_agree():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.poisson(rng.gamma(3, size=(60, 3))), columns=list("abc"))
    table = table.assign(x=rng.normal(size=60), family=np.arange(60) // 4, person=np.arange(60) % 4)
    right, options = "x + (1 | family/person)", {"tree": list("abc"), "pooling": "partial"}
    counted = lt.nested(f"cbind(a, b, c) ~ {right}", table, **options)
    assert_same_fit(
        lt.nested(f"y ~ {right}", data.weighted(table), weights="n", **options), counted, 1e-6
    )
    assert_same_fit(
        lt.nested(f"y ~ {right}", data.expanded(data.weighted(table)), **options), counted, 1e-6
    )
    plain, moved = (
        lt.nested("cbind(a, b, c) ~ x + (x | family)", table.assign(x=table.x * unit))
        for unit in (1, 1e6)
    )
    assert_close(moved.predict(), plain.predict(), 1e-6)


@pytest.mark.r
def test_a_stage_may_drop_or_add_a_group_term():
    stages = {"low vs mid+high": "~ . - (1 | g)", "mid vs high": "~ . + (1 | y)"}
    fit = lt.nested(
        "o ~ . - z + (1 | g)", data.toy()[["o", "x", "z", "g", "y"]], stage_formulas=stages
    )
    assert fit.engine == "r+numpy"
    assert fit.scales[["stage", "group"]].to_numpy().tolist() == [
        ["mid vs high", "g"],
        ["mid vs high", "y"],
    ]


def test_the_prior_makes_a_fit_of_one_group_or_one_answer():
    with pytest.warns(
        lt.IdentificationWarning, match="in one group of 'g'; how groups vary rests on the prior"
    ):
        fit = lt.nested("y ~ x + (1 | g)", data.toy().assign(g="only"))
    assert np.isfinite(fit.se).all()
    alike = lt.bayesglm("y ~ x + (1 | g)", data.toy().assign(y=0), family="binomial")
    assert alike.predict().between(0, 0.05).all()
    assert (
        lt.nested("y ~ x + (1 | g)", data.toy().assign(g=lambda d: d.g.mask(d.index < 3))).nobs
        == 57
    )


def test_a_variance_of_zero_is_noted(engine):
    rows = pd.DataFrame({"y": [0, 1] * 30, "g": np.arange(60) // 6})
    with pytest.warns(lt.IdentificationWarning, match="estimated as zero"):
        fit = lt.bayesglm("y ~ 1 + (1 | g)", rows, family="binomial", engine=engine, **FLAT)
    assert fit.scales.estimate.item() < 1e-4
    assert fit.se.item() == pytest.approx(np.sqrt(4 / 60), abs=1e-4)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("o ~ x + (1 | z)", {}, "'z' cannot say which group a row is in: it is a measurement"),
        (
            "o ~ x + (1 | one)",
            {"prior": lt.Prior.flat()},
            r"stage 'low vs mid\+high': all its rows are in one group",
        ),
        ("o ~ x + (1 | id)", {"prior": lt.Prior.flat()}, "has a single observation"),
        ("o ~ x + (1 | g)", {"engine": "r"}, "lacks group effects that are related across stages"),
        ("o ~ x + (1 | g)", {"engine": "r", "across_stages": "independent"}, "lacks these priors"),
        (
            "o ~ x + (1 | g)",
            {"tree": [lt.Ordered("low", "mid", "high")], "engine": "r"},
            "lacks group terms for the cumulative model",
        ),
        ("o ~ x + 1 | g", {}, "parentheses of its own"),
        ("o ~ x * (1 | g)", {}, "parentheses of its own"),
        ("o ~ (1 | g) + (x | g)", {}, r"\(Intercept\) vary by g twice"),
        ("o ~ (1 | log(y))", {}, "groups are given by columns"),
        ("o ~ (1 | gg)", {}, "Did you mean 'g'"),
        ("o ~ (poly(x, 14) | g)", {}, "the limit is 12"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(lt.LogitreeError, match=message):
        lt.nested(formula, data.toy().assign(one=1, id=range(60)), **options)


def test_other_models_refuse_group_terms():
    for call in (lambda f: lt.ensemble(f"o {f}", data.toy()),
                 lambda f: lt.bayesglm(f"y {f}", data.toy(), family="quasibinomial")):  # fmt: skip
        with pytest.raises(lt.SpecError, match="Group terms"):
            call("~ x + (1 | g)")
