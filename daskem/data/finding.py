"""From the arguments of `open` to the table or the arrays that they name, as `Rows`."""

import os
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from daskem.data import tables
from daskem.data.arrays.arrangement import (
    BAND,
    Arrangement,
    FeatureDims,
    arrange_array,
    arrange_variables,
    dims_of,
    with_steps_last,
)
from daskem.data.arrays.conventions import Gaps
from daskem.data.arrays.rows import ArrayRows
from daskem.data.arrays.sources import COPY_ATTRIBUTE, Group, MemorySource, Variable
from daskem.data.assembly import WEIGHTS
from daskem.data.labels import find_names
from daskem.data.locating import Locator, names_several_files
from daskem.data.rows import SEQUENCE, STEP, Data, NoStore, Reading, Rows
from daskem.data.stacking import has_labelled_items, stacked
from daskem.data.tables.listing import names_tables
from daskem.data.tables.rows import TableRows
from daskem.data.tables.table import Table, TextOptions
from daskem.records import Tree
from daskem.remote.paths import StorageOptions, is_url


class Opening(NamedTuple):
    """The arguments of `open`."""

    source: Data
    variables: tuple[str, ...] | None = None
    feature_dims: FeatureDims = None
    nodata: float | None = None
    columns: tuple[tuple[str, Data], ...] = ()
    absent_chunks: str | None = None
    storage_options: StorageOptions = None
    text: TextOptions = TextOptions()
    cache: bool = True
    sequence: str | None = None
    steps: Hashable | None = None
    may_lack_features: bool = False
    like: Reading | None = None

    def rows(self, like: Reading | None) -> Rows:
        source = self.source
        if like and like.categories and (table := tables.of_text_array(source)) is not None:
            return self._replace(source=table).rows(like)
        is_file_list = isinstance(source, list | tuple) and names_several_files(source)
        named: Tree = source if is_file_list else [source]
        if not any(isinstance(each, str) and "://" in each for each in (*named, *dict(self.columns).values())):
            refuse_options({"storage_options": self.storage_options or None}, "anything but a URL")
        first = source[0] if isinstance(source, list | tuple) and source else None
        if isinstance(first, str | os.PathLike) and not is_file_list:
            raise ValueError(
                "The data is a list of names or paths. Give one path, or for several tables a folder or a glob "
                "such as 'part-*.csv'. A list may name rasters, netCDF files, or an HMM's sequences."
            )
        nodata = like.nodata if like and self.nodata is None else self.nodata
        steps = like.steps if like and self.steps is None else self.steps
        found = self._find(Locator(Gaps(nodata, self.absent_chunks == "fill"), self.storage_options, steps), like)
        if isinstance(found, Table):
            rows, source = self._table_rows(found, nodata, like), source if found.held is None else found.held
            rows, sequence, steps = self._in_sequences(rows, found, like)
        else:
            refuse_options({"sequence": self.sequence}, "arrays, which take steps= or lengths")
            rows = found
        for name, column in self.columns:
            rows = rows.attach(name, column)
        if isinstance(rows, TableRows):
            rows.reading = rows.own_reading().replace(sequence=sequence, steps=steps)
        rows.opening = self._replace(source=source, like=like)
        return rows

    def _find(self, locator: Locator, like: Reading | None) -> Rows | Table:
        open_table = partial(tables.open_table, self.source, self.storage_options, self.text)
        # A store may hold millions of chunks, so a remote folder is listed only if it is none.
        may_be_store = is_url(self.source) and self.text == TextOptions() and not names_tables(str(self.source))
        if not (isinstance(self.source, np.ndarray) or may_be_store) and (table := open_table()):
            return table
        try:
            return self._array_rows(locator, like)
        except NoStore:
            if may_be_store and (table := open_table()):
                return table
            raise

    def _table_rows(self, table: Table, nodata: float | None, like: Reading | None) -> Rows:
        refuse_options({"feature_dims": self.feature_dims, "absent_chunks": self.absent_chunks}, "a table")
        rows = TableRows(table, nodata, categories=(like and like.categories) or {})
        if self.variables is not None:
            return rows.with_features(self.variables)
        if like and like.variables and find_names(like.variables, list(table.columns)) is not None:  # noqa: SIM102
            if not like.are_all or rows.n_features == len(like.variables):
                return rows.with_features(like.variables)
        return rows

    def _in_sequences(self, rows: Rows, table: Table, like: Reading | None) -> tuple[Rows, str | None, Hashable | None]:
        """What a model remembers applies where the table has such a column."""
        sequence, steps = self.sequence, self.steps
        if like and sequence is None and like.sequence in (*table.columns, "file", "all"):
            sequence = like.sequence
        if like and steps is None and like.steps in table.columns:
            steps = like.steps
        if sequence is not None and (sequence in table.columns or sequence not in ("file", "all")):
            rows = rows.attach(SEQUENCE, str(sequence))
        return rows.attach(STEP, None if steps is None else str(steps)), sequence, steps

    def _array_rows(self, locator: Locator, like: Reading | None) -> Rows:
        if any(option is not None for option in self.text):
            refuse_options(self.text._asdict(), "arrays")
        nodata = locator.gaps.nodata
        if has_labelled_items(self.source):
            found: Variable | Group = stacked(self.source, lambda item: Opening(item).rows(like))  # type: ignore[arg-type]
            like = None
        else:
            found = locator.locate(self.source)
        variables, single, own_columns = None, None, list[str]()
        if isinstance(found, Variable):
            refuse_options({"variables": self.variables}, "a single array")
            single = _numeric(found)
        elif self.variables is None and (copy := found.attrs.get(COPY_ATTRIBUTE)):
            single, like = found.variable("values", locator.gaps), None
            own_columns = copy.get("columns", [WEIGHTS] * copy.get("has_weights", False))
        else:
            chosen = self._choose(found, locator.gaps, like)
            variables = tuple(chosen)
            single = chosen[variables[0]] if len(chosen) == 1 and not found.is_dataset else None
        arranged = self._arranged(single, like) if single else self._arranged_side_by_side(chosen, like)
        steps = like.steps if like and self.steps is None and arranged.axes.may_have(like.steps) else self.steps
        arranged = arranged if steps is None else with_steps_last(arranged, steps, dims_of(single) if single else None)
        beside = partial(locator.beside, found if isinstance(found, Group) else None)
        rows: Rows = ArrayRows(
            axes=arranged.axes,
            fields=arranged.fields,
            feature_names=arranged.feature_names,
            open_variable=beside,
            nodata=nodata,
            layout=arranged.layout,
        )
        dims = dims_of(single) if single else ()
        axes = tuple(dims.index(dim) for dim in arranged.feature_dims if single)
        rows.reading = Reading(
            rows.n_features, nodata, variables, False, arranged.feature_dims, axes, len(dims), steps=steps
        )
        for name in own_columns:
            rows = rows.attach(name, name)
        return rows

    def _choose(self, group: Group, gaps: Gaps, like: Reading | None) -> dict[str, Variable]:
        names = self.variables
        if names is None and like and like.variables:
            remembered = {name: group.get(name, gaps) for name in like.variables}
            if all(remembered.values()) or (self.may_lack_features and any(remembered.values())):
                return {name: _numeric(each) for name, each in remembered.items() if each}
        if names is None and group.is_dataset:
            other_uses = [column for _, column in self.columns if isinstance(column, str)]
            names = tuple(name for name in group.list_names() if name not in other_uses)
        if not names:
            raise ValueError(
                f"{group.title} is a group, not an array. Choose with variables= among: {group.listing()}."
            )
        if len(set(names)) < len(names):
            raise ValueError(f"variables has a name twice: {list(names)}. Give each once.")
        return {name: _numeric(group.variable(name, gaps)) for name in names}

    def _arranged(self, variable: Variable, like: Reading | None) -> Arrangement:
        """Remembered axes apply by name, or else by position to an array that has room for the features there."""
        dims, shape = variable.dims or (), variable.source.shape
        if self.feature_dims is None and self.steps is not None and variable.dims and BAND not in dims:
            return arrange_array(variable, ())  # the other named axes place the pixels or stations
        if self.feature_dims is not None or like is None:
            return arrange_array(variable, self.feature_dims)
        if like.steps in dims and not like.feature_dims:
            return arrange_array(variable, ())
        if like.feature_dims and set(like.feature_dims) <= set(dims):
            return arrange_array(variable, like.feature_dims)
        fits = len(shape) == like.n_axes and prod(shape[axis] for axis in like.feature_axes) == like.n_features
        is_labelled_otherwise = BAND in dims and bool(like.feature_dims)
        return arrange_array(variable, like.feature_axes if fits and not is_labelled_otherwise else None)

    def _arranged_side_by_side(self, variables: Mapping[str, Variable], like: Reading | None) -> Arrangement:
        dims = {dim for each in variables.values() for dim in dims_of(each)}
        is_remembered = self.feature_dims is None and like and set(like.feature_dims) <= dims
        return arrange_variables(variables, like.feature_dims if like and is_remembered else self.feature_dims)


def refuse_options(options: Mapping[str, object], what: str) -> None:
    for name, value in options.items():
        if value is not None:
            raise ValueError(f"{name}= does not apply to {what}. Leave it out.")


def _numeric(variable: Variable) -> Variable:
    """An array of Python numbers as float64."""
    source = variable.source
    if not (isinstance(source, MemorySource) and source.dtype.kind == "O"):
        return variable
    try:
        return replace(variable, source=MemorySource(source.array.astype(np.float64)))
    except ValueError as error:
        raise ValueError(f"The data is not numeric ({error}). Encode or drop what is not.") from error
