"""How the M-step constrains covariances: mclust's models, after Celeux and Govaert (1995).

A covariance is volume × axes × shape × axesᵀ. A name's three letters say whether the volume, the shape and the axes are
Equal among the components, Variable, or the Identity's.
"""

from dataclasses import dataclass

import numpy as np

from daskem.kernels.rotations import turn_to_common_axes
from daskem.records import Array

_MOST_STEPS, _SETTLED = 200, 1e-5
_RIDGE = 1e-11
"""Keeps logs finite where a component has fewer rows than features."""


@dataclass(frozen=True)
class Constraint:
    volume: str
    shape: str
    axes: str

    def n_parameters(self, n_components: int, n_features: int) -> int:
        copies = {"I": 0, "E": 1, "V": n_components}
        in_axes = n_features * (n_features - 1) // 2
        return copies[self.volume] + copies[self.shape] * (n_features - 1) + copies[self.axes] * in_axes

    def likeliest(self, covariances: Array, counts: Array, previous: Array | None) -> Array:
        """Given each component's own covariance, as it is stored. What takes iterations goes on from `previous`."""
        shares = counts / counts.sum()
        volumes = np.einsum("ki->k" if self.axes == "I" else "kii->k", covariances if previous is None else previous)
        volumes = volumes + _RIDGE * volumes.max() + 1e-300  # a first guess, up to a factor
        if self.axes == "I":
            return self._along_axes(covariances + _RIDGE * (shares @ covariances) + 1e-300, shares, volumes)
        pooled = covariances.T @ shares
        covariances = covariances + np.diag(_RIDGE * pooled.diagonal() + 1e-300)
        if self.shape == self.axes == "E":
            return _proportional(covariances, shares, volumes)
        if self.shape == self.axes == "V":
            return _with_equal_volumes(covariances, np.exp(np.linalg.slogdet(covariances)[1] / len(pooled)), shares)
        if self.axes == "V":
            variances, axes = np.linalg.eigh(covariances)
            variances = np.maximum(variances, 1e-16 * variances[:, -1:])
        else:
            # Matrices with common axes commute, so that almost any mix of them shows the axes.
            mix = pooled if previous is None else previous.T @ np.sqrt(np.arange(2, len(shares) + 2))
            axes = np.ascontiguousarray(np.linalg.eigh(mix)[1])
            turned = axes.T @ covariances @ axes
            turn_to_common_axes(turned, shares, axes, self.volume == "E", np.empty(turned.shape[:2]))
            variances = turned.diagonal(axis1=1, axis2=2)
        result: Array = (axes * self._along_axes(variances, shares, volumes)[:, None]) @ axes.mT
        return np.asarray((result + result.mT) / 2)

    def _along_axes(self, variances: Array, shares: Array, volumes: Array) -> Array:
        if self.shape == "V":
            volumes = np.exp(np.log(variances).mean(axis=1))
            return variances if self.volume == "V" else _with_equal_volumes(variances, volumes, shares)
        if self.volume == "V":
            return _proportional(variances, shares, volumes)
        return np.tile(shares @ variances, (len(shares), 1))


def _with_equal_volumes(covariances: Array, volumes: Array, shares: Array) -> Array:
    result: Array = (covariances.T * (shares @ volumes / volumes)).T
    return result


def _proportional(covariances: Array, shares: Array, volumes: Array) -> Array:
    """Matrices or diagonals that differ only by a factor. The factors and the common part are found in turn."""
    flat, shape = covariances.reshape(len(shares), -1), covariances.shape[1:]
    for _ in range(_MOST_STEPS):
        common = (shares / volumes) @ flat
        inverse = 1 / common if len(shape) == 1 else np.linalg.inv(common.reshape(shape)).ravel()
        before, volumes = volumes, flat @ inverse / shape[0]
        if abs(volumes / before - 1).max() < _SETTLED:
            break
    return np.multiply.outer(volumes, common.reshape(shape))


CONSTRAINTS = {name: Constraint(*name) for name in "EII EEI VEI EVI VEE EVE VVE EEV VEV EVV".split()}  # noqa: SIM905
"""The other four models are the ways in which covariances are stored."""
