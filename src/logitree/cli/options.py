"""Options that several commands share, and the data files that they describe."""

from __future__ import annotations

import csv
import functools
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import click
import pandas as pd

from logitree.errors import SpecError
from logitree.io.readers.files import read_data
from logitree.io.readers.request import EVERY_COLUMN, Layout, Request, fold
from logitree.results.fit import Fit
from logitree.spec.labels import spell
from logitree.spec.tree import Ordered

Command = Callable[..., Any]
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)

format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "csv", "json"]),
    help="A readable table (the default), or CSV or JSON for other programs.",
)
_READER_OPTIONS = {
    "missing": click.option(
        "--na",
        "missing",
        multiple=True,
        metavar="[COLUMN=]CODE",
        help="A value or label that means missing; '' if words such as NA are categories.",
    ),
    "text": click.option(
        "--text", multiple=True, metavar="COLUMN", help="Read this column as categories."
    ),
    "numbers": click.option(
        "--number", "numbers", multiple=True, metavar="COLUMN", help="Read this column as numbers."
    ),
    "levels": click.option(
        "--levels",
        multiple=True,
        metavar="COLUMN=A,B,C",
        help="A column's categories, in order, the baseline first.",
    ),
    "separator": click.option(
        "--sep", "separator", metavar="CHAR", help="The separator, if it is not found unaided."
    ),
    "decimal": click.option(
        "--decimal", type=click.Choice([".", ","]), help="The decimal mark, if it is ambiguous."
    ),
    "encoding": click.option("--encoding", help="The text's encoding, if not UTF-8."),
    "sheet": click.option("--sheet", help="The spreadsheet's sheet."),
    "header": click.option(
        "--header", type=click.IntRange(1), metavar="ROW", help="The row that names the columns."
    ),
}
# A number that is not written as Python would write it, such as 01.
_PADDED_NUMBER = re.compile(r"(?!(0|-?[1-9]\d*)\Z)[-+]?[\d.,]+(e[-+]?\d+)?", re.IGNORECASE)


def reader_options(command: Command) -> Command:
    """Adds the options that describe a data file, and passes them on as one dict, `reading`."""

    @functools.wraps(command)
    def gathered(**arguments: Any) -> Any:
        reading = {name: arguments.pop(name) for name in _READER_OPTIONS}
        reading["missing"] = list(map(_split_code, reading["missing"]))
        reading["levels"] = dict(map(_split_levels, reading["levels"]))
        if (separator := reading["separator"]) is not None:
            reading["separator"] = "\t" if separator in ("\\t", "tab") else separator
            if len(reading["separator"]) != 1:
                raise click.BadParameter("give one character, or 'tab'.", param_hint="--sep")
        layout = Layout(**{part.name: reading.pop(part.name) for part in fields(Layout)})
        return command(reading=reading | {"layout": layout}, **arguments)

    decorated: Command = gathered
    for option in reversed(_READER_OPTIONS.values()):
        decorated = option(decorated)
    return decorated


def _split_code(text: str) -> tuple[str, str]:
    name, equals, code = text.partition("=")
    return (name, code) if equals else (EVERY_COLUMN, text)


def split_pair(text: str, example: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals and value):
        raise click.BadParameter(f"{text!r} should look like {example}.")
    return name, value


def _split_levels(text: str) -> tuple[str, list[str]]:
    name, value = split_pair(text, "size=small,medium,large")
    levels = next(csv.reader([value], skipinitialspace=True))
    if len(set(levels)) < len(levels):
        raise click.BadParameter(f"{text!r} lists a category twice.", param_hint="--levels")
    return name, levels


def with_reading(fit: Fit, reading: dict[str, Any]) -> Fit:
    """The fit, remembering how its file was read."""
    remembered = reading | {"layout": asdict(reading["layout"])}
    return replace(fit, account=replace(fit.account, reading=remembered))


