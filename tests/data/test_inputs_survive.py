"""No output touches an input, whichever library opened that."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import daskem

X = np.random.default_rng(0).normal(size=(100, 2))
FRAME = pd.DataFrame(X, columns=["a", "label"])


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t").mkdir()
    FRAME.to_parquet("t/1.parquet")
    FRAME.to_csv("t.csv", index=False)
    zarr.create_array("x.zarr", data=X)
    xr.Dataset.from_dataframe(FRAME).to_zarr("d.zarr", consolidated=False)
    daskem.convert(X, "copy.zarr")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    yield
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize(
    ("source", "path"),
    [
        (lambda: dd.read_parquet("t"), "t/1.parquet"),
        (lambda: dd.read_parquet("t").abs(), "t/labels.parquet"),
        (lambda: dd.read_csv("t.csv"), "t.csv"),
        (lambda: da.from_zarr("x.zarr", inline_array=True) + 1, "x.zarr"),
        (lambda: da.from_zarr("x.zarr", inline_array=True), "x.zarr/labels.zarr"),
        (lambda: 2 * xr.open_zarr("d.zarr", consolidated=False), "d.zarr/labels"),
        (lambda: pd.read_csv("t.csv"), "t.csv"),
        (lambda: pd.read_parquet("t").to_numpy(), "t/1.parquet"),
        (lambda: zarr.open_array("copy.zarr")[:], "copy.zarr"),
        (lambda: "t", "t/labels.zarr"),
        (lambda: "t/*.parquet", "t/labels.parquet"),
        (lambda: daskem.open("t.csv", weights=abs(da.from_zarr("x.zarr")[:, 0])), "x.zarr"),
    ],
)
def test_results_are_refused(source, path):
    with pytest.raises(ValueError, match="input"):
        daskem.GaussianMixture().fit(X).write(source(), path, overwrite=True)


@pytest.mark.parametrize("path", ["out.zarr", "out.parquet", "out.csv"])
@pytest.mark.parametrize("labels_only", [False, True])
def test_earlier_results_are_replaced(path, labels_only):
    model = daskem.GaussianMixture().fit(X)
    for n_rows in 100, 10:
        model.write(X[:n_rows], path, labels_only=labels_only, overwrite=True)
    assert np.asarray(daskem.as_array(path)).shape[0] == 10
