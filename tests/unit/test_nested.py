"""Trees, availability, and one answer for the same data in any shape."""

import numpy as np
import pandas as pd
import pytest

import logitree as lt
from tests.support import data
from tests.support.compare import assert_close, assert_same_fit

FLAT = lt.Prior.flat()
EVEN = pd.DataFrame({"y": list("abcde") * 3 + ["d", "d", "b", "e"]})


@pytest.mark.parametrize(
    ("tree", "names"),
    [
        (list("abcde"), ["a vs b+c+d+e", "b vs c+d+e", "c vs d+e", "d vs e"]),
        ([["a", "b"], ["c", ("d", "e")]], ["a+b vs c+d+e", "a vs b", "c vs d+e", "d vs e"]),
        (
            lt.Split(["a", "b"], lt.Ordered("e", "d", "c"), name="top"),
            ["top", "a vs b", "e < d < c"],
        ),
        (None, ["d vs b+e+a+c", "b vs e+a+c", "e vs a+c", "a vs c"]),
    ],
)
def test_stages_are_named_depth_first(tree, names):
    fit = lt.nested("y ~ 1", EVEN, tree=tree)
    assert fit.coef.index.get_level_values("stage").unique().tolist() == names
    assert lt.nested("y ~ 1", EVEN, tree=fit.tree).tree == fit.tree
    assert lt.nested("y ~ 1", EVEN, tree=fit.tree.to_list()).tree == fit.tree


@pytest.mark.r
def test_an_ordered_outcome_is_chained_in_its_order_unless_frequency_is_asked_for():
    options = {"data": data.housing(), "weights": "Freq"}
    assert lt.nested("Sat ~ 1", **options).tree.to_list() == ["Low", "Medium", "High"]
    assert lt.nested("Sat ~ 1", tree="frequency", **options).tree.to_list() == [
        "High",
        "Low",
        "Medium",
    ]


def test_a_tree_may_leave_out_an_unused_category():
    rows = data.toy().query("o != 'mid'")
    assert lt.nested("o ~ x", rows, tree=["high", "low"]).predict().columns.tolist() == [
        "low",
        "high",
    ]


@pytest.mark.parametrize("tree", [list("abc"), list("bca"), [["a", "b"], "c"]])
def test_every_flat_tree_gives_a_saturated_tables_shares(engine, tree):
    fit = lt.nested("y ~ x", data.table_t(), tree=tree, prior=FLAT, engine=engine)
    assert_close(fit.predict({"x": [0, 1]}).to_numpy(), [[0.5, 0.3, 0.2], [0.25, 0.25, 0.5]])
    errors = fit.predict_interval({"x": 0}).std_error.to_numpy()
    assert_close(errors, np.sqrt(np.array([0.5 * 0.5, 0.3 * 0.7, 0.2 * 0.8]) / 20), 1e-5)


def random_counts(seed):
    rng = np.random.default_rng(seed)
    rows = 25 if seed % 2 else 400
    frame = pd.DataFrame(rng.poisson([3, 2, 2], (rows, 3)), columns=list("abc"))
    return frame.assign(x=rng.gamma(2, size=rows), g=rng.choice(["p", "q", "r"], rows))


