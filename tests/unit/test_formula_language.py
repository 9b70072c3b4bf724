"""What the formula layer refuses, freezes and tells about a variable. None of this needs R."""

import pickle
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import logitree as lt
from logitree.data.table import Table
from logitree.data.variables import evaluate, inputs_of
from logitree.formula.functions.catalogue import FUNCTIONS
from logitree.formula.terms import (
    Expression,
    frozen_r_code,
    has_polynomial_contrasts,
    is_stepped,
    learns_from_rows,
    parse_formula,
    quoted,
    tree_of,
    update_formula,
)
from logitree.formula.tree import walk
from tests.support import random_formulas
from tests.support.compare import assert_close
from tests.support.model_matrix import Design

ROWS = random_formulas.rows(72, seed=0)


def variable(text):
    (expression,) = parse_formula(f"y ~ {text}", ()).predictors
    return expression


def learned(text, rows=ROWS, times=None):
    """The frozen expression, and its values."""
    table, expressions = Table(rows), [variable(text)]
    times = np.ones(len(rows)) if times is None else times
    return evaluate(expressions, inputs_of(expressions, table), table, times)[0]


class TestBadInput:
    @pytest.mark.parametrize(
        ("before", "after", "message"),
        [
            ("y ~ x + ", "* z", "unexpected '\\*' at character 9"),
            ("y ~ odd ", "name", "unexpected 'name' at character 9. Put a column name"),
            ("y ~ log(x", "", "ends too early, at character 10. A \\) is missing"),
            ("y ~ log(x)", ") + z", "unexpected '\\)' at character 11"),
            ("y ~ I(g == ", "'p)", "nothing closes the ' at character 12"),
            ("y ~ I(x", "<-1)", "Write < - to compare"),
            ("y ~ d", "$x", "Name the column by itself"),
            ("y ~ x ", "~ z", "A formula has one ~"),
            ("y ~ x", "\u2212z", "unexpected '\u2212' at character 6"),
            ("y ~ I(g == ", "'\\q')", "is not an escape"),
            ("y ~ x +\n  z ", "g", "at line 2, character 5"),
            ("y ~ x\n", "+ z", "one expression, but another starts at line 2, character 1"),
        ],
    )
    def test_a_syntax_error_points_at_its_place(self, before, after, message):
        with pytest.raises(lt.FormulaError, match=message) as caught:
            parse_formula(before + after, ())
        *_, line, caret = str(caught.value).split("\n")
        assert line[caret.index("^") :] == after

    @pytest.mark.parametrize(
        ("wrong", "nearest"),
        [("np.log", "log"), ("base::sqrt", "sqrt"), ("Factor", "factor"), ("ploy", "poly"), ("i", "I"),
         ("as_ordered", "as.ordered"), ("splines::nss", "ns")],
    )  # fmt: skip
    def test_an_unknown_function_names_the_nearest(self, wrong, nearest):
        with pytest.raises(lt.FormulaError, match=f"nearest allowed function is {nearest}\\("):
            variable(f"{wrong}(x)")

    @pytest.mark.parametrize(
        ("right", "message"),
        [
            ("ns(x, dg = 3)", "ns() has no argument 'dg'"),
            ("pmin(x, narm = TRUE)", "Did you mean 'na.rm'"),
            ("sqrt(x, 2)", "too many arguments"),
            ("log(x = x, x = z)", "given x twice"),
            ("cut(x)", "needs its argument breaks"),
            ("cut(x, c(0, 0, 1))", "two of its breaks are equal"),
            ("I(0 < x < 1)", "comparisons cannot be chained"),
            ("I(flag && x > 0)", "Write & or |"),
            ("x + 2", "2 is not a term"),
            ("log(.)", "a dot stands for terms"),
            ("I(h > 'lo')", "its categories have no order"),
            ("I(o > 'middle')", "'middle' is not one of the levels"),
            ("I(g == c('p', 'Q'))", "write x %in% c(...)"),
            ("relevel(g, 'q')", "Did you mean 'Q'"),
            ("relevel(factor(k), 100000)", "position, from 1 to 4"),
            ("factor(g, labels = c('a', 'b'))", "2 labels for 3 levels"),
            ("poly(k, 4)", "needs more than 4 different values"),
            ("ns(x, 2.5)", "df must be a whole number"),
            ("ns(pmax(tied, 5), 2)", "every knot falls there"),
            ("ns(x, knots = z)", "knots must be a constant"),
            ("rescale(x, 'half')", "binary.inputs must be one of"),
            ("mean(x)", "does not give one value for each row"),
            ("x * (1 | g)", "parentheses of its own"),
            ("(1 | log(k))", "groups are given by columns"),
        ],
    )
    def test_a_misuse_is_explained(self, right, message):
        with pytest.raises(lt.FormulaError, match=re.escape(message)):
            Design(f"y ~ {right}", ROWS)

    @pytest.mark.parametrize(
        ("right", "message"),
        [
            ("abs(" * 41 + "x" + ")" * 41, "nested more than 40"),
            ("-" * 40_000 + "x", "nested more than 40"),
            ("I(" + "x^" * 20_000 + "x)", "nested more than 40"),
            ("/".join(f"v{i}" for i in range(5000)), "more than 100 variables"),
            ("(1 | " + "/".join(f"v{i}" for i in range(5000)) + ")", "more than 100 variables"),
            ("+".join(["(a+b+c+d+e+f+g+h+i+j+k+l)^99"] * 1500), "more than 5000 terms"),
        ],
        ids=lambda value: value[:20],
    )
    def test_limits_hold_without_any_data(self, right, message):
        with pytest.raises(lt.LimitError, match=message):
            parse_formula(f"y ~ {right}", ())

    def test_the_deepest_and_longest_formulas_work(self):
        assert_close(learned("abs(" * 40 + "x" + ")" * 40)[1].values, ROWS.x.abs(), 0)
        assert_close(
            learned("I(" + " + ".join(["tied"] * 5000) + ")")[1].values, 5000 * ROWS.tied, 0
        )
        formula = parse_formula("y ~ " + " + ".join(f"v{i}" for i in range(5000)), ())
        assert len(formula.terms) == 5000
        assert pickle.loads(pickle.dumps(formula)) in {formula}

    def test_random_text_is_parsed_or_refused(self):
        parsed = 0
        for seed in range(3000):
            with suppress(lt.FormulaError):
                parsed += bool(parse_formula(random_formulas.random_text(seed), tuple(ROWS)))
        assert 100 < parsed < 1500

    @pytest.mark.filterwarnings("ignore::logitree.RWarning")
    def test_arguments_of_any_kind_are_used_or_refused(self):
        used = 0
        for seed in range(3000):
            with suppress(lt.FormulaError, lt.LimitError, lt.DataError):
                design = Design(random_formulas.random_misuse(seed), ROWS)
                assert_close(design.on(ROWS), design.training, 0)
                used += 1
        assert 300 < used < 1500

    @pytest.mark.parametrize(
        ("code", "message"),
        [("system('ls') + x", "not allowed"), ("x; q()", "one expression"), ("x + secret", "not one of its columns")],
    )  # fmt: skip
    def test_code_from_a_file_is_checked_again(self, code, message):
        expression = Expression("log(x)", ("x",), code)
        with pytest.raises(lt.FormulaError, match=message):
            frozen_r_code(expression)
        with pytest.raises(lt.FormulaError, match=message):
            evaluate([expression], (), Table(ROWS))


