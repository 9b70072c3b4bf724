"""`fit.plot`: each method draws on `ax`, or on a new figure, and returns the axes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from logitree.errors import SpecError, suggestion
from logitree.inference.hypotheses import term_of_coefficients
from logitree.inference.predictors import estimated_columns
from logitree.model.rules import MeanRule
from logitree.results.plots import curves, diagram, style
from logitree.spec.labels import spell

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from logitree.results.fit import Fit

_MOST_NAMED_GROUPS = 40


@dataclass(frozen=True)
class Plots:
    fit: Fit

    def tree(self, *, ax: Axes | None = None) -> Axes:
        """The stages, with the number of observations down each branch."""
        return diagram.tree(self.fit.record, self.fit.account, ax)

    def curves(
        self,
        variable: str | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
        raw: bool = True,
        ax: Axes | None = None,
    ) -> Axes:
        """Predictions along one predictor, with bands and with raw fractions.

        Other predictors are typical, or as `at` says. The fractions are among the
        rows that have those factor levels or, if these are few, just the levels in `at`.
        """
        fit = self.fit
        return curves.curves(
            fit.observed(), fit.account.outcome, self._variable(variable), at or {}, level, raw, ax
        )

    def stacked(
        self,
        variable: str | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """The categories' probabilities along one predictor, one upon another."""
        return curves.stacked(
            self.fit.observed(), self.fit.account.outcome, self._variable(variable), at or {}, ax
        )

    def coefficients(self, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
        """The slopes, by stage."""
        table, slopes = self.fit.tidy(level), term_of_coefficients(self.fit.record) > 0
        table = table[slopes] if slopes.any() else table
        series = next((name for name in ("stage", "category") if name in table), None)
        return style.intervals(
            table, table["term"].tolist(), series, f"Coefficient, with {level:.0%} interval", ax
        )

    def effects(
        self, variables: Any = None, *, level: float = 0.95, ax: Axes | None = None
    ) -> Axes:
        """Average slopes and contrasts, for each category."""
        table = self.fit.effects(variables, level=level)
        what = "the mean" if isinstance(self.fit.record.rule, MeanRule) else "probability"
        rows = (table["term"] + ": " + table["contrast"]).tolist()
        return style.intervals(
            table, rows, "category", f"Average difference in {what}, with {level:.0%} interval", ax
        )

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
        for k, (stage, own) in enumerate(
            table.sort_values("estimate").groupby("stage", sort=False)
        ):
            x = np.linspace(0, 100, len(own))
            ax.fill_between(
                x, own["conf_low"], own["conf_high"], color=style.colour(k), alpha=0.15, linewidth=0
            )
            ax.plot(x, own["estimate"], label=style.text(stage), **style.line(k))
        ax.set(xlabel="Percentile among groups", ylabel=label)
        style.legend(ax, "stage")
        return ax

    def calibration(self, *, seed: Any = 0, ax: Axes | None = None) -> Axes:
        """Observed against predicted fractions, with the range that the model allows."""
        return curves.calibration(
            self.fit.check(seed=seed).calibration, self.fit.account.outcome, ax
        )

    def decomposition(
        self, variable: str, *, scores: Any = None, at: Any = None, ax: Axes | None = None
    ) -> Axes:
        """Each stage as a rectangle, as wide as its weight and as high as its slope."""
        table = self.fit.decompose(variable, scores=scores, at=at)
        if table["row"].nunique() > 1:
            raise SpecError("at= takes one value for each column. Draw one plot for each setting.")
        weights = table["at_risk"] * table["variance"] * table["gain"]
        widths, heights, ax = weights.abs(), table["slope"] * np.sign(weights), style.axes(ax)
        for k, (stage, part) in enumerate(zip(table["stage"], table["contribution"], strict=True)):
            label = f"{style.text(stage)}\n{part:+.3g}"
            ax.bar(
                widths.iloc[:k].sum(),
                heights.iloc[k],
                widths.iloc[k],
                align="edge",
                color=style.colour(k),
                edgecolor="white",
                label=label,
            )
        ax.axhline(0, color=style.GREY, linewidth=0.8)
        ax.set(
            xlabel="Weight: share at risk x variance x gain",
            ylabel=f"Slope of {style.text(variable)},\ntowards the higher score",
        )
        style.legend(ax, f"Total {table['contribution'].sum():+.3g}")
        return ax

    def prior_posterior(
        self, new: Any = None, *, level: float = 0.95, ax: Axes | None = None
    ) -> Axes:
        """The prior alone, the data alone and both; by default for a typical row."""
        table = self.fit.prior_influence(self.fit.grid() if new is None else new, level)
        several = table["row"].nunique() > 1
        rows = [
            spell(c) + f" (row {r})" * several
            for r, c in zip(table["row"], table["category"], strict=True)
        ]
        return style.intervals(
            table, rows, "source", f"Prediction, with {level:.0%} interval", ax, zero=False
        )

    def _variable(self, given: str | None) -> str:
        columns = estimated_columns(self.fit.record)
        if not columns:
            raise SpecError("The model has no predictors to plot along.")
        return columns[0] if given is None else given
