"""From the arrays that a task has read to a `Block`: axes flattened, columns joined, missing cells marked."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskem.blocks import Block
from daskem.data.arrays.conventions import Decoding
from daskem.data.weights import are_whole, checked_weights
from daskem.records import Array

MASK, WEIGHTS, COUNTS, SAMPLE_WEIGHT = "mask", "weights", "counts", "sample_weight"
FACTORS = WEIGHTS, COUNTS, SAMPLE_WEIGHT
"""Their product is a block's `weights`. Each also stays a side column until the rows are screened."""
RESERVED = MASK, *FACTORS


@dataclass(frozen=True)
class Placement:
    """What an array is for, and how its axes lie among the rows."""

    side: str | None
    """The name of a side column, or None for features."""
    row_axes: tuple[int | None, ...]
    """For each row axis the array's own axis, or None where the array is broadcast."""
    feature_axes: tuple[int, ...] = ()
    decoding: Decoding | None = None

    def row_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(1 if axis is None else shape[axis] for axis in self.row_axes)

    def flatten(self, array: Array, row_shape: tuple[int, ...]) -> Array:
        """(rows, columns), as a view where the strides allow."""
        own = [axis for axis in self.row_axes if axis is not None] + list(self.feature_axes)
        own_shape = self.row_shape(array.shape)
        width = prod(array.shape[axis] for axis in self.feature_axes)
        array = array.transpose(own + [axis for axis in range(array.ndim) if axis not in own])
        if own_shape != row_shape:
            array = np.broadcast_to(array.reshape(*own_shape, width), (*row_shape, width))
        return array.reshape(prod(row_shape), width)


@dataclass(frozen=True)
class Assembly:
    placements: tuple[Placement, ...]
    nodata: float | None = None
    columns: tuple[int, ...] | None = None
    """The features to keep, in order."""

    def __call__(self, arrays: Sequence[Array]) -> Block:
        placed = list(zip(self.placements, arrays, strict=True))
        row_shape = _common_row_shape(placed)
        features, missing, columns = [], [], defaultdict[str, list[Array]](list)
        for placement, array in placed:
            array = array if placement.decoding is None else placement.decoding(array)
            if placement.side is None:
                cells = self._missing_cells(array)
                missing.append(None if cells is None else placement.flatten(cells, row_shape))
                features.append(placement.flatten(np.asarray(array), row_shape))
            else:
                columns[placement.side].append(placement.flatten(_filled(array, placement.side), row_shape)[:, 0])

        values, usable = self._join(features, missing)
        masks = [_as_mask(mask) for mask in columns.pop(MASK, [])] + ([] if usable is None else [usable])
        mask = reduce(np.logical_and, masks) if masks else None
        side = {name: each[-1] for name, each in columns.items()}
        for name in side.keys() & FACTORS:
            side[name] = reduce(np.multiply, [_as_weights(each, values, mask) for each in columns[name]])
        if COUNTS in side and not are_whole(side[COUNTS]):
            raise ValueError("counts must be whole numbers. Give relative weights, such as areas, as weights=.")
        factors = [side[name] for name in FACTORS if name in side]
        return Block(values, reduce(np.multiply, factors) if factors else None, observed=mask, side=side)

    def _missing_cells(self, array: Array) -> NDArray[np.bool_] | None:
        cells = None if type(array) is np.ndarray else np.ma.getmaskarray(array)
        if self.nodata is not None:
            equal = np.asarray(array) == self.nodata
            cells = equal if cells is None else cells | equal
        return cells if cells is not None and cells.any() else None

    def _join(
        self, blocks: Sequence[Array], missing: Sequence[NDArray[np.bool_] | None]
    ) -> tuple[Array, NDArray[np.bool_] | None]:
        """The values, and the usable rows if that is enough to tell which cells are missing."""
        values = self._side_by_side(blocks)
        if all(cells is None for cells in missing):
            return values, None
        cells = self._side_by_side(
            [np.zeros(b.shape, bool) if m is None else m for b, m in zip(blocks, missing, strict=True)]
        )
        if values.dtype.kind != "f":
            # NumPy reduces along a short contiguous axis slowly. If rows go whole, one column tells.
            empty = cells[:, :1]
            if (cells == empty).all():
                return values, ~empty[:, 0]
        return np.where(cells, np.nan, values), None

    def _side_by_side(self, blocks: Sequence[Array]) -> Array:
        # Joined in F order, where a variable is one contiguous copy.
        joined = blocks[0] if len(blocks) == 1 else np.concatenate([block.T for block in blocks]).T
        return joined if self.columns is None else joined[:, self.columns]


def _common_row_shape(placed: Sequence[tuple[Placement, Array]]) -> tuple[int, ...]:
    shapes = [placement.row_shape(array.shape) for placement, array in placed]
    try:
        return shapes[0] if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            f"Blocks that are read together hold different rows, of shapes {shapes}. "
            "Filter the data, its mask and its weights in the same way."
        ) from None


def _filled(column: Array, name: str) -> Array:
    """What a masked array hides counts for nothing, or is missing."""
    if not np.ma.is_masked(column):
        return np.asarray(column)
    hidden: Any = 0 if name in RESERVED else np.nan if column.dtype.kind in "biuf" else None
    return np.where(np.ma.getmaskarray(column), hidden, np.asarray(column))


def _as_mask(array: Array) -> NDArray[np.bool_]:
    return (np.nan_to_num(array) if array.dtype.kind == "f" else array).astype(bool, copy=False)


def _as_weights(weights: Array, values: Array, mask: NDArray[np.bool_] | None) -> NDArray[np.float64]:
    if weights.dtype.kind == "f" and (unknown := np.isnan(weights)).any():
        # Cell areas are often NaN on land, which is harmless where the row is left out anyway.
        unused = np.isnan(values).all(axis=1)
        weights = np.where(unknown & (unused if mask is None else unused | ~mask), 0, weights)
    return checked_weights(weights)
