"""The posterior in coordinates that have no bounds, and in which it is nearly normal."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Floats, Ints
from logitree.estimate.sampling.density import Density
from logitree.estimate.sampling.placing import Placing
from logitree.estimate.sampling.scales import Roots
from logitree.estimate.sampling.tails import find_tails


class Coordinates:
    """A change of variables, from `w` to a `Density`'s `x`, with the priors of all scales.

    The leading elements of the two correspond, and those that are `is_plain` are only moved
    along heavy tails. The group effects' standard scores follow. The first `whitened` of all may
    be strongly correlated.

    `centre` is near the mode, and `widths` are rough standard deviations given all else.
    """

    def __init__(self, density: Density, mode: Floats) -> None:
        self.density = density
        groupings = density.groupings
        self.roots = Roots([each.factor.shape for each in groupings]) if groupings else None
        self.entries = np.concatenate([np.arange(0), *(each.entries for each in groupings)])
        self.learned = np.array(list(density.learned.values()), dtype=np.intp)
        priors = [penalty.prior for penalty in density.block.learned.values() if penalty.prior]
        self.gamma_shapes = np.array([prior.shape for prior in priors])[:, None]
        self.gamma_scales = np.array([prior.scale for prior in priors])[:, None]
        self.cutpoints = _cutpoints(density)

        x = mode[:, None].copy()
        leading = x[: density.leading].copy()
        leading[self.learned] = np.log(x[self.learned])
        for run in self.cutpoints:
            leading[run[1:]] = np.log(np.diff(x[run], axis=0))
        if self.roots:
            leading[self.entries] = self.roots.coordinates(x[self.entries])
            x[self.entries] = self.roots.entries(leading[self.entries], None)[0]

        information = _information(density, x)
        free = slice(density.free)
        is_plain = np.arange(density.size) < density.free
        is_plain[self.entries] = False
        if density.dispersion:
            is_plain[density.dispersion.position] = False
        for penalty in density.block.learned.values():
            is_plain[penalty.at] = False
        self.tails = find_tails(density, x, information[free, free].toarray(), is_plain[free])

        # While effects are placed, later cutpoints are measured from the first, and move with it.
        gradient = density.gradient(x, precise=True)
        for run in self.cutpoints:
            is_plain[run[1:]] = False
            x[run[1:]] -= x[run[0]]
            shear = sp.eye_array(density.size, format="lil")
            shear[run[1:], run[0]] = 1
            gradient = shear.T @ gradient
            information = sp.csr_array(shear.T @ information @ shear)
        placing = Placing(density, x, gradient, information, np.flatnonzero(is_plain))
        self.sets = placing.sets
        self.replaced = placing.replaced
        self.size = placing.size
        self.whitened = placing.whitened
        leading[self.replaced] = 0
        is_plain[self.replaced] = False
        plain = np.flatnonzero(is_plain)
        self.is_plain = np.isin(np.arange(self.size), plain)
        self.centre = np.vstack([leading, np.zeros((self.size - len(leading), 1))])
        self.widths = np.ones(self.size)
        self.widths[plain] = np.abs(information.diagonal()[plain]) ** -0.5

    def at(
        self, w: Floats, total: Floats | None = None, *, precise: bool = False
    ) -> tuple[Floats, Floats]:
        """`x`, and the gradient by `w` of the log posterior, which is added to any `total`."""
        density = self.density
        leading = slice(density.leading)
        free = slice(density.free)
        x = np.zeros((density.size, w.shape[1]))
        x[leading] = w[leading]
        for run in self.cutpoints:
            x[run[1:]] = np.exp(w[run[1:]]).cumsum(axis=0)
            if total is not None:
                total += w[run[1:]].sum(axis=0)
        if len(self.learned):
            x[self.learned] = scales = np.exp(w[self.learned])
            if total is not None:
                total += (self.gamma_shapes * w[self.learned] - scales / self.gamma_scales).sum(0)
        if self.roots:
            x[self.entries], from_entries = self.roots.entries(w[self.entries], total)
        from_effects = [effects.place(w, x, total) for effects in self.sets]
        for run in self.cutpoints:
            x[run[1:]] += x[run[0]]
        if self.tails:
            excess, from_tails = self.tails.stretch(x[free], total)
            x[free] += excess

        by_x = density.gradient(x, total, precise=precise)

        # The same steps in reverse.
        if self.tails:
            by_x[free] += from_tails(by_x[free])
        for run in self.cutpoints:
            by_x[run[0]] += by_x[run[1:]].sum(axis=0)
        by_w = np.empty(w.shape)
        for back in reversed(from_effects):
            back(by_x, by_w)
        if len(self.replaced):
            by_x[self.replaced] = by_w[self.replaced]
        by_w[leading] = by_x[leading]
        for grouping in density.groupings:
            if grouping.factor.departures:
                lean, pull = grouping.factor.lean(x[grouping.entries])
                by_x[grouping.entries] += pull
                if total is not None:
                    total += lean
        if self.roots:
            by_w[self.entries] = from_entries(by_x[self.entries])
        if len(self.learned):
            by_scale = by_x[self.learned] - 1 / self.gamma_scales
            by_w[self.learned] = self.gamma_shapes + scales * by_scale
        for run in self.cutpoints:
            by_w[run[1:]] = by_x[run[:0:-1]].cumsum(axis=0)[::-1] * np.exp(w[run[1:]]) + 1
        return x, by_w


def _cutpoints(density: Density) -> list[Ints]:
    """The runs that must increase. Each gap's coordinate is its logarithm."""
    runs = []
    stop = 0
    for part in density.block.parts:
        stage = part.problem.stage
        stop += part.size
        if (count := stage.roles.count("cutpoint")) and stage.is_lone(-1):
            runs.append(density.free_positions(np.arange(stop - count, stop)))
    return runs


def _information(density: Density, x: Floats) -> Any:
    """That of the data and of the priors that have fixed scales, as a sparse matrix."""
    free = x[: density.free, 0]
    precision = density.prior.expand(free)[1]
    for penalty in density.belief_penalties:
        precision = precision + penalty.expand(free)[1]
    of_priors: Any = sp.csr_array(precision)
    of_priors.resize((density.size, density.size))
    return sp.csr_array(sum((each.information(x) for each in density.regressions), of_priors))
