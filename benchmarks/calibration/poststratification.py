"""The rows of the table for `average` and `predict_draws`."""

import logitree as lt
from benchmarks.calibration import outcomes
from benchmarks.calibration.census import FORMULA, SCORES, Country
from benchmarks.calibration.designs import fitting
from benchmarks.calibration.simulation import Setting

_CASES = {
    "binomial": (Country(outcomes.BINOMIAL, (-1.0,)), fitting(lt.bayesglm, family="binomial")),
    "nested": (Country(outcomes.Chain(), (-0.8, -0.2), across=0.5), fitting(lt.nested)),
    "bayespolr": (Country(outcomes.Cumulative((-0.6, 0.8)), (0.0,)), fitting(lt.bayespolr)),
}
SETTINGS = [
    # Nothing is tested, so the alternative is never drawn from.
    Setting(
        f"{name}, poststratified",
        country,
        fit,
        tuple(SCORES),
        FORMULA,
        (1500,),
        alternative=country,
    )
    for name, (country, fit) in _CASES.items()
]
