"""What a table of models says: its columns, numbers, facts about each fit, and notes."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from logitree.data.encoding import INTERCEPT
from logitree.document import format_count, visible
from logitree.errors import SpecError, listing, suggestion
from logitree.inference.coefficients import (
    OPPOSITE_SIGNS,
    cutpoints,
    has_nominal_terms,
    ratio_names,
    shared_slopes,
    tidy,
)
from logitree.inference.fitted import FittedModel
from logitree.inference.groups import scales
from logitree.inference.uncertainty import INTERVAL_COLUMNS
from logitree.results.tables.sheet import Line, Sheet
from logitree.spec.labels import spell

_STARS = (0.05, 0.01, 0.001)
_MOST_DECIMALS = 8
_FACTS = (
    "Observations",
    "Groups",
    "Clusters",
    "Design",
    "Imputations",
    "Log-likelihood",
    "AIC",
    "BIC",
)
# A model's name and a stage's.
Column = tuple[str, str]


@dataclass(frozen=True)
class Request:
    """The arguments of `lt.table`, once checked. `exponentiated` holds models' names."""

    fits: dict[str, FittedModel]
    exponentiated: frozenset[str]
    below: str
    level: float
    terms: Mapping[str, str] | None
    digits: int
    stars: bool
    caption: str | None


def estimates(request: Request) -> pd.DataFrame:
    """A row for each coefficient to show, under its own name, in the order of the table's lines.

    `repeat` tells apart coefficients that R's rules give the same name.
    """
    parts = []
    for name, fit in request.fits.items():
        table = tidy(fit, request.level, name in request.exponentiated)
        part = fit.spec.kind.part
        parts.append(
            table.assign(
                model=name,
                stage=table[part].map(spell) if part else "",
                is_cutpoint=np.isin(np.arange(len(table)), cutpoints(fit)),
            )
        )
    table = pd.concat(parts, ignore_index=True)
    places = table["is_cutpoint"].astype(int) - (table["term"] == INTERCEPT)
    order = list(table["term"][places.sort_values(kind="stable").index].unique())
    if request.terms is not None:
        for term in request.terms:
            if term not in order:
                raise SpecError(f"No model has a coefficient {term!r}. {suggestion(term, order)}")
        order = list(request.terms)
    table["repeat"] = table.groupby(["model", "stage", "term"]).cumcount()
    table["line"] = pd.Index(order).get_indexer(pd.Index(table["term"]))
    kept = ["model", "stage", "term", *INTERVAL_COLUMNS, "p_value", "line", "repeat"]
    return table.loc[table["line"] >= 0, kept].reset_index(drop=True)


def sheet(request: Request, table: pd.DataFrame) -> Sheet:
    columns = [(name, stage) for name, fit in request.fits.items() for stage in _stages(fit)]
    sections = (
        _coefficient_lines(request, table, columns),
        _scale_lines(request, columns),
        _fact_lines(request, columns),
    )
    return Sheet(
        tuple(visible(name) for name, _ in columns),
        tuple(visible(stage) for _, stage in columns),
        tuple(filter(None, map(tuple, sections))),
        tuple(map(visible, _notes(request, table))),
        request.caption and visible(request.caption),
    )


def _stages(fit: FittedModel) -> list[str]:
    part = fit.spec.kind.part
    if part == "category":
        return [spell(category) for category in fit.rule.categories[1:]]
    return [stage.name for stage in fit.rule.stages] if part else [""]


def _line(
    label: str, cells: Mapping[Column, str], columns: Sequence[Column], *, continues: bool = False
) -> Line:
    return Line(visible(label), tuple(cells.get(column, "") for column in columns), continues)


def _coefficient_lines(
    request: Request, table: pd.DataFrame, columns: Sequence[Column]
) -> Iterator[Line]:
    for _, rows in table.groupby(["line", "repeat"]):
        term = rows["term"].iloc[0]
        cells = {_column(r, columns): _cells(request, r) for r in rows.to_dict("records")}
        label = term if request.terms is None else request.terms[term]
        yield _line(label, {column: pair[0] for column, pair in cells.items()}, columns)
        if request.below != "none":
            beneath = {column: pair[1] for column, pair in cells.items()}
            yield _line("", beneath, columns, continues=True)


