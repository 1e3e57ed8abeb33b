"""The parameters and the sufficient statistics of K factor analysers."""

from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from daskem.families.compiled import rounding_error
from daskem.records import Array, Record
from daskem.statistics import Centred


class Factors(Record):
    """x = mean + loadings @ z + noise, for standard normal factors z."""

    means: Array
    loadings: Array
    """(components, features, factors)"""
    noise: Array
    """(components, features)"""
    frames: Array
    """(components, factors, 1 + factors): the statistics are those of this times (1, z).

    Letting the M-step fit the factors' own mean and covariance spares most of EM's iterations.
    """

    @staticmethod
    def of(means: Array, loadings: Array, noise: Array) -> Factors:
        n_components, _, n_factors = loadings.shape
        return Factors(means, loadings, noise, np.tile(np.eye(n_factors, 1 + n_factors, 1), (n_components, 1, 1)))

    @cached_property
    def scaled_loadings(self) -> Array:
        """(components, factors, features), in units of the noise's deviation."""
        result: Array = self.loadings.mT / np.sqrt(self.noise)[:, None]
        return result

    @cached_property
    def roots(self) -> Array:
        """Upper triangular. Times its transpose, it is the covariance of z given a whole row."""
        precisions = self.scaled_loadings @ self.scaled_loadings.mT + np.eye(self.loadings.shape[2])
        result: Array = np.linalg.inv(np.linalg.cholesky(precisions)).mT
        return result

    @cached_property
    def half_log_precision(self) -> Array:
        result: Array = np.log(self.roots.diagonal(axis1=1, axis2=2)).sum(axis=1) - np.log(self.noise).sum(axis=1) / 2
        return result

    @cached_property
    def variances(self) -> Array:
        result: Array = self.noise + np.einsum("kjh,kjh->kj", self.loadings, self.loadings)
        return result

    @cached_property
    def single_error(self) -> float:
        return rounding_error(self.means, self.variances, 1 / self.noise)


class FactorMoments(Centred):
    """With u = x − centre: Σr, Σru, Σru², Σr E[z uᵀ], Σr E[z] and Σr E[z zᵀ]."""

    sums: ClassVar = ("counts", "first", "squares", "crossed", "latent_first", "latent_second")

    counts: Array
    first: Array
    squares: Array
    crossed: Array
    latent_first: Array
    latent_second: Array

    def about(self, centres: Array) -> Self:
        if centres is self.centres or not (shift := self.centres - centres).any():
            return self
        first = self.first + self.counts[:, None] * shift
        crossed = self.crossed + self.latent_first[:, :, None] * shift[:, None]
        return self.replace(
            centres=centres, first=first, squares=self.squares + (self.first + first) * shift, crossed=crossed
        )
