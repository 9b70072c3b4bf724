"""From a spec and its data to a posterior, for each fitting function."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from logitree.data.encoding import Encoding
from logitree.data.table import Table
from logitree.errors import SpecError
from logitree.model.beliefs import Beliefs
from logitree.model.plans import glm, one_stage, reductions, tree
from logitree.model.posterior import Posterior
from logitree.spec.spec import Spec

_PLANNERS: dict[str, Callable[[Spec, Table, Encoding | None], Posterior]] = {
    "nested": tree.plan,
    "bayesglm": glm.plan,
    **dict.fromkeys(("polr", "bayespolr", "multinom"), one_stage.plan),
    **dict.fromkeys(("ensemble", "one_vs_rest", "pairwise", "output_codes"), reductions.plan),
}


def posterior_of(spec: Spec, table: Table, like: Encoding | None = None) -> Posterior:
    """Knots and centres are learned from `table`, or else are those of `like`."""
    posterior = _PLANNERS[spec.model](spec, table, like)
    if posterior.structure.groups and spec.has_survey_design:
        raise SpecError(
            "A survey design, such as sampling_weights= or cluster=, cannot be combined with group "
            "terms. Either model the groups with (1 | g), with whatever decided the weights among "
            "the predictors; or remove that term, and allow for the groups with cluster='g'."
        )
    for name in ("across_stages", "quadrature"):
        if getattr(spec, name) is not None and not posterior.structure.groups:
            raise SpecError(f"{name}= needs a group term in the formula, such as (1 | g).")
    if not spec.beliefs:
        return posterior
    beliefs = Beliefs.of(spec.beliefs, posterior.structure)
    return replace(
        posterior, spec=replace(posterior.spec, beliefs=beliefs.trimmed), beliefs=beliefs
    )
