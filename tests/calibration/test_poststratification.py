"""The first replicates of a simulated poststratification."""

from benchmarks.calibration.poststratification import SETTINGS
from benchmarks.calibration.simulation import simulate


def test_states_are_covered_whether_polled_or_not():
    setting = next(each for each in SETTINGS if each.name.startswith("binomial"))
    result = simulate(setting, 1500, 60, ("polled states", "unseen states", "state draws"))
    # At least 300 intervals stand behind each rate, so its standard error is under 1.5 points.
    for name, tally in result.under_truth.items():
        assert not tally.errors, name
        assert 0.91 <= tally.rate <= 0.99, name
