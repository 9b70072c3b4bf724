"""The R installation that tests and benchmarks compare against, apart from the users' one."""

from pathlib import Path

from logitree.r.bridge.packages import RUNTIME, PackageSet

PEERS = (
    "r-vgam", "r-survey", "r-mgcv", "r-blme", "r-glmmtmb", "r-mice", "r-sandwich",
    "r-lintr", "r-jsonlite", "pandas", "scipy", "click", "platformdirs", "threadpoolctl",
)  # fmt: skip
REFERENCE = PackageSet("reference", RUNTIME.specs + PEERS, Path(__file__).parent, RUNTIME.wheels)
