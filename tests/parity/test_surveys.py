"""Survey designs against R's survey package, on NHANES and the samples of California's schools."""

from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import logitree as lt
from tests.support import surveys
from tests.support.compare import assert_close

FLAT = lt.Prior.flat()
WITHIN = 1e-4
# The references are iterated until they settle. Our sandwich's bread, like glm's, is that of the
# last step, which can leave this share of a small standard error.
LAST_STEP = 2e-4
SETTLED = "control = glm.control(1e-14, 100)"
FACTS = (
    """list(coef = unname(coef(fit)), vcov = unname(vcov(fit))[, ], df = survey::degf(design))"""
)
NHANES = {"sampling_weights": "WTMEC2YR", "cluster": "SDMVPSU", "strata": "SDMVSTRA"}
CHOLESTEROL = "HI_CHOL ~ factor(race) + agecat + factor(RIAGENDR)"
# Each is a sample, and its design in our terms and in survey's.
DESIGNS = {
    "nhanes": ("nhanes", NHANES, "~SDMVPSU, strata = ~SDMVSTRA, weights = ~WTMEC2YR, nest = TRUE"),
    "weights": ("apistrat", {}, "~1, weights = ~pw"),
    "simple, fpc": ("apisrs", {"fpc": "fpc"}, "~1, weights = ~pw, fpc = ~fpc"),
    "strata": ("apistrat", {"strata": "stype"}, "~1, strata = ~stype, weights = ~pw"),
    "strata, fpc": ("apistrat", {"strata": "stype", "fpc": "fpc"},
                    "~1, strata = ~stype, weights = ~pw, fpc = ~fpc"),
    "clusters, fpc": ("apiclus1", {"cluster": "dnum", "fpc": "fpc"}, "~dnum, weights = ~pw, fpc = ~fpc"),
    "two stages": ("apiclus2", {"cluster": "dnum"}, "~dnum, weights = ~pw"),
    "everything": ("apistrat", {"cluster": "dnum", "strata": "stype", "fpc": "fpc"},
                   "~dnum, strata = ~stype, weights = ~pw, fpc = ~fpc, nest = TRUE"),
}  # fmt: skip
SCHOOLS = [name for name in DESIGNS if name != "nhanes"]
# Each is a design, how survey makes its replicates, and their method in our terms and in survey's.
REPLICATES = {
    "brr": ("paired", "'BRR'", {"method": "BRR"}, "'BRR'"),
    "fay": ("paired", "'Fay', fay.rho = 0.3", {"method": "Fay", "rho": 0.3}, "'Fay', rho = 0.3"),
    "jackknife": ("clusters, fpc", "'JK1'", {"method": "jackknife"}, "'JK1', scale = 14 / 15"),
    "stratified jackknife": ("nhanes", "'JKn'", {"method": "jackknife"}, "'JKn', scale = 1, rscales = scales"),
    "bootstrap": ("strata", "'bootstrap', replicates = 50", {"method": "bootstrap"}, "'bootstrap'"),
    "bootstrap, mse": ("strata", "'bootstrap', replicates = 50", {"method": "bootstrap", "mse": True},
                       "'bootstrap', mse = TRUE"),
    "sdr": ("paired", "'Fay', fay.rho = 0.5", {"method": "sdr"}, "'successive-difference', mse = FALSE"),
}  # fmt: skip

sample = cache(surveys.from_survey)


def described(r, name):
    """A sample, our arguments for its design, and R code that makes survey's."""
    if name == "paired":  # Balanced replicates need two clusters in each stratum.
        rows, options, code = described(r, "nhanes")
        return rows.assign(SDMVPSU=rows.SDMVPSU.clip(upper=2)), options, code
    source, options, code = DESIGNS[name]
    code = f"design <- survey::svydesign({code}, data = d)\n"
    return sample(r, source).copy(), {"sampling_weights": "pw"} | options, code


@cache
def replicated(r, name):
    """The same, with replicate weights as columns of the sample."""
    design, making, method, reading = REPLICATES[name]
    rows, options, code = described(r, design)
    made = r(
        f"""{code} set.seed(1); made <- survey::as.svrepdesign(design, {making})
        list(weights = unname(weights(made, "analysis")), scales = made$rscales * made$scale)""",
        d=rows,
    )
    weights = made["weights"].add_prefix("rep")
    full = options["sampling_weights"]
    if "scales" in reading:
        method = method | {"scale": made["scales"]}
    code = f"""scales <- c({", ".join(map(str, made["scales"]))})
    design <- survey::svrepdesign(
      data = d, repweights = "^rep", weights = ~{full}, type = {reading})\n"""
    options = {"sampling_weights": full, "replicates": lt.Replicates(weights.columns, **method)}
    return rows.join(weights), options, code