def _column(row: Mapping[Any, Any], columns: Sequence[Column]) -> Column:
    """A coefficient of a whole model goes in its first column."""
    if (row["model"], row["stage"]) in columns:
        return row["model"], row["stage"]
    return next(column for column in columns if column[0] == row["model"])


def _cells(request: Request, row: Mapping[Any, Any]) -> tuple[str, str]:
    """An estimate, and what goes beneath it."""
    decimals = _decimals(row["std_error"], request.digits)
    is_ratio = row["model"] in request.exponentiated

    def written(name: str) -> str:
        # A ratio is never zero, however small it is.
        return _number(row[name], _decimals(row[name], decimals) if is_ratio else decimals)

    stars = "*" * sum(row["p_value"] < bound for bound in _STARS) if request.stars else ""
    if request.below == "interval":
        return written("estimate") + stars, f"[{written('conf_low')}, {written('conf_high')}]"
    return written("estimate") + stars, f"({written('std_error')})"


def _decimals(value: float, least: int) -> int:
    """`least` or, if the value would then be rounded to zero, enough for two of its digits."""
    if 0 < abs(value) <= 0.5 * 10.0**-least:
        return 1 - math.floor(math.log10(abs(value)))
    return least


def _number(value: float, decimals: int) -> str:
    if abs(value) >= 1e7 or (decimals > _MOST_DECIMALS and abs(value) < 1e-4):
        digits = 2 if abs(value) >= 1e7 or not value else decimals + math.log10(abs(value))
        return f"{value:.{min(max(math.floor(digits), 1), 15)}e}"
    return f"{value:z.{decimals}f}"


def _scale_lines(request: Request, columns: Sequence[Column]) -> Iterator[Line]:
    """Standard deviations and correlations of group effects, and any dispersion."""
    lines: dict[str, dict[Column, float]] = defaultdict(dict)
    for name, fit in request.fits.items():
        stages = _stages(fit)
        groupings = [grouping.name for grouping in fit.structure.encoding.groupings]
        for row in scales(fit).to_dict("records"):
            if row["group"] not in groupings:
                continue
            term = row["term"]
            label = f"{term if term.startswith('cor(') else f'SD of {term}'} by {row['group']}"
            if row["stage"] in stages or len(stages) == 1:
                lines[label][name, row["stage"] if len(stages) > 1 else stages[0]] = row["estimate"]
            elif row["stage"] == "all":
                lines[f"{label}, shared"] |= {(name, stage): row["estimate"] for stage in stages}
            else:
                lines[f"{label} ({row['stage']})"][name, stages[0]] = row["estimate"]
        family = fit.rule.stages[0].family
        if family is not None and family.has_dispersion:
            if family.variance_name == "constant":
                lines["Residual SD"][name, ""] = math.sqrt(fit.rule.dispersion)
            else:
                lines["Dispersion"][name, ""] = fit.rule.dispersion
    for label, values in lines.items():
        cells = {c: _number(v, _decimals(v, request.digits)) for c, v in values.items()}
        yield _line(label, cells, columns)


def _fact_lines(request: Request, columns: Sequence[Column]) -> Iterator[Line]:
    """A fact about a whole model goes in its first column."""
    lines: dict[str, dict[Column, str]] = defaultdict(dict)
    for name, fit in request.fits.items():
        stages = _stages(fit)
        lines["Observations"][name, stages[0]] = format_count(fit.account.nobs)
        if fit.spec.kind.part == "stage" and len(stages) > 1:
            label = "Observations in stage" + " (weighted)" * bool(fit.spec.sampling_weights)
            for stage, fitted in zip(stages, fit.account.stages, strict=True):
                lines[label][name, stage] = format_count(sum(fitted.counts))
        for label, text in _facts(fit):
            lines[label][name, stages[0]] = text

    def rank(label: str) -> int:
        return next(place for place, start in enumerate(_FACTS) if label.startswith(start))

    return (_line(label, lines[label], columns) for label in sorted(lines, key=rank))


