"""Plots that set a model against its data: calibration, and binned residuals."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from logitree.results.plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def calibration(bins: pd.DataFrame, outcome: str, ax: Axes | None) -> Axes:
    ax = style.axes(ax, 4.6)
    ax.axline((0, 0), slope=1, color=style.GREY, linewidth=0.8)
    for k, (label, binned) in enumerate(bins.groupby("category", sort=False)):
        ax.vlines(
            binned["predicted"],
            binned["simulated_low"],
            binned["simulated_high"],
            color=style.colour(k),
            alpha=0.3,
            linewidth=3,
        )
        ax.plot(
            binned["predicted"],
            binned["observed"],
            linestyle="",
            label=style.text(label),
            **style.points(k),
        )
    ax.plot([], [], color=style.GREY, alpha=0.4, linewidth=3, label="95% of simulations")
    ax.set(xlabel="Predicted", ylabel="Observed")
    style.legend(ax, outcome)
    return ax


def binned_residuals(bins: pd.DataFrame, by: str | None, outcome: str, ax: Axes | None) -> Axes:
    ax = style.axes(ax)
    ax.axhline(0, color=style.GREY, linewidth=0.8)
    for k, (label, binned) in enumerate(bins.groupby("category", sort=False)):
        places = binned["place"]
        x = list(places if places.dtype.kind == "f" else map(style.text, places))
        for sign in (1, -1):
            ax.plot(x, sign * binned["band"], color=style.colour(k), alpha=0.4, linewidth=1)
        ax.plot(x, binned["residual"], linestyle="", label=style.text(label), **style.points(k))
    if bins["place"].dtype.kind != "f":
        style.slant_if_crowded(ax)
    ax.plot([], [], color=style.GREY, alpha=0.4, linewidth=1, label="2 standard errors")
    ax.set(xlabel="Predicted" if by is None else style.text(by, 60), ylabel="Average residual")
    style.legend(ax, outcome)
    return ax
