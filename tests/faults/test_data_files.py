"""Data files that are easy to read wrongly, against the values that went into them."""

import datetime
import io
import json
import shlex
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow
import pyreadstat
import pytest
from click.testing import CliRunner

import logitree as lt
from logitree.cli import main
from logitree.io.readers.files import read_data
from logitree.io.readers.request import Layout, Request

pytestmark = pytest.mark.filterwarnings("always::logitree.LogitreeWarning")

COUNTS = {0: (10, 6, 4), 1: (5, 5, 10)}
T = pd.DataFrame(
    [(x, y) for x, counts in COUNTS.items() for y, k in zip("abc", counts, strict=True) for _ in range(k)],
    columns=["x", "y"],
)  # fmt: skip
CODED = pd.concat([T, pd.DataFrame({"x": [99, 99], "y": "a"})], ignore_index=True)
FLAT = "--flat --tree a,b,c --engine numpy"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(command, code=0):
    result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def refusal(command):
    return run(command, 2).stderr


def table(command, **options):
    return pd.read_csv(io.StringIO(run(f"{command} --format csv").stdout), **options)


def cells(command):
    return table(command, dtype=str, keep_default_na=False)


def write(name, text):
    Path(name).write_text(text, encoding="utf-8", newline="")


def in_r(r, code, name, **inputs):
    r(f"{code}; 0", path=str(Path(name).resolve()), **inputs)


def assert_fits_as_t(path, options=""):
    """In T, the odds of a against the rest fall from 1 to 1/3."""
    assert table(f"fit {path} 'y ~ x' {FLAT} {options}").estimate[1] == pytest.approx(-np.log(3))


# Missing codes


@pytest.mark.parametrize("code", ["99", "99.00", "99,0", "9.9e1", "x=99", "X=+99"])
@pytest.mark.parametrize("layout", [{}, {"sep": ";", "decimal": ","}], ids=["points", "commas"])
def test_a_missing_code_matches_by_value(code, layout):
    CODED.astype({"x": float}).to_csv("t.csv", index=False, float_format="%.2f", **layout)
    assert_fits_as_t("t.csv", f"--na {code}")


@pytest.mark.parametrize("ending", ["dta", "sav"])
@pytest.mark.parametrize("options", ["--number x --na refused", "--na ' REFUSED'", "--na x=99.0"])
def test_a_missing_code_matches_by_label(ending, options):
    save = getattr(pyreadstat, f"write_{ending}")
    save(CODED, f"t.{ending}", variable_value_labels={"x": {99: "refused"}})
    assert_fits_as_t(f"t.{ending}", options)


def test_a_missing_code_matches_in_single_precision():
    rows = CODED.replace({"x": {99: 99.9}}).astype({"x": "float32"})
    rows.to_stata("t.dta", write_index=False)
    rows.to_parquet("t.parquet")
    for path in ("t.dta", "t.parquet"):
        assert_fits_as_t(path, "--na 99.9")


def test_a_code_for_one_column_leaves_the_others():
    write("t.csv", "age,score\n99,1\n30,99\n41,2\n52,3\n")
    assert cells("impute t.csv -m 1 --na score=99").iloc[:2, 2:].to_numpy().tolist() == [
        ["99", "1"], ["30", "NA"],
    ]  # fmt: skip
    assert "no column 'scor'" in refusal("impute t.csv --na scor=99")


def test_a_code_that_matches_nothing_is_named():
    CODED.to_csv("t.csv", index=False)
    said = run(f"fit t.csv 'y ~ x' {FLAT} --na 99 --na 98").stderr
    assert "--na '98' matches no cell" in said


def test_one_code_does_not_make_na_a_category():
    CODED.replace({"y": {"c": "NA"}}).to_csv("t.csv", index=False)
    assert "could be a category or a missing" in refusal("fit t.csv 'y ~ x' --na 99")
    assert "NA" in run("fit t.csv 'y ~ x' --engine numpy --na 99 --na y=").stdout


@pytest.mark.parametrize("first", [123456789012345600, 12345678901234567890123400])
@pytest.mark.parametrize("gap", ["", "NA", "-9"])
@pytest.mark.parametrize("separator", [",", ";"])
def test_long_identifiers_are_never_merged(first, gap, separator):
    rows = T.assign(id=[gap, *(str(first + i % 8) for i in range(39))])
    rows.to_csv("t.csv", index=False, sep=separator)
    run("fit t.csv 'y ~ x + (1 | id)' --engine numpy --na NA --na -9 --out t.fit")
    assert set(lt.load("t.fit").structure.encoding.groupings[0].levels) == set(rows.id[1:])


