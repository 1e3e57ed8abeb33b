"""Single scans over rows, for which NumPy would need several passes and temporary arrays."""

import math

import numpy as np
from scipy.special import ndtri, pdtr

from daskem.kernels.jit import kernel
from daskem.kernels.tiles import Array

_POISSON_TERMS = 12
"""With a mean of one, a larger count has a chance below 1e-10."""
_NORMAL_FROM = 500.0


@kernel
def count_holes(values: Array, counts: Array) -> int:
    """Count each row's NaN cells. Return the first column found to hold an infinity, or -1."""
    for t in range(values.shape[0]):
        count = 0
        for j in range(values.shape[1]):
            count += np.isnan(values[t, j])
            if np.isinf(values[t, j]):
                return j
        counts[t] = count
    return -1


@kernel
def _hash_to_uniform(numbers: Array, seed: np.uint64, out: Array) -> None:
    for t in range(len(numbers)):
        z = seed + np.uint64(numbers[t]) * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        out[t] = (np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) + 1) * 2.0**-53


def uniforms(numbers: Array, seed: int) -> Array:
    """A random number in (0, 1] for each integer, which depends on nothing but that and the seed (SplitMix64)."""
    out = np.empty(len(numbers))
    _hash_to_uniform(numbers, np.uint64(seed), out)
    return out


@kernel
def _invert_poisson(uniforms: Array, means: Array, out: Array) -> None:
    for t in range(len(uniforms)):
        term = below = math.exp(-means[t])
        count = 0
        while below < uniforms[t] and term > 0:
            count += 1
            term *= means[t] / count
            below += term
        out[t] = count


@kernel
def _count_below(uniforms: Array, bounds: Array, out: Array) -> None:
    for t in range(len(uniforms)):
        count = 0.0
        for i in range(_POISSON_TERMS):
            count += bounds[i] < uniforms[t]
        out[t] = count


def poissons(uniforms: Array, means: Array | None) -> Array:
    """The counts that these uniform numbers stand for, with a mean of one unless others are given."""
    out = np.empty(len(uniforms))
    if means is None:
        _count_below(uniforms, pdtr(np.arange(_POISSON_TERMS), 1), out)
        return out
    _invert_poisson(uniforms, np.minimum(means, _NORMAL_FROM), out)
    many = means > _NORMAL_FROM
    out[many] = np.round(means[many] + np.sqrt(means[many]) * ndtri(uniforms[many].clip(max=1 - 2**-53)))
    return out


@kernel
def recode(values: Array, categories: Array, firsts: Array, out: Array) -> int:
    """Replace each value by its position among its column's categories, or by NaN if it is another code.

    What is no code stays. Return a column with another code, or -1.
    """
    unseen = -1
    for t in range(values.shape[0]):
        for j in range(values.shape[1]):
            value, low, high = values[t, j], firsts[j], firsts[j + 1] - 1
            guess = value - categories[low]  # right where they run without gaps
            if 0 <= guess <= high - low and categories[low + int(guess)] == value:
                out[t, j] = guess
                continue
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if categories[middle] < value else (low, middle)
            if categories[low] == value:
                out[t, j] = low - firsts[j]
            elif value < 0 or value % 1 > 0 or value > 2.0**53:
                out[t, j] = value
            else:
                out[t, j], unseen = np.nan, j if value == value else unseen
    return unseen
