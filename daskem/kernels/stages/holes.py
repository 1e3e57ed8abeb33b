"""Correlated Gaussians on rows with missing cells, exactly.

For a component with precision P and missing features m, the conditional covariance of the holes is
C = (P_mm)⁻¹, and their conditional mean is mean_m - C P_mo (x_o - mean_o). A row filled with that mean has the
Mahalanobis distance of its observed part, so the ordinary stages do the rest. C is found once for each
pattern of holes in a tile, with lanes across components.
"""

from typing import NamedTuple

import numpy as np

from daskem.kernels.elementary import log
from daskem.kernels.jit import inlined, inner
from daskem.kernels.stages.full import LOG_TWO_PI, FullPlan, MomentSums, component_density, component_moments
from daskem.kernels.tiles import (
    ACCUMULATE,
    DOUBLE_LANES,
    LOG_DENSITIES,
    Array,
    Tile,
    aligned_zeros,
    log_densities,
    round_up,
    tile_for,
)
from daskem.kernels.vectors import if_above, item, lanes, load, splat, store

_SLOTS = 1024
"""In the hash table of a tile's patterns. A power of two, and well above a tile's rows."""


class Holes(NamedTuple):
    """A tile's missing cells, row by row."""

    firsts: Array
    """(rows + 1,): where each row's cells begin."""
    features: Array
    rows: Array
    leaders: Array
    """The hash table: the first row of each pattern."""
    followers: Array
    """For each row the next one of its pattern, or -1."""
    is_leader: Array


class HoledFullPlan(NamedTuple):
    constants: Array
    complete: FullPlan
    precisions: Array
    means: Array
    """Both with components along the last axis, in whole vectors."""
    holes: Holes
    fills: Array
    """(cells, components): conditional means."""
    corrections: Array
    """(rows, components): what marginalising adds to the log-density."""
    spreads: Array
    """(features, features, components): conditional covariances, weighted and summed over a tile."""
    inverse: Array
    pulls: Array
    needs_densities: bool = True

    @classmethod
    def around(cls, plan: FullPlan, precisions: Array) -> HoledFullPlan:
        n_components, n_features = len(plan.constants), precisions.shape[1]
        width, n_rows = (round_up(n_components, DOUBLE_LANES), tile_for(n_features, n_components, float).capacity)
        by_component = aligned_zeros((n_features, n_features, width), float)
        by_component[:] = np.eye(n_features)[:, :, None]
        by_component[:, :, :n_components] = precisions.transpose(1, 2, 0)
        means = aligned_zeros((n_features, width), float)
        means[:, :n_components] = plan.centres[:, :n_features].T
        n_cells = n_rows * n_features
        sizes = n_rows + 1, n_cells + 1, n_cells + 1, _SLOTS, n_rows, n_rows
        return cls(
            plan.constants,
            plan,
            by_component,
            means,
            Holes(*(np.zeros(size, np.intp) for size in sizes)),
            fills=np.zeros((n_cells, width + 1)),
            corrections=np.zeros((n_rows, width + 1)),
            spreads=aligned_zeros(by_component.shape, float),
            inverse=aligned_zeros((n_features, n_features, DOUBLE_LANES), float),
            pulls=aligned_zeros((n_features, width), float),
        )


@inlined
def _same_pattern(holes: Holes, a: int, b: int) -> bool:
    size = holes.firsts[a + 1] - holes.firsts[a]
    same: bool = size == holes.firsts[b + 1] - holes.firsts[b]
    for cell in range(size if same else 0):
        same &= holes.features[holes.firsts[a] + cell] == holes.features[holes.firsts[b] + cell]
    return same


@inner
def _find_holes(holes: Holes, columns: Array, n_features: int, size: int) -> None:
    for slot in range(_SLOTS):
        holes.leaders[slot] = -1
    n_cells = 0
    for t in range(size):
        for j in range(n_features):
            value = item(columns, (j, t))
            holes.features[n_cells], holes.rows[n_cells] = j, t
            n_cells += value != value
        holes.firsts[t + 1], holes.followers[t], holes.is_leader[t] = n_cells, -1, 0
        if n_cells == holes.firsts[t]:
            continue
        slot = 0
        for cell in range(holes.firsts[t], n_cells):
            slot = (slot * 37 + holes.features[cell] + 1) % _SLOTS
        while holes.leaders[slot] >= 0 and not _same_pattern(holes, holes.leaders[slot], t):
            slot = (slot + 1) % _SLOTS
        leader = holes.leaders[slot]
        if leader < 0:
            holes.leaders[slot], holes.is_leader[t] = t, 1
        else:
            holes.followers[t], holes.followers[leader] = holes.followers[leader], t


@inlined
def _invert(plan: HoledFullPlan, missing: Array, k: int, with_determinant: bool) -> float:
    """Put -C in the lower triangle of `plan.inverse`, by sweeping. Return log det P_mm, if asked for."""
    work, log_determinant = plan.inverse, splat(plan.inverse, 0.0)
    for a in range(len(missing)):
        for b in range(a + 1):
            store(work, (a, b, 0), load(plan.precisions, (missing[a], missing[b], k)))
    for p in range(len(missing)):
        pivot = load(work, (p, p, 0))
        reciprocal = 1.0 / pivot
        if with_determinant:
            log_determinant += log(pivot)
        for a in range(len(missing)):
            store(plan.pulls, (a, k), load(work, (a, p, 0) if a > p else (p, a, 0)))
        for a in range(len(missing)):
            ratio = load(plan.pulls, (a, k)) * reciprocal
            for b in range(a + 1):
                store(work, (a, b, 0), load(work, (a, b, 0)) - ratio * load(plan.pulls, (b, k)))
        for a in range(len(missing)):
            store(work, (a, p, 0) if a > p else (p, a, 0), load(plan.pulls, (a, k)) * reciprocal)
        store(work, (p, p, 0), 0.0 - reciprocal)
    return log_determinant  # type: ignore[no-any-return]


