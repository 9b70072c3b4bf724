"""Whether one fit is a special case of another, and by which restrictions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np
from scipy.linalg import null_space

from logitree.arrays import Floats, Ints
from logitree.data.grouping import group_labels
from logitree.data.matrix import Matrix
from logitree.errors import SpecError
from logitree.inference.fitted import FittedModel
from logitree.inference.observed import Observed
from logitree.model.stages.base import Stage

_ROUNDING = 1e-7


@dataclass(frozen=True)
class Nesting:
    """The `small` model is the `large` with `restrictions` @ coefficients = `values`.

    If their `groups_differ`, it also sets so many `variances` of group effects to zero.
    """

    small: FittedModel
    large: FittedModel
    restrictions: Floats
    values: Floats
    groups_differ: bool
    variances: int


def nesting_of(one: Observed, other: Observed) -> Nesting:
    _require_same_observations(one, other)
    shapes = [
        (list(map(_form, o.model.rule.with_dispersion(1.0).stages)), list(o.model.rule.outputs))
        for o in (one, other)
    ]
    pairs = sorted([(one, other), (other, one)], key=lambda pair: pair[0].model.account.parameters)
    for small, large in pairs if shapes[0] == shapes[1] else ():
        if nesting := _nested_in(small, large):
            return nesting
    raise SpecError(
        "Neither fit is nested in the other: they need one tree, link and family, and the larger "
        "must be able to reproduce every term, offset and group term of the smaller. lt.compare "
        "compares any fits to categories."
    )


def _form(stage: Stage) -> dict[str, object]:
    """What two stages must have in common for one to be nested in the other."""
    return {
        field.name: getattr(stage, field.name) for field in fields(stage) if field.name != "nominal"
    }


def _require_same_observations(one: Observed, other: Observed) -> None:
    def facts(observed: Observed) -> list[Floats | Ints | None]:
        rows = observed.new.complete
        available = observed.new.available
        spec = observed.model.spec
        table = observed.new.table
        return [
            observed.response.outcomes(rows),
            observed.frequencies[rows],
            None if available is None else available[:, rows].astype(np.intp),
            None if observed.factors is None else observed.factors[rows],
            *(
                _partition(group_labels(table, name).values[rows]) if name else None
                for name in (spec.cluster, spec.strata)
            ),
            table.column(spec.fpc).values[rows] if spec.fpc else None,
        ]

    same = [
        a is b
        or (a is not None and b is not None and a.shape == b.shape and np.allclose(a, b, 1e-12, 0))
        for a, b in zip(facts(one), facts(other), strict=True)
    ]
    if not all(same[:2]):
        raise SpecError(
            f"The fits are to different rows or outcomes ({one.model.account.nobs:,.10g} and "
            f"{other.model.account.nobs:,.10g} observations), so neither is nested in the other. "
            "Drop rows with missing values first, and fit both again."
        )
    if not all(same) or one.model.spec.replicates != other.model.spec.replicates:
        raise SpecError(
            "Neither fit is nested in the other: their choice sets, sampling weights or clusters "
            "differ, or the rest of their survey designs. Give both the same."
        )


def _partition(codes: Ints) -> Ints:
    """Codes that are the same for any labelling of the same groups."""
    _, firsts, places = np.unique(codes, return_index=True, return_inverse=True)
    return np.asarray(firsts[places])


def _nested_in(small: Observed, large: Observed) -> Nesting | None:
    x_small, x_large = (o.new.encode(o.new.complete).x for o in (small, large))
    groups = _added_groups(small, large, x_small, x_large)
    embedding = _embedding(small.model, large.model, x_small, x_large)
    if groups is None or embedding is None:
        return None
    # In standard errors, so that the columns' units do not decide what counts as zero.
    errors = np.maximum(large.model.standard_errors, 1e-300)[:, None]
    reach = embedding[:, :-1] @ _free_directions(small.model) / errors
    shift = embedding[:, -1:] / errors
    directions = np.hstack([reach, shift])
    directions /= np.maximum(np.linalg.norm(directions, axis=0), 1e-300)
    imposed = null_space((_free_directions(large.model) / errors * errors.min()).T)
    if imposed.size and np.abs(imposed.T @ directions).max() > _ROUNDING:
        return None
    restrictions = (
        null_space(directions[:, :-1].T, _ROUNDING).T if reach.size else np.eye(len(errors))
    )
    values = (restrictions @ shift)[:, 0]
    return Nesting(small.model, large.model, restrictions / errors.T, values, *groups)


def _free_directions(model: FittedModel) -> Floats:
    """Coefficients by the free parameters that complete pooling leaves."""
    columns = model.structure.coefficient_columns
    pooling = model.account.pooling
    is_shared = np.isin(columns, () if pooling is None else pooling.columns)
    owners = np.where(is_shared, -1 - columns, np.arange(len(columns)))
    return np.asarray(owners[:, None] == np.unique(owners), np.float64)


def _embedding(
    small: FittedModel, large: FittedModel, x_small: Matrix, x_large: Matrix
) -> Floats | None:
    """The large model's coefficients, as a matrix times the small one's followed by a one."""
    embedding = np.zeros((len(large.structure.labels), len(small.structure.labels) + 1))
    for stage, span in zip(large.rule.stages, large.rule.spans, strict=True):
        runs = small.structure.predictors[span], large.structure.predictors[span]
        leftover = None
        for role, ours, theirs in zip(stage.roles, *runs, strict=True):
            offset = x_small.columns(ours.offsets).to_array().sum(axis=1) - x_large.columns(
                theirs.offsets
            ).to_array().sum(axis=1)
            wanted = np.column_stack([x_small.columns(ours.columns).to_array(), offset])
            # What the cutpoints' own columns can give of a score comes off each of them.
            columns = (
                np.append(theirs.columns, runs[1][1].columns) if role == "score" else theirs.columns
            )
            if (weights := _combinations(x_large.columns(columns).to_array(), wanted)) is None:
                return None
            places = np.append(ours.params, -1)
            embedding[np.ix_(theirs.params, places)] = weights[: len(theirs.params)]
            if role == "score":
                leftover = places, weights[len(theirs.params) :]
            elif role == "cutpoint" and leftover is not None:
                embedding[np.ix_(theirs.params, leftover[0])] -= leftover[1]
    held, wider = (model.spec.inclusive or 0 for model in (small, large))
    if wider == "estimate":
        embedding[-1, -1 - (held == wider)] = 1 if held == wider else held
    return embedding if wider in ("estimate", held) else None


def _combinations(available: Floats, wanted: Floats) -> Floats | None:
    """Weights on the `available` columns that give each of the `wanted`, if there are any."""
    weights = np.zeros((available.shape[1], wanted.shape[1]))
    places = {column.tobytes(): place for place, column in enumerate(available.T)}
    found = np.array([places.get(column.tobytes(), -1) for column in wanted.T])
    weights[found[found >= 0], found >= 0] = 1
    if len(rest := np.flatnonzero((found < 0) & wanted.any(axis=0))):
        sizes = np.maximum(np.linalg.norm(available, axis=0), 1e-300)
        wanted = wanted[:, rest]
        solved = np.linalg.lstsq(available / sizes, wanted, rcond=1e-13)[0]
        left = np.linalg.norm(wanted - available / sizes @ solved, axis=0)
        if (
            left
            > _ROUNDING * wanted.std(axis=0) * np.sqrt(len(wanted))
            + 1e-12 * np.linalg.norm(wanted, axis=0)
        ).any():
            return None
        weights[:, rest] = solved / sizes[:, None]
    return weights


def _added_groups(
    small: Observed, large: Observed, x_small: Matrix, x_large: Matrix
) -> tuple[bool, int] | None:
    """Whether the group terms differ, and by how many variances; None if they are not nested."""

    def covariances(
        observed: Observed, x: Matrix
    ) -> Iterator[tuple[bytes, str, dict[int, Floats]]]:
        """For each block of correlated effects: its groups, kind, and columns by predictor."""
        for term in observed.model.structure.groups:
            groups = _partition(observed.new.groups[term.grouping][observed.new.complete]).tobytes()
            for block in np.unique(term.blocks):
                own = term.blocks == block
                columns = {
                    p: x.columns(term.columns[own & (term.predictors == p)]).to_array()
                    for p in np.unique(term.predictors[own]).tolist()
                }
                yield groups, term.across if len(columns) > 1 else "", columns

    def holds(large: dict[int, Floats], small: dict[int, Floats]) -> bool:
        return all(p in large and _combinations(large[p], z) is not None for p, z in small.items())

    def variances(blocks: list[tuple[bytes, str, dict[int, Floats]]]) -> int:
        widths = ((kind, [z.shape[1] for z in columns.values()]) for _, kind, columns in blocks)
        return sum(each[0] if kind == "shared" else sum(each) for kind, each in widths)

    ours = list(covariances(small, x_small))
    theirs = list(covariances(large, x_large))
    for groups, kind, columns in ours:
        if not any(
            groups == other and (wider != "shared" or kind == "shared") and holds(more, columns)
            for other, wider, more in theirs
        ):
            return None
    added = variances(theirs) - variances(ours)
    return bool(added) or len(ours) != len(theirs), added
