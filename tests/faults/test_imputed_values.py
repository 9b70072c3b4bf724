"""Columns that are easy to impute wrongly: skipped questions, groups' own columns, wide tables."""

import datetime
import io

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import logitree as lt
from benchmarks import imputation as surveys
from benchmarks.imputation_bias import impossible_share, lose, skip_pattern
from logitree.imputation import regression
from logitree.sklearn import ChainedImputer
from tests.support.compare import assert_close


def notes(result):
    return result.methods.set_index("column").note


def skipping(rows, share):
    rng = np.random.default_rng(0)
    full = skip_pattern(rng, rows)
    return full, full.assign(**{name: lose(full[name], share, rng) for name in full.columns[2:]})


# Impossible combinations


@pytest.mark.parametrize("rows", [200, 2_000])
@pytest.mark.parametrize(
    "formula", [None, "hours ~ age * works", "wealth ~ age * sector + I(hours^2)"]
)
def test_skipped_questions_stay_skipped(rows, formula):
    _, gaps = skipping(rows, 0.25)
    model = formula and lt.bayesglm
    result = lt.impute(gaps, formula=formula, model=model, m=2, iterations=3, seed=0)
    assert [impossible_share(gaps, completed) for completed in result] == [0, 0]
    assert ("works", "no", "hours", "not 0") in {*result.impossible.itertuples(index=False)}
    assert "impossible given" in notes(result)["sector"]


def test_a_row_with_no_answers_still_follows_its_predictors():
    """Each answer rules out any change in the others, so such a row could keep its random start."""
    full, _ = skipping(4_000, 0)
    lost = np.random.default_rng(1).random(len(full)) < np.where(full.age > 0.5, 0.7, 0.05)
    gaps = full.assign(**{name: full[name].mask(lost) for name in ("works", "sector", "hours")})
    found = np.mean([(each.works[lost] == "yes").mean() for each in lt.impute(gaps, seed=0)])
    assert found == pytest.approx((full.works[lost] == "yes").mean(), abs=0.035)
    assert found > (full.works[~lost] == "yes").mean() + 0.15


def test_new_rows_keep_the_rules_too():
    _, gaps = skipping(600, 0.25)
    filled = ChainedImputer(iterations=3, random_state=0).fit(gaps[:400]).transform(gaps[400:])
    assert impossible_share(gaps[400:], filled) == 0


def test_one_scale_never_passes_another():
    rng = np.random.default_rng(0)
    pair = np.sort(rng.integers(4, size=(2, 800)), axis=0)
    scales = (pd.Series(pd.Categorical(codes, ordered=True)) for codes in pair)
    gaps = pd.DataFrame(
        dict(zip(("done", "begun"), (lose(s, 0.3, rng) for s in scales), strict=True))
    )
    assert all((each.done <= each.begun).all() for each in lt.impute(gaps, seed=0))


def test_the_far_corners_of_two_scales_are_only_rare():
    rng = np.random.default_rng(0)
    trait = 1.5 * rng.normal(size=1_000)
    full = pd.DataFrame(
        {n: surveys.five_points(trait + 0.6 * rng.normal(size=1_000)) for n in "ab"}
    )
    assert pd.crosstab(full.a, full.b).iloc[0, -1] == 0
    assert lt.impute(surveys.with_gaps(full, "ab", rng), m=1, iterations=1).impossible.empty


# Groups


def test_a_groups_own_column_gets_one_value():
    g = np.repeat(np.arange(12), 4)
    rows = pd.DataFrame({"g": g, "size": 100 + 50.0 * g, "x": np.tile([0.0, 1, 2, 3], 12)})
    rows.loc[(rows.g < 3) | ((rows.g >= 8) & (rows.x == 0)), "size"] = np.nan
    for options in ({}, {"formula": "x ~ log(size)", "model": lt.bayesglm}):
        result = lt.impute(rows, groups="g", m=3, iterations=2, seed=1, **options)
        for completed in result:
            assert (completed.groupby("g")["size"].nunique() == 1).all()
            assert (completed["size"] == 100 + 50 * g)[g >= 3].all()
        assert "one value for each 'g'" in notes(result)["size"]


def test_a_groups_own_column_is_predicted_from_its_rows():
    rng = np.random.default_rng(0)
    school = np.repeat(np.arange(200), 10)
    private = (rng.random(200) < 0.5)[school]
    rows = pd.DataFrame(
        {
            "school": school,
            "district": school // 10,
            "kind": pd.Series(np.where(private, "private", "state")).mask(school % 3 == 0),
            "score": 1.5 * private + rng.normal(size=2_000),
        }
    )
    completed = lt.impute(rows, groups=["district", "school"], m=1, iterations=3, seed=0)[0]
    assert (completed.groupby("school").kind.nunique() == 1).all()
    # One pupil's score would get about 70% right.
    assert ((completed.kind == "private") == private)[school % 3 == 0].mean() > 0.9


