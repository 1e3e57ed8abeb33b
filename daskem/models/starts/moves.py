"""Split-and-merge moves, which lead a mixture of any family out of a poor maximum.

A move *grows* the mixture by dividing responsibilities, lets EM settle the newcomers, and *shrinks* it
again by merging the pairs that cost least. Components thus leave crowded places for neglected ones.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Protocol

import numpy as np

from daskem.blocks import Block
from daskem.families.family import Family
from daskem.models.parameters import MixtureParameters, MixtureStatistics
from daskem.models.starts.clumps import Clump, find_clumps
from daskem.models.starts.kmeans import draw
from daskem.models.starts.seeding import standardised
from daskem.protocols import InvalidParameters, Refine
from daskem.records import Array

_KINDS = "halves", "neighbourhoods", "cores", "halves"
_OTHER_ROWS = 16384
"""So many stand for the rows far from a clump, while the clump's component settles."""


class Regroupable(Protocol):
    """What moves need of a mixture."""

    @property
    def family(self) -> Family: ...

    def from_responsibilities(self, block: Block, responsibilities: Array) -> MixtureParameters: ...

    def e_step(self, params: MixtureParameters, block: Block) -> tuple[MixtureStatistics, float]: ...

    def m_step(self, params: MixtureParameters | None, statistics: MixtureStatistics) -> MixtureParameters: ...


def rearrangements(
    model: Regroupable, params: MixtureParameters, sample: Block, rng: np.random.Generator, refine: Refine
) -> Iterator[MixtureParameters]:
    n_components = len(params.weights)
    points = standardised(model.family.coordinates(sample))
    scored = model.family.score(params.components, params.log_weights, sample, ["probabilities", "scores", "labels"])
    shares, scores, labels = scored["probabilities"], scored["scores"], scored["labels"]
    for attempt, kind in enumerate(itertools.cycle(_KINDS)):
        if kind == "neighbourhoods":
            _, clumps = find_clumps(model.family, params, sample, max(4, n_components // 8), rng)
            grown, kept_apart = _with_neighbourhoods(shares, scores, points, clumps), None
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


def for_clumps(
    model: Regroupable, params: MixtureParameters, sample: Block, rng: np.random.Generator
) -> Iterator[MixtureParameters]:
    """Moves that give a clump a component, and that gain on the rows around it together with a few of the others."""
    points, clumps = find_clumps(model.family, params, sample, 2, rng)
    n_components = len(params.weights)
    # Few rows cannot prove a clump by their count, but trying one costs little there.
    likely = clumps[:1] if len(sample) < _OTHER_ROWS else [each for each in clumps if each.is_beyond_chance]
    for clump in (each for each in likely if 0 < len(each.rows) < len(sample) / 16):
        near = np.argsort(((points - np.median(points[clump.rows], axis=0)) ** 2).sum(axis=1))
        near, others = np.split(near, [8 * len(clump.rows)])
        chosen = rng.choice(others, min(len(others), max(_OTHER_ROWS, 32 * n_components)), replace=False)
        rows = sample[np.append(near, chosen)]
        factors = np.repeat([1, len(others) / len(chosen)], [len(near), len(chosen)])
        rows = rows.replace(stored_weights=rows.weights * factors)
        shares = model.family.score(params.components, params.log_weights, rows, ["probabilities"])["probabilities"]
        # The cell may be only the clump's densest spot, and EM narrows a component more readily than it widens one.
        new = 0.5 * (np.arange(len(rows)) < 4 * len(clump.rows))[:, None]
        with suppress(InvalidParameters):
            larger = model.from_responsibilities(rows, np.hstack([shares * (1 - new), new]))
            moved, _ = _merged(model, settled(model, larger, rows), rows, n_components, None)
            moved, unmoved = settled(model, moved, rows), settled(model, params, rows)
            if model.e_step(moved, rows)[1] > model.e_step(unmoved, rows)[1]:
                yield moved


def settled(model: Regroupable, params: MixtureParameters, rows: Block) -> MixtureParameters:
    for _ in range(8):
        params = model.m_step(params, model.e_step(params, rows)[0])
    return params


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


def _with_neighbourhoods(shares: Array, scores: Array, points: Array, clumps: Sequence[Clump]) -> Array:
    """Add small components around ill-fitted rows, and around rows that lie closer than the model expects."""
    n_rows, n_features = points.shape
    size = min(max(2 * n_features + 4, n_rows // (50 * shares.shape[1])), n_rows // 2)
    n_new = int(np.clip(n_rows // (16 * size), 2, max(8, shares.shape[1] // 4)))
    free, columns = np.ones(n_rows, bool), np.zeros((n_rows, n_new))
    squares = np.vecdot(points, points)
    for new in range(n_new):
        if new % 2 and new // 2 < len(clumps):
            rows = clumps[new // 2].rows
            centre, n_near, share = np.median(points[rows], axis=0), min(max(size, len(rows)), n_rows // 2), 0.5
        else:
            centre, n_near, share = points[np.where(free, scores, np.inf).argmin()], size, 1
        distances = np.where(free, squares - 2 * points @ centre, np.inf)
        near = np.argpartition(distances, n_near)[:n_near]
        columns[near, new], free[near] = share, False
    return np.hstack([shares * np.maximum(1 - columns.sum(axis=1, keepdims=True), 1e-3), columns])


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
