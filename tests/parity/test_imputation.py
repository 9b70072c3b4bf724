"""Imputation against closed forms and simulation, and Rubin's rules against mice."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy.stats import norm, rankdata

import logitree as lt
from tests.support import data, fits
from tests.support.compare import assert_close, assert_same_fit
from tests.support.processes import run_python


def with_gaps(frame, columns, share=0.2, seed=0):
    rng = np.random.default_rng(seed)
    return frame.assign(**{c: frame[c].mask(rng.random(len(frame)) < share) for c in columns})


def mixed():
    frame = data.toy(150)
    frame = frame.assign(
        flag=(frame.z > 0).astype("boolean"),
        count=(frame.x * 3).round().astype("Int16"),
        text=frame.g.astype("string"),
        kept=pd.Categorical(frame.g, ["r", "never", "p", "q"]),
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta((frame.z * 90).round(), "D"),
        single=frame.x.astype("float32"),
    )
    return with_gaps(frame, frame.columns.drop("z")).set_axis([7, 7, *range(148)])


def test_only_the_gaps_change_and_no_value_is_invented():
    frame = mixed()
    result = lt.impute(frame, m=2, iterations=3, seed=0)
    assert_frame_equal(frame, mixed())
    for completed in result:
        assert not completed.isna().any(axis=None)
        assert completed.dtypes.equals(frame.dtypes)
        assert_frame_equal(completed.mask(frame.isna()), frame)
        assert all(completed[name].isin(frame[name].dropna()).all() for name in frame)
    methods = result.methods.set_index("column").method
    assert methods[["o", "g", "flag", "x"]].tolist() == [
        "tree of logits, pooled slopes", "tree of logits", "one logit", "predictive mean matching",
    ]  # fmt: skip


def test_one_seed_gives_one_result_however_it_is_run():
    whole = lt.impute(mixed(), m=2, iterations=4, seed=1).to_long()
    assert_frame_equal(lt.impute(mixed(), m=2, iterations=4, seed=1, n_jobs=2).to_long(), whole)
    assert_frame_equal(lt.impute(mixed(), m=2, iterations=1, seed=1).more(3).to_long(), whole)
    assert not lt.impute(mixed(), m=2, iterations=4, seed=2).to_long().equals(whole)


def test_parameters_are_drawn():
    """Thirty observations leave a share of 1/3 with a standard error of sqrt(2/9 / 30)."""
    frame = pd.DataFrame({"y": [*"abc" * 10, *[None] * 970]})
    frame["x"] = np.random.default_rng(0).normal(size=1000)
    result = lt.impute(frame, m=300, iterations=1, seed=0)
    shares = [(own.y[30:] == "a").mean() for own in result]
    assert np.std(shares) == pytest.approx(0.086, abs=0.012)
    assert np.mean(shares) == pytest.approx(1 / 3, abs=0.03)


def test_values_missing_at_random_are_recovered():
    full = data.toy(6000)
    lost = np.random.default_rng(1).random(6000) < np.where(full.x > 0, 0.7, 0.1)
    frame = full.assign(w=full.x + full.z, t=full.o.astype(str))
    for name in ("o", "t", "w", "y"):
        gaps = frame[["x", name]].assign(**{name: frame[name].mask(lost)})
        filled = pd.concat(lt.impute(gaps, seed=0, iterations=1))
        means = [
            (own[name] == "high" if name in "ot" else own[name]).mean()
            for own in (frame, filled, gaps.dropna())
        ]
        assert abs(means[1] - means[0]) < abs(means[2] - means[0]) / 4


@pytest.mark.parametrize("tree", [[*"bacd"], [[*"ad"], [*"bc"]]])
def test_any_tree_can_impute_from_a_multinomial_logit(tree):
    rng = np.random.default_rng(0)
    x = rng.normal(size=40_000)
    codes = (np.outer(x, range(4)) + rng.gumbel(size=(len(x), 4))).argmax(axis=1)
    full = pd.DataFrame({"x": x, "y": pd.Categorical.from_codes(codes, [*"abcd"])})
    gaps = with_gaps(full, ["y"], 0.6)
    filled = pd.concat(lt.impute(gaps, iterations=2, trees={"y": tree}, seed=0))
    found, expected = (
        own.groupby("y", observed=True).x.agg(["mean", "std"]) for own in (filled, full)
    )
    assert_close(found, expected, 0.03)


def test_groups_keep_their_differences():
    rng = np.random.default_rng(0)
    town = np.repeat(np.arange(40), 30)
    latent = rng.normal(0, 1.5, 40)[town] + rng.logistic(size=1200)
    full = pd.DataFrame({"town": town, "y": np.where(latent > 0, "a", "b"), "v": latent})
    for name in "yv":
        gaps = with_gaps(full[["town", name]], [name], 0.5)

        def between(frame, name=name):
            return (frame.y == "a" if name == "y" else frame.v).groupby(town).mean().var()

        grouped, plain = (
            np.mean([*map(between, lt.impute(own, iterations=1, seed=0, groups=groups))])
            for own, groups in ((gaps, "town"), (gaps[[name]], None))
        )
        assert grouped == pytest.approx(between(full), rel=0.15)
        assert plain < 0.5 * between(full)


def test_awkward_columns_are_recorded():
    frame = with_gaps(data.toy(80), ["x", "g", "o"]).assign(
        empty=np.nan,
        constant=["k", None] * 40,
        who=[f"person {i}" for i in range(80)],
        twin=lambda d: 2 * d.z,
        echo=lambda d: 2 * d.x,
        town=[1, 2, 3, None] * 20,
    )
    frame.loc[0, "g"] = "once"
    with pytest.warns(lt.LogitreeWarning, match="'empty'.*'town'"):
        result = lt.impute(frame, m=2, iterations=2, groups="town", seed=0)
    notes = result.methods.set_index("column").note
    for name, words in {
        "empty": "every row", "constant": "one value", "who": "identifier", "g": "'once' seen once",
        "town": "no label",
    }.items():  # fmt: skip
        assert words in notes[name]
    assert result[0].columns[result[0].isna().any()].tolist() == ["empty", "town"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": "twon"}, "'twon'"),
        ({"trees": {"g": ["p", "q"]}}, "'r'"),
        ({"predictors": {"g": ["nope"]}}, "'nope'"),
        ({"m": 0}, "m must"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(lt.LogitreeError, match=message):
        lt.impute(mixed(), **options)


def rank_normalised_r_hat(chains):
    """Equations 4, 14 and 15 of Vehtari et al. (2021)."""
    halves = chains.reshape(2 * len(chains), -1)

    def r_hat(draws):
        z = norm.ppf((rankdata(draws).reshape(draws.shape) - 3 / 8) / (draws.size + 1 / 4))
        return np.sqrt(
            1 - 1 / z.shape[1] + z.mean(axis=1).var(ddof=1) / z.var(axis=1, ddof=1).mean()
        )

    return max(r_hat(halves), r_hat(np.abs(halves - np.median(halves))))


def test_diagnostics():
    result = lt.impute(mixed(), m=3, iterations=7, seed=0, trees={"g": ["r", "q", "p"]})
    last = result.traces.query("column == 'x' and statistic == 'mean' and iteration == 7")
    assert_close(last.value, [own.x[mixed().x.isna().to_numpy()].mean() for own in result])
    trace = result.traces.query("column == 'x' and statistic == 'mean' and iteration > 1")
    expected = rank_normalised_r_hat(
        trace.pivot(index="chain", columns="iteration").value.to_numpy()
    )
    assert_close(result.rhat.set_index(["column", "statistic"]).rhat["x", "mean"], expected)
    for name in "xg":
        for axes in (result.plot_traces(name), result.plot_values(name)):
            assert axes.has_data()


def test_mice_reads_the_long_format_as_the_docs_write_it(r, tmp_path):
    gaps = with_gaps(data.toy(), ["x", "g"])
    result = lt.impute(gaps, m=2, iterations=2, seed=0)
    result.to_long().to_csv(tmp_path / "long.csv", index=False, na_rep="NA")
    found = r(
        """imputed <- mice::as.mids(read.csv(path, stringsAsFactors = TRUE))
        c(list(gaps = sum(imputed$where)), lapply(mice::complete(imputed, 2), as.vector))""",
        path=str(tmp_path / "long.csv"),
    )
    assert found["gaps"] == gaps.isna().sum().sum()
    assert_close(found["x"], result[1].x)
    assert found["g"] == result[1].g.tolist()


def test_pooling_matches_mice(r):
    imputed = lt.impute(with_gaps(data.toy(120), ["x", "o"]), seed=0)
    each = [lt.nested("o ~ x + g", own, engine="numpy") for own in imputed]
    pooled = imputed.fit("o ~ x + g", engine="numpy")
    assert_same_fit(pooled, lt.pool(each))
    for place, line in enumerate(pooled.tidy().itertuples()):
        expected = r(
            "with(mice::pool.scalar(q, u, n = 120, k = 8), c(qbar, sqrt(t), df, fmi))",
            q=[fit.coef.iloc[place] for fit in each],
            u=[fit.se.iloc[place] ** 2 for fit in each],
        )
        assert_close([line.estimate, line.std_error, line.df, line.fraction_missing], expected)


def test_identical_fits_pool_to_themselves():
    fit = lt.nested("y ~ x", data.table_t(), engine="numpy")
    pooled = lt.pool([fit] * 5)
    assert pooled.coef.index.equals(fit.coef.index)
    assert_same_fit(pooled, fit)


@pytest.mark.parametrize("kind", [k for k in fits.KINDS if fits.is_one_model(k)])
def test_any_model_pools_predicts_and_saves(kind, tmp_path):
    fit, new = fits.fitted(kind), fits.rows().head(5)
    lt.pool([fit, fit]).save(tmp_path / "pooled.fit", data=True)
    pooled = lt.load(tmp_path / "pooled.fit")
    assert_same_fit(pooled, fit)
    assert_close(pooled.predict(new), fit.predict(new))
    assert_close(pooled.effects("x", at=new).std_error, fit.effects("x", at=new).std_error)
    assert "2 imputations" in str(pooled.summary())


def test_one_call_keeps_one_tree_where_frequencies_differ():
    frame = pd.DataFrame({"y": [*"abc" * 10, *[None] * 30], "x": np.sin(np.arange(60))})
    imputed = lt.impute(frame, seed=0)
    with pytest.raises(lt.SpecError, match="different trees"):
        lt.pool(lt.nested("y ~ x", own, engine="numpy") for own in imputed)
    pooled = imputed.fit("y ~ x", engine="numpy")
    each = [lt.nested("y ~ x", own, tree=pooled.tree, engine="numpy").coef for own in imputed]
    assert_close(pooled.coef, sum(each) / 5)


def test_it_needs_no_r(tmp_path):
    code = """
        frame = data.toy().assign(o=lambda d: d.o.mask(d.z > 1))
        print(lt.impute(frame, formula="o ~ x * z", m=2, seed=0)[0].o.count())
    """
    assert run_python(code, LOGITREE_HOME=str(tmp_path)).strip() == "60"
    assert not any(tmp_path.iterdir())
