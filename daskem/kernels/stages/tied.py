"""Gaussians that share one covariance matrix, at D² + KD operations a row.

With c a common origin, u_k = x - mean_k and u = Σ_k r_k u_k, the pooled scatter Σ_k r_k u_k u_kᵀ equals
u (x - c)ᵀ - Σ_k r_k u_k (mean_k - c)ᵀ. The kernel sums the first term, and the second follows from the
first moments. Rounding grows with the distance between the means, where the textbook's total less
between-group scatter has its square.
"""

from typing import NamedTuple

from daskem.kernels.jit import inner
from daskem.kernels.products import ADD_CLAIMED, accumulate_by_feature, add_products, triangle_times_strip
from daskem.kernels.stages.full import MomentSums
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


class TiedPlan(NamedTuple):
    constants: Array
    centres: Array
    origin: Array
    whiteners: Array
    """(1, features, features)"""
    whitened_means: Array


@inner
def _centre(plan: TiedPlan, tile: Tile, size: int) -> None:
    for j in range(len(tile.columns)):
        for t in range(0, size, lanes(tile.columns)):
            store(tile.centred, (j, t), load(tile.columns, (j, t)) - plan.origin[j])


@LOG_DENSITIES.register(TiedPlan)
def _log_densities(plan: TiedPlan, tile: Tile, size: int) -> None:
    whitened = tile.strip
    _centre(plan, tile, size)
    for t in range(0, size, STRIP * lanes(whitened)):
        for i in range(0, len(whitened), BLOCK):
            y0, y1, y2, y3 = triangle_times_strip(plan.whiteners, 0, i, tile.centred, t)
            store(whitened, (i, 0), y0)
            store(whitened, (i + 1, 0), y1)
            store(whitened, (i + 2, 0), y2)
            store(whitened, (i + 3, 0), y3)
        for k in range(len(plan.constants)):
            even = odd = splat_strip(whitened, 0.0)
            for j in range(0, len(whitened), 2):
                y = load_strip(whitened, (j, 0)) - item(plan.whitened_means, (k, j))
                z = load_strip(whitened, (j + 1, 0)) - item(plan.whitened_means, (k, j + 1))
                even += y * y
                odd += z * z
            store(tile.shares, (k, t), plan.constants[k] - 0.5 * (even + odd))


@ADD_CLAIMED.register(TiedPlan)
def _add_claimed(plan: TiedPlan, sums: MomentSums, tile: Tile, k: int, j: int) -> None:
    centre, residuals = splat_rows(plan.centres, (k, j)), tile.gathered
    first = splat_strip(centre, 0.0)
    for pick in range(tile.claims[k, 0]):
        t = item(tile.claims, (k, 1 + pick))
        weighted = (load_rows(tile.columns, (j, t)) - centre) * load(tile.shares, (k, t))
        store_rows(residuals, (j, t), load_rows(residuals, (j, t)) + weighted)
        first += weighted
    add_sums(sums.first, (k, j), first)


@ACCUMULATE.register(TiedPlan)
def _accumulate(plan: TiedPlan, sums: MomentSums, tile: Tile, size: int) -> None:
    columns, residuals = tile.columns, tile.gathered
    for j in range(len(columns)):
        for t in range(size):
            residuals[j, t] = 0.0
    accumulate_by_feature(plan, sums, tile, size)
    _centre(plan, tile, size)
    for i in range(0, len(columns), BLOCK):
        add_products(sums.second, 0, i, residuals, i, tile.centred, i + BLOCK, size)
