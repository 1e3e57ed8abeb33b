"""Data as sequences: one, a list of them, the pixels of a cube, or rows that `lengths`, ids or files tell apart."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from math import prod
from numbers import Number
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from daskem import data
from daskem.blocks import Block
from daskem.data import Rows
from daskem.data.concatenated import Concatenated
from daskem.data.locating import names_several_files
from daskem.data.rows import SEQUENCE, Data
from daskem.data.weights import checked_weights
from daskem.engine.passes.dataset import Dataset, fit_resources
from daskem.engine.passes.screening import Screen
from daskem.engine.passes.sequences import Lags, Sequences, tail_of
from daskem.records import Array, Tree


def open_sequences(
    X: Data, lengths: ArrayLike | None, like: object = None, takes_text: bool = False
) -> tuple[Rows, ArrayLike | None]:
    """The rows, and `lengths` if given or if a list of arrays implies it."""
    if isinstance(X, list | tuple) and X and type(X[0]) in (list, tuple) and np.ndim(X[0]) == 2:
        X = [np.asarray(each) for each in X]
    if not isinstance(X, list | tuple) or not X or isinstance(X[0], list | tuple | Number) or names_several_files(X):
        members = [data.open_with_categories(X) if takes_text else data.open(X, like=like)]
    elif lengths is not None:
        raise ValueError("A list of sequences has its own lengths. Leave `lengths` out.")
    elif all(type(each) is np.ndarray for each in X):
        if len(X) > 1 and len({each.shape for each in X}) == 1 and X[0].ndim == 1:
            raise ValueError(
                "A list of 1-D arrays of one length could be rows or sequences. Stack rows into one array, "
                "or give each sequence the shape (steps, 1)."
            )
        if len(shapes := {each.shape[1:] for each in X}) > 1:
            raise ValueError(f"The sequences must have the same features, but their rows have the shapes {shapes}.")
        members, lengths = [data.open(np.concatenate(X), like=like)], [len(each) for each in X]
    else:
        members = [data.open(each, like=like) for each in X]
    for rows in members:
        if rows.shape is not None and len(rows.shape) != 1 and not (rows.result_axes and len(members) == 1):
            raise ValueError(
                f"A sequence has one axis of steps and one of features, but these rows have the shape {rows.shape}. "
                "Name the axis of time with daskem.open(..., steps=) (--steps), which makes a sequence of each pixel."
            )
    return members[0] if len(members) == 1 else Concatenated(members), lengths


class SequenceDataset(Dataset):
    ids: Array | None = None
    """Of the sequences, where the data has them."""

    def find_sequences(self, lengths: ArrayLike | None, weights: Data, n_lags: int) -> None:
        """What only reading can tell of them takes one pass together."""
        rows = self.rows
        told = rows.opening and rows.opening.sequence
        if lengths is not None and (told or rows.result_axes):
            raise ValueError("sequence= and steps= say where sequences start. Leave `lengths` out.")
        by = (
            rows.reading.sequence
            if rows.reading and lengths is None and not isinstance(rows.raw, Concatenated)
            else None
        )
        if by is None and lengths is None and len(set(rows.files)) > 1:
            raise ValueError(
                "The table has several files. Say whether each is a sequence, with daskem.open(..., sequence='file') "
                "(--sequence file), whether they are one ('all'), or which column tells the sequences apart."
            )
        needs_tails, outlines = n_lags and not (rows.in_memory or rows.result_axes), []
        if needs_tails or by not in (None, "all"):
            outlines = self.ask_parts(partial(_Outline.of, n_lags))
            self.part_lengths = [outline.n_rows for outline in outlines]
        starts = self._starts(lengths, by, outlines)
        if weights is not None and (weights := checked_weights(np.asarray(weights))).shape != (len(starts),):
            raise ValueError(f"sample_weight must have one weight for each of the {len(starts)} sequences.")
        lags = (
            Lags(n_lags, rows.whole() if rows.in_memory and not rows.result_axes else _rows_before(outlines, n_lags))
            if n_lags
            else None
        )
        self.screen = replace(self.screen, sequences=Sequences(starts, weights), lags=lags)

    def go_on(self, history: Block | None) -> None:
        """The rows continue an earlier sequence, of which these are the last."""
        if self.screen.sequences is None or len(self.screen.sequences.starts) > 1:
            raise ValueError("start= goes on with one sequence, but the data has several.")
        lags = (
            self.screen.lags and history and replace(self.screen.lags, history=tail_of(history, self.screen.lags.count))
        )
        self.screen = replace(self.screen, sequences=Sequences(np.zeros(0, np.intp)), lags=lags or None)

    def _starts(self, lengths: ArrayLike | None, by: str | None, outlines: Sequence[_Outline]) -> Array | range:
        rows = self.rows
        if rows.result_axes and rows.shape:
            return range(0, prod(rows.shape), rows.shape[-1])
        if isinstance(rows.raw, Concatenated):
            first_parts = np.cumsum([0, *(len(each.parts) for each in rows.raw.members[:-1])])
            return np.asarray(np.cumsum([0, *self.part_lengths])[first_parts])
        if lengths is not None:
            lengths = _checked_lengths(lengths, rows.shape[0] if rows.shape else sum(self.part_lengths))
            return np.asarray(np.cumsum(lengths) - lengths)
        firsts = np.cumsum([0, *(outline.n_rows for outline in outlines)])[:-1]
        if outlines and outlines[0].ids is not None:
            starts = np.concatenate([first + outline.starts for first, outline in zip(firsts, outlines, strict=True)])
            ids = np.concatenate([outline.ids for outline in outlines])
        elif by == "file" and rows.files:
            starts, ids = firsts, np.array(rows.files, object)
        else:
            return np.zeros(1, np.intp)
        is_new = _changes(ids)
        self.ids = _checked_ids(ids[is_new], str(by))
        return np.asarray(starts[is_new])


class _Outline(NamedTuple):
    """Of a part."""

    n_rows: int
    starts: Array
    ids: Tree
    tail: Array

    @staticmethod
    def of(n_lags: int, read: Block) -> _Outline:
        ids = read.side.get(SEQUENCE)
        starts = np.flatnonzero(_changes(np.zeros(0) if ids is None else ids))
        return _Outline(len(read), starts, None if ids is None else ids[starts], tail_of(read, n_lags))


def _changes(ids: Array) -> Array:
    return np.append(np.ones(min(len(ids), 1), bool), ids[1:] != ids[:-1])


def _checked_ids(ids: Array, column: str) -> Array:
    """Text that is plain whole numbers becomes those."""
    listed = ids.tolist()
    if any(each is None or each != each for each in listed):
        raise ValueError(f"Some rows have no value in {column!r}, so their sequence is unknown. Fill it, or drop them.")
    if len(set(listed)) < len(listed):
        again = next(each for each, count in Counter(listed).items() if count > 1)
        raise ValueError(
            f"The sequence {again!r} comes back after others. Sort the rows by {column!r}, and then by time."
        )
    if ids.dtype == object and all(
        isinstance(each, str) and re.fullmatch(r"0|[1-9][0-9]{0,17}", each) for each in listed
    ):
        return ids.astype(np.int64)
    return ids


def _rows_before(outlines: Sequence[_Outline], n_lags: int) -> dict[int, Array]:
    """By each part's first row. A part may be shorter than the lags."""
    before, first_row = dict[int, Array](), 0
    for outline in outlines:
        own = outline.tail[max(n_lags - outline.n_rows, 0) :]
        earlier = before.get(first_row, np.full(outline.tail.shape, np.nan))
        before[first_row := first_row + outline.n_rows] = np.concatenate([earlier, own])[-n_lags:]
    return before


@contextmanager
def sequence_dataset(
    rows: Rows, screen: Screen, lengths: ArrayLike | None, weights: Data = None, n_lags: int = 0
) -> Iterator[SequenceDataset]:
    with fit_resources() as resources:
        dataset = SequenceDataset(rows, screen, resources)
        dataset.find_sequences(lengths, weights, n_lags)
        yield dataset


def _checked_lengths(given: ArrayLike, n_rows: int) -> Array:
    lengths = np.asarray(given)
    if lengths.ndim != 1 or lengths.dtype.kind not in "iu" or (lengths < 0).any():
        raise ValueError("lengths must be a list of integers that are not negative.")
    if lengths.sum() != n_rows:
        raise ValueError(f"lengths adds up to {lengths.sum():,}, but the data has {n_rows:,} rows.")
    return lengths.astype(np.intp)
