"""Split-and-merge moves, which lead a mixture of any family out of a poor maximum.

A move *grows* the mixture by dividing responsibilities, lets EM settle the newcomers, and *shrinks* it
again by merging the pairs that cost least. Components thus leave crowded places for neglected ones.
"""

import itertools
from collections.abc import Iterator
from typing import Protocol

import numpy as np
from scipy.spatial.distance import cdist

from daskem.blocks import Block
from daskem.families.family import Family
from daskem.models.kmeans import draw
from daskem.models.parameters import MixtureParameters
from daskem.models.seeding import standardised
from daskem.protocols import InvalidParameters, Refine
from daskem.records import Array


class Regroupable(Protocol):
    """What moves need of a mixture."""

    @property
    def family(self) -> Family: ...

    def from_responsibilities(self, block: Block, responsibilities: Array) -> MixtureParameters: ...


def rearrangements(
    model: Regroupable, params: MixtureParameters, sample: Block, rng: np.random.Generator, refine: Refine
) -> Iterator[MixtureParameters]:
    n_components = len(params.weights)
    points = standardised(model.family.coordinates(sample))
    scored = model.family.score(params.components, params.log_weights, sample, ["probabilities", "scores", "labels"])
    shares, scores, labels = scored["probabilities"], scored["scores"], scored["labels"]
    for attempt in itertools.count():
        kind = ("halves", "neighbourhoods", "halves", "cores")[attempt % 4]
        if kind == "neighbourhoods":
            grown, kept_apart = _with_neighbourhoods(shares, scores, points, sample.weights, rng), None
        else:
            sides = _halves(labels, points, rng) if kind == "halves" else _cores(labels, scores)
            grown = np.hstack([shares * sides[:, None], shares * ~sides[:, None]])
            # Left alone, the cheapest merges often just undo the splits.
            forced = int(draw(params.weights, 1, rng)[0])
            kept_apart = (forced, forced + n_components) if attempt else None
        try:
            larger = refine(model.from_responsibilities(sample, grown), 8)
            while len(larger.weights) > n_components:
                larger, kept_apart = _merged(model, larger, sample, n_components, kept_apart)
        except InvalidParameters:
            larger = params
        yield larger


def _groups(labels: Array) -> list[Array]:
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def _halves(labels: Array, points: Array, rng: np.random.Generator) -> Array:
    """Cut each group across a direction in which it is long."""
    sides = np.zeros(len(labels), bool)
    for rows in _groups(labels):
        centred = points[rows] - points[rows].mean(axis=0)
        along = centred @ rng.standard_normal(points.shape[1])
        for _ in range(rng.integers(1, 5) if points.shape[1] < 8 else 6):  # steps of two-means
            along = centred @ (np.sign(along) @ centred)
        sides[rows] = along > 0
    return sides


