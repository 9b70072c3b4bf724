"""How a sample was drawn: its strata, its sampling units, and the share of them that it holds."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from logitree.arrays import Bools, Floats, Ints
from logitree.data.grouping import group_labels
from logitree.data.response import Response
from logitree.data.table import Table
from logitree.errors import DataError, listing
from logitree.spec.labels import Label
from logitree.spec.spec import Spec


@dataclass(frozen=True, kw_only=True)
class SampleDesign:
    """The whole sample, with the rows that a fit leaves out for a gap or a weight of zero.

    A *unit* is a cluster or, if there are none, an observation. A total's variance is the sum over
    strata of `factors` times the squared deviations of their units' totals.

    Attributes:
        strata: Each row's stratum; -1 if the row is not in the design.
        clusters: Each row's cluster, numbered through all the strata; likewise -1.
        observations: How many each row stands for.
        units: How many each stratum has.
        fractions: The share of each stratum's units that were sampled, or zero if unknown.
    """

    strata: Ints
    clusters: Ints | None
    observations: Floats
    units: Floats
    fractions: Floats

    @classmethod
    def read(
        cls, spec: Spec, table: Table, response: Response, fitted: Ints, among: Bools | None = None
    ) -> SampleDesign:
        """The design of the whole table, or of the one data set that is `among` its rows."""
        repeats = table.amounts(spec.weights, "Weights") if spec.weights else np.ones(len(table))
        observations = response.observations(np.nan_to_num(repeats, nan=1.0))
        inside = observations > 0 if among is None else among & (observations > 0)
        strata = np.zeros(len(table), dtype=np.intp)
        labels: tuple[Label, ...] = ("",)
        if spec.strata:
            column = group_labels(table, spec.strata)
            strata = column.values.astype(np.intp)
            labels = column.labels
            inside &= strata >= 0
        clusters = None
        if spec.cluster:
            codes = group_labels(table, spec.cluster).values.astype(np.intp)
            inside &= codes >= 0
            clusters = np.full(len(table), -1)
            clusters[inside], pairs = pd.factorize((codes * len(labels) + strata)[inside])
            units = np.bincount(pairs % len(labels), minlength=len(labels)).astype(np.float64)
        else:
            units = np.bincount(strata[inside], observations[inside], len(labels)).astype(float)
        strata = np.where(inside, strata, -1)
        design = cls(
            strata=strata,
            clusters=clusters,
            observations=observations,
            units=units,
            fractions=_fractions(spec, table, strata, units, labels),
        )
        design._require_variances(spec, fitted, labels)
        return design

    @classmethod
    def of_groups(cls, groups: Ints, rows: Ints) -> SampleDesign:
        """One stratum, whose clusters are the groups that `rows` have."""
        return cls(
            strata=np.zeros(len(groups), dtype=np.intp),
            clusters=groups,
            observations=np.ones(len(groups)),
            units=np.array([len(np.unique(groups[rows]))], dtype=np.float64),
            fractions=np.zeros(1),
        )

    @property
    def factors(self) -> Floats:
        """For each stratum, n / (n - 1) times the finite population correction."""
        return (1 - self.fractions) * self.units / np.where(self.units > 1, self.units - 1, 1)

    def units_in(self, rows: Ints) -> float:
        if self.clusters is None:
            return float(self.observations[rows].sum())
        return int(np.count_nonzero(np.bincount(self.clusters[rows])))

    def df(self, rows: Ints) -> float:
        """The units that hold any of `rows`, less the strata that do; and at least one."""
        strata = int(np.count_nonzero(np.bincount(self.strata[rows])))
        return max(self.units_in(rows) - strata, 1)

    def _require_variances(self, spec: Spec, fitted: Ints, labels: tuple[Label, ...]) -> None:
        if self.units_in(fitted) < 2:
            raise DataError(f"A sandwich needs at least two {_unit(spec)}s.")
        used = np.bincount(self.strata[fitted], minlength=len(labels)) > 0
        # A stratum that was sampled whole adds no variance, and so needs no second unit.
        lonely = np.flatnonzero(used & (self.units < 2) & (self.fractions < 1))
        if len(lonely):
            subject = "The strata {} of {!r} have" if lonely[1:].size else "Stratum {} of {!r} has"
            raise DataError(
                f"{subject.format(listing(labels[h] for h in lonely), spec.strata)} only one "
                f"{_unit(spec)}, which gives no variance. If you left out rows to fit a "
                "subpopulation, keep them, with a sampling weight of zero. Otherwise merge each "
                "such stratum with a similar one or, if it was sampled whole, say so with fpc=."
            )


def _unit(spec: Spec) -> str:
    return "cluster" if spec.cluster else "observation"


def _fractions(
    spec: Spec, table: Table, strata: Ints, units: Floats, labels: tuple[Label, ...]
) -> Floats:
    """Each stratum's sampling fraction, from a column of those or of the populations' sizes."""
    stated = np.zeros(len(labels))
    if not spec.fpc:
        return stated

    def place(stratum: int) -> str:
        return f"stratum {labels[stratum]!r}" if spec.strata else "the sample"

    values = table.amounts(spec.fpc, "Population sizes or sampling fractions (fpc)")
    inside = strata >= 0
    if (gaps := inside & np.isnan(values)).any():
        raise DataError(
            f"The fpc {spec.fpc!r} is missing in {table.describe_rows(gaps)}. Give every row its "
            "stratum's value, which is 0 for no correction."
        )
    stated[strata[inside]] = values[inside]
    if (differs := inside & ~np.isclose(values, stated[strata], rtol=1e-6, atol=0)).any():
        stratum = strata[differs][0]
        raise DataError(
            f"The fpc {spec.fpc!r} must be the same throughout a stratum, but in {place(stratum)} "
            f"it is both {values[differs][0]:g} and {stated[stratum]:g}."
            + " Give the strata as strata=."
            * (not spec.strata)
        )
    fractions = stated
    if (stated > 1).any():
        if len(short := np.flatnonzero((stated > 0) & (stated < units))):
            raise DataError(
                f"The fpc {spec.fpc!r} gives {place(short[0])} a population of "
                f"{stated[short[0]]:g}, but {units[short[0]]:g} {_unit(spec)}s were sampled. Give "
                f"the number of {_unit(spec)}s in each stratum's population, or the fraction of "
                "them sampled, but not a mixture."
            )
        fractions = units / np.where(stated > 0, stated, np.inf)
    if not spec.sampling_weights and np.ptp(fractions[units > 0]) > 1e-6:
        raise DataError(
            f"By the fpc {spec.fpc!r} the strata were sampled at different rates, so the fit needs "
            "sampling_weights=, such as one over each stratum's sampling fraction."
        )
    return fractions
