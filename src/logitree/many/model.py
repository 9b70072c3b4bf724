"""The model that all the outcomes share, and its fit to a chunk of them."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from logitree.arrays import Bools, Floats, Ints
from logitree.data.design import Design
from logitree.data.encoding import Encoding
from logitree.data.table import Table
from logitree.errors import DataError, FitError, SpecError, listing
from logitree.estimate.batch import fit_batch
from logitree.estimate.glm import fit_glm
from logitree.estimate.glm_likelihood import deviance_of
from logitree.estimate.setup import Setup
from logitree.linear import inverse_factors, transposed_times
from logitree.many.gaps import SharedColumns
from logitree.many.outcomes import as_dense
from logitree.model.plans import posterior_of
from logitree.model.posterior import Posterior
from logitree.model.problem import BatchProblem, Problem
from logitree.parallel import single_threaded_blas
from logitree.spec.spec import Spec

OUTCOME = "(outcome)"
# A block's arrays have about this many values each: few enough for a cache, and enough that
# Python's own share of a step is small.
_BLOCK_VALUES = 120_000
# However many the rows, a block has between these many outcomes, to share the columns' products.
_FEWEST_IN_BLOCK = 4, 16


class Chunk(NamedTuple):
    """Some outcomes by rows, with their weights and offsets if those differ by outcome."""

    y: Any
    weights: Any = None
    offset: Any = None

    def dense(self, span: slice) -> Chunk:
        return Chunk(*(None if part is None else as_dense(part[span]) for part in self))


@dataclass(frozen=True)
class ChunkFits:
    """A row for each outcome, which is NaN if it has an entry in `errors`.

    `wald` has a statistic for each set of columns that was asked about, and `notes` say what only
    the prior determines.
    """

    coef: Floats
    se: Floats
    deviance: Floats
    rows: Floats
    wald: Floats
    errors: dict[int, tuple[str, str]] = field(default_factory=dict)
    notes: dict[int, str] = field(default_factory=dict)

    @classmethod
    def blank(cls, outcomes: int, terms: int, tests: int) -> ChunkFits:
        return cls(
            coef=np.full((outcomes, terms), np.nan),
            se=np.full((outcomes, terms), np.nan),
            deviance=np.full(outcomes, np.nan),
            rows=np.zeros(outcomes),
            wald=np.full((outcomes, tests), np.nan),
        )

    @classmethod
    def joined(cls, parts: list[ChunkFits]) -> ChunkFits:
        names = ("coef", "se", "deviance", "rows", "wald")
        arrays: list[Any] = [np.concatenate([getattr(p, name) for p in parts]) for name in names]
        whole = cls(*arrays)
        start = 0
        for part in parts:
            whole.errors.update({start + place: each for place, each in part.errors.items()})
            whole.notes.update({start + place: each for place, each in part.notes.items()})
            start += len(part.coef)
        return whole


@dataclass(frozen=True)
class SharedModel:
    """A spec whose outcome is a stand-in, and the design that it gives.

    Attributes:
        table: Just the columns that the spec uses.
        dropped: The labels of terms to leave out, for a test.
        terms: The label of each coefficient's term.
    """

    spec: Spec
    table: Table
    encoding: Encoding
    rows: Ints
    columns: SharedColumns
    terms: list[str]
    dropped: frozenset[str]

    @classmethod
    def of(cls, spec: Spec, table: Table, dropped: frozenset[str] = frozenset()) -> SharedModel:
        table = table.copy()
        # Every family can have these outcomes, and since they all differ no rows are merged.
        table.put(OUTCOME, pd.Series(np.linspace(0.25, 0.75, len(table)), index=table.index))
        if spec.terms.groups:
            raise SpecError("lt.bayesglm_many takes no group terms. Call lt.bayesglm in a loop.")
        posterior = posterior_of(spec, table, None)
        problem, terms = _without(posterior, dropped)
        if problem.stage.family is None:
            raise SpecError(f"lt.bayesglm_many takes R's families, but not {spec.family!r}.")
        if not terms:
            advice = "Use test='wald'." if dropped else "Add an intercept or a term."
            raise SpecError(f"A model with no coefficients cannot be fitted to many. {advice}")
        design: Design = posterior.rows.design
        used = dict.fromkeys((*design.encoding.source_columns, *spec.columns))
        kept = Table(replace(table.snapshot(used), others=None))
        columns = SharedColumns.of(Setup.of(problem), design)
        return cls(spec, kept, design.encoding, design.rows, columns, terms, dropped)

    @property
    def problem(self) -> Problem:
        return self.columns.setup.problem

    def for_one(self, spec: Spec, outcome: str, one: Chunk) -> tuple[Spec, Table]:
        """A request to fit just `one` outcome, which the spec's formula calls `outcome`."""
        table = self.table.copy()
        table.put(outcome, pd.Series(one.y, index=table.index))
        weights = table.attach("weights", one.weights) or spec.weights
        offset = table.attach("offset", one.offset) or spec.offset
        stated = tuple(dict.fromkeys((*spec.stated, "weights", "offset")))
        return replace(spec, weights=weights, offset=offset, stated=stated), table

    def fit(self, chunk: Chunk, tested: tuple[frozenset[str], ...] = ()) -> ChunkFits:
        """`tested` are sets of terms, for each of which a Wald statistic is wanted."""
        rows, width = len(self.table), len(self.terms)
        fewest = int(np.clip(width // 2, *_FEWEST_IN_BLOCK))
        size = max(_BLOCK_VALUES // max(rows, width**2 // 4), fewest)
        if width**2 > 10 * _BLOCK_VALUES:
            size = 1
        parts = []
        with single_threaded_blas, np.errstate(all="ignore"):
            for start in range(0, chunk.y.shape[0], size):
                block = chunk.dense(slice(start, start + size))
                found = ChunkFits.blank(len(block.y), width, len(tested))
                together = self._fit_together(block, found, tested)
                for member in np.setdiff1d(np.arange(len(block.y)), together).tolist():
                    one = Chunk(*(None if part is None else part[member] for part in block))
                    try:
                        self._fit_alone(one, member, found, tested)
                    except (DataError, FitError, SpecError, np.linalg.LinAlgError) as error:
                        found.errors[member] = type(error).__name__, str(error)
                parts.append(found)
        return ChunkFits.joined(parts)

    def _fit_together(
        self, block: Chunk, found: ChunkFits, tested: tuple[frozenset[str], ...]
    ) -> Ints:
        """Record the outcomes that a batch is sure of, and return their positions."""
        problem, is_usual = self._batch(block)
        moments, grams, are_measured = self.columns.measure(problem.repeats, len(block.y))
        members = np.flatnonzero(is_usual & are_measured)
        if not len(members) or problem.family.link.needs_step_control:
            return members[:0]
        if len(members) < len(block.y):
            problem = problem.take(members)
            moments, grams, _ = self.columns.measure(problem.repeats, len(members))
        setup = Setup.measured(problem, moments, self.columns.setup.centred)
        estimates = fit_batch(setup, self.columns.basis, grams)
        sound = estimates.sound & np.isfinite(estimates.factor).all(axis=(1, 2))
        members = members[sound]
        found.deviance[members] = estimates.deviance[sound]
        found.rows[members] = problem.counts[sound]
        places = np.arange(len(self.terms))
        self._record(found, members, places, estimates.coef[sound], estimates.factor[sound], tested)
        return members

    def _batch(self, block: Chunk) -> tuple[BatchProblem, Bools]:
        """The block as a batch, and the members with nothing wrong in their values."""
        shared = self.problem
        family = shared.family
        has_every_row = len(self.rows) == len(self.table)
        y, weights, offset = (
            part if part is None or has_every_row else part.take(self.rows, axis=1)
            for part in block
        )
        assert y is not None
        is_usual = np.ones(len(y), dtype=bool)
        absent = np.isnan(y)
        if weights is None:
            weights = shared.weights
        else:
            is_usual &= ~((block.weights < 0) | np.isinf(block.weights)).any(axis=1)
            absent |= ~(weights > 0)
        if offset is None:
            offset = shared.offset
        else:
            is_usual &= ~np.isinf(offset).any(axis=1)
            absent |= np.isnan(offset)
            offset = np.nan_to_num(offset) + (0.0 if shared.offset is None else shared.offset)
        repeats = None
        if absent.any():
            # Any outcome that every family allows will do, in a row that has no weight.
            y = np.where(absent, 1.0, y)
            weights = np.where(absent, 0.0, weights)
            repeats = 1.0 - absent
        is_usual &= ~(family.impossible(y)[0] | np.isinf(y)).any(axis=1)
        given = {each.name: getattr(shared, each.name) for each in fields(shared)}
        changed = {"y": y, "weights": weights, "offset": offset, "repeats": repeats}
        problem = BatchProblem(**given | changed | {"row_weights": weights})
        if family.has_dispersion:
            first = y[np.arange(len(y)), absent.argmin(axis=1)]
            is_usual &= (problem.counts > shared.x.width) & ((y != first[:, None]) & ~absent).any(
                axis=1
            )
        return problem, is_usual

    def _fit_alone(
        self, one: Chunk, member: int, found: ChunkFits, tested: tuple[frozenset[str], ...]
    ) -> None:
        """As `lt.bayesglm` does, with its restarts and its refusals."""
        posterior = replace(posterior_of(*self.for_one(self.spec, OUTCOME, one), None), quiet=True)
        self._require_same_coding(posterior.structure.encoding)
        problem, terms = _without(posterior, self.dropped)
        estimate = fit_glm(problem, "numpy")
        eta = problem.eta(estimate.params)
        mean = problem.family.link.mean(eta)
        found.deviance[member] = deviance_of(
            problem.family, problem.y, None, eta, mean, problem.weights
        )
        found.rows[member] = posterior.nobs
        keys = zip(self.terms, self.problem.names, strict=True)
        place_of = {key: place for place, key in enumerate(keys)}
        places = np.array([place_of[key] for key in zip(terms, problem.names, strict=True)])
        members = np.array([member])
        self._record(found, members, places, estimate.params[None], estimate.factor[None], tested)
        if estimate.account.notes:
            found.notes[member] = estimate.account.notes[0]

    def _require_same_coding(self, encoding: Encoding) -> None:
        """A level that an outcome lacks loses its dummy, but must change no other's meaning."""
        # An outcome's own offset is a variable that only its lone fit has.
        by_label = {variable.label: variable for variable in encoding.variables}
        for shared in self.encoding.variables:
            alone = by_label.get(shared.label, shared)
            lacking = [level for level in shared.levels if level not in alone.levels]
            if lacking and (shared.contrasts is not None or shared.levels[0] in lacking):
                raise DataError(
                    f"It has no row in which {shared.name!r} is {listing(lacking)}, so its "
                    "coefficients would not mean what the other outcomes' do. Fit it with "
                    "lt.bayesglm, or code the factor by dummies against another level."
                )

    def _record(
        self,
        found: ChunkFits,
        members: Ints,
        places: Ints,
        coef: Floats,
        factor: Floats,
        tested: tuple[frozenset[str], ...],
    ) -> None:
        """Keep what is wanted of some members' estimates, which are of the columns at `places`."""
        errors = np.sqrt(np.vecdot(factor, factor))
        found.coef[members[:, None], places] = coef
        found.se[members[:, None], places] = errors
        for position, terms in enumerate(tested):
            chosen = np.array([self.terms[place] in terms for place in places])
            statistics: Any = 0.0
            if chosen.any():
                moves = factor[:, chosen] / errors[:, chosen, None]
                whitening = inverse_factors(moves @ moves.mT)
                whitened = transposed_times(whitening, coef[:, chosen] / errors[:, chosen])
                statistics = np.vecdot(whitened, whitened)
            found.wald[members, position] = statistics


def _without(posterior: Posterior, dropped: frozenset[str]) -> tuple[Problem, list[str]]:
    """The posterior's one problem without some terms, and the term of each column that is left."""
    (plan,) = posterior.plans
    encoding = posterior.structure.encoding
    terms = [encoding.terms[term].label for term in encoding.term_of_column[plan.side.columns]]
    problem = posterior.problem(plan)
    if not dropped:
        return problem, terms
    kept = np.flatnonzero([term not in dropped for term in terms])
    return problem.with_columns(kept), [terms[column] for column in kept]
