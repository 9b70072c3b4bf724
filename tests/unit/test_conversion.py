"""Every pandas dtype reaches the model as what it is, directly and through R."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import logitree as lt
from tests.support import data
from tests.support.compare import assert_close, assert_same_fit

ROWS = data.toy().assign(k=np.arange(60) % 7)


def fit(term, frame, **options):
    return lt.bayesglm(f"y ~ {term}", frame, family="binomial", **options)


NUMBERS = {
    **{dtype: lambda k, dtype=dtype: k.astype(dtype) for dtype in (
        "int8", "uint32", "uint64", "float32", "Int64", "UInt8", "Float32", "Float64", "object",
        "int64[pyarrow]", "double[pyarrow]", "Sparse[int]", "Sparse[float]")},
    "object floats": lambda k: k.astype(float).astype(object),
    "decimal": lambda k: k.map(lambda v: Decimal(int(v))),
    "arrow decimal": lambda k: k.map(lambda v: Decimal(int(v))).astype(pd.ArrowDtype(pa.decimal128(5, 2))),
    "timedelta": lambda k: pd.to_timedelta(k, unit="s"),
    "object timedelta": lambda k: pd.to_timedelta(k, unit="s").astype(object),
    "arrow duration": lambda k: pd.to_timedelta(k, unit="s").astype("duration[ms][pyarrow]"),
}  # fmt: skip


@pytest.mark.parametrize("term", ["k", "I(k * k)"])
@pytest.mark.parametrize("dtype", NUMBERS)
def test_numbers_stay_numbers(dtype, term):
    assert_same_fit(fit(term, ROWS.assign(k=NUMBERS[dtype](ROWS.k))), fit(term, ROWS), 1e-12)


@pytest.mark.parametrize("term", ["k", "I(k + 1)"])
@pytest.mark.parametrize("dtype", ["Int64", "Float32", "int64[pyarrow]", "object", "Sparse[float]"])
def test_missing_numbers_are_missing(dtype, term):
    gap = np.nan if dtype.startswith("Sparse") else pd.NA
    result = fit(term, ROWS.assign(k=pd.Series([gap, *ROWS.k[1:]], dtype=dtype)))
    assert_same_fit(result, fit(term, ROWS.iloc[1:]), 1e-12)


@pytest.mark.parametrize(("term", "name"), [("b", "bTRUE"), ("I(!b)", "I(!b)TRUE")])
@pytest.mark.parametrize(
    ("dtype", "gap"),
    [("object", np.nan), ("object", None), ("boolean", pd.NA), ("bool[pyarrow]", pd.NA)],
)
def test_a_missing_boolean_is_not_true(dtype, gap, term, name):
    plain = ROWS.assign(b=ROWS.z > 0)
    result = fit(term, plain.assign(b=pd.Series([gap, *plain.b[1:]], dtype=dtype)))
    assert result.coef.index[1] == name
    assert_same_fit(result, fit(term, plain.iloc[1:]), 1e-12)
    assert result.predict().isna().tolist() == [True] + [False] * 59


@pytest.mark.parametrize(
    "dtype", ["object", "string", "string[pyarrow]", "category", pd.ArrowDtype(pa.string()),
              pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))],
)  # fmt: skip
def test_text(dtype):
    column = pd.Series([None, *ROWS.g[1:]], dtype=dtype)
    assert_same_fit(fit("g", ROWS.assign(g=column)), fit("g", ROWS.iloc[1:]), 1e-12)


@pytest.mark.parametrize("base", [2**31, -(2**31), 46_341])
def test_large_integers_are_doubles(base):
    whole = ROWS.assign(k=ROWS.k * 100_000 + base)
    result = fit("k + I(k * k)", whole)
    assert result.nobs == 60
    assert_close(result.predict(), fit("k + I(k * k)", whole.astype({"k": float})).predict(), 0)


def test_a_missing_value_made_in_r_comes_back_missing():
    result = fit("I(as.integer(ifelse(k > 0, k, NA))) + I(ifelse(x > 1, NA, z > 0))", ROWS)
    assert result.nobs == ((ROWS.k > 0) & (ROWS.x <= 1)).sum()


@pytest.mark.parametrize(
    "outcome", [lambda s: s, lambda s: s.astype(pd.CategoricalDtype([1, 2, 10], True))]
)
def test_an_outcome_of_numbers_keeps_its_order_and_type(outcome):
    result = lt.nested("o ~ x", ROWS.assign(o=outcome(ROWS.o.cat.codes.map({0: 1, 1: 2, 2: 10}))))
    assert result.tree.to_list() == [1, 2, 10]
    assert result.predict().columns.tolist() == [1, 2, 10]
    assert result.predict_class().cat.categories.dtype.kind == "i"


def test_intervals_keep_their_order():
    rows = ROWS.assign(band=pd.cut(ROWS.k, [-1, 2, 4, 10]))
    assert fit("band", rows).coef.index.tolist() == ["(Intercept)", "band(2, 4]", "band(4, 10]"]
    assert lt.nested("band ~ x", rows).predict().columns.tolist() == list(rows.band.cat.categories)


def test_an_ordered_predictor_gets_dummies_unless_the_formula_asks():
    assert fit("o", ROWS).coef.index.tolist() == ["(Intercept)", "omid", "ohigh"]
    assert fit("ordered(o)", ROWS).coef.index.tolist() == [
        "(Intercept)",
        "ordered(o).L",
        "ordered(o).Q",
    ]


@pytest.mark.parametrize("term", ["f", "factor(f)"])
def test_text_sorts_as_in_python(term):
    rows = ROWS.assign(f=["apple", "Banana", "élan"] * 20)
    assert fit(term, rows).coef.index.tolist()[1:] == [f"{term}apple", f"{term}élan"]


@pytest.mark.parametrize(
    "dates",
    [[datetime.date(2020, 1, 1)] * 60, pd.date_range("2020", periods=60, tz="Etc/GMT+2"),
     pd.date_range("2020", periods=60), pd.period_range("2020", periods=60, freq="M")],
)  # fmt: skip
def test_dates_are_refused(dates):
    with pytest.raises(lt.DataError, match="'when' holds dates"):
        fit("when", ROWS.assign(when=dates))


def test_a_stray_word_among_numbers_is_named():
    rows = ROWS.astype({"x": object})
    rows.loc[7, "x"] = "n/a"
    with pytest.raises(lt.DataError, match="'n/a' in row 7"):
        fit("x", rows)


@pytest.mark.parametrize(
    "index", [[5, 5, 3] * 20, pd.MultiIndex.from_product([range(30), ["a", "b"]])]
)
def test_the_index_is_kept(index):
    rows = ROWS.set_axis(index)
    result = fit("scale(x)", rows)
    assert result.predict().index.equals(rows.index)
    assert result.predict_interval().row.tolist() == rows.index.tolist()


@pytest.mark.parametrize(
    "name", ["row.names", "check.names", "größe", "a b", "q`\"'\n", "log", "T", "...", 7]
)
@pytest.mark.parametrize("wrapper", ["{}", "I({} + 0)", "."])
def test_any_column_name_works(name, wrapper):
    quoted = "`" + str(name).replace("`", "\\`") + "`"
    rows = ROWS[["y", "x"]].rename(columns={"x": name})
    if name == "...":
        with pytest.raises(lt.FormulaError, match=r"\.\.\."):
            fit(wrapper.format(quoted), rows)
    else:
        assert_close(
            fit(wrapper.format(quoted), rows).coef.to_numpy(), fit("x", ROWS).coef.to_numpy()
        )


def test_duplicate_and_empty_column_names():
    rows = pd.concat([ROWS[["y", "x"]], ROWS.z, ROWS.z, ROWS.k.rename("")], axis=1)
    assert_same_fit(fit("x", rows), fit("x", ROWS))
    with pytest.raises(lt.DataError, match="Several columns are called 'z'"):
        fit("z", rows)
    with pytest.raises(lt.FormulaError, match="has no name"):
        fit(".", rows.drop(columns="z"))


def test_two_coefficients_may_share_a_name():
    rows = ROWS.assign(g=np.where(ROWS.g == "p", "0", "1"), g1=ROWS.x)
    clash, plain = fit("g + g1", rows), fit("g + x", rows)
    assert clash.coef.index.tolist() == ["(Intercept)", "g1", "g1"]
    assert_close(clash.predict(), plain.predict(), 0)


def test_levels_that_look_missing_are_levels():
    rows = ROWS.assign(f=["NA", "", "None"] * 20)
    assert fit("f", rows).nobs == fit("factor(f)", rows).nobs == 60


def test_nothing_passes_from_one_fit_to_the_next_with_the_same_formula():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.integers(0, 3, 60), "y": rng.random(60) < 0.3})
    for y, stage in ((rows.y, "FALSE vs TRUE"), (rows.y.astype(int).astype("category"), "0 vs 1")):
        for x, terms in ((rows.x, ["x"]), (rows.x.astype("category"), ["x1", "x2"])) * 2:
            coef = lt.nested("y ~ x", rows.assign(x=x, y=y), engine="numpy").coef
            assert coef.index.tolist() == [(stage, term) for term in ("(Intercept)", *terms)]
            assert coef.index.names == ["stage", "term"]
            coef.index.names = ["a", "b"]


def test_a_column_never_beats_an_argument():
    w = np.arange(60) % 3 + 1
    assert_same_fit(
        fit("x", ROWS.assign(w=1, weights=1), weights=w), fit("x", ROWS.assign(n=w), weights="n")
    )


def test_a_series_of_weights_is_aligned_or_refused():
    w = pd.Series(np.arange(60) % 3 + 1)
    assert_same_fit(fit("x", ROWS, weights=w[::-1]), fit("x", ROWS, weights=w))
    with pytest.raises(lt.DataError, match="index differs"):
        fit("x", ROWS, weights=w.set_axis(range(1, 61)))


@pytest.mark.r
def test_data_sets_come_back_with_their_types():
    survey = lt.r_dataset("survey", "MASS")
    assert survey.Smoke.cat.categories.tolist() == ["Heavy", "Never", "Occas", "Regul"]
    assert survey.Pulse.isna().sum() == 45
    assert data.housing().Sat.cat.ordered
    assert data.housing().Freq.dtype == np.int64
    assert lt.r_dataset("mtcars").index[0] == "Mazda RX4"
    assert lt.r_dataset("Titanic").Freq.sum() == 2201
    with pytest.raises(lt.DataError, match="Did you mean 'Womenlf'"):
        lt.r_dataset("womenlf", "carData")
    with pytest.raises(lt.DataError, match="no package 'nope'"):
        lt.r_dataset("x", "nope")
