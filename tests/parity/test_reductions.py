"""Ensembles, the other reductions and cross-validation, against R and closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import softmax

import logitree as lt
from tests.support import data, fits
from tests.support.compare import assert_close

FLAT = {"prior": lt.Prior.flat(), "engine": "numpy"}


def four():
    return fits.rows().assign(y=lambda d: d.rating.replace("z", "y"))


@pytest.mark.parametrize("options", [{}, {"weighting": "equal", "prior": lt.Prior()}])
def test_with_all_trees_labels_and_order_do_not_matter(options):
    names = {"v": "d", "w": "a", "x": "c", "y": "b"}
    rows, options = four(), options | {"trees": "all", "engine": "numpy"}
    expected = lt.ensemble("y ~ x + g", rows, **options).predict(rows)
    renamed = lt.ensemble("y ~ x + g", rows.assign(y=rows.y.map(names)), **options)
    reordered = lt.ensemble(
        "y ~ x + g", rows.assign(y=pd.Categorical(rows.y, [*"xvyw"])), **options
    )
    assert_close(renamed.predict(rows), expected.rename(columns=names))
    assert_close(reordered.predict(rows), expected)


@pytest.mark.r
def test_an_ensemble_is_the_average_of_its_trees():
    rows, formula = data.women(), "partic ~ hincome + children"
    fit = lt.ensemble(formula, rows, weighting="equal", prior=lt.Prior())
    each = np.array(
        [lt.nested(formula, rows, tree=t).predict(rows)[fit.predict(rows).columns] for t in fit.trees.tree]
    )  # fmt: skip
    assert len(each) == 3
    assert_close(fit.predict(rows), each.mean(axis=0))
    spread = fit.tree_sensitivity(rows)
    assert_close(spread.highest - spread.lowest, np.ptp(each, axis=0).ravel())


def test_shared_splits_are_fitted_once():
    fit = lt.ensemble("y ~ x", four(), trees="all")
    assert len(fit.trees) == 15
    # Seven ways to split four categories, three for each of four triples, and six pairs.
    assert len(fit.coef) == 2 * (7 + 12 + 6)


@pytest.mark.parametrize("model", [lt.ensemble, lt.one_vs_rest, lt.pairwise])
def test_a_saturated_model_has_the_multinomial_estimates_and_errors(model):
    """So intervals do not shrink with the number of members."""
    rows = pd.DataFrame({"y": np.repeat([*"abcd"], [400, 300, 200, 100])})
    found = model("y ~ 1", rows, **FLAT).predict_interval(rows.head(1))
    p = np.array([0.4, 0.3, 0.2, 0.1])
    assert_close(found.estimate, p, 1e-7)
    assert_close(found.std_error, np.sqrt(p * (1 - p) / 1000), 1e-5)


def test_output_codes_minimise_the_smoothed_cross_entropy():
    rows = four()
    fit = lt.output_codes("y ~ x + g", rows, engine="numpy")
    stated = fit.predict_stages(rows).iloc[0]
    firsts = np.array([[k in name.split(" vs ")[0] for k in "vwxy"] for name in stated.index])

    def loss(scores):
        p = softmax(scores)
        fitted = stated @ np.log(firsts @ p) + (1 - stated) @ np.log(~firsts @ p)
        return -fitted - 0.001 * np.log(p).sum()

    best = minimize(loss, np.zeros(4), jac="3-point", tol=1e-10)
    assert len(stated) == 7
    assert_close(fit.predict(rows).iloc[0], softmax(best.x), 1e-7)


def test_stacking_finds_the_true_tree():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 3000))
    first, second = rng.logistic(size=(2, 3000)) < [3 * x, 3 * z]
    rows = pd.DataFrame({"x": x, "z": z, "y": np.where(first, "b", np.where(second, "a", "c"))})
    best = lt.ensemble("y ~ x + z", rows).trees.iloc[0]
    assert "b" in best.tree
    assert best.weight > 0.9


def test_the_learned_scale_shrinks_noise_and_spares_signal():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(300, 20))).add_prefix("x")
    for slope, low, high in ((0, 0, 0.5), (0.5, 0.7, 1)):
        rows["y"] = np.where(
            rng.logistic(size=300) < slope * rows.iloc[:, :20].sum(axis=1), "a", "b"
        )
        learned, flat = (lt.ensemble("y ~ .", rows, **own).coef.iloc[1:] for own in ({}, FLAT))
        assert low < np.linalg.norm(learned) / np.linalg.norm(flat) < high


@pytest.mark.parametrize("pairs", [None, [("a", "b"), ("c", "b")]])
def test_coupling_recovers_consistent_pairs(pairs):
    x = np.linspace(-2, 2, 9)
    p = softmax(np.outer(x, [0, 1, -0.5]) + np.array([0, 0.3, 1]), axis=1)
    rows = data.weighted(pd.DataFrame(100 * p, columns=[*"abc"]).assign(x=x))
    fit = lt.pairwise("y ~ x", rows, weights="n", pairs=pairs, **FLAT)
    assert_close(fit.predict(pd.DataFrame({"x": x})), p)
    fit = lt.pairwise("y ~ x", rows.assign(on=True), weights="n", available={"b": "on"}, **FLAT)
    without = p * [1, 0, 1] / (1 - p[:, [1]])
    assert_close(fit.predict(pd.DataFrame({"x": x, "on": False})), without)


def test_one_vs_rest_is_bayesglm(r, engine):
    rows = data.women()
    fit = lt.one_vs_rest("partic ~ hincome + children", rows, engine=engine)
    raw = np.transpose(
        [
            r(
                "unname(fitted(arm::bayesglm(partic == k ~ hincome + children, binomial, d)))",
                k=k,
                d=rows,
            )
            for k in rows.partic.cat.categories
        ]
    )
    assert_close(fit.predict_stages(rows).to_numpy(), raw)
    assert_close(fit.predict(rows), raw / raw.sum(axis=1, keepdims=True))
    assert f"to {raw.sum(axis=1).max():.3f}" in str(fit.summary())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: lt.pairwise("y ~ x", d, pairs=[("v", "w"), ("x", "y")]), "connects"),
        (lambda d: lt.ensemble("y ~ x", d, trees=[["v", "w", "x"]]), "'y'|every category"),
        (lambda d: lt.ensemble("y ~ x + (1 | town)", d), "Group terms"),
        (lambda d: lt.ensemble("y ~ x + offset(z)", d), "no offset"),
        (lambda d: lt.compare({"a": lt.nested("y ~ x", d.assign(y=["q", *d.y[1:]]))}), "'q' falls"),
        (lambda d: lt.ensemble("y ~ x", d, engine="r"), "learned"),
        (lambda d: lt.output_codes("y ~ x", d, code=dict.fromkeys("vwxy", (1, -1))), "both signs"),
        (lambda d: lt.nested("y ~ x", d).tree_sensitivity(d), "lt.ensemble"),
        (lambda d: lt.compare({"a": lt.nested("y ~ x", d), "b": lt.nested("o ~ x", d)}), "'b'"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(lt.LogitreeError, match=message):
        call(four())


def test_compare_matches_folds_made_by_hand():
    rows = fits.rows().assign(half=lambda d: d.town % 2)
    models = {
        "polr": lambda d: lt.polr("o ~ x", d),
        "multinom": lambda d: lt.multinom("o ~ z", d),
        "tree": lambda d: lt.nested("o ~ z + g", d),
    }
    found = lt.compare({k: make(rows) for k, make in models.items()}, folds=2, groups=rows.half)
    found, seen = found.set_index(["model", "metric"]), pd.get_dummies(rows.o).to_numpy()
    losses = {}
    for name, make in models.items():
        parts = [make(rows[rows.half != h]).predict(rows[rows.half == h]) for h in (0, 1)]
        p = pd.concat(parts).loc[rows.index].to_numpy()
        losses[name] = -np.log(p[seen])
        expected = {
            "log_loss": losses[name].mean(),
            "brier": ((p - seen) ** 2).sum(axis=1).mean(),
            "accuracy": (p.argmax(axis=1) == seen.argmax(axis=1)).mean(),
            "ranked_probability": ((p - seen).cumsum(axis=1) ** 2).sum(axis=1).mean() / 2,
        }
        assert_close(found.estimate[name], pd.Series(expected), 1e-5)
    gap = pd.Series(losses["tree"] - losses["polr"], rows.index)
    totals = (gap - gap.mean()).groupby(rows.half).sum()
    line = found.loc["tree", "log_loss"]
    assert_close(
        [line.difference, line.difference_error], [gap.mean(), 2 * abs(totals[0]) / 300], 1e-5
    )


def test_compare_deals_observations_and_not_rows():
    table = data.weighted(data.counts((100, 60, 40), (50, 50, 100)))
    counted = lt.nested("y ~ x", table, weights="n", engine="numpy")
    spelt = lt.nested("y ~ x", data.expanded(table), engine="numpy")
    one, other = (lt.compare({"m": fit}, seed=0).iloc[0] for fit in (counted, spelt))
    assert one.scored == other.scored == 400
    assert_close([one.estimate, other.estimate], -counted.loglik / 400, 0.03)
