"""An estimate is the maximum that it claims to be, whatever the units and the coding."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import log_softmax

import logitree as lt
from tests.faults.kinds import FLAT, KINDS, WITH_GROUPS, without_prior
from tests.support import data
from tests.support.compare import OPTIMISER, assert_close


@pytest.mark.parametrize("unit", [1e-4, 1e9])
@pytest.mark.parametrize(
    ("kind", "right"),
    [(kind, "x + z") for kind in KINDS] + [(kind, "x + (1 + x | g)") for kind in WITH_GROUPS],
)
def test_units_change_no_prediction(rows, kind, right, unit):
    rows = rows.head(200)
    rescaled = KINDS[kind](right, rows.assign(x=rows.x * unit))
    assert_close(rescaled.predict(), KINDS[kind](right, rows).predict(), OPTIMISER)


@pytest.mark.parametrize("unit", [1e-4, 1e9])
def test_the_units_of_a_gaussian_outcome_only_rescale_its_predictions(rows, unit):
    rows = rows.head(200)
    rescaled = KINDS["gaussian"]("x + z", rows.assign(amount=rows.amount * unit))
    # arm's steps stop on a change in the deviance, which has the outcome's units.
    assert_close(rescaled.predict() / unit, KINDS["gaussian"]("x + z", rows).predict(), 1e-3)


@pytest.mark.parametrize(
    ("options", "scales"),
    [
        ({"scaled": "outcome"}, "2.5"),
        ({}, "2.5 / c(2 * sd(d$x), 3)"),
        ({"scaled": True}, "2.5 / c(2 * sd(d$x), 3)"),
    ],
    ids=["outcome", "default", "both"],
)
def test_the_gaussian_prior_is_arms_with_these_scales(r, rows, engine, options, scales):
    # This arm multiplies each scale by twice the outcome's standard deviation, and by nothing else.
    rows = rows.head(40).assign(x=lambda d: d.x / 50, t=lambda d: 3.0 * (d.z > 0))[
        ["amount", "x", "t"]
    ]
    expected = r(
        f"""fit <- arm::bayesglm(amount ~ x + t, gaussian, d, prior.scale = {scales})
        list(coef = coef(fit), se = sqrt(diag(vcov(fit))))""",
        d=rows,
    )
    fit = lt.bayesglm("amount ~ x + t", rows, engine=engine, **options)
    assert_close(fit.coef, expected["coef"])
    assert_close(fit.se, expected["se"])


@pytest.mark.parametrize(
    ("options", "scale"), [({}, "2.5 / (2 * sd(d$x))"), ({"scaled": False}, "2.5")]
)
def test_bayespolr_scales_its_prior_unless_told_not_to(r, options, scale):
    rows = data.toy().assign(x=lambda d: d.x / 5)
    expected = r(
        f"""fit <- arm::bayespolr(o ~ x, d, prior.scale = {scale}, control = list(reltol = 1e-15))
        c(coef(fit), fit$zeta)""",
        d=rows,
    )
    assert_close(lt.bayespolr("o ~ x", rows, **options).coef, expected, OPTIMISER)


# A missing-value code left among the numbers

WILD = 999_999_999


@pytest.mark.parametrize("options", [{}, {"engine": "numpy"}], ids=["auto", "numpy"])
def test_multinom_reaches_the_maximum_despite_a_wild_value(options):
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    y = (np.outer(x, [0, 1, 1]) + rng.gumbel(size=(300, 3))).argmax(axis=1)
    x[0], y[0] = WILD, 1

    def deviance(b):
        scores = np.append(0, b[:2]) + np.outer(x[1:], np.append(0, b[2:]))
        return -2 * log_softmax(scores, axis=1)[np.arange(299), y[1:]].sum()

    # The wild row is certain once its category's slope is the largest by any margin at all.
    largest = {"type": "ineq", "fun": lambda b: [b[2], b[2] - b[3]]}
    best = optimize.minimize(deviance, np.zeros(4), method="SLSQP", constraints=largest, tol=1e-12)
    fit = lt.multinom("y ~ x", pd.DataFrame({"x": x, "y": y}), **options)
    assert_close(fit.loglik, -best.fun / 2, 1e-3)


@pytest.mark.parametrize("kind", ["nested", "ordered stage", "binomial", "polr", "multinom"])
def test_a_wild_value_that_agrees_with_the_slope_changes_nothing(rows, kind, engine):
    rows.loc[0, ["x", "y", "o"]] = [WILD, True, "a"]
    if engine == "r" and kind in ("nested", "binomial"):
        with pytest.raises(lt.ConvergenceError, match="stopped short of the maximum"):
            without_prior(kind, "x", rows, engine="r")
        engine = "auto"
    fit, rest = (without_prior(kind, "x", each, engine=engine) for each in (rows, rows[1:]))
    assert_close(fit.loglik, rest.loglik, 1e-3)
    assert_close(fit.coef, rest.coef, 1e-3)


# Coding


@pytest.mark.parametrize("right", ["(wool + tension)^2", "wool:tension + wool + tension"])
def test_a_flat_prior_codes_interactions_as_glm_does(r, right):
    fit = lt.bayesglm(
        f"breaks ~ {right}", data.dataset("warpbreaks", "datasets"), family="poisson", prior=FLAT
    )
    assert_close(fit.coef, r(f"coef(glm(breaks ~ {right}, poisson, warpbreaks))"), 1e-6)
    assert fit.coef["woolB"] == pytest.approx(-0.45663, abs=1e-5)


@pytest.mark.parametrize(
    "kind", ["nested", "ordered stage", "binomial", "gaussian", "polr", "multinom"]
)
def test_every_way_to_write_an_interaction_is_one_model(rows, kind):
    rows = rows.assign(e=np.where(rows.z > 0, "p", "q"), f=(rows.g % 3).map("l{}".format))
    expected = without_prior(kind, "e + f + e:f", rows)
    for right in ("(e + f)^2", "e:f + e + f"):
        fit = without_prior(kind, right, rows)
        assert len(fit.coef) == len(expected.coef)
        assert_close(fit.predict(), expected.predict(), OPTIMISER)


@pytest.mark.parametrize(
    ("kind", "argument"), [(kind, "weights") for kind in KINDS] + [("nested", "sampling_weights")]
)
def test_a_fit_predicts_its_own_rows_when_a_level_has_no_weight(rows, kind, argument):
    rows = rows.assign(f=(rows.g % 3).map("l{}".format), n=lambda d: 1 * (d.f != "l1"))
    kept = rows[rows.n > 0]
    predicted = KINDS[kind]("x + f", rows, **{argument: "n"}).predict()
    assert predicted.index.equals(rows.index)
    assert_close(predicted.loc[kept.index], KINDS[kind]("x + f", kept).predict(), OPTIMISER)


# Separation


def separation_cases():
    x = np.arange(1.0, 13)
    complete = pd.DataFrame({"x": x, "y": x > 6, "o": np.repeat([1, 2, 3], 4)})
    # One level has only the highest outcome, and no counts, and the others are mixed.
    mixed = np.array([2, 2, 2, 2, 0, 1, 2, 1, 0, 2, 1, 0])
    partial = pd.DataFrame(
        {"x": np.repeat(["p", "q", "r"], 4), "y": mixed > 0, "o": mixed, "count": 2 - mixed}
    )
    kinds = ["nested", "ordered stage", "binomial", "bayespolr"]
    for name, frame, names in [
        ("complete", complete, kinds),
        ("partial", partial, [*kinds, "poisson"]),
    ]:
        outcome = pd.Categorical.from_codes(frame.o - frame.o.min(), list("abc"), ordered=True)
        yield from (
            pytest.param(kind, frame.assign(o=outcome), id=f"{name} {kind}") for kind in names
        )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("kind", "frame"), list(separation_cases()))
def test_separation_leaves_a_note_and_no_warning(kind, frame, engine):
    fit = KINDS[kind]("x", frame, engine=engine)
    assert any("separat" in note for note in fit.notes)
    assert "separat" in str(fit.summary())


@pytest.mark.parametrize("kind", KINDS)
def test_there_is_no_note_without_separation(rows, kind):
    assert KINDS[kind]("x + z", rows.head(100)).notes == ()


@pytest.mark.parametrize("kind", ["nested", "binomial"])
def test_one_overlapping_pair_is_not_separation(kind):
    outcome = np.repeat([0, 1, 0, 1], [29, 1, 1, 29])
    fit = KINDS[kind]("x", pd.DataFrame({"x": np.arange(60.0), "y": outcome, "o": outcome}))
    assert not any("separat" in note for note in fit.notes)


# Gaussian group terms


@pytest.mark.parametrize(
    ("options", "reml"),
    [({}, "TRUE"), ({"reml": True}, "TRUE"), ({"reml": False}, "FALSE")],
    ids=["default", "REML", "ML"],
)
@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("sleepstudy", "Reaction ~ Days + (Days | Subject)"),
        ("Dyestuff", "Yield ~ 1 + (1 | Batch)"),
        ("Penicillin", "diameter ~ 1 + (1 | plate) + (1 | sample)"),
    ],
)  # fmt: skip
def test_gaussian_groups_are_lmers(r, engine, name, formula, options, reml):
    rows = data.dataset(name, "lme4")
    expected = r(
        f"""fit <- lme4::lmer({formula}, d, REML = {reml}, control = lme4::lmerControl("bobyqa"))
        table <- as.data.frame(lme4::VarCorr(fit))
        list(coef = lme4::fixef(fit), se = unname(sqrt(diag(as.matrix(vcov(fit))))), loglik = c(logLik(fit)),
             scales = I(sort(table$sdcor[table$grp != "Residual"])), fitted = unname(fitted(fit)))""",
        d=rows,
    )
    fit = lt.bayesglm(formula, rows, prior=FLAT, engine=engine, **options)
    # Both optimisers stop on a criterion that is flat in the scales.
    assert_close(fit.coef, expected["coef"], 1e-4)
    assert_close(fit.se.to_numpy(), expected["se"], 0, 1e-4)
    assert_close(np.sort(fit.scales.estimate), expected["scales"], 1e-3)
    assert_close(fit.predict().to_numpy(), expected["fitted"], 1e-3)
    assert_close(fit.loglik, expected["loglik"], 1e-6)


def test_reml_is_refused_where_it_means_nothing(rows):
    with pytest.raises(lt.SpecError, match="reml"):
        KINDS["binomial"]("x + (1 | g)", rows, reml=True)


@pytest.mark.parametrize("groups", [5, 12])
def test_a_group_level_slope_has_the_t_interval_of_the_groups_means(engine, groups):
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(groups), 8)
    v, effect = rng.normal(size=(2, groups))
    frame = pd.DataFrame(
        {"g": group, "v": v[group], "y": 2 * effect[group] + rng.normal(size=len(group))}
    )
    means = stats.linregress(v, frame.groupby("g").y.mean())
    fit = lt.bayesglm("y ~ v + (1 | g)", frame, prior=FLAT, engine=engine)
    half = stats.t.ppf(0.975, groups - 2) * means.stderr
    found = fit.tidy().set_index("term").loc["v", ["conf_low", "conf_high", "p_value"]].tolist()
    assert_close(found, [means.slope - half, means.slope + half, means.pvalue], 1e-3)
    assert_close(fit.wald("v").p_value.item(), means.pvalue, 1e-3)
    assert_close(fit.effects("v").conf_high.item(), means.slope + half, 1e-3)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_the_note_on_separation_appears_just_when_maximum_likelihood_is_infinite(link):
    found = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        count = int(rng.choice([25, 80, 2000]))
        x = rng.normal(size=count)
        rare = np.arange(count) < rng.choice([2, 5, count // 3])
        y = rng.logistic(size=count) < rng.choice([0.5, 4]) * x + rng.choice([0, 3, 30]) * rare
        rows = pd.DataFrame({"x": x, "rare": rare, "y": y})
        options = {"family": "binomial", "link": link, "engine": "numpy"}
        is_noted = "separate" in " ".join(lt.bayesglm("y ~ x + rare", rows, **options).notes)
        try:
            lt.bayesglm("y ~ x + rare", rows, prior=lt.Prior.flat(), **options)
            found.append((is_noted, False))
        except lt.SeparationError:
            found.append((is_noted, True))
    assert set(found) == {(False, False), (True, True)}
