"""From the content of a file in format 2, that of format 3."""

from __future__ import annotations

from typing import Any

import numpy as np


def migrate(content: dict[str, Any]) -> dict[str, Any]:
    """In format 2 a group term is in one predictor, and is integrated by Laplace's method."""
    terms = content["structure"]["group_terms"]
    for term in terms:
        term["across"] = "independent"
        term["predictors"] = np.full(len(term["columns"]), term.pop("predictor"))
        term["blocks"] = np.repeat(np.arange(len(term["blocks"])), term["blocks"])
    for stage in content["account"]["stages"]:
        stage["nodes"] = 1
    spec = content["spec"]
    made_with: dict[str, Any] = {"quadrature": 1} if terms else {}
    if spec["function"] == "nested":
        spec["options"]["inclusive"] = 0
        made_with |= {"across_stages": "independent"} if terms else {}
    # Stating them keeps them in any refit.
    spec["options"] |= made_with
    spec["stated"] = [*spec["stated"], *made_with]
    # There were no strata, and only clusters had degrees of freedom of their own.
    clusters = content["uncertainty"]["clusters"]
    content["uncertainty"]["design_df"] = clusters and clusters - 1
    content["account"]["reading"] = {}
    return content
