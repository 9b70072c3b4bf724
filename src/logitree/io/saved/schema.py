"""The saved file's schema: which keys hold which parts of a fit. docs/file-format.md describes it.

The keys here are the format. The attributes beside them can be renamed freely.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from logitree.data.encoding import Encoding, Term, Variable
from logitree.data.grouping import Grouping
from logitree.data.table import Snapshot
from logitree.data.variables import Input
from logitree.formula.terms import Expression
from logitree.inference.compact import CompactMatrix, CrossedMatrix
from logitree.inference.draws import Draws
from logitree.inference.estimand import CovarianceFactor
from logitree.inference.fitted import FittedModel
from logitree.inference.pooled_covariance import PooledMatrix
from logitree.inference.scale_doubt import ScaleDoubt
from logitree.inference.uncertainty import EstimatedVariance, RubinsRules, Uncertainty
from logitree.model.account import (
    Account,
    BeliefAccount,
    PoolingAccount,
    PoolingScale,
    StageAccount,
)
from logitree.model.group_terms import GroupTerm
from logitree.model.priors import CoefPrior
from logitree.model.problem import PseudoRows
from logitree.model.rules import RULE_TYPES
from logitree.model.stages import STAGE_TYPES
from logitree.model.structure import Predictor, Structure
from logitree.spec.spec import Spec


@dataclass(frozen=True)
class _Part:
    """How one part of a fit becomes plain values, and how it is read back."""

    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


_AS_IS = _Part(lambda value: value, lambda value: value)


def _each(part: _Part = _AS_IS) -> _Part:
    return _Part(
        lambda items: list(map(part.write, items)), lambda items: tuple(map(part.read, items))
    )


def _by_name(part: _Part) -> _Part:
    return _Part(
        lambda items: {name: part.write(item) for name, item in items.items()},
        lambda items: {name: part.read(item) for name, item in items.items()},
    )


def _object(
    make: Callable[..., Any], plain: str = "", **keys: _Part | str | tuple[str, _Part]
) -> _Part:
    """An object, or null.

    The `plain` keys hold the attributes of those names as they are. Each other key gives its
    attribute's part, or its name if that differs, or both.
    """
    layout = {key: (key, _AS_IS) for key in plain.split()}
    for key, given in keys.items():
        layout[key] = (
            (key, given)
            if isinstance(given, _Part)
            else (given, _AS_IS)
            if isinstance(given, str)
            else given
        )

    def write(value: Any) -> Any:
        return value and {
            key: part.write(getattr(value, name)) for key, (name, part) in layout.items()
        }

    def read(content: Any) -> Any:
        return content and make(
            **{name: part.read(content[key]) for key, (name, part) in layout.items()}
        )

    return _Part(write, read)


def _one_of(types: Sequence[Any], **parts: _Part) -> _Part:
    """An object with a "kind", whose other keys are the settings of that kind."""

    def write(value: Any) -> dict[str, Any]:
        settings = {
            f.name: parts.get(f.name, _AS_IS).write(getattr(value, f.name)) for f in fields(value)
        }
        return {"kind": value.kind, **settings}

    def read(content: Mapping[str, Any]) -> Any:
        settings = {
            key: parts.get(key, _AS_IS).read(item) for key, item in content.items() if key != "kind"
        }
        return {each.kind: each for each in types}[content["kind"]](**settings)

    return _Part(write, read)


_LIST = _each()
_LISTS = _each(_each())
_SPEC = _object(
    lambda options, **rest: Spec(**rest, **options),
    "formula explicit_formula options",
    function="model",
    stated=_LIST,
)
_DESIGN = _object(
    Encoding,
    variables=_each(
        _object(
            Variable,
            "contrasts",
            expression=_object(Expression, "label code", columns=("inputs", _LIST)),
            levels=_LIST,
            suffixes=_LIST,
        )
    ),
    terms=_each(_object(Term, "label", variables=_LIST, every_level=_LIST)),
    inputs=_each(_object(Input, "name kind ordered", levels=_LIST)),
    groupings=_each(_object(Grouping, columns=_LIST, keys=_LISTS)),
)
_STAGE = _one_of(STAGE_TYPES, branches=_LISTS)
_STRUCTURE = _object(
    Structure,
    design=("encoding", _DESIGN),
    rule=_one_of(
        RULE_TYPES, stages=_each(_STAGE), categories=_LIST, trees=_LISTS, weights=_LIST, sizes=_LIST
    ),
    predictors=_each(_object(Predictor, "columns offsets", parameters="params")),
    coefficients=("labels", _LISTS),
    group_terms=(
        "groups",
        _each(_object(GroupTerm, "grouping across predictors columns blocks root effects slots")),
    ),
)
_COMPACT = _one_of(
    (CrossedMatrix, PooledMatrix), doubts=_each(_object(ScaleDoubt, "at values extra weights"))
)
_MATRIX = _Part(
    lambda source: _COMPACT.write(source) if isinstance(source, CompactMatrix) else source,
    lambda content: _COMPACT.read(content) if isinstance(content, dict) else content,
)
_FACTOR = _object(CovarianceFactor, matrix=("source", _MATRIX), parameters="params")
_NORMAL: dict[str, Any] = {
    "factors": _each(_FACTOR),
    "for_joint_tests": _each(_FACTOR),
    "estimated_variances": _by_name(_object(EstimatedVariance, "df", factors=_each(_FACTOR))),
}
_UNCERTAINTY = _object(Uncertainty, "df clusters design_df", **_NORMAL)
_POOLED_UNCERTAINTY = _object(
    RubinsRules, "df clusters design_df", imputations="count", between=_FACTOR, **_NORMAL
)
_DRAWS = _object(Draws, "chains divergences", draws="values", others=_LIST, imputations="count")
_PRIOR = _object(CoefPrior, "mean scale df at_means bin_counts centres")
_STAGE_ACCOUNT = _object(
    StageAccount,
    "name engine method scaled centres restarted weight_boost nodes crossing_gain",
    log_likelihood="loglik",
    controlled_steps="controlled",
    counts=_LIST,
    prior=_PRIOR,
    stated_prior=_PRIOR,
    notes=_LIST,
    remarks=_LIST,
    without_nodes=_LIST,
    belief_rows=("pseudo", _object(PseudoRows, "x y weights offset")),
)
_ACCOUNT = _object(
    Account,
    "call outcome parameters missing_rows weightless_rows versions stage_formulas joint reading",
    observations="nobs",
    log_likelihood="loglik",
    columns=_LIST,
    stages=_each(_STAGE_ACCOUNT),
    pooling=_object(
        PoolingAccount,
        "columns spread scale",
        shared=_PRIOR,
        scales=_each(_object(PoolingScale, "group term estimate error")),
    ),
    beliefs=_each(
        _object(BeliefAccount, "at category probability spread fitted without_beliefs p_value")
    ),
)


def write(model: FittedModel) -> dict[str, Any]:
    uncertainty = _POOLED_UNCERTAINTY if model.uncertainty.imputations > 1 else _UNCERTAINTY
    return {
        "spec": _SPEC.write(model.spec),
        "structure": _STRUCTURE.write(model.structure),
        "estimates": model.params,
        "uncertainty": (_DRAWS if model.sampled else uncertainty).write(model.uncertainty),
        "account": _ACCOUNT.write(model.account),
    }


def read(content: Mapping[str, Any], training: Snapshot | str) -> FittedModel:
    saved = content["uncertainty"]
    uncertainty = _POOLED_UNCERTAINTY if "imputations" in saved else _UNCERTAINTY
    model = FittedModel(
        spec=_SPEC.read(content["spec"]),
        structure=_STRUCTURE.read(content["structure"]),
        params=content["estimates"],
        uncertainty=(_DRAWS if "draws" in saved else uncertainty).read(saved),
        account=_ACCOUNT.read(content["account"]),
        training=training,
    )
    if model.params.shape != (model.structure.size,):
        raise ValueError("its estimates do not match its structure")
    if (draws := model.sampled) and (
        draws.params.shape != (model.structure.size, draws.total)
        or draws.total % (draws.count * draws.chains)
    ):
        raise ValueError("its draws do not match its structure")
    return model
