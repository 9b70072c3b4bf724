"""Separation in a generalised linear model, which matters where there is no prior."""

from __future__ import annotations

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Floats
from logitree.data.encoding import INTERCEPT
from logitree.errors import SeparationError
from logitree.estimate.glm_setup import FLAT_ADVICE, GlmSetup
from logitree.estimate.identification import describe_separation, separating_direction
from logitree.estimate.likelihood import GlmLikelihood
from logitree.estimate.linear import inverse_factor
from logitree.spec.link import Robust


def refuse_separation(setup: GlmSetup, eta: Floats | None) -> None:
    """Refuse coefficients that have no prior and that the data push to infinity."""
    problem, family = setup.problem, setup.problem.family
    free = np.isinf(setup.prior.scale)
    if not free.any() or family.variance_name not in ("mu(1-mu)", "mu"):
        return
    # +1 for a row whose fit improves without end as eta rises, -1 as it falls, else 0.
    unbounded_above = family.variance_name == "mu(1-mu)" and family.link.name != "log"
    side = (unbounded_above & (problem.y == 1)).astype(float) - (problem.y == 0)
    if family.link.name in ("identity", "sqrt") or not side.any():
        return
    if problem.flat and eta is not None and _is_finite_optimum(setup, eta, side):
        return
    x = sp.csr_array(setup.centred.z.to_sparse() / setup.moments.spread)
    with_prior = sp.csr_array(setup.prior_maps(setup.centred)[0][~free] / setup.moments.spread)
    held = sp.vstack([x[side == 0], with_prior])
    margins = sp.csr_array(sp.vstack([x[side != 0] * side[side != 0, None], held, -held]))
    slopes = np.array([not name.startswith(INTERCEPT) for name in problem.names])
    direction = separating_direction(margins, np.where(slopes, 1.0, 1e-3))
    if direction is not None:
        cause = describe_separation([problem.names[j] for j in np.flatnonzero(direction * slopes)])
    elif isinstance(family.link, Robust) and problem.flat:
        cause = "the robust link can call every exception a wrong label"
    else:
        return
    raise SeparationError(
        f"Cannot fit {problem.where} by maximum likelihood: {cause}, "
        f"so some estimates are infinite. {FLAT_ADVICE}"
    )


def _is_finite_optimum(setup: GlmSetup, eta: Floats, side: Floats) -> bool:
    """A quick proof that there is no separation, which spares the linear programme.

    There is none if scores with the signs of `side` can cancel exactly. After one
    more step the scores do cancel, so it is enough that the step changes no sign.
    """
    point = GlmLikelihood(setup.problem, setup.basis, keep_rows=True).at_eta(eta)
    factor = None if point is None else inverse_factor(point.information())
    if point is None or factor is None:
        return False
    change = point.rows("weights") * setup.basis.z.times(factor @ (point.gradient @ factor))
    return bool((side * (point.rows("score") - 2 * change) > 0)[side != 0].all())
