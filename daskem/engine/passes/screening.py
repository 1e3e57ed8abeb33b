"""From rows as they were read to rows that a model can take."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskem.blocks import Block, name_columns
from daskem.data.assembly import FACTORS, SAMPLE_WEIGHT
from daskem.data.rows import SEQUENCE, Box
from daskem.engine.passes.evidence import Evidence
from daskem.engine.passes.sequences import Lags, Sequences
from daskem.kernels.scans import count_holes, uniforms
from daskem.protocols import Missing, OutsideSupport
from daskem.records import Array


class Place(NamedTuple):
    """Where a block's rows lie among all rows."""

    part: int = 0
    first_row: int | None = 0
    """For parts whose rows are consecutive."""
    region: Box | None = None
    shape: tuple[int, ...] | None = None
    n_read: int = 0
    kept: Array | None = None
    """Which of the rows that were read are in the block, as flags or positions. None for all."""
    evidence: Evidence | None = None
    """What the block's rows are worth, unless that is their weight."""

    def row_numbers(self) -> Array:
        """Each row's position in C order, which no chunking changes. Unique, at least, where it is unknown."""
        if self.first_row is not None or self.region is None or self.shape is None:
            first = self.part << 40 if self.first_row is None else self.first_row
            numbers: Array = np.arange(first, first + self.n_read)
        else:
            numbers = np.zeros((), np.int64)
            for extent, length in zip(self.region, self.shape, strict=True):
                numbers = numbers[..., None] * length + np.arange(*extent.indices(length))
        return numbers.ravel() if self.kept is None else numbers.ravel()[self.kept]


@dataclass(frozen=True)
class Places:
    """Those of a dataset's parts."""

    shape: tuple[int, ...] | None = None
    first_rows: Array | None = None
    """For sequences, whose steps must be counted across parts."""

    def of(self, number: int, region: Box | None) -> Place:
        return Place(number, None if self.first_rows is None else int(self.first_rows[number]), region, self.shape)


@dataclass(frozen=True)
class Holdout:
    """One side of a fixed random split of the rows into a fifth and the rest."""

    is_held_out: bool

    def includes(self, row_numbers: Array, in_sequence: bool) -> Array:
        # A lone step is all but known from its neighbours, so sequences are held out in stretches.
        result: Array = (uniforms(row_numbers // 32 if in_sequence else row_numbers, 0) <= 0.2) == self.is_held_out
        return result


def _is_surely_finite(values: Array) -> bool:
    """One scan, and no array of flags. Huge values may raise a false alarm."""
    if values.size <= 4096 or not values.flags.forc:
        return bool(np.isfinite(values).all())
    flat = values.ravel("K")
    with np.errstate(over="ignore", invalid="ignore"):
        return bool(np.isfinite(flat @ flat))


@dataclass(frozen=True)
class Screen:
    """Which rows a model gets."""

    missing: Missing = "raise"
    feature_names: tuple[str, ...] | None = None
    sequences: Sequences | None = None
    lags: Lags | None = None
    holdout: Holdout | None = None
    weights_are_counts: bool = False
    """For a fit that version 0.1.0 began, which knew no relative weights."""

    def __call__(self, read: Block, place: Place) -> tuple[Block, Place]:
        values, weights, place = read.stored, read.stored_weights, place._replace(n_read=len(read))
        if values.dtype.kind == "f" and (values.itemsize not in (4, 8) or not values.dtype.isnative):
            values = values.astype(np.float64)
        usable, breaks, side = read.observed, None, read.side
        if self.sequences is not None:
            breaks, weights = _in_sequence(self.sequences, read, place)
            side = {name: column for name, column in side.items() if name != SEQUENCE}
            side = side if weights is None else side | {SAMPLE_WEIGHT: weights}
        if self.holdout is not None:
            included = self.holdout.includes(place.row_numbers(), self.sequences is not None)
            usable = included if usable is None else usable & included
        if weights is not None and not weights.all():
            usable = weights > 0 if usable is None else usable & (weights > 0)
        has_missing = False
        if values.dtype.kind == "f" and not _is_surely_finite(values):
            usable, has_missing = self._sort_out_holes(values, usable)
        if usable is not None and usable.all():
            usable = None
        block = Block(values, weights, has_missing, usable, breaks, side)
        if weights is not None and not self.weights_are_counts:
            place = place._replace(evidence=Evidence.of(block))
        if side:
            block = block.replace(side={name: column for name, column in side.items() if name not in FACTORS})
        if self.lags is not None and self.sequences is not None:
            own = self.sequences.of_rows(numbers := place.row_numbers())
            firsts = self.sequences.first_rows(own) if own.min(initial=0) >= 0 else -self.lags.count
            block = self.lags(block, place.first_row or 0, numbers - firsts)
        if usable is None or breaks is not None:
            return block, place
        return block.without_gaps(), place._replace(kept=usable)

    @contextmanager
    def naming_columns(self) -> Iterator[None]:
        """Models know columns only by their positions."""
        try:
            yield
        except OutsideSupport as error:
            if self.feature_names is None:  # a caller may know them
                raise
            raise ValueError(f"The data in {name_columns(error.column, self.feature_names)} {error.problem}") from None

    def _sort_out_holes(self, values: Array, usable: Array | None) -> tuple[Array, bool]:
        """The rows to use, and whether any of them has holes."""
        considered = values if usable is None else values[usable]
        n_holes = np.empty(len(considered), np.int32)
        if (infinite := count_holes(considered, n_holes)) >= 0:
            raise ValueError(
                f"The data contains infinity in {name_columns(infinite, self.feature_names)}. "
                "Replace it with NaN, or leave those rows out with daskem.open(..., mask=)."
            )
        some_left = n_holes < values.shape[1]
        partial = some_left & (n_holes > 0)
        if self.missing == "raise" and partial.any():
            columns = np.flatnonzero(np.isnan(considered[partial]).any(axis=0))
            raise ValueError(
                f"The data contains NaN in {name_columns(columns, self.feature_names)}, in rows that have other "
                "values. Fill them, or leave those rows out with missing='drop'."
            )
        marginalize = self.missing == "marginalize"
        keep = np.ones(len(values), bool) if usable is None else usable.copy()
        keep[keep] = some_left if marginalize else n_holes == 0
        return keep, marginalize and bool(partial.any())


def _in_sequence(sequences: Sequences, read: Block, place: Place) -> tuple[Array, Array | None]:
    """Each row's break and weight."""
    if read.stored_weights is not None:
        raise ValueError("The steps of a sequence cannot be weighted. Give sample_weight for each sequence.")
    weights = None if sequences.weights is None else sequences.weights[sequences.of_rows(place.row_numbers())]
    return sequences.breaks(place.first_row or 0, len(read)), weights