@inlined
def _fill_row(plan: HoledFullPlan, missing: Array, k: int, columns: Array, t: int) -> None:
    for a in range(len(missing)):
        pull = splat(columns, 0.0)
        for j in range(len(plan.means)):
            offset = item(columns, (j, t)) - load(plan.means, (j, k))
            pull += load(plan.precisions, (missing[a], j, k)) * if_above(offset, -np.inf, offset, 0.0)
        store(plan.pulls, (a, k), pull)
    for a in range(len(missing)):
        fill = load(plan.means, (missing[a], k))
        for b in range(len(missing)):
            fill += load(plan.inverse, (a, b, 0) if a > b else (b, a, 0)) * load(plan.pulls, (b, k))
        store(plan.fills, (plan.holes.firsts[t] + a, k), fill)


@inner
def _patch(plan: HoledFullPlan, k: int, columns: Array, size: int) -> None:
    for cell in range(plan.holes.firsts[size]):
        columns[item(plan.holes.features, (cell,)), item(plan.holes.rows, (cell,))] = item(plan.fills, (cell, k))


@LOG_DENSITIES.register(HoledFullPlan)
def _log_densities(plan: HoledFullPlan, tile: Tile, size: int) -> None:
    holes, columns = plan.holes, tile.columns
    _find_holes(holes, columns, len(plan.means), size)
    for leader in range(size):
        missing = holes.features[holes.firsts[leader] : holes.firsts[leader + 1]]
        for k in range(0, plan.means.shape[1], lanes(columns)):
            if len(missing) == 0:
                store(plan.corrections, (leader, k), splat(columns, 0.0))
            elif holes.is_leader[leader]:
                correction = 0.5 * (len(missing) * LOG_TWO_PI - _invert(plan, missing, k, True))
                t = leader
                while t >= 0:
                    _fill_row(plan, missing, k, columns, t)
                    store(plan.corrections, (t, k), correction)
                    t = holes.followers[t]
    for k in range(len(plan.constants)):
        _patch(plan, k, columns, size)
        component_density(plan.complete, k, tile, size)
        for t in range(size):
            tile.shares[k, t] += item(plan.corrections, (t, k))


@inlined
def _add_spreads(plan: HoledFullPlan, leader: int, shares: Array) -> None:
    holes, totals = plan.holes, plan.corrections[leader]
    missing = holes.features[holes.firsts[leader] : holes.firsts[leader + 1]]
    for k in range(len(plan.constants)):
        totals[k], t = 0.0, leader
        while t >= 0:
            totals[k] += item(shares, (k, t))
            t = holes.followers[t]
    for k in range(0, plan.means.shape[1], lanes(shares)):
        _invert(plan, missing, k, False)
        for a in range(len(missing)):
            for b in range(a + 1):
                at = missing[a], missing[b], k
                store(plan.spreads, at, load(plan.spreads, at) - load(totals, (k,)) * load(plan.inverse, (a, b, 0)))


@ACCUMULATE.register(HoledFullPlan)
def _accumulate(plan: HoledFullPlan, sums: MomentSums, tile: Tile, size: int) -> None:
    for k in range(len(plan.constants)):
        _patch(plan, k, tile.columns, size)
        component_moments(plan.complete, sums, k, tile, size)
    for leader in range(size):
        if plan.holes.is_leader[leader]:
            _add_spreads(plan, leader, tile.shares)
    for i in range(len(plan.means) if plan.holes.firsts[size] else 0):
        for j in range(i + 1):
            for k in range(len(plan.constants)):
                sums.second[k, i, j] += plan.spreads[i, j, k]
                plan.spreads[i, j, k] = 0.0


class ImputingPlan(NamedTuple):
    """Where others add up moments, this one lists the expected value of each missing cell."""

    constants: Array
    holed: HoledFullPlan
    known: Array
    """(components, features): 1 where a component has a say."""


class Imputed(NamedTuple):
    values: Array
    n_listed: Array


@LOG_DENSITIES.register(ImputingPlan)
def _imputing_log_densities(plan: ImputingPlan, tile: Tile, size: int) -> None:
    log_densities(plan.holed, tile, size)


@ACCUMULATE.register(ImputingPlan)
def _list_expected_values(plan: ImputingPlan, out: Imputed, tile: Tile, size: int) -> None:
    holes = plan.holed.holes
    for cell in range(holes.firsts[size]):
        if tile.weights[holes.rows[cell]]:  # not a row that only fills up the tile
            expected = informed = 0.0
            for k in range(len(plan.constants)):
                share = tile.shares[k, holes.rows[cell]] * plan.known[k, holes.features[cell]]
                expected, informed = expected + share * plan.holed.fills[cell, k], informed + share
            out.values[out.n_listed[0]] = expected / informed if informed > 0.5 else np.nan
            out.n_listed[0] += 1
