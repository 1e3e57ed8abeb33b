"""One row against one quadratic component, with lanes across the features, as shortlists need."""

from typing import NamedTuple

import numpy as np

from daskem.kernels.jit import inlined, inner
from daskem.kernels.stages.quadratics import GROUP, Quadratics, QuadraticSums
from daskem.kernels.tiles import Array, aligned_zeros
from daskem.kernels.vectors import item, lanes, load, splat, store, total


class Rowwise(NamedTuple):
    """Scratch space."""

    values: Array
    offsets: Array
    projected: Array
    latent: Array

    @classmethod
    def of(cls, components: Quadratics, n_rows: int) -> Rowwise:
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
