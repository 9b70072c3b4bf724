"""What a survey's design costs, in fits with the sampling weights alone; and beside R's survey."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.linalg import hadamard

import logitree as lt
from benchmarks.measure import duration, header, r_seconds, ratio, row, seconds
from tests.support.stock_r import StockR

REPLICATES = 80
FLAT = lt.Prior.flat()
NUMBERS = " + ".join(f"x{j}" for j in range(10))
logit = partial(lt.bayesglm, family="binomial", prior=FLAT)
# Each is a fitting function, a formula and a number of rows.
CASES = {
    "logit, 500 x 10": (logit, f"y ~ {NUMBERS}", 500),
    "logit, 10,000 x 10": (logit, f"y ~ {NUMBERS}", 10_000),
    "logit, 100,000 x 10": (logit, f"y ~ {NUMBERS}", 100_000),
    "logit, 100,000 x 2 factors": (logit, "y ~ a + b", 100_000),
    "gaussian, 10,000 x 10": (lt.bayesglm, f"latent ~ {NUMBERS}", 10_000),
    "nested, 10,000 x 10": (lt.nested, f"o ~ {NUMBERS}", 10_000),
    "polr, 10,000 x 10": (lt.polr, f"o ~ {NUMBERS}", 10_000),
    "multinom, 10,000 x 10": (lt.multinom, f"o ~ {NUMBERS}", 10_000),
}
PEER_ROWS = 10_000
PEER_DESIGN = """design <- survey::svrepdesign(
  data = d, repweights = "^rep", weights = ~w, type = "Fay", rho = 0.5)"""


def sample(rows):
    """Two clusters in each of 60 strata, and Fay's replicate weights for them."""
    rng = np.random.default_rng(0)
    cluster = np.arange(rows) % 120
    x = rng.normal(size=(rows, 10))
    latent = x @ np.linspace(-0.5, 0.5, 10) + rng.normal(0, 0.3, 120)[cluster]
    latent += rng.logistic(size=rows)
    weights = rng.lognormal(6, 0.5, rows)
    signs = hadamard(128)[:REPLICATES, 1 + cluster // 2] * (1 - 2 * (cluster % 2))
    columns = {
        "stratum": cluster // 2,
        "psu": cluster % 2,
        "w": weights,
        "latent": latent,
        "y": (latent > 0).astype(int),
        "o": pd.cut(latent, [-np.inf, -1, 0, 1, np.inf], labels=list("pqrs")),
        "a": pd.Categorical(rng.choice(list("abcde"), rows)),
        "b": pd.Categorical(rng.choice(list("abcd"), rows)),
    }
    columns |= {f"x{j}": values for j, values in enumerate(x.T)}
    columns |= {f"rep{j}": weights * (1 + sign / 2) for j, sign in enumerate(signs)}
    return pd.DataFrame(columns)


def run(wanted):
    header(
        "Survey designs, in fits with sampling weights alone, by the NumPy engine",
        *("Model", "One fit", "Strata and clusters", f"{REPLICATES} replicates", "svyglm's time"),
    )
    replicates = lt.Replicates("rep*", "fay", rho=0.5)
    for name, (function, formula, rows) in CASES.items():
        if not wanted(name):
            continue
        frame = sample(rows)
        fit = partial(function, formula, frame, sampling_weights="w", engine="numpy")
        one = seconds(fit)
        stratified = seconds(partial(fit, strata="stratum", cluster="psu"))
        replicated = seconds(partial(fit, replicates=replicates))
        peer = None
        if function is logit and rows <= PEER_ROWS:
            with StockR() as r:
                code = f"survey::svyglm({formula}, design, family = quasibinomial)"
                peer = r_seconds(r, code, PEER_DESIGN, d=frame)
        row(
            name,
            duration(one),
            f"{stratified / one:.1f}",
            f"{replicated / one:.1f}",
            ratio(peer, replicated),
        )