def any_design(r, name):
    return replicated(r, name) if name in REPLICATES else described(r, name)


def degrees(fit):
    """Those behind the intervals of the coefficients."""
    table = fit.tidy()
    return special.stdtridf(
        0.975, ((table.conf_high - table.estimate) / table.std_error).to_numpy()
    )


def assert_same_errors(actual, expected):
    allowed = np.minimum(WITHIN * np.maximum(expected, 1), LAST_STEP * expected)
    np.testing.assert_array_less(np.abs(actual.to_numpy() - expected), allowed)


def assert_agrees(fit, expected):
    vcov = expected["vcov"].to_numpy()
    errors = np.sqrt(vcov.diagonal())
    assert_close((fit.coef.to_numpy() - expected["coef"]) / errors, 0 * errors, WITHIN)
    assert_same_errors(fit.se, errors)
    assert_close((fit.vcov.to_numpy() - vcov) / np.outer(errors, errors), 0 * vcov, 2 * LAST_STEP)
    assert_close(degrees(fit), expected["df"] + 0 * errors, 1e-4)


def test_the_error_for_sex_in_nhanes(r):
    fit = lt.bayesglm(CHOLESTEROL, sample(r, "nhanes"), family="binomial", prior=FLAT, **NHANES)
    assert round(fit.se["factor(RIAGENDR)2"], 4) == 0.0846
    assert "The design has 16 degrees of freedom." in str(fit.summary())


@pytest.mark.parametrize("name", [*DESIGNS, *REPLICATES])
def test_a_logit_is_svyglms(r, name, engine):
    rows, options, code = any_design(r, name)
    formula = CHOLESTEROL if "HI_CHOL" in rows else "awards ~ ell + meals + mobility"
    expected = r(
        f"{code} fit <- survey::svyglm({formula}, design, family = quasibinomial, {SETTLED}); {FACTS}",
        d=rows,
    )
    fit = lt.bayesglm(formula, rows, family="binomial", prior=FLAT, engine=engine, **options)
    assert_agrees(fit, expected)


@pytest.mark.parametrize(
    ("formula", "family", "link", "in_r"),
    [
        ("api00 ~ ell + meals + avg.ed", "gaussian", None, "gaussian"),
        ("enroll ~ ell + stype", "poisson", None, "quasipoisson"),
        ("enroll ~ ell + stype", "Gamma", "log", "Gamma('log')"),
        ("awards ~ ell + meals", "binomial", "probit", "quasibinomial('probit')"),
        ("I(meals / 100) ~ ell + mobility", "quasibinomial", None, "quasibinomial"),
    ],
)
@pytest.mark.parametrize("name", [*SCHOOLS, "jackknife", "bootstrap"])
def test_other_families_are_svyglms(r, name, formula, family, link, in_r):
    rows, options, code = any_design(r, name)
    expected = r(
        f"{code} fit <- survey::svyglm({formula}, design, family = {in_r}, {SETTLED})\n"
        f"design <- fit$survey.design; {FACTS}",
        d=rows,
    )
    fit = lt.bayesglm(formula, rows, family=family, link=link, prior=FLAT, **options)
    assert_agrees(fit, expected)


@pytest.mark.parametrize("method", ["logistic", "probit"])
@pytest.mark.parametrize("name", DESIGNS)
def test_an_ordered_model_is_svyolrs(r, name, method):
    rows, options, code = any_design(r, name)
    formula = (
        "agecat ~ factor(race) + RIAGENDR" if "race" in rows else "grade ~ I(ell / 30) + awards"
    )
    expected = r(
        f"""{code} fit <- survey::svyolr({formula}, design, method = '{method}',
          control = list(reltol = 1e-15)); {FACTS}""",
        d=rows,
    )
    assert_agrees(lt.polr(formula, rows, method=method, **options), expected)


@pytest.mark.parametrize("name", ["jackknife", "bootstrap"])
def test_an_ordered_logit_with_replicates_is_svyolrs(r, name):
    rows, options, code = replicated(r, name)
    formula = "grade ~ I(ell / 30) + awards"
    expected = r(
        f"{code} fit <- survey::svyolr({formula}, design, control = list(reltol = 1e-15)); {FACTS}",
        d=rows,
    )
    assert_agrees(lt.polr(formula, rows, **options), expected)


