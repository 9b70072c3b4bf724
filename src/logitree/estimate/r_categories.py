"""`MASS::polr`, `arm::bayespolr` and `nnet::multinom`, on columns that suit their optimisers.

Left to their own starts they can stop far from the maximum and report success. So each starts
at the NumPy solver's estimate, from which it is free to move.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from logitree.arrays import Floats
from logitree.estimate.setup import Setup
from logitree.r.bridge.pool import call_r

_MAX_OPTIM_STEPS = 10_000
# R's estimate, the name of the function that gave it, and its warnings.
RFit = tuple[Floats, str, list[str]]


def _standardised(setup: Setup) -> tuple[Floats, Floats, Floats]:
    """The columns, and the centres and sizes that they were standardised by."""
    problem = setup.problem
    moments = setup.moments
    centres = moments.means * problem.intercept * (np.arange(problem.x.width) > 0)
    sizes = np.where(moments.constant, 1.0, np.hypot(moments.sds, moments.means - centres))
    return (problem.x.to_array() - centres) / sizes, centres, sizes


def _by_polr(setup: Setup, start: Floats) -> RFit:
    problem = setup.problem
    prior = setup.prior
    z, centres, sizes = (part[..., 1:] for part in _standardised(setup))
    slopes, cuts = np.split(start, [len(sizes)])
    slopes, cuts = slopes * sizes, cuts - centres @ slopes
    assert prior.bin_counts is not None
    # The prior on the cutpoints is a few observations of each category at the weighted means.
    bins = np.flatnonzero(prior.bin_counts)
    z = np.vstack([z, np.zeros((len(bins), len(sizes)))])
    y = np.append(problem.y, bins)
    offset = np.zeros(len(z))
    offset[: len(problem.x)] = 0.0 if problem.offset is None else problem.offset
    link = problem.stage.link.name
    r_prior = None
    mirrored = False
    if len(sizes) and not problem.flat:
        # bayespolr's "cloglog" is the log-log link, so the true one is fitted in reverse.
        mirrored = link == "cloglog"
        link = "cloglog" if link == "loglog" else link
        # It always multiplies by 1.6 for the probit, and takes no infinite scale.
        scale = np.minimum(prior.scale[1:] * sizes / problem.stage.prior_factor, 1e100)
        r_prior = {"mean": prior.mean[1:] * sizes, "scale": scale, "df": prior.df[1:]}
    if mirrored:
        z = -z
        y = y.max() - y
        offset = -offset
        cuts = -cuts[::-1]
    fit, warnings = call_r(
        "fit_ordered",
        x=z,
        y=y + 1,
        weights=np.append(problem.weights, prior.bin_counts[bins]),
        offset=offset,
        method="logistic" if link == "logit" else link,
        prior=r_prior,
        start=np.append(slopes, cuts),
        max_steps=_MAX_OPTIM_STEPS,
    )
    slopes, cuts = np.split(fit, [len(sizes)])
    slopes = slopes / sizes
    cuts = -cuts[::-1] if mirrored else cuts
    method = "MASS::polr" if problem.flat else "arm::bayespolr"
    return np.append(slopes, cuts + centres @ slopes), method, warnings


def _by_multinom(setup: Setup, start: Floats) -> RFit:
    problem = setup.problem
    z, centres, sizes = _standardised(setup)
    coef = start.reshape(-1, len(sizes)).T.copy()
    coef[0] += centres @ coef
    counts = np.zeros((len(z), coef.shape[1] + 1), order="F")
    counts[np.arange(len(z)), problem.y.astype(np.intp)] = problem.weights / problem.weights.mean()
    coef, warnings = call_r(
        "fit_multinom", x=z, counts=counts, start=coef * sizes[:, None], max_steps=_MAX_OPTIM_STEPS
    )
    coef = coef / sizes[:, None]
    coef[0] -= centres @ coef
    return coef.ravel(order="F"), "nnet::multinom", warnings


R_TWINS: dict[str | None, Callable[[Setup, Floats], RFit]] = {
    "polr": _by_polr,
    "multinom": _by_multinom,
}
