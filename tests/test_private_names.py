"""Names of other libraries that have no public counterpart. Without these tests, a change would go unnoticed."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from numba import njit
from numba.core import caching

import daskem


def test_numba_keeps_a_cache_where_kernels_put_theirs():
    assert isinstance(njit(lambda: 0)._cache, caching.NullCache)
    assert callable(caching.FunctionCache._load_overload)


def test_dask_converts_old_graphs():
    from dask._task_spec import convert_legacy_graph

    assert convert_legacy_graph({"a": 1, "b": (abs, "a")})["b"].dependencies == {"a"}


def test_zarr_runs_coroutines_on_its_own_loop():
    from zarr.core.sync import sync

    assert sync(zarr.storage.MemoryStore().is_empty(""))


@pytest.fixture
def half_written(tmp_path):
    zarr.create_group(tmp_path)
    zarr.create_array(tmp_path / "a", shape=(4, 2), chunks=(2, 2), dtype="f8", dimension_names=["y", "x"])[:2] = 1
    return tmp_path


def test_xarray_tells_what_is_still_in_its_file(half_written):
    lazy = xr.open_zarr(half_written, chunks=None, consolidated=False)["a"]
    assert not lazy.variable._in_memory
    assert xr.DataArray(np.ones(2)).variable._in_memory


@pytest.mark.parametrize("library", ["dask", "xarray"])
def test_the_store_behind_a_lazy_array_is_found(half_written, library):
    lazy = da.from_zarr(half_written / "a") if library == "dask" else xr.open_zarr(half_written, consolidated=False)
    with pytest.raises(ValueError, match="lacks 1 of its 2 chunks"):
        daskem.open(lazy + 1)
