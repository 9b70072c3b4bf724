"""Which stages of a fit share a likelihood, and how their group effects were integrated out."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from logitree.estimate.groups.lme4 import GLMER_NODES
from logitree.inference.fitted import FittedModel
from logitree.model.group_terms import GroupTerm


@dataclass(frozen=True)
class Block:
    """Stages that share a likelihood, and their group terms, the innermost with nodes first."""

    model: FittedModel
    stages: tuple[int, ...]
    terms: tuple[GroupTerm, ...]

    @property
    def axes(self) -> int:
        """How many normals make a row's effects."""
        return sum(term.root.shape[1] for term in self.terms)

    @property
    def most_nodes(self) -> int:
        """The most that any group had in the search for the estimates."""
        method = self.model.account.stages[self.stages[0]].method
        found = re.search(r"(?:up to|nAGQ =) ([\d,]+)", method)
        return int(found[1].replace(",", "")) if found else 1

    @property
    def nodes(self) -> int | None:
        """For each effect: 1 is Laplace's method, and None as many as each group needs."""
        return self.model.account.stages[self.stages[0]].nodes

    @property
    def held_terms(self) -> int:
        """How many of its last terms have none of the `nodes`."""
        return len(self.model.account.stages[self.stages[0]].without_nodes)

    @property
    def twin_nodes(self) -> int | None:
        """The `nAGQ` that matches; None if there is none, since R has it only for one effect."""
        if self.nodes != 1 and self.axes > 1:
            return None
        return self.nodes or max(GLMER_NODES, self.most_nodes)


def blocks_of(model: FittedModel) -> list[Block]:
    """Each stage's block, which is itself alone unless group effects or inclusive values tie it."""
    structure = model.structure
    count = len(model.rule.stages)
    if model.rule.couples_stages:
        return [_block(model, range(count), structure.groups)] * count
    blocks = [_block(model, [position], []) for position in range(count)]
    for terms in structure.related_groups:
        stages = sorted({structure.stage_of(p) for term in terms for p in term.predictors})
        block = _block(model, stages, terms)
        for position in stages:
            blocks[position] = block
    return blocks


def _block(model: FittedModel, stages: Sequence[int], terms: Sequence[GroupTerm]) -> Block:
    without = model.account.stages[stages[0]].without_nodes
    groupings = model.structure.encoding.groupings
    ordered = sorted(
        terms, key=lambda t: (groupings[t.grouping].name in without, -t.effects.shape[1])
    )
    return Block(model, tuple(stages), tuple(ordered))
