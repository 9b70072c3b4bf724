"""Running one block's chains until they have mixed, and saying what is wrong if they have not."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.errors import listing
from logitree.estimate.sampling.density import Density
from logitree.estimate.sampling.hamiltonian import Chains
from logitree.inference import diagnostics
from logitree.inference.fitted import FittedModel
from logitree.parallel import Progress

MOST_R_HAT = 1.01
# Effective draws, as a share of all.
LEAST_SHARE = 0.1
# A run is not extended once it has made so many moves, or taken so many steps, for each draw.
_MOST_THINNING = 16
_MOST_STEPS = 200
# After a divergence, the draws start again with steps of this share, at most so many times.
_SHORTER = 0.5
_MOST_RESTARTS = 2
# ArviZ is slow for thousands of group effects. It looks at this many whose chains differ most, and
# at any other that comes near either limit, by a rough measure.
_WATCHED_EFFECTS = 20
_DOUBTFUL_DISAGREEMENT = (MOST_R_HAT**2 - 1) / 2
_DOUBTFUL_SHARE = 2.5 * LEAST_SHARE
_BATCH = 25


@dataclass(frozen=True)
class Run:
    """`store` is quantities by chains by draws, and the `density`'s report goes in these `rows`."""

    model: FittedModel
    density: Density
    chains: Chains
    store: Floats
    rows: Ints
    progress: Progress

    def until_mixed(self) -> list[str]:
        """Returns its complaints. Each extension doubles the run, and keeps every other draw."""
        chains = self.chains
        length = self.store.shape[2]
        for restart in range(_MOST_RESTARTS + 1):
            chains.diverged.clear()
            self._draw(0, 1, stop_if_diverged=restart < _MOST_RESTARTS)
            if not chains.diverged:
                break
            chains.step *= _SHORTER if restart < _MOST_RESTARTS else 1
        thinning = 1
        while True:
            names, values = self._watched()
            bulk, tail, r_hat = diagnostics.mixing(values)
            shortfall = np.minimum(bulk, tail) / (LEAST_SHARE * values[0].size)
            is_poor = ~((shortfall >= 1) & (r_hat < MOST_R_HAT))
            is_spent = thinning >= _MOST_THINNING or chains.steps_taken > _MOST_STEPS * length
            if is_spent or not is_poor.any():
                break
            thinning *= 2
            if shortfall.min() < 2:
                chains.length *= 1.5
            for row in self.rows:
                self.store[row, :, : length // 2] = self.store[row, :, 1::2]
            if self.progress.total:
                self.progress.total += length - length // 2
            self._draw(length // 2, thinning)
        complaints = [self._divergence(names, values)] if chains.diverged else []
        if is_poor.any():
            worst = [at for at in np.argsort(-r_hat) if is_poor[at]]
            complaints.append(
                f"The chains have not mixed for {listing((names[at] for at in worst), 4)}: R-hat "
                f"is up to {r_hat.max():.3f}, where it should be under {MOST_R_HAT}, and there "
                f"are as few as {min(bulk.min(), tail.min()):,.0f} effective draws. Do not rely "
                f"on these intervals. Look at plot.trace(), and try more draws, {self._remedies}."
            )
        return complaints

    def _draw(self, first: int, thinning: int, *, stop_if_diverged: bool = False) -> None:
        for position in range(first, self.store.shape[2]):
            for _ in range(thinning):
                self.chains.move()
            if stop_if_diverged and self.chains.diverged:
                self.progress.done -= position
                return
            self.store[self.rows, :, position] = self.density.report(self.chains.state.x)
            self.progress.done += 1

    def _quantities(self, values: Floats) -> list[tuple[str, Floats]]:
        """All but the group effects, from an array that is laid out as the store's first axis."""
        density = self.density
        names = diagnostics.coefficient_names(self.model)
        terms = [grouping.term for grouping in density.groupings]
        others = zip(density.others, self.rows[len(density.places) :], strict=True)
        return [
            *((names[at], values[at]) for at in density.coefficients),
            *diagnostics.scale_quantities(self.model, terms, values),
            *((diagnostics.other_name(name), values[at]) for name, at in others),
        ]

    def _watched(self) -> tuple[list[str], Floats]:
        found = self._quantities(self.store)
        terms = [grouping.term for grouping in self.density.groupings]
        names, positions = diagnostics.effect_names(self.model, terms)
        if terms:
            for at in doubtful(self.store, positions):
                found.append((names[at], self.store[positions[at]]))
        return [name for name, _ in found], np.stack([values for _, values in found])

    def _divergence(self, names: list[str], values: Floats) -> str:
        """It names the quantities that were most extreme where the paths set out."""
        starts = np.zeros((len(self.store), len(self.chains.diverged)))
        starts[self.rows] = self.density.report(np.transpose(self.chains.diverged))
        ranks = np.array(
            [
                np.searchsorted(np.sort(drawn, axis=None), at).mean() / drawn.size - 0.5
                for (_, at), drawn in zip(self._quantities(starts), values, strict=False)
            ]
        )
        places = " and ".join(
            f"{names[at]!r} is {'high' if ranks[at] > 0 else 'low'}"
            for at in np.argsort(-np.abs(ranks))[:2]
        )
        return (
            f"{starts.shape[1]:,} of the sampler's paths diverged, mostly where {places}, so the "
            f"draws may miss part of the posterior there. Try {self._remedies}."
        )

    @property
    def _remedies(self) -> str:
        remedies = ["a prior with lighter tails, such as lt.Prior(df=7)"]
        if self.density.groupings:
            remedies.append("fewer group terms")
        if self.density.crossings:
            remedies.append("fewer nominal terms")
        elif self.density.is_bounded:
            remedies.append("a link that keeps every mean possible")
        return ", ".join(remedies) + ", or fewer predictors"


def doubtful(store: Floats, positions: Ints) -> Ints:
    """The places among these `positions` of the quantities that may not have mixed."""
    blocks = np.array_split(positions, 1 + len(positions) // 100)
    differences = np.concatenate([_disagreement(store[block]) for block in blocks])
    shares = np.concatenate([_effective_share(store[block]) for block in blocks])
    # Even independent draws leave this much of their variance between half chains.
    by_chance = 2 / store.shape[2]
    is_clear = (differences < by_chance + _DOUBTFUL_DISAGREEMENT) & (shares > _DOUBTFUL_SHARE)
    is_clear[np.argsort(-differences)[:_WATCHED_EFFECTS]] = False
    return np.flatnonzero(~is_clear)


def _effective_share(values: Floats) -> Floats:
    """For each quantity, its least share of effective draws, in the bulk or a tail, by batches."""
    count = values.shape[2] // _BATCH
    batches = values[:, :, : count * _BATCH].reshape(len(values), -1, _BATCH)
    ranked = np.sort(batches.reshape(len(values), -1), axis=1)
    low, high = ranked[:, [ranked.shape[1] // 20, -ranked.shape[1] // 20]].T[..., None, None]
    series = (np.clip(batches, low, high), batches < low, batches > high)
    shares = [each.var(axis=(1, 2)) / each.mean(axis=2).var(axis=1) / _BATCH for each in series]
    return np.asarray(np.min(shares, axis=0))


def _disagreement(values: Floats) -> Floats:
    """For each quantity, the share of its variance that lies between half chains, in its level or
    in its spread. It puts them in nearly the order of R-hat, at a small part of the cost."""
    half = values.shape[2] // 2
    halves = values[:, :, : 2 * half].reshape(len(values), -1, half)
    spreads = np.abs(halves - halves.mean(axis=(1, 2), keepdims=True))
    shares = [each.mean(axis=2).var(axis=1) / each.var(axis=(1, 2)) for each in (halves, spreads)]
    return np.asarray(np.maximum(*shares))
