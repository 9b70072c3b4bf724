"""`lt.verify`."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from os import PathLike
from pathlib import Path

from logitree.errors import SpecError
from logitree.many.fits import ManyFits
from logitree.r.verify.against import verify_against
from logitree.r.verify.many import verify_sample
from logitree.r.verify.refit import verify_by_refitting
from logitree.r.verify.report import Verification
from logitree.results.fit import Fit
from logitree.spec.aliases import DataLike, Seed


def verify(
    fit: Fit | ManyFits,
    *,
    against: str | PathLike[str] | None = None,
    rscript: str | PathLike[str] | None = None,
    data: DataLike | None = None,
    outcomes: int | Sequence[Hashable] | None = None,
    seed: Seed = None,
) -> Verification:
    """Check a fit against native R.

    Args:
        fit: Any fit, or the result of `bayesglm_many`.
        against: An .rds file that holds a model to compare with by label, or a list of
            them: from `bayesglm`, `glm`, `lm`, `bayespolr`, `polr`, `clm`, `clmm`,
            `multinom`, `nestedLogit`, `lmer` or `glmer`. Without it, the model is refitted
            by the script that `fit.to_r` writes.
        rscript: The Rscript to run that script with, if not logitree's own.
        data: The training rows, for a fit that was saved without them.
        outcomes: For `bayesglm_many`, the names of those to refit, or how many to sample. By
            default, five are sampled.
        seed: For that sample.
    """
    if isinstance(fit, ManyFits):
        if against is not None or data is not None:
            raise SpecError(
                "Many fits hold their data and are refitted, so take no against= or data=. To "
                "compare one with a saved model, verify fits[name]."
            )
        return verify_sample(fit, outcomes, seed, rscript)
    if outcomes is not None or seed is not None:
        raise SpecError("outcomes= and seed= are for the result of lt.bayesglm_many.")
    if not isinstance(fit, Fit):
        raise SpecError(f"verify needs a fit; got {type(fit).__name__}. Use lt.load for a file.")
    fit.require_mode("verify")
    if against is not None:
        if rscript is not None or data is not None:
            raise SpecError("against= compares two finished fits, so takes no rscript= or data=.")
        return verify_against(fit, Path(against))
    return verify_by_refitting(fit, rscript, data)
