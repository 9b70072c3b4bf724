"""Simulated counts of activities, for persons within families, and how they go together."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.special import softmax

import logitree as lt

rng = np.random.default_rng(0)
people = pd.DataFrame(
    {"family": np.repeat(np.arange(150), 4), "person": np.tile(np.arange(4), 150)}
)
people["age"] = rng.uniform(10, 70, len(people)).round()

# Log-odds against rest. Families that work more do more chores; persons who work more play less.
by_family = rng.multivariate_normal(np.zeros(3), [[0.5, 0.3, 0], [0.3, 0.5, 0], [0, 0, 0.3]], 150)
by_person = rng.multivariate_normal(np.zeros(3), [[0.6, 0, -0.3], [0, 0.4, 0], [-0.3, 0, 0.6]], 600)
odds = by_family[people.family] + by_person + np.outer(people.age - 40, [0.01, 0.01, -0.03])
activities = ["rest", "work", "chores", "play"]
people[activities] = rng.multinomial(40, softmax(np.column_stack([np.zeros(600), odds]), axis=1))

fit = lt.multinom("cbind(rest, work, chores, play) ~ age + (1 | family/person)", people)
print(fit.scales.round(2).to_string())

# Forty observations of each of two members of a family that the study lacks.
new = pd.DataFrame({"family": "new", "person": [1, 2], "age": [45, 12], "observations": 40})
print(fit.simulate(new, 2, trials="observations", seed=0))
