"""R's bayesglm and polr for pandas, and multi-category regression as a tree of logits.

Importing logitree starts and downloads nothing; R is installed on first use.
"""

from logitree.datasets import r_dataset
from logitree.errors import (
    CollinearityError,
    ConvergenceError,
    DataError,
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
    SeparationError,
    SpecError,
    WorkerError,
)
from logitree.fit import Fit, load
from logitree.fitting.bayesglm import bayesglm
from logitree.fitting.nested import nested
from logitree.fitting.one_stage import bayespolr, multinom, polr
from logitree.spec.link import Robit, Robust
from logitree.spec.prior import Prior
from logitree.spec.tree import Ordered, Split, Tree
from logitree.verification.verify import verify
from logitree.version import __version__

__all__ = [
    "CollinearityError",
    "ConvergenceError",
    "DataError",
    "FileError",
    "Fit",
    "FitError",
    "FormulaError",
    "IdentificationWarning",
    "LimitError",
    "LogitreeError",
    "LogitreeWarning",
    "Ordered",
    "Prior",
    "RError",
    "RWarning",
    "Robit",
    "Robust",
    "RuntimeSetupError",
    "SeparationError",
    "SpecError",
    "Split",
    "Tree",
    "WorkerError",
    "__version__",
    "bayesglm",
    "bayespolr",
    "load",
    "multinom",
    "nested",
    "polr",
    "r_dataset",
    "verify",
]
