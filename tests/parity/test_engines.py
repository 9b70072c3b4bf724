"""The NumPy engine against the R engine on seeded random problems, and the robust links."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import logitree as lt
from logitree.data.collapse import find_patterns
from logitree.data.matrix import Matrix
from logitree.estimate.glm import fit_glm
from logitree.r.bridge.pool import call_r
from tests.support import data
from tests.support.compare import assert_close, assert_same_fit

pytestmark = pytest.mark.filterwarnings("ignore::logitree.LogitreeWarning")

BINARY = ["logit", "probit", "cloglog", "cauchit", lt.Robit(4)]
FAMILIES = [
    *(("binomial", link, None) for link in BINARY),
    ("binomial", "log", None), ("quasibinomial", "logit", None), ("quasibinomial", "probit", None),
    *(("poisson", link, None) for link in ("log", "identity", "sqrt")), ("quasipoisson", "log", None),
    *(("gaussian", link, None) for link in ("identity", "log", "inverse")),
    *(("Gamma", link, None) for link in ("inverse", "log", "identity")),
    ("inverse.gaussian", "1/mu^2", None), ("inverse.gaussian", "log", None),
    ("quasi", "identity", "constant"), ("quasi", "log", "mu"), ("quasi", "log", "mu^2"),
    ("quasi", "log", "mu^3"), ("quasi", "logit", "mu(1-mu)"),
]  # fmt: skip
TWISTS = [
    "plain",
    "weights",
    "offset",
    "collinear",
    "constant",
    "units",
    "no intercept",
    "priors",
    "repeats",
]


def assert_engines_agree(model, formula, frame, units=1.0, **options):
    """Within 1e-8 in coefficients and errors, measured in each column's natural unit."""
    in_r, in_numpy = (model(formula, frame, engine=engine, **options) for engine in ("r", "numpy"))
    assert (in_r.engine, in_numpy.engine) == ("r", "numpy")
    assert_close(in_numpy.coef * units, in_r.coef * units)
    assert_close(in_numpy.se * units, in_r.se * units)
    assert_close(in_numpy.loglik, in_r.loglik, rtol=1e-10)


def response(family, link, variance, signal, rng):
    if "binomial" in family or variance == "mu(1-mu)":
        return (
            rng.random(len(signal)) < (0.2 * np.exp(signal / 9) if link == "log" else expit(signal))
        ) * 1.0
    mean = np.exp(signal / 10)
    return rng.poisson(20 * mean) if "poisson" in family else mean * rng.gamma(100, 0.02, len(mean))


@pytest.mark.r
@pytest.mark.parametrize("twist", TWISTS)
@pytest.mark.parametrize(("family", "link", "variance"), FAMILIES, ids=str)
def test_every_family_and_link(family, link, variance, twist):
    rng = np.random.default_rng([FAMILIES.index((family, link, variance)), TWISTS.index(twist)])
    rows = 3000 if twist == "repeats" else 300
    x = rng.integers(0, 2, (rows, 3)) if twist == "repeats" else rng.normal(size=(rows, 3))
    frame = pd.DataFrame(x, columns=list("abc")).assign(g=rng.choice(list("pqr"), rows))
    frame["y"] = response(family, link, variance, x @ [1, -0.5, 0], rng)
    right, options, units = "a + b + c + g", {}, 1.0
    if twist == "weights":
        options["weights"] = rng.integers(1, 6, rows)
    elif twist == "offset":
        right += " + offset(abs(c) / 100)"
    elif twist == "collinear":
        right += " + I(a + b)"
    elif twist == "constant":
        right += " + I(0 * a + 2) + I(0 * a)"
    elif twist == "units":
        units = np.array([1, 1e-6, 1e9, 1e3, 1, 1])
        frame[list("abc")] *= units[1:4]
    elif twist == "no intercept":
        right = "0 + g + a + b"
    elif twist == "priors":
        options |= {
            "prior_df": {"a": np.inf, "g": 5},
            "prior_scale": {"b": 0.3, "c": np.inf},
            "prior_mean": {"b": -0.05},
            "scaled": bool(rng.integers(2)),
        }
    options |= {"family": family, "link": link, "variance": variance}
    if (family, link) == ("binomial", "log"):
        # R's first step leaves the unit interval unless most outcomes are shares.
        frame["y"] = rng.binomial(30, 0.2 * np.exp(x[:, 0] / 9)) / 30
        options["weights"] = np.full(rows, 30)
    assert_engines_agree(lt.bayesglm, f"y ~ {right}", frame, units, **options)


