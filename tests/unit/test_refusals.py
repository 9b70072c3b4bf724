"""Bad input gets an error that names the cause, in the user's own labels."""

import numpy as np
import pandas as pd
import pytest

import logitree as lt
from tests.support import data

ROWS = data.toy()
FLAT = lt.Prior.flat()


def changed(column, row, value):
    return ROWS.assign(**{column: ROWS[column].mask(ROWS.index == row, value)})


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("o ~ X", "no column 'X' in data. Did you mean 'x'"),
        ("oo ~ x", "no column 'oo' in data. Did you mean 'o'"),
        ("o ~ . - zz", "no column 'zz'"),
        ("o ~ log(zz)", "Did you mean 'z'"),
        ("o ~ I(x * T)", "Write TRUE"),
        ("o ~ I(x * pi)", "no column 'pi'"),
        ("o ~ df", "no column 'df'"),
        ("o ~ x**2", r"write I\(x\^2\) for a power"),
        ("o ~ z + x^2", r"write I\(x\^2\) for a power"),
        ("o ~ x +", "ends too early, at character 8"),
        ("o ~ x\n+ z", "one expression"),
        ("o + x", "has no ~"),
        ("~ x", "needs an outcome"),
        ("o ~ 0", "nothing to estimate"),
        ("o ~ C(g)", r"Write factor\(x\)"),
        ("o ~ np.log(x)", r"calls np.log\(\), which is not allowed"),
        ("o ~ I(2)", "uses no column"),
        ("o ~ x + o", "both sides"),
        ("o ~ log(g)", r"log\(g\): non-numeric"),
        ("o ~ offset(g)", "single column of numbers"),
        (None, "must be text"),
    ],
)
def test_formulas(formula, message):
    with pytest.raises(lt.FormulaError, match=message):
        lt.nested(formula, ROWS)


@pytest.mark.parametrize(
    "template",
    [
        "o ~ I(x + 0 * file.create({}))",
        "{{file.create({}); o ~ x}}",
        "o ~ x; file.create({})",
        "o ~ I(x + base::file.create({}))",
        "o ~ I(x + (function() file.create({}))())",
        "o ~ I(x + (file.create)({}))",
        "o ~ I(x + 'file.create'({}))",
        "o ~ I(x + get('file.create')({}))",
        "o ~ C(g, 'file.create', {})",
        "o ~ I(x + (z <- file.create({})))",
        "factor(o, levels = file.create({})) ~ x",
        "o ~ I(x + ({} |> file.create()))",
    ],
)
def test_a_formula_runs_no_other_code(template, tmp_path):
    with pytest.raises(lt.FormulaError):
        lt.nested(template.format(repr(str(tmp_path / "f"))), ROWS)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        (["low", "mid"], "leaves out 'high'"),
        (["low", "mid", ["high", "low"]], "lists 'low' twice"),
        (["low", "mid", "hihg"], "'hihg', which is not a category.*Did you mean 'high'"),
        (["low", [], "mid", "high"], "empty list"),
        (["low", {"mid", "high"}], "order of a tree matters"),
        (["low"], "at least two"),
        ("low", "must be a list"),
        (lt.Split("low", lt.Split("mid", "high", "s"), "s"), "Two stages are called 's'"),
    ],
)
def test_trees(tree, message):
    with pytest.raises(lt.SpecError, match=message):
        lt.nested("o ~ x", ROWS, tree=tree)


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (changed("x", 3, np.inf), {}, "'x' is infinite in row 3"),
        (
            ROWS.assign(w=[1, 1, -2] * 20),
            {"weights": "w"},
            r"not negative, but 'w' is -2 in row 2 \(and 19 more\)",
        ),
        (ROWS, {"weights": [1, 2]}, "each of the 60 rows"),
        (ROWS, {"weights": "g"}, "Weights must be numbers"),
        (ROWS, {"weights": np.zeros(60)}, "No rows are left"),
        (ROWS.assign(x=np.nan), {}, "'x' is missing in every row"),
        (
            ROWS.assign(x=[f"id{i}" for i in range(60)]),
            {},
            "'x' has 60 different values.*identifier",
        ),
        (ROWS.assign(x="same"), {}, "'x' is 'same' in every fitted row"),
        (ROWS.assign(o="low"), {}, "at least two categories"),
        (ROWS.assign(x=1e200 * ROWS.x), {}, "'x' are too large or too small"),
        (ROWS[ROWS.o != "mid"], {}, "No fitted rows have 'o' equal to 'mid'.*remove_unused"),
        (ROWS[ROWS.o != "mid"], {"tree": ["low", "mid", "high"]}, "'mid'. Remove it from the tree"),
        (ROWS.head(0), {}, "no rows"),
        (ROWS.to_numpy(), {}, "must be a pandas DataFrame"),
    ],
)
def test_data(frame, options, message):
    with pytest.raises(lt.DataError, match=message):
        lt.nested("o ~ x", frame, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "R"}, "engine must be one of"),
        ({"link": "logistic"}, "link of stage 'low vs mid\\+high' must be one of 'logit'"),
        ({"link": {"low vs mid": "probit"}}, "Did you mean 'low vs mid\\+high'"),
        ({"prior": 2.5}, "must be an lt.Prior"),
        ({"prior": lt.Prior(scale={"xx": 1})}, "names 'xx'.*Did you mean 'x'"),
        ({"stage_formulas": {"mid vs high": "o ~ z"}}, "no left side"),
        ({"stage_formulas": {"second": "~ z"}}, "stage 'second', which is not in the tree"),
        ({"available": {"top": "y"}}, "'top' is not a category"),
        ({"link": lt.Robust(), "engine": "r"}, "engine='r' cannot fit stage"),
        ({"tree": [lt.Ordered("low", "mid", "high")], "link": lt.Robit()}, "link of stage"),
        (
            {"tree": [lt.Ordered("low", "mid", "high")], "prior": lt.Prior(intercept_scale=1)},
            "has no intercept",
        ),
    ],
)
def test_arguments(options, message):
    with pytest.raises(lt.SpecError, match=message):
        lt.nested("o ~ x", ROWS, **options)