def _recalled(fit: Fit, names: Sequence[str], reading: dict[str, Any]) -> dict[str, Any]:
    """The options given now, and for the columns `names` those that the fit remembers."""
    before = fit.account.reading
    if not before:
        return reading
    spellings = {fold(name): name for name in names} | {name: name for name in names}

    def wanted(name: str) -> str | None:
        return spellings.get(name, spellings.get(fold(name)))

    retyped = set(map(wanted, (*reading["text"], *reading["numbers"], *reading["levels"])))
    kept = set(names) - retyped
    # An empty code says that nothing else is missing, and so sets the remembered ones aside.
    cleared = {name and wanted(name) for name, code in reading["missing"] if not code}
    missing = [(name and wanted(name), code) for name, code in before["missing"]]
    missing = [
        (column, code)
        for name, code in missing
        for column in (names if name == EVERY_COLUMN else [name])
        if column is not None and not cleared & {column, EVERY_COLUMN}
    ]
    return reading | {
        "missing": [*missing, *reading["missing"]],
        "text": [*kept & set(map(wanted, before["text"])), *reading["text"]],
        "numbers": [*kept & set(map(wanted, before["numbers"])), *reading["numbers"]],
        "listed": {wanted(n): given for n, given in before["levels"].items() if wanted(n) in kept},
        "usual": Layout(**before["layout"]),
    }


def read_for_model(
    fit: Fit,
    path: Path,
    names: Sequence[str],
    reading: dict[str, Any],
    keep: Sequence[str] = (),
    optional: Sequence[str] = (),
) -> pd.DataFrame:
    """Read the columns `names`, and any of the `optional`, typed as when `fit` was trained."""
    optional = [name for name in dict.fromkeys(optional) if name not in (*names, *keep)]
    names = [*names, *optional]
    reading = _recalled(fit, names, reading)
    encoding = fit.structure.encoding
    rule = fit.rule
    bare = [variable for variable in encoding.variables if variable.expression.code is None]
    levels = {v.expression.inputs[0]: v.levels for v in bare if v.levels}
    levels |= {known.name: known.levels for known in encoding.inputs if known.levels}
    numbers = [v.expression.inputs[0] for v in bare if not v.levels]
    numbers += [known.name for known in encoding.inputs if known.kind == "number"]
    if fit.account.outcome in names and rule.categories and isinstance(rule.categories[0], str):
        levels[fit.account.outcome] = tuple(map(spell, rule.categories))
    text = [known.name for known in encoding.inputs if known.kind == "text"]
    text += [
        name
        for grouping in encoding.groupings
        for name, keys in zip(grouping.columns, grouping.keys, strict=True)
        if name in names and name not in numbers and any(map(_PADDED_NUMBER.fullmatch, keys))
    ]
    # A new file may well have new groups.
    listed = {
        name: given
        for name, given in reading.get("listed", {}).items()
        if name not in encoding.group_columns
    }
    text += reading.get("listed", {}).keys() - listed.keys()
    return read_data(
        Request(
            path=path,
            wanted=names,
            optional=optional,
            predicting=True,
            levels=listed | levels | reading["levels"],
            numbers=[*numbers, *reading["numbers"]],
            text=[*text, *reading["text"]],
            verbatim=[name for name in keep if name not in names],
            missing=reading["missing"],
            layout=reading["layout"],
            usual=reading.get("usual", Layout()),
        )
    )


_TOKEN = re.compile(r"""\s*(?:("(?:[^"\\]|\\.)*")|'([^']*)'|([][,<])|([^][,<"']+))\s*""")


def parse_tree(text: str) -> Any:
    """`a, [b, c]` nests, and `low < mid < high` is an ordered stage. Labels may be quoted."""
    if text == "frequency":
        return text
    matches = list(_TOKEN.finditer(text))
    malformed = SpecError(
        f"Cannot read the tree {text!r}. Write it like: a, [b, c], low < mid < high"
    )
    if "".join(match[0] for match in matches) != text:
        raise malformed
    open_lists: list[list[Any]] = [[]]
    previous: str | None = ","
    for quoted, single, sign, bare in (match.groups() for match in matches):
        current = open_lists[-1]
        expects_item = previous in (",", "[", "<")
        if expects_item != (sign in (None, "[")) or (sign == "]" and not open_lists[1:]):
            raise malformed
        if sign == "[":
            current.append([])
            open_lists.append(current[-1])
        elif sign == "]":
            open_lists.pop()
        elif sign == "<" and not isinstance(current[-1], tuple):
            current[-1] = (current[-1],)
        elif sign is None:
            label = json.loads(quoted, strict=False) if quoted else bare.strip() if bare else single
            current.append((*current.pop(), label) if previous == "<" else label)
        previous = sign
    if open_lists[1:] or previous in (",", "[", "<"):
        raise malformed
    return _with_ordered(open_lists[0])


def _with_ordered(item: Any) -> Any:
    if isinstance(item, tuple):
        return Ordered(*item)
    return list(map(_with_ordered, item)) if isinstance(item, list) else item
