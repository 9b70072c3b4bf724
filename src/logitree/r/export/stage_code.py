"""Pieces of R code that every kind of stage needs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from logitree.arrays import Floats
from logitree.formula.terms import Formula, quoted
from logitree.model.account import StageAccount
from logitree.r.export import r_text as r
from logitree.r.export.exported_fit import ExportedFit
from logitree.r.export.integration import Block
from logitree.spec.family import Family
from logitree.spec.labels import spell
from logitree.spec.link import Robit, Robust

# Each side's optimiser stops on its own, about this close to the optimum.
OPTIMISER = 2e-5
MODEL_MATRIX = "x <- model.matrix(terms(frame), frame)"
NO_TWIN = (
    "No R package fits this model, so R takes the estimates from Python, "
    "and checks the predictions and the log-likelihood that follow from them."
)


@dataclass(frozen=True)
class StageCode:
    """The stage at one `position` in a fit, as the script refers to it."""

    exported: ExportedFit
    position: int

    @property
    def account(self) -> StageAccount:
        return self.exported.account.stages[self.position]

    @property
    def fit(self) -> str:
        return f"fit{self.position + 1}"

    @property
    def results(self) -> str:
        return f"results{self.position + 1}"

    @cached_property
    def formula(self) -> Formula:
        return self.exported.formula_of(self.account.name)

    @property
    def has_weights(self) -> bool:
        """Whether `d$.w` holds frequency weights that the stage must use."""
        return self.exported.weighted and not self.exported.repeats_rows

    @property
    def is_joint(self) -> bool:
        return bool(self.formula.groups) or self.exported.account.joint

    @property
    def block(self) -> Block:
        return self.exported.blocks[self.position]

    @property
    def has_clm_twin(self) -> bool:
        """Whether it is an ordered stage that `polr` lacks, and that `clm` or `clmm` has."""
        stage = self.stage
        account = self.account
        if stage.r_twin != "polr" or account.prior or self.exported.account.joint:
            return False
        if stage.link.name == "cauchit":  # ordinal, too, cuts off the far tails.
            return False
        terms = self.block.terms
        if not terms:
            # A note says that cutpoints were kept from crossing, or that some are infinite.
            return bool(stage.nominal and not account.notes)
        nodes = self.block.twin_nodes
        # clmm needs three groups. Its quadrature is for an intercept, and a symmetric link.
        is_plain = not terms[0].columns.any() and stage.link.name in ("logit", "probit")
        has_nodes = nodes == 1 or (nodes is not None and is_plain)
        return has_nodes and not stage.nominal and min(t.effects.shape[1] for t in terms) >= 3

    @property
    def chosen_nodes(self) -> list[str]:
        """An argument to say what Python chose each group's nodes for, if for anything."""
        purpose = "log-likelihood" if self.account.engine == "r" else "estimates"
        return [f"chosen = {r.string(purpose)}"] * (self.block.nodes is None)

    def varying_columns(self, effects: Formula, target: str) -> list[str]:
        """Code that leaves the design matrix of one group term's `effects` in `target`."""
        right = effects.right_side(lambda e: self.exported.code_of(e, self.formula))
        arguments = [f"~ {right}", "d", "drop.unused.levels = TRUE", "na.action = na.pass"]
        return [
            r.assign("effects", "model.frame", arguments),
            *self.contrasts(effects, "effects")[1],
            f"{target} <- model.matrix(terms(effects), effects)",
        ]

    def group_terms(self, *, as_factors: bool = False) -> tuple[list[str], str]:
        """Code to run first, and the terms for a formula. `clmm` takes groups only `as_factors`."""
        lines = []
        terms = []
        for number, group in enumerate(self.formula.groups, 1):
            effects = group.effects.right_side(lambda e: self.exported.code_of(e, self.formula))
            if self.contrasts(group.effects)[1]:
                lines += self.varying_columns(group.effects, f"d$.varying{number}")
                effects = f"0 + .varying{number}"
            by = ":".join(map(quoted, group.columns))
            if as_factors:
                by = f".group{number}"
                lines.append(f"d${by} <- factor(group_numbers(d[{r.literal(group.columns)}]))")
            terms.append(f"({effects} | {by})")
        return lines, " + ".join(terms)

    @property
    def frequencies(self) -> list[str]:
        """An argument to say that weights are repeats, which have no binomial coefficient."""
        return ["frequencies = TRUE"] * (self.exported.has_stages and self.has_weights)

    @property
    def stage(self) -> Any:
        return self.exported.rule.stages[self.position]

    @property
    def recorded(self) -> str:
        """The stage's results from Python."""
        return f"python$stages[[{self.position + 1}]]"

    def labels(self, categories: tuple[int, ...] | None = None) -> str:
        """Some categories, or all that reach this stage, as an R vector."""
        chosen = self.stage.categories if categories is None else categories
        return r.literal(spell(self.exported.rule.categories[category]) for category in chosen)

    def offers(self, every: bool = False) -> list[str]:
        """For each branch that may be unavailable (or for `every` one), whether it was offered."""
        available = self.exported.rule.available
        codes = []
        for branch in self.stage.branches:
            if all(category in available for category in branch):
                columns = (r.column(available[category]) for category in branch)
                codes.append(f"({' + '.join(columns)} > 0)")
            elif every:
                codes.append("TRUE")
        return codes

    def rows(self) -> str:
        offers = [] if self.stage.takes_partial_offers else self.offers()
        return "rows <- " + " & ".join([f"d$.y %in% {self.labels()}", *offers])

    def design(self) -> list[str]:
        """Code that leaves the design matrix of all rows in `x`, and any offset in `shift`."""
        spec = self.exported.spec
        right = self.exported.right_side(self.formula, groups=())
        formula = f"terms(~ {right}, keep.order = TRUE)" if spec.keeps_order else f"~ {right}"
        arguments = [formula, "d", "drop.unused.levels = TRUE"]
        if spec.available:  # A stage's variables may be missing where it is skipped.
            arguments.append("na.action = na.pass")
        before, after = self.contrasts()
        lines = [*before, r.assign("frame", "model.frame", arguments), *after, MODEL_MATRIX]
        offsets = ["model.offset(frame)"] * bool(self.formula.offsets)
        offsets += [r.column(spec.offset)] if spec.offset else []
        return lines + ([f"shift <- {' + '.join(offsets)}"] if offsets else [])

    def contrasts(
        self, part: Formula | None = None, frame: str = "frame"
    ) -> tuple[list[str], list[str]]:
        """Code that sets the contrasts of the data's factors, and of those the formula makes.

        The latter are in the model `frame` of the whole formula, or of one `part` of it.
        """
        given = self.exported.spec.contrasts or {}
        of_data = []
        of_frame = []
        expressions = {
            expression.label: expression for expression in (part or self.formula).predictors
        }
        for variable in self.exported.structure.encoding.variables:
            if variable.contrasts is None:
                continue
            coding = given.get(variable.name, "poly")
            if isinstance(coding, str):
                code = r.string("contr." + coding.removeprefix("contr."))
            else:
                columns = zip(variable.suffixes, variable.contrasts.T, strict=True)
                code = f"cbind({', '.join(f'{r.string(n)} = {r.literal(c)}' for n, c in columns)})"
            if variable.expression.code is None:
                of_data.append(f"contrasts({r.column(variable.name)}) <- {code}")
            elif expression := expressions.get(variable.label):
                name = f"deparse1(quote({self.exported.code_of(expression, self.formula)}))"
                of_frame.append(f"contrasts({frame}[[{name}]]) <- {code}")
        return of_data, of_frame

    @property
    def has_offset(self) -> bool:
        return bool(self.formula.offsets or self.exported.spec.offset)


def compact(values: Floats, default: float | None = None) -> str | None:
    """A vector as one number if it is constant, and as nothing if that is R's own default."""
    if not len(values) or (values == default).all():
        return None
    return r.literal(values if len(np.unique(values)) > 1 else values[0])


def family_code(family: Family) -> str:
    link = r.string(family.link.name)
    if isinstance(family.link, Robit):
        link = f"robit({r.literal(family.link.df)})"
    if isinstance(family.link, Robust):
        link = f"robust({r.literal(family.link.eps)})"
    if family.name == "quasi":
        return f"quasi({link}, {r.string(family.variance_name)})"
    return f"{Family.read(family.name).name}({link})"
