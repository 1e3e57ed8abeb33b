"""Random outcomes from tables of probabilities, by inverting their running sums."""

import numpy as np

from daskem.kernels.jit import inlined, kernel
from daskem.kernels.tiles import Array
from daskem.kernels.vectors import item


def running_shares(probabilities: Array) -> Array:
    """Each row ends at exactly 1, so that no uniform number reaches an outcome of probability zero."""
    sums = np.cumsum(probabilities, axis=-1)
    result: Array = sums / sums[..., -1:]
    return result


@inlined
def _outcome(shares: Array, row: int, first: int, size: int, uniform: float) -> int:
    """Bisection without branches, which random numbers would mispredict."""
    at = first
    while size > 1:
        half = size >> 1
        at += half * (item(shares, (row, at + half - 1)) <= uniform)
        size -= half
    return at - first


@kernel
def _look_up(shares: Array, sizes: Array, labels: Array, uniforms: Array, out: Array) -> None:
    first = 0
    for j in range(len(sizes)):
        for t in range(len(labels)):
            out[t, j] = _outcome(shares, labels[t], first, sizes[j], uniforms[j, t])
        first += sizes[j]


def outcomes(shares: Array, sizes: Array, labels: Array, rng: np.random.Generator) -> Array:
    """(labels, tables), from (components, outcomes) running shares of tables of these sizes, side by side."""
    out = np.empty((len(labels), len(sizes)), np.int64)
    _look_up(shares, sizes, labels, rng.random(out.shape[::-1]), out)
    return out


@kernel
def walk(shares: Array, uniforms: Array, path: Array) -> None:
    """Go on from `path[0]`, given the running shares of a transition matrix."""
    for t in range(1, len(path)):
        path[t] = _outcome(shares, path[t - 1], 0, shares.shape[1], uniforms[t])


@kernel
def add_lagged(values: Array, slopes: Array, states: Array) -> None:
    """Turn innovations into an autoregressive series. The rows before the first state's are given."""
    n_features = values.shape[1]
    n_lags = len(values) - len(states)
    for t in range(n_lags, len(values)):
        for i in range(n_features):
            for lag in range(n_lags):
                for j in range(n_features):
                    values[t, i] += slopes[states[t - n_lags], i, lag * n_features + j] * values[t - 1 - lag, j]
