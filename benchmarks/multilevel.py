"""Multilevel fits, with standard errors, beside glmer, glmmTMB and clmm; and their growth."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import logitree as lt
from benchmarks.measure import ALL_CORES, duration, header, r_seconds, ratio, row, seconds
from benchmarks.resources import peak_memory
from tests.support.stock_r import StockR

RIGHT = " + ".join(f"x{j}" for j in range(10))
STRUCTURES = {
    "varying intercept": "(1 | g)",
    "varying slope": "(1 + x0 | g)",
    "nested": "(1 | g/person)",
    "crossed": "(1 | g) + (1 | item)",
}
AS_FACTORS = "for (v in c('g', 'person', 'item')) d[[v]] <- factor(d[[v]])"
# Each is a data set, its package, a formula, and the number of nodes.
RATINGS = {
    "soup, Laplace": ("soup", "ordinal", "SURENESS ~ PROD + DAY + SOUPFREQ + (1 | RESP)", 1),
    "soup, ten nodes": ("soup", "ordinal", "SURENESS ~ PROD + DAY + SOUPFREQ + (1 | RESP)", 10),
    "VerbAgg, crossed": (
        "VerbAgg",
        "lme4",
        "resp ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)",
        1,
    ),
}


def grouped(rows, groups, bars="(1 | g)", seed=0, stages=1):
    """From a chain of so many stages, in which a group's effects have a correlation of a half."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({f"x{j}": rng.normal(size=rows) for j in range(10)})
    g, person, item = (rng.integers(0, count, rows) for count in (groups, 10, 100))

    def effects(sd, *shape):
        return sd * (rng.normal(size=(*shape, stages)) + rng.normal(size=(*shape, 1))) / np.sqrt(2)

    eta = frame.to_numpy() @ rng.normal(0, 0.3, (10, stages)) + effects(0.8, groups)[g]
    eta += ("x0" in bars) * effects(0.5, groups)[g] * frame[["x0"]].to_numpy()
    eta += ("person" in bars) * effects(0.6, groups, 10)[g, person]
    eta += ("item" in bars) * effects(0.6, 100)[item]
    stops = rng.random(eta.shape) < expit(eta - np.log(np.arange(stages, 0, -1)))
    return frame.assign(
        g=g, person=person, item=item, y=np.where(stops.any(axis=1), stops.argmax(axis=1), stages)
    )


def fit(frame, bars="(1 | g)", **options):
    return lt.nested(f"y ~ {RIGHT} + {bars}", frame, **options).se


def loop(r, peer, frame, bars):
    """The time that an R function takes to fit each stage in turn."""
    call = f"vcov({peer}(y == k ~ {RIGHT} + {bars}, d[d$y >= k, ], family = binomial))"
    setup = f"loadNamespace('glmmTMB'); {AS_FACTORS}"
    return r_seconds(r, f"for (k in seq_len(max(d$y)) - 1) {call}", setup, d=frame)


def run(wanted):
    with StockR(ALL_CORES) as r:
        header(
            "Yes or no: 20,000 rows, 10 predictors, 200 groups",
            "Structure",
            "Time",
            "glmer",
            "glmmTMB",
        )
        for name, bars in STRUCTURES.items():
            if wanted(f"yes or no, {name}"):
                frame = grouped(20_000, 200, bars)
                own = seconds(partial(fit, frame, bars))
                peers = (loop(r, peer, frame, bars) for peer in ("lme4::glmer", "glmmTMB::glmmTMB"))
                row(name, duration(own), *(ratio(peer, own) for peer in peers))
        header(
            "The same with four categories",
            "Structure",
            "Correlated",
            "glmmTMB loop",
            "Independent",
            "glmmTMB loop",
        )
        for name, bars in STRUCTURES.items():
            if wanted(f"four categories, {name}"):
                frame = grouped(20_000, 200, bars, stages=3)
                peer = loop(r, "glmmTMB::glmmTMB", frame, bars)
                times = (
                    seconds(partial(fit, frame, bars, across_stages=a))
                    for a in ("correlated", "independent")
                )
                row(name, *(cell for own in times for cell in (duration(own), ratio(peer, own))))
        header("Ratings", "Data", "lt.polr", "clmm")
        for name, (data, package, formula, nodes) in RATINGS.items():
            if wanted(f"clmm, {name}"):
                frame = lt.r_dataset(data, package)
                own = seconds(lambda: lt.polr(formula, frame, quadrature=nodes).se)  # noqa: B023
                peer = r_seconds(
                    r, f"vcov(ordinal::clmm({formula}, data = d, nAGQ = {nodes}))", d=frame
                )
                row(name, duration(own), ratio(peer, own))
    if wanted("growth"):
        header("One varying intercept, growing", "Rows", "Groups", "Categories", "Time")
        shapes = [(100_000, 5_000, 1), (1_000_000, 5_000, 1), (1_000_000, 50_000, 1)]
        for rows, groups, stages in [*shapes, (100_000, 5_000, 4), (20_000, 200, 29)]:
            frame = grouped(rows, groups, stages=stages)
            row(f"{rows:,}", f"{groups:,}", stages + 1, duration(seconds(partial(fit, frame))))
        setup = "from benchmarks.multilevel import fit, grouped; frame = grouped(1_000_000, 50_000)"
        _, peak = peak_memory(setup, "fit(frame)")
        print(f"\nPeak memory of the third, with its data: {peak / 1e6:,.0f} MB")
