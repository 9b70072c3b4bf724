"""The stages' estimates, as one vector of parameters with its uncertainty."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from logitree.arrays import Floats
from logitree.estimate.result import Estimate
from logitree.inference.estimand import CovarianceFactor
from logitree.inference.uncertainty import EstimatedVariance, Uncertainty
from logitree.model.structure import Structure


def assemble(
    structure: Structure, estimates: Sequence[Estimate], *, joint: bool
) -> tuple[Floats, Uncertainty]:
    """The factors of `joint` estimates share their columns."""
    params = np.zeros(structure.size)
    main = []
    conditional = []
    start = len(structure.labels)
    for at, estimate in zip(structure.stage_coefficients, estimates, strict=True):
        values = estimate.params
        factor = estimate.factor
        if inclusive := estimate.inclusive:
            at = np.append(at, len(structure.labels) - 1)
            values = np.append(values, inclusive.value)
            factor = np.vstack([factor, inclusive.factor])
        if groups := estimate.groups:
            at = np.concatenate([at, start + np.arange(len(groups.params))])
            values = np.concatenate([values, groups.params])
            factor = np.vstack([factor, groups.factor])
            conditional += [
                CovarianceFactor(start + rows, part) for rows, part in groups.conditional
            ]
            start += len(groups.params)
        params[at] = values
        main.append(CovarianceFactor(at, factor))
    if joint:
        positions = np.concatenate([part.params for part in main])
        matrix = estimates[0].joint_factor or np.vstack([part.matrix for part in main])
        main = [CovarianceFactor(positions, matrix)]
    variances = {
        f"{estimate.account.name}: {share.grouping}": EstimatedVariance(
            (CovarianceFactor(whole.params, whole.matrix @ share.directions),), share.df
        )
        for position, estimate in enumerate(estimates)
        for whole in [main[0 if joint else position]]
        for share in (estimate.groups.shares if estimate.groups else ())
    }
    factors = tuple(part for part in (*main, *conditional) if len(part.params))
    df = min(estimate.df for estimate in estimates)
    return params, Uncertainty(factors=factors, df=df, estimated_variances=variances)
