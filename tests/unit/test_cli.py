"""The command line, and data files as people really save them."""

import io
import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from click.testing import CliRunner

import logitree as lt
from logitree.cli import main
from logitree.cli.options import parse_tree
from tests.support import data
from tests.support.compare import assert_close

pytestmark = pytest.mark.filterwarnings("always::logitree.LogitreeWarning")

ROWS = data.toy(90).round(2).astype({"o": str})
CSV = ROWS.to_csv(index=False, lineterminator="\n")
FORMULA = "'o ~ x + g'"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("d.csv").write_text(CSV)


def run(command, code=0):
    result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stdout if code < 2 else result.stderr


def table(command):
    return pd.read_csv(
        io.StringIO(run(command + " --format csv")), keep_default_na=False, na_values=""
    )


def assert_clean_fit(file, options="", formula=FORMULA, rows=ROWS):
    expected = lt.nested("o ~ x + g", rows).tidy()
    found = table(f"fit {file} {formula} {options}")
    assert found.term.tolist() == expected.term.tolist()
    assert_close(found.estimate, expected.estimate, 1e-12)


@pytest.mark.r
def test_demo_doctor_and_setup():
    assert "Stage 2: parttime vs fulltime" in run("demo")
    assert "All is well" in run("doctor")
    assert "is ready" in run("setup")


@pytest.mark.r
def test_fit_predict_verify_and_export():
    assert "Stage 1: low vs mid+high" in run(
        f"fit d.csv {FORMULA} --tree 'low, mid, high' --out m.fit"
    )
    fit = lt.nested("o ~ x + g", ROWS, tree=["low", "mid", "high"])
    assert_close(table("predict m.fit d.csv").set_index("row"), fit.predict(), 1e-15)
    interval = table("predict m.fit d.csv --interval --level 0.8 --keep z")
    assert_close(interval.conf_low, fit.predict_interval(level=0.8).conf_low, 1e-15)
    assert interval.z.tolist() == np.repeat(ROWS.z, 3).tolist()
    assert table("predict m.fit d.csv --class").o.tolist() == fit.predict_class().tolist()
    assert json.loads(run("predict m.fit d.csv --stages --format json"))[0].keys() == {
        "row",
        *fit.tree.names,
    }
    assert "Pass --data" in run("verify m.fit", 2)
    assert json.loads(run("verify m.fit --data d.csv --format json"))["ok"] is True
    ROWS[1:].to_csv("fewer.csv", index=False)
    assert "R and Python differ" in run("verify m.fit --data fewer.csv", 1)
    run("export m.fit out --data d.csv")
    assert Path("out/refit.R").exists()
    run("report m.fit page.html --data d.csv --by y")
    assert "totals by y" in Path("page.html").read_text()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (
            "'o ~ x' --flat --link probit",
            lambda d: lt.nested("o ~ x", d, prior=lt.Prior.flat(), link="probit"),
        ),
        (
            "'o ~ x' --prior-scale 1 --prior-df 7 --link robit:4 --engine numpy",
            lambda d: lt.nested("o ~ x", d, prior=lt.Prior(scale=1, df=7), link=lt.Robit(4)),
        ),
        ("'o ~ .' --weights y", lambda d: lt.nested("o ~ .", d, weights="y")),
        (
            "'o ~ x' --tree low,mid,high --stage-formula 'mid vs high=~ z'",
            lambda d: lt.nested(
                "o ~ x", d, tree=["low", "mid", "high"], stage_formulas={"mid vs high": "~ z"}
            ),
        ),
        (
            "'o ~ x' --tree 'low < mid < high'",
            lambda d: lt.nested("o ~ x", d, tree=[lt.Ordered("low", "mid", "high")]),
        ),
        (
            "'o ~ x + (1 | g)' --tree low,mid,high --pooling partial",
            lambda d: lt.nested(
                "o ~ x + (1 | g)", d, tree=["low", "mid", "high"], pooling="partial"
            ),
        ),
        (
            "'o ~ x + z' --tree low,mid,high --pooling x=0.3",
            lambda d: lt.nested("o ~ x + z", d, tree=["low", "mid", "high"], pooling={"x": 0.3}),
        ),
        (
            "'o ~ x' --cluster g --sampling-weights y",
            lambda d: lt.nested("o ~ x", d, cluster="g", sampling_weights="y"),
        ),
        (
            """'o ~ x' --belief '{"at": {"x": 1}, "probability": {"mid": 0.3}, "sd": 0.05}'""",
            lambda d: lt.nested("o ~ x", d, beliefs=[lt.Belief({"x": 1}, {"mid": 0.3}, sd=0.05)]),
        ),
        (
            "'y ~ x' --model bayesglm --family binomial",
            lambda d: lt.bayesglm("y ~ x", d, family="binomial"),
        ),
        (
            "'o ~ x' --model polr --link probit --levels o=low,mid,high",
            lambda d: lt.polr("o ~ x", data.toy(90).round(2), method="probit"),
        ),
        ("'o ~ y' --model multinom --text y", lambda d: lt.multinom("o ~ factor(y)", d)),
    ],
)
def test_options_reach_the_model(options, expected):
    document = json.loads(run(f"fit d.csv {options} --format json"))
    assert_close(
        [row["estimate"] for row in document["coefficients"]], expected(ROWS).coef.to_numpy(), 1e-12
    )


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit d.csv 'o ~ xx'", "no column 'xx'. Did you mean 'x'"),
        ("fit d.csv 'o ~ x' --model polr --tree a,b", "--tree does not apply to --model polr"),
        ("fit d.csv 'o ~ x' --flat --prior-df 3", "--flat leaves no prior"),
        ("fit d.csv 'o ~ x' --link robit:x", "not a valid float"),
        ("fit d.csv 'o ~ x' --tree 'low, [mid'", "Cannot read the tree"),
        ("fit d.csv 'o ~ x' --out d.csv", "one of the inputs"),
        ("fit d.csv 'o ~ x' --out nowhere/m.fit", "Cannot write nowhere"),
        ("fit d.csv 'o ~ x' --sheet 1", "--sheet does not apply"),
        ("predict d.csv d.csv", "d.csv is not a fit"),
    ],
)
def test_refusals(command, message):
    assert message in run(command, 2)
    assert Path("d.csv").read_text() == CSV


