"""Every refusal and warning that logitree raises, and helpers that word them."""

from __future__ import annotations

import difflib
import sys
import warnings
from collections.abc import Collection, Iterable
from pathlib import Path

_PACKAGE_FOLDER = str(Path(__file__).parent)


class LogitreeError(Exception):
    """Base class of every refusal."""


class SpecError(LogitreeError, ValueError):
    """An argument, such as a tree, a prior or a link, makes no sense."""


class FormulaError(SpecError):
    """A formula cannot be parsed, is not allowed, or names an unknown column."""


class DataError(LogitreeError, ValueError):
    """The data cannot be used as they are."""


class LimitError(LogitreeError, ValueError):
    """The input is past one of the stated size limits."""


class FitError(LogitreeError):
    """The model has no usable estimate on these data."""


class SeparationError(FitError):
    """Predictors separate the outcomes, so that a flat prior gives infinite estimates."""


class CollinearityError(FitError):
    """Columns are redundant, so that a flat prior gives no unique estimate."""


class ConvergenceError(FitError):
    """The iterations ended without reaching an estimate."""


class FileError(LogitreeError):
    """A file cannot be read as what it should be, or cannot be written."""


class RError(LogitreeError):
    """R reported an error."""


class RuntimeSetupError(LogitreeError):
    """R could not be installed, found or started."""


class WorkerError(LogitreeError):
    """The R process ended in the middle of a call."""


class LogitreeWarning(UserWarning):
    """Base class of every warning."""


class RWarning(LogitreeWarning):
    """R raised a warning, or a formula met what R warns of, such as log(-1)."""


class IdentificationWarning(LogitreeWarning):
    """The data alone do not determine some coefficients."""


class DesignWarning(LogitreeWarning):
    """A survey's design looks misdescribed, or is too small for its errors to be trusted."""


class BeliefWarning(LogitreeWarning):
    """The data contradict a belief."""


class SamplingWarning(LogitreeWarning):
    """The draws from a posterior, or something estimated from them, cannot be trusted."""


def warn(message: str, category: type[LogitreeWarning] = LogitreeWarning) -> None:
    """Warn, pointing at the line of the caller's own code."""
    frame = sys._getframe()
    level = 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        frame = frame.f_back
        level = level + 1
    warnings.warn(message, category, stacklevel=level)


def listing(labels: Iterable[object], most: int = 8) -> str:
    """Quote labels for a message, cutting a long list short."""
    quoted = [repr(label) for label in labels]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggestion(wrong: object, known: Collection[object]) -> str:
    """A sentence that offers the nearest known label, or else lists them."""
    by_text = {str(label).casefold(): label for label in known}
    nearest = difflib.get_close_matches(str(wrong).casefold(), by_text, n=1)
    if nearest:
        return f"Did you mean {by_text[nearest[0]]!r}?"
    return f"The choices are {listing(known)}." if len(known) else "There are none to choose from."


def require_choice(what: str, value: object, choices: Collection[str]) -> None:
    """Refuse an argument that is not one of a few words."""
    if not isinstance(value, str) or value not in choices:
        raise SpecError(f"{what} must be one of {listing(choices, most=20)}; got {value!r}.")
