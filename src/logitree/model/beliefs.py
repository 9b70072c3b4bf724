"""Beliefs, tied to one model's columns and categories."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from logitree.arrays import Bools, Floats, Ints
from logitree.data.grouping import NEW_GROUP
from logitree.data.table import Table
from logitree.errors import DataError, suggestion
from logitree.model.problem import PseudoRows
from logitree.model.rows import NewRows
from logitree.model.structure import Rows, Structure
from logitree.spec.belief import Belief
from logitree.spec.labels import Label, spell


@dataclass(frozen=True)
class Statements:
    """Stated probabilities, as a log prior on a model's parameters.

    Each is about the categories in its row of `masks`, averaged over `rows` with its row of
    `shares`. Its form is "sd", "logit_sd" or "n", and its spread is in those terms.
    """

    structure: Structure
    rows: Rows
    shares: Floats
    masks: Floats
    probabilities: Floats
    forms: NDArray[Any]
    spreads: Floats

    def take(self, which: Bools) -> Statements:
        arrays = (self.shares, self.masks, self.probabilities, self.forms, self.spreads)
        return Statements(self.structure, self.rows, *(array[which] for array in arrays))

    def averaged(self, predicted: Floats) -> Floats:
        """Each statement's probability, from categories by any draws by rows."""
        by_row = np.tensordot(self.masks, predicted, 1)
        return np.asarray(np.einsum("s...n,sn->s...", by_row, self.shares))

    def implied(self, params: Floats) -> tuple[Floats, Floats]:
        """The probabilities that `params` imply, and their derivatives by the parameters."""
        structure = self.structure
        rows = self.rows
        eta = structure.eta(rows, params)
        context = structure.context(rows, params)
        values = self.averaged(structure.rule.predict(eta, context))
        slopes = [self.masks @ slope * self.shares for slope in structure.rule.slopes(eta, context)]
        return values, structure.gradient(rows, params, slopes)

    def log_prior(self, implied: Floats) -> tuple[float, Floats, Floats]:
        """Its value, its derivative by each implied probability, and Fisher's precision of each.

        Unlike the second derivative, that precision is never negative.
        """
        implied = np.clip(implied, 1e-15, 1 - 1e-16)
        stated = self.probabilities
        spreads = self.spreads
        on_logit = self.forms == "logit_sd"
        counted = self.forms == "n"
        gaps = np.where(on_logit, special.logit(stated) - special.logit(implied), stated - implied)
        rates = np.where(on_logit, 1 / (implied * (1 - implied)), 1.0) / spreads
        # The cells of a belief sum to one, so these forms equal the plain ones, but cancel less.
        excess = implied / stated - 1
        losses = np.where(
            counted, spreads * stated * (excess - np.log1p(excess)), (gaps / spreads) ** 2 / 2
        )
        pulls = np.where(counted, spreads * (stated - implied) / implied, gaps / spreads * rates)
        return -float(losses.sum()), pulls, np.where(counted, spreads / implied, rates**2)

    def probability_sds(self) -> Floats:
        """Each spread, as a standard deviation of the probability."""
        variance = self.probabilities * (1 - self.probabilities)
        options = [self.spreads, self.spreads * variance, np.sqrt(variance / (self.spreads + 1))]
        return np.select([self.forms == form for form in ("sd", "logit_sd", "n")], options)


@dataclass(frozen=True)
class Beliefs:
    """Some beliefs and their statements.

    A statement is one probability of one belief, its `owner`. The `stated` ones are the user's;
    a belief that is worth n observations has one more, for the remaining categories.
    """

    given: list[Belief]
    statements: Statements
    owners: Ints
    stated: Bools

    @classmethod
    def of(cls, beliefs: Sequence[Belief], structure: Structure) -> Beliefs:
        beliefs = list(beliefs)
        tree = structure.as_tree("beliefs=")
        is_yes_no = structure.rule.single_tree is None
        rows = _encode(beliefs, tree)
        sizes = np.array([belief.size for belief in beliefs])
        masks, probabilities = zip(
            *(_cells(belief, tree.rule.categories, is_yes_no=is_yes_no) for belief in beliefs),
            strict=True,
        )
        owners = np.repeat(np.arange(len(beliefs)), list(map(len, masks)))
        stated = np.concatenate(
            [np.arange(len(m)) < len(b.statements) for m, b in zip(masks, beliefs, strict=True)]
        )
        is_about = np.repeat(np.arange(len(beliefs)), sizes) == owners[:, None]
        cells = Statements(
            structure=tree,
            rows=rows,
            shares=is_about / sizes[owners, None],
            masks=np.vstack(masks).astype(np.float64),
            probabilities=np.concatenate(probabilities),
            forms=np.array([belief.form for belief in beliefs])[owners],
            spreads=np.array([belief.spread for belief in beliefs], dtype=np.float64)[owners],
        )
        kept = stated | (cells.forms == "n")
        if rows.available is not None:
            offered = (cells.masks @ rows.available * cells.shares).any(axis=1)
            for owner in owners[kept & ~offered]:
                raise beliefs[owner].refusal("it gives a probability to what is not available")
        return cls(beliefs, cells.take(kept), owners[kept], stated[kept])

    @cached_property
    def are_rows(self) -> bool:
        """Whether they are plain rows of pseudo-data, which R can fit as it does any others."""
        statements = self.statements
        structure = self.statements.structure
        return bool(
            all(stage.family for stage in structure.rule.stages)
            and not (structure.groups or structure.rule.couples_stages)
            and all(belief.n is not None and belief.size == 1 for belief in self.given)
            and (statements.masks.sum(axis=1) == 1).all()
        )

    @property
    def about_groups(self) -> Bools:
        """Which statements are about particular groups, and not about their population."""
        statements = self.statements
        known = np.zeros(len(statements.rows.x), dtype=bool)
        for term in statements.structure.groups:
            known |= statements.rows.slots(term) >= 0
        return np.asarray((statements.shares * known).any(axis=1))

    @property
    def categories(self) -> list[str]:
        """What each stated probability is of."""
        return [
            "+".join(map(spell, labels)) or "success"
            for belief in self.given
            for labels, _ in belief.statements
        ]

    @property
    def trimmed(self) -> list[Belief]:
        """The beliefs without any columns that the model does not use."""
        structure = self.statements.structure
        used = list(dict.fromkeys([*structure.source_columns, *structure.encoding.group_columns]))
        return [
            replace(belief, at=belief.at.filter(used))
            if isinstance(belief.at, pd.DataFrame)
            else belief
            for belief in self.given
        ]

    def pseudo_rows(self, position: int) -> PseudoRows:
        """For one yes/no stage, a weighted row for each belief and branch."""
        statements = self.statements
        structure = self.statements.structure
        stage: Any = structure.rule.stages[position]
        predictor = structure.predictors[position]
        x = statements.rows.x
        counts = statements.shares.T * (statements.probabilities * statements.spreads)
        by_category = counts @ statements.masks
        weights = np.stack([by_category[:, list(branch)].sum(axis=1) for branch in stage.branches])
        if statements.rows.available is not None:
            weights *= structure.rule.reached_offers(statements.rows.available)[position].all(
                axis=0
            )
        return PseudoRows(
            x=np.tile(x.columns(predictor.columns).to_array(), (2, 1)),
            y=np.repeat([1.0, 0.0], len(x)),
            weights=weights.ravel(),
            offset=np.tile(x.columns(predictor.offsets).to_array().sum(axis=1), 2),
        )


