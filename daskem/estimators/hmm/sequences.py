"""Data as sequences: one, several told apart by `lengths`, or a list of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Number

import numpy as np
from numpy.typing import ArrayLike

from daskem import data
from daskem.data import Rows
from daskem.data.concatenated import Concatenated
from daskem.data.rows import Data
from daskem.data.weights import checked_weights
from daskem.engine.passes.dataset import Dataset, fit_resources
from daskem.engine.passes.screening import Screen
from daskem.records import Array


def open_sequences(X: Data, lengths: ArrayLike | None, like: object = None) -> tuple[Rows, ArrayLike | None]:
    """The rows, and `lengths` if given or if a list of arrays implies it."""
    if not isinstance(X, list | tuple) or not X or isinstance(X[0], list | tuple | Number):
        members = [data.open(X, like=like)]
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
        if rows.shape is not None and len(rows.shape) != 1:
            raise ValueError(
                f"A sequence has one axis of steps and one of features, but these rows have the shape {rows.shape}. "
                "Reshape them to (steps, features), and give `lengths`."
            )
    return members[0] if len(members) == 1 else Concatenated(members), lengths


@contextmanager
def sequence_dataset(rows: Rows, screen: Screen, lengths: ArrayLike | None, weights: Data = None) -> Iterator[Dataset]:
    with fit_resources() as resources:
        dataset = Dataset(rows, screen, resources)
        if isinstance(rows, Concatenated):
            ends = np.cumsum([0, *dataset.part_lengths])[np.cumsum([len(each.parts) for each in rows.members])]
            lengths = np.diff(ends, prepend=0)
        elif lengths is not None:
            lengths = _checked_lengths(lengths, rows.shape[0] if rows.shape else sum(dataset.part_lengths))
        starts = np.zeros(1, np.intp) if lengths is None else np.cumsum(lengths) - lengths
        if weights is not None:
            weights = checked_weights(np.asarray(weights))
            if weights.shape != starts.shape:
                raise ValueError(f"sample_weight must have one weight for each of the {len(starts)} sequences.")
        dataset.screen = replace(screen, sequence_starts=starts, sequence_weights=weights)
        yield dataset


def _checked_lengths(given: ArrayLike, n_rows: int) -> Array:
    lengths = np.asarray(given)
    if lengths.ndim != 1 or lengths.dtype.kind not in "iu" or (lengths < 0).any():
        raise ValueError("lengths must be a list of integers that are not negative.")
    if lengths.sum() != n_rows:
        raise ValueError(f"lengths adds up to {lengths.sum():,}, but the data has {n_rows:,} rows.")
    return lengths.astype(np.intp)
