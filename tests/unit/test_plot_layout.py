"""Plots with many categories stay readable."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import logitree as lt

NAMES = [f"Constituency {letter}" for letter in "ABCDEFGHIJ"]
rng = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": rng.normal(size=600), "g": rng.choice(NAMES, 600)})
ROWS["y"] = rng.choice([*"ab"], 600)


def axes():
    return Figure(figsize=(7, 4), layout="constrained").subplots()


def test_ten_categories_have_ten_colours():
    ax = lt.multinom("g ~ x", ROWS, engine="numpy").plot.curves("x", ax=axes())
    lines = [line for line in ax.get_lines() if line.get_label() in NAMES]
    assert len({line.get_color() for line in lines}) == len(NAMES)


@pytest.mark.parametrize("plot", ["curves", "stacked", "binned_residuals", "imputed"])
def test_long_names_along_an_axis_are_slanted(plot):
    if plot == "imputed":
        gaps = ROWS.assign(g=ROWS.g.mask(ROWS.x > 1))
        ax = lt.impute(gaps, m=1, iterations=1, seed=0).plot_values("g", ax=axes())
    else:
        ax = getattr(lt.nested("y ~ g", ROWS, engine="numpy").plot, plot)("g", ax=axes())
    ax.figure.draw_without_rendering()
    assert [label.get_rotation() for label in ax.get_xticklabels()] == [45] * len(NAMES)


def test_a_decomposition_has_each_stage_as_an_area_that_can_be_seen():
    fit = lt.nested("g ~ x", ROWS, engine="numpy")
    ax = fit.plot.decomposition("x", scores=range(10), ax=axes())
    areas = [bar.get_width() * bar.get_height() for bar in ax.patches]
    above, below = fit.predict({"x": ROWS.x.mean() + np.array([1e-5, -1e-5])}).to_numpy()
    assert sum(areas) == pytest.approx((above - below) @ np.arange(10) / 2e-5, rel=1e-5)
    assert len({bar.get_edgecolor() for bar in ax.patches}) == 9