def _facts(fit: FittedModel) -> Iterator[tuple[str, str]]:
    account = fit.account
    for grouping in fit.structure.encoding.groupings:
        yield f"Groups of {grouping.name}", f"{len(grouping):,}"
    if fit.spec.cluster and fit.uncertainty.clusters:
        yield "Clusters", f"{fit.uncertainty.clusters:,}"
    if fit.uncertainty.design_df is not None:
        yield "Design degrees of freedom", format_count(fit.uncertainty.design_df)
    if fit.uncertainty.imputations > 1:
        yield "Imputations", f"{fit.uncertainty.imputations:,}"
    # A survey's weighted sum is no likelihood, and would invite comparisons that do not hold.
    if math.isnan(account.loglik) or fit.spec.has_survey_design or fit.sampled:
        return
    yield "Log-likelihood" + " (REML)" * bool(fit.spec.reml), f"{account.loglik:,.1f}"
    if not fit.spec.kind.is_reduction:
        yield "AIC", f"{account.aic:,.1f}"
        yield "BIC", f"{account.bic:,.1f}"


def _notes(request: Request, table: pd.DataFrame) -> Iterator[str]:
    """A remark that holds for only some of the models names them."""
    holders: dict[str, list[str]] = defaultdict(list)
    for name, fit in request.fits.items():
        for remark in _remarks(request, name, fit, set(table["term"])):
            holders[remark].append(name)
    for remark, names in holders.items():
        some = "" if len(names) == len(request.fits) else f" ({', '.join(names)})"
        yield f"{remark}{some}."
    if request.below == "interval":
        yield f"Brackets hold {100 * request.level:g}% intervals."
    elif request.below == "std_error":
        yield "Parentheses hold standard errors."
    if request.stars:
        marks = (f"{'*' * count}p<{bound}" for count, bound in enumerate(_STARS, 1))
        is_sampled = any(fit.sampled for fit in request.fits.values())
        yield "Wald tests: " * (not is_sampled) + f"{', '.join(marks)}."


def _remarks(request: Request, name: str, fit: FittedModel, shown: set[str]) -> Iterator[str]:
    if name in request.exponentiated:
        yield f"Slopes are {' and '.join(ratio_names(fit))}"
        if fit.rule.couples_stages:
            yield "Ratios hold the branches' inclusive values fixed"
        if fit.spec.baseline_slope:
            yield "The slope on a baseline is not exponentiated"
    if has_nominal_terms(fit):
        yield OPPOSITE_SIGNS
    if fit.spec.kind.part == "category":
        yield f"Each category is against {spell(fit.rule.categories[0])}"
    labels = zip(fit.structure.labels, shared_slopes(fit), strict=True)
    shared = dict.fromkeys(term for (_, term), is_shared in labels if is_shared and term in shown)
    if shared:
        renamed = (term if request.terms is None else request.terms[term] for term in shared)
        yield f"The stages share one slope for {', '.join(renamed)}"
    if fit.spec.has_survey_design:
        yield "Errors allow for the survey's design"
    if fit.sampled:
        yield "Estimates and errors are posterior medians and standard deviations"
        if request.stars:
            yield "Each p is twice the posterior probability of the other sign"
    if fit.spec.baseline_slope and request.stars:
        yield "The slope on a baseline is tested against 1"


def named(fits: Any) -> dict[str, FittedModel]:
    """Fits by name, from a dict, a list or a lone fit."""
    if isinstance(fits, FittedModel):
        pairs = [(fits.account.outcome, fits)]
    elif isinstance(fits, Mapping):
        pairs = [(spell(name), fit) for name, fit in fits.items()]
    elif isinstance(fits, list | tuple):
        pairs = [(f"({number})", fit) for number, fit in enumerate(fits, 1)]
    else:
        raise SpecError(f"Give the fits as {{name: fit}}; got {type(fits).__name__}.")
    if not pairs:
        raise SpecError("There are no fits to show. Give at least one, as {name: fit}.")
    for name, fit in pairs:
        if not isinstance(fit, FittedModel):
            raise SpecError(f"{name!r} must be a fit of logitree's; got {type(fit).__name__}.")
    counts = Counter(visible(name) for name, _ in pairs)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise SpecError(f"Several fits are called {listing(repeated)}. Give each its own name.")
    return dict(pairs)
