"""The table of which questions each kind of fit answers, and how it refuses the rest.

It is asserted both ways: a listed refusal must happen in those words, and all else must work.
"""

import numpy as np
import pytest

import logitree as lt
from tests.contract.readings import READINGS
from tests.support import fits

pytestmark = pytest.mark.filterwarnings("ignore::logitree.IdentificationWarning")

EVERY = set(fits.KINDS) | set(fits.POOLS)
POOLS = set(fits.POOLS)
ENSEMBLES = {"ensemble", "ensemble in R"}
REDUCTIONS = ENSEMBLES | {"one vs rest", "pairwise", "output codes"}
WITH_DISPERSION = {"gaussian", "multilevel gaussian", "restricted", "imputed gaussian", "Gamma"}
NUMBERS = WITH_DISPERSION | {"poisson", "multilevel poisson"}
GLMS = NUMBERS | {"binomial", "binomial counts"}
SOFTMAX = {"multilevel multinom", "multinom", "multinom offers"}
ORDERED = {"stratified", "nested ordered", "polr", "bayespolr", "ordered beliefs", "imputed polr"}
ORDERED |= {"multilevel shared", "multilevel polr", "multilevel nominal", "nominal"}
INCLUSIVE = {kind for kind in EVERY if "inclusive" in kind}
NOT_YES_NO_TREES = GLMS | REDUCTIONS | SOFTMAX | ORDERED
WITH_GROUPS = {kind for kind in EVERY if "multilevel" in kind} | {"group belief", "restricted"}
WITH_BELIEFS = {"pseudo-data", "beliefs", "ordered beliefs", "group belief"}
SURVEYS = {"survey", "stratified", "replicates"}

UNCHECKABLE = {
    "variance is not set by its mean": WITH_DISPERSION,
    "for a fit to one data set": POOLS,
    "cannot use sampling weights": SURVEYS,
}
# For each reading, the kinds that refuse it, by what they say. The first match counts.
REFUSED = {
    "ratios": {
        "is not a ratio of anything": WITH_DISPERSION - {"Gamma"}
        | {"nested available", "nested by stage", "nested robust", "multilevel pooled"}
        | {"binomial counts", "polr", "ordered beliefs", "multilevel nominal"}
    },
    "anova": {"overlap, so their tests do not add up": REDUCTIONS},
    "equal slopes": {
        "stages are all yes/no": NOT_YES_NO_TREES - ORDERED,
        "links differ": {"nested by stage", "nested robust"},
    },
    "proportions": {"has no proportions": NUMBERS},
    "stages": {"has no stages": GLMS},
    "class": {"has a likeliest one": NUMBERS | {"binomial counts"}},
    "deviances": {"has no likelihood": POOLS},
    "decompose": {"stages are all yes/no": NOT_YES_NO_TREES, "decided apart": INCLUSIVE},
    "check": UNCHECKABLE,
    "latent": {"is about probabilities": NUMBERS, "needs one tree": REDUCTIONS | SOFTMAX},
    "sensitivity": {
        "stages are all yes/no": NOT_YES_NO_TREES,
        "decided apart": INCLUSIVE,
        "needs a single fit without group terms": WITH_GROUPS | POOLS | SURVEYS,
    },
    "prior influence": {"needs one fit to categories": WITH_DISPERSION | REDUCTIONS | POOLS},
    "trees": {"is for lt.ensemble": EVERY - ENSEMBLES},
    "update": {"cannot be updated": POOLS, "gives no value for 'z'": WITH_BELIEFS},
    "compare": {"needs a fit to categories, in one data set": NUMBERS | POOLS},
    "plot tree": {"not a single tree": GLMS | REDUCTIONS},
    "plot stacked": {"nothing to stack": GLMS},
    "plot groups": {"has no group terms": EVERY - WITH_GROUPS},
    "plot calibration": UNCHECKABLE,
}
REFUSED["plot decomposition"] = REFUSED["decompose"]
REFUSED["plot prior"] = REFUSED["prior influence"]
NEED_DRAWS = ("diagnostics", "loo", "arviz", "plot trace")
REFUSED |= {reading: {"Call sample.. first": EVERY} for reading in NEED_DRAWS}


def test_the_table_names_only_what_exists():
    assert REFUSED.keys() <= READINGS.keys()
    assert all(kinds <= EVERY for refusals in REFUSED.values() for kinds in refusals.values())


@pytest.mark.parametrize("reading", READINGS)
@pytest.mark.parametrize("kind", sorted(EVERY))
def test_finite_numbers_or_the_listed_refusal(kind, reading):
    fit = fits.fitted(kind)
    messages = [message for message, kinds in REFUSED.get(reading, {}).items() if kind in kinds]
    if messages:
        with pytest.raises(lt.SpecError, match=messages[0]):
            READINGS[reading](fit)
        return
    numbers = READINGS[reading](fit)
    assert len(numbers)
    assert np.isfinite(numbers).all(axis=None)
