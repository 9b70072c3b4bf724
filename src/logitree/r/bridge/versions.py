"""The versions of the software on both sides of the bridge."""

from __future__ import annotations

import platform
from functools import cache

import numpy
import pandas
import scipy

from logitree.r.bridge.pool import call_r
from logitree.version import __version__


def python_versions() -> dict[str, str]:
    libraries = {module.__name__: module.__version__ for module in (numpy, pandas, scipy)}
    return {"logitree": __version__, "Python": platform.python_version(), **libraries}


@cache
def r_versions() -> dict[str, str]:
    found = call_r("versions", packages=["arm", "MASS", "nnet", "lme4"]).value
    return {name: version for name, (version,) in found.items()}
