"""lt.table, ratios, printed results and the figures of estimates."""

import json
import pickle

import docx
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

import logitree as lt
from logitree.cli import main
from tests.support import data
from tests.support.compare import assert_close
from tests.support.tables import Cells, html_rows, markdown_rows, rendered, word_rows

FLAT = {"prior": lt.Prior.flat(), "engine": "numpy"}
TWO_BY_TWO = pd.DataFrame({"yes": [10, 30], "no": [40, 20], "x": [0, 1]})
MARKUP = ["<b>x</b> &amp;", "*a* _b_ ~~c~~ `d`", "[a](b) | $x$", r"\input{f} 5% #1 --"]


def binomial(link="logit"):
    return lt.bayesglm("cbind(yes, no) ~ x", TWO_BY_TWO, family="binomial", link=link, **FLAT)


def nested(formula="o ~ x + g", frame=None, **options):
    return lt.nested(formula, data.toy(300) if frame is None else frame, engine="numpy", **options)


def test_an_odds_ratio_has_woolfs_interval():
    line = binomial().tidy(exponentiate=True).iloc[1]
    error = np.sqrt(1 / 10 + 1 / 40 + 1 / 30 + 1 / 20)
    expected = 6 * np.array([1, error, np.exp(-1.959964 * error), np.exp(1.959964 * error)])
    assert_close(
        line[["estimate", "std_error", "conf_low", "conf_high"]].to_numpy(float), expected, 1e-3
    )
    assert line.p_value == binomial().tidy().p_value[1]


@pytest.mark.parametrize(
    ("link", "name", "ratio"),
    [("logit", "odds", 6), ("log", "risk", 3), ("cloglog", "hazard", np.log(0.4) / np.log(0.8))],
)
def test_ratios_are_named_for_what_they_are(link, name, ratio):
    table = lt.table(binomial(link), exponentiate=True)
    assert f"Slopes are {name} ratios." in str(table)
    assert table.to_frame().estimate[1] == pytest.approx(ratio, rel=1e-5)


@pytest.mark.parametrize(
    ("outcome", "is_log"),
    [("log(w)", True), ("log(pmax(w, 1))", True), ("log(w, 2)", False), ("log10(w)", False), ("log(w) * log(w)", False)],
)  # fmt: skip
def test_only_a_natural_log_outcome_gives_ratios(outcome, is_log):
    fit = lt.bayesglm(f"{outcome} ~ x", data.toy().assign(w=lambda d: np.exp(d.z)), **FLAT)
    if is_log:
        assert "geometric mean ratios" in str(lt.table(fit, exponentiate=True))
    else:
        with pytest.raises(lt.SpecError, match="Under the identity link"):
            fit.tidy(exponentiate=True)


def test_the_inclusive_value_is_shown_and_never_exponentiated():
    fit = nested(inclusive="estimate")
    ratios = fit.tidy(exponentiate=True)
    assert_close(
        ratios.estimate.to_numpy(), [*np.exp(fit.coef.iloc[:-1]), fit.coef.iloc[-1]], 1e-12
    )
    assert ratios.std_error.iloc[-1] == fit.se.iloc[-1]
    line = [ratios.term.iloc[-1], f"{fit.coef.iloc[-1]:.3f}", ""]
    assert line in html_rows(lt.table(fit, exponentiate=True).to_html())


def test_models_line_up_by_term_and_stage():
    small, large = nested("o ~ g"), nested()
    ordered = lt.polr("o ~ x", data.toy(300), engine="numpy")
    rows = html_rows(lt.table({"A": ordered, "B": small, "C": large}, below="none").to_html())
    assert rows[:2] == [["", "A", "B", "C"], ["", "", *["low vs mid+high", "mid vs high"] * 2]]
    lines = {label: cells for label, *cells in rows[2:]}
    assert list(lines)[:6] == ["(Intercept)", "x", "gq", "gr", "low|mid", "mid|high"]
    slopes = [f"{value:.3f}" for value in (ordered.coef["x"], *large.coef.xs("x", level="term"))]
    assert lines["x"] == [slopes[0], "", "", *slopes[1:]]
    reached = str((data.toy(300).o != "low").sum())
    assert lines["Observations in stage"] == ["", *["300", reached] * 2]
    assert lines["AIC"][3] == f"{large.aic:.1f}"