def test_a_group_keeps_its_leading_zero_in_new_data():
    rows = T.assign(id=np.where(T.index % 10 < 5, "01", "k2"))
    fit = lt.nested("y ~ x + (1 | id)", rows, engine="numpy")
    fit.save("t.fit")
    write("new.csv", "x,id\n0,01\n")
    assert table("predict t.fit new.csv").a[0] == pytest.approx(fit.predict(rows[:1]).a[0])


# Compressed files


@pytest.mark.parametrize("ending", ["gz", "bz2", "xz", "zip"])
def test_a_compressed_file_is_read(ending):
    T.to_csv(f"t.csv.{ending}", index=False)
    assert_fits_as_t(f"t.csv.{ending}")
    Path(f"cut.csv.{ending}").write_bytes(Path(f"t.csv.{ending}").read_bytes()[:-12])
    assert "cannot be unpacked" in refusal(f"fit cut.csv.{ending} 'y ~ x'")


def test_what_is_inside_chooses_the_reader():
    T.to_stata("t.dta.gz", write_index=False)
    assert_fits_as_t("t.dta.gz")
    with pyarrow.output_stream("t.csv.zst") as stream:
        stream.write(T.to_csv().encode())
    assert_fits_as_t("t.csv.zst")
    with zipfile.ZipFile("two.zip", "w") as archive:
        for name in ("a.csv", "b.csv"):
            archive.writestr(name, T.to_csv())
    assert "it holds 'a.csv', 'b.csv'" in refusal("fit two.zip 'y ~ x'")


# Spreadsheets


def workbook(rows, *merged):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for span in merged:
        book.active.merge_cells(span)
    book.save("t.xlsx")


def test_merged_cells_fill_their_rows():
    workbook([["A title"], ["x", "y"], *T.to_numpy().tolist()], "A1:B1", "A3:A22", "A23:A42")
    assert_fits_as_t("t.xlsx")


def test_merged_headers_and_cells_across_columns():
    rows = [["id", "scores", None], [None, "a", "b"], [5, 7, None], [9, 1, 2], [4, 3, 4]]
    workbook(rows, "A1:A2", "B1:C1", "B3:C3")
    long = cells("impute t.xlsx -m 1 --header 2")
    assert long.loc[0, ["id", "a", "b"]].tolist() == ["5", "7", "7"]


def test_merged_rows_in_an_open_document_are_refused():
    with zipfile.ZipFile("t.ods", "w") as archive:
        archive.writestr("content.xml", '<table:table-cell table:number-rows-spanned="20"/>')
    assert "merged across rows" in refusal("fit t.ods 'y ~ x'")


@pytest.mark.parametrize(("row", "column"), [(["#DIV/0!", "a"], "x"), ([1, "#DIV/0!"], "y")])
def test_an_error_cell_is_named(row, column):
    workbook([["x", "y"], *T.to_numpy().tolist(), row])
    assert f"in row 42, column '{column}', '#DIV/0!' is" in refusal("fit t.xlsx 'y ~ x'")
    assert_fits_as_t("t.xlsx", "--na '#DIV/0!'")


def test_a_sheet_is_never_chosen_in_silence():
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame([[*"abcd"]], columns=[*"klmn"]).to_excel(book, sheet_name="Notes")
        T.to_excel(book, sheet_name="Data", index=False)
    assert "the sheet 'Data' is read" in run(f"fit t.xlsx 'y ~ x' {FLAT}").stderr
    assert not run(f"fit t.xlsx 'y ~ x' {FLAT} --sheet Data").stderr
    assert "Choose one with --sheet" in refusal("impute t.xlsx")


# Row names and headers


@pytest.mark.parametrize(
    "text",
    [
        ",x,g\n0,1.0,a\n1,2.0,b\n2,,a\n3,4.0,b\n",
        '"","x","g"\n"1",1,"a"\n"2",2,"b"\n"3",NA,"a"\n"4",4,"b"\n',
        '"x" "g"\n"1" 1 "a"\n"2" 2 "b"\n"3" NA "a"\n"4" 4 "b"\n',
        '"x","g"\n"1",1,"a"\n"2",2,"b"\n"3",NA,"a"\n"4",4,"b"\n',
    ],
    ids=["pandas", "write.csv", "write.table", "write.table with commas"],
)
def test_impute_reads_a_file_with_row_names(text):
    write("t.csv", text)
    long = table("impute t.csv -m 1")
    assert list(long) == [".imp", ".id", "x", "g"]
    assert long.x[:4].fillna(0).tolist() == [1, 2, 0, 4]


