"""The four ways to store Gaussian covariances. Nothing else branches on them.

Inside daskem, covariances have shapes that broadcast: (K, D, D) when full, (1, D, D) when tied, (K, D) when
diagonal and (K, 1) when spherical. A *factor* is scikit-learn's `precisions_cholesky_` in that shape.
"""

from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cache
from typing import ClassVar

import numpy as np
from scipy.linalg import eigh, lapack, rq

from daskem.protocols import InvalidParameters
from daskem.records import Array

_RELATIVE_FLOOR = 1e-12
"""Of a component's own variances. Thinner directions are lost to rounding in the factorisation."""


@cache
def below_diagonal(n_features: int) -> Array:
    return np.tri(n_features, k=-1, dtype=bool)


class Structure(ABC):
    name: ClassVar[str]
    n_feature_axes: ClassVar[int]
    """Of the public shape."""

    @abstractmethod
    def shape(self, n_components: int, n_features: int) -> tuple[int, ...]: ...

    @abstractmethod
    def public_shape(self, n_components: int, n_features: int) -> tuple[int, ...]:
        """scikit-learn's shape."""

    @abstractmethod
    def n_parameters(self, n_components: int, n_features: int) -> int: ...

    @abstractmethod
    def outer(self, left: Array, right: Array) -> Array:
        """What (K, D) vectors add to the scatter: the symmetric part of their outer products."""

    @abstractmethod
    def pool(self, counts: Array, n_features: int) -> Array:
        """What the scatter of so many rows is divided by."""

    @abstractmethod
    def from_variances(self, variances: Array) -> Array:
        """Uncorrelated covariances with these (1 or K, D) variances."""

    @abstractmethod
    def variances(self, covariances: Array) -> Array:
        """The diagonals, in a shape that broadcasts to (K, D). It serves for factors too."""

    @abstractmethod
    def matrices(self, covariances: Array, n_features: int) -> Array:
        """(1 or K, D, D)"""

    @abstractmethod
    def factors(self, covariances: Array) -> Array:
        """NaN for those that are not positive definite."""

    @abstractmethod
    def precisions(self, factors: Array) -> Array: ...

    @abstractmethod
    def apply(self, covariances: Array, vectors: Array) -> Array:
        """Each component's matrix times its vector."""

    @abstractmethod
    def floored(self, covariances: Array, floors: Array) -> tuple[Array, Array, Array]:
        """The likeliest covariances that are at least diag(floors), their factors, and the directions raised."""

    def gathered(self, scatters: Array) -> Array:
        """Every component's matrix or diagonal, added up where they share a covariance."""
        return scatters

    def usual_factors(self, factors: Array) -> Array:
        """The factors that the kernels take, from any whose products are the precisions."""
        return factors

    def is_valid(self, covariances: Array) -> bool:
        """Whether all are symmetric and positive definite."""
        roots = np.sqrt(np.abs(self.variances(covariances)))
        is_symmetric = covariances.ndim == 2 or np.all(
            np.abs(covariances - covariances.mT) <= 1e-5 * self.outer(roots, roots)
        )
        return bool(is_symmetric and np.isfinite(self.factors(covariances)).all())

    def half_log_precision(self, factors: Array, n_features: int) -> Array:
        """Half the log-determinant of each precision matrix."""
        diagonals = self.variances(factors)
        result: Array = np.log(diagonals, dtype=np.float64).sum(axis=1) * (n_features / diagonals.shape[1])
        return result


class Full(Structure):
    name, n_feature_axes = "full", 2

    def shape(self, n_components: int, n_features: int) -> tuple[int, ...]:
        return n_components, n_features, n_features

    public_shape = shape

    def n_parameters(self, n_components: int, n_features: int) -> int:
        return self.shape(n_components, n_features)[0] * n_features * (n_features + 1) // 2

    def outer(self, left: Array, right: Array) -> Array:
        half = (0.5 * left)[:, :, None] * right[:, None, :]
        result: Array = half + half.mT
        return result

    def pool(self, counts: Array, n_features: int) -> Array:
        return counts[:, None, None]

    def from_variances(self, variances: Array) -> Array:
        return variances[:, :, None] * np.eye(variances.shape[1])

    def variances(self, covariances: Array) -> Array:
        return covariances.diagonal(axis1=1, axis2=2)

    def matrices(self, covariances: Array, n_features: int) -> Array:
        return covariances

    def factors(self, covariances: Array) -> Array:
        if len(covariances) > 8 * covariances.shape[1]:  # for many small ones, the calls would take most of the time
            with suppress(np.linalg.LinAlgError):
                return np.triu(np.linalg.inv(np.linalg.cholesky(covariances)).mT)
        factors = np.empty_like(covariances)
        for k, covariance in enumerate(covariances):
            upper, failed = lapack.dpotrf(covariance.T)
            factors[k] = np.nan if failed else lapack.dtrtri(upper, overwrite_c=True)[0]
        return factors

    def usual_factors(self, factors: Array) -> Array:
        if not np.count_nonzero(factors * below_diagonal(factors.shape[-1])):
            return factors
        uppers = np.array([rq(each, mode="r") for each in factors])
        result: Array = uppers * np.sign(self.variances(uppers))[:, None]
        return result

    def precisions(self, factors: Array) -> Array:
        result: Array = factors @ factors.mT
        return result

    def apply(self, covariances: Array, vectors: Array) -> Array:
        result: Array = (covariances @ vectors[:, :, None])[:, :, 0]
        return result

    def floored(self, covariances: Array, floors: Array) -> tuple[Array, Array, Array]:
        floors = np.maximum(floors, _RELATIVE_FLOOR * self.variances(covariances))
        factors, n_raised = self.factors(covariances), np.zeros(len(covariances), int)
        # This trace bounds the largest ratio of floor to variance, so healthy components stop here.
        healthy = np.einsum("kij,kij,ki->k", factors, factors, floors) <= 1
        if not healthy.all():
            covariances = covariances.copy()
            for k in np.flatnonzero(~healthy):
                covariances[k], n_raised[k] = _raise_to(covariances[k], floors[k])
            factors[~healthy] = self.factors(covariances[~healthy])
        return covariances, factors, n_raised