def test_terms_are_chosen_renamed_and_starred():
    made = lt.table([binomial()], terms={"x": "Treated"}, stars=True, level=0.9, digits=1)
    assert html_rows(made.to_html())[:3] == [["", "(1)"], ["Treated", "1.8***"], ["", "[1.0, 2.5]"]]
    assert "90% intervals" in str(made)


def test_only_the_named_models_are_exponentiated():
    made = lt.table({"logit": binomial(), "probit": binomial("probit")}, exponentiate=["logit"])
    assert_close(
        made.to_frame().estimate[[1, 3]].to_numpy(), [6, binomial("probit").coef["x"]], 1e-5
    )
    assert "odds ratios (logit)" in str(made)


@pytest.mark.parametrize("unit", [1e-9, 1e4, 1e8, 1e13])
def test_no_unit_rounds_an_estimate_away(unit):
    fit = lt.bayesglm(
        "y ~ x", data.toy(300).assign(x=lambda d: d.x * unit), family="binomial", **FLAT
    )
    _, (_, estimate), (_, error), *_ = html_rows(lt.table(fit, terms=["x"]).to_html())
    assert float(estimate) == pytest.approx(fit.coef["x"], rel=0.01, abs=0)
    assert float(error.strip("()")) == pytest.approx(fit.se["x"], rel=0.05, abs=0)


def test_coefficients_of_the_same_name_each_get_a_line():
    frame = data.toy().assign(g=lambda d: np.where(d.z > 0, "1", "0"), g1=lambda d: d.x)
    fit = lt.bayesglm("y ~ g + g1", frame, **FLAT)
    lines = [row for row in html_rows(lt.table(fit).to_html()) if row[0] == "g1"]
    assert [row[1] for row in lines] == [f"{value:.3f}" for value in fit.coef.iloc[1:]]


def test_group_scales_are_shown_and_never_exponentiated():
    fit = nested("o ~ x + (1 | town)", data.toy(300).assign(town=np.arange(300) % 20))
    lines = {row[0]: row[1:] for row in html_rows(lt.table(fit, exponentiate=True).to_html())}
    scales = fit.scales.query("term == '(Intercept)'").estimate
    assert lines["SD of (Intercept) by town"] == [f"{value:.3f}" for value in scales]
    assert lines["Groups of town"] == ["20", ""]


@pytest.mark.parametrize("label", MARKUP)
def test_labels_stay_text(label, tmp_path):
    frame = data.toy().assign(g=lambda d: np.where(d.z > 0, label, " "))
    made = lt.table({label: lt.bayesglm("y ~ g", frame, **FLAT)}, caption=label)
    made.to_docx(tmp_path / "table.docx")
    word = word_rows(docx.Document(tmp_path / "table.docx"))
    for rows in (html_rows(made.to_html()), markdown_rows(made.to_markdown()), word):
        assert (rows[0][1], rows[3][0]) == (label, f"g{label}")
    allowed = {"div", "p", "table", "caption", "thead", "tbody", "tfoot", "tr", "th", "td"}
    assert Cells(made.to_html()).tags | Cells(rendered(made.to_markdown())).tags <= allowed


@pytest.mark.parametrize(
    ("label", "written"),
    [
        (r"\input{f}", r"{{\textbackslash}input\{f\}}"),
        ("5% & $x_1$ #", r"{5\% \& \$x\_1\$ \#}"),
        ("[0,1)|a--b", r"{[0,1)\textbar{}a-{}-b}"),
        ("≥é", r"{\ensuremath{\geq}\'e}"),
    ],
)
def test_latex_prints_a_label_and_does_not_obey_it(label, written):
    latex = lt.table(binomial(), terms={"x": label}).to_latex()
    assert f"\n{written} & " in latex


