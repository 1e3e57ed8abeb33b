"""Arrays in memory, in Dask and in files give the rows and the results that NumPy gives."""

import pickle
import subprocess
import sys
from math import prod

import dask
import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from daskem import data
from daskem.data import planning
from tests.data.reading import OUTPUTS, cube, read_all, summarize


def stored(path, values, **options):
    return zarr.create_array(path, data=values, **{"chunks": (5, 4, 2), **options})


def in_zip(folder, values):
    with zarr.storage.ZipStore(folder / "a.zip", mode="w") as store:
        stored(store, values, name="inner/x")
    return folder / "a.zip/inner/x"


def in_hdf5(folder, values, **options):
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("obsm/x", data=values, **options)
    return folder / "a.h5/obsm/x"


def in_npy(folder, values):
    np.save(folder / "a.npy", values)
    return folder / "a.npy"


CONTAINERS = {
    "numpy": lambda folder, x: x,
    "fortran": lambda folder, x: np.asfortranarray(x),
    "list": lambda folder, x: x.tolist(),
    "objects": lambda folder, x: x.astype(object),
    "memmap": lambda folder, x: np.load(in_npy(folder, x), mmap_mode="r"),
    "npy": in_npy,
    "hdf5": in_hdf5,
    "hdf5 chunked": lambda folder, x: in_hdf5(folder, x, chunks=(5, 4, 2), compression="gzip"),
    "h5py dataset": lambda folder, x: h5py.File(in_hdf5(folder, x).parents[1])["obsm/x"],
    "zarr array": lambda folder, x: stored(folder / "a", x),
    "zarr path": lambda folder, x: str(stored(folder / "a", x).store.root),
    "zarr store": lambda folder, x: stored(folder / "a", x).store,
    "zarr in memory": lambda folder, x: stored({}, x),
    "zarr 2": lambda folder, x: stored(folder / "a", x.astype(">f8"), zarr_format=2, order="F"),
    "small shards": lambda folder, x: stored(folder / "a", x, chunks=(1, 2, 3), shards=(2, 4, 3)),
    "large shards": lambda folder, x: stored(folder / "a", x, shards=(20, 8, 4)),
    "zip": in_zip,
    "dask": lambda folder, x: da.from_array(x, chunks=(2, 3, 2)),
    "dask with empty blocks": lambda folder, x: da.from_array(x, chunks=((0, 20, 0, 3, 0), 10, 3)),
    "dask from zarr": lambda folder, x: da.from_zarr(stored(folder / "a", x)),
    "dask with shared tasks": lambda folder, x: (a := da.from_array(x, chunks=5)) + 0 * a.mean(),
    "xarray": lambda folder, x: xr.DataArray(x),
    "xarray on dask": lambda folder, x: xr.DataArray(x).chunk(5),
}


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    for name in ("PART_BYTES", "IN_MEMORY_PART_BYTES"):
        monkeypatch.setattr(planning, name, 1000)


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_rows_and_results(container, tmp_path):
    values = cube()
    weights = np.arange(10.0)
    rows = data.open(CONTAINERS[container](tmp_path, values), weights=weights)
    assert (rows.shape, rows.n_features) == ((23, 10), 3)
    assert len(rows.parts) > 1
    assert data.open(rows) is rows
    chunk = read_all(rows)
    assert_array_equal(chunk.values, values)
    assert_array_equal(chunk.weights, np.broadcast_to(weights, (23, 10)))
    results = rows.map(summarize, OUTPUTS)
    assert dask.is_dask_collection(results["total"]) != rows.in_memory
    assert_allclose(results["total"], values.sum(axis=-1))
    assert_array_equal(results["ends"], values[..., [0, -1]])


