"""The path of each chain of a sampled fit."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from logitree.errors import SpecError, suggestion
from logitree.inference.diagnostics import mixing, quantities
from logitree.inference.fitted import FittedModel
from logitree.results.plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def trace(model: FittedModel, parameter: str | None, ax: Axes | None) -> Axes:
    draws = model.require_draws("A trace plot")
    by_name = {
        name: row.reshape(draws.count, draws.chains, -1)
        for kind, (names, values) in quantities(model, draws).items()
        if parameter is not None or kind != "group_effect"
        for name, row in zip(names, values, strict=True)
    }
    if parameter is None:
        r_hats = mixing(np.stack(list(by_name.values())))[2].max(axis=1)
        parameter = list(by_name)[r_hats.argmax()]
    if not isinstance(parameter, str) or parameter not in by_name:
        raise SpecError(f"The fit has no parameter {parameter!r}. {suggestion(parameter, by_name)}")
    values = by_name[parameter]
    bulk, _, r_hat = mixing(values)
    ax = style.axes(ax)
    for position, chain in enumerate(values.reshape(-1, values.shape[2])):
        ax.plot(chain, color=style.colour(position), linewidth=0.5, alpha=0.6)
    ax.set(
        xlabel=f"Draw, in each chain (R-hat {r_hat.max():.3f}; {bulk.sum():,.0f} effective draws)",
        ylabel="Value",
    )
    ax.set_title(style.text(parameter, 80), loc="left", fontsize="medium")
    return ax
