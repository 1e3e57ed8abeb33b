"""One set of axes for several covariance matrices, by Jacobi's rotations (after Flury and Gautschi)."""

import math

from daskem.kernels.jit import inner, kernel
from daskem.kernels.tiles import Array

_MOST_SWEEPS = 5
"""The next M-step goes on from these axes."""


@inner
def _rotate(matrix: Array, i: int, j: int, cosine: float, sine: float) -> None:
    for row in range(len(matrix)):
        a, b = matrix[row, i], matrix[row, j]
        matrix[row, i], matrix[row, j] = cosine * a + sine * b, cosine * b - sine * a


@inner
def _weigh(matrices: Array, counts: Array, equal_volumes: bool, weights: Array) -> float:
    """Each count over the variance that is best along each axis. Return the deviance, up to a rising function."""
    n_components, n_features = weights.shape
    deviance = 0.0
    for k in range(n_components):
        log_volume = 0.0
        for i in range(n_features):
            log_volume += math.log(matrices[k, i, i]) / n_features
        volume = math.exp(log_volume)
        for i in range(n_features):
            weights[k, i] = counts[k] * (volume if equal_volumes else 1.0) / matrices[k, i, i]
        deviance += counts[k] * (volume if equal_volumes else log_volume)
    return math.log(deviance) if equal_volumes else deviance


@kernel
def turn_to_common_axes(matrices: Array, counts: Array, axes: Array, equal_volumes: bool, weights: Array) -> None:
    """Turn `axes`, and the matrices that are given along them. The counts sum to one, and `weights` is scratch."""
    n_components, n_features = weights.shape
    deviance = _weigh(matrices, counts, equal_volumes, weights)
    for _ in range(_MOST_SWEEPS):
        for i in range(n_features):
            for j in range(i):
                along = across = 0.0
                for k in range(n_components):
                    contrast = weights[k, j] - weights[k, i]
                    along += contrast * (matrices[k, i, i] - matrices[k, j, j])
                    across += contrast * 2 * matrices[k, i, j]
                angle = math.atan2(across, along) / 2
                cosine, sine = math.cos(angle), math.sin(angle)
                _rotate(axes, i, j, cosine, sine)
                for k in range(n_components):
                    matrix = matrices[k]
                    _rotate(matrix, i, j, cosine, sine)
                    for column in range(n_features):
                        a, b = matrix[i, column], matrix[j, column]
                        matrix[i, column], matrix[j, column] = cosine * a + sine * b, cosine * b - sine * a
        before, deviance = deviance, _weigh(matrices, counts, equal_volumes, weights)
        if not before - deviance > 1e-11:
            break