def test_row_names_that_say_something_are_kept():
    rows = pd.DataFrame({"x": [1, None, 3, 4], "g": [*"abab"]}, ["Ka", "Up", "Rio", "Uno"])
    rows.to_csv("t.csv")
    rows.to_parquet("t.parquet")
    rows.to_excel("t.xlsx")
    for path in ("t.csv", "t.parquet", "t.xlsx"):
        assert table(f"impute {path} -m 1")[".row"].tolist() == [*rows.index] * 2


def test_fit_reads_what_write_table_writes(r):
    for options in ("", ", sep = '\\t', quote = FALSE", ", sep = ','"):
        in_r(r, f"write.table(d, path{options})", "t.txt", d=T)
        assert_fits_as_t("t.txt")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1.5,a\n2.5,b\n,a\n", "row 1 holds numbers where the columns' names should be"),
        ("x\tg\nr1\t1\ta\nr2\t\tb\n", "either row 1 or row 2 could name the columns"),
        ("x,x\n1,2\n,3\n", "2 of its columns are called 'x'"),
    ],
)
def test_impute_takes_no_row_of_data_for_the_header(text, words):
    write("t.csv", text)
    assert words in refusal("impute t.csv")


def column_x(numbers, mark, separator=";", **reading):
    """The numbers are written with decimal commas; for a `mark` of "." the two marks swap."""
    text = "x;z\n" + "".join(f"{number};0,25\n" for number in numbers.split())
    if mark == ".":
        text = text.translate(str.maketrans(",.", ".,"))
    pd.read_csv(io.StringIO(text), sep=";", dtype=str).to_csv("x.csv", sep=separator, index=False)
    return read_data(Request(path=Path("x.csv"), wanted=["x", "z"], **reading)).x.tolist()


@pytest.mark.parametrize("separator", ";,\t")
@pytest.mark.parametrize("mark", ",.")
def test_a_stray_decimal_mark_is_not_taken_for_thousands(mark, separator):
    for numbers in ("0,5 1,7 1.234 2,1", "1 2 1.234 3", "950,5 NA 1.234 2.500"):
        with pytest.raises(lt.LogitreeError, match=r"row 4, column 'x', '1.234' could be 1234 or"):
            column_x(numbers, mark, separator)
    assert column_x("0,5 1.234", mark, separator, layout=Layout(decimal=mark)) == [0.5, 1234]
    assert column_x("1.234,5 12.000 950", mark, separator) == [1234.5, 12000, 950]
    assert column_x("0,5 1.234 1.000.000", mark, separator) == [0.5, 1234, 1e6]
    assert column_x("12.000 950 3", mark, separator) == [12000, 950, 3]
    assert column_x("12.000 0 1.500", mark, separator) == [12000, 0, 1500]


@pytest.mark.parametrize(("mark", "separator"), [(",", ";"), (".", ",")])
def test_infinity_is_read_however_it_is_spelt(mark, separator):
    found = column_x("0,5 Infinity -INFINITY +Inf NA", mark, separator)
    np.testing.assert_array_equal(found, [0.5, np.inf, -np.inf, np.inf, np.nan])


def test_a_decimal_comma_is_not_taken_for_row_names():
    write("t.csv", "x,y\n" + "".join(f"{i},5,{y}\n" for i, y in enumerate(T.y)))
    assert "row 2 has more cells than the header" in refusal("fit t.csv 'y ~ x'")


# Labels, and R's files


def test_two_codes_with_one_label_are_not_merged_in_silence():
    rows = T.assign(g=[1, 2, 3, 3] * 10)
    pyreadstat.write_sav(rows, "t.sav", variable_value_labels={"g": {1: "no", 2: "so", 3: "so"}})
    command = "fit t.sav 'y ~ g' --engine numpy"
    assert "kept apart, as 'so (2)', 'so (3)'" in run(f"{command} --out t.fit").stderr
    assert {*table(f"{command} --levels g=no,so").term} == {"(Intercept)", "gso"}
    assert table("predict t.fit t.sav").a.nunique() == 3


