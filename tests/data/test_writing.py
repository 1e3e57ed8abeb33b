"""Written results are complete, right on every scheduler, and never take the input's place."""

import gc
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

from daskem import data
from daskem.data import planning
from tests.data.reading import OUTPUTS, cube, read_all, summarize

LABEL = {"label": data.Output(np.int32)}


def label(block, number, region):
    return {"label": np.where(block.values[:, 0] > 0, 0, -1)}


@pytest.fixture
def scene(tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "PART_BYTES", 1000)
    path = tmp_path / "in" / "scene.zarr"
    attributes = {"crs": "EPSG:4326", "title": "scene"}
    zarr.create_array(path, data=cube(), chunks=(5, 4, 3), dimension_names=["y", "x", "b"], attributes=attributes)
    return path


def filtered(values):
    array = da.from_array(values, chunks=(5, 4, 3))
    return array[array[:, 0, 0] > 0.5], values[values[:, 0, 0] > 0.5]


def check_writing(source, values, path):
    rows = data.open(source)
    data.write(rows, rows.map(summarize, OUTPUTS), OUTPUTS, path, overwrite=True)
    group = zarr.open_group(path, mode="r")
    assert_allclose(group["total"][:], values.sum(axis=-1))
    assert_array_equal(group["ends"][:], values[..., [0, -1]])


def check_all_sources(scene, path):
    check_writing(scene, cube(), path)
    check_writing(zarr.create_array({}, data=cube()), cube(), path)
    check_writing(da.from_array(cube(), chunks=((1, 9, 0, 13), (3, 7), 2)), cube(), path)
    check_writing(*filtered(cube()), path)


def test_on_threads(scene, tmp_path):
    check_all_sources(scene, tmp_path / "out.zarr")
    assert xr.open_zarr(tmp_path / "out.zarr").end.values.tolist() == ["first", "last"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out.zarr"]


def test_on_processes(scene, tmp_path):
    pool = ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))
    with pool, dask.config.set(scheduler="processes", pool=pool):
        check_all_sources(scene, tmp_path / "out.zarr")


def test_on_a_cluster(scene, tmp_path, monkeypatch):
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster):
        check_all_sources(scene, tmp_path / "out.zarr")

        monkeypatch.undo()  # parts of the usual size
        persisted = da.ones((2**18, 4), chunks=(2**16, 4)).cumsum(axis=1).persist()
        rows = data.open(persisted)
        assert [part.dependencies for part in rows.parts] == [((persisted.name, i, 0),) for i in range(4)]
        data.convert(rows, tmp_path / "copy.zarr")
        totals = [data.open(array).map(summarize, OUTPUTS)["total"] for array in (persisted, persisted + 1)]
        del rows, persisted
        gc.collect()
        assert [total.mean().compute() for total in totals] == [10, 14]


@pytest.mark.parametrize("known_length", [True, False])
def test_writing_reads_once(known_length, scene, tmp_path):
    calls = []
    rows = data.open(scene if known_length else filtered(cube())[0])
    results = rows.map(lambda block, number, region: calls.append(number) or summarize(block, number, region), OUTPUTS)
    data.write(rows, results, OUTPUTS, tmp_path / "out.zarr")
    assert sorted(calls) == list(range(len(rows.parts)))


def test_one_output_is_a_plain_checksummed_array_with_every_chunk(scene, tmp_path):
    zarr.open_array(scene)[:5], zarr.open_array(scene)[5:10] = 1, -1
    rows = data.open(scene)
    data.write(rows, rows.map(label, LABEL), LABEL, tmp_path / "out.zarr")
    written = zarr.open(tmp_path / "out.zarr", mode="r")
    assert_array_equal(written[:], np.where(zarr.open_array(scene)[..., 0] > 0, 0, -1))
    assert written.nchunks_initialized == written.nchunks
    assert written.compressors[0].checksum
    assert (written.metadata.dimension_names, dict(written.attrs)) == (
        ("y", "x"),
        {"crs": "EPSG:4326", "daskem_output": "results"},
    )


def test_xarray_reads_labels_as_they_were(tmp_path):
    rows = data.open(xr.DataArray([[1.0], [-1.0]], {"cell": ["a", "b"]}, ("cell", "band")))
    data.write(rows, rows.map(label, LABEL), LABEL, tmp_path / "out.zarr")
    assert_array_equal(xr.open_zarr(tmp_path / "out.zarr").label.values, np.int32([0, -1]), strict=True)


