"""`fit.plot`: each method draws on `ax`, or on a new figure, and returns the axes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from logitree.errors import SpecError, suggestion
from logitree.inference.quantities import CategoriesLike
from logitree.inference.residuals import binned_residuals
from logitree.results.plots import curves, diagnostics, diagram, forest, style, trace
from logitree.results.questions import Questions
from logitree.spec.aliases import (
    ColumnLike,
    ColumnsLike,
    DataLike,
    Groups,
    ScoresLike,
    Seed,
    Variables,
)
from logitree.spec.arguments import DEFAULT_LEVEL, flag, positive_count
from logitree.spec.labels import Label, spell

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMED_GROUPS = 40


@dataclass(frozen=True)
class Plots:
    """The plots of one fit."""

    fit: Questions

    def tree(self, *, ax: Axes | None = None) -> Axes:
        """The stages, with the number of observations down each branch."""
        return diagram.tree(self.fit, ax)

    def curves(
        self,
        variable: str | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        categories: Sequence[Label] | None = None,
        level: float = DEFAULT_LEVEL,
        raw: bool = True,
        ax: Axes | None = None,
    ) -> Axes:
        """Predictions along one predictor, with bands and with the data's fractions.

        Other predictors are typical, or as `at` says. A list in `at` gives a curve for each
        value, and None one for each level or quartile. `categories` are those to draw.

        The fractions are among the rows that have any factor levels in `at`. They are adjusted
        to the curve's setting, so that under a true model they scatter around it.
        """
        return curves.curves(
            self.fit.observed(), self._variable(variable), at or {}, categories, level, raw, ax
        )

    def stacked(
        self,
        variable: str | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """The categories' probabilities along one predictor, one upon another."""
        return curves.stacked(self.fit.observed(), self._variable(variable), at or {}, ax)

    def coefficients(
        self,
        *,
        level: float = DEFAULT_LEVEL,
        standardise: bool | None = None,
        exponentiate: bool = False,
        ax: Axes | None = None,
    ) -> Axes:
        """The slopes, by stage. One that the stages share is drawn once.

        `standardise` gives a number's slope per two standard deviations, which compares with
        a dummy's. That is the default if the fit holds its rows. `exponentiate` draws ratios.
        """
        standardise = self.fit.has_rows if standardise is None else flag("standardise", standardise)
        return forest.coefficients(
            self.fit, level, standardise, flag("exponentiate", exponentiate), ax
        )

    def effects(
        self,
        variables: Variables | None = None,
        *,
        categories: CategoriesLike | None = None,
        scores: ScoresLike | None = None,
        level: float = DEFAULT_LEVEL,
        standardise: bool = True,
        ax: Axes | None = None,
    ) -> Axes:
        """Average slopes and contrasts, for each category.

        `standardise` gives slopes per two standard deviations, which compare with contrasts.
        """
        table = self.fit.effects(variables, categories=categories, scores=scores, level=level)
        what = self._averaged(categories, scores)
        return forest.effects(self.fit, table, what, level, flag("standardise", standardise), ax)

    def average(
        self,
        new: DataLike | None = None,
        *,
        by: ColumnsLike,
        weights: ColumnLike | None = None,
        categories: CategoriesLike | None = None,
        scores: ScoresLike | None = None,
        versus: Any = None,
        groups: Groups = "fitted",
        level: float = DEFAULT_LEVEL,
        sort: bool = True,
        ax: Axes | None = None,
    ) -> Axes:
        """`Fit.average` in each cell of `by`: labelled, and sorted by the first category's."""
        what = self._averaged(categories, scores)
        table = self.fit.average(
            new,
            by=by,
            weights=weights,
            categories=categories,
            scores=scores,
            versus=versus,
            groups=groups,
            level=level,
        )
        return forest.averages(table, what, versus is not None, level, flag("sort", sort), ax)

    def group_effects(
        self, group: str | None = None, term: str | None = None, *, ax: Axes | None = None
    ) -> Axes:
        """One term's effects for the groups of one factor, by default the first, in rank order."""
        table = self.fit.group_effects
        if table.empty:
            raise SpecError("This fit has no group terms.")
        for column, chosen in (("group", group), ("term", term)):
            known = table[column].unique().tolist()
            if chosen is not None and chosen not in known:
                raise SpecError(
                    f"There are no effects for the {column} {chosen!r}. {suggestion(chosen, known)}"
                )
            table = table[table[column] == (chosen or known[0])]
        label = (
            style.text(f"{table['term'].iloc[0]} by {table['group'].iloc[0]}", 50)
            + ", with 95% interval"
        )
        if table["level"].nunique() <= _MOST_NAMED_GROUPS:
            ranks = table.groupby("level")["estimate"].transform("first")
            table = table.iloc[np.argsort(ranks.to_numpy(), kind="stable")]
            return style.intervals(table, table["level"].tolist(), "stage", label, ax)
        ax = style.axes(ax)
        ax.axhline(0, color=style.GREY, linewidth=0.8)
        for k, (stage, ranked) in enumerate(
            table.sort_values("estimate").groupby("stage", sort=False)
        ):
            x = np.linspace(0, 100, len(ranked))
            ax.fill_between(
                x,
                ranked["conf_low"],
                ranked["conf_high"],
                color=style.colour(k),
                alpha=0.15,
                linewidth=0,
            )
            ax.plot(x, ranked["estimate"], label=style.text(stage), **style.line(k))
        ax.set(xlabel="Percentile among groups", ylabel=label)
        if table["stage"].nunique() > 1:
            style.legend(ax, "stage")
        return ax

    def trace(self, parameter: str | None = None, *, ax: Axes | None = None) -> Axes:
        """A sampled fit's chains, for a parameter as `diagnostics` names it, or for a term.

        Of a term's coefficients, or by default of all of them and the scales, it shows the one
        whose R-hat is highest.
        """
        return trace.trace(self.fit, parameter, ax)

    def calibration(self, *, seed: Seed = 0, ax: Axes | None = None) -> Axes:
        """Observed against predicted fractions, with the range that the model allows."""
        return diagnostics.calibration(
            self.fit.check(seed=seed).calibration, self.fit.account.outcome, ax
        )

    def binned_residuals(
        self, by: str | None = None, *, bins: int | None = None, ax: Axes | None = None
    ) -> Axes:
        """Average residuals in bins of the prediction, or of the column `by`.

        Under a true model, about 95% of them fall within the lines.
        """
        count = None if bins is None else positive_count("bins", bins)
        table = binned_residuals(self.fit.observed(), by, count)
        return diagnostics.binned_residuals(table, by, self.fit.account.outcome, ax)

    def decomposition(
        self,
        variable: str,
        *,
        scores: ScoresLike | None = None,
        at: DataLike | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Each stage as a rectangle, as wide as its weight and as high as its slope."""
        table = self.fit.decompose(variable, scores=scores, at=at)
        if table["row"].nunique() > 1:
            raise SpecError("at= takes one value for each column. Draw one plot for each setting.")
        return diagram.decomposition(table, variable, ax)

    def prior_posterior(
        self, new: DataLike | None = None, *, level: float = DEFAULT_LEVEL, ax: Axes | None = None
    ) -> Axes:
        """The prior alone, the data alone and both; by default for a typical row."""
        table = self.fit.prior_influence(self.fit.grid() if new is None else new, level)
        several = table["row"].nunique() > 1
        rows = [
            spell(c) + f" (row {r})" * several
            for r, c in zip(table["row"], table["category"], strict=True)
        ]
        return style.intervals(
            table, rows, "source", f"Prediction, with {level:.0%} interval", ax, reference=None
        )

    def _averaged(self, categories: Any, scores: Any) -> str:
        """What an axis of averages measures."""
        if scores is None:
            return "probability" if self.fit.rule.gives_probabilities else self.fit.account.outcome
        if categories is not None:
            raise SpecError("Probabilities and scores cannot share an axis. Plot each by itself.")
        return "score"

    def _variable(self, given: str | None) -> str:
        columns = self.fit.structure.estimated_columns
        if not columns:
            raise SpecError("The model has no predictors to plot along.")
        return columns[0] if given is None else given
