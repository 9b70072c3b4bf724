"""Every function that a formula may call, and R's rules for matching arguments to it."""

from __future__ import annotations

import difflib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from logitree.errors import FormulaError, suggestion
from logitree.formula import vectors
from logitree.formula.functions import (
    arithmetic,
    conversions,
    factors,
    operators,
    polynomials,
    splines,
    summaries,
)
from logitree.formula.tree import Call, Node
from logitree.formula.vectors import Vector

# A "step" jumps as its argument changes. A "summary" or "basis" learns from the training rows,
# and so does a "factor", whose levels are the values that occur.
Role: TypeAlias = Literal["plain", "step", "summary", "basis", "factor"]
DOTS = "..."


@dataclass(frozen=True)
class Function:
    """An R function. `signature` lists its parameters, with = after those that are optional.

    `apply` takes them in lower case, with underscores for dots, and takes ... as `parts`.
    """

    apply: Callable[..., Vector]
    signature: str = "x"
    role: Role = "plain"


def _frozen_only(**_: Vector) -> Vector:
    raise vectors.not_frozen()


_SMOOTH: dict[str, Callable[..., np.ndarray]] = {
    "abs": np.abs, "sqrt": np.sqrt, "exp": np.exp, "expm1": np.expm1,
    "log1p": np.log1p, "log2": np.log2, "log10": np.log10,
    "sin": np.sin, "cos": np.cos, "tan": np.tan,
    "sinpi": arithmetic.sinpi, "cospi": arithmetic.cospi,
    "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan,
    "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh, "asinh": np.arcsinh,
}  # fmt: skip
_STEPS = {"sign": np.sign, "floor": np.floor, "ceiling": np.ceil, "trunc": np.trunc}
_TAILS = "lower.tail= log.p="

FUNCTIONS = {
    **{name: Function(arithmetic.of_one(function)) for name, function in _SMOOTH.items()},
    **{name: Function(arithmetic.of_one(step), role="step") for name, step in _STEPS.items()},
    "log": Function(arithmetic.log, "x base="),
    "round": Function(arithmetic.round_, "x digits=", "step"),
    "signif": Function(arithmetic.signif, "x digits=", "step"),
    "pmin": Function(arithmetic.extreme(np.minimum, np.fmin), "... na.rm="),
    "pmax": Function(arithmetic.extreme(np.maximum, np.fmax), "... na.rm="),
    "plogis": Function(arithmetic.plogis, f"q location= scale= {_TAILS}"),
    "qlogis": Function(arithmetic.qlogis, f"p location= scale= {_TAILS}"),
    "pnorm": Function(arithmetic.pnorm, f"q mean= sd= {_TAILS}"),
    "qnorm": Function(arithmetic.qnorm, f"p mean= sd= {_TAILS}"),
    "qt": Function(arithmetic.qt, f"p df ncp= {_TAILS}"),
    "I": Function(lambda x: x),
    "offset": Function(lambda object: object, "object"),
    "ifelse": Function(operators.ifelse, "test yes no"),
    "is.na": Function(operators.is_na),
    "xor": Function(operators.xor, "x y", "step"),
    "c": Function(conversions.concatenate, "...="),
    "cbind": Function(conversions.cbind, "..."),
    "list": Function(vectors.make_list, "...="),
    "as.numeric": Function(conversions.as_numeric),
    "as.double": Function(conversions.as_numeric),
    "as.integer": Function(conversions.as_integer, role="step"),
    "as.logical": Function(conversions.as_logical, role="step"),
    "as.character": Function(lambda x: vectors.as_text(x), role="step"),
    "mean": Function(summaries.mean, "x trim= na.rm=", "summary"),
    "median": Function(summaries.median, "x na.rm=", "summary"),
    "sd": Function(summaries.sd, "x na.rm=", "summary"),
    "var": Function(summaries.var, "x y= na.rm=", "summary"),
    "min": Function(summaries.of_all(np.min), "... na.rm=", "summary"),
    "max": Function(summaries.of_all(np.max), "... na.rm=", "summary"),
    "sum": Function(summaries.of_all(np.sum), "... na.rm=", "summary"),
    "range": Function(summaries.of_all(lambda x: [x.min(), x.max()]), "... na.rm=", "summary"),
    "quantile": Function(summaries.quantile, "x probs= na.rm= names= type=", "summary"),
    "scale": Function(polynomials.scale, "x center= scale=", "basis"),
    "rescale": Function(_frozen_only, "x binary.inputs=", "basis"),
    "poly": Function(polynomials.poly, "x ...= degree= coefs= raw= simple=", "basis"),
    "ns": Function(splines.ns, "x df= knots= intercept= Boundary.knots=", "basis"),
    "bs": Function(
        splines.bs, "x df= knots= degree= intercept= Boundary.knots= warn.outside=", "basis"
    ),
    "factor": Function(factors.factor, "x levels= labels= exclude= ordered=", "factor"),
    "as.factor": Function(vectors.as_factor, role="factor"),
    "ordered": Function(factors.ordered_factor, "x levels= labels= exclude=", "factor"),
    "as.ordered": Function(factors.as_ordered, role="factor"),
    "interaction": Function(factors.interaction, "... drop= sep= lex.order=", "factor"),
    "relevel": Function(factors.relevel, "x ref", "step"),
    "cut": Function(
        factors.cut, "x breaks labels= include.lowest= right= dig.lab= ordered_result=", "step"
    ),
    "known_levels": Function(factors.known_levels, "x levels", "step"),
}
# The functions that are not in R's base packages, which may also be written package::function.
PACKAGES = {"ns": "splines", "bs": "splines", "rescale": "arm"}

