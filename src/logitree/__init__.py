"""R's bayesglm and polr for pandas, and multi-category regression as a tree of logits.

Importing logitree starts and downloads nothing; R is installed on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from logitree.startup import collector_paused

with collector_paused():
    from logitree.api import (
        bayesglm,
        bayespolr,
        ensemble,
        multinom,
        nested,
        one_vs_rest,
        output_codes,
        pairwise,
        polr,
    )
    from logitree.datasets import r_dataset
    from logitree.errors import (
        BeliefWarning,
        CollinearityError,
        ConvergenceError,
        DataError,
        DesignWarning,
        FileError,
        FitError,
        FormulaError,
        IdentificationWarning,
        LimitError,
        LogitreeError,
        LogitreeWarning,
        RError,
        RuntimeSetupError,
        RWarning,
        SamplingWarning,
        SeparationError,
        SpecError,
        WorkerError,
    )
    from logitree.results.fit import Fit, load, pool
    from logitree.spec.belief import Belief
    from logitree.spec.link import Robit, Robust
    from logitree.spec.prior import Prior
    from logitree.spec.replicates import Replicates
    from logitree.spec.tree import Ordered, Split, Tree
    from logitree.version import __version__

# A plain fit needs none of these, so each is imported when it is first used.
if TYPE_CHECKING:
    from logitree.imputation.imputations import Imputations, impute
    from logitree.many.api import bayesglm_many
    from logitree.many.fits import ManyFits
    from logitree.r.verify.verify import verify
    from logitree.refitting.comparison import compare
    from logitree.refitting.elicit import elicit
    from logitree.refitting.prior_model import prior_predict
    from logitree.results.tables.table import table
else:

    def __getattr__(name: str) -> object:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module 'logitree' has no attribute {name!r}")
        return getattr(import_module(f"logitree.{_ON_FIRST_USE[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_ON_FIRST_USE]


_ON_FIRST_USE = {
    "Imputations": "imputation.imputations",
    "impute": "imputation.imputations",
    "bayesglm_many": "many.api",
    "ManyFits": "many.fits",
    "verify": "r.verify.verify",
    "compare": "refitting.comparison",
    "elicit": "refitting.elicit",
    "prior_predict": "refitting.prior_model",
    "table": "results.tables.table",
}
__all__ = [
    "Belief",
    "BeliefWarning",
    "CollinearityError",
    "ConvergenceError",
    "DataError",
    "DesignWarning",
    "FileError",
    "Fit",
    "FitError",
    "FormulaError",
    "IdentificationWarning",
    "Imputations",
    "LimitError",
    "LogitreeError",
    "LogitreeWarning",
    "ManyFits",
    "Ordered",
    "Prior",
    "RError",
    "RWarning",
    "Replicates",
    "Robit",
    "Robust",
    "RuntimeSetupError",
    "SamplingWarning",
    "SeparationError",
    "SpecError",
    "Split",
    "Tree",
    "WorkerError",
    "__version__",
    "bayesglm",
    "bayesglm_many",
    "bayespolr",
    "compare",
    "elicit",
    "ensemble",
    "impute",
    "load",
    "multinom",
    "nested",
    "one_vs_rest",
    "output_codes",
    "pairwise",
    "polr",
    "pool",
    "prior_predict",
    "r_dataset",
    "table",
    "verify",
]