LEARNERS = [
    "poly(x, 2, simple = TRUE)", "poly(scale(x), 2)", "poly(cbind(x), 2)", "poly(scale(x), z, degree = 2)",
    "scale(poly(x, 2))", "ns(scale(x), 3)", "bs(rescale(z), 5)", "I(poly(x, 2, simple = TRUE)^2)",
    "splines::ns(x - median(x), df = 2)", "rescale(g)", "rescale(flag, 'full')", "I(min(x)^2 * x)",
    "as.numeric(as.ordered(k))", "as.numeric(interaction(g, flag, drop = TRUE))", "ifelse(flag, factor(g), 0)",
]  # fmt: skip


class TestFreezing:
    @pytest.mark.parametrize("term", LEARNERS)
    def test_a_row_has_one_value_in_any_company(self, term):
        fit = lt.bayesglm(f"y ~ {term}", ROWS, engine="numpy")
        for rows in ([5], [0, 1, 2, 3]):
            assert_close(fit.predict(ROWS.iloc[rows]), fit.predict().iloc[rows], 1e-12)

    @pytest.mark.filterwarnings("ignore:.*beyond boundary knots")
    @pytest.mark.parametrize("term", LEARNERS)
    def test_weights_count_as_repeated_rows(self, term):
        times = np.arange(len(ROWS)) % 4
        weighted = learned(term, times=times.astype(float))[1].values.repeat(times, axis=0)
        assert_close(weighted, learned(term, ROWS.loc[ROWS.index.repeat(times)])[1].values, 1e-12)

    @pytest.mark.parametrize("term", LEARNERS)
    def test_frozen_code_learns_nothing_more(self, term):
        frozen, _ = learned(term)
        table = Table(ROWS.iloc[:9])
        assert evaluate([frozen], inputs_of([frozen], table), table, np.ones(9))[0][0] == frozen

    @pytest.mark.parametrize(
        "code", ["poly(x, 2, simple = TRUE)", "scale(x)", "ns(x, 3)", "x - mean(x)"]
    )
    def test_code_that_was_never_frozen_does_not_learn_from_new_rows(self, code):
        with pytest.raises(lt.FormulaError, match="Fit the model again"):
            evaluate([Expression(code, ("x",), code)], (), Table(ROWS))

    def test_a_new_level_inside_a_call_is_refused(self):
        fit = lt.bayesglm("y ~ as.numeric(factor(g))", ROWS, engine="numpy")
        with pytest.raises(lt.DataError, match="the level 'new' was not in the training data"):
            fit.predict(ROWS.assign(g="new"))

    def test_many_frozen_levels_are_one_node_and_read_back(self):
        odd = ['a", "b', "back\\slash", "line\nend", "NA_character_", "é\u202a", ")"]
        labels = sorted([*odd, *(f"level {number:03}" for number in range(300))])
        rows = pd.DataFrame({"g": pd.Categorical([*labels, None], labels)})
        frozen, _ = learned("as.numeric(factor(g, exclude = NULL))", rows)
        assert len(list(walk(tree_of(frozen)))) < 10
        assert frozen_r_code(frozen).endswith("NA_character_), exclude = NULL))")
        table = Table(rows[::-1])
        ((_, column),) = evaluate([frozen], inputs_of([frozen], table), table)
        assert column.values.tolist() == list(range(len(rows), 0, -1))

    def test_exported_code_is_exact_and_plain(self):
        rows = pd.DataFrame({"x": [-0.1, -0.1], "g": ["b", 'a"']})
        assert (
            frozen_r_code(learned("I(mean(x)^2 * x)", rows)[0])
            == "I((-0x1.999999999999ap-4)^2 * x)"
        )
        assert frozen_r_code(learned("relevel(g, 'b')", rows)[0]) == (
            'relevel(factor(g, c("a\\"", "b"), ordered = FALSE), ref = "b")'
        )


