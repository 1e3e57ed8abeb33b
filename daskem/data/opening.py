"""`open`: any input as `Rows`."""

from collections.abc import Hashable, Mapping, Sequence
from numbers import Real
from typing import Literal

import numpy as np

from daskem.data import tables
from daskem.data.arrays.arrangement import (
    FeatureDims,
)
from daskem.data.assembly import COUNTS, MASK, RESERVED, WEIGHTS
from daskem.data.finding import Opening, refuse_options
from daskem.data.labels import find_names
from daskem.data.rows import Data, Reading, Rows
from daskem.data.tables.table import TextOptions
from daskem.data.transformed import Transformed, Widening
from daskem.remote.paths import StorageOptions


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
        refuse_options(fixed, "data that is already open")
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
