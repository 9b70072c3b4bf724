"""A row of the table: what is simulated, and the rates that result."""

import warnings
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

import logitree as lt
from benchmarks.calibration.outputs import OUTPUTS, Trial
from benchmarks.calibration.worlds import World

# A true rate of 5% then has a standard error of 1.1 points, so a band of 3 points is 2.75 of them.
REPLICATES = 400
# Among hundreds of rates a few then miss by chance, so a miss is measured on this many in all.
REPLICATES_FOR_A_MISS = 1600
# Power needs less precision than size, and gets one replicate for each so many.
POWER_EVERY = 8
# A departure of this over the root of the number of rows gives middling power at every size.
_DEPARTURE = 6.0


@dataclass(frozen=True, eq=False)
class Setting:
    """A true model, a way to fit it, and the outputs to score.

    Attributes:
        name: For the table, and for `--only`.
        world: The true model.
        fit: Given a formula and a `Sample`, the fit.
        outputs: Keys of `OUTPUTS`.
        formula: Of the true model, with its terms joined by " + ".
        sizes: Numbers of rows. The table has a line for each.
        tested: The term whose hypothesis is true.
        alternative: Where power is measured. By default, the world with a slope on `z`, and
            with a curve in `x` for `check` to find.
        overlapping: Whether the stages are overlapping splits, and not those of the world.
        bands: Acceptable rates that differ from the output's own, by output or (output, size).
        least_power: By output, the power below which it misses.
        refused: By output, a word of the `SpecError` that is its right answer.
        replicates: How many data sets are drawn.
    """

    name: str
    world: World
    fit: Callable
    outputs: tuple[str, ...]
    formula: str = "y ~ x + z + t"
    sizes: tuple[int, ...] = (150, 1000)
    tested: str = "z"
    alternative: World | None = None
    overlapping: bool = False
    bands: Mapping = field(default_factory=dict)
    least_power: Mapping[str, float] = field(default_factory=dict)
    refused: Mapping[str, str] = field(default_factory=dict)
    replicates: int = REPLICATES

    def band(self, output, size):
        return self.bands.get((output, size), self.bands.get(output, OUTPUTS[output].band))

    def departed(self, size):
        step = _DEPARTURE * self.world.outcome.noise / np.sqrt(size)
        curve = step if "check" in self.outputs else 0.0
        return self.alternative or replace(self.world, departure=step, curve=curve)


@dataclass
class Tally:
    """One output's score in each replicate, and the errors where it had none."""

    scores: list[float] = field(default_factory=list)
    errors: list[Exception] = field(default_factory=list)

    @property
    def rate(self):
        return float(np.mean(self.scores)) if self.scores else np.nan


@dataclass(frozen=True)
class Result:
    """By output, its tally under the true model and, for a test, under the alternative."""

    setting: Setting
    size: int
    under_truth: dict[str, Tally]
    under_alternative: dict[str, Tally]

    def was_rightly_refused(self, output):
        tally, word = self.under_truth[output], self.setting.refused[output]
        right = (isinstance(error, lt.SpecError) and word in str(error) for error in tally.errors)
        return not tally.scores and all(right)

    def errors(self, output):
        return self.under_truth[output].errors + self.under_alternative.get(output, Tally()).errors


def simulate(setting, size, replicates=None, outputs=None):
    """Score a setting's outputs, or only some. Fewer replicates are the first of the full run."""
    replicates = replicates or setting.replicates
    outputs = outputs or setting.outputs
    tests = [name for name in outputs if OUTPUTS[name].is_test and name not in setting.refused]
    # Where power has a floor, it is measured as precisely as size.
    for_power = replicates if setting.least_power else replicates // POWER_EVERY
    under_truth = _tally(setting, setting.world, size, range(replicates), outputs)
    missed = [name for name in outputs if _misses(under_truth[name], setting.band(name, size))]
    if missed and replicates == setting.replicates:
        more = _tally(
            setting, setting.world, size, range(replicates, REPLICATES_FOR_A_MISS), missed
        )
        for name in missed:
            under_truth[name].scores += more[name].scores
            under_truth[name].errors += more[name].errors
    seeds = range(setting.replicates, setting.replicates + for_power) if tests else ()
    under_alternative = _tally(setting, setting.departed(size), size, seeds, tests)
    return Result(setting, size, under_truth, under_alternative)


def _misses(tally, band):
    return bool(tally.scores) and not band[0] <= round(tally.rate, 8) <= band[1]


def _tally(setting, world, size, seeds, outputs):
    tallies = defaultdict(Tally)
    for seed in seeds:
        rng = np.random.default_rng([zlib.crc32(setting.name.encode()), size, seed])
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            sample = world.sample(rng, size)
            # Any error is counted and shown, so that one broken output hides no other.
            try:
                fit = setting.fit(setting.formula, sample)
            except Exception as error:
                for name in outputs:
                    tallies[name].errors.append(error.with_traceback(None))
                continue
            trial = Trial(setting, sample, fit, frozenset(each.category for each in caught))
            for name in outputs:
                try:
                    tallies[name].scores.append(float(OUTPUTS[name].score(trial)))
                except Exception as error:
                    tallies[name].errors.append(error.with_traceback(None))
    return dict(tallies)