def test_numpy_input_is_not_copied_and_imports_nothing_heavy():
    values = cube()
    assert np.shares_memory(data.open(values).whole().values, values)
    code = (
        "import sys, numpy, daskem.data as d; d.open(numpy.ones((3, 2))).parts[0].read();"
        "print({'dask', 'zarr', 'pandas', 'xarray'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_feature_axes():
    values = cube()
    assert data.open(values[:, 0, 0]).whole().values.shape == (23, 1)
    assert_array_equal(read_all(data.open(values, feature_dims=0)).values, np.moveaxis(values, 0, -1))
    assert_array_equal(read_all(data.open(values, feature_dims=[1, -1])).values, values.reshape(23, 30))
    assert data.open(values, feature_dims=[]).shape == values.shape


@pytest.mark.parametrize("wrap", [np.asanyarray, lambda x: da.from_array(x, chunks=1, asarray=False)])
def test_missing_integers_stay_integers_while_whole_rows_are_missing(wrap):
    values = np.array([[1, 2], [0, 0], [3, 0]], np.uint16)
    for source, nodata in [(values, 0), (np.ma.masked_equal(values, 0), None)]:
        chunk = read_all(data.open(wrap(source[:2]), nodata=nodata))
        assert (chunk.values.dtype, chunk.mask.tolist()) == (np.uint16, [True, False])
        chunk = read_all(data.open(wrap(source), nodata=nodata))
        assert_array_equal(chunk.values, [[1, 2], [np.nan, np.nan], [3, np.nan]])


def test_nodata_matches_float32_and_leaves_the_input_alone():
    values = np.array([[-9999.9, 1]], np.float32)
    chunk = data.open(values, nodata=np.float64(-9999.9)).whole()
    assert_array_equal(chunk.stored, np.array([[np.nan, 1]], np.float32), strict=True)
    assert values[0, 0] == np.float32(-9999.9)


def test_weights_multiply_and_may_be_nan_on_unused_rows():
    rows = data.open(np.ones((3, 2)), mask=[1, 0, 1], weights=[2, np.nan, 3])
    chunk = rows.attach("weights", 2).attach("groups", ["a", "b", "a"]).whole()
    assert (chunk.weights.tolist(), chunk.side["groups"].tolist()) == ([4, 0, 6], ["a", "b", "a"])


@pytest.mark.parametrize("weights_are_lazy", [True, False])
def test_filtered_dask_arrays(weights_are_lazy):
    values = np.arange(60.0).reshape(20, 3)
    array = da.from_array(values, chunks=(4, 2))
    kept, expected = array[array[:, 0] > 20], values[values[:, 0] > 20]
    rows = data.open(kept, weights=kept[:, 1] if weights_are_lazy else expected[:, 1])
    assert rows.shape == (None if weights_are_lazy else (13,))
    assert_array_equal(read_all(rows).weights, expected[:, 1])
    assert_array_equal(rows.map(summarize, OUTPUTS)["ends"].compute(), expected[:, [0, -1]])
    assert np.isnan(kept.shape[0])


def test_dask_blocks_are_made_inside_the_read():
    rows = data.open(da.random.default_rng(0).normal(size=(1000, 4), chunks=(10, 2)) * 2)
    assert len(rows.parts) < 100
    assert not rows.graph
    assert not any(part.dependencies for part in rows.parts)
    read = pickle.loads(pickle.dumps(rows.parts[0].read))
    assert_array_equal(read().values, read().values)


@pytest.mark.parametrize("lazy", [True, False])
def test_outputs_share_one_read_and_know_their_part(lazy):
    calls = []

    def number_rows(block, number, region):
        calls.append(number)
        return {"a": np.full(len(block), number), "b": np.zeros(len(block))}

    rows = data.open(da.from_array(cube(), chunks=5) if lazy else cube())
    outputs = {"a": data.Output(int), "b": data.Output(float)}
    numbers, _ = da.compute(*rows.map(number_rows, outputs).values())
    assert sorted(calls) == list(range(len(rows.parts)))
    assert all((numbers[part.region] == number).all() for number, part in enumerate(rows.parts))
    if lazy:
        assert rows.map(number_rows, outputs)["a"].name != rows.map(number_rows, outputs)["a"].name


@pytest.mark.parametrize("seed", range(20))
def test_parts_cover_the_rows_in_whole_chunks(seed):
    rng = np.random.default_rng(seed)
    shape, units = rng.integers(1, 40, 3).tolist(), tuple(rng.integers(1, 9, 3).tolist())
    n_rows = int(rng.integers(1, 3000))
    grid = planning.plan_grid(shape, units, n_rows)
    assert [sum(lengths) for lengths in grid] == shape
    assert all(n % unit == 0 for lengths, unit in zip(grid, units, strict=True) for n in lengths[:-1])
    assert prod(map(max, grid)) <= max(n_rows, prod(units))


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (scipy.sparse.eye_array(3), {}, "Sparse"),
        (np.ones((3, 2), complex), {}, "Complex data not supported"),
        (np.ones((12, 0)), {}, r"0 feature\(s\) \(shape=\(12, 0\)\) while a minimum of 1 is required."),
        (np.ones((0, 3)), {}, "0 sample"),
        ([["a", "b"]], {}, "not numeric"),
        (np.array([["a", 1]], object), {}, "not numeric"),
        ([[1, 2], [3]], {}, "rectangular"),
        (3.0, {}, "no axis left"),
        (np.ones((3, 2)), {"weights": np.ones(6)}, "cannot be broadcast"),
        (np.ones((3, 2)), {"weights": np.ones((3, 2))}, "cannot be broadcast"),
        (np.ones((3, 2)), {"weights": [1, -1, 1]}, "not negative"),
        (np.ones((3, 2)), {"weights": [1, np.nan, 1]}, "finite"),
        (np.ones((3, 2)), {"feature_dims": "band"}, "axes are"),
        (np.ones((3, 2)), {"variables": "a"}, "variables= does not apply"),
        (np.ones((3, 2)), {"delimiter": ";"}, "delimiter= does not apply"),
        (np.ones((3, 2)), {"absent_chunks": "skip"}, "absent_chunks must be"),
    ],
)
def test_bad_input(source, options, message):
    with pytest.raises(ValueError, match=message):
        data.open(source, **options).whole()


def test_files_that_change_or_vanish(tmp_path):
    path = in_npy(tmp_path, cube())
    part = data.open(path).parts[0]
    np.save(path, cube()[:5])
    with pytest.raises(ValueError, match="resized or rewritten"):
        part.read()
    path.unlink()
    with pytest.raises(FileNotFoundError, match="deleted"):
        part.read()


def test_hdf5_lists_its_arrays_and_names_its_extra(tmp_path, monkeypatch):
    path = in_hdf5(tmp_path, cube()).parents[1]
    with pytest.raises(ValueError, match="among: obsm/x"):
        data.open(path)
    assert data.open(path, variables="obsm/x").shape == (23, 10)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ModuleNotFoundError, match=r"daskem\[hdf5\]"):
        data.open(path)