@pytest.mark.r
@pytest.mark.parametrize("link", BINARY, ids=str)
@pytest.mark.parametrize(
    ("rows", "columns", "strength"), [(200, 5, 1), (40, 3, 1e3), (25, 60, 1), (6, 2, 1)]
)
@pytest.mark.parametrize("seed", range(2))
def test_trees_with_separation_and_more_columns_than_rows(link, rows, columns, strength, seed):
    rng = np.random.default_rng([rows, seed])
    frame = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    frame["y"] = pd.qcut(strength * frame.x0 + rng.logistic(size=rows), 3, labels=list("abc"))
    weights = rng.integers(1, 50, rows) if seed else None
    if (link, strength, seed) == ("cauchit", 1e3, 1):
        # arm's steps go round in circles here; only controlled ones converge.
        with pytest.raises(lt.ConvergenceError, match="engine='numpy'"):
            lt.nested("y ~ .", frame, link=link, weights=weights, engine="r")
        fit = lt.nested("y ~ .", frame, link=link, weights=weights, engine="numpy")
        assert fit.predict_class().tolist() == frame.y.tolist()
    else:
        assert_engines_agree(lt.nested, "y ~ .", frame, link=link, weights=weights)


@pytest.mark.r
@pytest.mark.parametrize("prior", [lt.Prior(), lt.Prior.flat()], ids=repr)
def test_an_ill_conditioned_design(prior):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"year": rng.uniform(1990, 2020, 4000), "x": rng.normal(size=4000)})
    frame["near"] = frame.x + 1e-4 * rng.normal(size=4000)
    frame["y"] = rng.random(4000) < expit(frame.x + (frame.year - 2005) / 10)
    formula = "y ~ poly(year, 3, raw = TRUE) + x + near"
    in_r, in_numpy = (
        lt.nested(formula, frame, prior=prior, engine=engine) for engine in ("r", "numpy")
    )
    assert_close((in_numpy.coef - in_r.coef) / in_r.se, 0, 1e-6)
    assert_close(in_numpy.se / in_r.se, 1, 1e-6)
    assert_close(in_numpy.predict(), in_r.predict())


@pytest.mark.r
def test_a_factor_of_many_levels_is_sparse_and_changes_nothing():
    rng = np.random.default_rng(0)
    frame = data.toy(1500).assign(many=rng.integers(0, 110, 1500).astype(str))
    assert lt.nested("o ~ x + many", frame, engine="numpy").structure.encoding.dense_width == 2
    assert_engines_agree(lt.nested, "o ~ x + many + g", frame)
    assert_engines_agree(lt.bayesglm, "x ~ many:z + g", frame, weights=frame.y + 1)


@pytest.mark.r
def test_many_blocks_on_several_threads():
    rng = np.random.default_rng(0)
    frame = data.toy(70_000).join(pd.DataFrame(rng.normal(size=(70_000, 12))).add_prefix("v"))
    assert_engines_agree(lt.nested, "o ~ . - y", frame)
    assert_engines_agree(lt.bayesglm, "x ~ . - o", frame)


def test_rows_are_merged_only_where_that_pays():
    rng = np.random.default_rng(0)
    few, many = rng.integers(0, 30, 50_000), rng.normal(size=50_000)
    patterns = find_patterns([(few, None), (many.round(), None)], 50_000)
    np.testing.assert_array_equal(few[patterns.examples][patterns.of_row], few)
    assert len(patterns.examples) == len(set(zip(few, many.round(), strict=True)))
    assert find_patterns([(few, None), (many, None)], 50_000) is None


