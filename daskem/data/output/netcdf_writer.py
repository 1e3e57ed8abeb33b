"""Results as one netCDF file, written block by block from the client."""

from collections.abc import Mapping
from math import isnan
from pathlib import Path

import netCDF4
import numpy as np
import xarray

from daskem.data.output.batches import placed_blocks
from daskem.data.output.destination import MARK
from daskem.data.output.results import dims_of_results
from daskem.data.rows import Output, RowResult, Rows
from daskem.records import Tree


def write_netcdf(rows: Rows, results: Mapping[str, RowResult], outputs: Mapping[str, Output], path: Path) -> None:
    first_name, first = next(iter(outputs.items()))
    n_axes = results[first_name].ndim - bool(first.axis)
    dims = dims_of_results(rows, n_axes)
    coords = {name: each for result in results.values() for name, each in getattr(result, "coords", {}).items()}
    axes = {output.axis: list(output.labels) for output in outputs.values() if output.axis}
    frame = xarray.Dataset(coords=axes | coords, attrs={MARK: "results"})
    frame = frame.reset_index([dim for dim in frame.dims if dim in frame.indexes and frame.indexes[dim].nlevels > 1])
    frame.drop_encoding().compute().to_netcdf(path, engine="netcdf4")
    attrs = {str(key): value for key, value in rows.attrs.items() if not isinstance(value, dict)}
    if others := " ".join(str(name) for name in frame.coords if name not in frame.dims):
        attrs["coordinates"] = others
    with netCDF4.Dataset(path, "a") as file:
        for dim, size in zip(dims, results[first_name].shape, strict=False):
            if dim not in file.dimensions:
                file.createDimension(dim, None if isnan(size) else size)
        for name, output in outputs.items():
            dtype, own = np.dtype(output.dtype), [*dims, *filter(None, [output.axis])]
            options: Tree = {} if dtype.kind in "OU" else {"compression": "zlib", "complevel": 1, "fletcher32": True}
            stored: Tree = str if dtype.kind in "OU" else "i1" if dtype.kind == "b" else dtype
            fill = -1 if name == "label" else np.nan if dtype.kind == "f" else None
            file.createVariable(
                name,
                stored,
                own,
                fill_value=fill,
                **options,
            ).setncatts(attrs)
        for box, block in placed_blocks(results, n_axes):
            for name, values in block.items():
                file[name][box] = values
