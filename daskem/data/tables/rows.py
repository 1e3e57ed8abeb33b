"""A table with its features chosen."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import groupby

import numpy as np

from daskem.blocks import Block
from daskem.data.arrays.arrangement import arrange_array
from daskem.data.arrays.rows import ArrayRows
from daskem.data.assembly import MASK, RESERVED, Assembly, Placement
from daskem.data.labels import as_series, find_names, in_row_order, is_instance, lacking
from daskem.data.locating import Locator
from daskem.data.output.results import lazy_results
from daskem.data.planning import boxes, lengths_of
from daskem.data.rows import (
    KEPT,
    SEQUENCE,
    STEP,
    Data,
    Graph,
    Label,
    Output,
    Part,
    Reading,
    RowFunction,
    RowResult,
    Rows,
)
from daskem.data.tables.categories import list_categories
from daskem.data.tables.table import Choice, Plan, Table, check_present, unique_names
from daskem.records import Array, Tree

type PerRow = str | Array
"""A column's name, or a value for each row."""

_CHOOSE = "Choose the columns to use with variables=[...] (--variables)."
_VERBATIM = SEQUENCE, STEP, KEPT
_MIXED = " MixedMixture (--model mixed) also takes text and categories."


@dataclass(eq=False, repr=False)
class TableRows(Rows):
    """Columns are judged as features only when rows are first wanted, since a model may yet pick its own."""

    table: Table
    nodata: float | None = None
    chosen: tuple[str, ...] | None = None
    attached: tuple[tuple[str, PerRow], ...] = ()
    categories: dict[str, tuple[Label, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        columns = self.table.columns
        self._extras = tuple(given for _, given in self.attached if isinstance(given, str))
        check_present([*(self.chosen or ()), *self._extras], columns, "The table")
        others = tuple(name for name in columns if not columns[name].is_index and name not in self._extras)
        self._features = others if self.chosen is None else self.chosen
        self.keeps_order = self.table.in_memory or self.table.frame is None  # a shuffle has no order
        lists = (name for name in self._features if columns[name].holds_lists)
        self._widths = {name: self.table.list_length(name) for name in lists}
        names = tuple(each for name in self._features for each in _item_names(name, self._widths.get(name)))
        self.n_features, self.feature_names = len(names), names if self.table.named else None
        self.shape = None if self.table.n_rows is None else (self.table.n_rows,)
        self.in_memory, self.paths = self.table.in_memory, self.table.paths
        common = np.result_type(bool, *{np.dtype(columns[name].dtype) for name in self._features})
        self.dtype = np.dtype(np.float32 if common in (np.float16, np.float32) else np.float64)
        self.masks = (f"nodata={self.nodata}",) * (self.nodata is not None)
        self.masks += tuple(name for name, _ in self.attached if name == MASK)

    def __repr__(self) -> str:
        return f"<Rows: {self.shape or 'unknown length'} × {self.n_features} columns of {self.dtype}>"

    @property
    def parts(self) -> Sequence[Part]:
        return self._as_arrays.parts if self.in_memory else self._parts

    @property
    def graph(self) -> Graph:
        return self._plan.graph

    @property
    def files(self) -> Sequence[str]:
        return self._plan.files

    def step_labels(self) -> Array | None:
        index: Tree = self.table.frame.index if self.in_memory and self.table.frame is not None else None
        return np.asarray(index.values) if is_instance(index, "pandas", "DatetimeIndex") else None

    def whole(self) -> Block:
        return self._as_arrays.whole()

    def attach(self, name: str, column: Data) -> TableRows:
        if column is None:
            return self
        if self.table.frame is not None and (series := as_series(column)) is not None:
            index = self.table.frame.index
            column = in_row_order(series, name, index if self.in_memory else index.compute())
        if is_instance(column, "pandas", "Series"):
            from daskem.data.tables.frames import plain_column

            column = plain_column(column)
        per_row = column if isinstance(column, str) else np.asanyarray(column)
        return replace(self, attached=(*self.attached, (name, per_row)))

    def with_features(self, names: Sequence[str]) -> TableRows:
        own = list(self.table.columns)
        if lists := {name for name in own if self.table.columns[name].holds_lists}:
            stems = (stem if (stem := name.rpartition("[")[0]) in lists else name for name in names)
            names = [stem for stem, _ in groupby(stems)]
        if (positions := find_names(unique_names(names, "The choice of features"), own)) is None:
            raise ValueError(f"The table lacks the columns {lacking(names, own)}.")
        return replace(self, chosen=tuple(own[position] for position in positions))

    def offered_names(self) -> Sequence[str]:
        return [*self.table.columns, *(name for name in self.feature_names or () if name not in self.table.columns)]

    def answers_to(self, names: Sequence[str]) -> bool:
        """Without names of their own, columns are still labelled 0, 1, 2."""
        return self.table.named or (self.chosen is None and set(names) <= self.table.columns.keys())

    def with_categories(self) -> TableRows:
        columns = {name: self.table.columns[name] for name in self._features if name not in self.categories}
        if not (names := [name for name, each in columns.items() if each.holds_labels or each.dtype == bool]):
            return self
        rows = replace(
            self,
            categories=self.categories | list_categories(self.table, names),
            n_reads=self.n_reads + (not self.in_memory),
        )
        rows.reading = self.reading and self.reading.replace(categories=rows.categories)
        rows.opening = self.opening and self.opening._replace(like=rows.reading)
        return rows

    @property
    def labels_by_feature(self) -> dict[int, tuple[Label, ...]]:
        return {j: self.categories[name] for j, name in enumerate(self._features) if name in self.categories}

    def own_reading(self) -> Reading:
        variables = self.chosen if self.chosen or self.table.named else self._features
        return Reading(
            self.n_features, self.nodata, variables, are_all=self.chosen is None, categories=self.categories or None
        )

    def map(self, function: RowFunction, outputs: Mapping[str, Output]) -> dict[str, RowResult]:
        if self.in_memory:
            return self._as_arrays.map(function, outputs)
        return lazy_results(self.parts, self.graph, (lengths_of(self.parts),), function, outputs)

    @cached_property
    def _plan(self) -> Plan:
        if not self._features:
            raise ValueError(f"The table has no columns left to use as features. {_CHOOSE}")
        columns = self.table.columns
        extras = [given for name, given in self.attached if isinstance(given, str) and name in RESERVED]
        numbers = [name for name in self._features if name not in self.categories]
        if unfit := [name for name in (*numbers, *extras) if columns[name].dtype is None]:
            causes = " ".join(f"Column {name!r} holds {columns[name].content}." for name in unfit)
            raise ValueError(f"{causes} Only numbers can be fitted by this model. {_CHOOSE}{_MIXED}")
        if self.chosen is None and columns[first := self._features[0]].counts_rows:
            raise ValueError(f"Column {first!r} counts the rows, so it is probably not a feature. {_CHOOSE}")
        verbatim = tuple(
            given
            for name, given in self.attached
            if isinstance(given, str) and name.startswith(_VERBATIM) and given not in extras
        )
        return self.table.plan(
            Choice(self._features, self.dtype, self._extras, self.nodata, self.categories, verbatim, self._widths)
        )

    @cached_property
    def _as_arrays(self) -> ArrayRows:
        block, locator = self._plan.parts[0].read(), Locator()
        axes, fields, *_ = arrange_array(locator.variable(block.stored), None)
        rows = ArrayRows(
            axes=axes, fields=fields, feature_names=self.feature_names, open_variable=partial(locator.beside, None)
        )
        for name, given in self.attached:
            rows = rows.attach(name, block.side[given] if isinstance(given, str) else given)
        return rows

    @cached_property
    def _parts(self) -> list[Part]:
        placements = [Placement(None, (0,), (1,)), *(Placement(name, (0,)) for name, _ in self.attached)]
        read, parts = partial(_read, Assembly(tuple(placements))), self._plan.parts
        attached = [given for _, given in self.attached]
        if all(isinstance(given, str) for given in attached):
            return [replace(part, read=partial(read, part.read, attached)) for part in parts]
        from daskem.data.tasks import ask_parts

        lengths = lengths_of(parts) if self.shape else tuple(ask_parts(parts, self.graph, len))
        attached = [_for_each_row(name, given, sum(lengths)) for name, given in self.attached]
        return [
            replace(part, read=partial(read, part.read, [a if isinstance(a, str) else a[region] for a in attached]))
            for part, region in zip(parts, boxes((lengths,)), strict=True)
        ]


def _item_names(name: str, width: int | None) -> list[str]:
    return [name] if width is None else [f"{name}[{position}]" for position in range(width)]


def _read(assembly: Assembly, read: Callable[..., Block], attached: Sequence[PerRow], *dependencies: object) -> Block:
    block = read(*dependencies)
    return assembly([block.stored, *(block.side[given] if isinstance(given, str) else given for given in attached)])


def _for_each_row(name: str, given: PerRow, n_rows: int) -> PerRow:
    if isinstance(given, str) or given.shape == (n_rows,):
        return given
    if given.shape not in ((), (1,)):
        raise ValueError(f"The {name} cannot have shape {given.shape}, since the table has {n_rows} rows.")
    return np.broadcast_to(given, n_rows)
