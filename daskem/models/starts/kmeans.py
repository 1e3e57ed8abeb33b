"""k-means, for starts."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from daskem.kernels import sweeps
from daskem.kernels.stages.diagonal import DiagonalPlan
from daskem.kernels.stages.full import MomentSums
from daskem.kernels.tiles import padded, round_up
from daskem.records import Array

_SHARPNESS = 1e12
"""k-means is EM for Gaussians so narrow that each row belongs to one, and so runs on the same kernel."""


def draw(odds: Array, size: int, rng: np.random.Generator) -> Array:
    """Indices in proportion to their odds."""
    cumulative = np.cumsum(odds)
    indices: Array = np.minimum(np.searchsorted(cumulative, rng.random(size) * cumulative[-1], "right"), len(odds) - 1)
    return indices


def spread_centres(points: Array, weights: Array, n_groups: int, rng: np.random.Generator) -> Array:
    """Greedy k-means++."""
    squares = np.vecdot(points, points)
    chosen, nearest = [], np.full(len(points), np.inf)
    candidates = draw(weights, 1, rng)
    for _ in range(n_groups):
        distances = (-2 * points[candidates]) @ points.T
        distances += squares
        distances += squares[candidates, None]
        np.minimum(distances, nearest, out=distances)
        best = (distances @ weights).argmin()
        chosen.append(candidates[best])
        nearest = np.maximum(distances[best], 0)
        candidates = draw(nearest * weights, 2 + int(math.log(n_groups)), rng)
    return points[chosen]


def _nearest_plan(centres: Array) -> DiagonalPlan:
    shape = len(centres), round_up(centres.shape[1])
    scales = np.full(shape, _SHARPNESS)
    return DiagonalPlan(np.zeros(shape[0]), padded(centres, shape, float), np.zeros(shape), scales, np.empty(0))


def nearest_centre(points: Array, centres: Array) -> Array:
    out = sweeps.RowResults.allocate(len(points), len(centres), ["labels"])
    sweeps.score(_nearest_plan(centres), points, out)
    return out.labels


class Grouping(NamedTuple):
    closeness: float
    """Less the sum of squared distances to the nearest centre, in arbitrary units."""
    centres: Array
    counts: Array
    scatters: Array
    """(groups, features): sums of squares."""


def _has_gained(before: float, after: float, n_features: int) -> bool:
    """With many features most of the distance is noise, which no centre can take away.

    Where centres coincide on rows, no distance is left and the closeness is positive.
    """
    return before < 0 and after - before > 4e-3 / n_features * abs(after)


def k_means(points: Array, weights: Array, centres: Array, max_iter: int) -> Grouping:
    previous, n_features = -np.inf, points.shape[1]
    for _ in range(max_iter):
        plan = _nearest_plan(centres)
        sums = MomentSums(np.zeros(len(centres)), np.zeros(plan.centres.shape), np.zeros(plan.centres.shape))
        closeness = sweeps.e_step(plan, sums, points, weights)
        centres = centres + sums.first[:, :n_features] / np.maximum(sums.counts, 1e-300)[:, None]
        if not _has_gained(previous, closeness, n_features):
            break
        previous = closeness
    return Grouping(closeness, centres, sums.counts, sums.second[:, :n_features])


def relocated(points: Array, weights: Array, best: Grouping, rng: np.random.Generator) -> Grouping:
    """Move centres from crowded places to neglected ones while that pays, as in Fritzke's breathing k-means."""
    n_groups = len(best.centres)
    n_moved = -(-n_groups // 16) * (n_groups >= 6)
    while n_moved:
        widest = np.argsort(-best.scatters.sum(axis=1))[:n_moved]
        spreads = np.sqrt(best.scatters[widest] / np.maximum(best.counts[widest, None], 1e-300))
        twins = best.centres[widest] + 0.1 * spreads * rng.standard_normal(spreads.shape)
        grown = k_means(points, weights, np.vstack([best.centres, twins]), 8)
        trial = k_means(points, weights, _merged_centres(grown, n_groups), 12)
        if not _has_gained(best.closeness, trial.closeness, points.shape[1]):
            n_moved //= 2
        if trial.closeness > best.closeness:
            best = trial
    return best


def _merged_centres(grouping: Grouping, n_groups: int) -> Array:
    """Merge the pairs that add the least scatter (Ward)."""
    centres, counts = grouping.centres.copy(), grouping.counts + 1e-300
    costs = cdist(centres, centres, "sqeuclidean") / (1 / counts[:, None] + 1 / counts)
    np.fill_diagonal(costs, np.inf)
    alive = np.ones(len(centres), bool)
    for _ in range(len(centres) - n_groups):
        a, b = np.unravel_index(costs.argmin(), costs.shape)
        centres[a], alive[b] = np.average(centres[[a, b]], axis=0, weights=counts[[a, b]]), False
        costs[[a, b]] = costs[:, [a, b]] = np.inf
    return centres[alive]
