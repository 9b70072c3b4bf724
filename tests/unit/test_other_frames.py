"""Frames and series of polars and pyarrow give what the same data give in pandas."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import logitree as lt
from logitree.data.table import Table
from logitree.frames import as_pandas
from tests.support import data
from tests.support.compare import assert_close, assert_same_fit
from tests.support.processes import run_python

LEVELS = ["low", "mid", "high"]
ROWS = data.toy().assign(n=np.arange(60) % 3 + 1)
COLUMNS = {name: ROWS[name].tolist() for name in ROWS}
FRAMES = {
    "polars": lambda: pl.DataFrame(COLUMNS, schema_overrides={"o": pl.Enum(LEVELS)}),
    "pyarrow": lambda: pa.Table.from_pandas(ROWS),
    "record batch": lambda: pa.RecordBatch.from_pandas(ROWS),
}
SERIES = {
    "polars": pl.Series,
    "array": pa.array,
    "chunked": lambda values: pa.chunked_array([values[:7], values[7:]]),
}


def fit(frame, formula="o ~ x + g", **options):
    return lt.nested(formula, frame, engine="numpy", **options)


@pytest.mark.parametrize("library", FRAMES)
def test_a_frame_fits_and_predicts_as_pandas_does(library):
    frame = FRAMES[library]()
    found, expected = fit(frame, weights="n"), fit(ROWS, weights="n")
    assert_same_fit(found, expected, 0)
    assert found.tree.to_list() == LEVELS
    pd.testing.assert_frame_equal(found.predict(frame), expected.predict(ROWS))
    pd.testing.assert_frame_equal(found.effects(), expected.effects())


@pytest.mark.parametrize("library", FRAMES)
def test_a_frame_is_imputed_as_pandas_is(library):
    gaps = ROWS.assign(x=ROWS.x.mask(ROWS.z > 1))
    frame = (
        pl.from_pandas(gaps).cast({"o": pl.Enum(LEVELS)}) if library == "polars" else pa.table(gaps)
    )
    found, expected = (lt.impute(rows, m=2, seed=1)[0] for rows in (frame, gaps))
    assert_close(found.x, expected.x, 0)
    assert found.o.cat.categories.tolist() == LEVELS


@pytest.mark.parametrize("library", SERIES)
def test_a_series_of_weights_is_matched_by_position(library):
    shuffled_index = ROWS.set_axis(np.arange(60)[::-1])
    found = fit(shuffled_index, weights=SERIES[library](COLUMNS["n"]))
    assert_same_fit(found, fit(ROWS, weights="n"), 0)
    with pytest.raises(lt.DataError, match="one value for each of the 60 rows"):
        fit(ROWS, weights=SERIES[library](COLUMNS["n"][1:]))


def test_an_enum_keeps_its_order_and_its_unused_levels():
    enum = pl.Series(["a", None, "z"], dtype=pl.Enum(["z", "m", "a"]))
    for source in (pl.DataFrame({"f": enum}), {"f": enum}):
        column = Table(source).column("f")
        assert (column.labels, column.ordered) == (("z", "m", "a"), True)
        assert column.values.tolist() == [2, -1, 0]


def test_a_polars_categorical_has_polars_order_whatever_the_order_of_the_rows():
    frame = pl.DataFrame({"f": ["z", None, "a", "m"], "other": list("wxyb")}).cast(pl.Categorical)
    assert frame["f"].drop_nulls().sort().to_list() == ["a", "m", "z"]
    for rows in (frame, frame.reverse()):
        assert Table(rows).column("f").labels == ("a", "m", "z")
    assert Table(frame).column("f").values.tolist() == [2, -1, 0, 1]


@pytest.mark.parametrize("ordered", [False, True])
def test_an_arrow_dictionary_keeps_its_order(ordered):
    dictionary = pa.DictionaryArray.from_arrays([2, None, 0], ["z", "m", "a"], ordered=ordered)
    column = Table(pa.table({"f": dictionary})).column("f")
    assert (column.labels, column.ordered) == (("z", "m", "a"), ordered)
    assert column.values.tolist() == [2, -1, 0]


def test_an_ordered_arrow_dictionary_inside_pandas_keeps_its_order():
    dictionary = pa.DictionaryArray.from_arrays([2, None, 0], ["z", "m", "a"], ordered=True)
    column = Table(pd.DataFrame({"f": pd.arrays.ArrowExtensionArray(dictionary)})).column("f")
    assert (column.labels, column.values.tolist()) == (("z", "m", "a"), [2, -1, 0])


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table])
def test_nulls_are_missing_and_large_identifiers_stay_apart(make):
    table = Table(
        make({"id": [2**60, None, 2**60 + 1], "b": [True, None, False], "t": ["a", None, "b"]})
    )
    assert table.categories("id").labels == (2**60, 2**60 + 1)
    assert table.column("b").kind == "logical"
    for name in table.names:
        assert table.column(name).missing().tolist() == [False, True, False]


def test_columns_that_no_model_can_use_are_refused_only_when_used():
    frame = FRAMES["polars"]().with_columns(
        wide=pl.col("n").cast(pl.Int128), pair=pl.concat_list("x", "z"), day=pl.date(2020, 1, "n")
    )
    assert_close(fit(frame, "o ~ wide").predict(), fit(ROWS, "o ~ n").predict(), 0)
    with pytest.raises(lt.DataError, match="'day' holds dates"):
        fit(frame, "o ~ day")
    with pytest.raises(lt.DataError, match="'pair' holds mixed values"):
        fit(frame, "o ~ pair")


def test_an_arrow_table_made_from_pandas_gets_its_index_back():
    rows = ROWS.set_axis(np.arange(60) ** 2)
    pd.testing.assert_frame_equal(as_pandas(pa.Table.from_pandas(rows)), rows)


def test_a_lazy_frame_and_repeated_names_are_refused():
    with pytest.raises(lt.DataError, match=r"lazy frame.*\.collect\(\)"):
        fit(FRAMES["polars"]().lazy())
    with pytest.raises(lt.DataError, match="Several columns of data share a name"):
        fit(pa.table([[1], [2]], names=["x", "x"]))


def test_pandas_input_never_imports_narwhals():
    code = """
    import sys
    from logitree.data.table import Table
    table = Table(data.toy())
    for weights in ([1] * 60, table.series("y"), table.series("y").to_numpy()):
        table.attach("weights", weights)
    print("narwhals" in sys.modules)
    """
    assert run_python(code) == "False\n"


def test_an_ordered_model_refuses_an_order_that_nobody_chose():
    columns = {"o": data.toy().o.astype(str).tolist(), "x": data.toy().x.tolist()}
    coded = pa.table(columns | {"o": pa.array(columns["o"]).dictionary_encode()})
    for frame in (pl.DataFrame(columns).cast({"o": pl.Categorical}), coded):
        with pytest.raises(lt.DataError, match="no order"):
            lt.polr("o ~ x", frame)
    chosen = pl.DataFrame(columns).cast({"o": pl.Enum(["low", "mid", "high"])})
    assert lt.polr("o ~ x", chosen).coef.equals(lt.polr("o ~ x", data.toy()).coef)
