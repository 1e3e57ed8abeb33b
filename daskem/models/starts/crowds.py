"""Starts for mixtures of very many components, in memory that grows with the rows or the components but not both."""

import math
from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from daskem.blocks import Block
from daskem.families.family import Family
from daskem.models.known import labels_of, renumbered
from daskem.models.parameters import MixtureParameters, MixtureStatistics
from daskem.models.starts.kmeans import draw
from daskem.models.starts.seeding import standardised, with_every_group
from daskem.records import Array, Record, Tree, map_children
from daskem.runtime.threads import map_in_threads

_CELLS = 2**18
"""Distances that a thread holds at once."""
_ROWS_A_CENTRE, _ROUNDS, _LLOYD_STEPS = 40, 24, 3
_SPARE = 1.5
"""So many times too many centres are drawn, so that hardly a cluster is left without one, and then merged."""
_GROUP = 32
"""Components whose first statistics are taken together."""
_WORTH_A_ROW = 1.0
"""A component is starved where its accidents account for more nats a row."""
_NUDGE = 0.1
"""How far the two halves of a component move apart, as a share of a draw from it."""


def _nearest(
    points: Array, centres: Array, costs: Callable[[Array, slice], Array] = lambda distances, rows: distances
) -> tuple[Array, Array]:
    """Each point's cheapest centre, and its cost. `costs` makes those of some rows' squared distances."""
    step = max(_CELLS // len(centres), 256)
    terms = np.column_stack([-2 * centres, np.vecdot(centres, centres), np.ones_like(centres[:, 0])]).T

    def from_row(start: int) -> tuple[Array, Array]:
        some = points[rows := slice(start, start + step)]
        table = costs(np.column_stack([some, np.ones_like(some[:, 0]), np.vecdot(some, some)]) @ terms, rows)
        return (labels := table.argmin(axis=1)), np.maximum(table[np.arange(len(some)), labels], 0)

    labels, least = zip(*map_in_threads(from_row, range(0, len(points), step)), strict=True)
    return np.concatenate(labels), np.concatenate(least)


def _spread_centres(points: Array, weights: Array, count: int, rng: np.random.Generator) -> Array:
    """k-means++, many centres at a time."""
    chosen, nearest = [], np.ones(len(points))
    for size in np.diff(np.unique(np.linspace(0, 1, _ROUNDS + 1) ** 2 * count // 1).astype(int)):
        chosen.append(points[draw(nearest * weights, size, rng)])
        distances = _nearest(points, chosen[-1])[1] + 1e-30
        nearest = distances if len(chosen) == 1 else np.minimum(nearest, distances)
    return np.concatenate(chosen)


def _lloyd_step(points: Array, weights: Array, centres: Array) -> tuple[Array, Array, Array]:
    """The new centres, their rows' weight, and each row's squared distance from its own."""
    labels = _nearest(points, centres)[0]
    members = csr_array((weights.astype(points.dtype), (labels, np.arange(len(points)))), (len(centres), len(points)))
    counts = members.sum(axis=1) + 1e-20
    centres = np.where(counts[:, None] > 1e-10, members @ points / counts[:, None], centres)
    return centres, counts, np.vecdot(offsets := points - centres[labels], offsets)


def _partners(centres: Array, counts: Array, seeking: Array) -> tuple[Array, Array]:
    """For each of some centres, the other with which it would add the least scatter (Ward), and that scatter."""
    inverses = (1 / counts).astype(centres.dtype)

    def scatters(distances: Array, rows: slice) -> Array:
        distances /= inverses[seeking[rows], None] + inverses
        distances[np.arange(len(distances)), seeking[rows]] = np.inf
        return distances

    return _nearest(centres[seeking], centres, scatters)


def _merged(centres: Array, counts: Array, target: int) -> Array:
    """Merge the cheapest pairs, a third of those that are left to merge at a time."""
    partners, costs, is_stale = np.empty(len(centres), np.intp), np.empty(len(centres)), np.ones(len(centres), bool)
    while len(centres) > target:
        partners[is_stale], costs[is_stale] = _partners(centres, counts, np.flatnonzero(is_stale))
        alive, busy = np.ones(len(centres), bool), np.zeros(len(centres), bool)
        for a in np.argsort(costs, kind="stable")[: -(-(len(centres) - target) // 3) * 2]:
            if not busy[pair := [a, partners[a]]].any() and alive.sum() > target:
                centres[a], counts[a] = np.average(centres[pair], axis=0, weights=counts[pair]), counts[pair].sum()
                alive[pair[1]], busy[pair] = False, True
        # A merger hardly makes a better partner for others, so only those that it touches look again.
        is_stale, partners = (busy | busy[partners])[alive], (np.cumsum(alive) - 1)[partners[alive]]
        centres, counts, costs = centres[alive], counts[alive], costs[alive]
    return centres


def crowd_labels(points: Array, weights: Array, n_groups: int, rng: np.random.Generator) -> Array:
    # With few features there may be many clusters along each, which float32 would not tell apart.
    points = standardised(points).clip(-1e6, 1e6).astype(np.float32 if points.shape[1] > 8 else np.float64)
    weights = weights / weights.mean()
    centres = _spread_centres(points, weights, min(math.ceil(_SPARE * n_groups), len(points)), rng)
    for _ in range(_LLOYD_STEPS):
        centres, _, distances = _lloyd_step(points, weights, centres)
        # Once the centres have settled, the farthest rows are those of clusters that have none.
        odds = weights * (distances / (distances.max() or 1)) ** 4
        centres = np.concatenate([centres, points[draw(odds, n_groups // 16, rng)]])
    centres, counts, _ = _lloyd_step(points, weights, centres)
    return with_every_group(_nearest(points, _merged(centres, counts, n_groups))[0], n_groups, rng)


def crowd_start(family: Family, sample: Block, n_components: int, rng: np.random.Generator) -> MixtureStatistics:
    """The statistics of a k-means partition, taken for a few components at a time."""
    if (share := len(sample) / (_ROWS_A_CENTRE * n_components)) > 1:
        sample = sample[np.sort(rng.choice(len(sample), _ROWS_A_CENTRE * n_components, replace=False))]
        sample = sample.replace(stored_weights=sample.weights * share)
    labels, groups = crowd_labels(family.coordinates(sample), sample.weights, n_components, rng), []
    if (known := labels_of(sample, n_components)) is not None:
        labels = with_every_group(renumbered(labels, known, n_components), n_components, rng)
    for own in np.array_split(np.arange(n_components), -(-n_components // _GROUP)):
        rows = sample[members := (labels >= own[0]) & (labels <= own[-1])]
        shares = (labels[members, None] == own) * rows.weights[:, None]
        # A little of its neighbours' rows keeps a component of very few from collapsing at once.
        shares += rows.weights[:, None] / len(rows) * (np.count_nonzero(shares, axis=0) < _ROWS_A_CENTRE // 4)
        groups.append(MixtureStatistics(shares.sum(axis=0), family.statistics(None, rows, shares)))
    result: MixtureStatistics = _side_by_side(*groups)
    return result


def _side_by_side(first: Tree, *others: Tree) -> Tree:
    """What components share has one entry."""
    if isinstance(first, np.ndarray):
        return np.concatenate([first, *others]) if len(first) > 1 else sum(others, first)
    return map_children(_side_by_side, first, *others) if isinstance(first, Record) else first


def with_starved_moved(
    family: Family, params: MixtureParameters, statistics: MixtureStatistics, rng: np.random.Generator
) -> MixtureStatistics:
    """Each component that has too few rows to predict any takes half of those of one of the largest."""
    counts, by_size = statistics.counts, np.argsort(statistics.counts, kind="stable")
    is_starved = family.optimism(params.components, counts) > _WORTH_A_ROW * counts
    starved = by_size[is_starved[by_size]][: len(counts) // 3]
    largest = by_size[::-1][~is_starved[by_size[::-1]]][: len(starved)]
    largest = largest[counts[largest] > 4 * counts[starved[: len(largest)]]]
    if not len(starved := starved[: len(largest)]):
        return statistics
    sources, shares = np.arange(len(counts)), np.ones(len(counts))
    sources[starved], shares[starved], shares[largest] = largest, 0.5, 0.5
    sums = statistics.components
    centres = sums.centres[sources]
    nudges = _NUDGE * (family.sample(params.components, largest, rng) - centres[largest])
    centres[largest], centres[starved] = centres[largest] + nudges, centres[largest] - nudges
    by_component = {name: values for name in sums.sums if len(values := getattr(sums, name)) > 1}
    halved = {name: (values[sources].T * shares).T for name, values in by_component.items()}
    return MixtureStatistics(counts[sources] * shares, sums.replace(centres=centres, **halved))
