"""Components whose squared distance is a scaled sum of squares and a few projections.

With v = scales · (x − centre) and y = projections @ v, it is whole · |v|² + part · |y|². That is a factor analyser by
Woodbury's identity, a diagonal Gaussian without projections, and any other Gaussian without the first term.
"""

from typing import NamedTuple

import numpy as np

from daskem.kernels.jit import inlined, inner
from daskem.kernels.products import claimed
from daskem.kernels.tiles import ACCUMULATE, BLOCK, LOG_DENSITIES, Array, Tile, aligned_zeros, round_up
from daskem.kernels.vectors import (
    REGISTER_BYTES,
    STRIP,
    item,
    lanes,
    load,
    load_strip,
    splat,
    splat_strip,
    store,
    total,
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
    ) -> "Quadratics":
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
    def zeros(cls, of: Quadratics) -> "QuadraticSums":
        (n_components, _, width), n_latents = of.table.shape, of.lifts.shape[1]
        offsets = np.zeros((n_components, 2 + n_latents, width))
        return cls(np.zeros(n_components), offsets, np.zeros((n_components, n_latents, 1 + n_latents)))


class Rowwise(NamedTuple):
    """Scratch space for work on one row at a time, with lanes across its features."""

    values: Array
    offsets: Array
    projected: Array
    latent: Array

    @classmethod
    def of(cls, components: Quadratics, n_rows: int = 1) -> "Rowwise":
        _, height, width = components.table.shape
        values = aligned_zeros((n_rows, width), components.table.dtype)
        return cls(values, *(aligned_zeros((n,), float) for n in (width, height, height)))


@inlined
def row_distance(components: Quadratics, k: int, work: Rowwise, t: int) -> float:
    """Of the row `work.values[t]`. It leaves the projections in `work.projected`."""
    table, values, squares, distance = components.table, work.values, splat(work.values, 0.0), 0.0
    for j in range(0, values.shape[1] if table.shape[1] == 2 else 0, lanes(values)):
        v = (load(values, (t, j)) - load(table, (k, 0, j))) * load(table, (k, 1, j))
        squares += v * v
    for h in range(2, table.shape[1], GROUP):
        squares = y0 = y1 = y2 = y3 = y4 = splat(values, 0.0)
        for j in range(0, values.shape[1], lanes(values)):
            v = (load(values, (t, j)) - load(table, (k, 0, j))) * load(table, (k, 1, j))
            squares += v * v
            y0 += v * load(table, (k, h, j))
            y1 += v * load(table, (k, h + 1, j))
            y2 += v * load(table, (k, h + 2, j))
            y3 += v * load(table, (k, h + 3, j))
            y4 += v * load(table, (k, h + 4, j))
        for i, y in enumerate((total(y0), total(y1), total(y2), total(y3), total(y4))):
            work.projected[h - 2 + i] = y
            distance += y * y
    result: float = components.whole * total(squares) + components.part * distance
    return result


@inner
def add_row(components: Quadratics, sums: QuadraticSums, k: int, work: Rowwise, t: int, share: float) -> None:
    lifts, offsets, n_latents = components.lifts, work.offsets, components.lifts.shape[1]
    if n_latents:
        row_distance(components, k, work, t)
    sums.counts[k] += share
    for j in range(len(offsets)):
        offsets[j] = np.float64(work.values[t, j]) - components.table[k, 0, j]
    for j in range(0, len(offsets), lanes(offsets)):
        u = load(offsets, (j,))
        store(sums.offsets, (k, 0, j), load(sums.offsets, (k, 0, j)) + share * u)
        store(sums.offsets, (k, 1, j), load(sums.offsets, (k, 1, j)) + share * u * u)
    for h in range(n_latents):
        z = item(lifts, (k, h, 0))
        for i in range(lifts.shape[2] - 1):
            z += item(lifts, (k, h, 1 + i)) * work.projected[i]
        work.latent[h], weighted = z, share * z
        sums.latents[k, h, 0] += weighted
        for i in range(h + 1):
            sums.latents[k, h, 1 + i] += weighted * work.latent[i]
        for j in range(0, len(offsets), lanes(offsets)):
            store(sums.offsets, (k, 2 + h, j), load(sums.offsets, (k, 2 + h, j)) + weighted * load(offsets, (j,)))


class QuadraticPlan(NamedTuple):
    constants: Array
    components: Quadratics
    work: Rowwise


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


@ACCUMULATE.register(QuadraticPlan)
def _accumulate(plan: QuadraticPlan, sums: QuadraticSums, tile: Tile, size: int) -> None:
    """Row by row, since with many features a row has few components that claim it."""
    for start in range(0, size, lanes(tile.shares)):
        n_claims = 0
        for k in range(len(plan.constants)):
            tile.claims[n_claims, 0], tile.claims[n_claims, 1] = k, (bits := claimed(tile, k, start))
            n_claims += bits != 0
        for lane in range(lanes(tile.shares) if n_claims else 0):
            for j in range(len(tile.columns)):
                plan.work.values[0, j] = item(tile.columns, (j, start + lane))
            for claim in range(n_claims):
                if tile.claims[claim, 1] >> lane & 1:
                    k = tile.claims[claim, 0]
                    add_row(plan.components, sums, k, plan.work, 0, np.float64(tile.shares[k, start + lane]))