@pytest.mark.parametrize(
    "make",
    [lambda: lt.Prior(scale=0), lambda: lt.Prior(df=np.nan), lambda: lt.Prior(mean=np.inf),
     lambda: lt.Prior(scale={"x": -1}), lambda: lt.Prior(scale=[1, 2]), lambda: lt.Prior(scaled="no"),
     lambda: lt.Robit(0), lambda: lt.Robust(0.5), lambda: lt.Ordered("a", "b"), lambda: lt.Ordered(["a", "b", "c"])],
)  # fmt: skip
def test_specs_check_themselves(make):
    with pytest.raises(lt.SpecError):
        make()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("x ~ z", {"family": "binomial"}, "must be between 0 and 1, but it is .* in row"),
        ("x ~ z", {"family": "poisson"}, "must be zero or more"),
        ("y ~ z", {"family": "Gamma"}, "must be positive"),
        ("g ~ z", {"family": "binomial"}, r"Use lt\.nested"),
        ("g ~ z", {}, "gaussian family needs numbers"),
        ("cbind(y, y) ~ z", {}, "family='binomial'"),
        ("y ~ z", {"family": "binomal"}, "family must be one of"),
        ("y ~ z", {"family": "poisson", "link": "probit"}, "link of the poisson family"),
        ("y ~ z", {"variance": "mu"}, "for family='quasi'"),
        ("y ~ z", {"prior_scale": [1, 2]}, r"has 2 values, but the model's slopes are \['z'\]"),
        ("y ~ 0 + z", {"prior_mean_for_intercept": 1}, "the model has no intercept"),
    ],
)
def test_bayesglm(formula, options, message):
    with pytest.raises(lt.LogitreeError, match=message):
        lt.bayesglm(formula, ROWS, **options)


@pytest.mark.parametrize(
    ("term", "new", "message"),
    [
        ("g", {"g": "Q"}, "'g' has values that the model was not fitted on: 'Q'. Did you mean 'q'"),
        ("factor(y)", {"y": 2}, "not fitted on: '2'"),
        ("relevel(g, 'q')", {"g": "s"}, "level 's' was not in the training data"),
        ("x", {"x": "1.5"}, "held numbers when the model was fitted"),
        ("x", {"x": np.inf}, "'x' is infinite in row 0"),
        ("x", {"z": 1}, "no column 'x' in the new data"),
    ],
)
def test_new_rows(term, new, message):
    with pytest.raises(lt.DataError, match=message):
        lt.nested(f"o ~ {term}", ROWS).predict(new)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
