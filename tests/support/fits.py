"""One fit of every kind, on one data set, for the suites that cover them all."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import logitree as lt
from tests.support import data


def rows():
    frame = data.toy(300, seed=3)
    rng = np.random.default_rng(3)
    rating = (
        (frame.x + rng.logistic(size=300)).round().clip(-2, 2).map(lambda v: "vwxyz"[int(v) + 2])
    )
    return frame.assign(
        rating=rating,
        n=rng.poisson(np.exp(0.5 + frame.x / 2)),
        m=rng.integers(1, 4, 300),
        amount=rng.gamma(3, np.exp(frame.x / 3)),
        offered=(frame.o == "high") | (rng.random(300) < 0.8),
        town=rng.integers(0, 25, 300),
        p=0.35 - 0.2 * np.tanh(frame.x + frame.z),
        q=0.35 + 0.1 * np.tanh(frame.z),
    ).set_axis(pd.Index([f"r{i}" for i in range(300)], name="person"))


def saved_rows():
    """The rows of the committed fits. Another system's exp() can differ in the last bit."""
    path = Path(__file__).parents[1] / "contract/saved/numbers.json"
    return rows().assign(**json.loads(path.read_text()))


def with_jackknife(frame):
    """Replicate weights that leave out each town in turn."""
    return frame.assign(
        **{f"rep{k}": frame.amount * (frame.town != k) * 25 / 24 for k in range(25)}
    )