class TestLongIdentifiers:
    FIRST = 2**55

    @pytest.fixture(params=["int64", "uint64", "Int64", "int64[pyarrow]", "object"])
    def rows(self, request):
        return ROWS.assign(id=pd.Series(self.FIRST + np.arange(72) % 6).astype(request.param))

    @pytest.mark.parametrize(
        "term",
        [
            "factor(id)",
            "as.factor((id))",
            "as.character(id)",
            "I(factor(I(id)))",
            "interaction(id)",
        ],
    )
    def test_they_stay_distinct_levels(self, rows, term):
        fit = lt.bayesglm(f"y ~ {term}", rows, engine="numpy")
        assert fit.coef.index.tolist()[1:] == [f"{term}{self.FIRST + j}" for j in range(1, 6)]
        assert_close(fit.predict(rows.iloc[[3]]), fit.predict().iloc[[3]], 1e-12)

    @pytest.mark.parametrize(
        "term",
        ["I(id == {})", "I(id %in% c(7, {}))", "I(as.numeric(factor(id)) == 4)", "I(!is.na(factor(id, {})))",
         "I(as.numeric(relevel(id, '{}')) == 1)"],
    )  # fmt: skip
    def test_one_can_be_picked_out(self, rows, term):
        _, column = learned(term.format(self.FIRST + 3), rows)
        assert column.values.tolist() == (np.arange(72) % 6 == 3).tolist()

    def test_those_that_r_would_print_alike_stay_distinct(self):
        _, column = learned("factor(id)", pd.DataFrame({"id": [1e15, 1e15 + 1]}))
        assert column.levels == ("1e+15", "1000000000000001")

    def test_they_are_still_numbers(self, rows):
        assert_close(learned("log2(id)", rows)[1].values, 55, 1e-12)


