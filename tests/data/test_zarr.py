"""zarr stores: how they are planned, and that no read ever invents values."""

import asyncio
import pickle
import shutil
import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

from daskem import data
from tests.data.reading import OUTPUTS, cube, read_all, summarize

LAYOUTS = {"format 3": {}, "format 2": {"zarr_format": 2}, "sharded": {"shards": (10, 10, 3)}}


@pytest.fixture(params=LAYOUTS)
def array(request, tmp_path):
    return zarr.create_array(tmp_path / "a.zarr", data=cube(), chunks=(5, 5, 3), **LAYOUTS[request.param])


def last_chunk(array):
    """A chunk that is read in part: for a shard, zarr takes another route than for a whole one."""
    return array.store.root / array.metadata.encode_chunk_key((2 if array.shards else 4, 0, 0))


def test_absent_chunks_are_refused_until_explained(array):
    last_chunk(array).unlink()
    with pytest.raises(ValueError, match=r'lacks 1 of its \d+ chunks.*nodata=0.0.*absent_chunks="fill"'):
        data.open(array)
    assert_array_equal(read_all(data.open(array, absent_chunks="fill")).values, array[:])
    assert_array_equal(np.isnan(read_all(data.open(array, nodata=0)).values), array[:] == 0)


def test_a_chunk_that_goes_absent_is_never_filled(array):
    rows = data.open(array, absent_chunks="fill")
    last_chunk(array).unlink()
    with pytest.raises(FileNotFoundError, match="has gone"):
        read_all(rows)


def through_dask(array):
    return da.from_zarr(array)[1:] * 2


def through_xarray(array):
    return xr.open_zarr(array.store.root.parent, consolidated=False)["a"][1:] * 2


@pytest.mark.parametrize("wrap", [through_dask, through_xarray])
@pytest.mark.parametrize("shards", [None, (10, 10, 3)])
def test_lazy_arrays_of_a_store_are_checked_too(wrap, shards, tmp_path):
    zarr.create_group(tmp_path)
    array = zarr.create_array(tmp_path / "a", data=cube(), chunks=(5, 5, 3), shards=shards, dimension_names=list("yxb"))
    lazy = wrap(array)
    rows = data.open(lazy)
    assert rows.paths == (str(tmp_path / "a" if wrap is through_dask else tmp_path),)
    assert_array_equal(rows.map(summarize, OUTPUTS)["ends"], 2 * cube()[1:, :, [0, -1]])
    last_chunk(array).unlink()
    with pytest.raises(FileNotFoundError, match="has gone"):
        rows.map(summarize, OUTPUTS)["ends"].compute()
    with pytest.raises(ValueError, match="lacks 1 of its"):
        data.open(lazy)
    filled = data.open(lazy, absent_chunks="fill").map(summarize, OUTPUTS)["ends"]
    assert_array_equal(filled, 2 * array[1:][..., [0, -1]])
    assert_array_equal(lazy, 2 * array[1:])  # the user's own array reads as it did


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32", "bool"])
@pytest.mark.parametrize("in_memory", [False, True])
def test_absent_chunks_within_a_shard(dtype, in_memory, tmp_path):
    values = np.full((23, 4), 101).astype(dtype)  # the very value by which such chunks are found
    array = zarr.create_array({} if in_memory else tmp_path, data=values, chunks=(5, 2), shards=(20, 4))
    assert_array_equal(read_all(data.open(array)).values, values)
    array[15:20, 2:] = 0
    with pytest.raises(ValueError, match=r'lacks chunks within its shards.*nodata=.*absent_chunks="fill"'):
        read_all(data.open(array))
    assert_array_equal(read_all(data.open(array, absent_chunks="fill")).values, array[:])


def test_a_deleted_store(array):
    rows = data.open(array)
    shutil.rmtree(array.store.root)
    with pytest.raises(FileNotFoundError, match=r"deleted.*cannot see"):
        read_all(rows)


@pytest.mark.parametrize("length", [7, 40])
def test_a_resized_store(array, length):
    rows = data.open(array)
    array.attrs["note"] = "harmless"
    assert_array_equal(read_all(rows).values, cube())
    array.resize((length, 10, 3))
    with pytest.raises(ValueError, match="resized"):
        read_all(rows)