@pytest.mark.parametrize("declared", ["na_values = 99", "na_range = c(90, Inf)"])
def test_rds_keeps_havens_labels_and_missing_values(r, declared):
    code = f"""
        d$x <- haven::labelled_spss(d$x, c(refused = 99), {declared})
        d$y <- haven::labelled(as.numeric(d$y), c(a = 1, b = 2, c = 3, lost = haven::tagged_na("a")))
        d$notes <- as.list(seq_len(nrow(d)))
        saveRDS(d, path)"""
    in_r(r, code, "t.rds", d=CODED)
    assert_fits_as_t("t.rds")
    assert "column 'notes' is not numbers" in refusal("impute t.rds")


def test_rds_keeps_long_integers_far_dates_and_latin_1(r):
    code = r"""
        d <- data.frame(
            id = bit64::as.integer64(c("90071992547409931", "-2147483648", NA, "7")),
            end = as.Date(c("9999-12-31", "1500-02-03", NA, "2020-01-01")),
            town = iconv(c("K\u00f6ln", "Gen\u00e8ve"), "UTF-8", "latin1"))
        saveRDS(d, path)
        Encoding(d$town) <- "unknown"
        saveRDS(d, paste0(path, ".old.rds"), version = 2)"""
    in_r(r, code, "t.rds")
    assert "--encoding latin1" in refusal("impute t.rds.old.rds")
    for source in ("t.rds", "t.rds.old.rds --encoding latin1"):
        assert cells(f"impute {source} -m 1").iloc[:3, 2:].to_numpy().tolist() == [
            ["90071992547409931", "9999-12-31", "Köln"],
            ["-2147483648", "1500-02-03", "Genève"],
            ["NA", "NA", "Köln"],
        ]


def test_a_date_past_the_year_9999_stops_only_a_reading_that_needs_it():
    rows = T.assign(end=4_000_000.0)
    pyreadstat.write_dta(rows, "t.dta", variable_format={"end": "%td"})
    assert_fits_as_t("t.dta")
    assert "a date outside the years 1 to 9999" in refusal("impute t.dta")


# What `logitree impute` writes


def test_impute_writes_observed_cells_as_they_were():
    rows = [
        [f"{90071992547409931 + i}", f"0210{i % 3}", f"-{i % 5}.50e-1" if i % 5 else "NA", ["true", "False"][i % 2], "+-"[i % 2]]
        for i in range(12)
    ]  # fmt: skip
    write("t.csv", "id;zip;x;flag;sign\n" + "".join(";".join(row) + "\n" for row in rows))
    long = cells("impute t.csv -m 1")
    assert long.iloc[:12, 2:].to_numpy().tolist() == rows
    assert set(long.x[12:]) == {row[2] for row in rows} - {"NA"}
    second = json.loads(run("impute t.csv -m 1 --format json").stdout)[1]
    assert [second[name] for name in ("id", "zip", "x")] == [90071992547409932, "02101", -0.15]


def survey():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "id": np.arange(60) + 1.0,
            "x": rng.normal(size=60).round(3),
            "n": rng.integers(9, size=60),
            "g": rng.choice(["south", "north", "West"], 60),
            "day": [datetime.date(2020, 1, 1 + i % 28) for i in range(59)] + [datetime.date.max],
        }
    )
    return rows.assign(**{name: rows[name].mask(rng.random(60) < 0.2) for name in "xng"}).assign(
        day=rows.day.where(rows.index % 7 != 1, None)
    )


def test_the_same_data_give_the_same_imputations_in_any_layout():
    rows = survey()
    rows.to_csv("plain.csv", index=False)
    rows.to_csv("commas.csv", sep=";", decimal=",", na_rep="NA", float_format="%.4f")
    rows.to_excel("t.xlsx", startrow=2, startcol=1, index=False)
    rows.to_parquet("t.parquet")
    pyreadstat.write_sav(rows, "t.sav")
    options = "-m 2 --iterations 2 --seed 1"
    expected = table(f"impute plain.csv {options}")
    assert expected[60:].notna().all(axis=None)
    for source in ("commas.csv --na NA", "t.xlsx", "t.parquet", "t.sav"):
        found = table(f"impute {source} {options}")
        pd.testing.assert_frame_equal(found[expected.columns], expected, check_dtype=False)


