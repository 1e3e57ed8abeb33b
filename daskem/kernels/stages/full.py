"""Gaussians with a covariance matrix each.

Rows are centred on each component's own mean before anything is multiplied, so no offset cancels.
"""

import math
from typing import NamedTuple

from daskem.kernels.jit import inlined, inner
from daskem.kernels.products import add_products, claimed_rows, triangle_times_strip
from daskem.kernels.tiles import ACCUMULATE, BLOCK, LOG_DENSITIES, Array, Tile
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
    store_rows,
)

LOG_TWO_PI = math.log(2 * math.pi)


class FullPlan(NamedTuple):
    constants: Array
    centres: Array
    """The means, rounded to the tile's precision."""
    remainders: Array
    """What that rounding took away."""
    whiteners: Array
    """Lower triangular, from a centred row to one of unit covariance."""


class MomentSums(NamedTuple):
    counts: Array
    first: Array
    second: Array


@inner
def component_density(plan: FullPlan, k: int, tile: Tile, size: int) -> None:
    columns, centred = tile.columns, tile.strip
    for t in range(0, size, STRIP * lanes(columns)):
        distance = splat_strip(columns, 0.0)
        for i in range(0, len(columns), BLOCK):
            for j in range(i, i + BLOCK):  # a few at a time, so that the stores overlap with the products
                offset = load_strip(columns, (j, t)) - item(plan.centres, (k, j))
                store(centred, (j, 0), offset - item(plan.remainders, (k, j)))
            y0, y1, y2, y3 = triangle_times_strip(plan.whiteners, k, i, centred, 0)
            distance = distance + y0 * y0 + y1 * y1 + y2 * y2 + y3 * y3
        store(tile.shares, (k, t), plan.constants[k] - 0.5 * distance)


@inlined
def _centre_and_weigh(
    centres: Array, sums: MomentSums, k: int, i: int, j: int, columns: Array, shares: Array, tile: Tile, size: int
) -> None:
    """For a strip of features from j on. Their products with their own block, from i on, run while stores wait."""
    centre = splat_rows(centres, (k, j))
    c0, c1, c2, c3 = centres[k, i], centres[k, i + 1], centres[k, i + 2], centres[k, i + 3]
    first = s0 = s1 = s2 = s3 = splat_strip(columns, 0.0)
    for t in range(0, size, lanes(columns)):
        centred = load_rows(columns, (j, t)) - centre
        weighted = centred * load(shares, (t,))
        s0 += (load(columns, (i, t)) - c0) * weighted
        s1 += (load(columns, (i + 1, t)) - c1) * weighted
        s2 += (load(columns, (i + 2, t)) - c2) * weighted
        s3 += (load(columns, (i + 3, t)) - c3) * weighted
        store_rows(tile.centred, (j, t), centred)
        store_rows(tile.weighted, (j - i, t), weighted)
        first += weighted
    add_sums(sums.first, (k, j), first)
    add_sums(sums.second, (k, i, j), s0)
    add_sums(sums.second, (k, i + 1, j), s1)
    add_sums(sums.second, (k, i + 2, j), s2)
    add_sums(sums.second, (k, i + 3, j), s3)


@inner
def component_moments(plan: FullPlan, sums: MomentSums, k: int, tile: Tile, size: int) -> None:
    """Only the lower triangle of the second moments is complete."""
    columns, shares, size = claimed_rows(tile, k, size, sums.counts)
    for i in range(0, len(columns) if size else 0, BLOCK):
        for j in range(i, i + BLOCK, STRIP):
            _centre_and_weigh(plan.centres, sums, k, i, j, columns, shares, tile, size)
        add_products(sums.second, k, i, tile.weighted, 0, tile.centred, i, size)


@LOG_DENSITIES.register(FullPlan)
def _log_densities(plan: FullPlan, tile: Tile, size: int) -> None:
    for k in range(len(plan.constants)):
        component_density(plan, k, tile, size)


@ACCUMULATE.register(FullPlan)
def _accumulate(plan: FullPlan, sums: MomentSums, tile: Tile, size: int) -> None:
    for k in range(len(plan.constants)):
        component_moments(plan, sums, k, tile, size)