@pytest.mark.parametrize(
    ("fitting", "in_r"),
    [
        (
            lambda *data, **design: lt.polr(*data, method="probit", **design),
            """fit <- MASS::polr(FORMULA, d, w, method = "probit", control = list(reltol = 1e-15))
            c(coef(fit), fit$zeta)""",
        ),
        (
            lt.multinom,
            "c(t(coef(nnet::multinom(FORMULA, d, w, trace = FALSE, reltol = 1e-16, maxit = 999))))",
        ),
    ],
    ids=["ordered probit", "multinom"],
)
@pytest.mark.parametrize("name", ["fay", "bootstrap"])
def test_other_models_are_refitted_to_each_replicate(r, name, fitting, in_r):
    """For replicates, svyolr's errors under the probit are not those of refitting the probit."""
    rows, options, code = replicated(r, name)
    formula = (
        "agecat ~ RIAGENDR + I(race == 2)" if "race" in rows else "grade ~ I(ell / 30) + enroll"
    )
    rows = rows.assign(enroll=np.log(rows.enroll) - 6) if "enroll" in rows else rows
    expected = r(
        f"""{code} fit <- survey::withReplicates(design, function(w, d) {{
          d$w <- w / mean(w)
          {in_r.replace("FORMULA", formula)}
        }})
        {FACTS}""",
        d=rows,
    )
    assert_agrees(fitting(formula, rows, **options), expected)


@pytest.mark.parametrize("name", ["nhanes", "fay"])
def test_each_stage_of_a_tree_is_svyglm_in_its_subpopulation(r, name, engine):
    rows, options, code = any_design(r, name)
    fit = lt.nested("race ~ agecat + RIAGENDR", rows, prior=FLAT, engine=engine, **options)
    for race, stage in enumerate(fit.coef.index.unique("stage"), 1):
        expected = r(
            f"""{code} fit <- survey::svyglm(I(race == {race}) ~ agecat + RIAGENDR,
              subset(design, race >= {race}), family = quasibinomial, {SETTLED}); {FACTS}""",
            d=rows,
        )
        assert_same_errors(fit.se[stage], np.sqrt(np.diag(expected["vcov"])))


@pytest.mark.parametrize("name", ["nhanes", "fay", "stratified jackknife"])
def test_a_weight_of_zero_gives_surveys_subset(r, name):
    """Some clusters have nobody of this race and age."""
    rows, options, code = any_design(r, name)
    inside = (rows.race == 3) & (rows.agecat != "(0,19]")
    assert rows[inside].groupby(["SDMVSTRA", "SDMVPSU"]).ngroups < 31
    expected = r(
        f"""{code} design <- subset(design, race == 3 & agecat != "(0,19]" & !is.na(HI_CHOL))
        fit <- survey::svyglm(HI_CHOL ~ RIAGENDR, design, family = quasibinomial, {SETTLED})
        {FACTS}""",
        d=rows,
    )
    options = options | {"sampling_weights": rows.WTMEC2YR * inside}
    fit = lt.bayesglm("HI_CHOL ~ RIAGENDR", rows, family="binomial", prior=FLAT, **options)
    assert_agrees(fit, expected)


@pytest.mark.parametrize("name", ["nhanes", "strata, fpc", "clusters, fpc", "everything"])
def test_rows_with_gaps_keep_their_clusters_and_strata(r, name):
    rows, options, code = described(r, name)
    formula = "HI_CHOL ~ x" if name == "nhanes" else "api00 ~ x"
    unit = rows.groupby([options[key] for key in ("strata", "cluster") if key in options])
    units = unit.ngroup() if "cluster" in options else rows.index
    rows["x"] = np.where(units % 5 == 0, np.nan, np.sin(rows.index))
    expected = r(
        f"{code} fit <- survey::svyglm({formula}, design); design <- fit$survey.design; {FACTS}",
        d=rows,
    )
    assert_agrees(lt.bayesglm(formula, rows, prior=FLAT, **options), expected)


@pytest.mark.parametrize("name", [*DESIGNS, *REPLICATES])
def test_raw_fractions_are_svymeans(r, name):
    rows, options, code = any_design(r, name)
    outcome, by = ("agecat", "RIAGENDR") if "race" in rows else ("grade", "awards")
    expected = r(
        f"""{code} whole <- survey::svymean(~{outcome}, design)
        parts <- survey::svyby(~{outcome}, ~{by}, design, survey::svymean)
        list(estimate = unname(c(coef(whole), t(matrix(coef(parts), 2)))),
             std_error = unname(c(survey::SE(whole), t(survey::SE(parts)))))""",
        d=rows,
    )
    fit = lt.nested(f"{outcome} ~ 1", rows, engine="numpy", **options)
    table = pd.concat([fit.proportions(), fit.proportions(by)])
    for column, values in expected.items():
        assert_close(table[column].to_numpy(), values, 0, 1e-8)


