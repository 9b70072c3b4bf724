"""`lt.table`, and the object that it returns."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from numbers import Integral
from os import PathLike
from typing import Any, Literal

import pandas as pd

from logitree.errors import SpecError, require_choice, suggestion
from logitree.inference.coefficients import WITHOUT_RATIOS, ratio_names
from logitree.inference.fitted import FittedModel
from logitree.io.atomic import replacing
from logitree.results.printing import ResultFrame, screen_width
from logitree.results.tables import content, markup
from logitree.results.tables.sheet import Sheet
from logitree.spec.arguments import DEFAULT_LEVEL, flag
from logitree.spec.labels import spell


@dataclass(frozen=True, eq=False, repr=False)
class ModelTable:
    """Models side by side. Print it, leave it at the end of a notebook's cell, or export it.

    LaTeX, Markdown and Word need the `tables` extra. In text, LaTeX and Word, columns that
    do not fit across the page continue in another panel below.
    """

    _sheet: Sheet
    _estimates: pd.DataFrame

    def __repr__(self) -> str:
        return markup.as_text(self._sheet, screen_width())

    def to_html(self) -> str:
        """A `<table>` that carries its own styles."""
        return markup.as_html(self._sheet)

    _repr_html_ = to_html

    def to_latex(self, *, label: str | None = None, longtable: bool = False) -> str:
        """For a document that loads booktabs. With a caption, it is a float.

        `label` is the key for `\\ref`. `longtable` uses that package, to run over several pages.
        """
        _require("pylatexenc", "LaTeX")
        if label is not None and not self._sheet.caption:
            raise SpecError("label= refers to a caption. Give one, as in lt.table(caption=...).")
        if label is not None and not (isinstance(label, str) and re.fullmatch(r"[\w:.-]+", label)):
            raise SpecError(f"label may hold only letters, digits and _ : . -; got {label!r}.")
        return markup.as_latex(self._sheet, label, flag("longtable", longtable))

    def to_markdown(self) -> str:
        """A pipe table, as GitHub, pandoc and Quarto read."""
        _require("tabulate", "Markdown")
        return markup.as_markdown(self._sheet)

    def to_docx(self, path: str | PathLike[str]) -> None:
        """Write a Word document that holds the table."""
        _require("docx", "Word")
        from logitree.results.tables import word

        with replacing(path) as scratch:
            word.write(self._sheet, scratch)

    def to_frame(self) -> pd.DataFrame:
        """The unrounded numbers, with a row for each `model`, `stage` and `term`."""
        return ResultFrame(self._estimates.drop(columns=["line", "repeat"]))


def table(
    fits: Mapping[Any, FittedModel] | Sequence[FittedModel] | FittedModel,
    *,
    exponentiate: bool | Sequence[str] = False,
    below: Literal["std_error", "interval", "none"] | None = None,
    level: float | None = None,
    terms: Sequence[str] | Mapping[str, str] | None = None,
    digits: int = 3,
    stars: bool = False,
    caption: str | None = None,
) -> ModelTable:
    """The coefficients of some fits side by side, with a column for each stage or category.

    Args:
        fits: By name. Those in a list are numbered.
        exponentiate: Show ratios, as `Fit.tidy` does: for every model, or for those named.
        below: What goes under each estimate. By default its standard error or, with
            `exponentiate` or `level`, its interval.
        level: Of the intervals; 0.95 by default.
        terms: The coefficients to show, in order; or a dict that also gives their labels.
        digits: Decimals. An estimate whose error would round to zero gets more.
        stars: Mark p-values under 0.05, 0.01 and 0.001.
        caption: The table's title.
    """
    named = content.named(fits)
    exponentiated = _exponentiated(exponentiate, named)
    if below is None:
        below = "interval" if exponentiated or level is not None else "std_error"
    require_choice("below", below, ("std_error", "interval", "none"))
    if not isinstance(digits, Integral) or isinstance(digits, bool) or not 0 <= digits <= 8:
        raise SpecError(f"digits must be a whole number from 0 to 8; got {digits!r}.")
    if not isinstance(caption, str | None):
        raise SpecError(f"caption must be text; got {caption!r}.")
    request = content.Request(
        fits=named,
        exponentiated=exponentiated,
        below=below,
        level=DEFAULT_LEVEL if level is None else level,
        terms=_labels(terms),
        digits=int(digits),
        stars=flag("stars", stars),
        caption=caption,
    )
    estimates = content.estimates(request)
    return ModelTable(content.sheet(request, estimates), estimates)


def _exponentiated(given: Any, fits: dict[str, FittedModel]) -> frozenset[str]:
    if isinstance(given, str | list | tuple | set):
        names = [given] if isinstance(given, str) else [spell(name) for name in given]
    else:
        names = list(fits) if flag("exponentiate", given) else []
    others = " Name the other models, as in exponentiate=[name]." * (len(fits) > 1)
    require_ratios(fits, names, WITHOUT_RATIOS + others)
    return frozenset(names)


def require_ratios(fits: Mapping[str, FittedModel], names: Sequence[str], advice: str) -> None:
    """Refuse, with this `advice`, any of the named models whose slopes are not logs of ratios."""
    for name in names:
        if name not in fits:
            raise SpecError(f"There is no model {name!r} to exponentiate. {suggestion(name, fits)}")
        try:
            ratio_names(fits[name], advice)
        except SpecError as error:
            raise SpecError(f"In the model {name!r}: {error}") from None


def _labels(terms: Any) -> dict[str, str] | None:
    if terms is None:
        return None
    if isinstance(terms, str):
        terms = [terms]
    if not (isinstance(terms, Mapping) or pd.api.types.is_list_like(terms)) or not len(terms):
        raise SpecError(f"terms must list some coefficients, or map them to labels; got {terms!r}.")
    pairs = terms.items() if isinstance(terms, Mapping) else zip(terms, terms, strict=True)
    return {spell(term): spell(label) for term, label in pairs}


def _require(module: str, what: str) -> None:
    if find_spec(module) is None:
        raise SpecError(f"To write {what}, install logitree with its 'tables' extra.")
