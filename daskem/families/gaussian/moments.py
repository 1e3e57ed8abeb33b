"""The parameters and the sufficient statistics of K Gaussians."""

from typing import ClassVar, Self

import numpy as np

from daskem.blocks import Block
from daskem.families.gaussian.covariance import STRUCTURES, Structure
from daskem.protocols import InvalidParameters
from daskem.records import Array, Record
from daskem.statistics import Centred, add


class Gaussians(Record):
    means: Array
    covariances: Array
    factors: Array
    """Both in the shape of `Structure.shape`."""
    n_floored: Array | None = None
    """For each covariance, the directions in which it rests on the floor."""

    @classmethod
    def of(cls, means: Array, covariances: Array, structure: Structure) -> Gaussians:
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


def moments_by_feature(block: Block) -> Moments:
    """Of the cells that are observed, with each feature as a component of its own."""
    is_seen, values = ~np.isnan(block.values), np.nan_to_num(block.values)
    counts = block.weights @ is_seen
    means = block.weights @ values / np.where(counts > 0, counts, 1)
    squares = block.weights @ ((values - means) * is_seen) ** 2
    return Moments(means[:, None], "diag", counts, np.zeros((len(counts), 1)), squares[:, None])


def mean_and_deviation(by_feature: Moments) -> tuple[Array, Array]:
    squares = by_feature.about(means := by_feature.means()).second[:, 0]
    return means[:, 0], np.sqrt(np.maximum(squares, 0) / np.where(by_feature.counts > 0, by_feature.counts, 1))


def pooled(earlier: Moments, later: Moments) -> Moments:
    """About the common means, since a centre that no row has shaped may lie far from all."""
    counts = (earlier.counts + later.counts)[:, None]
    centres = earlier.centres + (later.centres - earlier.centres) * later.counts[:, None] / np.where(
        counts > 0, counts, 1
    )
    result: Moments = add(earlier.about(centres), later)
    return result
