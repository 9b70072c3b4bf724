"""Seeded data sets of different shapes, each with an outcome `y`."""

import numpy as np
import pandas as pd


def with_outcome(frame, categories, rng):
    """Draws `y` from a multinomial logit with modest effects of every column."""
    scores = rng.gumbel(size=(len(frame), categories))
    size = 1 / np.sqrt(frame.shape[1])
    for _, column in frame.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            effects = rng.normal(0, size, (len(column.cat.categories), categories))
            scores += effects[column.cat.codes]
        else:
            scores += column.to_numpy()[:, None] * rng.normal(0, size, categories)
    labels = [f"c{k:02}" for k in range(categories)]
    return frame.assign(y=pd.Categorical.from_codes(scores.argmax(axis=1), labels))


def factor(rng, rows, levels):
    labels = [f"l{k:03}" for k in range(levels)]
    return pd.Categorical.from_codes(rng.integers(0, levels, rows), labels)


def numeric(rows, columns, categories=5, levels=(), seed=0):
    rng = np.random.default_rng(seed)
    parts = {f"x{j}": rng.normal(size=rows) for j in range(columns)}
    parts |= {f"f{j}": factor(rng, rows, count) for j, count in enumerate(levels)}
    return with_outcome(pd.DataFrame(parts), categories, rng)


SHAPES = {
    "tiny: 500 x 5": lambda: numeric(500, 5),
    "small: 10,000 x 10": lambda: numeric(10_000, 10),
    "medium: 200,000 x 20": lambda: numeric(200_000, 20),
    "tall: 2,000,000 x 20": lambda: numeric(2_000_000, 20),
    "wide: 5,000 x 300": lambda: numeric(5_000, 300),
    "30 categories: 20,000 x 10": lambda: numeric(20_000, 10, categories=30),
    "survey: 50,000 x 4 factors": lambda: numeric(50_000, 0, levels=(2, 3, 4, 5)),
    "500 levels: 20,000 x 5 + factor": lambda: numeric(20_000, 5, levels=(500,)),
}
