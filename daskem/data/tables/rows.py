"""A table with its features chosen."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import nan
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from daskem.data.arrangement import arrange_array
from daskem.data.array_rows import ArrayRows
from daskem.data.assembly import Assembly, Placement, Role
from daskem.data.locating import Locator
from daskem.data.planning import boxes
from daskem.data.results import lazy_results
from daskem.data.rows import Chunk, Output, Part, RowFunction, Rows
from daskem.data.tables.table import Cells, Piece, Plan, Request, Table, check_present, unique_names

PerRow = str | NDArray[Any]
"""A column's name, or a value for each row."""

_CHOOSE = "Choose the columns to use with variables=[...] (--variables)."


@dataclass(eq=False, repr=False)
class TableRows(Rows):
    """Columns are judged as features only when rows are first wanted, since a model may yet pick its own."""

    table: Table
    nodata: float | None = None
    chosen: tuple[str, ...] | None = None
    attached: tuple[tuple[Role, PerRow], ...] = ()

    def __post_init__(self) -> None:
        columns = self.table.columns
        self._extras = tuple(given for _, given in self.attached if isinstance(given, str))
        check_present([*(self.chosen or ()), *self._extras], columns, "The table")
        others = tuple(name for name in columns if not columns[name].is_index and name not in self._extras)
        self._features = others if self.chosen is None else self.chosen
        self.n_features = len(self._features)
        self.feature_names = self._features if self.table.named else None
        self.shape = None if self.table.n_rows is None else (self.table.n_rows,)
        self.in_memory, self.sources = self.table.in_memory, self.table.sources
        common = np.result_type(bool, *{np.dtype(columns[name].dtype) for name in self._features})
        self.dtype = np.dtype(np.float32 if common in (np.float16, np.float32) else np.float64)
        self.masks = (f"nodata={self.nodata}",) * (self.nodata is not None)
        self.masks += tuple(role for role, _ in self.attached if role == "mask")

    def __repr__(self) -> str:
        return f"<Rows: {self.shape or 'unknown length'} × {self.n_features} columns of {self.dtype}>"

    @property
    def parts(self) -> Sequence[Part]:
        return self._as_arrays.parts if self.in_memory else self._parts

    @property
    def graph(self) -> Mapping[Hashable, Any]:
        return self._plan.graph

    def whole(self) -> Chunk:
        return self._as_arrays.whole()

    def attach(self, *, weights: Any = None, groups: Any = None) -> "TableRows":
        return self.with_values("weights", weights).with_values("groups", groups)

    def with_values(self, role: Role, given: Any) -> "TableRows":
        if given is None:
            return self
        per_row = given if isinstance(given, str) else np.asarray(given)
        return replace(self, attached=(*self.attached, (role, per_row)))

    def with_features(self, names: Sequence[str]) -> "TableRows":
        return replace(self, chosen=tuple(unique_names(names, "The choice of features")))

    def map(self, function: RowFunction, outputs: Mapping[str, Output]) -> dict[str, Any]:
        if self.in_memory:
            return self._as_arrays.map(function, outputs)
        lengths: list[Any] = [nan if piece.n_rows is None else piece.n_rows for piece in self._plan.pieces]
        return lazy_results(self.parts, self.graph, (tuple(lengths),), function, outputs)

    @cached_property
    def _plan(self) -> Plan:
        if not self._features:
            raise ValueError(f"The table has no columns left to use as features. {_CHOOSE}")
        columns = self.table.columns
        extras = [given for role, given in self.attached if isinstance(given, str) and role != "groups"]
        if unfit := [name for name in (*self._features, *extras) if columns[name].dtype is None]:
            causes = " ".join(f"Column {name!r} holds {columns[name].content}." for name in unfit)
            raise ValueError(f"{causes} Only numbers can be fitted. {_CHOOSE}")
        if self.chosen is None and columns[first := self._features[0]].counts_rows:
            raise ValueError(f"Column {first!r} counts the rows, so it is probably not a feature. {_CHOOSE}")
        return self.table.plan(Request(self._features, self.dtype, self._extras))

    @cached_property
    def _as_arrays(self) -> ArrayRows:
        values, extras = self._plan.pieces[0].read()
        locate: Any = Locator().locate
        axes, fields, _ = arrange_array(locate(values), None)
        rows = ArrayRows(axes, tuple(fields), self.feature_names, locate, self.nodata)
        for role, given in self.attached:
            rows = rows.with_array(role, extras[given] if isinstance(given, str) else given)
        return rows

    @cached_property
    def _parts(self) -> list[Part]:
        pieces = self._plan.pieces
        placements = [Placement("values", (0,), (1,)), *(Placement(role, (0,)) for role, _ in self.attached)]
        read = partial(_read, Assembly(tuple(placements), self.nodata))
        attached = [given for _, given in self.attached]
        if self.shape is None and all(isinstance(given, str) for given in attached):
            return [Part(partial(read, piece.read, attached), piece.dependencies) for piece in pieces]
        lengths = _lengths(self._plan)
        attached = [_for_each_row(role, given, sum(lengths)) for role, given in self.attached]
        parts = []
        for piece, region in zip(pieces, boxes((lengths,)), strict=True):
            own = [given if isinstance(given, str) else given[region] for given in attached]
            known = None if self.shape is None else region
            parts.append(Part(partial(read, piece.read, own), piece.dependencies, known))
        return parts


def _read(assembly: Assembly, read: Callable[..., Cells], attached: Sequence[PerRow], *dependencies: Any) -> Chunk:
    values, extras = read(*dependencies)
    return assembly([values, *(extras[given] if isinstance(given, str) else given for given in attached)])


def _for_each_row(role: Role, given: PerRow, n_rows: int) -> PerRow:
    if isinstance(given, str):
        return given
    if given.shape not in ((), (1,), (n_rows,)):
        raise ValueError(f"The {role} cannot have shape {given.shape}, since the table has {n_rows} rows.")
    return np.broadcast_to(given, n_rows)


def _lengths(plan: Plan) -> tuple[int, ...]:
    """The rows of each piece. Where no metadata tells, this costs a pass."""
    known = tuple(piece.n_rows for piece in plan.pieces if piece.n_rows is not None)
    if len(known) == len(plan.pieces):
        return known
    from dask.base import get_scheduler
    from dask.task_spec import Task, TaskRef
    from dask.threaded import get

    name = f"count-rows-{uuid4().hex}"
    keys = [(name, number) for number in range(len(plan.pieces))]
    graph: dict[Any, Any] = dict(plan.graph)
    for key, piece in zip(keys, plan.pieces, strict=True):
        graph[key] = Task(key, partial(_count, piece), *map(TaskRef, piece.dependencies))
    return tuple((get_scheduler() or get)(graph, keys))


def _count(piece: Piece, *dependencies: Any) -> int:
    return len(piece.read(*dependencies)[0])
