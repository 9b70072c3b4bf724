"""A simulated poststratification: a biased poll, a census of cells, and each state's truth."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

FORMULA = "y ~ male + lean + (1 | state) + (1 | age) + (1 | education)"
_LEVELS = {"state": 30, "age": 6, "education": 5}
_SD = {"state": 0.6, "age": 0.4, "education": 0.4}
# The poll reaches nobody in the first so many states.
_UNSEEN = 5


@dataclass(frozen=True)
class Country:
    """A true model with three crossed intercepts, and a poll that favours the old and educated.

    Attributes:
        outcome: One of `outcomes`.
        intercepts: One for each linear predictor.
        across: The correlation of a group's effects between those.
    """

    outcome: Any
    intercepts: tuple[float, ...]
    across: float = 0.0

    def sample(self, rng, size):
        sizes = _LEVELS | {"male": 2}
        cells = pd.MultiIndex.from_product(map(range, sizes.values()), names=sizes)
        cells = cells.to_frame(index=False)
        states = cells["state"].to_numpy()
        cells["lean"] = rng.normal(size=_LEVELS["state"])[states]
        cells["people"] = rng.gamma(2, 1, len(cells)) * rng.gamma(3, 1, _LEVELS["state"])[states]
        eta = np.add.outer((0.3 * cells["male"] + 0.4 * cells["lean"]).to_numpy(), self.intercepts)
        for name, count in _LEVELS.items():
            common = np.sqrt(self.across) * rng.normal(size=(count, 1))
            apart = np.sqrt(1 - self.across) * rng.normal(size=(count, len(self.intercepts)))
            eta += _SD[name] * (common + apart)[cells[name].to_numpy()]
        means = self.outcome.mean(self.outcome.inverse_link(eta), cells)
        chance = cells["people"] * (1 + cells["age"] + cells["education"]) * (states >= _UNSEEN)
        asked = rng.choice(len(cells), size, p=chance / chance.sum())
        answers = self.outcome.draw(means[asked], rng.random(size))
        return Poll(cells.iloc[asked].assign(y=answers), cells, means, rng)


@dataclass(frozen=True)
class Poll:
    """The `data` to fit, and the census's `cells` with their true `means`."""

    data: pd.DataFrame
    cells: pd.DataFrame
    means: np.ndarray
    rng: np.random.Generator

    def truth(self, by=None):
        """Cells of `by` by categories."""
        keys = self.cells[by] if by else np.zeros(len(self.cells))
        people = self.cells["people"]
        totals = pd.DataFrame(self.means).mul(people, axis=0).groupby(keys).sum()
        return totals.div(people.groupby(keys).sum(), axis=0).to_numpy()


def _covered(trial, truth, **options):
    table = trial.fit.average(trial.sample.cells, weights="people", **options)
    low, high = (table[name].to_numpy().reshape(truth.shape) for name in ("conf_low", "conf_high"))
    return (low <= truth) & (truth <= high)


def _states(trial):
    return _covered(trial, trial.sample.truth("state"), by="state")


def _differences(trial):
    truth = trial.sample.truth("state")
    return _covered(trial, truth[:-1] - truth[-1], by="state", versus=len(truth) - 1).mean()


def _draws(trial):
    poll = trial.sample
    drawn = trial.fit.predict_draws(poll.cells, 400, by="state", weights="people", seed=poll.rng)
    low, high = np.quantile(drawn, [0.025, 0.975], axis=0, method="weibull")
    truth = poll.truth("state").ravel()
    return ((low <= truth) & (truth <= high)).mean()


# For each output, the share of a trial's intervals that cover.
SCORES = {
    "polled states": lambda trial: _states(trial)[_UNSEEN:].mean(),
    "unseen states": lambda trial: _states(trial)[:_UNSEEN].mean(),
    "nation": lambda trial: _covered(trial, trial.sample.truth()).mean(),
    "state differences": _differences,
    "state draws": _draws,
}