def test_control_characters_are_spelt_out(tmp_path):
    made = lt.table({"a\x00\nb\x1b": binomial()})
    made.to_docx(tmp_path / "table.docx")
    assert word_rows(docx.Document(tmp_path / "table.docx"))[0][1] == r"a\x00\nb\x1b"
    assert r"a\x00\nb\x1b" in str(made)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda fit: lt.table({}), "no fits to show"),
        (lambda fit: lt.table("fit"), r"as \{name: fit\}; got str"),
        (lambda fit: lt.table({"a": fit.tidy()}), "'a' must be a fit"),
        (lambda fit: lt.table({1: fit, "1": fit}), "Several fits are called '1'"),
        (lambda fit: lt.table(fit, terms=["xx"]), "a coefficient 'xx'. Did you mean 'x'"),
        (lambda fit: lt.table(fit, terms=[]), "terms must list"),
        (lambda fit: lt.table(fit, digits=-1), "digits must be"),
        (lambda fit: lt.table(fit, level=95), "level must be between"),
        (lambda fit: lt.table(fit, below="se"), "below must be one of"),
        (lambda fit: lt.table(fit, stars="yes"), "stars must be True or False"),
        (lambda fit: lt.table({"a": fit}, exponentiate=["b"]), "no model 'b'"),
        (lambda fit: lt.table({"a": fit, "b": binomial("probit")}, exponentiate=True), "model 'b': Under the probit"),
        (lambda fit: lt.table(fit).to_latex(label="a"), "refers to a caption"),
        (lambda fit: lt.table(fit, caption="c").to_latex(label="a}"), "label may hold only"),
        (lambda fit: fit.tidy(exponentiate="no"), "exponentiate must be True or False"),
    ],
)  # fmt: skip
def test_refusals(call, words):
    with pytest.raises(lt.SpecError, match=words):
        call(binomial())


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("logitree.results.tables.table.find_spec", lambda name: None)
    with pytest.raises(lt.SpecError, match="'tables' extra"):
        lt.table(binomial()).to_markdown()


def test_a_result_is_a_data_frame_in_every_other_way():
    effects = nested().effects()
    plain = pd.DataFrame(effects)
    assert type(pickle.loads(pickle.dumps(effects))) is pd.DataFrame
    assert repr(effects[["term", "estimate"]]) == repr(plain[["term", "estimate"]])
    assert repr(effects.iloc[:0, :2]) == repr(plain.iloc[:0, :2])
    long = pd.concat([effects.assign(term="a long name for a term")] * 20)
    assert repr(long).endswith("[180 rows x 7 columns]")
    assert "estimate" in repr(long.set_index(["term", "contrast"]))


# Figures


def dots(ax):
    """Each series' estimates."""
    return {bars.get_label(): np.asarray(bars[0].get_xdata(), float) for bars in ax.containers}


@pytest.mark.parametrize("plot", ["coefficients", "effects"])
def test_units_do_not_change_a_figure(plot):
    drawn = []
    for unit in (1, 1000):
        fit = nested("o ~ x * z + g", data.toy(300).eval(f"x = x * {unit}"), prior=lt.Prior.flat())
        ax = getattr(fit.plot, plot)(ax=Figure().subplots())
        drawn.append(np.concatenate(list(dots(ax).values())))
    assert_close(*drawn, 1e-5)
    step = float(f"{2000 * data.toy(300).x.std(ddof=0):.3g}")
    assert f"(per {step:,.0f})" in ax.get_yticklabels()[0].get_text()


def test_a_shared_slope_is_drawn_once(tmp_path):
    fit = nested(pooling={"x": "complete"})
    fit.save(tmp_path / "a.fit")
    drawn = dots(lt.load(tmp_path / "a.fit").plot.coefficients(ax=Figure().subplots()))
    assert [len(values) for values in drawn.values()] == [2, 2, 1]
    assert_close(drawn["shared by all"], [fit.coef.iloc[1]], 1e-12)
    assert "The stages share one slope for x." in str(lt.table(fit))


