"""The runs of one state along a path, as a table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskem.engine.passes.sequences import Sequences
from daskem.estimators.hmm.sequences import SequenceDataset
from daskem.records import Array


class Runs(NamedTuple):
    """Those of one part, by the numbers of their rows among all."""

    begins: Array
    ends: Array
    states: Array
    dates: Array | None
    """(runs, 2): of the first and of the last step, from a table's column."""


def table_of(parts: Sequence[Runs], sequences: Sequences, dataset: SequenceDataset | None) -> Array:
    order = np.argsort(np.concatenate([each.begins for each in parts]))
    begins, ends, states = (np.concatenate([each[field] for each in parts])[order] for field in range(3))
    firsts = sequences.first_rows(owners := sequences.of_rows(begins))
    opening = np.flatnonzero((np.diff(states, prepend=-2) != 0) | (begins == firsts))  # and not just a new part
    closing = np.append(opening[1:], len(begins))[: len(opening)] - 1
    opening, closing = opening[states[opening] >= 0], closing[states[opening] >= 0]
    begins, ends, firsts, owners = begins[opening], ends[closing], firsts[opening], owners[opening]
    ids = owners if dataset is None or dataset.ids is None else dataset.ids[owners]
    columns = {"sequence": ids, "start": begins - firsts, "end": ends - firsts, "state": states[opening]}
    if parts[0].dates is not None:
        dates = np.concatenate([each.dates for each in parts])[order]
        columns |= {"first": dates[opening, 0], "last": dates[closing, 1]}
    elif dataset is not None and (labels := dataset.rows.step_labels()) is not None:
        columns |= {"first": labels[begins % len(labels)], "last": labels[(ends - 1) % len(labels)]}
    if dataset is not None and (rows := dataset.rows).result_axes and rows.dims and rows.shape:
        for dim, positions in zip(rows.dims, np.unravel_index(owners, rows.shape[:-1]), strict=False):
            columns.setdefault(str(dim), positions if (labels := rows.labels_along(dim)) is None else labels[positions])
    table = np.empty(len(begins), [(name, column.dtype) for name, column in columns.items()])
    for name, column in columns.items():
        table[name] = column
    return table
