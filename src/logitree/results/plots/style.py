"""One look for every plot: colours that the colour-blind can tell apart, and no clutter."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from logitree.errors import SpecError
from logitree.spec.labels import spell

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette, without its faint yellow. Markers and dashes repeat its distinctions.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "os^DvPX*<>p"
_DASHES = ("-", "--", "-.", ":")
GREY = "#666666"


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
    return _COLOURS[position % len(_COLOURS)]


def points(position: int, size: int = 5) -> dict[str, Any]:
    return {
        "color": colour(position),
        "marker": _MARKERS[position % len(_MARKERS)],
        "markersize": size,
    }


def line(position: int) -> dict[str, Any]:
    return {"color": colour(position), "linestyle": _DASHES[position % len(_DASHES)]}


def legend(ax: Axes, title: str | None = None, *, reverse: bool = False) -> None:
    """Beside the plot, where it hides nothing."""
    ax.legend(
        title=title and text(title),
        frameon=False,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        alignment="left",
        reverse=reverse,
    )


def bars(table: pd.DataFrame) -> Any:
    """An interval table's limits, as matplotlib's distances from the estimate."""
    return np.abs([table["estimate"] - table["conf_low"], table["conf_high"] - table["estimate"]])


def intervals(
    table: pd.DataFrame,
    rows: Sequence[Any],
    series: str | None,
    xlabel: str,
    ax: Axes | None,
    *,
    zero: bool = True,
) -> Axes:
    """A dot and an interval for each line, at its label in `rows`, coloured by `series`."""
    places, labels = pd.factorize(pd.Index(rows))
    groups, names = pd.factorize(table[series] if series else pd.Series(0, table.index))
    ax = axes(ax, min(1.3 + len(labels) * (0.2 + 0.12 * len(names)), 24))
    if zero:
        ax.axvline(0, color=GREY, linewidth=0.8)
    for position, name in enumerate(names):
        is_member = groups == position
        dodge = 0.7 * ((position + 0.5) / len(names) - 0.5)
        ax.errorbar(
            table["estimate"][is_member],
            places[is_member] + dodge,
            xerr=bars(table[is_member]),
            linestyle="",
            label=text(name),
            **points(position),
        )
    ax.set_yticks(range(len(labels)), [text(label, 36) for label in labels])
    ax.set(xlabel=xlabel, ylim=(len(labels) - 0.5, -0.5))
    if len(names) > 1:
        legend(ax, series)
    return ax