@pytest.mark.parametrize("size", [4, 40])
def test_crossed_groups_keep_both_their_differences(size):
    rng = np.random.default_rng(0)
    first = np.arange(4_000) // size
    second = rng.integers(30, size=4_000)
    effects = [rng.normal(size=codes.max() + 1)[codes] for codes in (first, second)]
    y = pd.Series(sum(effects) + rng.normal(size=4_000))
    rows = pd.DataFrame({"a": first, "b": second, "y": lose(y, 0.3, rng)})
    for completed in lt.impute(rows, groups=["a", "b"], m=2, iterations=5, seed=0):
        for codes in (first, second):
            found, expected = (each.groupby(codes).mean().var() for each in (completed.y, y))
            assert found == pytest.approx(expected, rel=0.12)


def test_a_group_with_no_observed_value_gets_an_effect_of_its_own():
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(200), 20)
    y = pd.Series(rng.normal(size=200)[g] + rng.normal(size=4_000))
    result = lt.impute(
        pd.DataFrame({"g": g, "y": y.mask(g >= 100)}), groups="g", iterations=1, seed=0
    )
    found = np.mean([each.y[g >= 100].groupby(g[g >= 100]).mean().var() for each in result])
    assert found == pytest.approx(y[g < 100].groupby(g[g < 100]).mean().var(), rel=0.2)


# Wide tables, and many categories


def test_items_predict_as_scores_and_keep_their_correlations():
    rng = np.random.default_rng(0)
    full = surveys.items(1_000, 30, rng)
    result = lt.impute(surveys.with_gaps(full, full.columns, rng), m=2, iterations=5, seed=0)
    found, expected = (
        np.mean([each.astype(int).corr().to_numpy()[np.triu_indices(30, 1)] for each in frames])
        for frames in (result, [full])
    )
    assert found == pytest.approx(expected, abs=0.01)
    assert notes(result)["q0"].startswith(
        "taken as ordered, from '1' to '5'; ordered predictors enter as scores"
    )


def test_a_wide_table_chooses_the_predictors_that_matter():
    rng = np.random.default_rng(0)
    full = pd.DataFrame(rng.normal(size=(600, 150))).add_prefix("v")
    full["y"] = full.v7 - full.v99 + rng.normal(size=600)
    gaps = full.assign(y=lose(full.y, 0.4, rng))
    result = lt.impute(gaps, iterations=1, seed=0)
    chosen = result.methods.set_index("column").predictors["y"]
    assert {"v7", "v99"} <= {*chosen}
    assert notes(result)["y"] == f"{len(chosen)} of 150 predictors chosen"
    slopes = [lt.bayesglm("y ~ v7 + v99", each, engine="numpy").coef[1:] for each in result]
    assert_close(np.mean(slopes, axis=0), [1, -1], 0.12)
    asked = lt.impute(gaps, m=1, iterations=1, predictors=list(full))
    assert len(asked.methods.predictors.iloc[-1]) == 150


@pytest.mark.parametrize("kind", ["category", "str"])
def test_a_column_with_many_levels_is_imputed(kind):
    rng = np.random.default_rng(0)
    codes = rng.integers(300, size=5_000)
    rows = pd.DataFrame(
        {"f": pd.Series(codes).astype(kind), "x": codes / 100 + rng.normal(size=5_000)}
    )
    completed = lt.impute(rows.assign(f=rows.f[2_000:]), m=1, iterations=1, seed=0)[0]
    found, expected = (
        each.groupby("f", observed=True).x.transform("mean").var() for each in (completed, rows)
    )
    # Values that ignored x would leave 0.4 of it.
    assert found == pytest.approx(expected, rel=0.08)


def test_many_ordered_levels_are_matched_by_rank():
    rng = np.random.default_rng(0)
    codes = rng.integers(40, size=3_000)
    grades = pd.Categorical.from_codes(codes, [f"grade {i}" for i in range(40)], ordered=True)
    rows = pd.DataFrame({"f": grades, "x": codes / 10 + rng.normal(size=3_000)})
    gaps = rows.assign(f=rows.f[1_000:])
    result = lt.impute(gaps, m=1, iterations=1, seed=0)
    imputer = ChainedImputer(iterations=1, random_state=0).fit(rows[1_000:])
    for completed in (result[0][:1_000], imputer.transform(gaps[:1_000])):
        found = completed.f.cat.codes.corr(completed.x)
        assert found == pytest.approx(np.corrcoef(codes, rows.x)[0, 1], abs=0.04)
    assert result.plot_values("f").has_data()


