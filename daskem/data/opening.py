"""`open`: any input as `Rows`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, Literal

import numpy as np

from daskem.data import tables
from daskem.data.arrays.arrangement import FeatureDims, arrange_array, arrange_variables
from daskem.data.arrays.rows import ArrayRows
from daskem.data.arrays.sources import COPY_ATTRIBUTE, Group, MemorySource, Variable
from daskem.data.assembly import MASK, WEIGHTS
from daskem.data.locating import Locator
from daskem.data.rows import Data, Rows, StorageOptions


def open(
    source: Data,
    *,
    variables: str | Sequence[str] | None = None,
    feature_dims: FeatureDims = None,
    nodata: float | None = None,
    mask: Data = None,
    weights: Data = None,
    side: Mapping[str, Data] | None = None,
    absent_chunks: Literal["error", "fill"] | None = None,
    storage_options: StorageOptions = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
) -> Rows:
    """Say how to read data. The result goes wherever data goes.

    Parameters
    ----------
    source : path, URL, array, dataframe, xarray object, or zarr array, group or store
        The data. It is never changed.
    variables : str or sequence of str, optional
        The columns of a table, the variables of a dataset or the arrays of a group to use as features.
    feature_dims : str, int or sequence of them, optional
        The axes that hold features. By default the last axis of an array, and none of a dataset.
    nodata : float, optional
        The value that marks a missing cell, as NaN does.
    mask, weights : array, path or name of a variable, optional
        One value a row, or an array that broadcasts to the rows. The mask is true for the rows to use.
    side : dict, optional
        More such arrays by name, of any type, which your own model finds in `block.side`.
    absent_chunks : {"error", "fill"}, default "error"
        What to do about absent zarr chunks whose fill value is neither NaN nor `nodata`.
    storage_options : dict, optional
        Passed to fsspec for a URL.
    delimiter, decimal, header : optional
        The dialect of a text table, where it is not to be detected.
    """
    table_options: dict[str, Any] = {"delimiter": delimiter, "decimal": decimal, "header": header}
    array_options = {"feature_dims": feature_dims, "absent_chunks": absent_chunks}
    if isinstance(source, Rows):
        fixed = {"variables": variables, "nodata": nodata, "mask": mask, "storage_options": storage_options}
        _refuse({**fixed, **array_options, **table_options}, "data that is already open")
        return _with_side(source.attach(WEIGHTS, weights), side)
    if not (isinstance(source, str) and "://" in source):
        _refuse({"storage_options": storage_options or None}, "anything but a URL")
    if isinstance(source, list | tuple) and source and isinstance(source[0], str | os.PathLike):
        raise ValueError(
            "The data is a list of names or paths. Give one path, or for several tables a folder or a glob "
            "such as 'part-*.csv'. Only an HMM takes a list, of sequences."
        )
    if nodata is not None and not isinstance(nodata, Real):
        raise ValueError(f"nodata must be one number, not {nodata!r}.")
    names = [variables] if isinstance(variables, str) else None if variables is None else list(variables)

    if not isinstance(source, np.ndarray) and tables.is_table(source, storage_options):
        _refuse(array_options, "a table")
        dialect = {name: value for name, value in table_options.items() if value is not None}
        table = tables.open_table(
            source,
            variables=names,
            nodata=nodata,
            mask=mask,
            weights=weights,
            storage_options=storage_options,
            **dialect,
        )
        return _with_side(table, side)

    _refuse(table_options, "arrays")
    if absent_chunks not in (None, "error", "fill"):
        raise ValueError(f'absent_chunks must be "error" or "fill", not {absent_chunks!r}.')
    # A Python number takes on the array's type when compared, so that -9999.9 matches a float32 too.
    nodata = None if nodata is None else np.asarray(nodata).item()
    locator = Locator(nodata, absent_chunks == "fill", storage_options)
    found = locator.locate(source)
    group = found if isinstance(found, Group) else None
    own_weights = None
    if isinstance(found, Variable):
        _refuse({"variables": names}, "a single array")
        arranged = arrange_array(_numeric(found), feature_dims)
    elif names is None and (copy := found.attrs.get(COPY_ATTRIBUTE)):
        arranged = arrange_array(found.variable("values"), feature_dims)
        own_weights = "weights" if copy["has_weights"] else None
    else:
        chosen = _choose(
            found, names, [name for name in (mask, weights, *(side or {}).values()) if isinstance(name, str)]
        )
        if len(chosen) == 1 and not found.is_dataset:
            arranged = arrange_array(chosen.popitem()[1], feature_dims)
        else:
            arranged = arrange_variables(chosen, feature_dims)
    axes, fields, feature_names = arranged
    rows = ArrayRows(axes, tuple(fields), feature_names, partial(_open_beside, locator, group), nodata)
    return _with_side(rows.attach(MASK, mask).attach(WEIGHTS, own_weights).attach(WEIGHTS, weights), side)


def _with_side(rows: Rows, side: Mapping[str, Data] | None) -> Rows:
    for name, column in (side or {}).items():
        if name in (MASK, WEIGHTS):
            raise ValueError(f"A side column cannot be named {name!r}. Use {name}=, or another name.")
        rows = rows.attach(name, column)
    return rows


def _refuse(options: Mapping[str, object], what: str) -> None:
    for name, value in options.items():
        if value is not None:
            raise ValueError(f"{name}= does not apply to {what}. Leave it out.")


def _choose(group: Group, names: Sequence[str] | None, other_uses: Sequence[str]) -> dict[str, Variable]:
    if names is None and group.is_dataset:
        names = [name for name in group.list_names() if name not in other_uses]
    if not names:
        raise ValueError(f"{group.title} is a group, not an array. Choose with variables= among: {group.listing()}.")
    if len(set(names)) < len(names):
        raise ValueError(f"variables has a name twice: {names}. Give each once.")
    return {name: _numeric(group.variable(name)) for name in names}


def _numeric(variable: Variable) -> Variable:
    """An array of Python numbers as float64."""
    source = variable.source
    if not (isinstance(source, MemorySource) and source.dtype.kind == "O"):
        return variable
    try:
        return replace(variable, source=MemorySource(source.array.astype(np.float64)))
    except ValueError as error:
        raise ValueError(f"The data is not numeric ({error}). Encode or drop what is not.") from error


def _open_beside(locator: Locator, group: Group | None, source: Data) -> Variable:
    """A side column."""
    if group and isinstance(source, str) and "://" not in source:
        if found_by_name := group.get(source):
            return found_by_name
        if not Path(source).exists():
            raise ValueError(f"{source!r} is neither a path nor an array of the data, which has: {group.listing()}.")
    return locator.variable(source)
