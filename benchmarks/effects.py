"""Average effects of 20 predictors with their errors, beside statsmodels' `get_margeff`."""

import statsmodels.api as sm

import logitree as lt
from benchmarks.measure import duration, header, ratio, row, seconds
from benchmarks.resources import peak_memory
from benchmarks.shapes import numeric

# get_margeff's time and memory grow with the rows, so it is timed only up to this many.
PEER_ROWS = 50_000


def run(wanted):
    header(
        "Effects of 20 predictors, five categories", "Rows", "Time", "get_margeff", "Peak MB added"
    )
    for rows in (5_000, PEER_ROWS, 200_000):
        frame, peer = numeric(rows, 20), None
        fit = lt.nested("y ~ .", frame, engine="numpy")
        if rows <= PEER_ROWS:
            model = sm.MNLogit(frame.y.cat.codes, sm.add_constant(frame.drop(columns="y")))
            peer = seconds(model.fit(disp=False).get_margeff)
        own = seconds(fit.effects)
        setup = f"fit = lt.nested('y ~ .', numeric({rows}, 20), engine='numpy')"
        before, peak = peak_memory(setup, "fit.effects()")
        row(f"{rows:,}", duration(own), ratio(peer, own), f"{(peak - before) / 1e6:.0f}")
