"""A weighted sample of all rows, in one pass, that is the same for a seed however the data is chunked.

Each row gets a key: a hash of its position, over its weight. The sample holds the rows whose keys are
below a threshold, and a row that had the chance p of that counts 1/p times (priority sampling). Lowering
the threshold gives a smaller sample within it. Sequences are sampled in windows that share a key.
"""

import itertools
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from daskem.blocks import CONTINUES, KNOWN_LABELS, MOST_CATEGORIES, RESUMES, Block, known_labels
from daskem.engine.passes.evidence import Evidence, amount, together
from daskem.engine.passes.jobs import Job
from daskem.engine.passes.screening import Place
from daskem.kernels.scans import uniforms
from daskem.protocols import Footprint
from daskem.records import Array, Record, Tree

WINDOW = 512
_LEAST_OBSERVATIONS = 64
"""Of each column and each known label. EM hardly moves a seldom observed column from its start."""


def _keys(rows: Block, numbers: Array, seed: int) -> Array:
    if rows.breaks is not None:
        return uniforms(numbers // WINDOW, seed)
    keys = uniforms(numbers, seed)
    return keys if rows.stored_weights is None else keys / rows.stored_weights


def _for_rare_columns(rows: Block, keys: Array, threshold: float, capacity: int) -> Array | float:
    """Higher thresholds for the rows that observe a column or have a label which the sample would hardly know."""
    if (labels := known_labels(rows)) is None and not rows.has_missing:
        return threshold
    least = min(max(capacity // (4 * rows.n_features), 1), _LEAST_OBSERVATIONS)
    n_observations = np.count_nonzero(~np.isnan(rows.stored[keys < threshold]), axis=0)
    rare = [~np.isnan(rows.stored[:, column]) for column in np.flatnonzero(n_observations < least)]
    labelled = () if labels is None else (labels == label for label in np.unique(labels[labels >= 0]))
    thresholds = np.full(len(rows), threshold)
    for observing in map(np.flatnonzero, itertools.chain(rare, labelled)):
        own = np.partition(keys[observing], least)[least] if len(observing) > least else np.inf
        thresholds[observing] = np.maximum(thresholds[observing], own)
    return thresholds


class Sample(Record):
    rows: Block
    numbers: Array
    """The rows' positions in the data."""
    thresholds: Array
    """For each row, what its key had to be below."""
    seed: int
    capacity: int
    # The rest describes all rows that were read.
    low: Array
    high: Array
    n_rows: int
    n_masked: int
    weight: float
    evidence: Evidence | None = None
    n_holes: Array | None = None
    """In each column. None in the checkpoints of version 0.1.0."""
    codes: tuple[Array | None, ...] | None = None
    """The values that occur in each column of codes, if they were asked for."""

    @property
    def amount(self) -> float:
        """How many rows all rows are worth."""
        return amount(self.evidence, self.weight)

    @property
    def is_whole(self) -> bool:
        return bool(np.isinf(self.thresholds).all())

    def thinned(self, capacity: int, keeps_rare: bool = True) -> Sample:
        if len(self.rows) <= capacity:
            return self
        keys = _keys(self.rows, self.numbers, self.seed)
        threshold = np.partition(keys, capacity)[capacity]
        return self._below(keys, _for_rare_columns(self.rows, keys, threshold, capacity) if keeps_rare else threshold)

    def _below(self, keys: Array, threshold: Array | float) -> Sample:
        kept = np.flatnonzero(keys < threshold)
        thresholds = np.minimum(self.thresholds, threshold)[kept]
        return self.replace(rows=self.rows[kept], numbers=self.numbers[kept], thresholds=thresholds)

    def beyond(self, smaller: Sample) -> Sample:
        """The rows that a thinned sample lacks, as a sample of their own."""
        kept = np.flatnonzero(~np.isin(self.numbers, smaller.numbers, assume_unique=True))
        thresholds = np.minimum(self.thresholds[kept], 1e300)  # so that it is not taken for the whole
        return self.replace(rows=self.rows[kept], numbers=self.numbers[kept], thresholds=thresholds)

    def joined(self, *later: Sample) -> Sample:
        samples = [self, *later]
        # Thinned first, to spare a worker's memory, unless only all rows together tell which columns are rare.
        if sum(len(each.rows) for each in samples) > self.capacity and not any(
            each.rows.has_missing or KNOWN_LABELS in each.rows.side for each in samples
        ):
            keys = [_keys(each.rows, each.numbers, self.seed) for each in samples]
            threshold = np.partition(np.concatenate(keys), self.capacity)[self.capacity]
            samples = [each._below(its_keys, threshold) for each, its_keys in zip(samples, keys, strict=True)]
        return self.replace(
            rows=Block.joined([each.rows for each in samples]),
            numbers=np.concatenate([each.numbers for each in samples]),
            thresholds=np.concatenate([each.thresholds for each in samples]),
            low=np.fmin.reduce([each.low for each in samples]),
            high=np.fmax.reduce([each.high for each in samples]),
            n_rows=sum(each.n_rows for each in samples),
            n_masked=sum(each.n_masked for each in samples),
            weight=sum(each.weight for each in samples),
            evidence=together(*((each.evidence, each.weight) for each in samples)),
            n_holes=None if self.n_holes is None else sum(each.n_holes for each in samples),
            codes=self.codes and tuple(map(_united, *(each.codes or () for each in samples), strict=False)),
        ).thinned(self.capacity)

    def block(self) -> Block:
        """The rows in the data's order, weighted so that they stand for all rows."""
        rows, numbers, thresholds = self.rows, self.numbers, self.thresholds
        if (numbers[1:] < numbers[:-1]).any():
            order = np.argsort(numbers)
            rows, numbers, thresholds = rows[order], numbers[order], thresholds[order]
        if self.is_whole:
            factor = self.amount / self.weight
            return rows if factor == 1 else rows.replace(stored_weights=factor * rows.weights)
        if rows.breaks is None:
            weights = np.maximum(rows.weights, 1 / thresholds)
            return rows.replace(stored_weights=weights * (self.amount / weights.sum()))
        weights = rows.weights / np.minimum(thresholds, 1)
        resumes = (np.diff(numbers, prepend=-2) != 1) & (rows.breaks == CONTINUES)
        weights *= self.amount / rows.total(weights)
        return rows.replace(stored_weights=weights, breaks=np.where(resumes, RESUMES, rows.breaks).astype(np.uint8))


@dataclass(frozen=True)
class Sampling(Job[Sample]):
    name: ClassVar = "sample"
    seed: int
    capacity: int
    rows_per_part: float
    """About how many rows each part hands in."""
    offset: int = 0
    """Added to the rows' numbers, so that successive batches get other keys."""
    footprint: Footprint = Job.footprint

    def __call__(self, rows: Block, place: Place) -> Sample:
        numbers = place.row_numbers() + self.offset
        threshold: Tree = np.inf
        n_rows, weight = rows.n_observed, rows.total(rows.stored_weights)
        values = rows.without_gaps().stored
        low, high = _ranges(values)
        n_holes = np.isnan(values).sum(axis=0) if rows.has_missing else np.zeros(rows.n_features, int)
        codes = tuple(map(_codes_in, values.T, low, high, strict=True)) if self.footprint.lists_codes else None
        kept = np.arange(len(rows))  # a copy even then: the user may go on to change the array
        if len(rows) > self.rows_per_part:
            threshold = self.rows_per_part / (weight if rows.breaks is None else len(rows))
            keys = _keys(rows, numbers, self.seed)
            threshold = _for_rare_columns(rows, keys, threshold, self.capacity)
            kept = np.flatnonzero(keys < threshold)
        thresholds = np.broadcast_to(threshold, len(rows))[kept]
        rows, numbers, n_masked = rows[kept], numbers[kept], place.n_read - n_rows
        sample = Sample(
            rows,
            numbers,
            thresholds,
            self.seed,
            self.capacity,
            low,
            high,
            n_rows,
            n_masked,
            weight,
            place.evidence,
            n_holes,
            codes,
        )
        return sample.thinned(self.capacity)

    @staticmethod
    def merge(earlier: Sample, later: Sample) -> Sample:
        return earlier.joined(later)


def _codes_in(column: Array, low: float, high: float) -> Array | None:
    column = column[column == column] if column.dtype.kind == "f" else column
    if low < 0 or high > 2**53 or not np.array_equal(whole := column.astype(np.int64), column):
        return None
    return np.flatnonzero(np.bincount(whole)) if high < len(whole) else np.unique(whole)


def _united(*codes: Tree) -> Array | None:
    """One more than can be fitted is enough to refuse a column of ids."""
    return None if any(each is None for each in codes) else np.unique(np.concatenate(codes))[: MOST_CATEGORIES + 1]


def _ranges(values: Array) -> tuple[Array, Array]:
    n_rows, n_features = values.shape
    if n_rows == 0:
        return np.full(n_features, np.nan), np.full(n_features, np.nan)
    # NumPy reduces long rows far faster than short ones, so many rows are laid side by side.
    n_folded = n_rows - n_rows % 256 if values.flags.c_contiguous else 0

    def extreme(ufunc: np.ufunc) -> Array:
        rest = values[n_folded:]
        if n_folded:
            folded = ufunc.reduce(values[:n_folded].reshape(-1, 256 * n_features), axis=0)
            rest = np.concatenate([rest, folded.reshape(256, n_features)])
        result: Array = ufunc.reduce(rest, axis=0).astype(np.float64)
        return result

    return extreme(np.fmin), extreme(np.fmax)
