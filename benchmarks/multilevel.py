"""One multilevel stage, with standard errors, beside glmer and glmmTMB; and its growth."""

import numpy as np
import pandas as pd
from scipy.special import expit

import logitree as lt
from benchmarks.measure import ALL_CORES, duration, header, r_seconds, ratio, row, seconds
from benchmarks.resources import peak_memory
from tests.support.stock_r import StockR

FIXED = "y ~ " + " + ".join(f"x{j}" for j in range(10))
STRUCTURES = {
    "varying intercept": "(1 | g)",
    "varying slope": "(1 + x0 | g)",
    "nested": "(1 | g/person)",
    "crossed": "(1 | g) + (1 | item)",
}


def grouped(rows, groups, bars="(1 | g)", seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({f"x{j}": rng.normal(size=rows) for j in range(10)})
    g, person, item = (rng.integers(0, count, rows) for count in (groups, 10, 100))
    eta = frame.to_numpy() @ rng.normal(0, 0.3, 10) + rng.normal(0, 0.8, groups)[g]
    eta += ("x0" in bars) * rng.normal(0, 0.5, groups)[g] * frame.x0
    eta += ("person" in bars) * rng.normal(0, 0.6, (groups, 10))[g, person]
    eta += ("item" in bars) * rng.normal(0, 0.6, 100)[item]
    return frame.assign(g=g, person=person, item=item, y=rng.random(rows) < expit(eta))


def fit(frame, bars="(1 | g)"):
    return lt.nested(f"{FIXED} + {bars}", frame).se


def run(wanted):
    header("20,000 rows, 10 predictors, 200 groups", "Structure", "Time", "glmer", "glmmTMB")
    for name in filter(wanted, STRUCTURES):
        bars = STRUCTURES[name]
        frame = grouped(20_000, 200, bars)
        own = seconds(lambda frame=frame, bars=bars: fit(frame, bars))
        with StockR(ALL_CORES) as r:
            setup = (
                "loadNamespace('glmmTMB'); for (v in c('g', 'person', 'item')) d[[v]] <- "
                "factor(d[[v]])"
            )
            peers = [
                r_seconds(
                    r, f"vcov({peer}({FIXED} + {bars}, d, family = binomial))", setup, d=frame
                )
                for peer in ("lme4::glmer", "glmmTMB::glmmTMB")
            ]
        row(name, duration(own), *(ratio(peer, own) for peer in peers))
    if wanted("growth"):
        header("One varying intercept, growing", "Rows", "Groups", "Time")
        for rows, groups in ((100_000, 5_000), (1_000_000, 5_000), (1_000_000, 50_000)):
            frame = grouped(rows, groups)
            row(f"{rows:,}", f"{groups:,}", duration(seconds(lambda frame=frame: fit(frame))))
        setup = "from benchmarks.multilevel import fit, grouped; frame = grouped(1_000_000, 50_000)"
        _, peak = peak_memory(setup, "fit(frame)")
        print(f"\nPeak memory of the last, with its data and its R worker: {peak / 1e6:,.0f} MB")
