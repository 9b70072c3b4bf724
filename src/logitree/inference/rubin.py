"""Rubin's rules: one record from several fits to completed data sets."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Floats, Ints
from logitree.model.record import Record, Source
from logitree.model.rules import MeanRule


def combine(records: Sequence[Record], complete_df: float) -> Record:
    """The mean of the estimates. Its last source of uncertainty is the variation between them."""
    count, merged = len(records), _with_every_group(records)
    estimates, sources = np.zeros((len(merged.params), count)), []
    for position, record in enumerate(records):
        places, reported = _places(record, merged), record.as_reported()
        estimates[places, position] = reported.params
        sources += [
            Source(places[own.params], own.factor * count**-0.5) for own in reported.sources
        ]
        sources += _unseen_groups(record, merged, count)
    mean = estimates.mean(axis=1)
    between = (estimates - mean[:, None]) * math.sqrt((1 + 1 / count) / (count - 1))
    rule = merged.rule
    if isinstance(rule, MeanRule):
        rule = replace(
            rule, dispersion=float(np.mean([getattr(own.rule, "dispersion", 1) for own in records]))
        )
    sources.append(Source(np.arange(len(mean)), between))
    pooled = replace(
        merged,
        rule=rule,
        params=mean,
        sources=tuple(sources),
        imputations=count,
        complete_df=complete_df,
    )
    return pooled.from_reported()


def _with_every_group(records: Sequence[Record]) -> Record:
    """A layout with an effect for each group that reached a stage in any of the data sets."""
    first, predictors = records[0], []
    size = len(first.labels)
    for position, predictor in enumerate(first.predictors):
        varying = []
        for term, own in enumerate(predictor.varying):
            reached = np.any(
                [record.predictors[position].varying[term].slots >= 0 for record in records], axis=0
            )
            width, groups = len(own.columns), int(reached.sum())
            root, effects = np.split(size + np.arange(width * (width + groups)), [width**2])
            slots = np.where(reached, np.cumsum(reached) - 1, -1)
            varying.append(
                replace(
                    own,
                    root=root.reshape(width, -1),
                    effects=effects.reshape(width, -1),
                    slots=slots,
                )
            )
            size += width * (width + groups)
        predictors.append(replace(predictor, varying=tuple(varying)))
    return replace(first, predictors=tuple(predictors), params=np.zeros(size))


def _places(record: Record, merged: Record) -> Ints:
    places = np.arange(len(record.params))
    for (_, own), (_, joint) in zip(record.varying(), merged.varying(), strict=True):
        places[own.root], places[own.effects] = (
            joint.root,
            joint.effects[:, joint.slots[own.slots >= 0]],
        )
    return places


def _unseen_groups(record: Record, merged: Record, count: int) -> list[Source]:
    """Where one fit has no effect for a group, it knows only how groups vary."""
    sources = []
    for (_, own), (_, joint) in zip(record.varying(), merged.varying(), strict=True):
        unseen = joint.slots[(joint.slots >= 0) & (own.slots < 0)]
        if len(unseen):
            root: Floats = record.params[own.root] / math.sqrt(count)
            sources.append(
                Source(
                    joint.effects[:, unseen].ravel(),
                    sp.csr_array(sp.kron(root, sp.eye_array(len(unseen)))),
                )
            )
    return sources
