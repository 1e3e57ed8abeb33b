"""A pass over zarr beside its two limits, the bare read and the kernel, and on each scheduler."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import numpy as np
from distributed import Client, LocalCluster

import daskem
from benchmarks.datasets import clusters, start, write_store
from benchmarks.harness import best_time, isolated, print_table, times

N_FEATURES = N_COMPONENTS = 16
N_ROWS = 2**22
ROWS_IN_64_KB = 512


def make_rows(n_rows, seed):
    return clusters(n_rows, N_FEATURES, N_COMPONENTS, seed=seed)[0]


def pass_time(data, n_components=N_COMPONENTS, n_features=N_FEATURES, n_passes=4):
    """The quickest of a fit's passes after its first, M-step included."""
    moments = []
    settings = start(clusters(1, n_features, n_components)[1])
    note = lambda progress: moments.append(time.perf_counter())  # noqa: E731
    daskem.GaussianMixture(algorithm="em", max_iter=n_passes, callback=note, **settings).fit(data)
    return np.diff(moments).min()


def bare_read_time(array):
    """zarr's own reads of 16 MB or of one chunk, from two threads."""
    step = max(2**24 // (array.dtype.itemsize * array.shape[1]), array.chunks[0])

    def read(first):
        array[first : first + step]

    with ThreadPoolExecutor(2) as pool:
        return best_time(lambda: list(pool.map(read, range(0, array.shape[0], step))))


def _layout_row(name, chunk_rows, options):
    with tempfile.TemporaryDirectory() as folder:
        array = write_store(Path(folder, "rows.zarr"), N_ROWS, make_rows, chunk_rows, **options)
        read, kernel, whole = bare_read_time(array), pass_time(array[:]), pass_time(array)
        with dask.config.set(num_workers=1):
            alone = pass_time(array, n_passes=2)
    return (
        name,
        *(t / N_ROWS * 1e9 for t in (read, kernel, whole)),
        times(whole / (read + kernel)),
        times(alone / whole),
    )


LAYOUTS = [
    ("64 KB", ROWS_IN_64_KB, {}),
    ("64 KB, in 64 MB shards", ROWS_IN_64_KB, {"shards": (2**19, N_FEATURES)}),
    ("1 MB", 2**13, {}),
    ("1 MB, in 64 MB shards", 2**13, {"shards": (2**19, N_FEATURES)}),
    ("16 MB", 2**17, {}),
    ("16 MB, not compressed", 2**17, {"compressors": None}),
    ("256 MB", 2**21, {}),
]


def _scheduler_time(path, name):
    if name == "LocalCluster":
        cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
        with cluster, Client(cluster):
            return pass_time(path)
    with dask.config.set(scheduler=name):
        return pass_time(path)


def layouts():
    header = ["chunks", "bare read", "kernel", "pass", "to their sum", "2 threads to 1"]
    print_table(
        "A pass over zstd zarr, D=16, K=16, in ns a row", header, (isolated(_layout_row, *each) for each in LAYOUTS)
    )


def schedulers():
    with tempfile.TemporaryDirectory() as folder:
        write_store(path := Path(folder, "rows.zarr"), 2 * N_ROWS, make_rows, 2**17)
        seconds = {name: isolated(_scheduler_time, path, name) for name in ("threads", "processes", "LocalCluster")}
    rows = ((name, each, times(each / seconds["threads"])) for name, each in seconds.items())
    print_table("A pass over 1 GB on each scheduler", ["scheduler", "seconds", "to threads"], rows)


def main():
    layouts()
    schedulers()
