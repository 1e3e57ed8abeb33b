"""Where sequences start among the rows, and what a row needs of those before it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from daskem.blocks import LACKS_LAGS, STARTS, Block
from daskem.records import Array


@dataclass(frozen=True)
class Sequences:
    starts: Array | range
    """The number of each one's first row. A range is for those of a cube, which no part cuts."""
    weights: Array | None = None

    def of_rows(self, numbers: Array) -> Array:
        """The sequence that each of these rows is in. It is -1 before the first start."""
        if isinstance(self.starts, range):
            return numbers // self.starts.step
        return np.searchsorted(self.starts, numbers, "right") - 1

    def first_rows(self, sequences: Array) -> Array:
        return sequences * self.starts.step if isinstance(self.starts, range) else self.starts[sequences]

    def breaks(self, first_row: int, n_rows: int) -> Array:
        """Of consecutive rows."""
        breaks = np.zeros(n_rows, np.uint8)
        if isinstance(self.starts, range):
            breaks[-first_row % self.starts.step :: self.starts.step] = STARTS
        else:
            own = slice(*self.starts.searchsorted((first_row, first_row + n_rows)))
            breaks[self.starts[own] - first_row] = STARTS
        return breaks


@dataclass(frozen=True)
class Lags:
    """Gives each row the values of those before it as further features, the latest first."""

    count: int
    earlier: Mapping[int, Array] | Block
    """By its first row's number, the rows before each part, with NaN where there are none. Or else all rows."""
    history: Array | None = None
    """The rows before the first of all."""

    def _before(self, first_row: int, n_features: int) -> Array:
        if isinstance(self.earlier, Block):
            rows = tail_of(self.earlier[max(first_row - self.count, 0) : first_row], self.count)
        else:
            rows = self.earlier.get(first_row, np.full((self.count, n_features), np.nan))
        if self.history is None or first_row >= self.count:
            return rows
        return np.concatenate([self.history[first_row:], rows[self.count - first_row :]])

    def __call__(self, block: Block, first_row: int, ages: Array) -> Block:
        """`ages` says how many rows of its sequence lie before each."""
        n_rows, n_features, count = len(block), block.n_features, self.count
        series = np.concatenate([self._before(first_row, n_features), block.stored], dtype=float)
        if block.observed is not None:
            series[count:][~block.observed] = np.nan
        values = np.hstack([series[count - lag : count - lag + n_rows] for lag in range(count + 1)])
        is_gap, lacks_lags = np.isnan(series @ np.ones(n_features)), ages < count
        for lag in range(1, count + 1):
            lacks_lags |= is_gap[count - lag : count - lag + n_rows]
        values[lacks_lags] = np.tile(values[lacks_lags, :n_features], count + 1)
        return block.replace(stored=values, side=block.side | {LACKS_LAGS: lacks_lags})


def tail_of(read: Block, count: int) -> Array:
    """The last rows, with NaN for those that are masked or not there."""
    rows = read[max(len(read) - count, 0) :]
    values = rows.values if rows.observed is None else np.where(rows.observed[:, None], rows.values, np.nan)
    return np.concatenate([np.full((count - len(rows), read.n_features), np.nan), values])
