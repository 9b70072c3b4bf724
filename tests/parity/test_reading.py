"""Effects, tests, survey errors, checks and sensitivity, against R, closed forms and simulation."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import logitree as lt
from tests.support import data
from tests.support.compare import OPTIMISER, assert_close, assert_same_fit

FLAT = lt.Prior.flat()
WOMEN, TREE = "partic ~ hincome + children", [["fulltime", "parttime"], "not.work"]


def women(formula=WOMEN, **options):
    return lt.nested(formula, data.women(), **({"tree": TREE, "prior": FLAT} | options))


def table_t(**options):
    return lt.nested("y ~ x", data.table_t(), tree=list("abc"), prior=FLAT, **options)


def test_the_effects_of_a_two_by_three_table():
    effects = table_t().effects()
    assert effects.columns.tolist() == [
        "term",
        "contrast",
        "category",
        "estimate",
        "std_error",
        "conf_low",
        "conf_high",
    ]
    assert effects.contrast.tolist() == ["1 - 0"] * 3
    assert_close(effects.estimate, [-0.25, -0.05, 0.30])
    assert effects.std_error[0] == pytest.approx(0.1479, abs=5e-5)
    assert table_t().equal_slopes().statistic.tolist() == pytest.approx([0, 0], abs=1e-12)


def test_effects_match_a_separate_computation_in_r(r):
    fit = women("partic ~ ns(hincome, 2) * children + region", prior=None)
    expected = r("""
        library(splines); d <- carData::Womenlf; basis <- ns(d$hincome, 2)
        design <- function(rows) { rows$s <- predict(basis, rows$hincome); model.matrix(~ s * children + region, rows) }
        x <- design(d); works <- d$partic != "not.work"
        fits <- list(arm::bayesglm(works ~ x[, -1], binomial), arm::bayesglm(d$partic[works] == "fulltime" ~ x[works, -1], binomial))
        means <- function(b, rows) {
          w <- plogis(design(rows) %*% b[1:10]); f <- plogis(design(rows) %*% b[11:20])
          c(mean(w * f), mean(1 - w), mean(w * (1 - f)))
        }
        with_children <- function(level) transform(d, children = factor(level, levels(children)))
        effects <- function(b) c(
          (means(b, transform(d, hincome = hincome + 1e-3)) - means(b, transform(d, hincome = hincome - 1e-3))) / 2e-3,
          means(b, with_children("present")) - means(b, with_children("absent")))
        b <- unlist(lapply(fits, coef)); v <- as.matrix(Matrix::bdiag(lapply(fits, vcov)))
        jacobian <- sapply(1:20, function(j) (effects(b + 1e-4 * (1:20 == j)) - effects(b - 1e-4 * (1:20 == j))) / 2e-4)
        list(estimate = effects(b), se = sqrt(diag(jacobian %*% v %*% t(jacobian))))
    """)
    effects = fit.effects(["hincome", "children"])
    assert_close(effects.estimate.to_numpy(), expected["estimate"], 1e-7)
    assert_close(effects.std_error.to_numpy(), expected["se"], 1e-7)


@pytest.mark.r
def test_effects_at_by_and_between_chosen_values():
    fit, rows = women(), data.women()

    def average(frame, **values):
        return fit.predict(frame.assign(**values)).mean().to_numpy()

    table = fit.effects({"hincome": (10, 30)}, at={"children": ["absent", "present"]}, by="region")
    assert table.columns.tolist()[:3] == ["children", "region", "term"]
    own = table.query("children == 'absent' and region == 'BC'").estimate.to_numpy()
    assert_close(
        own,
        average(rows, children="absent", hincome=30) - average(rows, children="absent", hincome=10),
    )
    at_rows = fit.effects("children", at=rows.head(5)).estimate.to_numpy()
    assert_close(
        at_rows,
        average(rows.head(5), children="present") - average(rows.head(5), children="absent"),
    )
    assert fit.grid("children", hincome=[1, 2]).shape == (4, 2)
    assert fit.grid().iloc[0].tolist() == [pytest.approx(rows.hincome.mean()), "present"]


def test_slopes_through_logs_weights_and_steps():
    rows = data.toy(200).assign(income=lambda d: np.exp(3 * d.x), n=np.arange(200) % 3 + 1)
    fit = lt.bayesglm("z ~ log(income) + factor(n) + cut(x, c(-9, 0, 9))", rows, weights="n")
    assert fit.effects("income").estimate.item() == pytest.approx(
        fit.coef.iloc[1] * np.average(1 / rows.income, weights=rows.n), rel=1e-6
    )
    assert_close(fit.effects("n").estimate.to_numpy(), fit.coef.iloc[2:4].to_numpy())
    assert fit.effects("x").estimate.item() == pytest.approx(fit.coef.iloc[4])


@pytest.mark.r
def test_the_decomposition_sums_to_the_numerical_derivative():
    fit, scores = (
        women("partic ~ poly(hincome, 2) * children"),
        {"not.work": 0, "parttime": 20, "fulltime": 40},
    )
    parts = fit.decompose("hincome", scores=scores, at={"hincome": 12, "children": "absent"})
    low, high = fit.predict({"hincome": [11.999, 12.001], "children": "absent"}) @ pd.Series(scores)
    assert parts.contribution.sum() == pytest.approx((high - low) / 0.002, rel=1e-6)
    works, full = fit.predict_stages({"hincome": 12, "children": "absent"}).iloc[0]
    expected = [[1, works * (1 - works), 20 + 20 * full], [works, full * (1 - full), 20]]
    assert_close(parts[["at_risk", "variance", "gain"]].to_numpy(), expected)
    with pytest.raises(lt.SpecError, match="scores= must give"):
        fit.decompose("hincome")


@pytest.mark.r
def test_the_womenlf_tests_as_published():
    """Friendly and Fox, in the vignette of the R package nestedLogit."""
    combined = women().anova().query("stage == 'all'")
    assert combined[["term", "df", "test"]].to_numpy().tolist() == [
        [t, 2, "likelihood ratio"] for t in ("hincome", "children")
    ]
    assert_close(combined.statistic, [13.8, 63.5], 0.05)
    slopes = women().wald(["hincome", "children"]).iloc[0]
    assert (slopes.statistic, slopes.df) == pytest.approx((57.813, 4), abs=5e-4)


def test_type_two_tests_respect_marginality(r):
    fit = women("partic ~ hincome * children")
    expected = r("""
        d <- transform(carData::Womenlf, y = partic != "not.work"); full <- glm(y ~ hincome * children, binomial, d)
        chi <- function(i) drop(coef(full)[i] %*% solve(vcov(full)[i, i], coef(full)[i]))
        list(lr = c(drop1(glm(y ~ hincome + children, binomial, d), test = "LRT")$LRT[-1], drop1(full, test = "LRT")$LRT[2]),
             wald = c(chi(c(2, 4)) - chi(4), chi(3:4) - chi(4), chi(4)))
    """)
    assert_close(fit.anova().statistic[:3].to_numpy(), expected["lr"], 1e-6)
    assert_close(fit.anova(test="wald").statistic[:3].to_numpy(), expected["wald"], 1e-6)
    assert set(women(prior=None).anova().test) == {"likelihood ratio"}
    assert set(women(prior=lt.Prior(scale=0.5)).anova().test) == {"Wald"}
    with pytest.raises(lt.SpecError, match="since it has informative priors"):
        women(prior=lt.Prior(scale=0.5)).anova(test="lr")


@pytest.mark.parametrize(
    ("model", "in_r"), [(lt.polr, "MASS::polr"), (lt.multinom, "nnet::multinom")]
)
def test_anova_of_rs_own_models(r, model, in_r):
    expected = r(f"""deviances <- sapply(c(Sat ~ Infl + Cont, Sat ~ Cont, Sat ~ Infl), function(f) deviance({in_r}(f, MASS::housing, Freq)))
                     deviances[-1] - deviances[1]""")
    assert_close(
        model("Sat ~ Infl + Cont", data.housing(), weights="Freq").anova().statistic.to_numpy(),
        expected,
        1e-3,
    )


@pytest.mark.r
def test_two_nested_fits_and_hypotheses_across_stages():
    small, large = women("partic ~ children"), women()
    assert small.anova(large).statistic.item() == pytest.approx(13.8, abs=0.05)
    tight = {"prior": lt.Prior(scale=0.5)}
    assert women("partic ~ children", **tight).anova(women(**tight)).test.item() == "Wald"
    chain = {"tree": ["not.work", "parttime", "fulltime"]}
    assert women(**chain).anova(women(pooling="complete", **chain)).df.item() == 2
    first, second = ((stage, "hincome") for stage in large.tree.names)
    difference = (large.coef[first] - large.coef[second] - 0.1) ** 2 / (
        large.se[first] ** 2 + large.se[second] ** 2
    )
    assert large.wald({first: 1, second: -1}, 0.1).statistic.item() == pytest.approx(difference)
    assert large.equal_slopes().statistic[0] == pytest.approx(
        large.wald({first: 1, second: -1}).statistic.item()
    )
    assert women(pooling="complete", **chain).anova().df.tolist()[-2:] == [1, 1]
    for other, message in [
        (women("partic ~ region"), "Neither fit is nested"),
        (lt.nested(WOMEN, data.women()[1:], tree=TREE), "different rows"),
    ]:
        with pytest.raises(lt.SpecError, match=message):
            large.anova(other)


@pytest.mark.parametrize("cluster", ["id", None])
def test_sandwich_errors_match_rs_on_the_stacked_stages(r, engine, cluster):
    rows = (
        data.dataset("VerbAgg", "lme4")
        .query("id.cat.codes < 60")
        .assign(w=lambda d: 1 + d.Anger % 4, row=lambda d: d.index)
    )
    fit = lt.nested(
        "resp ~ Gender + btype",
        rows,
        prior=FLAT,
        sampling_weights="w",
        cluster=cluster,
        engine=engine,
    )
    expected = r(
        """s <- rbind(transform(d, stage = "1", y = resp == "no"), transform(d[d$resp != "no", ], stage = "2", y = resp == "perhaps"))
        x <- model.matrix(~ Gender + btype, s); x <- cbind(x * (s$stage == "1"), x * (s$stage == "2"))
        fit <- glm(y ~ 0 + x, quasibinomial, s, weights = w, epsilon = 1e-14)
        unname(sandwich::vcovCL(fit, as.integer(s[[unit]]), type = "HC0"))""",
        d=rows,
        unit=cluster or "row",
    )
    # R's bread, like ours, comes from the last step, so agreement is to the steps' tolerance.
    assert_close(fit.vcov.to_numpy(), expected.to_numpy(), OPTIMISER)
    assert cluster is None or abs(fit.vcov.iloc[1, 5]) > 1e-3


def test_a_gaussian_sandwich(r):
    rows = data.toy(90).assign(unit=np.arange(90) // 3)
    expected = r("unname(sandwich::vcovCL(lm(x ~ z, d), ~ unit, type = 'HC0'))", d=rows)
    assert_close(
        lt.bayesglm("x ~ z", rows, prior=FLAT, cluster="unit").vcov.to_numpy(), expected.to_numpy()
    )


def test_the_scale_of_sampling_weights_and_the_shape_of_the_data_are_irrelevant(engine):
    rows = data.weighted(data.counts()).assign(w=lambda d: 1 + 2 * d.x)
    fit = lt.nested("y ~ x", data.expanded(rows), sampling_weights="w", engine=engine)
    assert_same_fit(
        lt.nested("y ~ x", rows, weights="n", sampling_weights=rows.w * 1000, engine=engine), fit
    )
    assert_same_fit(
        lt.nested("cbind(a, b, c) ~ x", data.counts(), sampling_weights=[0.1, 0.3], engine=engine),
        fit,
    )
    assert fit.nobs == 40


def test_what_only_the_prior_determines_keeps_its_doubt_in_a_sandwich():
    rows = pd.concat([data.table_t().astype({"x": str}), pd.DataFrame({"x": ["z"] * 3, "y": "a"})])
    with pytest.warns(lt.IdentificationWarning):
        fit = lt.nested("y ~ x", rows, tree=list("abc"), sampling_weights=np.ones(43))
    assert fit.se["b vs c", "xz"] == pytest.approx(2.5, abs=0.01)
    with pytest.raises(lt.SpecError, match="cannot be combined with group terms"):
        lt.nested("o ~ x + (1 | g)", data.toy(), cluster="g")


@pytest.mark.r
def test_proportions_are_the_raw_fractions():
    table = table_t().proportions("x")
    assert table["count"].tolist() == [10, 6, 4, 5, 5, 10]
    assert_close(table.estimate, table.model)
    assert_close(
        table.loc[1, ["conf_low", "conf_high"]].tolist(),
        stats.binomtest(6, 20).proportion_ci(method="wilson"),
    )
    assert women().proportions(["region", "children"]).total.sum() == 3 * 263


@pytest.mark.r
@pytest.mark.parametrize("link", ["logit", "cloglog", lt.Robust(0.1)], ids=str)
def test_the_sign_of_score_plus_noise_decides(link):
    fit = women(link=link, prior=None)
    story = fit.simulate(data.women().head(1), 20_000, latent=True, seed=0)
    first = story.decision.isin(["fulltime+parttime", "fulltime"])
    assert (first == (story.score + story.noise > 0)).all()
    assert (
        story.reached == ((story.category != "not.work") | (story.stage == fit.tree.names[0]))
    ).all()
    assert_close(
        story.category.value_counts(normalize=True), fit.predict(average=True).iloc[0], 0.01
    )
    if link == "logit":
        assert stats.kstest(story.noise, "logistic").pvalue > 0.01


def test_the_story_of_an_ordered_stage():
    fit = lt.polr("o ~ x", data.toy(), method="cloglog")
    story = fit.simulate({"x": 1}, 20_000, latent=True, seed=0)
    assert_close(
        story.category.value_counts(normalize=True),
        fit.predict({"x": 1}, average=True).iloc[0],
        0.01,
    )


def shoppers(seed, rows=600, square=0.0, shop_sd=0.0, trait=0.0):
    rng = np.random.default_rng(seed)
    x, z, shop = *rng.normal(size=(2, rows)), np.arange(rows) % 30
    shared = square * (z**2 - 1) + rng.normal(0, shop_sd, 30)[shop] + rng.normal(0, trait, rows)
    first, second = (rng.random(rows) < expit(slope * x + shared - 0.5) for slope in (1, 0.8))
    return pd.DataFrame(
        {"x": x, "z": z, "shop": shop, "y": np.where(first, "a", np.where(second, "b", "c"))}
    )


def checked(rows, formula="y ~ x + z"):
    return lt.nested(formula, rows, tree=list("abc"), engine="numpy").check(
        "shop", draws=200, seed=0
    )


def test_check_raises_about_five_percent_false_alarms():
    assert 3 <= sum(not checked(shoppers(seed, 300)).ok for seed in range(200)) <= 19


def test_check_catches_a_missing_square_an_omitted_group_and_a_quota():
    def alarms(result):
        return set(
            result.table.query("alarm != ''")[["check", "alarm"]].itertuples(index=False, name=None)
        )

    assert ("along z", "misfit") in alarms(checked(shoppers(0, square=0.7)))
    assert checked(shoppers(0, square=0.7), "y ~ x + poly(z, 2)").ok
    assert ("totals by shop", "varies more") in alarms(checked(shoppers(0, shop_sd=1)))
    assert checked(shoppers(0, shop_sd=1), "y ~ x + (1 | shop)").ok
    quota = shoppers(0).assign(y=np.repeat(list("aabc") * 5, 30))
    assert alarms(checked(quota)) == {("totals by shop", "varies less")}


def test_sensitivity_starts_at_the_fit_and_recovers_what_the_plain_fit_misses():
    fit = lt.nested("y ~ x", shoppers(0, 20_000, trait=2), tree=list("abc"), engine="numpy")
    table = fit.sensitivity([0, 1e-4, 2])
    plain, near, true = (own.query("quantity == 'coefficient'") for _, own in table.groupby("sd"))
    assert_close(plain.estimate.to_numpy(), fit.coef.to_numpy(), 0)
    assert_close(
        near[["estimate", "std_error"]].to_numpy(), np.column_stack([fit.coef, fit.se]), OPTIMISER
    )
    truth = np.array([-0.5, 1, -0.5, 0.8])
    assert (np.abs(true.estimate - truth) < 3 * true.std_error).all()
    assert (np.abs(plain.estimate - truth) > 6 * plain.std_error).all()
    effects = table.query("quantity == 'effect'").pivot_table("estimate", "category", "sd")
    assert_close(effects[2], effects[0], 0.005)


def test_sensitivity_matches_a_direct_optimisation(r):
    fit = lt.nested("y ~ x", shoppers(1), tree=list("abc"), prior=FLAT)
    expected = r(
        """u <- seq(-9, 9, 0.1); w <- dnorm(u, 0, 1.5) / 10
        loss <- function(b) {
          one <- plogis(outer(b[1] + b[2] * d$x, u, "+")); two <- plogis(outer(b[3] + b[4] * d$x, u, "+"))
          -sum(log(((d$y == "a") * one + (d$y == "b") * (1 - one) * two + (d$y == "c") * (1 - one) * (1 - two)) %*% w))
        }
        best <- optim(double(4), loss, method = "BFGS", hessian = TRUE, control = list(reltol = 1e-15))
        cbind(best$par, sqrt(diag(solve(best$hessian))))""",
        d=shoppers(1),
    )
    assert_close(
        fit.sensitivity(1.5).head(4)[["estimate", "std_error"]].to_numpy(),
        expected.to_numpy(),
        1e-4,
    )


@pytest.mark.parametrize(
    "model",
    [lt.nested, lt.polr, lt.multinom, lambda *call: lt.nested(*call, pooling="partial")],
)
def test_slopes_are_the_same_together_as_one_at_a_time(model):
    extra = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 4)), columns=[*"abcd"])
    fit = model("o ~ x * g + z + I(z^2) + a + b + c + d", data.toy(200).join(extra))
    together = fit.effects([*"xzabcd"], by="g", at={"a": 1})
    singly = pd.concat(fit.effects(name, by="g", at={"a": 1}) for name in "xzabcd")
    assert_close(together[["estimate", "std_error"]], singly[["estimate", "std_error"]])
