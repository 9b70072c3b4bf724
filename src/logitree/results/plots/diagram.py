"""Diagrams of the stages: their tree with its counts, and their parts in a slope."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from logitree.errors import SpecError
from logitree.inference.fitted import FittedModel
from logitree.results.plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def tree(model: FittedModel, ax: Axes | None) -> Axes:
    rule = model.rule.single_tree
    account = model.account
    if rule is None:
        raise SpecError("This fit is not a single tree.")
    leaves = rule.leaves
    ax = style.axes(ax, 0.6 + 0.5 * len(leaves))
    depths = {leaves: 0}
    for stage in rule.stages:
        depths |= dict.fromkeys(stage.branches, depths[stage.categories] + 1)
    heights: dict[tuple[int, ...], float] = {
        (leaf,): float(place) for place, leaf in enumerate(leaves)
    }
    for stage in reversed(rule.stages):
        heights[stage.categories] = (heights[stage.branches[0]] + heights[stage.branches[-1]]) / 2
    end = max(depths.values())
    for number, (stage, fitted) in enumerate(zip(rule.stages, account.stages, strict=True), 1):
        x = depths[stage.categories]
        y = heights[stage.categories]
        for branch, count in zip(stage.branches, fitted.counts, strict=True):
            stop = end if len(branch) == 1 else x + 1
            height = heights[branch]
            ax.plot(
                [x, x, stop],
                [y, height, height],
                color=style.GREY,
                linewidth=1 + 4 * count / sum(account.stages[0].counts),
                solid_capstyle="butt",
            )
            ax.annotate(
                f"{count:,.0f}", (x, height), (16, 5), textcoords="offset points", fontsize="small"
            )
            if len(branch) == 1:
                ax.plot(end, height, **style.points(branch[0], size=8))
                ax.annotate(
                    style.text(rule.categories[branch[0]]),
                    (end, height),
                    (9, 0),
                    textcoords="offset points",
                    va="center",
                )
        ax.text(
            x,
            y,
            str(number),
            ha="center",
            va="center",
            bbox={"boxstyle": "circle", "facecolor": "white", "edgecolor": style.GREY},
        )
    ax.set(xlim=(-0.05 * end, 1.25 * end), ylim=(len(leaves) - 0.6, -0.6))
    ax.set_title(style.text(f"{account.outcome}: {account.nobs:,.0f} observations", 70), loc="left")
    ax.set_axis_off()
    return ax


def decomposition(table: pd.DataFrame, variable: str, ax: Axes | None) -> Axes:
    weights = (table["at_risk"] * table["variance"] * table["gain"]).to_numpy()
    widths = np.abs(weights)
    heights = table["slope"].to_numpy() * np.sign(weights)
    starts = np.cumsum(widths) - widths
    # The legend has a line or more for each stage.
    names = [style.text(stage) for stage in table["stage"]]
    ax = style.axes(ax, max(4.0, 1 + 0.22 * sum(name.count("\n") + 1 for name in names)))
    ax.axhline(0, color=style.GREY, linewidth=0.8, zorder=0)
    for k, (name, part) in enumerate(zip(names, table["contribution"], strict=True)):
        colour = style.colour(k)
        # The outline keeps a stage in sight when its slope or its weight is nearly zero.
        ax.bar(
            starts[k],
            heights[k],
            widths[k],
            align="edge",
            facecolor=(colour, 0.7),
            edgecolor=colour,
            linewidth=1.5,
            label=f"{name}: {part:+.3g}",
        )
    ax.use_sticky_edges = False
    ax.set(
        xlabel="Weight: share at risk \u00d7 variance \u00d7 gain",
        ylabel=f"Slope of {style.text(variable)},\ntowards the higher score",
    )
    total = table["contribution"].sum()
    title = f"The areas sum to {total:+.3g}, the expected score's slope"
    ax.set_title(title, loc="left", fontsize="small", color=style.GREY)
    style.legend(ax, "stage: area")
    return ax