def _cells(belief: Belief, labels: Sequence[Label], *, is_yes_no: bool) -> tuple[Bools, Floats]:
    """Sets of categories that exhaust them all, and their probabilities.

    A yes/no outcome has the categories failure and success, and a bare number is the second's.
    """
    spelt = [spell(label) for label in labels]
    masks = []
    for categories, _ in belief.statements:
        if not categories and not is_yes_no:
            raise belief.refusal("say which category it is about, as in {category: probability}")
        for label in categories:
            if spell(label) not in spelt:
                hint = suggestion(label, labels).rstrip(".")
                raise belief.refusal(f"the outcome has no category {label!r}. {hint}")
        masks.append(np.isin(spelt, list(map(spell, categories or labels[1:]))))
    stated = [p for _, p in belief.statements]
    left = ~np.any(masks, axis=0)
    if left.any() == (sum(stated) > 1 - 1e-9):
        raise belief.refusal(
            "it leaves no probability for the other categories"
            if left.any()
            else "it covers every category, yet does not add up to one"
        )
    if left.any():
        return np.array([*masks, left]), np.array([*stated, 1 - sum(stated)])
    return np.array(masks), np.array(stated)


def _encode(beliefs: Sequence[Belief], structure: Structure) -> Rows:
    """All the beliefs' rows. Unless they say otherwise, all is on offer and any group is new."""
    encoding = structure.encoding
    defaults: dict[str, Any] = dict.fromkeys(structure.rule.available.values(), True)
    defaults |= dict.fromkeys(encoding.group_columns, NEW_GROUP)
    columns: dict[str, list[Any]] = {name: [] for name in (*encoding.source_columns, *defaults)}
    for belief in beliefs:
        given = belief.rows
        if absent := [name for name in encoding.source_columns if name not in given]:
            raise belief.refusal(f"it gives no value for {absent[0]!r}")
        for name in given.keys() - columns.keys() if isinstance(belief.at, dict) else ():
            raise belief.refusal(f"leave out {name!r}, since the model does not use it")
        for name, values in columns.items():
            values += given[name] if name in given else [defaults[name]] * belief.size
        _require_known_groups(belief, structure)
    for name in set(encoding.group_columns) - set(encoding.source_columns):
        columns[name] = [None if pd.isna(value) else spell(value) for value in columns[name]]
    owners = np.repeat(np.arange(len(beliefs)), [belief.size for belief in beliefs])
    try:
        new = NewRows.read(structure, Table(pd.DataFrame(columns, index=owners), "the beliefs"))
    except DataError as error:
        if beliefs[1:]:  # Find which belief is at fault.
            for belief in beliefs:
                _encode([belief], structure)
        raise beliefs[0].refusal(str(error).rstrip(".")) from None
    for owner in np.delete(owners, new.complete).tolist():
        raise beliefs[owner].refusal("a value is missing")
    return new.encode(new.complete)


def _require_known_groups(belief: Belief, structure: Structure) -> None:
    for grouping in structure.encoding.groupings:
        for name, keys in zip(grouping.columns, grouping.keys, strict=True):
            given = (spell(value) for value in belief.rows.get(name, ()) if not pd.isna(value))
            for unknown in set(given) - {*keys, NEW_GROUP}:
                raise belief.refusal(
                    f"no fitted row has {name!r} equal to {unknown!r}. Leave that column out, "
                    "for a belief about the population of groups"
                )
