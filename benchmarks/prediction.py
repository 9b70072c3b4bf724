"""Predictions and intervals from a fit to 20 predictors and five categories."""

import statsmodels.api as sm
from sklearn.linear_model import LogisticRegression

import logitree as lt
from benchmarks.measure import ALL_CORES, duration, header, r_seconds, ratio, row, seconds
from benchmarks.shapes import numeric
from tests.support.stock_r import StockR

R_STAGES = """
labels <- levels(d$y)
fits <- lapply(1:4, function(k) {
  rows <- d[d$y %in% labels[k:5], ]
  rows$y <- rows$y == labels[k]
  arm::bayesglm(y ~ ., binomial, rows)
})
"""


def run(wanted):
    frame = numeric(10_000, 20)
    x = frame.drop(columns="y")
    fit = lt.nested("y ~ .", frame, engine="numpy")
    learner = LogisticRegression().fit(x, frame.y)
    mnlogit = sm.MNLogit(frame.y.cat.codes, sm.add_constant(x)).fit(disp=False)
    header(
        "Prediction: our time, and each peer's over it",
        *("Call", "Time", "R's predict by stage", "MNLogit", "scikit-learn"),
    )
    with StockR(ALL_CORES) as r:
        for rows in (1, 1_000_000):
            new = numeric(rows, 20, seed=1).drop(columns="y")
            for method in ("predict", "predict_interval"):
                name = f"{method}, {rows:,} row{'s' * (rows > 1)}"
                if not wanted(name):
                    continue
                plain = method == "predict"
                own = seconds(lambda: getattr(fit, method)(new))  # noqa: B023
                code = f"lapply(fits, predict.glm, new, 'response', se.fit = {int(not plain)})"
                peers = [
                    r_seconds(r, code, R_STAGES, d=frame, new=new),
                    seconds(lambda: mnlogit.predict(sm.add_constant(new, has_constant="add"))),  # noqa: B023
                    seconds(lambda: learner.predict_proba(new)),  # noqa: B023
                ]
                shown = peers if plain else [peers[0], None, None]
                row(name, duration(own), *(ratio(peer, own) for peer in shown))