def test_a_failure_leaves_the_old_output(scene, tmp_path):
    path, rows = tmp_path / "out.zarr", data.open(scene)
    data.convert(rows, path)
    (scene / "c/4/2/0").unlink()
    with pytest.raises(FileNotFoundError), dask.config.set(scheduler="sync"):
        data.write(rows, rows.map(label, LABEL), LABEL, path, overwrite=True)
    assert_array_equal(zarr.open_array(path)[:], cube())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out.zarr"]


def test_a_task_that_outlives_a_failure_leaves_nothing(tmp_path, monkeypatch):
    """One task fails while another is about to make a chunk's folder, and that goes on after the clean-up."""
    is_writing, has_failed, make_folder = threading.Event(), threading.Event(), Path.mkdir

    def late_mkdir(folder, *arguments, **options):
        if folder.name == "c":
            is_writing.set()
            has_failed.wait(30)
        make_folder(folder, *arguments, **options)

    def fail_in_the_second_part(block, number, region):
        if number == 1 and is_writing.wait(30):
            raise OSError("unreadable")
        return label(block, number, region)

    monkeypatch.setattr(Path, "mkdir", late_mkdir)
    rows = data.open(da.ones((2**18, 1), chunks=2**17))
    with ThreadPoolExecutor(2) as pool, dask.config.set(pool=pool):
        with pytest.raises(OSError, match="unreadable"):
            data.write(rows, rows.map(fail_in_the_second_part, LABEL), LABEL, tmp_path / "out.zarr")
        has_failed.set()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("wrap", [str, da.from_zarr])
def test_destinations_that_are_refused(wrap, scene, tmp_path):
    rows = data.open(wrap(str(scene)))
    (tmp_path / "link").symlink_to(scene)
    (tmp_path / "documents/letters").mkdir(parents=True)
    for path, message in [
        (scene, "is the input"),
        (tmp_path / "link", "is the input"),
        (scene.parent, "holds the input"),
        (scene / "c/labels", "lies inside the input"),
        (tmp_path / "documents", "not a zarr store"),
    ]:
        with pytest.raises(ValueError, match=message):
            data.check_destination(rows, path, overwrite=True)
    with pytest.raises(ValueError, match="overwrite=True"):
        data.check_destination(rows, tmp_path / "documents")


def test_a_copy_keeps_rows_masks_and_weights(tmp_path):
    values = np.arange(12, dtype=np.int16).reshape(4, 3)
    data.convert(values, tmp_path / "plain.zarr")
    assert data.describe(tmp_path / "plain.zarr")["rows"] == 4
    with pytest.raises(ValueError, match="is the input"):
        data.check_destination(tmp_path / "plain.zarr", tmp_path / "plain.zarr", overwrite=True)
    assert_array_equal(read_all(data.open(tmp_path / "plain.zarr")).values, values, strict=True)
    rows = data.open(values, nodata=4, mask=[1, 1, 0, 1], weights=[1, 0, 2, 3])
    data.convert(rows, tmp_path / "masked.zarr")
    chunk = read_all(data.open(tmp_path / "masked.zarr"))
    assert_array_equal(chunk.values, np.where((values == 4) | (values // 3 == 2), np.nan, values))
    assert_array_equal(chunk.weights, [1, 0, 2, 3])
    assert data.describe(rows) == {
        "rows": 4,
        "shape": (4,),
        "dims": None,
        "features": 3,
        "names": None,
        "dtype": "int16",
        "masks": ("nodata=4", "mask"),
        "parts": 1,
        "tasks": 1,
        "bytes_per_task": 24,
    }


def test_between_tables_and_zarr(scene, tmp_path):
    frame = pd.DataFrame(cube()[:, 0], columns=["a", "b", "c"])
    frame.to_csv(tmp_path / "in.csv", index=False, sep=";")
    data.convert(data.open(tmp_path / "in.csv", delimiter=";"), tmp_path / "copy.zarr")
    copy = data.open(tmp_path / "copy.zarr")
    assert copy.feature_names == ("a", "b", "c")
    assert_allclose(read_all(copy).values, frame)
    rows = data.open(scene)
    data.write(rows, rows.map(summarize, OUTPUTS), OUTPUTS, tmp_path / "out.parquet")
    assert_allclose(pd.read_parquet(tmp_path / "out.parquet").total, cube().sum(axis=-1).ravel())