def _raise_to(covariance: Array, floors: Array) -> tuple[Array, int]:
    if not np.isfinite(covariance).all():
        raise InvalidParameters("A covariance is not finite")
    scales = np.sqrt(np.abs(covariance.diagonal()) + floors)
    units, floor = np.outer(scales, scales), np.diag(np.maximum(floors / scales**2, _RELATIVE_FLOOR))
    eigenvalues, axes = eigh(covariance / units, check_finite=False)
    correlation = (axes * np.maximum(eigenvalues, 0)) @ axes.T  # rounding can leave negative ones
    # Against their sum, which is well conditioned where neither is, the floor wins above a share of one half.
    both = correlation + floor
    shares, directions = eigh(floor, both, check_finite=False)
    lifts = both @ directions[:, shares > 0.5] * np.sqrt(2 * shares[shares > 0.5] - 1)
    raised = (correlation + lifts @ lifts.T) * units
    return (raised + raised.T) / 2, lifts.shape[1]


class Tied(Full):
    name = "tied"

    def shape(self, n_components: int, n_features: int) -> tuple[int, ...]:
        return 1, n_features, n_features

    def public_shape(self, n_components: int, n_features: int) -> tuple[int, ...]:
        return n_features, n_features

    def outer(self, left: Array, right: Array) -> Array:
        half = (0.5 * left.T @ right)[None]
        result: Array = half + half.mT
        return result

    def pool(self, counts: Array, n_features: int) -> Array:
        return np.full((1, 1, 1), counts.sum())

    def gathered(self, scatters: Array) -> Array:
        result: Array = scatters.sum(axis=0, keepdims=True)
        return result


class Diagonal(Structure):
    name, n_feature_axes = "diag", 1

    def shape(self, n_components: int, n_features: int) -> tuple[int, ...]:
        return n_components, n_features

    public_shape = shape

    def n_parameters(self, n_components: int, n_features: int) -> int:
        return n_components * self.shape(n_components, n_features)[1]

    def outer(self, left: Array, right: Array) -> Array:
        result: Array = left * right
        return result

    def pool(self, counts: Array, n_features: int) -> Array:
        return counts[:, None]

    def from_variances(self, variances: Array) -> Array:
        return variances

    def variances(self, covariances: Array) -> Array:
        return covariances

    def matrices(self, covariances: Array, n_features: int) -> Array:
        return covariances[:, :, None] * np.eye(n_features)

    def factors(self, covariances: Array) -> Array:
        return 1 / np.sqrt(np.where(covariances > 0, covariances, np.nan))

    def precisions(self, factors: Array) -> Array:
        return factors**2

    def apply(self, covariances: Array, vectors: Array) -> Array:
        result: Array = covariances * vectors
        return result

    def floored(self, covariances: Array, floors: Array) -> tuple[Array, Array, Array]:
        raised = np.maximum(covariances, floors)
        return raised, self.factors(raised), (covariances < floors).sum(axis=1)


class Spherical(Diagonal):
    name, n_feature_axes = "spherical", 0

    def shape(self, n_components: int, n_features: int) -> tuple[int, ...]:
        return n_components, 1

    def public_shape(self, n_components: int, n_features: int) -> tuple[int, ...]:
        return (n_components,)

    def outer(self, left: Array, right: Array) -> Array:
        result: Array = (left * right).sum(axis=1, keepdims=True)
        return result

    def pool(self, counts: Array, n_features: int) -> Array:
        return counts[:, None] * n_features

    def gathered(self, scatters: Array) -> Array:
        result: Array = scatters.sum(axis=1, keepdims=True)
        return result

    def from_variances(self, variances: Array) -> Array:
        result: Array = variances.mean(axis=1, keepdims=True)
        return result

    def floored(self, covariances: Array, floors: Array) -> tuple[Array, Array, Array]:
        """A sphere has collapsed only once it is too small for the finest column."""
        return super().floored(covariances, floors.min(keepdims=True))


STRUCTURES: dict[str, Structure] = {each.name: each for each in (Full(), Tied(), Diagonal(), Spherical())}
_STORED_AS = {
    "spherical": "EII VII",
    "diag": "EEI VEI EVI VVI",
    "tied": "EEE",
    "full": "VEE EVE VVE EEV VEV EVV VVV",
}
MCLUST_NAMES = tuple(name for names in _STORED_AS.values() for name in names.split())
PLAIN_NAMES = tuple(STRUCTURES)
STRUCTURES |= {name: STRUCTURES[storage] for storage, names in _STORED_AS.items() for name in names.split()}
