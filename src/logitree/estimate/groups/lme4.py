"""One multilevel stage, fitted by lme4."""

from __future__ import annotations

import math

import numpy as np

from logitree.estimate.groups.marginal import MarginalLikelihood
from logitree.estimate.r_categories import RFit
from logitree.estimate.r_glm import family_for_r
from logitree.r.bridge.pool import call_r

# What stands for as many nodes as are needed, where `glmer` must be given a number.
GLMER_NODES = 25


def fit_by_lme4(likelihood: MarginalLikelihood) -> RFit:
    """lme4's estimate is returned as the likelihood's own parameters."""
    problem = likelihood.problem
    design = likelihood.design
    basis = likelihood.basis.whitened(problem.repeats, np.zeros(likelihood.width), always=True)
    sizes = np.sqrt(basis.gram.diagonal() / problem.weights.sum())
    groups = []
    for factor in design.factors:
        ((_, term, _),) = factor.terms
        z = term.z @ factor.to_original
        blocks = factor.shape.blocks
        groups += [
            {"level": factor.codes[term.groups], "z": z[:, blocks == b]} for b in np.unique(blocks)
        ]
    nodes = (likelihood.chooser.nodes or GLMER_NODES) if likelihood.chooser else 1
    fit, warnings = call_r(
        "fit_multilevel",
        x=basis.z.to_array() / sizes,
        y=problem.y,
        weights=problem.weights,
        offset=np.zeros(len(problem.x)) if problem.offset is None else problem.offset,
        family=family_for_r(problem.family),
        groups=groups,
        reml=likelihood.reml,
        nodes=nodes,
    )
    scales = [
        root[np.tril_indices(len(root))] / likelihood.unit
        for root in map(np.atleast_2d, fit["roots"])
    ]
    coef = likelihood.basis.from_original(basis.to_original(fit["coef"] / sizes))
    log_sd = [math.log(fit["sigma"][0] / likelihood.unit)] * likelihood.gaussian
    method = (
        "lme4::lmer" if likelihood.gaussian else "lme4::glmer" + f" (nAGQ = {nodes})" * (nodes > 1)
    )
    return np.concatenate([coef, *scales, log_sd]), method, warnings
