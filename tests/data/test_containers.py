"""The same labelled data gives the same fit and the same labels, however it is stored."""

import dask.dataframe as dd
import h5py
import netCDF4
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import daskem

DEPTHS, N = np.array([0, 10, 250]), 600
RNG = np.random.default_rng(0)
PACKED = (np.array([[40, 90, 160], [170, 80, 20]])[RNG.integers(2, size=N)] + RNG.normal(0, 9, (N, 3))).round()
PACKED[RNG.random((N, 3)) < 0.1] = PACKED[:7] = np.nan
VALUES = PACKED / 4 + 10  # exact in single precision too
PACKING = {"scale_factor": 0.25, "add_offset": 10.0}
CONVENTIONS = {
    "_FillValue": ("i2", -999, PACKING | {"_FillValue": np.int16(-999)}),
    "missing_value": ("f4", 1e20, {"missing_value": 1e20}),
    "nodata": ("f4", -9999.9, {"nodata": -9999.9}),
    "valid_range": ("i2", 30_000, PACKING | {"valid_range": np.int16([-500, 500])}),
    "valid_range, unpacked": ("i2", 30_000, PACKING | {"valid_range": np.float32([-100, 100])}),
    "valid_min": ("f8", -999, {"valid_min": -100.0}),
    "valid_max": ("f8", 999, {"valid_max": 100.0}),
    "default fill value": ("f4", 9.969209968386869e36, {}),
}


def raw(convention, order):
    dtype, mark, attrs = CONVENTIONS[convention]
    values = np.where(np.isnan(VALUES), mark, PACKED if "scale_factor" in attrs else VALUES).astype(dtype)
    return xr.DataArray(values, {"depth": DEPTHS}, ("cast", "depth"), "t", attrs)[:, order]


def as_netcdf(array, path):
    with netCDF4.Dataset(path := path / "t.nc", "w") as file:
        for dim, size in array.sizes.items():
            file.createDimension(dim, size)
        file.createVariable("depth", "f4", ("depth",))[:] = array.depth.values
        attrs = dict(array.attrs)
        variable = file.createVariable("t", array.dtype, array.dims, fill_value=attrs.pop("_FillValue", None))
        variable.set_auto_maskandscale(False)
        variable.setncatts(attrs)
        variable[:] = array.values
    return path


def as_hdf5(array, path):
    with h5py.File(path / "t.h5", "w") as file:
        file.create_dataset("t", data=array.values, chunks=(100, 1)).attrs.update(array.attrs)
        file.create_dataset("depth", data=array.depth.values).make_scale()
        file["t"].dims[0].label = "cast"
        file["t"].dims[1].attach_scale(file["depth"])
    return path / "t.h5/t"


def as_zarr(array, path, zarr_format):
    group = zarr.create_group(path / "t.zarr", zarr_format=zarr_format)
    for each in array, array.depth:
        attrs = {key: np.asarray(value).tolist() for key, value in each.attrs.items()}
        options = {"dimension_names": each.dims} if zarr_format == 3 else {"fill_value": None}
        attrs |= {"_ARRAY_DIMENSIONS": list(each.dims)} if zarr_format == 2 else {}
        group.create_array(each.name, data=each.values, attributes=attrs, **options)
    return path / "t.zarr"


ARRAYS = {
    "DataArray": lambda array, path: array,
    "transposed": lambda array, path: array.T,
    "lazy": lambda array, path: array.chunk(cast=100),
    "Dataset": lambda array, path: array.to_dataset(),
    "netCDF": as_netcdf,
    "netCDF variable": lambda array, path: as_netcdf(array, path) / "t",
    "netCDF, decoded": lambda array, path: xr.load_dataset(as_netcdf(array, path)),
    "netCDF, not decoded": lambda array, path: xr.open_dataset(as_netcdf(array, path), decode_cf=False),
    "HDF5": as_hdf5,
    "zarr 2": lambda array, path: as_zarr(array, path, 2),
    "zarr 3": lambda array, path: as_zarr(array, path, 3),
    "zarr array": lambda array, path: as_zarr(array, path, 3) / "t",
}
TABLES = {
    "pandas": lambda frame, path: frame,
    "real labels": lambda frame, path: frame.rename(columns=float),
    "Dask": lambda frame, path: dd.from_pandas(frame, npartitions=3),
    "Arrow": lambda frame, path: pa.table(frame.rename(columns=str)),
    "polars": lambda frame, path: pl.from_pandas(frame.rename(columns=str)),
    "Parquet": lambda frame, path: frame.rename(columns=str).to_parquet(path / "t.parquet") or path / "t.parquet",
    "CSV": lambda frame, path: frame.to_csv(path / "t.csv", index=False) or daskem.open(path / "t.csv", header=True),
    "rows": lambda frame, path: [row if n % 2 else row[::-1] for n, row in frame.iterrows()],
}
START = pd.DataFrame([[20, 30, 50], [50, 30, 15]], columns=DEPTHS)


def fitted(data):
    start = {"weights_init": [0.5, 0.5], "means_init": START, "precisions_init": [np.eye(3) / 50] * 2}
    return daskem.GaussianMixture(2, algorithm="em", reg_covar=0, **start).fit(data)


@pytest.fixture(scope="module")
def reference():
    return fitted(daskem.open(xr.DataArray(VALUES, {"depth": DEPTHS}, ("cast", "depth")))), fitted(VALUES)


def check(reference, source, to_fit):
    labelled, plain = reference
    model = fitted(to_fit)
    order = np.argsort([float(name.rstrip("]").rpartition("=")[2]) for name in model.feature_names_in_])
    assert_allclose(model.means_[:, order], plain.means_, rtol=1e-9)
    assert model.n_masked_ == plain.n_masked_ >= 7
    for each in model, labelled:
        assert_array_equal(np.asarray(each.predict(source)), plain.predict(VALUES))


@pytest.mark.parametrize("convention", CONVENTIONS)
@pytest.mark.parametrize("container", ARRAYS)
def test_arrays(reference, container, convention, tmp_path):
    order = np.random.default_rng(list((container + convention).encode())).permutation(3)
    source = ARRAYS[container](raw(convention, order), tmp_path)
    check(reference, source, daskem.open(source, feature_dims="depth"))


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0], [1, 2, 0]], ids=str)
@pytest.mark.parametrize("container", TABLES)
def test_tables(reference, container, order, tmp_path):
    source = TABLES[container](pd.DataFrame(VALUES, columns=DEPTHS).iloc[:, order], tmp_path)
    check(reference, source, source)
