"""Tiles: a few hundred rows, transposed so that lanes run across rows, that stay in cache between stages.

A family takes part through a *plan*, a named tuple of its parameters as its kernels want them, and two
stages. Mixtures, HMMs and prediction all run the same stages.
"""

import math
import threading
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskem.kernels.jit import Stage, inlined, inner
from daskem.kernels.vectors import REGISTER_BYTES, STRIP, item, lanes, load_every, store

type Array = NDArray[Any]

_TILE_BYTES = 2048
DOUBLE_LANES = REGISTER_BYTES // 8
BLOCK = 4
"""Kernels work on this many features or components at once, so arrays are padded to a multiple of it."""


def _log_densities(plan: Any, tile: Tile, size: int) -> None:
    """Fill `tile.shares` with each component's log-density of the first `size` rows."""


def _accumulate(plan: Any, sums: Any, tile: Tile, size: int) -> None:
    """Add the rows, weighted by `tile.shares`, to `sums`. It follows `log_densities` if `plan` needs it."""


LOG_DENSITIES, ACCUMULATE = Stage(_log_densities), Stage(_accumulate)
log_densities, accumulate = LOG_DENSITIES.run, ACCUMULATE.run


class Tile(NamedTuple):
    capacity: int
    columns: Array
    """(features, rows): the data."""
    shares: Array
    """(components, rows): log-densities, and then responsibilities."""
    weights: Array
    scores: Array
    """(rows,): log-likelihoods."""
    # The rest is scratch space for the stages.
    centred: Array
    gathered: Array
    weighted: Array
    strip: Array
    row: Array
    picks: Array
    claims: Array
    """For each component, how many vectors hold rows that it claims, and then their positions."""


class Slab(NamedTuple):
    """C- or F-ordered rows under one numba type."""

    flat: Array
    n_rows: int
    n_features: int
    row_step: int
    column_step: int
    weights: Array
    """Empty where every row counts once."""


def round_up(size: int, multiple: int = BLOCK) -> int:
    return -(-size // multiple) * multiple


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    """A vector that straddles two cache lines costs two loads."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return np.ndarray(shape, dtype, memory, start)


def padded(array: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    result = np.zeros(shape, dtype)
    result[tuple(map(slice, array.shape))] = array
    return result


def tile_width(dtype: np.dtype[Any]) -> int:
    """An odd number of cache lines a row, or all rows would compete for the same cache sets."""
    return (_TILE_BYTES + 64) // dtype.itemsize


def tile_for(n_features: int, n_components: int, dtype: Any) -> Tile:
    """This thread's tile for the shape."""
    return _tile(n_features, n_components, np.dtype(dtype), threading.get_ident())


@lru_cache(maxsize=16)
def _tile(n_features: int, n_components: int, dtype: np.dtype[Any], thread: int) -> Tile:
    capacity, width, features = _TILE_BYTES // dtype.itemsize, tile_width(dtype), round_up(n_features)
    return Tile(
        capacity=capacity,
        columns=aligned_zeros((features, width), dtype),
        shares=aligned_zeros((round_up(n_components), width), dtype),
        weights=aligned_zeros((width,), dtype),
        scores=aligned_zeros((width,), dtype),
        centred=aligned_zeros((features, width), dtype),
        gathered=aligned_zeros((features, width), dtype),
        weighted=aligned_zeros((BLOCK, width), dtype),
        strip=aligned_zeros((features, STRIP * REGISTER_BYTES // dtype.itemsize), dtype),
        row=aligned_zeros((width,), dtype),
        picks=np.zeros(width, np.intp),
        claims=np.zeros((n_components, 2 + capacity * dtype.itemsize // REGISTER_BYTES), np.int32),
    )


@inlined
def smaller(a: int, b: int) -> int:
    """`min` takes numba a noticeable time to compile."""
    return a if a < b else b


@inner
def pack(source: Slab, start: int, n_rows: int, tile: Tile) -> int:
    """Copy rows into the tile, and fill up to whole strips with weightless repeats. Return that size."""
    flat, columns, weights = source.flat, tile.columns, tile.weights
    strip = STRIP * lanes(columns)
    size: int = (n_rows + strip - 1) // strip * strip
    step = source.row_step
    for t in range(0, n_rows - n_rows % lanes(columns), lanes(columns)):
        for j in range(source.n_features):
            store(columns, (j, t), load_every(flat, ((start + t) * step + j * source.column_step,), step))
    for t in range(n_rows - n_rows % lanes(columns), size):
        first = (start + smaller(t, n_rows - 1)) * step
        for j in range(source.n_features):
            columns[j, t] = item(flat, (first + j * source.column_step,))
    for t in range(n_rows):
        weights[t] = item(source.weights, (start + t,)) if len(source.weights) else 1.0
    for t in range(n_rows, size):
        weights[t] = 0.0
    return size