def test_tree_syntax():
    assert parse_tree("""a b, ["x,y", 'z'], 1 < 2 < 3""") == [
        "a b",
        ["x,y", "z"],
        lt.Ordered("1", "2", "3"),
    ]
    assert parse_tree('["a", ["b", "c"]]') == [["a", ["b", "c"]]]


SAME = {
    "decimal commas": ROWS.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": ROWS.to_csv(index=False, decimal=","),
    "tabs and CRLF": ROWS.to_csv(index=False, sep="\t", lineterminator="\r\n"),
    "byte-order mark": "\ufeff" + CSV,
    "title": 'Survey, wave 2\n"x",,,,\n\n' + CSV,
    "empty rows": CSV.replace("\n", "\n\n,,,,\n", 5) + ",,,,\n \n",
    "row numbers": ROWS.to_csv(),
    "header case and padding": CSV.replace("x,z,g,y,o", "X , Z, G,Y ,O").replace(",p,", ", p ,"),
    "NA among numbers": CSV + "NA,1,p,1,low\n",
}


@pytest.mark.parametrize("variant", SAME)
def test_files_that_give_the_clean_fit(variant):
    Path("v.csv").write_text(SAME[variant], encoding="utf-8", newline="")
    assert_clean_fit("v.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV + "oops,1,p,1,low\n", "in row 92, column 'x', 'oops' is not a number"),
        (CSV.replace(",p,", ",NA,"), "'NA' could be a category or a missing value"),
        (CSV.replace(",p,", ",P,", 1), "only in case"),
        (CSV.replace(",p,", ",p.,", 1), "only in case or punctuation"),
        (CSV + "1,1,p,1,low,extra\n", "row 92 has more cells"),
        (CSV + CSV, "row 92 repeats the header"),
        (CSV + "Total,3,,40,\n", "looks like a total"),
        (
            ROWS.assign(x=ROWS.x.map("{:.0%}".format)).to_csv(index=False),
            "a number with a sign or unit",
        ),
        (ROWS.assign(x=pd.date_range("2020", periods=90)).to_csv(index=False), "is a date"),
        (
            ROWS[["o", "g"]]
            .assign(x=[f"{1 + i % 9}.{i:03}" for i in range(90)])
            .to_csv(index=False, sep=";"),
            "Pass --decimal",
        ),
        ("", "it is empty"),
        ("o,x,g\n", "no rows"),
    ],
    ids=lambda value: value[-20:],
)
def test_ambiguous_files_name_the_cause(text, message):
    Path("v.csv").write_text(text)
    assert message in run(f"fit v.csv {FORMULA}", 2)


def test_another_encoding_is_named_and_can_be_given():
    Path("v.csv").write_text("Größe\n" + CSV, encoding="cp1252")
    assert "--encoding cp1252" in run(f"fit v.csv {FORMULA}", 2)
    assert_clean_fit("v.csv", "--encoding cp1252")


def test_categories_called_na_and_none_are_kept():
    rows = ROWS.replace({"g": {"p": "NA", "q": "None"}})
    rows.to_csv("v.csv", index=False)
    assert_clean_fit("v.csv", "--na '' --out m.fit", rows=rows)
    assert table("predict m.fit v.csv").notna().all(axis=None)
    assert_clean_fit("v.csv", "--na NA", rows=rows[rows.g != "NA"])