def test_numpy_fits_a_log_binomial_whose_first_step_r_cannot_take(r):
    frame = data.toy(400).assign(
        y=lambda d: np.random.default_rng(1).random(400) < 0.4 * np.exp(0.8 * np.tanh(d.x))
    )
    options = {
        "family": "binomial",
        "link": "log",
        "prior_scale": np.inf,
        "prior_scale_for_intercept": np.inf,
    }
    with pytest.raises(lt.ConvergenceError, match="engine='numpy'"):
        lt.bayesglm("y ~ tanh(x)", frame, engine="r", **options)
    expected = r(
        "coef(glm(y ~ tanh(x), binomial('log'), d, start = c(-1, 0), epsilon = 1e-14))", d=frame
    )
    assert_close(lt.bayesglm("y ~ tanh(x)", frame, engine="numpy", **options).coef, expected, 1e-6)


def flipped(seed, rows=2000, share=0.02):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["x", "z"])
    truth = rng.random(rows) < expit(3 * frame.x - 2 * frame.z)
    return frame.assign(y=truth ^ (rng.random(rows) < share))


@pytest.mark.parametrize(
    ("link", "inverse"),
    [(lt.Robit(4), "pt(eta, 4)"), (lt.Robust(0.02), "0.02 + 0.96 * plogis(eta)")],
    ids=str,
)
@pytest.mark.parametrize("scale", [np.inf, 1.0])
def test_robust_links_match_a_direct_optimisation(r, link, inverse, scale):
    prior = lt.Prior(scale=scale, df=np.inf, intercept_scale=np.inf, scaled=False)
    fit = lt.nested(
        "y ~ x + z", flipped(0), tree=[True, False], link=link, prior=prior, engine="numpy"
    )
    expected = r(
        f"""loss <- function(b) {{
          eta <- b[1] + b[2] * d$x + b[3] * d$z
          -sum(dbinom(d$y, 1, {inverse}, log = TRUE)) + sum((b[-1] / scale)^2) / 2
        }}
        optim(c(0, 1, -1), loss, method = "BFGS", control = list(reltol = 1e-16, ndeps = rep(1e-5, 3)))$par""",
        d=flipped(0),
        scale=np.array([scale]),
    )
    # The robit stops where arm does, on the deviance, which leaves the fourth decimal open.
    assert_close(fit.coef.to_numpy(), expected, 1e-5 if isinstance(link, lt.Robust) else 2e-4)


def test_robust_links_recover_slopes_from_flipped_labels():
    # Each link's slopes are compared with its own on the clean labels, as their scales differ.
    def shrinkage(link):
        fits = ([lt.bayesglm("y ~ x + z", flipped(seed, share=share), family="binomial", link=own, engine="numpy").coef.x
                 for share, own in ((0.02, link), (0, "logit" if isinstance(link, lt.Robust) else link))] for seed in range(20))  # fmt: skip
        return abs(np.mean([noisy / clean for noisy, clean in fits]) - 1)

    assert shrinkage(lt.Robust(0.02)) < 0.05 < 0.15 < shrinkage("logit")
    assert shrinkage(lt.Robit(4)) < shrinkage("logit")


@pytest.mark.parametrize(
    ("frame", "weight"),
    [(data.toy(), 49), (data.toy(), 1e5), (flipped(0).assign(y=lambda d: d.x > 0), 1)],
)
def test_the_robust_link_fits_where_arm_fails(frame, weight):
    fit = lt.bayesglm(
        "y ~ x", frame, family="binomial", link=lt.Robust(), weights=np.full(len(frame), weight)
    )
    assert fit.engine == "numpy"
    assert fit.coef.x > 0.5
    assert np.isfinite(fit.se).all()


@pytest.mark.r
def test_auto_mixes_engines_by_stage():
    fit = lt.nested("o ~ x", data.toy(), link={"mid vs high": lt.Robust()})
    assert fit.engine == "r+numpy"
    assert_same_fit(
        fit, lt.nested("o ~ x", data.toy(), link={"mid vs high": lt.Robust()}, engine="numpy")
    )