def test_dates_that_could_be_read_two_ways_are_refused():
    write("t.csv", "day,x\n01/02/2024,1\n03/04/2024,\n05/06/2024,2\n")
    assert "is not written as 2024-01-31 is" in refusal("impute t.csv")


def test_mice_reads_the_file_that_impute_writes(r):
    survey().replace({"g": {"West": "Süd"}}).to_csv("t.csv", index=False)
    run("impute t.csv -m 2 --iterations 2 --out long.csv")
    found = r(
        """imputed <- suppressWarnings(mice::as.mids(read.csv(path, stringsAsFactors = TRUE)))
        list(gaps = sum(imputed$where[, "g"]), g = as.character(mice::complete(imputed, 2)$g))""",
        path=str(Path("long.csv").resolve()),
    )
    assert found["gaps"] == survey().g.isna().sum()
    assert found["g"] == pd.read_csv("long.csv").g[120:].tolist()


def test_impute_says_what_csv_cannot_hold():
    write("t.csv", "land,sum,x\nNA,=1+1,1\nZA,b,\nNA,b,3\nZA,b,4\n")
    result = run("impute t.csv -m 1 --na ''")
    assert result.stdout.splitlines()[1:3] == ["0,1,NA,'=1+1,1", "0,2,ZA,b,"]
    assert "after an apostrophe" in result.stderr
    assert 'na.strings = ""' in result.stderr


def test_impute_takes_the_analysis():
    rows = survey().drop(columns="day")
    rows.to_csv("t.csv", index=False)
    found = table(
        "impute t.csv -m 1 --iterations 2 --seed 0 --formula 'n ~ x * g' --model bayesglm"
    )
    expected = lt.impute(rows, formula="n ~ x * g", model=lt.bayesglm, m=1, iterations=2, seed=0)
    pd.testing.assert_frame_equal(found, expected.to_long(), check_dtype=False)
    assert "need --formula" in refusal("impute t.csv --model polr")


# What a saved fit remembers


def test_predict_reads_a_file_as_fit_did():
    CODED.to_csv("t.csv", index=False)
    run(f"fit t.csv 'y ~ x' {FLAT} --na 99 --out t.fit")
    write("new.csv", "x\n0\n99.0\n98\n")
    for options, gaps in (("", [0, 1, 0]), ("--na 98", [0, 1, 1]), ("--na ''", [0, 0, 0])):
        assert table(f"predict t.fit new.csv {options}").a.isna().tolist() == gaps
    # This checks that the rows are those that were fitted.
    run("report t.fit page.html --data t.csv")


def test_a_column_that_only_the_fit_needed_may_be_absent():
    rows = pd.concat([T, pd.DataFrame({"x": [1], "y": "refused"})]).assign(id="01")
    rows.to_csv("t.csv", index=False)
    run(f"fit t.csv 'y ~ x' {FLAT} --na Y=refused --levels y=a,b,c --text id --out t.fit")
    write("new.csv", "x\n0\n")
    assert table("predict t.fit new.csv").a[0] == pytest.approx(0.5)


def test_the_remembered_layout_settles_only_what_a_file_leaves_open():
    rows = T.assign(x=np.where(T.x, "2.000", "1.000"), café=1)
    rows.to_csv("t.csv", index=False, encoding="cp1252")
    run(f"fit t.csv 'y ~ x' {FLAT} --decimal , --encoding cp1252 --out t.fit")
    assert table("predict t.fit t.csv").a.iloc[[0, -1]].tolist() == pytest.approx([0.5, 0.25])
    write("new.csv", "x,Įž\n1000.0,1\n2000.0,1\n")
    assert table("predict t.fit new.csv").a.tolist() == pytest.approx([0.5, 0.25])


def test_the_sheet_is_remembered():
    with pd.ExcelWriter("t.xlsx") as book:
        T[:3].to_excel(book, sheet_name="Pilot", index=False)
        T.to_excel(book, sheet_name="Main", index=False)
    run(f"fit t.xlsx 'y ~ x' {FLAT} --sheet Main --out t.fit")
    assert len(table("predict t.fit t.xlsx")) == len(T)


def test_predict_points_out_a_closing_note():
    T.to_csv("t.csv", index=False)
    run(f"fit t.csv 'y ~ x' {FLAT} --out t.fit")
    write("new.csv", "id,x\n7,0\nSource: a survey\n")
    assert "row 3 holds only 'Source: a survey'" in run("predict t.fit new.csv").stderr
