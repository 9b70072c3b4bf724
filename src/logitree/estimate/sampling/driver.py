"""From a fit at its mode to one that holds draws from its posterior."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from logitree.arrays import Floats
from logitree.data.table import Table
from logitree.errors import LimitError, SamplingWarning, warn
from logitree.estimate.adequacy import SUGGESTION
from logitree.estimate.components import Multilevel
from logitree.estimate.sampling.coordinates import Coordinates
from logitree.estimate.sampling.density import Density
from logitree.estimate.sampling.heavy_links import HeavyLink
from logitree.estimate.sampling.propriety import require_proper
from logitree.estimate.sampling.run import Run
from logitree.estimate.sampling.tuning import warmed_up
from logitree.estimate.separation import ONLY_ROUGH
from logitree.inference.draws import DISPERSION, Draws
from logitree.inference.fitted import FittedModel
from logitree.limits import MAX_DRAWN_VALUES
from logitree.model.account import Account
from logitree.model.plans import posterior_of
from logitree.model.posterior import Posterior
from logitree.model.structure import Structure
from logitree.parallel import Progress, single_threaded_blas, thread_map

METHOD = "Hamiltonian Monte Carlo"
# With shorter chains or fewer, some parameter of a large model has an R-hat of 1.01 by chance.
_CHAIN_LENGTH = 250
_FEWEST_CHAINS = 8
_MOST_CHAINS = 16
FEWEST_DRAWS = _FEWEST_CHAINS * _CHAIN_LENGTH
# With fewer rows, threads would only wait for one another.
_THREADED_FROM_ROWS = 10_000
_COVARIANCE_REMARK = (
    "Sampling needs a prior for how much groups vary, so that has the default one even though "
    "the coefficients have none."
)


def require_room(structure: Structure, draws: int) -> None:
    if structure.size * draws > MAX_DRAWN_VALUES:
        raise LimitError(
            f"{draws:,} draws of {structure.size:,} parameters are more than the limit of "
            f"{MAX_DRAWN_VALUES:,} values. Ask for fewer draws, or use fewer group terms."
        )


def sample_model(
    model: FittedModel, table: Table, draws: int, rng: np.random.Generator
) -> tuple[FittedModel, list[str]]:
    """For a fit to the one data set `table`. With it come any complaints about the chains."""
    structure = model.structure
    count = min(max(draws // _CHAIN_LENGTH, _FEWEST_CHAINS), _MOST_CHAINS)
    length = -(-draws // count)
    with single_threaded_blas:
        posterior = replace(posterior_of(model.spec, table, structure.encoding), quiet=True)
        densities = [Density(model, posterior, stages) for stages in independent_blocks(posterior)]
        for density in densities:
            for part in density.block.parts:
                require_proper(part)
            for heavy in HeavyLink.all_in(density, structure):
                heavy.check_mode(model.params)
        others = tuple(name for density in densities for name in density.others)
        store = np.empty((structure.size + len(others), count, length))

        def run(case: tuple[Density, np.random.Generator]) -> tuple[list[str], int]:
            density, stream = case
            rows = np.append(density.places, structure.size + np.arange(len(density.others)))
            # A path that overflows is rejected, which is all that needs doing.
            with np.errstate(all="ignore"):
                chains = warmed_up(Coordinates(density, density.mode(model)), count, stream)
                complaints = Run(model, density, chains, store, rows, progress).until_mixed()
            return complaints, len(chains.diverged)

        cases = list(zip(densities, rng.spawn(len(densities)), strict=True))
        with Progress("Sampling", length * len(cases)) as progress:
            threaded = len(posterior.rows.weights) >= _THREADED_FROM_ROWS
            results = thread_map(run, cases, threaded=threaded)
    found = Draws(
        values=store.reshape(len(store), count * length),
        others=others,
        chains=count,
        divergences=sum(diverged for _, diverged in results),
    )
    for density, (faults, _) in zip(densities, results, strict=True):
        for heavy in HeavyLink.all_in(density, structure):
            heavy.check_draws(found.values, have_mixed=not faults)
    complaints = [complaint for some, _ in results for complaint in some]
    account = _account(model.account, densities, complaints)
    if posterior.beliefs:
        statements = posterior.beliefs.statements.take(posterior.beliefs.stated)
        some = found.params.T[:: found.total // _CHAIN_LENGTH]
        predicted = np.mean([statements.structure.predict(statements.rows, at) for at in some], 0)
        fitted = statements.averaged(predicted).tolist()
        pairs = zip(account.beliefs, fitted, strict=True)
        account = replace(account, beliefs=tuple(replace(b, fitted=p) for b, p in pairs))
    return with_draws(replace(model, account=account), found), complaints


def independent_blocks(posterior: Posterior) -> list[list[int]]:
    """The sets of stages that nothing ties together, less any with nothing to estimate."""
    stages = list(range(len(posterior.plans)))
    if posterior.joined_by:
        return [stages]
    structure = posterior.structure
    return [[s] for s in stages if len(structure.stage_coefficients[s]) or structure.groups_in(s)]


def _account(account: Account, densities: Sequence[Density], complaints: list[str]) -> Account:
    """Without what it said about the mode, or about the approximations made there."""
    stages = list(account.stages)
    for density in densities:
        for component in density.block.components:
            for position, part in component.parts.items():
                stage = stages[density.stages[position]]
                notes = part.notes
                remarks = [
                    remark.replace(ONLY_ROUGH, "").removesuffix(SUGGESTION)
                    for remark in stage.remarks
                    if ONLY_ROUGH in remark
                ]
                if isinstance(component, Multilevel) and part is component.first:
                    notes = component.notes + notes
                    remarks += [_COVARIANCE_REMARK] * (not component.marginal.has_prior)
                stages[density.stages[position]] = replace(
                    stage, engine="numpy", method=METHOD, notes=notes, remarks=tuple(remarks)
                )
    stages[0] = replace(stages[0], notes=(*complaints, *stages[0].notes))
    return replace(account, stages=tuple(stages))


def with_draws(model: FittedModel, draws: Draws) -> FittedModel:
    """Its parameters are their means; its dispersion and pooling's scales are medians."""
    structure = model.structure
    account = model.account
    if DISPERSION in draws.others:
        dispersion = float(np.median(draws.other(DISPERSION)))
        structure = replace(structure, rule=structure.rule.with_dispersion(dispersion))
    if pooling := account.pooling:
        scale = pooling.scale.copy()
        shared: Floats = pooling.shared.scale.copy()
        lines = list(pooling.scales)
        for position, line in enumerate(lines):
            if math.isnan(line.error):
                continue
            values = draws.other(line.term)
            median = float(np.median(values))
            lines[position] = replace(line, estimate=median, error=float(values.std(ddof=1)))
            if line.group == "stage":
                scale[pooling.scale == line.estimate] = median
            else:
                is_learned = np.isclose(shared * pooling.spread, line.estimate, rtol=1e-12, atol=0)
                shared[is_learned] *= median / line.estimate
        prior = replace(pooling.shared, scale=shared)
        pooling = replace(pooling, scale=scale, shared=prior, scales=tuple(lines))
        account = replace(account, pooling=pooling)
    params = draws.params.mean(axis=1)
    return replace(model, structure=structure, params=params, uncertainty=draws, account=account)


def warn_of(complaints: Sequence[str]) -> None:
    for complaint in dict.fromkeys(complaints):
        warn(complaint, SamplingWarning)
