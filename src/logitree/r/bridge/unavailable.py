"""The error for an R that cannot be had, which always says how to do without it."""

from __future__ import annotations

from logitree.errors import RuntimeSetupError


def r_unavailable(message: str, cause: str = "") -> RuntimeSetupError:
    """`message` says what went wrong and what to do; `cause` is in another program's words."""
    lines = [
        message,
        'Fitting does not need R: engine="numpy", or LOGITREE_ENGINE=numpy in the environment, '
        "gives the same numbers.",
    ]
    if cause:
        lines.append(f"The cause: {cause}")
    return RuntimeSetupError("\n".join(lines))
