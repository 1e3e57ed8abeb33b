"""The parameters and the sufficient statistics of K Gaussians."""

from typing import ClassVar, Self

import numpy as np

from daskem.families.covariance import STRUCTURES, Structure
from daskem.protocols import InvalidParameters
from daskem.records import Array, Record
from daskem.statistics import Centred


class Gaussians(Record):
    means: Array
    covariances: Array
    factors: Array
    """Both in the shape of `Structure.shape`."""
    n_floored: Array | None = None
    """For each covariance, the directions in which it rests on the floor."""

    @classmethod
    def of(cls, means: Array, covariances: Array, structure: Structure) -> "Gaussians":
        factors = structure.factors(covariances)
        if not np.isfinite(factors).all():
            raise InvalidParameters(
                "A covariance is not positive definite: a component has collapsed, or columns depend on each "
                "other. Use reg_covar='auto' or a larger number, or fewer components."
            )
        return Gaussians(means, covariances, factors)


class Moments(Centred):
    """Σr, Σr(x − centre) and Σr(x − centre)(x − centre)ᵀ, the last as far as the covariance type needs it."""

    sums: ClassVar = ("counts", "first", "second")
    covariance_type: str
    counts: Array
    first: Array
    second: Array

    def about(self, centres: Array) -> Self:
        if centres is self.centres or not (shift := self.centres - centres).any():
            return self
        first = self.first + self.counts[:, None] * shift
        second = self.second + STRUCTURES[self.covariance_type].outer(self.first + first, shift)
        return type(self)(centres, self.covariance_type, self.counts, first, second)

    def means(self) -> Array:
        """An empty component stays where it is."""
        result: Array = self.centres + self.first / np.where(self.counts > 0, self.counts, np.inf)[:, None]
        return result