@pytest.mark.parametrize(
    ("table", "right", "tree"),
    [
        (data.counts(), "x", None),
        (random_counts(1), "x * g", None),
        (random_counts(2), "x + g + offset(x / 9)", [["c", "a"], "b"]),
        (random_counts(3), "ns(x, 3) + g", None),
        (random_counts(4), "poly(x, 2) + I(scale(x)^3)", None),
        (random_counts(5), "x + g", [lt.Ordered("a", "b", "c")]),
    ],
)
def test_rows_weights_and_counts_agree(engine, table, right, tree):
    options = {"tree": tree, "engine": "auto" if tree and len(tree) == 1 else engine}
    weighted = data.weighted(table)
    one_each = lt.nested(
        f"y ~ {right}", data.expanded(weighted).sample(frac=1, random_state=0), **options
    )
    for other in (
        lt.nested(f"y ~ {right}", weighted, weights="n", **options),
        lt.nested(f"cbind(a, b, c) ~ {right}", table, **options),
    ):
        assert_same_fit(other, one_each, 1e-10)
        assert (other.nobs, other.tree) == (one_each.nobs, one_each.tree)
        assert other.loglik == pytest.approx(one_each.loglik, abs=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_row_order_term_order_and_units_change_no_probability(engine, seed):
    rng, rows = np.random.default_rng(seed), data.toy(80, seed)
    changed = rows.assign(x=rows.x * 10.0 ** rng.integers(-6, 9)).sample(frac=1, random_state=seed)
    expected = lt.nested("o ~ x * z + g", rows, engine=engine).predict()
    assert_close(
        lt.nested("o ~ g + z:x + z + x", changed, engine=engine).predict().sort_index(),
        expected,
        1e-10,
    )


@pytest.mark.r
def test_multiplying_the_weights_leaves_a_flat_fit(engine):
    formula, rows = "Sat ~ Infl + Type + Cont", data.housing().assign(many=lambda d: d.Freq * 100)
    for model in (
        lt.polr,
        lambda *args, **more: lt.nested(*args, prior=FLAT, engine=engine, **more),
    ):
        assert_close(
            model(formula, rows, weights="many").coef,
            model(formula, rows, weights="Freq").coef,
            1e-6,
        )


def test_missing_rows_are_dropped_once_for_all_stages(engine):
    rows = data.toy().assign(z=lambda d: d.z.mask(d.index < 5))
    options = {"stage_formulas": {"mid vs high": "~ . + log(abs(z))"}, "engine": engine}
    fit = lt.nested("o ~ scale(x)", rows, **options)
    assert_same_fit(fit, lt.nested("o ~ scale(x)", rows.dropna(), **options), 1e-12)
    assert "55 observations (5 rows with missing values dropped)" in str(fit.summary())


@pytest.mark.r
def test_a_dot_leaves_out_the_weights():
    fit = lt.nested("Sat ~ .", data.housing(), weights="Freq")
    assert "Freq" not in fit.coef.index.get_level_values("term")


class TestAvailability:
    rows = pd.concat(
        [
            data.table_t().assign(offered=True),
            pd.DataFrame({"x": 0, "y": list("ab") * 5, "offered": False}),
        ],
        ignore_index=True,
    )

    def fit(self, rows=rows, **options):
        return lt.nested(
            "y ~ x", rows, **({"tree": list("abc"), "available": {"c": "offered"}} | options)
        )

    def test_a_stage_with_an_unavailable_branch_is_skipped(self, engine):
        fit = self.fit(prior=FLAT, engine=engine)
        without = lt.nested("y ~ x", data.table_t(), tree=list("abc"), prior=FLAT)
        assert_close(fit.coef["b vs c"], without.coef["b vs c"])
        new = {"x": 0, "offered": False}
        assert_close(fit.predict(new).to_numpy(), [[0.5, 0.5, 0]])
        assert fit.predict(new, average=True)["c"].item() == 0
        assert fit.predict_stages(new)["b vs c"].item() == 1
        assert fit.predict_interval(new).iloc[2, 2:].tolist() == [0, 0, 0, 0]
        assert "c" not in fit.simulate(new, 200, seed=0).to_numpy()
        observed = fit.predict().to_numpy()[self.rows.index, self.rows.y.map("abc".index)]
        assert fit.loglik == pytest.approx(np.log(observed).sum())

    def test_a_stage_that_no_row_can_reach_is_missing(self):
        fit = self.fit(self.rows.assign(b=True), available={"b": "b", "c": "offered"})
        new = {"x": 0, "b": False, "offered": False}
        assert fit.predict(new).to_numpy().tolist() == [[1, 0, 0]]
        assert fit.predict_stages(new).isna().to_numpy().tolist() == [[False, True]]
        assert fit.predict_interval(new).iloc[0, 2:].tolist() == [1, 0, 1, 1]

    def test_unknown_availability_is_a_missing_row(self):
        assert self.fit().predict({"x": [0, 0], "offered": [None, True]}).a.isna().tolist() == [
            True,
            False,
        ]

    def test_refusals(self):
        with pytest.raises(lt.DataError, match=r"'c' was chosen in row 30.*'offered'"):
            self.fit(self.rows.assign(offered=self.rows.offered & (self.rows.index != 30)))
        with pytest.raises(lt.DataError, match="True and False"):
            self.fit(self.rows.assign(offered=2))
        with pytest.raises(lt.DataError, match="ordered stage 'a < b < c'"):
            self.fit(tree=[lt.Ordered(*"abc")])
        exclusive = self.rows.assign(b=self.rows.y != "c", offered=self.rows.y == "c")
        with pytest.raises(lt.DataError, match="stage 'b vs c': too few"):
            self.fit(exclusive, available={"b": "b", "c": "offered"})


@pytest.mark.parametrize("most_weight", [1, 3])
def test_wide_stages_that_share_cross_products_are_each_their_own_regression(most_weight):
    rng = np.random.default_rng(most_weight)
    rows = pd.DataFrame(rng.normal(size=(3000, 60)) * rng.uniform(0.1, 9, 60)).add_prefix("x")
    rows = rows.assign(x0=rows.x0 + 500, y=rng.choice(list("abcd"), 3000))
    weights = rng.integers(1, most_weight + 1, 3000)
    fit = lt.nested("y ~ .", rows, tree=[["a", "c"], ["d", "b"]], weights=weights, engine="numpy")
    repeated = rows.loc[rows.index.repeat(weights)]
    for stage in fit.tree.stages:
        reached = repeated[repeated.y.isin(stage.categories)]
        reached = reached.assign(y=reached.y.isin(stage.branches[0]))
        alone = lt.bayesglm("y ~ .", reached, family="binomial", engine="numpy")
        np.testing.assert_allclose(fit.coef[stage.name], alone.coef, rtol=0, atol=1e-8)
        np.testing.assert_allclose(fit.se[stage.name], alone.se, rtol=0, atol=1e-8)
