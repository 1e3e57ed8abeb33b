"""Gaussians with independent features."""

from typing import Any, NamedTuple

import numpy as np

from daskem.kernels.jit import inlined, inner
from daskem.kernels.products import ADD_CLAIMED, accumulate_by_feature
from daskem.kernels.stages.full import LOG_TWO_PI, MomentSums
from daskem.kernels.tiles import ACCUMULATE, BLOCK, LOG_DENSITIES, Array, Tile
from daskem.kernels.vectors import (
    STRIP,
    Vector,
    add_sums,
    if_above,
    item,
    lanes,
    load,
    load_rows,
    load_strip,
    splat_rows,
    splat_strip,
    store,
)


class DiagonalPlan(NamedTuple):
    constants: Array
    centres: Array
    """The means, rounded to the tile's precision."""
    remainders: Array
    """The means' offsets from the origin if there is one, and else from the centres, times the scales."""
    scales: Array
    """One over the standard deviations. With an origin, both are padded to whole blocks of components."""
    origin: Array
    """A point near all means, which spares a third of the arithmetic. Empty if there is none."""


@inlined
def _plus_square(total: Vector, offset: Vector, plan: DiagonalPlan, k: int, j: int) -> Vector:
    y = offset * item(plan.scales, (k, j)) - item(plan.remainders, (k, j))
    return total + y * y


@inner
def _about_the_origin(plan: DiagonalPlan, tile: Tile, size: int) -> None:
    columns, offsets = tile.columns, tile.strip
    for t in range(0, size, STRIP * lanes(columns)):
        for j in range(len(columns)):
            store(offsets, (j, 0), load_strip(columns, (j, t)) - item(plan.origin, (j,)))
        for k in range(0, len(plan.constants), BLOCK):
            d0 = d1 = d2 = d3 = splat_strip(columns, 0.0)
            for j in range(len(columns)):
                u = load_strip(offsets, (j, 0))
                d0, d1 = _plus_square(d0, u, plan, k, j), _plus_square(d1, u, plan, k + 1, j)
                d2, d3 = _plus_square(d2, u, plan, k + 2, j), _plus_square(d3, u, plan, k + 3, j)
            for i, distance in enumerate((d0, d1, d2, d3)):
                if k + i < len(plan.constants):
                    store(tile.shares, (k + i, t), item(plan.constants, (k + i,)) - 0.5 * distance)


@LOG_DENSITIES.register(DiagonalPlan)
def _log_densities(plan: DiagonalPlan, tile: Tile, size: int) -> None:
    columns, centres = tile.columns, plan.centres
    if len(plan.origin):
        _about_the_origin(plan, tile, size)
        return
    for t in range(0, size, STRIP * lanes(columns)):
        for k in range(len(plan.constants)):
            even = odd = splat_strip(columns, 0.0)  # two sums hide the latency of each
            for j in range(0, len(columns), 2):
                even = _plus_square(even, load_strip(columns, (j, t)) - item(centres, (k, j)), plan, k, j)
                odd = _plus_square(odd, load_strip(columns, (j + 1, t)) - item(centres, (k, j + 1)), plan, k, j + 1)
            store(tile.shares, (k, t), plan.constants[k] - 0.5 * (even + odd))


@inlined
def _moments(
    tile: Tile, k: int, j: int, pick: int, centre: Vector, first: Vector, second: Vector
) -> tuple[Vector, Vector]:
    t = item(tile.claims, (k, 1 + pick))
    centred = load_rows(tile.columns, (j, t)) - centre
    weighted = centred * load(tile.shares, (k, t))
    return first + weighted, second + weighted * centred


@ADD_CLAIMED.register(DiagonalPlan)
def _add_claimed(plan: DiagonalPlan, sums: MomentSums, tile: Tile, k: int, j: int) -> None:
    centre, n_picks = splat_rows(plan.centres, (k, j)), tile.claims[k, 0]
    first = second = odd_first = odd_second = splat_strip(centre, 0.0)
    for pick in range(0, n_picks - 1, 2):
        first, second = _moments(tile, k, j, pick, centre, first, second)
        odd_first, odd_second = _moments(tile, k, j, pick + 1, centre, odd_first, odd_second)
    if n_picks % 2:
        first, second = _moments(tile, k, j, n_picks - 1, centre, first, second)
    add_sums(sums.first, (k, j), first + odd_first)
    add_sums(sums.second, (k, j), second + odd_second)


class HoledDiagonalPlan(NamedTuple):
    """For rows with missing cells."""

    constants: Array
    complete: DiagonalPlan
    refunds: Array
    """What stands in for a missing cell's squared distance: it takes the feature out of the constant."""
    variances: Array

    @classmethod
    def around(cls, plan: DiagonalPlan, n_features: int) -> HoledDiagonalPlan:
        variances = np.ones_like(plan.scales)
        variances[:, :n_features] = plan.scales[:, :n_features] ** -2
        return cls(plan.constants, plan, -np.log(variances) - LOG_TWO_PI, variances)


@LOG_DENSITIES.register(HoledDiagonalPlan)
def _holed_log_densities(plan: HoledDiagonalPlan, tile: Tile, size: int) -> None:
    columns, centres, scales = tile.columns, plan.complete.centres, plan.complete.scales
    for t in range(0, size, STRIP * lanes(columns)):
        for k in range(len(plan.constants)):
            distance = splat_strip(columns, 0.0)
            for j in range(len(columns)):
                y = (load_strip(columns, (j, t)) - item(centres, (k, j))) * item(scales, (k, j))
                distance += if_above(y, -np.inf, y * y, item(plan.refunds, (k, j)))
            store(tile.shares, (k, t), plan.constants[k] - 0.5 * distance)


@ADD_CLAIMED.register(HoledDiagonalPlan)
def _add_claimed_with_holes(plan: HoledDiagonalPlan, sums: MomentSums, tile: Tile, k: int, j: int) -> None:
    centre, variance = splat_rows(plan.complete.centres, (k, j)), splat_rows(plan.variances, (k, j))
    first = second = splat_strip(centre, 0.0)
    for pick in range(tile.claims[k, 0]):
        t = item(tile.claims, (k, 1 + pick))
        centred, share = load_rows(tile.columns, (j, t)) - centre, load(tile.shares, (k, t))
        first += if_above(centred, -np.inf, centred, 0.0) * share
        second += if_above(centred, -np.inf, centred * centred, variance) * share
    add_sums(sums.first, (k, j), first)
    add_sums(sums.second, (k, j), second)


@ACCUMULATE.register(HoledDiagonalPlan)
@ACCUMULATE.register(DiagonalPlan)
def _accumulate(plan: Any, sums: MomentSums, tile: Tile, size: int) -> None:
    accumulate_by_feature(plan, sums, tile, size)
