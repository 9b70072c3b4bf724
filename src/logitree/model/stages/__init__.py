"""The types of stage. To add one, write its module and list it in `STAGE_TYPES`."""

from __future__ import annotations

from logitree.errors import require_choice
from logitree.model.stages.base import MeanStage, Stage
from logitree.model.stages.binary import BinaryStage
from logitree.model.stages.cumulative import CumulativeStage
from logitree.model.stages.glm import GlmStage
from logitree.model.stages.softmax import SoftmaxStage
from logitree.spec.aliases import LinkLike

STAGE_TYPES: list[type[Stage]] = [BinaryStage, CumulativeStage, SoftmaxStage, GlmStage]


def stage_for_family(family: object, link: LinkLike | None, variance: str | None) -> MeanStage:
    """The stage that `lt.bayesglm` fits for these arguments."""
    types = {
        name: stage_type
        for stage_type in STAGE_TYPES
        if issubclass(stage_type, MeanStage)
        for name in stage_type.families
    }
    name = {known.lower(): known for known in types}.get(str(family).lower(), family)
    require_choice("family", name, types)
    return types[str(name)].from_options(str(name), link, variance)
