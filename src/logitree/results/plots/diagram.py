"""The tree of stages, with its counts."""

from __future__ import annotations

from typing import TYPE_CHECKING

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