def test_there_is_a_curve_for_each_value():
    fit = nested("o ~ x * g")
    ax = fit.plot.curves(
        "x", at={"g": None}, categories=["high"], raw=False, ax=Figure().subplots()
    )
    assert [line.get_label() for line in ax.lines] == ["p", "q", "r"]
    for line in ax.lines:
        expected = fit.predict({"x": line.get_xdata(), "g": line.get_label()})["high"]
        assert_close(line.get_ydata(), expected.to_numpy(), 1e-12)
    with pytest.raises(lt.SpecError, match="gives 8 settings"):
        fit.plot.curves("g", at={"x": range(8)})
    with pytest.raises(lt.SpecError, match=r"no category 'hihg' to draw\. Did you mean 'high'"):
        fit.plot.curves("x", categories=["hihg"])


# The command line


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nested().save("a.fit", data=True)
    nested("o ~ x").save("b.fit")
    data.toy(20).to_csv("other.csv", index=False)
    return lambda line: CliRunner().invoke(main, line.split(), catch_exceptions=False)


def test_the_table_command_writes_what_python_does(run, tmp_path):
    made = lt.table({"a": nested(), "b": nested("o ~ x")}, exponentiate=True)
    assert run("table a.fit b.fit --exponentiate").output == f"{made}\n"
    for ending in ("tex", "md", "docx"):
        assert run(f"table a.fit b.fit --exponentiate --out t.{ending}").exit_code == 0
    assert (tmp_path / "t.tex").read_text() == made.to_latex()
    assert (tmp_path / "t.md").read_text() == made.to_markdown()
    assert word_rows(docx.Document("t.docx"))[0] == ["", "a", "a", "b", "b"]


@pytest.mark.parametrize(
    ("line", "arguments"),
    [
        ("--variable x=0,1 --by g", {"variables": {"x": (0, 1)}, "by": "g"}),
        ("--variable g --at x=-1,1.5", {"variables": "g", "at": {"x": [-1, 1.5]}}),
        ("--over other.csv --level 0.5", {"at": data.toy(20), "level": 0.5}),
    ],
)
def test_the_effects_command_gives_what_python_does(run, line, arguments):
    printed = pd.DataFrame(json.loads(run(f"effects a.fit {line} --format json").output))
    expected = nested().effects(**arguments)
    assert list(printed.contrast) == list(expected.contrast)
    assert_close(printed.conf_low.to_numpy(), expected.conf_low.to_numpy(), 1e-9)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("table a.fit --out t.pdf", "Cannot tell the format"),
        ("table a.fit --format docx", "needs --out"),
        ("table a.fit a.fit", "a different --name"),
        ("table a.fit --term x --label a --label b", "one --label for each --term"),
        ("table a.fit --out a.fit", "one of the inputs"),
        ("effects b.fit", "holds no training rows"),
        ("effects a.fit --at x=low", "'x' holds numbers"),
        ("effects a.fit --variable x=1", "Give two values of 'x'"),
        ("effects a.fit --at x=1 --over other.csv", "Choose one of"),
    ],
)
def test_commands_refuse(run, line, words):
    result = run(line)
    assert result.exit_code == 2
    assert words in result.output


def test_latex_keeps_a_tall_table_on_its_pages():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(400, 30))).add_prefix("x").assign(y=rng.normal(size=400))
    fit = lt.bayesglm("y ~ .", rows, engine="numpy")
    with pytest.warns(lt.LogitreeWarning, match="may run off its page. Pass longtable=True"):
        lt.table(fit).to_latex()
    models = {f"Model {number}": fit for number in range(12)}
    latex = lt.table(models, terms=list(rows)[:15], caption="Many").to_latex()
    assert latex.count(r"\begin{table}") == latex.count(r"\toprule") == 2
    assert latex.count("(continued)") == latex.count(r"\caption") == 1
