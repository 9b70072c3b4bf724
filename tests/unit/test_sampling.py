"""`sample()` as users meet it: refusals, warnings, seeds, and the questions that use its draws."""

import _thread
import json
import signal
import threading

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure
from scipy.special import expit

import logitree as lt
from logitree import parallel
from logitree.cli import main
from logitree.estimate.sampling import driver
from logitree.estimate.sampling.run import doubtful
from logitree.inference.diagnostics import mixing
from tests.support import data, fits

pytestmark = pytest.mark.filterwarnings("ignore::logitree.IdentificationWarning")

ROWS = data.toy(120)
FLAT = lt.Prior.flat()


def glm(formula="y ~ x", rows=ROWS, family="binomial", **options):
    return lt.bayesglm(formula, rows, family=family, engine="numpy", **options)


def cells(successes, **options):
    rows = pd.DataFrame({"x": [0, 1], "k": [10, successes]})
    return glm("cbind(k, 20 - k) ~ x", rows, **options)


PARTLY_SEPARATED = ROWS.assign(o=ROWS.o.mask((ROWS.g == "p") & (ROWS.o == "mid"), "low"))
ONE_SUCCESS = ROWS.assign(y=ROWS.y.mask(ROWS.g == "p", ((ROWS.g == "p").cumsum() == 3) * 1))
OVERLAP = pd.DataFrame({"x": range(30), "y": np.arange(30) >= 10, "o": np.arange(30) // 10})
OVERLAP.loc[[7, 12], ["y", "o"]] = OVERLAP.loc[[12, 7], ["y", "o"]].set_axis([7, 12])
OVERLAP["o"] = pd.Categorical(OVERLAP.o, ordered=True)
REFUSALS = {
    "quasi": (lambda: glm(family="quasibinomial").sample(), lt.SpecError, "has no likelihood"),
    "separated": (
        lambda: lt.multinom("o ~ g", PARTLY_SEPARATED, engine="numpy").sample(),
        lt.SeparationError, "improper, since .* separate",
    ),
    "held only by a belief": (
        lambda: cells(0, prior=FLAT, beliefs=[lt.Belief({"x": 1}, 0.2, sd=0.1)]).sample(),
        lt.SeparationError, "improper, since 'x' separates",
    ),
    "robust": (lambda: glm(prior=FLAT, link=lt.Robust(0.02)).sample(), lt.SpecError, "levels off"),
    "one success in a level": (
        lambda: cells(1, prior=FLAT, link="cauchit").sample(),
        lt.SeparationError, "improper, since but for one observation 'x' separates",
    ),
    "one success in the baseline level": (
        lambda: glm("y ~ x + g", ONE_SUCCESS, prior=FLAT, link="cauchit").sample(),
        lt.SeparationError, "improper, since but for one observation",
    ),
    "two rows overlap": (
        lambda: glm("y ~ x", OVERLAP, prior=FLAT, link="cauchit").sample(seed=0),
        lt.SeparationError, "improper, since the predictors separate all but 2",
    ),
    "ordered rows overlap": (
        lambda: lt.polr("o ~ x", OVERLAP, method="cauchit", engine="numpy").sample(seed=0),
        lt.SeparationError, "improper, since the predictors separate all but [23]",
    ),
    "few draws": (lambda: glm().sample(500), lt.SpecError, "at least 2,000"),
    "no count": (lambda: glm().sample(4e3), lt.SpecError, "draws must be a positive whole"),
    "too many": (lambda: glm().sample(10**9), lt.LimitError, "Ask for fewer draws"),
    "seed": (lambda: glm().sample(seed="a"), lt.SpecError, "seed must be"),
    "nothing": (lambda: glm("y ~ 0 + offset(x)").sample(), lt.SpecError, "no parameters"),
    "other rows": (lambda: glm().sample(data=ROWS.head(99)), lt.DataError, "not the data"),
    "pool": (lambda: lt.pool([glm().sample(2000, seed=0)] * 2), lt.SpecError, "Pool the fits first"),
    "verify": (lambda: lt.verify(glm().sample(2000, seed=0)), lt.SpecError, "posterior's mode"),
    "export": (lambda: glm().sample(2000, seed=0).to_r("unused"), lt.SpecError, "posterior's mode"),
    "loo": (lambda: lt.compare({"a": glm()}, folds="loo"), lt.SpecError, "'a' needs draws"),
    "loo by group": (
        lambda: lt.compare({"a": glm().sample(2000, seed=0)}, folds="loo", groups="g"),
        lt.SpecError, "takes no groups=",
    ),
    "trace": (lambda: glm().sample(2000, seed=0).plot.trace("X"), lt.SpecError, "Did you mean 'x'"),
}  # fmt: skip


@pytest.mark.parametrize("case", REFUSALS)
def test_refusals(case):
    call, error, words = REFUSALS[case]
    with pytest.raises(error, match=words):
        call()


def test_one_seed_gives_one_result_on_threads_or_not_and_after_saving(tmp_path, monkeypatch):
    fit = lt.nested("o ~ x + g", ROWS, engine="numpy")
    first = fit.sample(2001, seed=1)
    assert first.sampled.total == 2008
    assert not fit.sampled
    assert not first.coef.equals(fit.sample(2001, seed=2).coef)
    monkeypatch.setattr(driver, "_THREADED_FROM_ROWS", 0)
    fit.save(tmp_path / "plain.fit")
    for again in (
        lt.load(tmp_path / "plain.fit").sample(2001, seed=1, data=ROWS),
        first.sample(2001, seed=1),
    ):
        np.testing.assert_array_equal(again.sampled.values, first.sampled.values)
        assert again.has_rows
    pd.testing.assert_series_equal(first.update().coef, fit.coef)


def test_units_and_origins_change_no_prediction():
    near = glm("y ~ x + z").sample(16_000, seed=0).predict_interval()
    far = (
        glm("y ~ x + z", ROWS.eval("x = 60 * x + 1.7e9")).sample(16_000, seed=0).predict_interval()
    )
    for column in ("estimate", "conf_low", "conf_high"):
        assert ((near[column] - far[column]).abs() < 0.3 * near.std_error).all()


def test_chains_that_diverge_or_do_not_mix_say_so_and_the_fit_remembers(monkeypatch, tmp_path):
    warmed_up = driver.warmed_up

    def with_reckless_steps(*arguments):
        chains = warmed_up(*arguments)
        chains.step *= 200
        return chains

    monkeypatch.setattr(driver, "warmed_up", with_reckless_steps)
    with pytest.warns(lt.SamplingWarning) as caught:
        fit = glm().sample(2000, seed=0)
    diverged, unmixed = (str(each.message) for each in caught)
    assert all(words in diverged for words in ("paths diverged", "'x' is", "lt.Prior(df=7)"))
    assert all(words in unmixed for words in ("have not mixed", "'x'", "try more draws"))
    fit.save(tmp_path / "poor.fit")
    assert lt.load(tmp_path / "poor.fit").notes[:2] == (diverged, unmixed)


def test_slow_chains_run_on_until_they_have_mixed(monkeypatch):
    warmed_up = driver.warmed_up
    seen = []

    def with_short_paths(*arguments):
        seen.append(chains := warmed_up(*arguments))
        chains.step = chains.length = 0.3
        return chains

    monkeypatch.setattr(driver, "warmed_up", with_short_paths)
    table = glm().sample(seed=0).diagnostics
    assert seen[0].steps_taken > 1_000
    assert table.r_hat.max() < 1.01
    assert table[["ess_bulk", "ess_tail"]].min(axis=None) > 400


def test_progress_is_shown_and_ctrl_c_stops_it(monkeypatch, request):
    # A shell's background job starts with Ctrl-C ignored.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    fit = glm()
    monkeypatch.setattr(parallel, "_has_audience", lambda: True)
    monkeypatch.setattr(parallel, "_SECONDS_BEFORE_PROGRESS", 0)
    shown = threading.Event()

    def interrupt(self, *_, **__):
        if self.desc == "Sampling" and self.n and not shown.is_set():
            shown.set()
            _thread.interrupt_main()

    monkeypatch.setattr("tqdm.std.tqdm.display", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit.sample(20_000_000)
    assert fit.sample(2000, seed=0).sampled.total == 2000


def test_effects_averages_and_tables_are_summaries_of_the_draws():
    fit = glm("y ~ x + g").sample(2000, seed=0)
    draws = fit.draws(2000, seed=0)
    x = pd.get_dummies(ROWS[["x", "g"]], drop_first=True, dtype=float).to_numpy()
    p = expit(draws.iloc[:, :1].to_numpy() + draws.iloc[:, 1:].to_numpy() @ x.T)
    slopes = (p * (1 - p)).mean(axis=1) * draws["x"]
    gaps = p[:, ROWS.g == "q"].mean(axis=1) - p[:, ROWS.g == "p"].mean(axis=1)
    lines = (
        (fit.effects("x").iloc[0], slopes, np.mean),
        (fit.average(by="g", versus="p").iloc[0], gaps, np.mean),
        (fit.average(categories=[0]).iloc[0], 1 - p.mean(axis=1), np.mean),
        (fit.predict_interval().iloc[5], p[:, 5], np.mean),
        (fit.tidy().iloc[1], draws["x"], np.median),
    )
    for line, values, centre in lines:
        expected = [centre(values), np.std(values, ddof=1), *np.quantile(values, [0.025, 0.975])]
        found = line[["estimate", "std_error", "conf_low", "conf_high"]].astype(float)
        np.testing.assert_allclose(found, expected, rtol=1e-6)
    np.testing.assert_allclose(fit.predict(), p.mean(axis=0))
    np.testing.assert_allclose(fit.residuals("response"), ROWS.y - p.mean(axis=0))
    np.testing.assert_allclose(fit.vcov, draws.cov())
    deviances = -2 * np.log(np.where(ROWS.y == 1, p, 1 - p)).sum(axis=1)
    assert fit.deviance == pytest.approx(deviances.mean())
    less_likely = min((draws["gq"] > 0).mean(), (draws["gq"] < 0).mean())
    assert fit.tidy().p_value[2] == pytest.approx(2 * less_likely, abs=0.003)
    assert "posterior medians" in str(lt.table(fit))


@pytest.mark.filterwarnings("ignore:.*taken as new groups")
def test_new_groups_are_independent_and_each_is_one_group():
    fit = fits.sampled("multilevel poisson")
    new = pd.DataFrame({"x": 0.0, "town": [100, 100, 101]})
    one = fit.average(new, by="town")
    difference = fit.average(new, by="town", versus=100).std_error[0]
    among = np.sqrt(one.std_error[0] ** 2 - fit.average(new, groups="average").std_error[0] ** 2)
    assert one.std_error[0] == pytest.approx(one.std_error[1], rel=0.15)
    assert difference == pytest.approx(np.sqrt(2) * among, rel=0.15)


def test_loo_agrees_with_arviz_and_warns_of_an_outlier():
    from arviz_stats import loo

    fit = glm("y ~ x + g").sample(seed=0)
    theirs = loo(fit.to_arviz(log_likelihood=True), reff=1)
    ours = fit.loo()
    assert (ours.elpd, ours.std_error, ours.parameters) == pytest.approx(
        (theirs.elpd, theirs.se, theirs.p)
    )
    assert "Every Pareto k is below 0.7" in repr(ours)
    wild = pd.concat([ROWS.head(20), pd.DataFrame({"x": [12.0], "z": [30.0]})])
    with pytest.warns(lt.SamplingWarning, match="1 of 21 Pareto k values are above 0.7"):
        glm("z ~ x", wild, "gaussian").sample(seed=0).loo()


def test_compare_by_loo_matches_categories_by_label():
    trees = {"forward": ["low", "mid", "high"], "backward": ["high", "mid", "low"]}
    rows = ROWS.astype({"o": str})
    sampled = {
        n: lt.nested("o ~ x", rows, tree=t, engine="numpy").sample(seed=0) for n, t in trees.items()
    }
    sampled["ordered"] = lt.polr("o ~ x", ROWS, engine="numpy").sample(seed=0)
    losses = lt.compare(sampled, folds="loo").query("metric == 'log_loss'")
    np.testing.assert_allclose(losses.estimate, [-f.loo().elpd / 120 for f in sampled.values()])


def suggests(fit):
    return sum("sample() gives the exact posterior" in note for note in fit.notes)


def test_notes_suggest_it_only_where_the_approximation_is_poor():
    assert [suggests(cells(successes)) for successes in (0, 1, 8)] == [1, 1, 0]
    assert suggests(cells(1, prior=FLAT))
    assert suggests(lt.nested("o ~ x + (1 | g)", ROWS)) == 1
    assert not suggests(lt.nested("o ~ x + (1 | town)", fits.rows()))
    assert not suggests(glm("y ~ poly(x, 2, raw = TRUE) + z", data.toy(400).eval("x = x + 30")))
    assert suggests(lt.multinom("o ~ g", PARTLY_SEPARATED, prior=lt.Prior()))
    # These cannot be sampled.
    assert not suggests(lt.one_vs_rest("o ~ g", PARTLY_SEPARATED, engine="numpy"))
    assert not suggests(glm(rows=data.separated(), family="quasibinomial"))
    (note,) = cells(0).sample(seed=0).notes
    assert note.endswith("how large those coefficients are rests on the prior.")


def test_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ROWS.to_csv("d.csv", index=False)

    def run(*words):
        return CliRunner().invoke(main, words, catch_exceptions=False)

    fit = ("fit", "d.csv", "o ~ x", "--engine", "numpy")
    options = ("--sample", "--draws", "2000", "--seed", "3", "--out", "a.fit", "--keep-data")
    shown = json.loads(run(*fit, *options, "--format", "json").stdout)
    expected = lt.nested("o ~ x", pd.read_csv("d.csv"), engine="numpy").sample(2000, seed=3)
    np.testing.assert_allclose([line["estimate"] for line in shown["coefficients"]], expected.coef)
    assert len(shown["diagnostics"]) == 4
    assert "log_loss" in run("compare", "a.fit", "--folds", "loo").stdout
    assert "--draws needs --sample" in run(*fit, "--draws", "2000").stderr


def test_a_flat_cauchit_with_enough_overlap_is_sampled():
    """With a flat prior on each cell's predictor, its median is found by integration."""
    eta = np.tan(np.linspace(-1.57, 1.57, 20_001))
    p = 0.5 + np.arctan(eta) / np.pi
    mass = np.cumsum(p**6 * (1 - p) ** 14 * (1 + eta**2))
    expected = eta[np.searchsorted(mass, mass[-1] / 2)]
    found = cells(6, prior=FLAT, link="cauchit").sample(seed=0).predict_link()
    assert np.ravel(found)[1] == pytest.approx(expected, abs=0.06)


def test_every_effect_that_mixes_poorly_is_looked_at():
    """Thirty effects' chains differ more than the last one's, whose tail is visited in runs."""
    rng = np.random.default_rng(0)
    store = rng.normal(size=(60, 16, 250))
    store[:30] += 0.1 * rng.normal(size=(30, 16, 1))
    store[-1] = rng.uniform(-1, 1, (16, 250))
    store[-1, ::2, 50:75] = rng.uniform(1, 1.01, (8, 25))
    bulk, tail, r_hat = mixing(store)
    poor = np.flatnonzero((np.minimum(bulk, tail) < 400) | (r_hat >= 1.01))
    assert 59 in poor
    assert set(poor) <= set(doubtful(store, np.arange(60)))
    assert len(doubtful(store, np.arange(60))) < 40


def test_the_provenance_repeats_a_sampling(tmp_path):
    first = glm().sample(2000, seed=5).sample(2000)
    first.save(tmp_path / "m.fit")
    call = lt.load(tmp_path / "m.fit").provenance["call"]
    assert call.count(".sample(2000, seed=") == 1
    assert eval(call, {"lt": lt, "logitree": lt, "data": ROWS}).coef.equals(first.coef)


@pytest.mark.parametrize(("term", "ending"), [("x", ": x"), ("g", (": gq", ": gr"))])
def test_a_trace_takes_a_plain_term(term, ending):
    fit = lt.nested("o ~ x + g", ROWS, engine="numpy").sample(2000, seed=0)
    r_hats = fit.diagnostics.r_hat
    worst = r_hats[r_hats.index.str.endswith(ending)].idxmax()
    assert fit.plot.trace(term, ax=Figure().subplots()).get_title("left") == worst