def _cores(labels: Array, scores: Array) -> Array:
    """Part each group's centre from its tails."""
    sides = np.zeros(len(labels), bool)
    for rows in _groups(labels):
        sides[rows[np.argsort(scores[rows])[len(rows) // 3 :]]] = True
    return sides


def _with_neighbourhoods(
    shares: Array, scores: Array, points: Array, weights: Array, rng: np.random.Generator
) -> Array:
    """Add small components around ill-fitted rows, and around rows that lie closer than the model expects."""
    n_rows, n_features = points.shape
    size = min(max(2 * n_features + 4, n_rows // (50 * shares.shape[1])), n_rows // 2)
    n_new = int(np.clip(n_rows // (16 * size), 2, max(8, shares.shape[1] // 4)))
    # Smaller ones than this would settle on the accidents within a clump.
    clump_size = max(size, n_rows // (6 * shares.shape[1]))
    free, columns = np.ones(n_rows, bool), np.zeros((n_rows, n_new))
    squares = np.vecdot(points, points)
    crowded = _by_crowding(draw(weights, 8 * n_new, rng), points, scores, clump_size // 2)
    for new in range(n_new):
        if new % 2:
            seed, n_near, share = crowded[free[crowded].argmax()], clump_size, 0.4
        else:
            seed, n_near, share = np.where(free, scores, np.inf).argmin(), size, 1
        distances = np.where(free, squares - 2 * points @ points[seed], np.inf)
        near = np.argpartition(distances, n_near)[:n_near]
        columns[near, new], free[near] = share, False
    return np.hstack([shares * np.maximum(1 - columns.sum(axis=1, keepdims=True), 1e-3), columns])


def _by_crowding(rows: Array, points: Array, scores: Array, n_near: int) -> Array:
    """The rows, first those whose neighbours are densest for the model's density there."""
    distances = cdist(points[rows], points, "sqeuclidean")
    distances.partition(n_near, axis=1)
    log_volumes = points.shape[1] / 2 * np.log(distances[:, n_near] + 1e-300)
    ordered: Array = rows[np.argsort(log_volumes + scores[rows], kind="stable")]
    return ordered


def _merged(
    model: Regroupable, params: MixtureParameters, sample: Block, target: int, kept_apart: tuple[int, int] | None
) -> tuple[MixtureParameters, tuple[int, int] | None]:
    """Merge the cheapest pairs that share no component, towards `target` components."""
    family, weights, n_components = model.family, sample.weights, len(params.weights)
    scored = model.family.score(params.components, params.log_weights, sample, ["probabilities", "scores"])
    shares, scores = scored["probabilities"], scored["scores"][:, None]
    counts = weights @ shares
    step = max(2**16 // n_components, 256)
    pieces = [slice(start, start + step) for start in range(0, len(sample), step)]  # that stay in cache

    # Each component's likely partner is the one that would serve its rows best.
    service = np.zeros((n_components, n_components))
    for rows in pieces:
        log_ratios = np.maximum(family.log_density(params.components, sample[rows]) - scores[rows], -1e6)
        service += (shares[rows] * weights[rows, None]).T @ log_ratios
    service += np.maximum(params.log_weights, -700) * counts[:, None]
    np.fill_diagonal(service, -np.inf)
    if kept_apart:
        service[kept_apart, kept_apart[::-1]] = -np.inf
    pairs = np.unique(np.sort(np.column_stack([np.arange(n_components), service.argmax(axis=1)])), axis=0)

    joint, joint_counts = shares.take(pairs[:, 0], axis=1), counts[pairs].sum(axis=1)
    joint += shares.take(pairs[:, 1], axis=1)
    unions = model.from_responsibilities(sample, joint)
    log_weights, gains = np.log(np.maximum(joint_counts / counts.sum(), 1e-300)), np.zeros(len(pairs))
    for rows in pieces:
        log_ratios = family.log_density(unions.components, sample[rows]) + log_weights - scores[rows]
        gains += weights[rows] @ np.log(np.maximum(1 - joint[rows] + np.exp(log_ratios.clip(-600, 600)), 1e-300))
    per_row = len(sample) / counts.sum()
    relief = family.optimism(params.components, counts * per_row)[pairs].sum(axis=1)
    relief -= family.optimism(unions.components, joint_counts * per_row)
    relief[counts[pairs].min(axis=1) * per_row < 1e-3] = np.inf  # a split left nothing on one side

    alive, busy = np.ones(n_components, bool), set[int]()
    for a, b in pairs[np.argsort(-(gains * per_row + relief), kind="stable")[: n_components - target]].tolist():
        if a not in busy and b not in busy:
            busy |= {a, b}
            shares[:, a] += shares[:, b]
            alive[b] = False
    merged = model.from_responsibilities(sample, shares.compress(alive, axis=1))
    if kept_apart and alive[list(kept_apart)].all():
        return merged, (int(alive[: kept_apart[0]].sum()), int(alive[: kept_apart[1]].sum()))
    return merged, None
