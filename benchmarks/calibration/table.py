"""The results as one Markdown table."""

from benchmarks.calibration.outputs import OUTPUTS
from benchmarks.calibration.simulation import REPLICATES, REPLICATES_FOR_A_MISS
from benchmarks.measure import header, row

COLUMNS = list(dict.fromkeys(output.column for output in OUTPUTS.values()))
TITLE = f"""\
Percentages in {REPLICATES} data sets from a true model, or {REPLICATES_FOR_A_MISS:,} for a rate
that missed in those: coverage of 95% intervals, and then
false alarms of 5% tests, with their power in brackets. Bold marks a miss: coverage outside 92 to
98, or false alarms outside 2 to 8 (above 2.5 for a belief's 1% test). A dagger marks a rate outside
those that is expected there, of a sparse or shrunken estimate."""


def print_table(results):
    header(TITLE, "Setting", "Rows", *COLUMNS)
    verdicts, failures = [], {}
    for result in results:
        cells = {column: [] for column in COLUMNS}
        for name in filter(result.setting.outputs.__contains__, OUTPUTS):
            output = OUTPUTS[name]
            text, holds = _judge(result, name)
            cells[output.column].append(
                f"{output.label} {text if holds else f'**{text}**'}".strip()
            )
            verdicts.append(holds)
            if not holds and (errors := result.errors(name)):
                line = f"- {result.setting.name}, {result.size:,} rows: {errors[0]!r}"
                failures.setdefault(line, []).append(f"{name} ({len(errors)})")
        row(result.setting.name, f"{result.size:,}", *(", ".join(cell) for cell in cells.values()))
    print(f"\n{verdicts.count(False)} of {len(verdicts)} rates miss.")
    for line, outputs in failures.items():
        print(f"{line}, in {', '.join(outputs)}")


def _judge(result, name):
    """A cell's text, and whether the rate is acceptable."""
    setting, tally = result.setting, result.under_truth[name]
    if name in setting.refused and result.was_rightly_refused(name):
        return "refused", True
    if not tally.scores:
        return "failed", False
    percent = round(100 * tally.rate, 6)
    holds = _within(percent, setting.band(name, result.size))
    is_usual = _within(percent, OUTPUTS[name].band)
    # Whole numbers are compact, but would round a near miss into the band.
    text = f"{percent:.0f}" if is_usual else f"{percent:.1f}"
    if holds and not is_usual:
        text += "†"
    if name in result.under_alternative:
        power = result.under_alternative[name].rate
        text += f" ({100 * power:.0f})"
        holds = holds and power >= setting.least_power.get(name, 0)
    return text, holds and not result.errors(name) and name not in setting.refused


def _within(percent, band):
    return round(100 * band[0], 6) <= percent <= round(100 * band[1], 6)
