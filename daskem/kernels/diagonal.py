"""Gaussians with independent features."""

from typing import NamedTuple

from daskem.kernels.full import MomentSums
from daskem.kernels.products import survey
from daskem.kernels.tiles import ACCUMULATE, LOG_DENSITIES, Array, Tile
from daskem.kernels.vectors import (
    STRIP,
    add_sums,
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


@ACCUMULATE.register(DiagonalPlan)
def _accumulate(plan: DiagonalPlan, sums: MomentSums, tile: Tile, size: int) -> None:
    columns = tile.columns
    for k in range(len(plan.constants)):
        survey(tile, k, size, sums.counts)
    for j in range(0, len(columns), STRIP):  # outermost, so that these features stay in the nearest cache
        for k in range(len(plan.constants)):
            n_vectors = tile.claims[k, 0]
            if n_vectors == 0:
                continue
            centre = splat_rows(plan.centres, (k, j))
            first = second = splat_strip(columns, 0.0)
            for pick in range(n_vectors):
                t = item(tile.claims, (k, 1 + pick))
                centred = load_rows(columns, (j, t)) - centre
                weighted = centred * load(tile.shares, (k, t))
                first += weighted
                second += weighted * centred
            add_sums(sums.first, (k, j), first)
            add_sums(sums.second, (k, j), second)
