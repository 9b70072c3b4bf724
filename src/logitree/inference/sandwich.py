"""Errors for surveys: a sandwich covariance, computed jointly over the stages."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Floats, Ints
from logitree.data.grouping import Grouping
from logitree.data.matrix import as_slice
from logitree.data.table import Table
from logitree.errors import DataError, SpecError
from logitree.inference.likelihood import expand, prior_share, scores, whole_factor
from logitree.inference.observed import Observed
from logitree.model.account import Account
from logitree.model.record import Record, Rows, Source
from logitree.model.rules import MeanRule


def refuse_with_groups(record: Record, arguments: dict[str, object]) -> None:
    if record.encoding.groupings and arguments.keys() & {"sampling_weights", "cluster"}:
        raise SpecError(
            "sampling_weights= and cluster= cannot be combined with group terms. "
            "Either model the groups with (1 | g), or allow for them with cluster='g'."
        )


def with_sandwich(record: Record, account: Account, table: Table) -> Record:
    """The record with V (S'S + P) V for its covariance V, where S are the units' scores.

    P is the priors' precision, so that what only a prior determines keeps its doubt.
    """
    observed, factor = Observed.of(record, account, table), whole_factor(record)
    cluster, df = account.call.arguments.get("cluster"), record.df
    if cluster:
        grouping, codes = Grouping.learn((cluster,), table, observed.new.complete)
        meat, units = _clustered_meat(observed, factor, codes, len(grouping)), float(len(grouping))
        df = min(df, units - 1)
    else:
        meat, units = _independent_meat(observed, factor), account.nobs
    if units < 2:
        raise DataError(
            f"A sandwich needs at least two {'clusters' if cluster else 'observations'}."
        )
    meat *= units / (units - 1)
    if any(stage.prior is not None for stage in account.stages) or account.joint:
        root = prior_share(factor, expand(record, observed).information)
        meat += root @ root.T
    values, vectors = np.linalg.eigh(meat)
    source = Source(
        np.arange(len(record.params)), factor @ (vectors * np.sqrt(np.maximum(values, 0)))
    )
    return replace(record, sources=(source,), df=df)


def whitened_scores(record: Record, rows: Rows, by_predictor: Floats, factor: Floats) -> Floats:
    """Rows by the factor's columns."""
    total = np.zeros((len(rows.x), factor.shape[1]))
    for predictor, own in zip(record.predictors, by_predictor, strict=True):
        used = as_slice(np.flatnonzero(factor[predictor.params].any(axis=0)))
        total[:, used] += (
            rows.x.columns(predictor.columns).times(factor[predictor.params][:, used])
            * own[:, None]
        )
    return total


def _clustered_meat(observed: Observed, factor: Floats, codes: Ints, count: int) -> Floats:
    record, weights = observed.new.record, observed.weights
    totals = np.zeros((count, factor.shape[1]))
    for positions in observed.new.blocks(factor.shape[1]):
        rows = observed.new.encode(positions)
        own = scores(
            record.rule, record.eta(rows), record.context(rows), observed.outcomes(positions)
        )
        clusters, places = np.unique(codes[positions], return_inverse=True)
        membership = sp.csr_array((weights[positions], (places, np.arange(len(positions)))))
        totals[clusters] += membership @ whitened_scores(record, rows, own, factor)
    return totals.T @ totals


def _independent_meat(observed: Observed, factor: Floats) -> Floats:
    """Each observation is its own unit, even where a row counts several."""
    record, rule = observed.new.record, observed.new.record.rule
    assert observed.factors is not None
    squares = observed.frequencies * observed.factors**2

    def block(positions: Ints) -> tuple[Floats]:
        rows, outcomes = observed.new.encode(positions), observed.outcomes(positions)
        eta, context = record.eta(rows), record.context(rows)
        if isinstance(rule, MeanRule) and rule.family.is_binomial:
            kinds = [
                (np.ones_like(outcomes), outcomes[0]),
                (np.zeros_like(outcomes), 1 - outcomes[0]),
            ]
        elif isinstance(rule, MeanRule):
            kinds = [(outcomes, observed.frequencies[positions])]
        elif observed.codes is not None:
            kinds = [(outcomes, np.ones(len(positions)))]
        else:
            kinds = [
                (unit[:, None], share)
                for unit, share in zip(np.eye(len(outcomes)), outcomes, strict=True)
            ]
        roots = (
            scores(rule, eta, context, own) * np.sqrt(share * squares[positions])
            for own, share in kinds
        )
        parts = (whitened_scores(record, rows, root, factor) for root in roots)
        return (sum((part.T @ part for part in parts), np.zeros((factor.shape[1],) * 2)),)

    return observed.new.total(block, factor.shape[1])[0]
