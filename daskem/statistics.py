"""Sufficient statistics as vectors: any tree of sums can be added, scaled and flattened."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import ClassVar, Self

import numpy as np

from daskem.records import BRANCHES, Array, Record, Tree, map_children


class Centred(Record):
    """Sums taken about a point near the data, where raw sums would cancel."""

    sums: ClassVar[tuple[str, ...]]
    """The fields that add up, once two records have the same centres."""
    centres: Array

    @abstractmethod
    def about(self, centres: Array) -> Self:
        """The same sums about other centres."""


def _map_sums(function: Callable[..., Tree], statistics: Tree, *others: Tree) -> Tree:
    if isinstance(statistics, np.ndarray):
        return function(statistics, *others)
    if isinstance(statistics, Centred):
        aligned = [statistics, *[other.about(statistics.centres) for other in others]]
        return statistics.replace(
            **{name: function(*[getattr(each, name) for each in aligned]) for name in statistics.sums}
        )
    if isinstance(statistics, BRANCHES):
        return map_children(partial(_map_sums, function), statistics, *others)
    return None if statistics is None else function(statistics, *others)


def add(first: Tree, second: Tree) -> Tree:
    """The statistics of two sets of rows together, about the centres of the first."""
    return _map_sums(np.add, first, second)


def scale(statistics: Tree, factor: float) -> Tree:
    return _map_sums(lambda sums: sums * factor, statistics)


def flatten(statistics: Tree, like: Tree) -> Array:
    """One vector of all sums, about the centres of `like`."""
    arrays: list[Array] = []
    _map_sums(lambda _, sums: arrays.append(sums), like, statistics)
    return np.concatenate(arrays, axis=None, dtype=np.float64)


def unflatten(vector: Array, like: Tree) -> Tree:
    end = 0

    def next_array(sums: Array | float) -> Array:
        nonlocal end
        shape = getattr(sums, "shape", ())
        start, end = end, end + math.prod(shape)
        return vector[start:end].reshape(shape)

    return _map_sums(next_array, like)
