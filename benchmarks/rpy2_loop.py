"""The loop that a user would write by hand. Runs on the reference installation's Python."""

import sys

import pandas as pd
from rpy2 import robjects
from rpy2.robjects import pandas2ri
from rpy2.robjects.packages import importr

from benchmarks.measure import seconds

arm, stats = importr("arm"), importr("stats")
frame = pd.read_csv(sys.argv[1])
categories = frame.y.value_counts().index


def fit():
    results = []
    for position, category in enumerate(categories[:-1]):
        rows = frame[frame.y.isin(categories[position:])]
        with (robjects.default_converter + pandas2ri.converter).context():
            in_r = robjects.conversion.get_conversion().py2rpy(rows.assign(y=rows.y == category))
        stage = arm.bayesglm(robjects.Formula("y ~ ."), family=stats.binomial(), data=in_r)
        results.append((list(stats.coef(stage)), list(stats.vcov(stage))))
    return results


print(seconds(fit))
