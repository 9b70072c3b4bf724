"""The migration of a format-1 document to format 2.

Format 1 tagged each object with the name of a class, held only the options that differed from
the defaults of its day, and measured cutpoints by the logs of their gaps.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from logitree.data.columns import Column
from logitree.io.saved.values import FROM_TEXT, sparse_matrix, unpack
from logitree.spec.belief import Belief
from logitree.spec.link import LINKS, Power, Robit, Robust
from logitree.spec.prior import Prior
from logitree.spec.spec import call_text
from logitree.spec.tree import Node, Tree

Content = dict[str, Any]
_SLOPES = {"prior_mean": 0.0, "prior_df": 1.0}
_DEFAULTS: dict[str, Content] = {
    "nested": {"link": "logit", "pooling": "none", "baseline_slope": False},
    "bayesglm": {
        **_SLOPES,
        "family": "gaussian",
        "prior_mean_for_intercept": 0.0,
        "prior_df_for_intercept": 1.0,
        "scaled": True,
        "baseline_slope": False,
        "keep_order": True,
    },
    "polr": {"method": "logistic"},
    "bayespolr": {**_SLOPES, "method": "logistic", "prior_scale": 2.5, "scaled": False},
    "multinom": {},
    "ensemble": {"weighting": "stacked", "link": "logit"},
    **{name: {"link": "logit"} for name in ("one_vs_rest", "pairwise", "output_codes")},
}
_KINDS = {
    "BinaryStage": "yes/no",
    "CumulativeStage": "cumulative",
    "SoftmaxStage": "softmax",
    "TreeRule": "tree",
    "MixtureRule": "mixture",
    "CodeRule": "code",
    "MeanRule": "mean",
}
_CONTAINERS: dict[str, Callable[[Any], Any]] = {
    "sparse": sparse_matrix,
    "frame": unpack,
    "list": list,
    "dict": dict,
    "interval": lambda ends: pd.Interval(*ends),
}
_VALUES: dict[str, Callable[..., Any]] = {
    **{name.capitalize(): lambda link=link: link for name, link in LINKS.items()},
    **{kind.__name__: kind for kind in (Power, Robit, Robust, Prior, Belief, Tree, Column)},
    "Stage": Node,
}


def _decode(value: Any, arrays: Sequence[Any]) -> Any:
    """Values become what format 2 has them as, and any other object a dict of its fields."""
    if isinstance(value, list):
        return tuple(_decode(item, arrays) for item in value)
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag == "array":
        return arrays[content]
    if tag in FROM_TEXT:
        return FROM_TEXT[tag][1](content)
    if tag in _CONTAINERS:
        return _CONTAINERS[tag](_decode(content, arrays))
    fields = {name: _decode(item, arrays) for name, item in content.items()}
    if tag in _VALUES:
        return _VALUES[tag](**fields)
    return fields | ({"kind": _KINDS[tag]} if tag in _KINDS else {})


def _renamed(content: Content, **new_names: str) -> Content:
    return content | {new: content[old] for new, old in new_names.items()}


def migrate(document: Content, arrays: Sequence[Any]) -> Content:
    record, account, rows = (
        _decode(document[part], arrays) for part in ("record", "account", "data")
    )
    structure = _structure(record)
    return {
        "data_fingerprint": document["data_fingerprint"],
        "spec": _spec(account["call"], structure),
        "structure": structure,
        "estimates": record["params"],
        "uncertainty": _uncertainty(record, "cluster" in account["call"]["arguments"]),
        "account": _account(account, structure),
        "data": rows,
    }


def _is_gaussian(structure: Content) -> bool:
    return bool(structure["rule"]["stages"][0].get("family_name") == "gaussian")


def _scaled_by_outcome(structure: Content) -> bool:
    """Whether scaled=True ignored the predictors' units."""
    return _is_gaussian(structure) and not structure["group_terms"]


