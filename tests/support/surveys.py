"""Survey samples: those of R's survey package, and a simulated one that needs no R."""

import numpy as np
import pandas as pd
from scipy.linalg import hadamard
from scipy.special import expit

import logitree as lt

DESIGN = {"sampling_weights": "w", "strata": "stratum", "cluster": "psu"}
FAY = {"sampling_weights": "w", "replicates": lt.Replicates("rep*", "fay", rho=0.5)}
_COLUMNS = {
    "nhanes": "SDMVPSU SDMVSTRA WTMEC2YR HI_CHOL race agecat RIAGENDR",
    "api": "stype dnum api00 ell meals mobility enroll sch.wide awards avg.ed pw",
}


def from_survey(r, name):
    """`nhanes`, or one of the samples of `api`, with an ordered outcome `grade` added."""
    source = "nhanes" if name == "nhanes" else "api"
    extra = {"nhanes": [], "apiclus2": ["fpc1"]}.get(name, ["fpc"])
    found = r(
        """data(list = source, package = "survey", envir = environment())
        lapply(get(name)[unlist(columns)], function(x) list(
          levels = as.list(levels(x)), values = ifelse(is.na(x), -1, as.numeric(x))))""",
        source=source,
        name=name,
        columns=_COLUMNS[source].split() + extra,
    )
    rows = pd.DataFrame({key: _column(**column) for key, column in found.items()})
    if source == "api":
        rows["grade"] = pd.cut(rows.api00, [0, 600, 720, 1000], labels=["low", "mid", "high"])
    return rows.rename(columns={"fpc1": "fpc"})


def _column(levels, values):
    if len(levels):
        return pd.Categorical.from_codes(values.astype(int) - 1, levels)
    return np.where(values == -1, np.nan, values)


def stratified(strata=12, each=20, seed=0):
    """Two clusters of `each` rows in every stratum, numbered 1 and 2, with unequal weights."""
    rng = np.random.default_rng(seed)
    cluster = np.arange(2 * strata * each) // each
    stratum = cluster // 2
    x, z = rng.normal(size=(2, len(cluster)))
    shift = rng.normal(0, 0.8, strata)[stratum] + rng.normal(0, 0.3, 2 * strata)[cluster]
    latent = 0.8 * x + shift + rng.logistic(size=len(x))
    return pd.DataFrame(
        {
            "stratum": stratum,
            "psu": 1 + cluster % 2,
            "w": rng.uniform(20, 60, len(x)) * (1 + stratum % 3),
            "x": x,
            "z": z,
            "g": rng.choice(["p", "q", "r"], len(x)),
            "y": (rng.random(len(x)) < expit(x + shift)).astype(int),
            "o": pd.cut(latent, [-np.inf, -0.7, 0.7, np.inf], labels=["low", "mid", "high"]),
        }
    )


def with_half_samples(rows, rho=0.0, count=16):
    """Balanced replicate weights, `rep1` and so on, for a sample like those of `stratified`."""
    signs = hadamard(count)[:, 1 + rows.stratum] * np.where(rows.psu == 1, 1, -1)
    weights = (1 + (1 - rho) * signs) * rows.w.to_numpy()
    names = [f"rep{number}" for number in range(1, count + 1)]
    return rows.join(pd.DataFrame(weights.T, rows.index, names))


def sample(each=20, rho=0.5):
    """One that suits both `DESIGN` and `FAY`, with counts `a` and `b` and a choice set."""
    rows = with_half_samples(stratified(each=each), rho)
    offered = (rows.o == "high") | (rows.index % 4 > 0)
    return rows.assign(a=rows.index % 3 + rows.y, b=1 + rows.index % 2, offered=offered)


def logit(rows, formula="y ~ x", **options):
    return lt.bayesglm(formula, rows, family="binomial", engine="numpy", **options)
