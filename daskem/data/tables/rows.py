"""A table with its features chosen."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any
from uuid import uuid4

import numpy as np

from daskem.data.rows import Chunk, Output, Part, RowFunction, Rows
from daskem.data.tables.chunks import Annotations, PerRow, read_chunk
from daskem.data.tables.table import Piece, Plan, Request, Table, check_present, unique_names

_CHOOSE = "Choose the columns to use with variables=[...] (--variables)."


class TableRows(Rows):
    """Columns are judged as features only when rows are first wanted, since a model may yet pick its own."""

    def __init__(self, table: Table, annotations: Annotations, chosen: tuple[str, ...] | None = None) -> None:
        self.table = table
        self._annotations = annotations
        self._chosen = chosen
        check_present([*(chosen or ()), *annotations.columns], table.columns, "The table")
        others = (name for name, column in table.columns.items() if not column.is_index)
        self._features = (
            tuple(n for n in others if n not in annotations.columns) if chosen is None else chosen
        )
        self.n_features = len(self._features)
        self.feature_names = self._features if table.named else None
        self.shape = None if table.n_rows is None else (table.n_rows,)
        self.in_memory = table.in_memory
        self.sources = table.sources

    def attach(self, *, weights: Any = None, groups: Any = None) -> Rows:
        annotations = self._annotations
        if weights is not None:
            annotations = replace(annotations, weights=(*annotations.weights, per_row(weights)))
        if groups is not None:
            annotations = replace(annotations, groups=per_row(groups))
        return TableRows(self.table, annotations, self._chosen)

    def with_features(self, names: Sequence[str]) -> Rows:
        return TableRows(self.table, self._annotations, tuple(unique_names(names, "The choice of features")))

    @cached_property
    def plan(self) -> Plan:
        self._check_columns()
        dtypes = {self.table.columns[name].dtype for name in self._features}
        common = np.result_type(*(dtype for dtype in dtypes if dtype is not None))
        dtype = np.dtype(np.float32 if common in (np.float16, np.float32) else np.float64)
        return self.table.plan(Request(self._features, dtype, self._annotations.columns))

    def _check_columns(self) -> None:
        if not self._features:
            raise ValueError(f"The table has no columns left to use as features. {_CHOOSE}")
        columns = self.table.columns
        numbers = [*self._features, *replace(self._annotations, groups=None).columns]
        if unfit := [name for name in numbers if columns[name].dtype is None]:
            causes = " ".join(f"Column {name!r} holds {columns[name].content}." for name in unfit)
            raise ValueError(f"Features, weights and masks must be numbers. {causes} {_CHOOSE}")
        if self._chosen is None and columns[first := self._features[0]].counts_rows:
            raise ValueError(f"Column {first!r} counts the rows, so it is probably not a feature. {_CHOOSE}")

    @property
    def graph(self) -> Mapping[Hashable, Any]:
        return self.plan.graph

    @cached_property
    def parts(self) -> Sequence[Part]:
        pieces = self.plan.pieces
        if self.shape is None and not self._annotations.has_arrays:
            return [Part(partial(read_chunk, p.read, self._annotations), p.dependencies) for p in pieces]
        edges = [0, *accumulate(_lengths(self.plan))]
        regions = [slice(start, stop) for start, stop in pairwise(edges)]
        return [
            Part(
                partial(read_chunk, piece.read, self._annotations.of_rows(region, edges[-1])),
                piece.dependencies,
                None if self.shape is None else (region,),
            )
            for piece, region in zip(pieces, regions, strict=True)
        ]

    def whole(self) -> Chunk:
        return self.parts[0].read()

    def map(self, function: RowFunction, outputs: Mapping[str, Output]) -> dict[str, Any]:
        raise NotImplementedError


def per_row(given: Any) -> PerRow:
    return given if isinstance(given, str) else np.asarray(given)


def _lengths(plan: Plan) -> Sequence[int]:
    """The rows of each piece. Where no metadata tells, this costs a pass."""
    known = [piece.n_rows for piece in plan.pieces if piece.n_rows is not None]
    if len(known) == len(plan.pieces):
        return known
    from dask.base import get_scheduler
    from dask.task_spec import Task, TaskRef
    from dask.threaded import get

    name = f"count-rows-{uuid4().hex}"
    tasks = {
        (name, number): Task((name, number), partial(_count, piece), *map(TaskRef, piece.dependencies))
        for number, piece in enumerate(plan.pieces)
    }
    return list((get_scheduler() or get)({**plan.graph, **tasks}, list(tasks)))


def _count(piece: Piece, *dependencies: Any) -> int:
    return len(piece.read(*dependencies)[0])
