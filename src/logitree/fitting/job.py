"""A model and its data, checked and ready for the engines."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from logitree.arrays import Ints
from logitree.data.table import Snapshot
from logitree.data.training import Training
from logitree.estimate.pooling import Pooling
from logitree.estimate.problem import Problem
from logitree.fitting.inputs import Inputs
from logitree.model.account import Account, Call
from logitree.model.record import Record


@dataclass(frozen=True)
class StageJob:
    """`problem` cuts out the stage's rows when asked. `constant` belongs in its log-likelihood."""

    where: str
    engine: str
    problem: Callable[[], Problem]
    size: int
    counts: tuple[float, ...] = ()
    constant: float = 0.0


@dataclass(frozen=True)
class Job:
    """`record` lacks only its estimates. `stage_formulas` are the right sides that differ."""

    inputs: Inputs
    call: Call
    training: Training
    record: Record
    stages: list[StageJob]
    nobs: float
    stage_formulas: dict[str, str] = field(default_factory=dict)
    pooling: tuple[Pooling, Ints] | None = None
    # For a reduction: the models that set a common prior scale, and the rows that all share.
    pilots: list[StageJob] = field(default_factory=list)
    data: object = None


class Fitted(NamedTuple):
    record: Record
    account: Account
    training: Snapshot
