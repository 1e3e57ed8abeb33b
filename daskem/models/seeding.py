"""Ways to divide a sample into K groups, for EM to start from."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from daskem.kernels import sweeps
from daskem.kernels.diagonal import DiagonalPlan
from daskem.kernels.full import MomentSums
from daskem.kernels.tiles import padded, round_up
from daskem.records import Array

METHODS = ("auto", "kmeans", "k-means++", "random", "random_from_data")

_SHARPNESS = 1e12
"""k-means is EM for Gaussians so narrow that each row belongs to one, and so runs on the same kernel."""


def without_holes(points: Array) -> Array:
    holes = np.isnan(points)
    return np.where(holes, np.nanmedian(points, axis=0), points) if holes.any() else points


def standardised(points: Array) -> Array:
    """Columns without their units, by a centre and a scale that outliers do not move."""
    ordered = np.sort(points[:: 1 + len(points) // 4096], axis=0)
    trimmed = len(ordered) // 100
    centre = ordered[len(ordered) // 2]
    scales = (ordered[trimmed : len(ordered) - trimmed] - centre).std(axis=0)
    centred: Array = points - centre
    if not scales.all():
        scales = np.where(scales > 0, scales, centred.std(axis=0))
    return centred / np.where(scales > 0, scales, 1)


def _whitened(points: Array) -> Array:
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(points, rowvar=False)))
    kept = variances > 1e-9 * variances[-1]
    # The symmetric root does not depend on the signs that `eigh` happens to choose.
    return points @ (axes[:, kept] / np.sqrt(variances[kept]) @ axes[:, kept].T) if kept.any() else points


def draw(odds: Array, size: int, rng: np.random.Generator) -> Array:
    """Indices in proportion to their odds."""
    cumulative = np.cumsum(odds)
    return np.minimum(np.searchsorted(cumulative, rng.random(size) * cumulative[-1], "right"), len(odds) - 1)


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
    return DiagonalPlan(
        np.zeros(shape[0]), padded(centres, shape, float), np.zeros(shape), np.full(shape, _SHARPNESS)
    )


def nearest_centre(points: Array, centres: Array) -> Array:
    out = sweeps.RowResults.allocate(len(points), len(centres), ["labels"])
    sweeps.score(_nearest_plan(centres), points, out)
    return out.labels


class Grouping(NamedTuple):
    closeness: float
    """Less the sum of squared distances to the nearest centre, in arbitrary units."""
    centres: Array
    deviations: Array
    """Of each column, within the groups."""


def k_means(points: Array, weights: Array, centres: Array, max_iter: int) -> Grouping:
    previous, n_features = -np.inf, points.shape[1]
    for _ in range(max_iter):
        plan = _nearest_plan(centres)
        sums = MomentSums(np.zeros(len(centres)), np.zeros(plan.centres.shape), np.zeros(plan.centres.shape))
        closeness = sweeps.e_step(plan, sums, points, weights)
        centres = centres + sums.first[:, :n_features] / np.maximum(sums.counts, 1e-300)[:, None]
        # With many features most of the distance is noise, which no centre can take away.
        if closeness - previous <= 4e-3 / n_features * -closeness:
            break
        previous = closeness
    return Grouping(closeness, centres, np.sqrt(sums.second.sum(axis=0)[:n_features] / weights.sum()))


def partitions(
    points: Array, weights: Array, n_groups: int, method: str, rng: np.random.Generator, n_tries: int = 1
) -> Iterator[Array]:
    """Ever more labellings of the rows. "auto" takes turns among kinds that all ignore the columns' units.

    Each k-means is the best of `n_tries`, which pays where EM costs much more than k-means.
    """
    points = without_holes(points)
    points = standardised(points) if method == "auto" else points - np.median(points, axis=0)
    kinds = ["rescaled", "whitened", "kmeans", "random_from_data"] if method == "auto" else [method]
    for kind in itertools.cycle(kinds):
        space = _whitened(points) if kind == "whitened" else points
        if kind == "random":
            yield rng.permutation(len(points)) % n_groups
            continue
        if kind == "random_from_data":
            centres = space[rng.choice(len(space), n_groups, replace=False, p=weights / weights.sum())]
        elif kind == "k-means++":
            centres = spread_centres(space, weights, n_groups, rng)
        else:
            tries = (
                k_means(space, weights, spread_centres(space, weights, n_groups, rng), 25)
                for _ in range(n_tries)
            )
            _, centres, deviations = max(tries, key=lambda grouping: grouping.closeness)
        if kind == "rescaled":
            # A column that separates groups has a large overall variance, and should not count less for it.
            deviations = np.maximum(deviations, 0.2 * deviations.max()) + 1e-100
            space = space / deviations
            centres = k_means(space, weights, centres / deviations, 5).centres
        yield _with_every_group(nearest_centre(space, centres), n_groups, rng)


def _with_every_group(labels: Array, n_groups: int, rng: np.random.Generator) -> Array:
    """A group without rows takes half of the largest."""
    for empty in np.flatnonzero(np.bincount(labels, minlength=n_groups) == 0):
        largest = np.flatnonzero(labels == np.bincount(labels).argmax())
        labels[rng.permutation(largest)[: len(largest) // 2]] = empty
    return labels