def test_many_levels_follow_their_groups():
    rng = np.random.default_rng(0)
    region = rng.integers(10, size=2_000)
    town = pd.Series(region * 4 + rng.integers(4, size=2_000)).astype(str)
    rows = pd.DataFrame({"region": region, "town": lose(town, 0.3, rng)})
    completed = lt.impute(rows, groups="region", m=1, iterations=1, seed=0)[0]
    assert (completed.town.astype(int) // 4 == region).mean() > 0.98


def test_neither_the_order_of_columns_nor_their_types_change_the_draws():
    gaps = surveys.survey(300)
    other = gaps.assign(f0=gaps.f0.astype(object), f1=gaps.f1.cat.reorder_categories([*"edcba"]))
    found, expected = (lt.impute(each, m=1, seed=0)[0] for each in (other.iloc[:, ::-1], gaps))
    assert_frame_equal(found[list(gaps)].astype(object), expected.astype(object))


# Awkward input


@pytest.mark.parametrize(
    "ends",
    [
        np.array(["2020-01-01", "9999-12-31", "NaT", "1021-03-04"], "M8[s]"),
        [datetime.date.min, datetime.date.max, None, datetime.date(2021, 3, 4)],
        [datetime.time(9), datetime.time(17, 30), None, datetime.time(12)],
        pd.PeriodIndex(["2020-01", "9999-12", None, "2021-03"], freq="M"),
    ],
    ids=["datetime64", "dates", "times", "periods"],
)
def test_far_dates_are_imputed(ends):
    rows = pd.DataFrame({"end": ends, "x": [1, 2, 3, 4.0]})
    assert lt.impute(rows, m=1)[0].end[2] in list(rows.end.dropna())


def test_an_empty_arrow_column_is_passed_over():
    text = "x,g,notes\n1,a,\n2,b,\n,a,\n4,b,\n5,a,\n"
    with pytest.warns(lt.LogitreeWarning, match="'notes' stay unfilled"):
        result = lt.impute(pd.read_csv(io.StringIO(text), dtype_backend="pyarrow"), m=1, seed=1)
    assert result[0].x.notna().all()


def test_what_read_stata_makes_of_labels_is_explained(tmp_path):
    rows = pd.DataFrame({"age": [*range(20, 50), 99] * 3, "party": [1, 2, 3] * 31})
    labels = {"age": {99: "refused"}, "party": {1: "red", 2: "green", 3: "blue"}}
    rows.to_stata(tmp_path / "t.dta", write_index=False, value_labels=labels)
    read = pd.read_stata(tmp_path / "t.dta")
    with pytest.raises(
        lt.DataError, match="'age' is a Categorical of 30 numbers and the labels 'refused'"
    ):
        lt.impute(read)
    with pytest.raises(lt.DataError, match="'age' is a Categorical of 30 numbers"):
        lt.nested("party ~ age", read, engine="numpy")
    read["age"] = pd.to_numeric(read["age"].astype(object), errors="coerce")
    assert notes(lt.impute(read, m=1))["party"] == "taken as ordered, from 'red' to 'blue'"
    summary = str(lt.nested("party ~ age", read, engine="numpy").summary())
    assert "party is ordered, so it is chained in its order" in summary


def test_a_fit_that_fails_does_not_end_the_run(monkeypatch):
    monkeypatch.setattr(regression, "inverse_factor", lambda _: None)
    _, gaps = skipping(300, 0.2)
    with pytest.warns(lt.LogitreeWarning, match="no model could be fitted for .*'works'"):
        result = lt.impute(gaps, m=2, iterations=2, seed=0)
    assert result[1].notna().all(axis=None)
    assert impossible_share(gaps, result[1]) == 0
    assert "its model failed" in notes(result)["hours"]


@pytest.mark.parametrize("groups", [None, "g"])
def test_degenerate_columns_need_no_such_rescue(groups):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    full = pd.DataFrame(
        {
            "x": x, "twin": 2 * x, "side": x > 0, "band": pd.qcut(x, 4), "word": pd.qcut(x, 3).astype(str),
            "huge": 1e150 * rng.normal(size=200), "tiny": 1e-150 * x**2, "outlier": np.append(x[1:], 1e12),
            "rare": ["a"] * 197 + [*"bcd"],
        }
    )  # fmt: skip
    gaps = surveys.with_gaps(full, full.columns, rng).assign(g=np.arange(200) % 7)
    completed = lt.impute(gaps, groups=groups, seed=0)[4]
    assert completed.notna().all(axis=None)
    assert (completed.side == full.side).mean() > 0.95
