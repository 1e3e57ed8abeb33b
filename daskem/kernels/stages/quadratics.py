"""Components whose squared distance is a scaled sum of squares and a few projections.

With v = scales · (x − centre) and y = projections @ v, it is whole · |v|² + part · |y|². That is a factor analyser by
Woodbury's identity, a diagonal Gaussian without projections, and any other Gaussian without the first term.
"""

from typing import NamedTuple

import numpy as np

from daskem.kernels.jit import inner
from daskem.kernels.products import add_products, claimed_rows, times_strip
from daskem.kernels.tiles import (
    ACCUMULATE,
    BLOCK,
    LOG_DENSITIES,
    Array,
    Tile,
    aligned_zeros,
    padded,
    round_up,
    tile_width,
)
from daskem.kernels.vectors import (
    REGISTER_BYTES,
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

GROUP = 5
"""Projections are made so many at a time, whose sums just fit in the registers."""


class Quadratics(NamedTuple):
    table: Array
    """(components, 2 + projections, features): the centre, the scales and the projections, in whole vectors."""
    whole: float
    part: float
    lifts: Array
    """(components, latents, 1 + projections): a row's latent vector is this times (1, y)."""

    @classmethod
    def of(
        cls,
        centres: Array,
        scales: Array,
        projections: Array,
        lifts: Array,
        signs: tuple[float, float],
        dtype: np.dtype,
    ) -> Quadratics:
        n_components, n_projections, n_features = projections.shape
        width = round_up(n_features, max(REGISTER_BYTES // dtype.itemsize, BLOCK))
        table = aligned_zeros((n_components, 2 + round_up(n_projections, GROUP), width), dtype)
        table[:, 0, :n_features], table[:, 1, :n_features] = centres, scales
        table[:, 2 : 2 + n_projections, :n_features] = projections
        return cls(table, *signs, np.ascontiguousarray(lifts))


class QuadraticSums(NamedTuple):
    counts: Array
    offsets: Array
    """(components, 2 + latents, features): with u = x − centre and the latent vector z, Σ r u, Σ r u² and Σ r z uᵀ."""
    latents: Array
    """(components, latents, 1 + latents): Σ r z and Σ r z zᵀ."""

    @classmethod
    def zeros(cls, of: Quadratics, multiple: int = 1) -> QuadraticSums:
        """With the latents padded to a multiple."""
        (n_components, _, width), n_latents = of.table.shape, round_up(of.lifts.shape[1], multiple)
        offsets = np.zeros((n_components, 2 + n_latents, width))
        return cls(np.zeros(n_components), offsets, np.zeros((n_components, n_latents, n_latents + multiple)))


class QuadraticPlan(NamedTuple):
    constants: Array
    components: Quadratics
    intercepts: Array
    slopes: Array
    """A row's latent vector is `intercepts + slopes @ (x − centre)`."""
    latents: Array
    """(1 + latents, rows): scratch space, after a row of ones."""
    weighted: Array

    @classmethod
    def of(cls, constants: Array, components: Quadratics) -> QuadraticPlan:
        table, lifts, dtype = components.table, components.lifts, constants.dtype
        shape = len(table), round_up(lifts.shape[1])
        slopes = lifts[:, :, 1:] @ table[:, 2 : 1 + lifts.shape[2]] * table[:, 1:2]
        latents, weighted = aligned_zeros((2, shape[1] + BLOCK, tile_width(dtype)), dtype)
        latents[0] = 1
        intercepts, slopes = padded(lifts[:, :, 0], shape, dtype), padded(slopes, (*shape, table.shape[2]), dtype)
        return cls(constants, components, intercepts, slopes, latents, weighted)


@LOG_DENSITIES.register(QuadraticPlan)
def _log_densities(plan: QuadraticPlan, tile: Tile, size: int) -> None:
    columns, table = tile.columns, plan.components.table
    for t in range(0, size, STRIP * lanes(columns)):
        for k in range(len(plan.constants)):
            squares = distance = splat_strip(columns, 0.0)
            for j in range(len(columns) if table.shape[1] == 2 else 0):
                v = (load_strip(columns, (j, t)) - item(table, (k, 0, j))) * item(table, (k, 1, j))
                squares += v * v
            for h in range(2, table.shape[1], GROUP):
                squares = y0 = y1 = y2 = y3 = y4 = splat_strip(columns, 0.0)
                for j in range(len(columns)):
                    v = (load_strip(columns, (j, t)) - item(table, (k, 0, j))) * item(table, (k, 1, j))
                    squares += v * v
                    y0 += v * item(table, (k, h, j))
                    y1 += v * item(table, (k, h + 1, j))
                    y2 += v * item(table, (k, h + 2, j))
                    y3 += v * item(table, (k, h + 3, j))
                    y4 += v * item(table, (k, h + 4, j))
                distance = distance + y0 * y0 + y1 * y1 + y2 * y2 + y3 * y3 + y4 * y4
            distance = plan.components.whole * squares + plan.components.part * distance
            store(tile.shares, (k, t), plan.constants[k] - 0.5 * distance)


@inner
def _centre(centres: Array, offsets: Array, k: int, columns: Array, shares: Array, centred: Array, size: int) -> None:
    """And add the first and second moments of each feature."""
    for j in range(0, len(columns), STRIP):
        centre = splat_rows(centres, (k, 0, j))
        first = second = splat_strip(columns, 0.0)
        for t in range(0, size, lanes(columns)):
            u = load_rows(columns, (j, t)) - centre
            store_rows(centred, (j, t), u)
            weighted = u * load(shares, (t,))
            first += weighted
            second += weighted * u
        add_sums(offsets, (k, 0, j), first)
        add_sums(offsets, (k, 1, j), second)


@inner
def _find_latents(plan: QuadraticPlan, k: int, centred: Array, shares: Array, size: int) -> None:
    for h in range(0, plan.slopes.shape[1], BLOCK):
        for t in range(0, size, STRIP * lanes(centred)):
            for i, product in enumerate(times_strip(plan.slopes, k, h, len(centred), centred, t)):
                z = product + item(plan.intercepts, (k, h + i))
                store(plan.latents, (1 + h + i, t), z)
                store(plan.weighted, (h + i, t), z * load_strip(shares, (t,)))


@ACCUMULATE.register(QuadraticPlan)
def _accumulate(plan: QuadraticPlan, sums: QuadraticSums, tile: Tile, size: int) -> None:
    for k in range(len(plan.constants)):
        columns, shares, n_rows = claimed_rows(tile, k, size, sums.counts)
        if n_rows:
            _centre(plan.components.table, sums.offsets, k, columns, shares, tile.centred, n_rows)
            _find_latents(plan, k, tile.centred, shares, n_rows)
            for h in range(0, plan.slopes.shape[1], BLOCK):
                add_products(sums.offsets, k, 2 + h, plan.weighted, h, tile.centred, len(columns), n_rows)
                add_products(sums.latents, k, h, plan.weighted, h, plan.latents, 1 + h + BLOCK, n_rows)
