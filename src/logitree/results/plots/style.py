"""One look for every plot: colours that the colour-blind can tell apart, and no clutter."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from logitree.arrays import Bools
from logitree.errors import SpecError
from logitree.spec.labels import spell

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette, without its faint yellow, and then a grey, a wine and an olive. Markers
# and dashes repeat its distinctions, and come round again at other places than the colours do.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"),
    *("#999999", "#882255", "#999933"),
)
_MARKERS = "os^DvPX*<>p"
_DASHES = ("-", "--", "-.", ":", (0, (8, 2)), (0, (4, 1, 1, 1, 1, 1)), (0, (1, 4)))
GREY = "#666666"
# About this many characters fit side by side under a plot that has a legend.
_CHARACTERS_ACROSS = 55


def require_matplotlib() -> None:
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise SpecError("Plots need matplotlib: install logitree with its 'plot' extra.") from None


def axes(ax: Axes | None, height: float = 4.0) -> Axes:
    require_matplotlib()
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(7, height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def text(label: Any, width: int = 30) -> str:
    """A label, wrapped, and safe from being read as mathematics or left out of a legend."""
    wrapped = textwrap.fill(spell(label), width, max_lines=3, placeholder="...").replace("$", r"\$")
    return f" {wrapped}" if wrapped.startswith("_") else wrapped


def colour(position: int) -> str:
    return COLOURS[position % len(COLOURS)]


def points(position: int, size: int = 5) -> dict[str, Any]:
    return {
        "color": colour(position),
        "marker": _MARKERS[position % len(_MARKERS)],
        "markersize": size,
    }


def line(position: int) -> dict[str, Any]:
    return {"color": colour(position), "linestyle": _DASHES[position % len(_DASHES)]}


def legend(ax: Axes, title: str | None = None, *, reverse: bool = False) -> None:
    """Beside the plot, where it hides nothing. A title that only repeats an entry is left out."""
    if title and text(title) in ax.get_legend_handles_labels()[1]:
        title = None
    ax.legend(
        title=title and text(title),
        frameon=False,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        alignment="left",
        reverse=reverse,
    )


def slant_if_crowded(ax: Axes) -> None:
    """Keep the names of categories along the horizontal axis from running into one another."""
    labels = ax.get_xticklabels()
    longest = max(len(line) for label in labels for line in label.get_text().split("\n"))
    if longest * len(labels) > _CHARACTERS_ACROSS:
        for label in labels:
            label.set(rotation=45, horizontalalignment="right", rotation_mode="anchor")


def bars(table: pd.DataFrame) -> Any:
    """An interval table's limits, as matplotlib's distances from the estimate."""
    return np.abs([table["estimate"] - table["conf_low"], table["conf_high"] - table["estimate"]])


def ratio_axis(ax: Axes) -> None:
    """A logarithmic horizontal axis, labelled in plain numbers."""
    from matplotlib import ticker

    ax.set_xscale("log")
    ax.autoscale(axis="x")
    low, high = ax.get_xlim()
    steps = (1, 2, 5) if high < 1000 * low else (1,)
    locator = ticker.MaxNLocator(6) if high < 8 * low else ticker.LogLocator(subs=steps)
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    ax.xaxis.set_minor_locator(ticker.NullLocator())


def intervals(
    table: pd.DataFrame,
    rows: Sequence[Any],
    series: str | None,
    xlabel: str,
    ax: Axes | None,
    *,
    reference: float | None = 0.0,
    shared: Bools | None = None,
) -> Axes:
    """A dot and an interval for each line, at its label in `rows`, coloured by `series`.

    The lines that are `shared` belong to every series. `reference` is marked by a rule.
    """
    places, labels = pd.factorize(pd.Index(rows))
    is_shared = np.zeros(len(table), dtype=bool) if shared is None else shared
    members = table[series] if series else pd.Series(0, table.index)
    groups, names = pd.factorize(members.astype(object).mask(is_shared))
    ax = axes(ax, _height(len(labels), len(names)))
    if reference is not None:
        ax.axvline(reference, color=GREY, linewidth=0.8)

    for place in range(1, len(labels) if len(names) > 1 else 0, 2):
        ax.axhspan(place - 0.5, place + 0.5, color="#f2f2f2", linewidth=0, zorder=0)

    def draw(chosen: Bools, dodge: float, **look: Any) -> None:
        lines = table[chosen]
        y = places[chosen] + dodge
        ax.errorbar(lines["estimate"], y, xerr=bars(lines), linestyle="", **look)

    for position, name in enumerate(names):
        dodge = 0.7 * ((position + 0.5) / len(names) - 0.5)
        draw(groups == position, dodge, label=text(name), **points(position))
    if is_shared.any():
        draw(is_shared, 0, label="shared by all", color="#333333", marker="d")
    ax.set_yticks(range(len(labels)), [text(label, 36) for label in labels])
    # Long labels on both sides leave room for few ticks.
    if ax.get_xscale() == "linear":
        ax.locator_params(axis="x", nbins=6)
    ax.set(xlabel=xlabel, ylim=(len(labels) - 0.5, -0.5))
    if len(names) > 1 or is_shared.any():
        legend(ax, series)
    return ax


def _height(rows: int, series: int) -> float:
    """In inches. Many rows are set closer, down to what their labels need."""
    roomy = rows * (0.12 + 0.12 * max(series, 1))
    return 1.5 + min(roomy, max(9.0, 0.17 * rows), 26.0)