class TestQuestions:
    @pytest.mark.parametrize(
        ("term", "expected"),
        [("x", False), ("log(x)", False), ("factor(g)", False), ("I(x * mean(1:3))", False), ("`mean(x)`", False),
         ("I(g == 'sd(')", False), ("I(x - mean(x))", True), ("splines::bs(x)", True), ("rescale(x)", True),
         ("offset(scale(x))", True), ("as.numeric(as.ordered(g))", True), ("relevel(g, 'p')", True),
         ("factor(g, labels = 'L')", True)],
    )  # fmt: skip
    def test_learns_from_rows(self, term, expected):
        assert learns_from_rows(variable(term)) == expected

    def test_a_frozen_variable_has_still_learned(self):
        assert learns_from_rows(learned("I(x - mean(x))")[0])

    @pytest.mark.parametrize(
        ("term", "expected"),
        [("x", False), ("poly(x, 2)", False), ("I(x * (z > 0))", False), ("ifelse(z > 0, x, 0)", False),
         ("pmin(abs(x), 1)", False), ("ifelse(is.na(x), 0, x)", False), ("I(x * (z > median(x)))", False),
         ("I(x > 0)", True), ("log(floor(x))", True), ("I(x %/% 2 * z)", True), ("I(x %in% 1:3)", True),
         ("cut(x, c(0, 1))", True), ("factor(x)", True), ("ifelse(no = 1, test = x, 2)", True),
         ("ifelse(z > 0, round(x), 0)", True), ("I(!x)", True), ("as.integer(x)", True)],
    )  # fmt: skip
    def test_is_stepped(self, term, expected):
        assert is_stepped(variable(term), "x") == expected

    @pytest.mark.parametrize(
        ("term", "expected"),
        [("ordered(k)", True), ("as.ordered(k)", True), ("I(ordered(k))", False), ("ordered(k) > 1", False), ("o", False)],
    )  # fmt: skip
    def test_has_polynomial_contrasts(self, term, expected):
        assert has_polynomial_contrasts(learned(term)[0]) == expected


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("y ~ x + (1 | g)", ". ~ . + z", "y ~ x + z + (1 | g)"),
        ("y ~ x + (1 | g)", ". ~ . * z", "y ~ x + z + x:z + (1 | g)"),
        ("y ~ x + (1 | g)", ". ~ z", "y ~ z"),
        ("y ~ x + (1 | g)", "~ . - x", "y ~ (1 | g)"),
        ("y ~ x + (1 + x | g)", "~ . - (x | g) + (1 | g)", "y ~ x + (1 | g)"),
        ("y ~ (x || g)", "~ . - (0 + x | g)", "y ~ (1 | g)"),
        ("y ~ (1 | a/b) - 1", "~ . - (1 | a:b)", "y ~ (1 | a) - 1"),
    ],
)
def test_update_keeps_or_removes_group_terms(old, new, expected):
    assert update_formula(old, new) == expected


def test_update_needs_the_old_terms():
    with pytest.raises(lt.FormulaError, match="the formula that it updates has a dot"):
        update_formula("y ~ .", ". ~ . - x")


@pytest.mark.parametrize(
    "right", ["(x > 0) * g + (!flag)", "g:x - g + h:(x %% 2)", "(x || g) + offset(z / 2) - 1"]
)
def test_the_right_side_reads_back_as_the_same_terms(right):
    formula = parse_formula(f"y ~ {right} # ); q()", ())
    again = parse_formula(f"y ~ {formula.right_side()}", ())
    assert (again.terms, again.offsets, again.groups) == (
        formula.terms,
        formula.offsets,
        formula.groups,
    )


@pytest.mark.parametrize(
    "name", ["a b", "a`b", "a\\b", "a\nb", "if", "NA", "_a", ".5", "größe", "आयु", "e\u0301", "\x01"]
)
def test_any_name_can_be_quoted(name):
    assert variable(quoted(name)) == Expression(quoted(name), (name,))


def test_only_a_spline_imports_scipys_splines():
    code = """import sys, logitree as lt, pandas as pd
rows = pd.DataFrame({"x": range(1, 9), "y": [1, 3, 2, 5, 4, 7, 9, 8]})
for term in ("poly(log(x), 2)", "ns(x, 2)"):
    lt.bayesglm(f"y ~ {term}", rows, engine="numpy")
    print("scipy.interpolate" in sys.modules)"""
    printed = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert printed.stdout.split() == ["False", "True"]


def test_the_manual_lists_every_function():
    page = (Path(__file__).parents[2] / "docs/formulas.md").read_text("utf-8")
    table = page[page.index("## Functions") : page.index("## Differences")]
    listed = {word for code in re.findall(r"`(.*?)`", table) for word in code.split()}
    assert set(FUNCTIONS) - listed == {"known_levels"}
