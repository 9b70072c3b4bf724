"""Large covariance factors, kept as the little that they are made from until they are needed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Floats
from logitree.linear import inverse_factor


@dataclass(frozen=True, eq=False, kw_only=True)
class CompactMatrix(ABC):
    """The sparse matrix `left`, times a dense one that the other fields determine.

    Its fields are saved with a fit, under their own names.
    """

    # Its name in a saved file.
    kind: ClassVar[str]

    left: sp.csr_array

    @abstractmethod
    def _right(self) -> Floats: ...

    @cached_property
    def dense(self) -> Floats:
        return np.asarray(self.left @ self._right())

    @property
    def shape(self) -> tuple[int]:
        """Its rows alone, which are known without making it."""
        return (self.left.shape[0],)

    def __mul__(self, number: float) -> Self:
        return replace(self, left=self.left * number)

    def __rmatmul__(self, other: sp.csr_array) -> Self:
        return replace(self, left=sp.csr_array(other @ self.left))


@dataclass(frozen=True, eq=False, kw_only=True)
class CrossedMatrix(CompactMatrix):
    """That of crossed group effects, given the other parameters.

    Attributes:
        within: The information among the effects of all factors but the largest.
        across: That between the largest factor's effects, whitened, and those.
    """

    kind = "crossed"

    within: sp.csr_array
    across: sp.csr_array

    def _right(self) -> Floats:
        return remainder_factor((self.within - self.across.T @ self.across).toarray())


def remainder_factor(information: Floats) -> Floats:
    """The covariance factor of standard normals, given this `information`, which is overwritten."""
    np.einsum("ii->i", information)[...] += 1
    if (factor := inverse_factor(information)) is None:
        raise np.linalg.LinAlgError
    return factor
