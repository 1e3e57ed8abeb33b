"""`open`: any input as `Rows`."""

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from numbers import Real
from typing import Literal, NamedTuple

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
from daskem.data.assembly import COUNTS, MASK, RESERVED, WEIGHTS
from daskem.data.labels import find_names
from daskem.data.locating import Locator, names_several_files
from daskem.data.rows import SEQUENCE, STEP, Data, NoStore, Reading, Rows
from daskem.data.stacking import has_labelled_items, stacked
from daskem.data.tables.listing import names_tables
from daskem.data.tables.rows import TableRows
from daskem.data.tables.table import Table, TextOptions
from daskem.data.transformed import Transformed, Widening
from daskem.records import Tree
from daskem.remote.paths import StorageOptions, is_url


def open(
    source: Data,
    *,
    variables: str | Sequence[str | int] | None = None,
    feature_dims: FeatureDims = None,
    nodata: float | None = None,
    mask: Data = None,
    weights: Data = None,
    counts: Data = None,
    side: Mapping[str, Data] | None = None,
    sequence: str | None = None,
    steps: Hashable | None = None,
    like: object = None,
    absent_chunks: Literal["error", "fill"] | None = None,
    absent_features: Literal["error", "missing"] | None = None,
    storage_options: StorageOptions = None,
    cache: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip_lines: int | Sequence[int] | None = None,
) -> Rows:
    """Say how to read data. The result goes wherever data goes.

    Parameters
    ----------
    source : path, URL, array, dataframe, Arrow table, xarray or AnnData object, or zarr array, group or store
        The data. It is never changed. A glob or a list may name netCDF files, or rasters with a band each.
    variables : str or sequence of str, optional
        The columns of a table, the variables of a dataset or the arrays of a group to use as features.
    feature_dims : str, int or sequence of them, optional
        The axes that hold features. By default "band", or else the last axis of an array and none of a dataset.
    nodata : float, optional
        The value that marks a missing cell, as NaN does.
    mask, weights, counts : array, path or name of a variable, optional
        One value a row, or an array that broadcasts to the rows. The mask is true for the rows to use. Weights
        are relative, in any unit. Counts say how often each row occurred.
    side : dict, optional
        More such arrays by name, of any type, which your own model finds in `block.side`.
    sequence : str, optional
        For HMMs on tables: the column whose changes start a new sequence, or "file" for one sequence a file, or "all".
    steps : str or int, optional
        For HMMs: the axis of time, so that each pixel or station is a sequence. In a table, the column of dates.
    like : fitted estimator, optional
        Read the data as this model's was read, and pick its features. Its own methods do so anyway.
    absent_chunks : {"error", "fill"}, default "error"
        What to do about absent chunks whose fill value does not mark missing cells.
    absent_features : {"error", "missing"}, default "error"
        What to do about a model's features that the data lacks. With "missing", the model goes by the others.
    storage_options : dict, optional
        Passed to fsspec for a URL.
    cache : bool, default True
        Let a fit keep what it has fetched, or parsed from text, in Dask's temporary directory until it ends.
    delimiter, decimal, header : optional
        The dialect of a text table, where it is not to be detected.
    skip_lines : int or sequence of int, optional
        The numbers of lines above a text table's data to leave out, such as one of units. The first line is 1.
    """
    if reserved := [name for name in side or () if name in RESERVED]:
        raise ValueError(f"A side column cannot be named {reserved[0]!r}. Use that option, or another name.")
    given = {MASK: mask, WEIGHTS: weights, COUNTS: counts, **(side or {})}
    columns = tuple((name, column) for name, column in given.items() if column is not None)
    text = TextOptions(delimiter, decimal, header, skip_lines)
    if isinstance(source, Rows):
        fixed = {"variables": variables, "feature_dims": feature_dims, "nodata": nodata, "mask": mask}
        fixed |= {"absent_chunks": absent_chunks, "storage_options": storage_options, "cache": cache, **text._asdict()}
        fixed |= {"sequence": sequence, "steps": steps, "absent_features": absent_features}
        _refuse(fixed, "data that is already open")
        rows = with_columns(source, *columns)
    else:
        if nodata is not None and not isinstance(nodata, Real):
            raise ValueError(f"nodata must be one number, not {nodata!r}.")
        if absent_chunks not in (None, "error", "fill"):
            raise ValueError(f'absent_chunks must be "error" or "fill", not {absent_chunks!r}.')
        if absent_features not in (None, "error", "missing"):
            raise ValueError(f'absent_features must be "error" or "missing", not {absent_features!r}.')
        names = None if variables is None else tuple(map(str, [variables] if isinstance(variables, str) else variables))
        # A Python number takes on the values' type when compared, so that -9999.9 matches a float32 too.
        nodata = None if nodata is None else np.asarray(nodata).item()
        opening = Opening(
            source,
            names,
            feature_dims,
            nodata,
            columns,
            absent_chunks,
            storage_options,
            text,
            cache is None or bool(cache),
            sequence,
            steps,
            absent_features == "missing",
        )
        rows = opening.rows(getattr(like, "reading_", None))
    return rows if like is None else read_like(rows, getattr(like, "reading_", None), _names_of(like))