def test_separation_under_a_flat_prior_names_the_stage_and_the_term(engine, link):
    rows = data.table_t((15, 12, 3), (10, 10, 0))
    rows["noise"] = np.random.default_rng(1).normal(size=len(rows))
    assert 0 < lt.nested("y ~ x", rows, engine=engine).predict({"x": 1})["c"].item() < 0.1
    with pytest.raises(
        lt.SeparationError, match="stage 'b vs c' by maximum likelihood: 'x' separates"
    ):
        lt.nested("y ~ noise + x", rows, prior=FLAT, link=link, engine=engine)


def test_one_separated_row_among_many_is_found(engine):
    rows = data.toy(20_000).assign(rare=lambda d: d.index == 0)
    with pytest.raises(lt.SeparationError, match="'rareTRUE' separates"):
        lt.nested("y ~ x + rare", rows, prior=FLAT, engine=engine)


def test_separation_matters_only_where_there_is_no_prior(engine):
    rows = data.separated().assign(z=[0, 1] * 4)
    assert np.isfinite(
        lt.nested("y ~ x + z", rows, prior=lt.Prior(scale={"z": np.inf}), engine=engine).se
    ).all()
    with pytest.raises(lt.SeparationError, match="'x' separates"):
        lt.nested("y ~ x + z", rows, prior=lt.Prior(scale={"x": np.inf}), engine=engine)


def test_a_poisson_group_of_zeros_is_separation(engine):
    rows = pd.DataFrame({"g": list("aaabbb"), "n": [1, 3, 2, 0, 0, 0]})
    flat = {"prior_scale": np.inf, "prior_scale_for_intercept": np.inf}
    with pytest.raises(lt.SeparationError, match="'gb' separates"):
        lt.bayesglm("n ~ g", rows, family="poisson", engine=engine, **flat)


def test_non_convergence_names_the_stage(engine, monkeypatch):
    monkeypatch.setattr("logitree.model.posterior.MAX_STEPS", 2)
    with pytest.raises(lt.ConvergenceError, match=r"stage 'low vs mid\+high': it did not converge"):
        lt.nested("o ~ x", ROWS, engine=engine)


@pytest.mark.r
def test_rs_warnings_name_the_stage():
    with pytest.warns(
        lt.RWarning, match="stage '0 vs 1': fitted probabilities numerically 0 or 1"
    ) as caught:
        lt.nested("y ~ x", changed("x", ROWS.y.idxmax(), 500.0), prior=FLAT)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("k ~ x", "1,000 categories; the limit is 200"),
        ("o ~ a * b", "10,000 columns, 9,801 of them for a:b"),
        ("o ~ " + " + ".join(["x"] * 20_000), "characters; the limit"),
        ("o ~ " + "*".join(f"v{i}" for i in range(40)), "more than 5000 terms"),
        ("o ~ (" + "+".join(f"v{i}" for i in range(60)) + ")^30", "more than 5000 terms"),
        ("o ~ " + "abs(" * 45 + "x" + ")" * 45, "nested more than 40"),
        ("o ~ " + "(" * 900 + "x" + ")" * 900, "nested more than 40"),
        ("o ~ poly(x, 1e6, raw = TRUE)", "limited to 100 columns"),
        ("o ~ ns(x, df = 1e7)", "limited to 100 columns"),
        ("o ~ I(x %in% 1:1e12)", "range is too long"),
    ],
    ids=lambda value: value[:24],
)
def test_limits(formula, message):
    k = np.arange(1000)
    rows = data.toy(1000).assign(k=k, a=(k % 100).astype(str), b=(k // 10).astype(str))
    with pytest.raises(lt.LimitError, match=message):
        lt.nested(formula, rows)


def test_a_long_formula_below_the_limit_works():
    rng = np.random.default_rng(0)
    wide = (
        pd.DataFrame(rng.normal(size=(6000, 1200))).add_prefix("v").assign(y=rng.normal(size=6000))
    )
    assert (
        len(lt.bayesglm("y ~ " + " + ".join(wide.columns[:-1]), wide, engine="numpy").coef) == 1201
    )


def test_a_tree_that_contains_itself_is_refused():
    tree = ["low"]
    tree.insert(0, tree)
    with pytest.raises(lt.LimitError, match="nested more than"):
        lt.nested("o ~ x", ROWS, tree=tree)
