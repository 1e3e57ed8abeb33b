"""Ways to divide a sample into K groups, for EM to start from."""

import itertools
from collections.abc import Iterator

import numpy as np

from daskem.models.starts.kmeans import k_means, nearest_centre, relocated, spread_centres
from daskem.records import Array

METHODS = ("auto", "kmeans", "k-means++", "random", "random_from_data")


_MOST_WHITENED = 512
"""Features. Beyond them a covariance matrix would outgrow a diagonal model and its sample."""


def without_holes(points: Array) -> Array:
    holes = np.isnan(points)
    return np.where(holes, np.nanmedian(points, axis=0), points) if holes.any() else points


def standardised(points: Array) -> Array:
    """Columns without their units, by a centre and a scale that outliers do not move. Holes get the centre."""
    if (holes := np.isnan(points)).any():
        result = np.zeros(points.shape)
        for j in np.flatnonzero(~holes.all(axis=0)):
            result[~holes[:, j], j] = standardised(points[~holes[:, j], j, None])[:, 0]
        return result
    ordered = np.sort(points[:: 1 + len(points) // 4096], axis=0)
    trimmed = len(ordered) // 100
    centre = ordered[len(ordered) // 2]
    scales = (ordered[trimmed : len(ordered) - trimmed] - centre).std(axis=0)
    centred: Array = points - centre
    if not scales.all():
        scales = np.where(scales > 0, scales, centred.std(axis=0))
    return centred / np.where(scales > 0, scales, 1)


def _whitened(points: Array) -> Array:
    if points.shape[1] > min(len(points), _MOST_WHITENED):
        return points
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(points, rowvar=False, bias=True)))
    kept = variances > 1e-9 * variances[-1]
    # The symmetric root does not depend on the signs that `eigh` happens to choose.
    return points @ (axes[:, kept] / np.sqrt(variances[kept]) @ axes[:, kept].T) if kept.any() else points


def partitions(
    points: Array, weights: Array, n_groups: int, method: str, rng: np.random.Generator, n_tries: int = 1
) -> Iterator[Array]:
    """Ever more labellings of the rows. "auto" takes turns among kinds that all ignore the columns' units.

    Each k-means is the best of `n_tries`, which pays where EM costs much more than k-means.
    """
    points = standardised(points) if method == "auto" else without_holes(points) - np.nanmedian(points, axis=0)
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
            tries = (k_means(space, weights, spread_centres(space, weights, n_groups, rng), 25) for _ in range(n_tries))
            grouping = max(tries, key=lambda each: each.closeness)
            if method == "auto":
                grouping = relocated(space, weights, grouping, rng)
            centres = grouping.centres
        if kind == "rescaled":
            # A column that separates groups has a large overall variance, and should not count less for it.
            deviations = np.sqrt(grouping.scatters.sum(axis=0))
            deviations = np.maximum(deviations / max(deviations.max(), 1e-300), 0.2)
            space = space / deviations
            centres = k_means(space, weights, centres / deviations, 5).centres
        yield with_every_group(nearest_centre(space, centres), n_groups, rng)


def with_every_group(labels: Array, n_groups: int, rng: np.random.Generator) -> Array:
    """A group without rows takes half of the largest."""
    for empty in np.flatnonzero(np.bincount(labels, minlength=n_groups) == 0):
        largest = np.flatnonzero(labels == np.bincount(labels).argmax())
        labels[rng.permutation(largest)[: len(largest) // 2]] = empty
    return labels
