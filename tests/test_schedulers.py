"""The result depends neither on the scheduler nor on the chunks, and memory does not depend on the rows."""

import os
import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import daskem
from daskem import GaussianMixture
from daskem.engine.passes.dataset import Dataset, fit_resources
from daskem.engine.passes.screening import Screen
from tests.oracles import as_start, assert_same_mixture, blobs, draw, random_mixture
from tests.stores import stored

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
RNG = np.random.default_rng(0)
MIXTURE = random_mixture(RNG, 3, 4, spread=4)
X, _ = draw(RNG, 300_000, *MIXTURE)
"""More rows than the sample holds, so that every pass reads the data where it lies."""


def three_iterations():
    return GaussianMixture(**as_start(*MIXTURE), algorithm="em", reg_covar=0, max_iter=3, tol=0)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("schedulers") / "x.zarr", X, 25_000)


@pytest.fixture(scope="module")
def serial_fit(store):
    with dask.config.set(scheduler="synchronous"):
        return GaussianMixture(3, random_state=0).fit(store)


def test_every_scheduler_gives_the_same_bits(scheduler, store, serial_fit):
    model = GaussianMixture(3, random_state=0).fit(store)
    assert model.n_passes_ == model.n_iter_ + 2
    for name in "weights_", "means_", "covariances_", "history_":
        assert_array_equal(getattr(model, name), getattr(serial_fit, name))
    labels = model.predict(store)
    assert isinstance(labels, da.Array)
    assert_array_equal(labels.compute(), model.predict(X))


def noting_its_readers(array, path):
    def note(block):
        with path.open("a") as readers:
            print(os.getpid(), file=readers)
        return block

    return array.map_blocks(note, meta=X[:0])


def test_a_table_is_written_by_one_pool(tmp_path):
    data = noting_its_readers(da.ones((40 * 2**15, 4), chunks=(2**15, 4)), tmp_path / "readers")
    assert daskem.describe(data)["tasks"] > 16  # which are computed at a time
    with dask.config.set(scheduler="processes", num_workers=2):
        three_iterations().fit(X).write(data, tmp_path / "out.parquet", labels_only=True)
    assert len(set((tmp_path / "readers").read_text().split())) <= 2


def test_passes_run_on_the_workers_of_one_pool(scheduler, tmp_path):
    model = three_iterations().fit(noting_its_readers(da.from_array(X, chunks=(50_000, 4)), tmp_path / "readers"))
    assert_same_mixture(model, three_iterations().fit(X), 1e-11)
    readers = [int(line) for line in (tmp_path / "readers").read_text().split()]
    assert len(readers) == 6 * model.n_passes_ == 24
    assert len(set(readers)) <= 2
    assert (os.getpid() in readers) == (scheduler == "threads")


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((300_000, 4), {"chunks": (300_000, 4)}),
        ((300_000, 4), {"chunks": (7_001, 3)}),
        ((300_000, 4), {"chunks": (90_000, 1), "zarr_format": 2}),
        ((300_000, 4), {"chunks": (10_000, 4), "shards": (100_000, 4)}),
        ((500, 600, 4), {"chunks": (300, 128, 4)}),
    ],
    ids=str,
)
def test_chunks_change_neither_the_sample_nor_the_fit(tmp_path, shape, layout):
    def sample(data):
        with fit_resources() as resources:
            dataset = Dataset(daskem.open(data), Screen(), resources)
            dataset.begin(seed=1, capacity=5000)
            return dataset.sample().block()

    array = zarr.create_array(tmp_path / "x.zarr", data=X.reshape(shape), compressors=None, **layout)
    expected, reference = sample(X), three_iterations().fit(X)
    assert len(expected) == 5000
    for data in array, da.from_array(X.reshape(shape), chunks=layout["chunks"]):
        assert_array_equal(sample(data).values, expected.values)
        assert_same_mixture(three_iterations().fit(data), reference, 1e-11)


def test_a_default_fit_of_a_store_equals_that_of_the_array(serial_fit):
    model = GaussianMixture(3, random_state=0).fit(X)
    assert_same_mixture(model, serial_fit, 1e-7)
    assert_allclose(model.history_, serial_fit.history_, rtol=1e-10)


PEAK_MEGABYTES = """
import re, sys, dask, daskem
with dask.config.set(scheduler="threads", num_workers=2):
    model = daskem.GaussianMixture(2, random_state=0).fit(sys.argv[1])
    model.score(sys.argv[1])
print(model.n_samples_, int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_memory_does_not_grow_with_tenfold_rows(tmp_path):
    chunk, peaks = blobs(2**17, [np.zeros(16), np.full(16, 3)])[0], []
    GaussianMixture(2).fit(chunk).score(chunk)  # so that neither process has to compile
    for n_chunks in 5, 50:  # of 16 MB, which are links to one file
        path = stored(tmp_path / f"{n_chunks}.zarr", chunk, len(chunk))
        zarr.open_array(path).resize((n_chunks * len(chunk), 16))
        for number in range(1, n_chunks):
            (path / "c" / str(number)).mkdir()
            (path / "c" / str(number) / "0").hardlink_to(path / "c" / "0" / "0")
        output = subprocess.check_output([sys.executable, "-c", PEAK_MEGABYTES, path])
        n_rows, peak = map(int, output.split())
        assert n_rows == n_chunks * len(chunk)
        peaks.append(peak)
    assert peaks[1] < min(peaks[0] + 60, 600)


def test_a_satellite_scene_becomes_a_label_map(scheduler, reference_data, tmp_path):
    scene = reference_data / "sentinel2.zarr"
    model = GaussianMixture(8, random_state=0).fit(scene)
    model.write(scene, tmp_path / "labels.zarr", labels_only=True)
    labels = zarr.open_array(tmp_path / "labels.zarr", mode="r")[:]
    assert labels.shape == (1947, 1933)
    assert model.lower_bound_ > -22.60
    assert_array_equal(labels[-40:], model.predict(zarr.open_array(scene, mode="r")[-40:]))


FORKED = """
import multiprocessing, sys, dask.array, daskem

def job(path):
    model = daskem.GaussianMixture(2, random_state=0).fit(sys.argv[1])
    model.write(sys.argv[1], path)
    return model.lower_bound_

dask.array.ones(9, chunks=1).sum().compute()
expected = job("parent.zarr")
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(job, ["child.zarr"]).get(100) == expected
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_fit_in_a_forked_child(store, tmp_path):
    subprocess.run([sys.executable, "-c", FORKED, store], cwd=tmp_path, check=True)
