"""Poststratification, and effects on multilevel fits: time and memory, and how they grow."""

import numpy as np
import pandas as pd
from scipy.special import expit

import logitree as lt
from benchmarks.measure import duration, header, ratio, row, seconds
from benchmarks.resources import peak_memory

LEVELS = {"state": 50, "age": 6, "education": 5, "ethnicity": 4}
FORMULA = (
    "y ~ male + (1 | state) + (1 | age) + (1 | education) + (1 | ethnicity) + (1 | region)"
    " + (1 | age:education)"
)
_IMPORT = "from benchmarks.averages import *\n"


def chain(rng, score, categories):
    """Each row stops at the first of some yes/no stages that it fails."""
    passed = rng.random((categories - 1, len(score))) < expit(np.asarray(score) + 0.5)
    return pd.Categorical(passed.cumprod(axis=0).sum(axis=0), ordered=True)


def poll(copies=1, unseen=0):
    """A fit to 5,000 people, and `copies` times 12,000 cells. Some states may be `unseen`."""
    rng = np.random.default_rng(0)
    sizes = LEVELS | {"male": 2, "copy": copies}
    cells = pd.MultiIndex.from_product(map(range, sizes.values()), names=sizes).to_frame(
        index=False
    )
    cells = cells.assign(region=cells.state % 5, people=rng.gamma(2, 500, len(cells)))
    sample = cells[(cells.state >= unseen) & (cells["copy"] == 0)].sample(5000, random_state=0)
    score = sum(rng.normal(0, 0.4, count)[sample[name]] for name, count in LEVELS.items())
    return lt.nested(FORMULA, sample.assign(y=chain(rng, score, 3))), cells


def grouped(groups, rows_each=10, categories=3, numbers=1):
    rng = np.random.default_rng(0)
    rows = groups * rows_each
    frame = pd.DataFrame(rng.normal(size=(rows, numbers))).add_prefix("x")
    right = " + ".join(frame)
    frame = frame.assign(t=rng.integers(0, 2, rows), g=np.arange(rows) % groups)
    score = frame.x0 / 2 + frame.t / 2 + rng.normal(0, 0.7, groups)[frame.g]
    return lt.nested(f"y ~ {right} + t + (1 | g)", frame.assign(y=chain(rng, score, categories)))


def _line(label, setup, call, last=None):
    names = dict(globals())
    exec(setup, names)
    time = seconds(lambda: eval(call, names))
    before, peak = peak_memory(_IMPORT + setup, call)
    row(label, duration(time), ratio(time, last), f"{(peak - before) / 1e6:.0f}")
    return time


def run(wanted):
    columns = ("Time", "Over the first line", "Peak MB added")
    if wanted("poststratification"):
        header("50 states, three categories, six crossed intercepts", "Cells", *columns)
        call = "fit.average(cells, by='state', weights='people')"
        first = _line("12,000", "fit, cells = poll()", call)
        _line("120,000", "fit, cells = poll(10)", call, first)
        _line("12,000, five states unseen", "fit, cells = poll(unseen=5)", call, first)
        call = "fit.predict_draws(cells, 1000, by='state', weights='people')"
        _line("12,000, by 1,000 draws", "fit, cells = poll()", call, first)
    if wanted("by group"):
        header("effects(by='g'), ten rows to a group", "Groups", *columns)
        first = None
        for groups in (500, 2000, 5000):
            time = _line(f"{groups:,}", f"fit = grouped({groups})", "fit.effects(by='g')", first)
            first = first or time
    if wanted("population"):
        header("effects() over the population of groups, 5,000 rows", "Model", *columns)
        for categories in (2, 3, 5):
            setup = f"fit = grouped(100, 50, {categories}, 8)"
            _line(f"{categories} categories, 9 predictors", setup, "fit.effects()")
