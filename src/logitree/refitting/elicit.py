"""`lt.elicit`: the priors on coefficients that imply some beliefs about probabilities."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from logitree.arrays import Bools, Floats
from logitree.document import Document, Heading
from logitree.errors import SpecError
from logitree.model.beliefs import Beliefs, Statements
from logitree.model.rules.base import Context
from logitree.parallel import Progress, single_threaded_blas
from logitree.refitting.prior_model import PriorModel
from logitree.spec.aliases import ColumnLike, DataLike, LinkLike, Seed, TreeLike
from logitree.spec.arguments import DEFAULT_LINK, generator
from logitree.spec.belief import Belief
from logitree.spec.prior import DEFAULT_SCALE, Prior

_SEARCH_DRAWS = 1_024
_CHECK_DRAWS = 16_384
# How near the prior must come to each mean and spread; the search aims at a tenth of this.
_MEAN_TOLERANCE = 0.01
_SPREAD_TOLERANCE = 0.1
_BLOCK_VALUES = 200_000


@dataclass(frozen=True, repr=False, eq=False)
class Elicited:
    """`prior` goes to `prior=`. `table` sets what was asked against what fresh draws achieve."""

    prior: Prior | dict[str, Prior]
    table: pd.DataFrame

    def __repr__(self) -> str:
        return repr(Document((Heading("Elicited prior"), self.table)))


def elicit(
    formula: str,
    data: DataLike,
    beliefs: Sequence[Belief],
    *,
    tree: TreeLike | None = None,
    link: LinkLike | Mapping[str, LinkLike] = DEFAULT_LINK,
    weights: ColumnLike | None = None,
    seed: Seed = None,
) -> Elicited:
    """Find coefficient priors whose implied probabilities have the stated means and spreads.

    Coefficients that the beliefs bear on get normal priors, as near the default's
    centre and scale as the beliefs allow; the others keep the default. The outcome
    is never looked at. The other arguments are those of `prior_predict`.
    """
    from scipy.optimize import least_squares

    model = PriorModel.of(formula, data, tree, link, weights)
    rng = generator(seed)
    if not (listed := Belief.listed(beliefs)):
        raise SpecError("elicit needs at least one lt.Belief.")
    encoded = Beliefs.of(listed, model.structure)
    search = _Search(model, encoded.statements.take(encoded.stated))
    with single_threaded_blas, Progress("Eliciting", None):
        noise = search.noise(_SEARCH_DRAWS, rng)
        residuals, jacobian = (partial(search.part_of_misses, part, noise) for part in (0, 1))
        found = least_squares(residuals, search.start(), jacobian, ftol=1e-4, max_nfev=100).x
        means, spreads, _, _ = search.summaries(found, search.noise(_CHECK_DRAWS, rng))
    owners = [encoded.given[owner] for owner in encoded.owners[encoded.stated]]
    table = pd.DataFrame(
        {
            "at": [belief.place for belief in owners],
            "category": encoded.categories,
            "asked_mean": search.means,
            "achieved_mean": means,
            "spread": np.where(search.on_logit, "logit_sd", "sd"),
            "asked_spread": search.spreads,
            "achieved_spread": spreads,
        }
    )
    misses = np.maximum(
        np.abs(means - search.means) / _MEAN_TOLERANCE,
        np.abs(spreads / search.spreads - 1) / _SPREAD_TOLERANCE,
    )
    if misses.max() > 1:
        worst = int(misses.argmax())
        raise SpecError(
            "The beliefs cannot all be met by priors on this model's coefficients. The furthest "
            f"is {owners[worst]!r}, which gets a mean of {means[worst]:.3g} and a spread of "
            f"{spreads[worst]:.3g}. Loosen or drop a belief, add terms to the formula, or pass "
            "them as beliefs= to the fit."
        )
    return Elicited(search.prior(found), table)


class _Search:
    """Its values are, for each coefficient that matters: a mean, a log scale and a centre.

    Columns are standardised, and each stage's intercept is its predictor at the centres.
    """

    def __init__(self, model: PriorModel, stated: Statements) -> None:
        structure = stated.structure
        rows = stated.rows
        self.model = model
        self.rule = structure.rule.as_tree("elicit")
        self.masks = stated.masks
        self.shares = stated.shares
        self.means = stated.probabilities
        self.on_logit = stated.forms == "logit_sd"
        self.spreads = np.where(self.on_logit, stated.spreads, stated.probability_sds())
        x = rows.x.columns(structure.predictors[0].columns).to_array()
        self.z = (x - model.moments.means) / model.moments.spread
        self.z[:, 0] = 1
        self.offsets = structure.eta(rows, np.zeros(structure.size))
        self.factors = np.array([stage.prior_factor for stage in self.rule.stages])
        reached = self._reached()
        self.centres = np.array(
            [self.z[rows].mean(axis=0) if rows.any() else 0 * self.z[0] for rows in reached]
        )
        self.centres[:, 0] = 0
        self.matters = np.array(
            [
                np.ptp(self.z[rows], axis=0) > 1e-12 if rows.any() else self.z[0] > np.inf
                for rows in reached
            ]
        )
        self.matters[:, 0] = reached.any(axis=1)
        defaults = np.where(np.arange(x.shape[1]) == 0, Prior().intercept_scale, DEFAULT_SCALE)
        self.defaults = (self.factors[:, None] * defaults)[self.matters]
        self.stage, self.column = np.nonzero(self.matters)
        self._last: tuple[bytes, tuple[Floats, Floats]] | None = None

    def _reached(self) -> Bools:
        """Stages by rows: whether some statement about that row depends on that stage."""
        splits = [np.ptp(self.masks[:, list(s.categories)], axis=1) > 0 for s in self.rule.stages]
        return np.asarray(np.array(splits) @ self.shares > 0)

    def noise(self, draws: int, rng: np.random.Generator) -> Floats:
        from scipy.stats import qmc

        points: Floats = special.ndtri(
            qmc.Sobol(len(self.stage), seed=rng).random(draws).clip(1e-9, 1 - 1e-9)
        ).T
        return points

    def start(self) -> Floats:
        count = len(self.stage)
        return np.concatenate(
            [np.zeros(count), np.full(count, math.log(0.3)), self.centres[self.matters]]
        )

    def summaries(self, values: Floats, noise: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Each statement's mean and spread over the draws, and their derivatives by `values`."""
        means, log_scales, centres = values.reshape(3, -1)
        deviations = np.exp(log_scales)[:, None] * noise
        coef = means[:, None] + deviations
        rule = self.rule
        x = self.z[:, self.column] - np.where(self.column > 0, centres, 0.0)
        members = [self.stage == stage for stage in range(len(self.matters))]
        p = np.zeros((len(self.means), noise.shape[1]))
        by_coef = np.zeros((*p.shape, len(coef)))
        step = max(_BLOCK_VALUES // noise.shape[1], 1)
        for block in (slice(start, start + step) for start in range(0, len(x), step)):
            eta = (
                np.stack([coef[at].T @ x[block, at].T for at in members])
                + self.offsets[:, None, block]
            )
            shares = self.shares[:, None, block]
            p += (np.tensordot(self.masks, rule.predict(eta, Context()), 1) * shares).sum(axis=2)
            for at, slopes in zip(members, rule.slopes(eta, Context()), strict=True):
                by_coef[..., at] += np.tensordot(self.masks, slopes, 1) * shares @ x[block, at]
        by_intercept = by_coef[
            ..., np.flatnonzero(self.column == 0)[np.unique(self.stage, return_inverse=True)[1]]
        ]
        moves = np.concatenate(
            [by_coef, by_coef * deviations.T, -by_intercept * coef.T * (self.column > 0)], axis=2
        )
        inside = p.clip(1e-12, 1 - 1e-12)
        measured = np.where(self.on_logit[:, None], special.logit(inside), p)
        rates = np.where(self.on_logit[:, None], 1 / (inside * (1 - inside)), 1.0)
        centred = measured - measured.mean(axis=1, keepdims=True)
        spreads = np.maximum(measured.std(axis=1), 1e-12)
        by_spread = np.einsum("qd,qdv->qv", centred * rates, moves) / (
            noise.shape[1] * spreads[:, None]
        )
        return p.mean(axis=1), spreads, moves.mean(axis=1), by_spread

    def part_of_misses(self, part: int, noise: Floats, values: Any) -> Any:
        return self.misses(values, noise)[part]

    def misses(self, values: Floats, noise: Floats) -> tuple[Floats, Floats]:
        """Residuals and their Jacobian: the beliefs, and far more weakly the default prior."""
        if self._last is None or self._last[0] != values.tobytes():
            means, spreads, by_mean, by_spread = self.summaries(values, noise)
            wanted = np.concatenate(
                [0 * self.defaults, np.log(self.defaults), self.centres[self.matters]]
            )
            pull = np.concatenate([1 / self.defaults, np.repeat([0.3, 1.0], len(self.defaults))])
            mean_unit = _MEAN_TOLERANCE / 10
            spread_unit = _SPREAD_TOLERANCE / 10
            residuals = [
                (means - self.means) / mean_unit,
                np.log(spreads / self.spreads) / spread_unit,
                pull * (values - wanted),
            ]
            jacobian = [
                by_mean / mean_unit,
                by_spread / (spreads[:, None] * spread_unit),
                np.diag(pull),
            ]
            self._last = values.tobytes(), (np.concatenate(residuals), np.vstack(jacobian))
        return self._last[1]

    def prior(self, values: Floats) -> Prior | dict[str, Prior]:
        model = self.model
        (means, log_scales, centres) = values.reshape(3, -1)
        names = [term for _, term in model.structure.labels[1 : self.z.shape[1]]]
        spread = model.moments.spread
        priors = []
        for stage, matters in enumerate(self.matters):
            if not matters.any():
                priors.append(Prior())
                continue
            at = self.stage == stage
            mean = np.zeros(len(spread))
            scale = np.full(len(spread), DEFAULT_SCALE)
            centre = self.centres[stage].copy()
            mean[matters] = means[at]
            scale[matters] = np.exp(log_scales[at]) / self.factors[stage]
            centre[matters] = centres[at]
            parts = {
                "mean": mean / spread,
                "scale": scale / spread,
                "df": np.where(matters, np.inf, 1.0),
                "centre": model.moments.means + centre * spread,
            }
            by_term: Any = {
                part: dict(zip(names, v[1:].tolist(), strict=True)) for part, v in parts.items()
            }
            priors.append(
                Prior(
                    **by_term,
                    intercept_mean=mean[0],
                    intercept_scale=scale[0],
                    intercept_df=math.inf,
                    scaled=False,
                )
            )
        return priors[0] if model.tree is None else dict(zip(model.tree.names, priors, strict=True))