def test_a_warm_start_reaches_the_same_estimate_in_fewer_steps(monkeypatch):
    problems, steps = [], []
    monkeypatch.setattr(
        "logitree.estimate.engines.fit_glm", lambda *a: problems.append(a[0]) or fit_glm(*a)
    )
    monkeypatch.setattr("logitree.estimate.solver.check_cancelled", lambda: steps.append(1))
    rows = data.toy(5000).assign(x=lambda d: d.x + 50)
    for part in (rows[:-100], rows):
        lt.nested("y ~ x + z + g", part, tree=[1, 0], engine="numpy")
    earlier = fit_glm(problems[0], "numpy")
    results = []
    for warm in (None, earlier):
        steps.clear()
        results.append((fit_glm(problems[1], "numpy", warm).params, len(steps)))
    assert_close(results[1][0], results[0][0], 1e-5)
    assert results[1][1] < results[0][1]


@pytest.mark.r
@pytest.mark.parametrize("family", ["binomial", "gaussian"])
def test_an_arm_that_scales_priors_otherwise_gives_the_same_fit(family, monkeypatch):
    def expecting_other_divisors(function, *, divisors, **arguments):
        return call_r(function, divisors=divisors * [3, 0.2, 5], **arguments)

    monkeypatch.setattr("logitree.estimate.r_glm.call_r", expecting_other_divisors)
    assert_engines_agree(lt.bayesglm, "y ~ x + z", data.toy(), family=family)


def test_the_environment_sets_what_auto_means(monkeypatch):
    monkeypatch.setenv("LOGITREE_ENGINE", "numpy")
    for function in (lt.nested, lt.polr, lt.multinom):
        assert function("o ~ x", data.toy()).engine == "numpy"
    monkeypatch.setenv("LOGITREE_ENGINE", "fast")
    with pytest.raises(lt.SpecError, match="LOGITREE_ENGINE must be"):
        lt.nested("o ~ x", data.toy())


def wide_rows(count, overlap):
    rng = np.random.default_rng(count)
    x = rng.normal(size=(count, 105)) + overlap * rng.normal(size=(count, 1))
    chance = expit(x @ rng.normal(0, 0.1, 105))
    return pd.DataFrame(x).add_prefix("x").assign(y=rng.random(count) < chance)


@pytest.mark.r
@pytest.mark.parametrize(
    ("count", "overlap", "options", "may_round"),
    [
        (1500, 0, {}, True),
        (3000, 1, {}, True),
        (700, 1, {"prior": lt.Prior.flat()}, True),
        (300, 4, {}, False),
        (500, 2, {"prior_scale": 0.2}, False),
        (500, 4, {"link": "cauchit"}, False),
    ],
)
def test_steps_in_single_precision_leave_arms_answer(
    count, overlap, options, may_round, monkeypatch
):
    rounded, gram = [], Matrix.gram

    def recorded(self, weights=None, *, single=False):
        rounded.append(single)
        return gram(self, weights, single=single)

    monkeypatch.setattr(Matrix, "gram", recorded)
    # In small units, coefficients are large, and so are their errors.
    rows = wide_rows(count, overlap)
    rows = (rows / 20).assign(y=rows.y)
    ours, arms = (
        lt.bayesglm("y ~ .", rows, family="binomial", engine=engine, **options)
        for engine in ("numpy", "r")
    )
    np.testing.assert_allclose(ours.coef, arms.coef, rtol=0, atol=1e-9)
    np.testing.assert_allclose(ours.se, arms.se, rtol=0, atol=1e-9)
    assert any(rounded) == may_round


def test_a_last_step_is_never_in_single_precision(monkeypatch):
    fits = []
    for change in (0, np.inf):  # Every step may be, or none.
        monkeypatch.setattr("logitree.estimate.rounding._ABOVE_CHANGE", change)
        fits.append(lt.bayesglm("y ~ .", wide_rows(1500, 0), family="binomial", engine="numpy"))
    # Single precision would leave errors of 1e-7.
    np.testing.assert_allclose(fits[0].se, fits[1].se, rtol=1e-11)