def open_with_categories(source: Data, *columns: tuple[str, Data]) -> Rows:
    """For models that take text."""
    table = tables.of_text_array(source)
    return with_columns(open(source if table is None else table), *columns).with_categories()


def with_columns(rows: Rows, *columns: tuple[str, Data]) -> Rows:
    """With more side columns, which stay when the data is opened anew."""
    for name, column in columns:
        if column is None:
            continue
        opening, variables = rows.opening, (rows.reading and rows.reading.variables) or ()
        if isinstance(column, str) and column in variables and opening and not (opening.variables or opening.like):
            rows = opening._replace(columns=(*opening.columns, (name, column))).rows(None)  # it is no feature after all
        else:
            rows = rows.attach(name, column)
            rows.opening = rows.opening and rows.opening._replace(columns=(*rows.opening.columns, (name, column)))
    return rows


def read_like(rows: Rows, reading: Reading | None, names: Sequence[str] | None) -> Rows:
    """The rows as earlier data was read, except where the user gave options, and with the features of these names."""
    if reading and rows.opening and rows.reading and rows.opening.like is not reading:  # noqa: SIM102
        if reading.as_dict() != rows.reading.as_dict():
            rows = rows.opening.rows(reading)
    if names is None or not rows.answers_to(names):
        return rows
    own = rows.offered_names() if rows.opening and rows.opening.may_lack_features else ()
    present = [j for j, name in enumerate(names) if own and find_names([name], own) is not None]
    if not 0 < len(present) < len(names):
        return rows.with_features(names)
    return Transformed(rows.with_features([names[j] for j in present]), Widening(tuple(names), np.array(present)))


def _names_of(model: object) -> tuple[str, ...] | None:
    names = getattr(model, "feature_names_in_", None)
    return None if names is None else tuple(names)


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
            _refuse({"storage_options": self.storage_options or None}, "anything but a URL")
        if (
            isinstance(source, list | tuple)
            and source
            and isinstance(source[0], str | os.PathLike)
            and not is_file_list
        ):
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
            _refuse({"sequence": self.sequence}, "arrays, which take steps= or lengths")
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
        _refuse({"feature_dims": self.feature_dims, "absent_chunks": self.absent_chunks}, "a table")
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
            _refuse(self.text._asdict(), "arrays")
        nodata = locator.gaps.nodata
        if has_labelled_items(self.source):
            found: Variable | Group = stacked(self.source, lambda item: Opening(item).rows(like))  # type: ignore[arg-type]
            like = None
        else:
            found = locator.locate(self.source)
        variables, single, own_columns = None, None, list[str]()
        if isinstance(found, Variable):
            _refuse({"variables": self.variables}, "a single array")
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


def _refuse(options: Mapping[str, object], what: str) -> None:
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