JACKKNIFE = lt.Replicates("rep*", "jackknife")
RIGHT = "poly(x, 2) + ns(z, 2) + g"
KINDS = {
    "nested": lambda d: lt.nested(f"o ~ {RIGHT}", d, weights="m"),
    "nested numpy": lambda d: lt.nested("rating ~ x + g", d, tree=[["v", "w"], ["z", "y", "x"]], engine="numpy"),
    "nested flat": lambda d: lt.nested("o ~ x + g", d, prior=lt.Prior.flat(), link="cloglog"),
    "nested ordered": lambda d: lt.nested("rating ~ x + g", d, tree=["v", lt.Ordered("w", "x", "y", "z")]),
    "nested counts": lambda d: lt.nested("cbind(n, m, y) ~ x + offset(z / 4)", d),
    "nested available": lambda d: lt.nested("o ~ x", d, available={"high": "offered"}, link="probit"),
    "nested by stage": lambda d: lt.nested(
        "o ~ x", d, stage_formulas={"mid vs high": "~ . + g"},
        prior={"mid vs high": lt.Prior(scale={"g": 1}, df=7)}, link={"low vs mid+high": lt.Robit(4)},
    ),
    "nested robust": lambda d: lt.nested("o ~ x", d, link={"mid vs high": lt.Robust(0.02)}),
    "pooled": lambda d: lt.nested("o ~ x + g", d, pooling="partial", weights="m"),
    "pooled flat": lambda d: lt.nested("o ~ x + g", d, pooling={"x": "complete"}, prior=lt.Prior.flat(), available={"high": "offered"}),
    "multilevel": lambda d: lt.nested("o ~ x + (1 + x | town) + (1 | g)", d, weights="m"),
    "multilevel flat": lambda d: lt.nested("cbind(a = n * (1 + town %% 3), b = m * (1 + town %% 4), y) ~ x + (1 | town)", d, prior=lt.Prior.flat()),
    "multilevel pooled": lambda d: lt.nested("rating ~ x + (1 | g/town)", d, tree=list("vwxyz"), pooling=0.5, link="probit", across_stages="independent"),
    "multilevel gaussian": lambda d: lt.bayesglm("amount ~ x + (scale(x) || town)", d),
    "multilevel poisson": lambda d: lt.bayesglm("n ~ x + (1 | town)", d, family="poisson"),
    "pseudo-data": lambda d: lt.nested("o ~ poly(x, 2) + g", d, beliefs=[lt.Belief({"x": 1, "g": "p"}, {"low": 0.2, "mid": 0.3}, n=12.5)]),
    "beliefs": lambda d: lt.nested("o ~ x + g", d, beliefs=[lt.Belief(d.tail(20), {("low", "high"): 0.7}, sd=0.05)]),
    "baseline": lambda d: lt.nested("o ~ x", d, baseline={"low": "p", "high": "q"}, baseline_slope=True),
    "survey": lambda d: lt.nested("o ~ x + g", d, sampling_weights="amount", cluster="town"),
    "stratified": lambda d: lt.polr("o ~ x + g + sin(town)", d, sampling_weights="amount", cluster="town", strata=d.town % 4, fpc=0.2),
    "replicates": lambda d: lt.nested("o ~ x + g", with_jackknife(d), sampling_weights="amount", replicates=JACKKNIFE),
    "ensemble": lambda d: lt.ensemble("rating ~ x + g", d, trees=4, seed=0, weights="m"),
    "ensemble in R": lambda d: lt.ensemble("o ~ x", d, prior=lt.Prior(), weighting="equal", available={"high": "offered"}),
    "one vs rest": lambda d: lt.one_vs_rest("o ~ x + g", d),
    "pairwise": lambda d: lt.pairwise("o ~ x + g", d, available={"high": "offered"}),
    "output codes": lambda d: lt.output_codes("cbind(n, m, y, z > 0) ~ x", d, engine="numpy"),
    "gaussian": lambda d: lt.bayesglm(f"amount ~ {RIGHT}", d, weights="m"),
    "binomial": lambda d: lt.bayesglm("y ~ x * z + g", d, family="binomial"),
    "binomial counts": lambda d: lt.bayesglm("cbind(n, m) ~ x", d, family="binomial", link="probit"),
    "poisson": lambda d: lt.bayesglm("n ~ x + offset(log(m))", d, family="poisson", engine="numpy"),
    "Gamma": lambda d: lt.bayesglm("amount ~ x", d, family="Gamma", link="log"),
    "polr": lambda d: lt.polr(f"o ~ {RIGHT}", d, method="probit"),
    "bayespolr": lambda d: lt.bayespolr("o ~ x + g", d, weights="m"),
    "multinom": lambda d: lt.multinom("rating ~ x + g", d),
    "multinom offers": lambda d: lt.multinom("o ~ x + g", d, prior=lt.Prior(), available={"high": "offered"}, weights="m"),
    "ordered beliefs": lambda d: lt.polr("o ~ x + g", d, method="cauchit", beliefs=[lt.Belief({"x": 0, "g": "q"}, {"mid": 0.35}, sd=0.04)]),
    "contrasts": lambda d: lt.nested("o ~ x + g + factor(m)", d, contrasts={"g": "sum", "factor(m)": [[1, 0], [-1, 1], [0, -1]]}),
    "group belief": lambda d: lt.nested("o ~ x + (1 | town)", d, beliefs=[lt.Belief({"x": 0, "town": 3}, {"low": 0.4}, n=10)]),
    "multilevel independent": lambda d: lt.nested("o ~ x + (1 | town)", d, across_stages="independent"),
    "multilevel shared": lambda d: lt.nested("rating ~ x + (1 | town)", d, tree=["v", lt.Ordered("w", "x", "y", "z")], across_stages="shared"),
    "multilevel polr": lambda d: lt.polr("cbind(a = n * (1 + town %% 3), b = m, c = y * (1 + town %% 4)) ~ x + (1 | town)", d),
    "multilevel nominal": lambda d: lt.bayespolr("o ~ x + g + (1 + x | town)", d, nominal="~ g", method="probit"),
    "multilevel multinom": lambda d: lt.multinom("o ~ x + (1 | town)", d, available={"high": "offered"}, weights="m"),
    "multilevel inclusive": lambda d: lt.nested("o ~ x + (1 | town)", d, inclusive="estimate", available={"high": "offered"}),
    "inclusive": lambda d: lt.nested("rating ~ x + g", d, tree=[["v", "w"], ["z", "y", "x"]], inclusive="estimate", weights="m"),
    "inclusive one": lambda d: lt.nested("o ~ x + g", d, inclusive=1, prior=lt.Prior.flat()),
    "nominal": lambda d: lt.polr("o ~ x", d, nominal="~ y"),
    "restricted": lambda d: lt.bayesglm("I(amount + town / 5) ~ x + g + (1 | town)", d, prior=lt.Prior.flat()),
}  # fmt: skip
# Their rows are those of several data sets, so they join only the suites that can take that.
POOLS = {
    "imputed": lambda d: imputations(d).fit("o ~ x + g"),
    "imputed multilevel": lambda d: imputations(d).fit("o ~ x + (1 | town)"),
    "imputed inclusive": lambda d: imputations(d).fit("o ~ x + g", inclusive="estimate"),
    "imputed polr": lambda d: imputations(d).fit("o ~ x + g", lt.polr),
    "imputed survey": lambda d: imputations(d).fit("o ~ x + g", cluster="town", strata=d.town % 4),
    "imputed gaussian": lambda d: imputations(d).fit("amount ~ x + g", lt.bayesglm),
}


def imputations(frame):
    gaps = frame[["o", "x", "z", "g", "amount", "town"]].assign(x=frame.x.mask(frame.z > 1))
    return lt.impute(gaps, m=3, iterations=2, seed=0)


@cache
def fitted(kind):
    return (KINDS | POOLS)[kind](rows())


@cache
def sampled(kind):
    return fitted(kind).sample(2000, seed=0)


def is_one_model(kind):
    return kind not in ("ensemble", "ensemble in R", "one vs rest", "pairwise", "output codes")
