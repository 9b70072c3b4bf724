"""The path of each chain of a sampled fit."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from logitree.errors import SpecError, suggestion
from logitree.inference.diagnostics import coefficient_names, mixing, quantities
from logitree.inference.fitted import FittedModel
from logitree.results.plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _named(model: FittedModel, parameter: str, known: Collection[str]) -> list[str]:
    """The parameter with this name, or the coefficients of this term in every stage."""
    structure = model.structure
    terms = [structure.encoding.terms[term].label for term in structure.coefficient_terms]
    plain = [name for _, name in structure.labels]
    if isinstance(parameter, str):
        if parameter in known:
            return [parameter]
        coefficients = zip(coefficient_names(model), plain, terms, strict=True)
        if found := [full for full, name, term in coefficients if parameter in (name, term)]:
            return found
    hint = suggestion(parameter, dict.fromkeys([*plain, *known]))
    raise SpecError(f"The fit has no parameter {parameter!r}. {hint}")


def trace(model: FittedModel, parameter: str | None, ax: Axes | None) -> Axes:
    draws = model.require_draws("A trace plot")
    by_name = {
        name: row.reshape(draws.count, draws.chains, -1)
        for kind, (names, values) in quantities(model, draws).items()
        if parameter is not None or kind != "group_effect"
        for name, row in zip(names, values, strict=True)
    }
    names = list(by_name) if parameter is None else _named(model, parameter, by_name)
    r_hats = mixing(np.stack([by_name[name] for name in names]))[2].max(axis=1)
    parameter = names[r_hats.argmax()]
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