def test_prediction_reads_columns_as_the_model_knew_them():
    lt.nested("o ~ x + k", ROWS.assign(k=["01", "02", "3"] * 30)).save("m.fit")
    Path("new.csv").write_text("k;x\n01;1,5\n3,0;\n")
    assert table("predict m.fit new.csv").low.isna().tolist() == [False, True]
    Path("new.csv").write_text("k,x\n04,1\n")
    assert "in row 2, column 'k', '04' is not one of" in run("predict m.fit new.csv", 2)


def test_other_formats(r):
    with pd.ExcelWriter("d.xlsx") as book:
        pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="About")
        ROWS.to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False)
    ROWS.to_parquet("d.parquet")
    r("saveRDS(d, path); 0", d=ROWS, path=str(Path("d.rds").resolve()))
    coded = ROWS.assign(g=ROWS.g.map({"p": 1, "q": 2, "r": 3}))
    labels = {"g": {1: "p", 2: "q", 3: "r", 9: "refused"}}
    pyreadstat.write_sav(coded, "d.sav", variable_value_labels=labels)
    pyreadstat.write_dta(coded, "d.dta", variable_value_labels=labels)
    for ending in ("xlsx", "parquet", "rds", "sav", "dta"):
        assert_clean_fit(f"d.{ending}")
        Path(f"bad.{ending}").write_bytes(Path(f"d.{ending}").read_bytes()[:200])
        assert f"Cannot read bad.{ending}" in run(f"fit bad.{ending} {FORMULA}", 2)


def test_a_stray_word_in_a_spreadsheet_is_named():
    ROWS.assign(x=["about 1", *ROWS.x[1:]]).to_excel("d.xlsx", index=False)
    assert "in row 2, column 'x', 'about 1' is not a number" in run(f"fit d.xlsx {FORMULA}", 2)


def test_groups_at_prediction():
    run("fit d.csv 'o ~ x + (1 | g)' --out m.fit")
    Path("new.csv").write_text("x,g\n0,p\n0,new\n")
    fitted, average = (
        table("predict m.fit new.csv"),
        table("predict m.fit new.csv --groups average"),
    )
    assert fitted.low[1] == pytest.approx(average.low[1], abs=1e-14)
    assert fitted.low[1] != pytest.approx(fitted.low[0], abs=1e-6)


def test_a_labelled_code_among_numbers_is_not_taken_as_a_number():
    rows = pd.concat([ROWS, ROWS.head(1).assign(x=99.0)])
    pyreadstat.write_sav(rows, "d.sav", variable_value_labels={"x": {99: "refused"}})
    assert "only some values of 'x' have labels ('99 = refused')" in run(f"fit d.sav {FORMULA}", 2)
    assert_clean_fit("d.sav", "--na refused")


def test_labels_stay_text_in_a_spreadsheet():
    ROWS.replace({"o": {"low": "=1+1", "mid": "@é", "high": "-2"}}).assign(id="+cmd").to_csv(
        "v.csv", index=False
    )
    assert (
        table(f"fit v.csv {FORMULA} --tree '=1+1, @é, -2' --out m.fit").stage[0] == "'=1+1 vs @é+-2"
    )
    run("predict m.fit v.csv --keep id --out p.csv")
    written = pd.read_csv("p.csv", encoding="utf-8-sig")
    assert written.columns.tolist() == ["row", "id", "-2", "'=1+1", "'@é"]
    assert written.id[0] == "'+cmd"


def test_impute_writes_the_long_format():
    gaps = ROWS.assign(o=ROWS.o.mask(ROWS.z > 1), y=ROWS.y.mask(ROWS.z < -1))
    gaps.to_csv("gaps.csv", index=False)
    run("impute gaps.csv -m 2 --iterations 3 --seed 4 --out long.csv")
    expected = lt.impute(gaps, m=2, iterations=3, seed=4).to_long()
    pd.testing.assert_frame_equal(pd.read_csv("long.csv"), expected, check_dtype=False)
    Path("noted.csv").write_text(
        gaps[["o", "x"]].to_csv(index=False, lineterminator="\n") + "Source: a survey\n"
    )
    assert "row 92 looks like a footnote" in run("impute noted.csv", 2)
    assert "gaps.csv" in run("impute gaps.csv --out gaps.csv", 2)


def test_compare_scores_saved_fits():
    fits = {"a.fit": "o ~ x", "b.fit": "o ~ z"}
    for name, formula in fits.items():
        run(f"fit d.csv '{formula}' --engine numpy --out {name}")
    fitted = {name: lt.nested(formula, ROWS, engine="numpy") for name, formula in fits.items()}
    scores = table("compare a.fit b.fit --data d.csv --seed 1")
    assert_close(scores.estimate, lt.compare(fitted, seed=1).estimate)