def test_a_corrupt_chunk(array):
    last_chunk(array).write_bytes(last_chunk(array).read_bytes()[:-9])
    with pytest.raises(ValueError, match="corrupt chunk"):
        read_all(data.open(array))


def test_transfer_errors_pass_unchanged_and_the_read_can_be_repeated(array):
    class Flaky(zarr.storage.LocalStore):
        failing = False

        async def get(self, key, prototype=None, byte_range=None):
            if self.failing and key[-1].isdigit():
                raise ConnectionResetError("try again")
            return await super().get(key, prototype, byte_range)

    rows = data.open(Flaky(array.store.root, read_only=True))
    Flaky.failing = True
    with pytest.raises(ConnectionResetError, match="try again"):
        read_all(rows)
    Flaky.failing = False
    assert_array_equal(read_all(rows).values, cube())


def test_reading_inside_an_event_loop(array):
    async def read():
        return data.open(array).parts[0].read()

    assert_array_equal(asyncio.run(read()).values, cube().reshape(-1, 3))


@pytest.mark.parametrize(
    ("n_rows", "chunk", "shard", "mebibytes"),
    [
        (2**24, 2**9, None, 16),
        (2**24, 2**21, None, 256),
        (2**24, 2**9, 2**22, 16),
        (2**19, 2**9, None, 4),
        (2**15, 2**9, None, 1),
    ],
)
def test_part_sizes(n_rows, chunk, shard, mebibytes, tmp_path):
    shards = shard and (shard, 8)
    zarr.create_array(tmp_path, shape=(n_rows, 16), chunks=(chunk, 8), shards=shards, dtype="f8", fill_value=np.nan)
    rows = data.open(tmp_path)
    assert data.describe(rows)["bytes_per_task"] == mebibytes * 2**20
    assert len(pickle.dumps(rows.parts[0].read)) < 20_000


def test_a_worker_elsewhere_reads_without_heavy_imports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    zarr.create_array("a.zarr", data=cube(), dimension_names=["y", "x", "band"])
    monkeypatch.setitem(sys.modules, "xarray", None)
    read = pickle.dumps(data.open("a.zarr").parts[0].read)
    code = (
        "import pickle, sys; chunk = pickle.load(sys.stdin.buffer)();"
        "print(chunk.values.shape, {'xarray', 'pandas', 'sklearn'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], input=read, cwd=tmp_path.parent)
    assert printed.strip() == b"(230, 3) set()"


def test_groups_and_mistyped_paths(tmp_path):
    group = zarr.create_group(tmp_path / "g.zarr")
    values = cube()[:, 0]
    group.create_array("obsm/pca", data=values)
    group.create_array("size", data=np.arange(1.0, 24))
    with pytest.raises(ValueError, match="among: obsm/pca, size"):
        data.open(tmp_path / "g.zarr")
    with pytest.raises(ValueError, match="has no array 'pca'"):
        data.open(group, variables="pca")
    chunk = read_all(data.open(group, variables="obsm/pca", weights="size"))
    assert_array_equal(chunk.values, values)
    assert_array_equal(chunk.weights, np.arange(1, 24))
    rows = data.open(group, variables=["size", "obsm/pca"], feature_dims=-1)
    assert rows.feature_names == ("size", "obsm/pca[0]", "obsm/pca[1]", "obsm/pca[2]")
    for path in (tmp_path / "typo.zarr", tmp_path):
        with pytest.raises(FileNotFoundError, match="Check the path"):
            data.open(path)
    assert [path.name for path in tmp_path.iterdir()] == ["g.zarr"]


def test_a_zip_opened_for_writing_is_not_truncated(tmp_path):
    with zarr.storage.ZipStore(tmp_path / "a.zip", mode="w") as store:
        array = zarr.create_array(store, data=cube())
    read = pickle.loads(pickle.dumps(data.open(array).parts[0].read))
    assert_array_equal(read().values, cube().reshape(-1, 3))


def test_a_channel_first_image_with_nodata(tmp_path):
    image = np.random.default_rng(0).integers(1, 999, (3, 8, 6), np.uint16)
    image[:, :4] = 0
    zarr.create_array(tmp_path, data=image, chunks=(1, 4, 6))
    chunk = read_all(data.open(tmp_path, feature_dims=0, nodata=0))
    assert_array_equal(chunk.values, np.moveaxis(image, 0, -1), strict=True)
    assert_array_equal(chunk.mask, image[0] > 0)
