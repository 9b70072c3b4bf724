"""Random tables, with the awkward columns that real ones have."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

# Each turns a standard normal signal into a column as someone might record it.
RECORDINGS = {
    "plain": lambda rng, signal: signal,
    "money": lambda rng, signal: np.round(30_000 * np.exp(1.4 * signal)),
    "heavy tails": lambda rng, signal: signal / np.sqrt(rng.chisquare(1.5, len(signal)) / 1.5),
    "year": lambda rng, signal: np.round(1995 + 10 * signal),
    "minute": lambda rng, signal: 1e-7 * signal,
    "vast": lambda rng, signal: 1e9 * np.exp(signal),
    "timestamp": lambda rng, signal: np.round(1.8e9 + 1e6 * signal),
    "count": lambda rng, signal: np.floor(np.exp(signal)) + (signal == signal.max()),
    "rare flag": lambda rng, signal: (signal >= np.quantile(signal, 0.95)).astype(float),
}
SMOOTH = ("plain", "money", "heavy tails", "year")
LABELS = (list("abcdef"), ["très", "中", "ξ", "two words", "a+b", "🌳"], [0, 2, 3, 10, 11, 100])


def choose(rng, *options):
    """One of the options. To make one likelier, repeat it."""
    return options[rng.integers(len(options))]


@dataclass
class Table:
    """A table as it is built up.

    Attributes:
        frame: Its columns so far.
        terms: The right side of its formula so far.
        signals: Rows by predictors: what the outcome may depend on, on a standard scale.
        group: Each row's group, as a number from 0.
    """

    frame: pd.DataFrame
    terms: list[str]
    signals: np.ndarray
    group: np.ndarray


def draw_predictors(rng):
    rows = choose(rng, 30, 60, 60, 120, 120, 120, 300, 300, 300, 800)
    signals = rng.normal(size=(rows, rng.integers(1, 5)))
    recordings = [choose(rng, *["plain"] * 4, *RECORDINGS) for _ in signals.T]
    columns = [RECORDINGS[name](rng, x) for name, x in zip(recordings, signals.T, strict=True)]
    if len(columns) > 1 and rng.random() < 0.15:
        # Nearly a copy of the first.
        columns[-1] = columns[0] + choose(rng, 0.1, 1e-2, 1e-4) * columns[0].std() * signals[:, -1]
        signals[:, -1] = 0
    frame = pd.DataFrame({f"x{j}": column for j, column in enumerate(columns)})
    terms = list(frame)
    if recordings[0] in SMOOTH and rng.random() < 0.15:
        terms[0] = choose(rng, "poly(x0, 2)", "ns(x0, 3)", "x0 + I(x0^2)")
    if rng.random() < 0.6:
        levels = choose(rng, 2, 3, 5, 10)
        codes = _uneven_codes(rng, rows, levels)
        frame["f"] = [f"nível {code}" for code in codes]
        signals = np.column_stack([signals, rng.normal(size=levels)[codes]])
        interacts = terms[0] == "x0" and levels <= 5 and rng.random() < 0.15
        terms += ["f", "x0:f"] if interacts else ["f"]
    return Table(frame, terms, signals, _uneven_codes(rng, rows, choose(rng, 3, 8, 25, rows // 2)))


def _uneven_codes(rng, rows, levels):
    codes = rng.choice(levels, rows, p=rng.dirichlet(np.full(levels, choose(rng, 0.6, 6))))
    codes[:3] = np.arange(3) % levels
    return codes


def draw_scores(rng, table, count, group_sd):
    """Rows by `count` linear predictors, from none at all to ones that separate the outcomes."""
    strength = choose(rng, 0, *[0.5] * 5, *[1.5] * 3, 6)
    slopes = rng.normal(0, strength, (table.signals.shape[1], count))
    effects = rng.normal(0, group_sd, (table.group.max() + 1, count))
    return table.signals @ slopes + effects[table.group]


def draw_categories(rng, table, count, *, ordered, group_sd=0.0):
    """An outcome in which every category occurs, if only once."""
    rows = len(table.frame)
    if ordered:
        latent = draw_scores(rng, table, 1, group_sd)[:, 0] + rng.logistic(size=rows)
        shares = rng.dirichlet(np.full(count, choose(rng, 1, 8))).cumsum()[:-1]
        codes = np.digitize(latent, np.quantile(latent, shares))
    else:
        popularity = rng.normal(0, choose(rng, 0.3, 1.5), count)
        scores = draw_scores(rng, table, count, group_sd) + popularity
        codes = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    for absent in np.setdiff1d(np.arange(count), codes):
        codes[rng.choice(np.flatnonzero(codes == np.bincount(codes).argmax()))] = absent
    return pd.Categorical.from_codes(codes, choose(rng, *LABELS)[:count], ordered)


def essential_rows(frame):
    """Rows to keep whole and weighted, so that every category and level is still observed."""
    named = [name for name in ("y", "f", "g", "h") if name in frame]
    labelled = [name for name in named if name != "y" or frame["y"].dtype == "category"]
    firsts = [~frame[name].duplicated().to_numpy() for name in labelled]
    extremes = [frame[name] == frame[name].max() for name in frame if name.startswith("x")]
    firsts += [np.arange(len(frame)) == np.argmax(extreme) for extreme in extremes]
    return np.any([np.arange(len(frame)) < 3, *firsts], axis=0)


def disguise(rng, frame):
    """The same table, with one of pandas' other dtypes and indexes."""
    if backend := choose(rng, None, None, None, None, "numpy_nullable", "pyarrow"):
        frame = frame.convert_dtypes(dtype_backend=backend)
    places = np.arange(len(frame))
    shuffled = pd.Index(rng.permutation(places))
    in_two_levels = pd.MultiIndex.from_arrays(np.divmod(places, 7))
    return frame.set_axis(
        choose(rng, *[frame.index] * 4, pd.Index(places // 2), shuffled, in_two_levels)
    )