def _spec(call: Content, structure: Content) -> Content:
    """With the options that give, today, the model that was fitted then."""
    function = call["function"]
    arguments = dict(call["arguments"])
    options = {"engine": "auto", **_DEFAULTS[function], **arguments}
    if function == "bayespolr":
        arguments["scaled"] = options["scaled"]
    if _scaled_by_outcome(structure):
        if "prior" in arguments and arguments["prior"].scaled:
            arguments["prior"] = replace(arguments["prior"], scaled="outcome")
        elif "prior" not in arguments and options["scaled"]:
            arguments["scaled"] = "outcome"
    elif _is_gaussian(structure):
        arguments["reml"] = False
    if isinstance(pooling := arguments.get("pooling"), dict):
        arguments["pooling"] = {t: "common" if s == "partial" else s for t, s in pooling.items()}
    elif pooling == "partial":
        arguments["pooling"] = "common"
    return call | {"options": options | arguments, "stated": list(arguments)}


def _structure(record: Content) -> Content:
    """This also turns the record's parameters and their factors into cutpoints, in place."""
    rule = record["rule"]
    encoding = record["encoding"]
    if rule["kind"] == "mean":
        family = rule["family"]
        stage = {
            "kind": "generalised linear",
            "link": family["link"],
            "family_name": family["name"],
            "variance_name": family["variance_name"],
            "estimated_dispersion": rule["dispersion"],
        }
        rule = {
            "kind": "mean",
            "stages": [stage],
            "categories": rule["categories"],
            "outcome": rule["name"],
        }
    old = iter(record["predictors"])
    predictors = list[Content]()
    terms = []
    for stage in rule["stages"]:
        found = list(islice(old, len(stage["branches"]) - 1 if "branches" in stage else 1))
        terms += [term | {"predictor": len(predictors)} for term in found[0]["varying"]]
        if stage["kind"] == "cumulative":
            # The first cutpoint was the last coefficient of the score.
            score = found[0]
            parts = ("columns", "params")
            first = {part: score[part][-1:] for part in parts} | {"offsets": np.arange(0)}
            found[:1] = [score | {part: score[part][:-1] for part in parts}, first]
            _to_cutpoints(record, np.concatenate([cut["params"] for cut in found[1:]]))
        predictors += [_renamed(predictor, parameters="params") for predictor in found]
    variables = [
        v | {"expression": _renamed(v["expression"], columns="inputs")}
        for v in encoding["variables"]
    ]
    return {
        "design": encoding | {"variables": variables},
        "rule": rule,
        "predictors": predictors,
        "coefficients": record["labels"],
        "group_terms": terms,
    }


def _to_cutpoints(record: Content, cuts: Any) -> None:
    """From minus the first cutpoint and the logs of the gaps."""
    params = record["params"]
    slopes = np.append(-1.0, np.exp(params[cuts[1:]]))
    params[cuts] = np.cumsum(np.append(-params[cuts[0]], slopes[1:]))
    for source in record["sources"]:
        if (at := np.isin(source["params"], cuts)).any():
            source["factor"][at] = np.cumsum(source["factor"][at] * slopes[:, None], axis=0)


def _uncertainty(record: Content, has_clusters: bool) -> Content:
    factors = [
        _renamed(source, parameters="params", matrix="factor") for source in record["sources"]
    ]
    normal = {
        "factors": factors,
        "df": record["df"],
        "clusters": int(record["df"]) + 1 if has_clusters else None,
        "estimated_variances": {},
        "for_joint_tests": [],
    }
    if record["imputations"] == 1:
        return normal
    *within, between = factors
    return normal | {
        "factors": within,
        "between": between,
        "imputations": record["imputations"],
        "df": record["complete_df"],
    }


def _account(account: Content, structure: Content) -> Content:
    call = account["call"]
    combined = account["combined_loglik"]
    names = {"log_likelihood": "loglik", "controlled_steps": "controlled", "belief_rows": "pseudo"}
    stages = [_renamed(stage, **names) | {"remarks": ()} for stage in account["stages"]]
    if _scaled_by_outcome(structure) and stages[0]["scaled"]:
        stages[0]["scaled"] = "outcome"
    logliks: list[Any] = [stage["loglik"] for stage in stages]
    return account | {
        "call": call_text(call["function"], call["formula"], call["arguments"]),
        "stages": stages,
        "observations": account["nobs"],
        "log_likelihood": sum(logliks) if combined is None else combined,
    }
