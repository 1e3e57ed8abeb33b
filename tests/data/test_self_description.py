"""What a file says of itself counts, and what it does not hold is not invented."""

import anndata
import dask.array as da
import h5py
import netCDF4
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import daskem

nan = np.nan


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(source, **options):
    return np.asarray(daskem.as_array(daskem.open(source, **options)))


def test_bands_are_the_features():
    bands = xr.DataArray(np.arange(24).reshape(2, 3, 4), dims=("band", "y", "x"))
    assert read(bands).shape == read(bands.to_dataset(name="v")).shape == (3, 4, 2)
    assert read(bands, feature_dims="x").shape == (2, 3, 4)


def test_netcdf_integers_dates_and_odd_time_axes():
    with netCDF4.Dataset("t.nc", "w") as file:
        file.createDimension("time", 3)
        for name, units in ("time", "months since 1990-01-01"), ("when", "days since 1990-01-01"), ("age", "days"):
            variable = file.createVariable(name, "i2", ("time",))
            variable.units, variable[:] = units, [1, 2, 3]
        file.createVariable("n", "i2", ("time",))[:2] = [4, 5]
        unsigned = file.createVariable("u", "i1", ("time",), fill_value=-1)
        unsigned[:], unsigned._Unsigned = [1, -56, -1], "true"
    assert_array_equal(read("t.nc", variables=["n", "age", "u"]), [[4, 1, 1], [5, 2, 200], [nan, 3, nan]])
    with pytest.raises(ValueError, match="'when' holds dates"):
        read("t.nc")


@pytest.mark.parametrize("options", [{}, {"zarr_format": 2}, {"shards": (4,)}])
def test_byte_order(options):
    array = zarr.create_array("a.zarr", data=np.arange(1, 9).astype(">i4"), chunks=(2,), **options)
    for source in array, "a.zarr":
        assert_array_equal(read(source)[:, 0], np.arange(1, 9))


def test_gaps_in_hdf5():
    with h5py.File("piece.h5", "w") as file:
        file["t"] = [1.0, 2]
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("half", (4,), "f4", chunks=(2,))[:2] = 1
        file.create_dataset("never", (4,), "f4")
        file.create_dataset("declared", (4,), "f4", chunks=(2,), fillvalue=-9)[:2] = 1
        file["declared"].attrs["_FillValue"] = -9
        for name, second in ("whole", "piece.h5"), ("lost", "gone.h5"):
            layout = h5py.VirtualLayout((4,), "f8")
            layout[:2], layout[2:] = (h5py.VirtualSource(each, "t", (2,)) for each in ("piece.h5", second))
            file.create_virtual_dataset(name, layout)
    for name, cause in {"half": "1 of its 2 chunks", "never": "all its chunks", "lost": "gone.h5"}.items():
        with pytest.raises(ValueError, match=cause):
            read(f"a.h5/{name}")
    assert_array_equal(read("a.h5/half", absent_chunks="fill")[:, 0], [1, 1, 0, 0])
    assert_array_equal(read("a.h5/half", nodata=0), read("a.h5/declared"))
    assert_array_equal(read("a.h5/whole")[:, 0], [1, 2, 1, 2])


def test_absent_chunks_whose_meaning_is_known():
    zarr.create_array("a.zarr", data=np.uint16([0, 0, 3, 4]), chunks=(2,), attributes={"nodata": 0})
    zarr.create_array("m.zarr", data=np.array([0, 0, 1, 0], bool), chunks=(2,))
    for mask in "m.zarr", da.from_zarr("m.zarr"):
        assert_array_equal(read("a.zarr", mask=mask)[:, 0], [nan, nan, 3, nan])
    with pytest.raises(ValueError, match="lacks 1 of its 2 chunks"):
        read("m.zarr")  # as data, the chunk may have been lost


def test_columns_keep_their_own_precision(tmp_path):
    frame = pd.DataFrame({"a": np.float32([1, -9999.9]), "b": [1, 2]})
    (tmp_path / "t").mkdir()
    frame.to_parquet("t/1.parquet")
    for source in frame, pa.table(frame), "t":
        assert_array_equal(read(source, nodata=-9999.9), [[1, 1], [nan, 2]])
    pd.DataFrame({"a": [2**24 + 1], "b": 0}).to_parquet("t/2.parquet")
    assert_array_equal(read("t", variables="a", nodata=-9999.9)[:, 0], [1, nan, 2**24 + 1])


def write(folder, *names):
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame({"a": [number]}).to_parquet(folder / name)


def test_folders_and_globs_hold_the_same_files(tmp_path):
    write(tmp_path, "t/a/1.parquet", "elsewhere/2.parquet", "t/_temporary/3.parquet", "t/a/_4.parquet", "t/.5.parquet")
    for name, target in ("t/b", "elsewhere"), ("t/latest", "t/a"):
        (tmp_path / name).symlink_to(tmp_path / target)
    assert read("t").ravel().tolist() == read("t/**/*.parquet").ravel().tolist() == [0, 1]
    assert read("t/_temporary/*").ravel().tolist() == read("t/_t*/*").ravel().tolist() == [2]
    (tmp_path / "t/a/up").symlink_to(tmp_path / "t")
    assert read("t").size == 2
    (tmp_path / "t/c").symlink_to(tmp_path / "unmounted")
    with pytest.raises(FileNotFoundError, match="leads nowhere"):
        read("t")


@pytest.mark.parametrize(("kind", "log"), [("Delta", "_delta_log/0.json"), ("Iceberg", "metadata/v1.metadata.json")])
def test_tables_with_a_log_are_refused(kind, log, tmp_path):
    write(tmp_path, "t/data/year=1/1.parquet", f"t/{log}")
    for source in "t", "t/data", "t/**/*.parquet", "t/data/year=1":
        with pytest.raises(ValueError, match=kind):
            read(source)


def test_what_cannot_be_read_is_named():
    with pytest.raises(ValueError, match=r"variables= among: .*obsm/X_pca"):
        read(anndata.AnnData(np.ones((2, 3)), obsm={"X_pca": np.ones((2, 2))}))
    with pytest.raises(ValueError, match="Sparse"):
        read(da.ones((4, 2)).map_blocks(scipy.sparse.csr_matrix))
