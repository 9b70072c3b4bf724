"""`lt.verify`."""

from __future__ import annotations

from os import PathLike
from pathlib import Path

from logitree.errors import SpecError
from logitree.r.verify.against import verify_against
from logitree.r.verify.refit import verify_by_refitting
from logitree.r.verify.report import Verification
from logitree.results.fit import Fit
from logitree.spec.aliases import DataLike


def verify(
    fit: Fit,
    *,
    against: str | PathLike[str] | None = None,
    rscript: str | PathLike[str] | None = None,
    data: DataLike | None = None,
) -> Verification:
    """Check a fit against native R.

    Args:
        fit: Any fit.
        against: An .rds file that holds a model to compare with by label, or a list of
            them: from `bayesglm`, `glm`, `lm`, `bayespolr`, `polr`, `clm`, `clmm`,
            `multinom`, `nestedLogit`, `lmer` or `glmer`. Without it, the model is refitted
            by the script that `fit.to_r` writes.
        rscript: The Rscript to run that script with, if not logitree's own.
        data: The training rows, for a fit that was saved without them.
    """
    if not isinstance(fit, Fit):
        raise SpecError(f"verify needs a fit; got {type(fit).__name__}. Use lt.load for a file.")
    fit.require_mode("verify")
    if against is not None:
        if rscript is not None or data is not None:
            raise SpecError("against= compares two finished fits, so takes no rscript= or data=.")
        return verify_against(fit, Path(against))
    return verify_by_refitting(fit, rscript, data)
