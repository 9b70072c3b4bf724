"""`fit.sample()`: for one data set, or for each imputation of a pool."""

from __future__ import annotations

import re
import secrets
from dataclasses import replace
from itertools import compress
from numbers import Integral

import numpy as np

from logitree.arrays import Floats
from logitree.data.table import Table
from logitree.errors import LogitreeError, SpecError, listing
from logitree.estimate.sampling.driver import (
    FEWEST_DRAWS,
    require_room,
    sample_model,
    warn_of,
    with_draws,
)
from logitree.estimate.sampling.propriety import require_likelihood
from logitree.inference.diagnostics import coefficient_names
from logitree.inference.fitted import FittedModel
from logitree.inference.rubin import places_in, pooled_account
from logitree.model.structure import Structure
from logitree.parallel import Progress
from logitree.refitting.refit import imputed_tables, refit, refit_one
from logitree.spec.aliases import DataLike, Seed
from logitree.spec.arguments import generator, positive_count

# Chains cross between the modes that a prior with a wider scale than this can make.
_NARROW = 0.05
# In standard errors.
_FAR = 2.0


def sample(model: FittedModel, draws: int, seed: Seed, data: DataLike | None) -> FittedModel:
    require_likelihood(model)
    if positive_count("draws", draws) < FEWEST_DRAWS:
        raise SpecError(
            f"draws must be at least {FEWEST_DRAWS:,}, since fewer cannot show whether the chains "
            f"have mixed; got {draws}."
        )
    if not model.structure.size:
        raise SpecError("This fit has no parameters to sample.")
    if seed is None:
        # One that the provenance can state, so that the run can be repeated.
        seed = secrets.randbits(63)
    rng = generator(seed)
    table = model.training_table(data)
    if data is not None:
        model = replace(model, training=table.snapshot(model.account.columns))
    count = model.uncertainty.imputations
    each = max(-(-int(draws) // count), FEWEST_DRAWS)
    require_room(model.structure, each * count)
    if count > 1:
        sampled, complaints = _mixed(model, imputed_tables(model, table), each, rng)
    else:
        # The chains start from the mode, which a sampled fit no longer has.
        start = model
        if model.sampled:
            start = replace(refit_one(model, model.spec, table), spec=model.spec)
        sampled, complaints = sample_model(start, table, each, rng)
    if missed := _far_modes(sampled, table):
        first, *others = sampled.account.stages
        first = replace(first, notes=(*missed, *first.notes))
        sampled = replace(sampled, account=replace(sampled.account, stages=(first, *others)))
    warn_of([*complaints, *missed])
    return replace(sampled, account=replace(sampled.account, call=_call(model, draws, seed)))


def _call(model: FittedModel, draws: int, seed: Seed) -> str:
    """The model's call, ending with this sampling in place of any earlier one."""
    call = re.sub(r"\.sample\(\d+, seed=[^()]*\)$", "", model.account.call)
    return f"{call}.sample({draws}, seed={seed if isinstance(seed, Integral) else '...'})"


def _far_modes(sampled: FittedModel, table: Table) -> list[str]:
    """A narrow prior with heavy tails leaves a second mode by the data, which no chain may find."""
    priors = filter(None, (stage.stated_prior for stage in sampled.account.stages))
    if not any(((prior.scale < _NARROW) & np.isfinite(prior.df)).any() for prior in priors):
        return []
    try:
        flat = refit(sampled, sampled.spec.without_priors(), table)
    except LogitreeError:
        return []
    draws = sampled.require_draws("This").values[: len(flat.structure.labels)]
    nearest = np.abs(draws - flat.coefficients.value[:, None]).min(axis=1)
    is_far = nearest > _FAR * flat.standard_errors
    if not is_far.any():
        return []
    return [
        f"No draw of {listing(compress(coefficient_names(sampled), is_far))} is near what the data "
        "alone say. Under so narrow a prior with heavy tails, the posterior can have a second mode "
        "there, which the chains would miss. Use a wider prior or, to hold a slope near a value, "
        "a normal one (df=math.inf)."
    ]


def _mixed(
    pool: FittedModel, tables: list[Table], draws: int, rng: np.random.Generator
) -> tuple[FittedModel, list[str]]:
    """The posterior is the equal mixture of those of the completed data sets."""
    models = []
    complaints = []
    about_modes = set[str]()
    with Progress("Sampling imputations", len(tables)) as progress:
        for table in tables:
            mode = refit_one(pool, pool.spec, table)
            about_modes.update(mode.account.notes)
            model, more = sample_model(mode, table, draws, rng)
            models.append(model)
            complaints += more
            progress.done += 1
    parts = [model.require_draws("Mixing") for model in models]
    mixed = replace(
        parts[0],
        values=np.hstack([_in_pool(model, pool.structure, rng) for model in models]),
        count=len(parts),
        divergences=sum(part.divergences for part in parts),
    )
    # What the pool says about the imputations themselves still holds.
    kept = [r for r in pool.account.stages[0].remarks if r not in about_modes]
    first, *others = (account := pooled_account(models)).stages
    first = replace(first, remarks=tuple(dict.fromkeys([*first.remarks, *kept])))
    account = replace(account, call=pool.account.call, stages=(first, *others))
    return with_draws(replace(pool, account=account), mixed), complaints


def _in_pool(model: FittedModel, merged: Structure, rng: np.random.Generator) -> Floats:
    """One data set's draws. A group that reached a stage only in others gets fresh effects."""
    draws = model.require_draws("Mixing")
    values = np.empty((merged.size + len(draws.others), draws.total))
    for term, joint in zip(model.structure.groups, merged.groups, strict=True):
        unseen = joint.slots[(joint.slots >= 0) & (term.slots < 0)]
        normals = rng.standard_normal((term.root.shape[1], len(unseen), draws.total))
        values[joint.effects[:, unseen]] = np.einsum(
            "jkd,kgd->jgd", draws.values[term.root], normals
        )
    others = merged.size + np.arange(len(draws.others))
    values[np.append(places_in(model.structure, merged), others)] = draws.values
    return values
