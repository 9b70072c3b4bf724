"""Predictions and their intervals."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse as sp

from logitree.arrays import Floats, Ints
from logitree.errors import IdentificationWarning, SpecError, warn
from logitree.inference.draws import DrawnSummary
from logitree.inference.fitted import FittedModel
from logitree.inference.paths import intervals_along_paths
from logitree.inference.spread import ByRow, Spread, Spreads
from logitree.inference.tree_sums import has_tree_sums
from logitree.inference.uncertainty import INTERVAL_COLUMNS, critical_value
from logitree.model.quadrature import moved_in_order, normal_nodes
from logitree.model.rows import NewRows
from logitree.model.rules.base import Context, Nodes, Rule
from logitree.model.structure import Rows

# In the fitted rows, cutpoints that meet may overlap by less than this.
_CROSSING = 0.01
_MOST_NODE_VALUES = 1_000_000


def predict(model: FittedModel, new: NewRows, *, average: bool) -> pd.DataFrame | pd.Series[float]:
    values = (
        _averaged(model, new)
        if average and not model.sampled
        else new.fill((len(model.rule.outputs),), model.predictions)
    )
    return model.rule.labelled(values, new.table.index)


def warn_of_crossing(model: FittedModel, new: NewRows) -> None:
    """Of rows so far from the fitted ones that nominal terms put cutpoints out of order."""
    for stage, span in zip(model.rule.stages, model.rule.spans, strict=True):
        if "cutpoint" not in stage.roles or stage.is_lone(-1):
            continue
        cutpoints = new.fill((model.rule.spans[-1].stop,), model.linear_predictors)[span][1:]
        crossed = np.asarray(np.diff(cutpoints, axis=0).min(axis=0) < -_CROSSING)
        if crossed.any():
            warn(
                f"The nominal terms make cutpoints cross in {new.table.describe_rows(crossed)}. "
                "They change places there, so no probability is negative, but the data do not "
                "support those predictions.",
                IdentificationWarning,
            )


def _averaged(model: FittedModel, new: NewRows) -> Floats:
    """Means over the normal approximation, by quadrature over each row's linear predictors."""
    rule = model.rule
    spread = Spread(model, model.uncertainty.all_factors)

    def nodes(rows: Rows) -> Iterator[Nodes]:
        eta = model.linear_predictors(rows)
        for members, covariance in zip(spread.sets, _covariances(spread, rows), strict=True):
            points, weights = normal_nodes(len(members))
            yield members, _varied(model, members, eta, _root(covariance) @ points), weights

    most = max(normal_nodes(len(members))[0].shape[1] for members in spread.sets)
    cost = max(spread.cost, most * max(4, rule.cost // 8))
    # With many predictors, even the least block of rows has too many nodes to hold at once.
    size = max(_MOST_NODE_VALUES // cost, 1)

    def averages(rows: Rows) -> Floats:
        parts = (rows.take(slice(start, start + size)) for start in range(0, len(rows.x), size))
        return np.hstack([rule.average(nodes(part), Context(part.available)) for part in parts])

    return new.fill((len(rule.outputs),), averages, cost)


def _covariances(spread: Spread, rows: Rows) -> list[Floats]:
    """Of each set of predictors, with the effects of any unknown groups."""
    covariances = spread.covariances(rows)
    for effects in spread.model.structure.context(rows, spread.model.params).unknown:
        among = effects.covariance
        for members, covariance in zip(spread.sets, covariances, strict=True):
            inside = np.isin(effects.predictors, members)
            places = np.searchsorted(members, effects.predictors[inside])
            covariance[np.ix_(places, places)] += among[np.ix_(inside, inside)]
    return covariances


def _root(covariance: Floats) -> Floats:
    """The symmetric one, by rows first. It varies smoothly, and exists even when singular."""
    values, vectors = np.linalg.eigh(covariance.transpose(2, 0, 1))
    return np.asarray(
        (vectors * np.sqrt(np.maximum(values, 0))[:, None]) @ vectors.transpose(0, 2, 1)
    )


def _varied(model: FittedModel, members: Ints, eta: Floats, noise: Floats) -> Floats:
    """Some predictors by nodes by rows, given their `noise`: rows by those predictors by nodes."""
    centre = eta[members][:, None]
    noise = noise.transpose(1, 2, 0)
    varied = centre + noise
    for run in model.structure.cutpoint_predictors:
        if (at := np.isin(members, run)).any():
            varied[at] = moved_in_order(centre[at], noise[at])
    return varied


def predict_link(model: FittedModel, new: NewRows) -> pd.DataFrame | pd.Series[float]:
    """The linear predictors that depend on the formula. An unknown group's effects are zero."""
    rule = model.rule
    names = []
    kept = []
    for stage, span in zip(rule.stages, rule.spans, strict=True):
        for place, role in enumerate(stage.roles):
            if role in ("linear", "score"):
                kept.append(span.start + place)
                names.append(stage.name or model.account.outcome)

    def linear(rows: Rows) -> Floats:
        if not model.sampled:
            return model.linear_predictors(rows)[kept]
        draws = model.by_draw.each(replace(rows, averaged=False), lambda eta, _: eta[kept])
        return np.asarray(np.median(draws, axis=1))

    values = new.fill((len(kept),), linear, len(kept) * model.sampled.total if model.sampled else 1)
    if model.spec.kind.part is None:
        return pd.Series(values[0], index=new.table.index, name=names[0])
    columns = rule.outputs[1:] if model.spec.kind.part == "category" else pd.Index(names)
    return pd.DataFrame(values.T, index=new.table.index, columns=columns)


def predict_stages(model: FittedModel, new: NewRows) -> pd.DataFrame:
    rule = model.rule
    names = model.rule.stage_columns()

    def conditional(eta: Floats, context: Context) -> Floats:
        by_stage = rule.branch_probabilities(eta, context)
        if context.available is not None:
            offers = rule.reached_offers(context.available)
            by_stage = [
                np.where(o.any(axis=0), p, np.nan) for o, p in zip(offers, by_stage, strict=True)
            ]
        return np.concatenate([p[: len(shown)] for p, shown in zip(by_stage, names, strict=True)])

    columns = [name for shown in names for name in shown]
    values = new.fill((len(columns),), lambda rows: model.expected(rows, conditional))
    return pd.DataFrame(values.T, index=new.table.index, columns=columns)


def as_categories(codes: Ints, rule: Rule) -> pd.Categorical[Any]:
    dtype = pd.CategoricalDtype(pd.Index(rule.categories), rule.ordered)
    return pd.Categorical.from_codes(codes, dtype=dtype)


def predict_class(model: FittedModel, new: NewRows) -> pd.Series[Any]:
    """A tie goes to the earlier category."""
    rule = model.rule
    if not rule.categories:
        raise SpecError("Only a fit to categories, or to a yes/no outcome, has a likeliest one.")

    def likeliest(rows: Rows) -> Floats:
        return np.asarray(rule.probabilities(model.predictions(rows)).argmax(axis=0), np.float64)

    codes = np.nan_to_num(new.fill((), likeliest, len(rule.categories)), nan=-1).astype(np.intp)
    return pd.Series(as_categories(codes, rule), index=new.table.index, name=model.account.outcome)


def predict_interval(model: FittedModel, new: NewRows, level: float) -> pd.DataFrame:
    rule = model.rule
    uncertainty = model.uncertainty
    structure = model.structure
    critical_value(level)
    if model.sampled:
        return long_table(new, INTERVAL_COLUMNS, _from_draws(model, new, level))
    if has_tree_sums(structure):
        return long_table(new, INTERVAL_COLUMNS, intervals_along_paths(model, new, level))
    spreads = Spreads(model)

    def interval(asked: Rows) -> Floats:
        # An unknown group's interval is for that group, and not for the average over groups.
        unknown = structure.context(asked, model.params).unknown if asked.groups else ()
        rows = replace(asked, averaged=False) if asked.groups else asked
        degrees = list[Floats | float]()

        def errors(slopes: list[Floats]) -> tuple[Floats, Floats]:
            among_groups: dict[str, Floats] = {}
            for effects in unknown:
                moved = np.stack([slopes[predictor] for predictor in effects.predictors])
                squares = np.einsum("pkn,pdn->dkn", moved, effects.loadings) ** 2
                stops = np.cumsum([term.root.shape[1] for term, _ in effects.parts])
                for (term, _), part in zip(effects.parts, np.split(squares, stops), strict=False):
                    name = structure.encoding.groupings[term.grouping].name
                    among_groups[name] = among_groups.get(name, 0) + part.sum(axis=0)
            summary = uncertainty.summarise(ByRow(slopes[0], slopes, rows, spreads), among_groups)
            degrees.append(summary.df)
            return summary.std_error, summary.margin(level)

        values = rule.interval(
            model.linear_predictors(rows), structure.context(rows, model.params), errors
        )
        if unknown:
            values[0] = model.predictions(asked)
        if unknown and structure.has_joint_effects:
            new_groups = np.flatnonzero(
                np.any([e.loadings.any(axis=(0, 1)) for e in unknown], axis=0)
            )
            df = np.broadcast_to(degrees[0], values[0].shape).min(axis=0)
            spread = spreads.under(uncertainty.all_factors)
            for some in np.array_split(new_groups, 1 + len(new_groups) * len(values[0]) // 200):
                values[1:, :, some] = _by_quantiles(spread, asked.take(some), df[some], level)
        values[2], values[3] = np.minimum(values[2], values[0]), np.maximum(values[3], values[0])
        return values

    cost = max(spreads.under(uncertainty.all_factors).cost, len(rule.outputs) * rule.spans[-1].stop)
    return long_table(new, INTERVAL_COLUMNS, new.fill((4, len(rule.outputs)), interval, cost))


def _from_draws(model: FittedModel, new: NewRows, level: float) -> Floats:
    """As under the approximation, only a row that names a group has the range of one group."""
    by_draw = model.by_draw

    def interval(rows: Rows) -> Floats:
        if rows.groups or not new.meets_unknown_groups:
            draws = by_draw.each(rows).swapaxes(1, 2)
        else:
            each = sp.eye_array(len(rows.x), format="csr")
            draws = by_draw.sums(rows, each, np.ones(len(rows.x)), None).swapaxes(0, 1)
        summary = DrawnSummary.of(draws, model.predictions(rows))
        return np.stack([summary.estimate, summary.std_error, *summary.limits(level)])

    outputs = len(model.rule.outputs)
    return new.fill((4, outputs), interval, outputs * by_draw.count)


def _by_quantiles(spread: Spread, rows: Rows, df: Floats, level: float) -> Floats:
    """Errors and limits for new groups, where a probability can peak as their effects vary.

    Its slope then says nothing of its range, so that is read from many equally likely groups.
    """
    model = spread.model
    eta = model.linear_predictors(rows)
    points, _ = normal_nodes(max(len(eta), 2))
    stretch = np.reshape(critical_value(level, df) / critical_value(level), (-1, 1, 1))
    varied = np.empty((len(eta), points.shape[1], eta.shape[1]))
    for members, covariance in zip(spread.sets, _covariances(spread, rows), strict=True):
        varied[members] = _varied(
            model, members, eta, stretch * _root(covariance) @ points[members]
        )
    p = model.rule.predict(varied, Context(rows.available).for_draws())
    return np.stack([p.std(axis=1), *np.quantile(p, [(1 - level) / 2, (1 + level) / 2], axis=1)])


def long_table(new: NewRows, names: Sequence[str], values: Floats) -> pd.DataFrame:
    """A line for each row and output, from an array of `names` by outputs by rows."""
    index = new.table.index.to_flat_index()
    labels = new.structure.rule.outputs
    keys = {
        "row": index.repeat(len(labels)),
        "category": pd.Categorical.from_codes(np.tile(np.arange(len(labels)), len(index)), labels),
    }
    columns = dict(zip(names, (part.T.ravel() for part in values), strict=True))
    return pd.DataFrame(keys | columns, copy=False)
