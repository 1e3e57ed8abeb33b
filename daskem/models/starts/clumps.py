"""Where the data is denser than the model: its rows are compared with draws from the model, cell by cell."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from daskem.blocks import Block
from daskem.families.family import Family
from daskem.models.parameters import MixtureParameters
from daskem.models.starts.kmeans import draw
from daskem.models.starts.seeding import standardised
from daskem.records import Array

_SMALLEST_CELL = 32


class Clump(NamedTuple):
    rows: Array
    is_beyond_chance: bool
    """Whether its excess of rows over draws is above the largest that so many cells would show anyway."""


def find_clumps(
    family: Family, params: MixtureParameters, sample: Block, count: int, rng: np.random.Generator
) -> tuple[Array, list[Clump]]:
    """The rows as points, and the cells with the greatest excess, which do not overlap."""
    try:
        draws = family.sample(params.components, draw(params.weights, len(sample), rng), rng)
    except NotImplementedError:
        return standardised(family.coordinates(sample)), []
    draws = np.where(np.isnan(sample.values), np.nan, draws) if sample.has_missing else draws
    both = Block(np.concatenate([sample.values, draws.reshape(len(sample), -1)]), None, sample.has_missing)
    points, shuffled = standardised(family.coordinates(both)), rng.permutation(len(both))  # so that ties fall evenly
    # In the order of a balanced tree, its cells of every size are runs.
    order = shuffled[KDTree(points.take(shuffled, axis=0), _SMALLEST_CELL, compact_nodes=False).indices]
    signed = np.concatenate([sample.weights / sample.weights.mean(), np.full(len(sample), -1.0)])[order]
    sums, squares = (np.cumsum(np.append(0, each)) for each in (signed, signed**2))
    depths = range(2, max(math.floor(math.log2(len(both) / _SMALLEST_CELL)), 2) + 1)
    edges = [np.arange(2**depth + 1) * len(both) >> depth for depth in depths]
    starts, ends = np.concatenate([each[:-1] for each in edges]), np.concatenate([each[1:] for each in edges])
    surprises = (sums[ends] - sums[starts]) / np.sqrt(squares[ends] - squares[starts] + 1e-300)
    clumps: list[Clump] = []
    while len(clumps) < count and surprises[best := surprises.argmax()] > 0:
        cell = order[starts[best] : ends[best]]
        clumps.append(Clump(cell[cell < len(sample)], surprises[best] > math.sqrt(2 * math.log(len(surprises)))))
        surprises[(starts < ends[best]) & (ends > starts[best])] = 0
    return points[: len(sample)], clumps
