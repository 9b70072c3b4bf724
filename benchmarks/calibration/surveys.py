"""The rows of the table for stratified samples, replicate weights and slopes between clusters."""

from dataclasses import dataclass, fields, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.linalg import hadamard
from scipy.special import ndtr, ndtri

import logitree as lt
from benchmarks.calibration.designs import by_outcome, fitting, fitting_each
from benchmarks.calibration.simulation import Setting
from benchmarks.calibration.worlds import INTERCEPT, Sample, World

STRATA = 15
BOOTSTRAPS = 100
DESIGN = {"sampling_weights": "w", "strata": "stratum", "cluster": "psu"}
NUMBERS = ("tidy", "draws", "predict", "effects", "p_value", "anova", "wald")
CATEGORIES = (*NUMBERS, "proportions")
TREE = (*CATEGORIES, "equal_slopes")
# The shares of the latent noise's variance that lie between strata, and between their clusters.
_BETWEEN_STRATA = 0.2
_BETWEEN_CLUSTERS = 0.1


@dataclass(frozen=True, kw_only=True, eq=False)
class Stratified(World):
    """Two clusters from each stratum, numbered 1 and 2. The strata are slices of a latent trait.

    Each row's noise is still normal over the whole population, so the true coefficients stand.
    """

    def sample(self, rng, size):
        cluster = np.arange(size) * 2 * STRATA // size
        trait = ndtri((np.arange(2 * STRATA) // 2 + rng.random(2 * STRATA)) / STRATA)
        shared = rng.normal(np.sqrt(_BETWEEN_STRATA) * trait, np.sqrt(_BETWEEN_CLUSTERS))
        alone = rng.normal(0, np.sqrt(1 - _BETWEEN_STRATA - _BETWEEN_CLUSTERS), size)
        rows = pd.DataFrame(self.predictors(rng, size))
        rows["y"] = self.outcome.draw(self.mean(rows, {}), ndtr(shared[cluster] + alone))
        rows = self.gather(rng, rows.assign(stratum=cluster // 2, psu=1 + cluster % 2))
        return Sample(self, rows, self.record(rng, rows), {}, rng)


def stratified(world, **changes):
    parts = {part.name: getattr(world, part.name) for part in fields(world)}
    return Stratified(**parts | {"gather": by_outcome} | changes)


# Gathering


def at_unequal_rates(rng, rows):
    return rows.assign(w=rng.lognormal(0, 0.5, len(rows)))


def in_a_subpopulation(rng, rows):
    """About half the rows, of which a fifth of the clusters have none."""
    rows = by_outcome(rng, rows)
    shares = 0.6 * (rng.random((STRATA, 2)) < 0.8)
    return rows.assign(w=rows.w * (rng.random(len(rows)) < shares[rows.stratum, rows.psu - 1]))


# Recording


def _with_replicates(rows, multipliers):
    """`multipliers` are replicates by strata by clusters."""
    weights = multipliers[:, rows.stratum, rows.psu - 1] * rows.w.to_numpy()
    return rows.join(pd.DataFrame(weights.T, rows.index).add_prefix("rep"))


def _by_signs(rows, signs):
    """Replicates that move each stratum's weight to its first cluster, by these shares."""
    return _with_replicates(rows, 1 + signs[:, :, None] * [1, -1])


def half_samples(rng, rows, rho=0.0):
    return _by_signs(rows, (1 - rho) * hadamard(STRATA + 1)[:, 1:])


def jackknife(rng, rows):
    return _by_signs(rows, np.vstack([np.eye(STRATA), -np.eye(STRATA)]))


def bootstrap(rng, rows):
    """Rao and Wu's, which draws one of each stratum's two clusters."""
    return _by_signs(rows, rng.choice([-1, 1], (BOOTSTRAPS, STRATA)))


def imputed(rng, rows):
    """Imputations of `x`, which is missing in 30% of the rows above the lowest outcome."""
    missing = rng.random(len(rows)) < np.where(rows["y"] > rows["y"].min(), 0.3, 0.1)
    gaps = rows.assign(x=rows["x"].mask(missing))
    return lt.impute(gaps, m=5, iterations=1, predictors=["y", "z", "t"], seed=rng)


# Fitting


def replicated(function, method, **options):
    replicates = lt.Replicates("rep*", **method)
    return fitting(function, sampling_weights="w", replicates=replicates, **options)


def between_clusters(name, world, count, **options):
    """A slope of zero on `v`, which varies only between clusters that differ among themselves."""
    coef = {term: world.coef[term] for term in (INTERCEPT, "x")}
    clustered = replace(world, coef=coef | {"v": (0,)}, groups=lambda rows: count, correlation=0.3)
    departure = 2 * world.outcome.noise / np.sqrt(count)
    return Setting(
        f"{name}, a slope between {count} clusters",
        clustered,
        fitting(lt.bayesglm, cluster="g", **options),
        ("tidy", "draws", "predict", "p_value", "wald"),
        formula="y ~ x + v",
        sizes=(40 * count,),
        tested="v",
        alternative=replace(clustered, coef=coef | {"v": (departure,)}),
    )


def settings(chain, ordered, binomial, gaussian):
    setting = partial(Setting, sizes=(900,))
    fay = partial(half_samples, rho=0.5)
    logit = {"family": "binomial"}
    # fmt: off
    return (
        setting("nested, strata", stratified(chain), fitting(lt.nested, **DESIGN),
                (*TREE, "anova(other)")),
        setting("polr, strata", stratified(ordered), fitting(lt.polr, **DESIGN), CATEGORIES),
        setting("gaussian, strata", stratified(gaussian, gather=at_unequal_rates),
                fitting(lt.bayesglm, **DESIGN), NUMBERS),
        setting("binomial, strata, a subpopulation",
                stratified(binomial, gather=in_a_subpopulation),
                fitting(lt.bayesglm, **logit, **DESIGN), CATEGORIES),
        setting("binomial, strata, imputed", stratified(binomial, record=imputed),
                fitting_each(lt.bayesglm, **logit, **DESIGN), CATEGORIES),
        setting("nested, Fay's replicates", stratified(chain, record=fay),
                replicated(lt.nested, {"method": "fay", "rho": 0.5}), TREE),
        setting("binomial, balanced replicates", stratified(binomial, record=half_samples),
                replicated(lt.bayesglm, {"method": "brr"}, **logit), CATEGORIES),
        setting("polr, jackknife replicates", stratified(ordered, record=jackknife),
                replicated(lt.polr, {"method": "jackknife", "scale": 0.5}), CATEGORIES),
        setting("binomial, bootstrap replicates", stratified(binomial, record=bootstrap),
                replicated(lt.bayesglm, {"method": "bootstrap"}, **logit), CATEGORIES),
        between_clusters("binomial", binomial, 5, **logit),
        between_clusters("gaussian", gaussian, 10),
        between_clusters("binomial", binomial, 30, **logit),
    )
    # fmt: on
