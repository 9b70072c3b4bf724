"""Whether stated rates are true: coverage and false alarms in seeded simulations.

`outcomes` and `worlds` hold the true models, `outputs` scores what a fit says against them, and
`settings` lists the rows of the table. To cover a new kind of fit, add a `Setting` to `settings`.
To cover a new question, add an `Output` to `outputs`, and name it in the settings that answer it.
"""

from joblib import Parallel, delayed, parallel_config

from benchmarks.calibration.settings import SETTINGS
from benchmarks.calibration.simulation import simulate
from benchmarks.calibration.table import print_table

PROCESSES = 2


def run(wanted):
    cases = [(each, size) for each in SETTINGS if wanted(each.name) for size in each.sizes]
    with parallel_config(backend="loky", inner_max_num_threads=1):
        parallel = Parallel(PROCESSES, batch_size=1, return_as="generator")
        print_table(parallel(delayed(simulate)(*case) for case in cases))
