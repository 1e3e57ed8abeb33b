"""The register-blocked pieces that the families' stages are made of."""

from typing import Any

from daskem.kernels.jit import Stage, inlined, inner
from daskem.kernels.tiles import Array, Tile
from daskem.kernels.vectors import (
    STRIP,
    Vector,
    add_sums,
    count_bits,
    item,
    lanes,
    lanes_above,
    load,
    load_rows,
    load_strip,
    splat,
    splat_strip,
    total,
    trailing_zeros,
)


@inlined
def times_strip(matrices: Array, k: int, i: int, depth: int, columns: Array, t: int) -> tuple[Vector, ...]:
    """Four rows of `matrices[k, i:, :depth] @ columns[:depth, t:]`, a strip wide."""
    y0 = y1 = y2 = y3 = splat_strip(columns, 0.0)
    for j in range(depth):
        x = load_strip(columns, (j, t))
        y0 += item(matrices, (k, i, j)) * x
        y1 += item(matrices, (k, i + 1, j)) * x
        y2 += item(matrices, (k, i + 2, j)) * x
        y3 += item(matrices, (k, i + 3, j)) * x
    return y0, y1, y2, y3


@inlined
def triangle_times_strip(matrices: Array, k: int, i: int, columns: Array, t: int) -> tuple[Vector, ...]:
    """The same for lower triangular matrices, without the products with zero."""
    y0, y1, y2, y3 = times_strip(matrices, k, i, i + 1, columns, t)
    x = load_strip(columns, (i + 1, t))
    y1 += item(matrices, (k, i + 1, i + 1)) * x
    y2 += item(matrices, (k, i + 2, i + 1)) * x
    y3 += item(matrices, (k, i + 3, i + 1)) * x
    x = load_strip(columns, (i + 2, t))
    y2 += item(matrices, (k, i + 2, i + 2)) * x
    y3 += item(matrices, (k, i + 3, i + 2)) * x
    y3 += item(matrices, (k, i + 3, i + 3)) * load_strip(columns, (i + 3, t))
    return y0, y1, y2, y3


@inner
def add_products(out: Array, k: int, i: int, left: Array, at: int, right: Array, width: int, size: int) -> None:
    """`out[k, i:i + 4, :width] += left[at:at + 4, :size] @ right[:width, :size].T`"""
    for j in range(0, width, STRIP):
        s0 = s1 = s2 = s3 = splat_strip(left, 0.0)
        for t in range(0, size, lanes(left)):
            x = load_rows(right, (j, t))
            s0 += load(left, (at, t)) * x
            s1 += load(left, (at + 1, t)) * x
            s2 += load(left, (at + 2, t)) * x
            s3 += load(left, (at + 3, t)) * x
        add_sums(out, (k, i, j), s0)
        add_sums(out, (k, i + 1, j), s1)
        add_sums(out, (k, i + 2, j), s2)
        add_sums(out, (k, i + 3, j), s3)


@inlined
def claimed(tile: Tile, k: int, t: int) -> int:
    """A bit for each row of a vector whose responsibility is above rounding."""
    negligible = 1e-17 if tile.shares.itemsize == 8 else 1e-10
    bits: int = lanes_above(load(tile.shares, (k, t)), load(tile.weights, (t,)) * negligible)
    return bits


@inner
def find_claims(tile: Tile, k: int, size: int, counts: Array) -> int:
    """Add to component k's count, fill `tile.claims[k]`, and return how many rows it claims."""
    count, n_rows, n_vectors = splat(tile.shares, 0.0), 0, 0
    for t in range(0, size, lanes(count)):
        bits = claimed(tile, k, t)
        count += load(tile.shares, (k, t))
        tile.claims[k, 1 + n_vectors] = t
        n_vectors += bits != 0
        n_rows += count_bits(bits)
    tile.claims[k, 0] = n_vectors
    if n_rows:
        counts[k] += total(count)
    return n_rows


def _add_claimed(plan: Any, sums: Any, tile: Tile, k: int, j: int) -> None:
    """Add to component k's sums for `STRIP` features from j on, over the vectors in `tile.claims[k]`."""


ADD_CLAIMED = Stage(_add_claimed, inline=True)
add_claimed = ADD_CLAIMED.run


@inner
def accumulate_by_feature(plan: Any, sums: Any, tile: Tile, size: int) -> None:
    for k in range(len(plan.constants)):
        find_claims(tile, k, size, sums.counts)
    for j in range(0, len(tile.columns), STRIP):  # outermost, so that these features stay in the nearest cache
        for k in range(len(plan.constants)):
            if tile.claims[k, 0]:
                add_claimed(plan, sums, tile, k, j)


@inner
def _gather_claimed(tile: Tile, k: int, size: int) -> int:
    """Copy the rows that component k claims to `tile.gathered`, and their shares to `tile.row`."""
    picks, n_rows = tile.picks, 0
    for t in range(0, size, lanes(tile.shares)):
        bits = claimed(tile, k, t)
        while bits:
            picks[n_rows] = t + trailing_zeros(bits)
            tile.row[n_rows] = item(tile.shares, (k, picks[n_rows]))
            n_rows += 1
            bits &= bits - 1
    while n_rows % lanes(tile.shares):
        picks[n_rows], tile.row[n_rows] = picks[0], 0.0
        n_rows += 1
    for j in range(len(tile.columns)):
        for t in range(n_rows):
            tile.gathered[j, t] = item(tile.columns, (j, item(picks, (t,))))
    return n_rows


@inlined
def claimed_rows(tile: Tile, k: int, size: int, counts: Array) -> tuple[Array, Array, int]:
    """Add to component k's count. Return columns that hold the rows which it claims, their shares and their size."""
    n_claimed, columns = find_claims(tile, k, size, counts), tile.columns
    # Gathering a row costs about as much as 4 * lanes more features would.
    if n_claimed * (len(columns) + 4 * lanes(columns)) < size * len(columns):
        return tile.gathered, tile.row, _gather_claimed(tile, k, size) if n_claimed else 0
    return columns, tile.shares[k], size