@pytest.mark.parametrize("name", ["nhanes", "fay"])
def test_a_raw_fractions_interval_is_svyciprops_wilson(r, name):
    rows, options, code = any_design(r, name)
    expected = r(
        f"""{code} c(confint(survey::svyciprop(
          ~HI_CHOL, subset(design, !is.na(HI_CHOL)), method = "wilson")))""",
        d=rows,
    )
    table = lt.bayesglm("HI_CHOL ~ 1", rows, family="binomial", **options).proportions()
    assert_close(table[["conf_low", "conf_high"]].to_numpy()[0], expected, 0, WITHIN)


@pytest.mark.parametrize("name", ["nhanes", "brr", "strata, fpc", "clusters, fpc", "bootstrap"])
def test_tests_of_terms_are_regtermtests(r, name):
    rows, options, code = any_design(r, name)
    formula = CHOLESTEROL if "race" in rows else "awards ~ stype + ell"
    fit = lt.bayesglm(formula, rows, family="binomial", prior=FLAT, **options)
    for line in fit.anova().itertuples():
        expected = r(
            f"""{code} fit <- survey::svyglm({formula}, design, family = quasibinomial, {SETTLED})
            df <- survey::degf(design)
            test <- survey::regTermTest(fit, ~{line.term}, df = df)
            c(f = c(test$Ftest), q = test$df, df = df, p = c(test$p))""",
            d=rows,
        )
        assert line.df == expected.q
        assert_close(line.statistic / line.df, expected.f, 0, WITHIN)
        # Hotelling's adjustment, which for one restriction is none.
        left = expected.df - expected.q + 1
        adjusted = stats.f.sf(expected.f * left / expected.df, expected.q, left)
        assert_close(line.p_value, expected.p if line.df == 1 else adjusted, WITHIN)
        assert_close(fit.wald(line.term).p_value.item(), line.p_value)


@pytest.mark.parametrize("name", ["nhanes", "fay"])
def test_imputations_are_combined_as_mitools_and_mice_do(r, name):
    rows, options, code = any_design(r, name)
    columns = ["HI_CHOL", "race", "agecat", "RIAGENDR"]
    model = partial(lt.bayesglm, family="binomial", prior=FLAT, **options)
    imputations = lt.impute(
        rows, formula=CHOLESTEROL, model=model, m=3, iterations=1, predictors=columns, seed=0
    )
    expected = r(
        f"""fits <- lapply(list(a, b, c), function(d) {{
          {code} survey::svyglm({CHOLESTEROL}, design, family = quasibinomial, {SETTLED})
        }})
        list(se = unname(survey::SE(mitools::MIcombine(fits))), df = vapply(1:8, function(j) {{
          mice::pool.scalar(sapply(fits, coef)[j, ], sapply(fits, survey::SE)[j, ]^2, df + 1)$df
        }}, 0))""",
        **dict(zip("abc", imputations, strict=True)),
        df=16 if name == "nhanes" else 15,
    )
    fit = imputations.fit(CHOLESTEROL)
    assert_same_errors(fit.se, expected["se"])
    assert_close(fit.tidy().df.to_numpy(), expected["df"], 0, 1e-3)


@pytest.mark.parametrize("name", ["everything", "jackknife"])
@pytest.mark.parametrize(
    ("fitting", "in_r"),
    [
        (
            partial(lt.bayesglm, "awards ~ ell", family="binomial", prior=FLAT),
            "survey::svyglm(awards ~ ell, design, family = quasibinomial)",
        ),
        (partial(lt.bayesglm, "api00 ~ ell", prior=FLAT), "survey::svyglm(api00 ~ ell, design)"),
        (partial(lt.polr, "grade ~ awards"), "survey::svyolr(grade ~ awards, design)"),
    ],
    ids=["logit", "gaussian", "ordered"],
)
def test_verify_checks_errors_against_a_saved_survey_model(r, name, fitting, in_r, tmp_path):
    rows, options, code = any_design(r, name)
    path = str(tmp_path / "model.rds")
    r(f"{code} saveRDS({in_r}, path); 0", d=rows, path=path)
    report = lt.verify(fitting(rows, **options), against=path)
    assert report.ok, report
    assert report.table.set_index("quantity").ok["errors"]
    (cause,) = lt.verify(fitting(rows, sampling_weights="pw"), against=path).causes
    assert cause.startswith("different design")
    (cause,) = lt.verify(fitting(rows, sampling_weights=1 + rows.meals), against=path).causes
    assert "the sampling weights or the data differ" in cause


@pytest.mark.parametrize("name", ["nhanes", "fay"])
def test_the_exported_script_reproduces_a_subpopulations_estimates(r, name):
    rows, options, _ = any_design(r, name)
    options = options | {"sampling_weights": rows.WTMEC2YR * (rows.race == 1)}
    report = lt.verify(lt.bayesglm("HI_CHOL ~ agecat", rows, family="binomial", **options))
    assert report.ok, report
    assert report.heading.endswith("not checked: errors")
