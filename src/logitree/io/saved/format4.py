"""From the content of a file in format 3 or 4, that of format 5."""

from __future__ import annotations

from typing import Any


def migrate(content: dict[str, Any]) -> dict[str, Any]:
    """In those formats, crossed factors are all integrated by Laplace's method."""
    stages = content["account"]["stages"]
    for stage in stages:
        stage |= {"without_nodes": [], "crossing_gain": 0.0}
    spec = content["spec"]
    groupings = {term["grouping"] for term in content["structure"]["group_terms"]}
    is_laplace = len(groupings) > 1 and all(stage["nodes"] == 1 for stage in stages)
    if is_laplace and spec["options"]["quadrature"] is None:
        # Stating it keeps it in any refit.
        spec["options"]["quadrature"] = 1
        spec["stated"] = [*spec["stated"], "quadrature"]
    return content
