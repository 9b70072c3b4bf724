"""What an engine returns for one stage."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from logitree.arrays import Floats, Ints
from logitree.inference.compact import CompactMatrix
from logitree.model.account import StageAccount


class GroupShare(NamedTuple):
    """The part of an estimate's covariance that rests on one grouping's estimated variance.

    That part has the factor `estimate.factor @ directions`, and the variance has `df`.
    """

    grouping: str
    directions: Floats
    df: float


@dataclass(frozen=True)
class GroupEstimate:
    """`params` are each factor's root and then each factor's effects, column by column.

    `factor` continues the estimate's own. `conditional` are further factors, each with its
    positions in `params`, for the effects given everything else. `scales` are the solver's own
    parameters, from which it can resume.
    """

    params: Floats
    factor: Floats
    conditional: list[tuple[Ints, Any]]
    scales: Floats
    shares: list[GroupShare]


class InclusiveEstimate(NamedTuple):
    """The inclusive values' coefficient, and its row of the factor."""

    value: float
    factor: Floats


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """Coefficients, and a `factor` of their covariance, in the units of the problem's columns.

    For sandwich errors, `prior_share` is the priors' precision in the coordinates that the
    factor whitens. If stages come with a `joint_factor`, of them all, each `factor` is a marginal.
    """

    params: Floats
    factor: Floats
    account: StageAccount
    dispersion: float = 1.0
    df: float = math.inf
    groups: GroupEstimate | None = None
    inclusive: InclusiveEstimate | None = None
    prior_share: Floats | None = None
    joint_factor: CompactMatrix | None = None
    r_warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class JointEstimate:
    """Stages that were estimated together, and the pooling's learned scales.

    `scales` holds each one's estimate and error, by name. `logliks_at` gives the stages'
    log-likelihoods at other coefficients, with all else as it was estimated. Of stages that
    share one, the first has it all.
    """

    stages: list[Estimate]
    parameters: float
    scales: dict[str, tuple[float, float]]
    logliks_at: Callable[[list[Floats]], list[float]]