_QUALIFIED = {f"{package}::{name}": name for name, package in PACKAGES.items()}
# In these, R takes any name for one of the ... arguments. Elsewhere it would be a misspelling.
_TAKE_ANY_TAG = ("c", "cbind", "list", "poly", "interaction")
_OTHER_DIALECTS = {
    "C": "Write factor(x), or relevel(factor(x), ref = ...) to choose the baseline.",
    "Q": "Put an unusual column name between backticks.",
    "center": "Write scale(x, scale = FALSE).",
    "standardize": "Write scale(x).",
    "unclass": "Write as.numeric(x).",
    "Error": "Write a group term, such as (1 | block).",
    "s": "Write ns(x, df = 4) for a spline.",
}


def function_name(node: Node) -> str:
    """The name of the function that a node calls, without its package; or else ""."""
    return _QUALIFIED.get(node.function, node.function) if isinstance(node, Call) else ""


def role_of(node: Node) -> Role:
    function = FUNCTIONS.get(function_name(node))
    return function.role if function else "plain"


def match_arguments(call: Call) -> list[str]:
    """The parameter that each operand is for: by its tag, then by a tag's start, then by place."""
    name = function_name(call)
    if name not in FUNCTIONS:
        raise _unknown_function(name)
    signature = FUNCTIONS[name].signature.split()
    parameters = [parameter.rstrip("=") for parameter in signature]
    before_dots = parameters[: parameters.index(DOTS)] if DOTS in parameters else parameters
    matched = [tag if tag in parameters else "" for tag in call.tags]
    for place, tag in enumerate(call.tags):
        if tag and not matched[place]:
            candidates = [p for p in before_dots if p.startswith(tag) and p not in call.tags]
            if len(candidates) != 1 and name not in _TAKE_ANY_TAG:
                known = [parameter for parameter in parameters if parameter != DOTS]
                raise FormulaError(f"{name}() has no argument {tag!r}. {suggestion(tag, known)}")
            matched[place] = candidates[0] if candidates else DOTS
    free = iter([parameter for parameter in before_dots if parameter not in matched])
    matched = [parameter or next(free, DOTS) for parameter in matched]
    if DOTS in matched and DOTS not in parameters:
        raise FormulaError(f"{name}() is given too many arguments.")
    for parameter, written in zip(parameters, signature, strict=True):
        if parameter != DOTS and matched.count(parameter) > 1:
            raise FormulaError(f"{name}() is given {parameter} twice.")
        if parameter == written and parameter not in matched:
            needed = "an argument" if parameter == DOTS else f"its argument {parameter}"
            raise FormulaError(f"{name}() needs {needed}.")
    return matched


def _unknown_function(name: str) -> FormulaError:
    # Without any prefix, so that np.log and base::log are nearest to log.
    bare = name.rpartition("::")[2].removeprefix("np.").removeprefix("numpy.")[:100]
    offered = {known.casefold(): known for known in FUNCTIONS if known != "known_levels"}
    (nearest,) = difflib.get_close_matches(bare.casefold(), offered, n=1, cutoff=0)
    advice = _OTHER_DIALECTS.get(name) or (
        f"The nearest allowed function is {offered[nearest]}(); "
        "otherwise compute that column in pandas."
    )
    return FormulaError(f"it calls {name}(), which is not allowed. {advice}")
