"""Seeded random models with proper priors, which must all fit and keep the invariants.

`python -m benchmarks random_models` examines seeds 1,000 to 2,999. Any other range, or one seed
again, is `python -m benchmarks.random_models FIRST STOP`. `cases.draw(seed)` rebuilds one case.
"""

from collections import defaultdict

from joblib import Parallel, delayed, parallel_config

from benchmarks.measure import duration, header, row
from benchmarks.random_models.cases import kind_of
from benchmarks.random_models.invariants import examine

SEEDS = range(1000, 3000)
PROCESSES = 2
SLOW_SECONDS = 10


def run(wanted, seeds=SEEDS):
    chosen = [seed for seed in seeds if wanted(kind_of(seed))]
    by_kind, problems = defaultdict(list), []
    with parallel_config(backend="loky", inner_max_num_threads=1):
        for report in Parallel(PROCESSES)(delayed(examine)(seed) for seed in chosen):
            by_kind[kind_of(report.seed)].append(report)
            found = [f"{name}: {text}" for name, text in report.failures.items()]
            if report.seconds > SLOW_SECONDS:
                found.append(f"the fit took {duration(report.seconds)}")
            if found:
                problems.append(f"- Seed {report.seed}, {report.call}: {'; '.join(found)}")
    header(
        f"Random models with priors: seeds {seeds.start:,} to {seeds.stop - 1:,}",
        *("Kind", "Models", "Did not fit", "Broke an invariant"),
        *(f"Over {SLOW_SECONDS} s", "Slowest fit (CPU)"),
    )
    for kind, reports in sorted(by_kind.items()):
        unfitted = sum("fit" in report.failures for report in reports)
        broken = sum(bool(report.failures) for report in reports) - unfitted
        times = [report.seconds for report in reports]
        slow = sum(seconds > SLOW_SECONDS for seconds in times)
        row(kind, len(reports), unfitted, broken, slow, duration(max(times)))
    print("", *problems, sep="\n")
