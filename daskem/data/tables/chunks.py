"""From the cells of a table to the chunk that the engine takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskem.data.rows import Chunk
from daskem.data.tables.table import Cells
from daskem.data.weights import checked_weights

PerRow = str | NDArray[Any]
"""A column's name, or a value for each row."""


@dataclass(frozen=True)
class Annotations:
    """What is said about rows besides their features."""

    nodata: float | None = None
    mask: PerRow | None = None
    weights: tuple[PerRow, ...] = ()
    groups: PerRow | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(given for given in (self.mask, *self.weights, self.groups) if isinstance(given, str))

    @property
    def has_arrays(self) -> bool:
        return any(isinstance(given, np.ndarray) for given in (self.mask, *self.weights, self.groups))

    def of_rows(self, rows: slice, n_rows: int) -> "Annotations":
        """With each array cut down to these of all `n_rows`."""

        def cut(given: Any) -> Any:
            if not isinstance(given, np.ndarray):
                return given
            if given.shape not in ((), (1,), (n_rows,)):
                raise ValueError(
                    f"The table has {n_rows} rows, but weights, a mask or groups have shape {given.shape}."
                )
            return np.broadcast_to(given, n_rows)[rows]

        return replace(
            self, mask=cut(self.mask), weights=tuple(map(cut, self.weights)), groups=cut(self.groups)
        )


def read_chunk(read: Callable[..., Cells], annotations: Annotations, *dependencies: Any) -> Chunk:
    values, extras = read(*dependencies)
    if annotations.nodata is not None:
        values = np.where(values == values.dtype.type(annotations.nodata), np.nan, values)
    mask = None if annotations.mask is None else _mask(_lookup(annotations.mask, extras))
    factors = [_weights(_lookup(factor, extras), values) for factor in annotations.weights]
    return Chunk(
        values,
        weights=reduce(np.multiply, factors) if factors else None,
        mask=mask,
        groups=None if annotations.groups is None else _lookup(annotations.groups, extras),
    )


def _lookup(given: PerRow, extras: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
    return extras[given] if isinstance(given, str) else given


def _mask(flags: NDArray[Any]) -> NDArray[np.bool_]:
    """A null leaves its row out."""
    if flags.dtype == bool:
        return flags
    numbers = np.nan_to_num(flags.astype(np.float64))
    if not np.isin(numbers, (0, 1)).all():
        raise ValueError("A mask must hold true and false, or 1 and 0. Pass other numbers as weights=.")
    return np.asarray(numbers, bool)


def _weights(weights: NDArray[Any], values: NDArray[Any]) -> NDArray[np.float64]:
    if weights.dtype.kind == "f" and np.isnan(weights).any():
        # A row of empty cells lacks its weight along with everything else.
        weights = np.where(np.isnan(values).all(axis=1), 0, weights)
    return checked_weights(weights)
