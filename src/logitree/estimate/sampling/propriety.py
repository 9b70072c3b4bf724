"""What cannot be sampled, because it has no posterior."""

from __future__ import annotations

import numpy as np

from logitree.errors import SeparationError, SpecError
from logitree.estimate import separation
from logitree.estimate.parts import Part
from logitree.estimate.setup import Setup
from logitree.inference.fitted import FittedModel
from logitree.spec.link import Robust


def require_likelihood(model: FittedModel) -> None:
    spec = model.spec
    if spec.kind.is_reduction:
        raise SpecError(
            f"A fit of lt.{spec.model} cannot be sampled: it combines models that use the same "
            "rows several times, so it has no one posterior. Sample lt.nested or lt.multinom."
        )
    if spec.has_survey_design:
        raise SpecError(
            "A fit with a survey design cannot be sampled: its errors come from the design, and a "
            "posterior would ignore that. Use its own intervals, or model the clusters with a "
            "group term, such as (1 | cluster)."
        )
    for stage in model.rule.stages:
        if stage.family and stage.family.name.startswith("quasi"):
            raise SpecError(
                f"The {stage.family.name} family cannot be sampled: it has no likelihood. For "
                "extra variation, use the binomial or Poisson family with a group term that has "
                "a level for each row."
            )


def require_proper(part: Part) -> None:
    """Refuse a coefficient with no prior, if the likelihood does not fall to zero as it grows."""
    problem = part.problem
    stage = problem.stage
    if np.isfinite(problem.prior.scale).all():
        return
    improper = f"Cannot sample {problem.where}: under a flat prior its posterior is improper"
    advice = "Give every coefficient a prior, such as lt.Prior()."
    family = stage.family
    if family and (
        isinstance(family.link, Robust)
        or (family.name == "gaussian" and family.link.name != "identity")
        or (family.name == "inverse.gaussian" and family.link.name in ("log", "identity"))
        or (family.name == "Gamma" and family.link.name == "identity")
    ):
        raise SpecError(
            f"{improper}, since the likelihood of the {family.name} family with the {family.link} "
            f"link levels off as coefficients grow. {advice}"
        )
    # Any other fit has been refused already if it is separated.
    if (stage.survives_separation or part.aided) and (
        cause := separation.separation(Setup.of(problem), with_priors=True)
    ):
        raise SeparationError(f"{improper}, since {cause}. {advice}")
