"""Gaussians with independent features."""

from typing import Any, NamedTuple

import numpy as np

from daskem.kernels.products import ADD_CLAIMED, accumulate_by_feature
from daskem.kernels.stages.full import LOG_TWO_PI, MomentSums
from daskem.kernels.tiles import ACCUMULATE, LOG_DENSITIES, Array, Tile
from daskem.kernels.vectors import (
    STRIP,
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
    """What that rounding took away, times the scales."""
    scales: Array
    """One over the standard deviations."""


@LOG_DENSITIES.register(DiagonalPlan)
def _log_densities(plan: DiagonalPlan, tile: Tile, size: int) -> None:
    columns, (constants, centres, remainders, scales) = tile.columns, plan
    for t in range(0, size, STRIP * lanes(columns)):
        for k in range(len(constants)):
            even = odd = splat_strip(columns, 0.0)  # two sums hide the latency of each
            for j in range(0, len(columns), 2):
                a, b = (k, j), (k, j + 1)
                y = (load_strip(columns, (j, t)) - item(centres, a)) * item(scales, a) - item(remainders, a)
                z = (load_strip(columns, (j + 1, t)) - item(centres, b)) * item(scales, b) - item(remainders, b)
                even += y * y
                odd += z * z
            store(tile.shares, (k, t), constants[k] - 0.5 * (even + odd))


@ADD_CLAIMED.register(DiagonalPlan)
def _add_claimed(plan: DiagonalPlan, sums: MomentSums, tile: Tile, k: int, j: int) -> None:
    centre = splat_rows(plan.centres, (k, j))
    first = second = splat_strip(centre, 0.0)
    for pick in range(tile.claims[k, 0]):
        t = item(tile.claims, (k, 1 + pick))
        centred = load_rows(tile.columns, (j, t)) - centre
        weighted = centred * load(tile.shares, (k, t))
        first += weighted
        second += weighted * centred
    add_sums(sums.first, (k, j), first)
    add_sums(sums.second, (k, j), second)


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
