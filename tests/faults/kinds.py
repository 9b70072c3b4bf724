"""One data set, and every kind of fit to it, so that a fault is tested with its siblings."""

import numpy as np
import pandas as pd
from scipy.special import expit

import logitree as lt

FLAT = lt.Prior.flat()


def sample(rows=1000, seed=0):
    """Only `x` and the 40 groups `g` matter: to `y` (yes/no), `o` (ordered), `count` and `amount`."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["x", "z", "w"])
    frame["g"] = rng.integers(40, size=rows)
    score = frame.x + 1.2 * rng.normal(size=40)[frame.g]
    frame["y"] = rng.random(rows) < expit(score)
    codes = np.where(frame.y, 0, np.where(rng.random(rows) < expit(frame.x), 1, 2))
    frame["o"] = pd.Categorical.from_codes(codes, list("abc"), ordered=True)
    frame["count"] = rng.poisson(np.exp(score / 3))
    frame["amount"] = score + rng.normal(size=rows)
    return frame


def _kind(function, outcome, **fixed):
    return lambda right, data, **options: function(f"{outcome} ~ {right}", data, **fixed | options)


# Each takes the right side of a formula, the data and any options.
KINDS = {
    "nested": _kind(lt.nested, "o"),
    "ordered stage": _kind(lt.nested, "o", tree=lt.Ordered("a", "b", "c")),
    "binomial": _kind(lt.bayesglm, "y", family="binomial"),
    "poisson": _kind(lt.bayesglm, "count", family="poisson"),
    "gaussian": _kind(lt.bayesglm, "amount"),
    "polr": _kind(lt.polr, "o"),
    "bayespolr": _kind(lt.bayespolr, "o"),
    "multinom": _kind(lt.multinom, "o"),
    "ensemble": _kind(lt.ensemble, "o"),
    "one_vs_rest": _kind(lt.one_vs_rest, "o"),
    "pairwise": _kind(lt.pairwise, "o"),
    "output_codes": _kind(lt.output_codes, "o"),
}
REDUCTIONS = ["ensemble", "one_vs_rest", "pairwise", "output_codes"]
ONE_MODEL = [kind for kind in KINDS if kind not in REDUCTIONS]
WITH_GROUPS = ["nested", "binomial", "poisson", "gaussian"]


def without_prior(kind, right, data, **options):
    """Maximum likelihood."""
    flat = {} if kind in ("polr", "multinom") else {"prior": FLAT}
    return KINDS[kind](right, data, **flat | options)


def average_prediction(fit, rows, **values):
    return np.atleast_1d(fit.predict(rows.assign(**values)).mean(axis=0))
