"""Inputs on which arm, MASS or nnet, called directly, fail or silently give a wrong number."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import logitree as lt
from tests.support import data
from tests.support.compare import OPTIMISER, assert_close, assert_same_fit

FLAT = lt.Prior.flat()


def logit(formula, frame, **options):
    return lt.bayesglm(formula, frame, family="binomial", **options)


class TestBayesglm:
    @pytest.mark.parametrize("weight", [200, 1_000, 1e6])
    def test_large_weights_do_not_diverge(self, r, engine, weight):
        expected = r("coef(glm(y ~ x, binomial, d))", d=data.toy())
        weights = np.full(60, weight)
        assert_close(
            logit("y ~ x", data.toy(), weights=weights, engine=engine).coef, expected, 5e-3
        )
        fit = lt.nested("y ~ x", data.toy(), tree=[1, 0], weights=weights, engine=engine)
        assert_close(fit.coef["1 vs 0"], expected, 5e-3)

    @pytest.mark.filterwarnings("ignore:.*numerically 0 or 1")
    def test_nested_scales_priors_by_the_weights_and_bayesglm_as_arm_does(self, engine):
        rows = pd.DataFrame({"x": [0, 1, 2, 10], "y": [0, 0, 1, 1], "n": [20, 20, 20, 1]})
        fit = lt.nested("y ~ x", rows, tree=[1, 0], weights="n", engine=engine)
        assert fit.coef.iloc[1] == pytest.approx(9.14, abs=0.005)
        assert logit("y ~ x", rows, weights="n", engine=engine).coef["x"] == pytest.approx(
            7.63, abs=0.005
        )

    def test_rows_of_zero_weight_count_for_nothing(self, engine):
        extra = pd.concat(
            [data.separated().assign(w=1), pd.DataFrame({"x": [100], "y": [0], "w": [0]})]
        )
        fit = logit("y ~ x", extra, weights="w", engine=engine)
        assert_same_fit(fit, logit("y ~ x", data.separated()))
        assert "1 row of zero weight dropped" in str(fit.summary())

    @pytest.mark.parametrize("scaled", [True, False])
    def test_arms_dependence_on_the_origin_is_kept(self, r, engine, scaled):
        far = data.toy().assign(x=lambda d: d.x + 2000)
        expected = r(
            "coef(arm::bayesglm(y ~ x, binomial, d, scaled = scaled))", d=far, scaled=scaled
        )
        assert_close(logit("y ~ x", far, scaled=scaled, engine=engine).coef, expected, rtol=1e-9)

    def test_a_factor_outcome_of_one_class_keeps_its_meaning(self, engine):
        rows = data.toy().assign(y=pd.Categorical(["yes"] * 60, ["no", "yes"]))
        assert logit("y ~ x", rows, engine=engine).predict().min() > 0.9
        with pytest.raises(lt.DataError, match="needs two categories"):
            logit("y ~ x", rows.astype({"y": str}), engine=engine)

    @pytest.mark.parametrize(
        ("level", "named"), [("z", "'xz' does not vary"), ("!", "are collinear")]
    )
    def test_a_level_absent_from_a_stage_is_predicted_and_flagged(self, engine, level, named):
        rows = pd.concat(
            [data.table_t().astype({"x": str}), pd.DataFrame({"x": [level] * 3, "y": "a"})]
        )
        with pytest.warns(
            lt.IdentificationWarning, match=f"stage 'b vs c'.*{named}.*rests on the prior"
        ):
            fit = lt.nested("y ~ x", rows, tree=list("abc"), engine=engine)
        assert "rests on the prior" in str(fit.summary())
        limits = fit.predict_interval({"x": level}).set_index("category").loc[["b", "c"]]
        assert (limits.conf_high / limits.conf_low > 30).all()
        assert fit.predict({"x": level}).iloc[0].sum() == pytest.approx(1)

    def test_the_baseline_is_fixed_and_can_be_chosen(self, engine):
        shuffled = data.toy().sample(frac=1, random_state=1)
        assert logit("y ~ g", shuffled, engine=engine).coef.index.tolist() == [
            "(Intercept)",
            "gq",
            "gr",
        ]
        other = logit("y ~ relevel(g, 'r')", shuffled, engine=engine)
        assert [name[-1] for name in other.coef.index[1:]] == ["p", "q"]

    def test_every_kind_of_missing_value_drops_its_row_and_is_counted(self, engine):
        rows = data.toy().assign(
            w=[np.nan] + [1.0] * 59, z=lambda d: d.z.abs().mask(d.index == 1, -1)
        )
        with pytest.warns(lt.RWarning, match=r"log\(z\): NaNs produced"):
            fit = logit("y ~ x + log(z)", rows, weights="w", engine=engine)
        assert_same_fit(fit, logit("y ~ x + log(z)", rows.iloc[2:]))
        assert "58 observations (2 rows with missing values dropped)" in str(fit.summary())

    def test_an_interaction_before_a_main_effect_predicts_rightly(self, engine):
        first, second = (
            logit(f, data.toy(), engine=engine) for f in ("y ~ x * z + g", "y ~ g + x * z")
        )
        columns = ["estimate", "std_error"]
        assert_close(first.predict_interval()[columns], second.predict_interval()[columns])

    @pytest.mark.parametrize(
        "term",
        ["I(x - mean(x))", "I(scale(x)^2)", "I(x / sd(x))", "poly(x, z, degree = 2)", "I(x > median(x))",
         "cut(x, quantile(x, c(0, 0.5, 1)), include.lowest = TRUE)", "as.numeric(factor(g))",
         "factor(g, labels = c('one', 'two', 'three'))", "relevel(factor(g), 'q')", "scale(log(abs(x)))"],
    )  # fmt: skip
    def test_terms_that_depend_on_the_data_are_frozen(self, term):
        fit = logit(f"y ~ {term}", data.toy())
        for row in (0, 7, 59):
            assert_close(fit.predict(data.toy().iloc[[row]]), fit.predict().iloc[[row]], 1e-12)

    @pytest.mark.parametrize(
        "term", ["cut(x, 3)", "I(g == c('p', 'q'))", "I(x %in% z)", "I(x * 1:60)"]
    )
    def test_those_that_cannot_be_frozen_are_refused(self, term):
        with pytest.raises(lt.FormulaError):
            logit(f"y ~ {term}", data.toy().assign(z=lambda d: d.x.shift(1).fillna(0)))

    def test_all_stages_share_one_basis(self, engine):
        rows = data.toy().assign(s=lambda d: (d.x - d.x.mean()) / d.x.std())
        scaled, by_hand = (
            lt.nested(f"o ~ {term}", rows, engine=engine) for term in ("scale(x)", "s")
        )
        assert_close(scaled.coef.to_numpy(), by_hand.coef.to_numpy())

    def test_an_offset_goes_with_a_vector_prior(self, engine):
        options = {"prior_scale": [1, 2], "engine": engine}
        rows = data.toy().assign(shift=lambda d: d.z / 2)
        in_formula = logit("y ~ x + z + offset(z / 2)", rows, **options)
        as_argument = logit("y ~ x + z", rows, offset="shift", **options)
        assert_same_fit(in_formula, as_argument)
        b = in_formula.coef
        assert_close(as_argument.predict(), expit(b.iloc[0] + b.x * rows.x + (b.z + 0.5) * rows.z))

    def test_separated_data_get_all_their_steps_and_arms_estimate(self, r, engine):
        fit = logit("y ~ x", data.separated(), engine=engine)
        assert_close(fit.coef, r("coef(arm::bayesglm(y ~ x, binomial, d))", d=data.separated()))
        assert fit.coef["x"] == pytest.approx(1.17, abs=0.005)  # The exact mode is 0.95.
        assert np.isfinite(fit.tidy()[["conf_low", "conf_high"]]).all(axis=None)

    def test_epoch_seconds_fit_predict_and_draw_accurately(self, engine):
        near = data.toy().assign(x=lambda d: 60 * (d.x - d.x.mean()))
        far = near.assign(x=near.x + 1.7e9)
        near_fit, far_fit = (logit("y ~ x", rows, engine=engine) for rows in (near, far))
        columns = ["estimate", "std_error"]
        assert_close(
            far_fit.predict_interval()[columns], near_fit.predict_interval()[columns], 1e-7
        )
        drawn = far_fit.draws(20_000, seed=1) @ [1, 1.7e9]
        assert drawn.std() == pytest.approx(near_fit.se.iloc[0], rel=0.02)

    @pytest.mark.parametrize("unit", [1e13, 1e-13])
    def test_extreme_units_change_nothing(self, engine, unit):
        fit = logit("y ~ x", data.toy().assign(x=lambda d: d.x * unit), engine=engine)
        assert_close(fit.predict(), logit("y ~ x", data.toy()).predict())

    @pytest.mark.parametrize(
        ("formula", "rows", "cause"),
        [
            ("y ~ x + c", 60, "'c' does not vary"),
            ("y ~ x + huge", 60, "'huge' does not vary"),
            ("y ~ x + twin", 60, "'x', 'twin' are collinear"),
            ("y ~ x * z + I(x^2)", 3, "3 observations for 5 columns"),
            ("y ~ x", 1, "'x' does not vary"),
        ],
    )
    def test_unidentified_fits_say_so(self, engine, formula, rows, cause):
        frame = data.toy().assign(c=5.0, huge=1e7, twin=lambda d: d.x).head(rows)
        with pytest.warns(lt.IdentificationWarning, match=cause):
            fit = logit(formula, frame, engine=engine)
        assert np.isfinite(fit.se).all()
        with pytest.raises(lt.CollinearityError, match=cause):
            logit(
                formula, frame, engine=engine, prior_scale=np.inf, prior_scale_for_intercept=np.inf
            )

    def test_a_dispersion_needs_residuals(self, engine):
        with pytest.raises(lt.DataError, match="3 rows leave no residuals for 3 coefficients"):
            lt.bayesglm("x ~ z + y", data.toy().head(3), engine=engine)

    def test_small_weights_do_not_let_the_prior_swamp_a_gaussian(self, r, engine):
        rows = data.toy().assign(w=1 / 600)
        expected = r(
            """list(arm = coef(arm::bayesglm(x ~ y + z, data = d, weights = w)),
                    lm = coef(summary(fit <- lm(x ~ y + z, d, weights = w)))[, 2], coef = coef(fit))""",
            d=rows,
        )
        fit = lt.bayesglm("x ~ y + z", rows, weights="w", engine=engine)
        assert (expected["arm"] - expected["coef"]).abs().max() > 0.1
        assert_close(fit.coef, expected["coef"], 0.01)
        assert_close(fit.se, expected["lm"], 0.01)

    def test_probit_scales_follow_one_rule_in_nested(self, r, engine):
        fit = lt.nested(
            "y ~ x",
            data.toy(),
            tree=[1, 0],
            link="probit",
            prior=lt.Prior(scale=0.5),
            engine=engine,
        )
        expected = r(
            "coef(arm::bayesglm(y ~ x, binomial('probit'), d, prior.scale = 0.8))", d=data.toy()
        )
        assert_close(fit.coef["1 vs 0"], expected)

    def test_cloglog_applies_to_the_first_branch(self, r, engine):
        expected = r("unname(fitted(arm::bayesglm(y ~ x, binomial('cloglog'), d)))", d=data.toy())
        first, second = (
            lt.nested("y ~ x", data.toy(), tree=t, link="cloglog", engine=engine)
            for t in ([1, 0], [0, 1])
        )
        assert_close(first.predict()[1].to_numpy(), expected)
        assert (first.predict() - second.predict()).abs().max(axis=None) > 0.02

    def test_a_misspelt_argument_is_an_error(self):
        with pytest.raises(TypeError, match="prior_sclae"):
            logit("y ~ x", data.toy(), prior_sclae=1)


@pytest.mark.parametrize("model", [lt.polr, lt.bayespolr])
class TestOrdered:
    @pytest.mark.r
    def test_an_uncentred_predictor_keeps_its_error(self, model):
        rows = data.dataset("WVS", "carData").assign(born=lambda d: 1996 - d.age)
        by_age, by_birth = (model(f"poverty ~ gender + {term}", rows) for term in ("age", "born"))
        assert by_birth.se["born"] == pytest.approx(by_age.se["age"], rel=1e-6)
        assert by_birth.se["born"] == pytest.approx(0.0015, abs=1e-4)

    @pytest.mark.parametrize(("shift", "unit"), [(100, 1), (200, 1), (0, 1e4), (0, 1e5), (0, 0.01)])
    def test_origin_and_units_change_nothing(self, model, shift, unit):
        options = {"scaled": True} if model is lt.bayespolr else {}
        plain = model("o ~ x", data.toy(), **options)
        moved = model("o ~ x", data.toy().assign(x=lambda d: d.x * unit + shift), **options)
        assert_close([moved.coef.x * unit, moved.se.x * unit], [plain.coef.x, plain.se.x], 1e-6)

    def test_large_weights(self, model):
        fit = model("o ~ x", data.toy(), weights=np.full(60, 1000))
        assert_close(fit.coef, lt.polr("o ~ x", data.toy()).coef, 1e-3)

    def test_weights_are_repeats(self, model):
        rows = data.toy(12).assign(n=[30, 1, 1, 5] * 3)
        assert_same_fit(
            model("o ~ x", rows, weights="n"), model("o ~ x", data.expanded(rows)), 1e-12
        )

    @pytest.mark.parametrize("method", ["logistic", "cauchit", "loglog"])
    def test_the_likelihood_is_that_of_the_predictions_offsets_included(self, model, method):
        fit = model("o ~ x + offset(2 * z)", data.toy(), method=method)
        observed = fit.predict().to_numpy()[np.arange(60), data.toy().o.cat.codes]
        assert fit.loglik == pytest.approx(np.log(observed).sum(), abs=1e-9)
        if method == "logistic":
            lowest = expit(fit.coef["low|mid"] - fit.coef.x * data.toy().x - 2 * data.toy().z)
            assert_close(fit.predict()["low"], lowest)

    def test_non_convergence_is_an_error(self, model, monkeypatch):
        monkeypatch.setattr("logitree.model.posterior.MAX_STEPS", 2)
        with pytest.raises(lt.ConvergenceError, match="did not converge"):
            model("o ~ x + z", data.toy())

    @pytest.mark.parametrize("formula", ["o ~ 1", "o ~ x"])
    def test_drawn_cutpoints_are_in_order(self, model, formula):
        fit = model(formula, data.toy(20))
        draws = fit.draws(20_000, seed=0)
        assert draws.columns.tolist()[-2:] == ["low|mid", "mid|high"]
        assert (draws["low|mid"] < draws["mid|high"]).all()
        assert draws["low|mid"].std() == pytest.approx(fit.se["low|mid"], rel=0.02)

    def test_an_empty_level_two_levels_and_unordered_text_are_refused(self, model):
        with pytest.raises(lt.DataError, match="No fitted rows have 'o' equal to 'top'"):
            model("o ~ x", data.toy().assign(o=lambda d: d.o.cat.add_categories("top")))
        with pytest.raises(lt.DataError, match=r"lt\.bayesglm"):
            model("y ~ x", data.toy())
        with pytest.raises(lt.DataError, match="no order"):
            model("o ~ x", data.toy().astype({"o": str}))

    def test_a_positive_slope_goes_with_higher_categories(self, model):
        fit = model("o ~ x", data.toy())
        assert fit.coef.x > 0
        assert fit.predict({"x": [-1, 1]})["high"].is_monotonic_increasing


def test_unscaled_bayespolr_finds_the_mode_that_arm_finds(r):
    rows = data.toy().assign(x=lambda d: d.x / 100)
    expected = r(
        "coef(arm::bayespolr(o ~ x, d, control = list(reltol = 1e-15, maxit = 5000)))", d=rows
    )
    assert lt.bayespolr("o ~ x", rows, scaled=False).coef.x == pytest.approx(
        expected["x"], rel=1e-4
    )


def test_bayespolr_refuses_the_name_that_arm_gets_wrong():
    with pytest.raises(lt.SpecError, match="method='loglog'"):
        lt.bayespolr("o ~ x", data.toy(), method="cloglog")


def test_polr_explains_separation_and_collinearity():
    with pytest.raises(lt.SeparationError, match=r"'x' separates the outcomes.*lt\.bayespolr"):
        lt.polr("y ~ x", data.three_blocks())
    assert np.isfinite(lt.bayespolr("y ~ x", data.three_blocks()).se).all()
    with pytest.raises(lt.CollinearityError, match="'x', 'twin' are collinear"):
        lt.polr("o ~ x + twin", data.toy().assign(twin=lambda d: 2 * d.x))


def test_a_tie_goes_to_the_earlier_category():
    fit = lt.nested("y ~ 1", pd.DataFrame({"y": list("abab")}), tree=["b", "a"], prior=FLAT)
    assert fit.predict_class().tolist() == ["a"] * 4


class TestMultinom:
    def test_a_far_predictor_converges(self):
        near, far = (
            lt.multinom("o ~ x", data.toy().assign(x=lambda d, s=s: d.x + s)) for s in (0, 2000)
        )
        assert_close(far.coef.xs("x", level="term"), near.coef.xs("x", level="term"), 1e-6)
        assert_close(far.se.xs("x", level="term"), near.se.xs("x", level="term"), 1e-6)

    def test_the_glass_data_are_run_to_the_end_and_their_separation_is_named(self, r):
        with pytest.warns(lt.IdentificationWarning, match="separates? the outcomes in part"):
            fit = lt.multinom("type ~ .", data.dataset("fgl", "MASS"))
        expected = r("""d <- MASS::fgl; d[1:9] <- scale(d[1:9])
                        fitted(nnet::multinom(type ~ ., d, maxit = 1e5, reltol = 1e-15))""")
        # On unwhitened columns R stops short of the limit, which lies at infinity.
        assert_close(fit.predict(), expected, 1e-4)

    def test_complete_separation_is_refused(self):
        with pytest.raises(lt.SeparationError, match="'x' separates the outcomes completely"):
            lt.multinom("y ~ x", data.three_blocks())

    def test_more_than_a_thousand_coefficients(self):
        rng = np.random.default_rng(0)
        cells = pd.MultiIndex.from_product(
            [range(10), [f"g{i}" for i in range(101)]], names=["y", "g"]
        )
        rows = cells.to_frame(index=False).assign(n=rng.integers(5, 30, len(cells)))
        shares = rows.n / rows.groupby("g").n.transform("sum")
        fitted = lt.multinom("y ~ g", rows, weights="n").predict().to_numpy()
        assert_close(fitted[np.arange(len(rows)), rows.y], shares, OPTIMISER)

    def test_one_row_and_two_classes_keep_their_shape(self):
        assert lt.multinom("y ~ x", data.toy()).predict({"x": 0}).shape == (1, 2)
