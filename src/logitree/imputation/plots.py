"""Plots of imputed values."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from logitree.arrays import Ints
from logitree.errors import SpecError, suggestion
from logitree.imputation.features import Feature
from logitree.results.plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def require_imputed(column: str, imputed: Collection[str]) -> None:
    if column not in imputed:
        raise SpecError(
            f"{column!r} is not a column that was imputed by a model. {suggestion(column, imputed)}"
        )


def traces(table: pd.DataFrame, column: str, ax: Axes | None) -> Axes:
    require_imputed(column, table["column"].unique().tolist())
    ax = style.axes(ax)
    for k, (statistic, trace) in enumerate(
        table[table["column"] == column].groupby("statistic", sort=False)
    ):
        lines = ax.plot(
            trace.pivot_table("value", "iteration", "chain"), linewidth=1, **style.line(k)
        )
        lines[0].set_label(style.text(statistic))
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    ax.set(xlabel="Sweep", ylabel=f"Imputed {style.text(column)}, by chain")
    style.legend(ax)
    return ax


def values(feature: Feature, donors: Sequence[Ints], ax: Axes | None) -> Axes:
    ax = style.axes(ax)
    column = feature.column
    assert column is not None
    seen = column.values[~feature.missing]
    labels = ["imputed", *[None] * len(donors)]
    if column.is_number:
        for chosen, label in zip(donors, labels, strict=False):
            ax.ecdf(feature.values[chosen], linewidth=1, label=label, **style.line(1))
        ax.ecdf(seen, linewidth=2.5, label="observed", **style.line(0))
    else:
        places = np.arange(len(column.labels))
        ax.bar(
            places,
            np.bincount(seen) / len(seen),
            color=style.colour(0),
            alpha=0.4,
            label="observed",
        )
        for shift, chosen, label in zip(
            np.linspace(-0.25, 0.25, len(donors)), donors, labels, strict=False
        ):
            shares = np.bincount(column.values[chosen], minlength=len(places)) / len(chosen)
            ax.plot(places + shift, shares, linestyle="", label=label, **style.points(1))
        ax.set_xticks(places, [style.text(label, 14) for label in column.labels])
        style.slant_if_crowded(ax)
    ax.set(
        xlabel=style.text(feature.name, 60),
        ylabel="Cumulative share" if column.is_number else "Share",
    )
    style.legend(ax)
    return ax
