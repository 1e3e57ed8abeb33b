"""A pass through each reader beside its library's bare read, and its memory at ten times the rows."""

import tempfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow.csv
import pyarrow.parquet
import xarray as xr

import daskem
from benchmarks.datasets import clusters
from benchmarks.harness import best_time, isolated, peak_megabytes, print_table, times
from benchmarks.storage import pass_time

N_FEATURES = N_COMPONENTS = 8
N_ROWS = 1_200_000


def _frame(X):
    return pd.DataFrame(X, columns=[f"x{j}" for j in range(N_FEATURES)])


def _write_hdf5(path, X):
    with h5py.File(path, "w") as file:
        file.create_dataset("rows", data=X, chunks=(2**15, N_FEATURES))


def _read_hdf5(path):
    with h5py.File(path) as file:
        return file["rows"][:]


def _write_packed(path, X):
    cube = xr.DataArray(X.reshape(-1, 100, 200, N_FEATURES), dims=("time", "y", "x", "band"))
    encoding = {"dtype": "int16", "scale_factor": 1e-3, "_FillValue": -32768, "chunks": (10, 100, 200)}
    dataset = cube.to_dataset("band").rename({j: f"x{j}" for j in range(N_FEATURES)})
    dataset.to_zarr(path, encoding=dict.fromkeys(dataset, encoding), consolidated=False)


FORMATS = {
    "rows.npy": (np.save, np.load),
    "rows.h5": (_write_hdf5, _read_hdf5),
    "packed.zarr": (_write_packed, lambda path: xr.open_zarr(path, consolidated=False).load()),
    "rows.parquet": (lambda path, X: _frame(X).to_parquet(path, row_group_size=2**17), pyarrow.parquet.read_table),
    "rows.csv": (lambda path, X: pyarrow.csv.write_csv(pyarrow.table(_frame(X.round(5))), path), pyarrow.csv.read_csv),
}


def _rows(n_rows):
    return clusters(n_rows, N_FEATURES, N_COMPONENTS)[0]


def _write(path, n_rows):
    FORMATS[path.name][0](path, _rows(n_rows))


def _pass(data):
    data = daskem.open(data, cache=False)
    return pass_time(data, N_COMPONENTS, N_FEATURES, 3), peak_megabytes()


def _limits(path, n_rows):
    return best_time(lambda: FORMATS[path.name][1](path)), _pass(_rows(n_rows))[0]


def _row(name):
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        peaks = []
        for folder, n_rows in (small, N_ROWS), (large, 10 * N_ROWS):
            isolated(_write, path := Path(folder, name), n_rows)
            seconds, peak = isolated(_pass, path / "rows" if name.endswith("h5") else path)
            peaks.append(peak)
        read, kernel = isolated(_limits, path, n_rows)
    return name, *(t / n_rows * 1e9 for t in (read, kernel, seconds)), times(seconds / (read + kernel)), *peaks


def main():
    header = ["file", "bare read", "kernel", "pass", "to their sum", "MB at 1.2M rows", "MB at 12M rows"]
    print_table("A pass through each reader, D=8, K=8, in ns a row", header, map(_row, FORMATS))
