"""Fits through loopback servers that add latency, beside one bare read of the same data and the local fit."""

import tempfile
import warnings
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import zarr

import daskem
from benchmarks.cluster import cluster
from benchmarks.datasets import SEPARATED, clusters
from benchmarks.harness import best_time, print_table, times
from benchmarks.servers import server
from benchmarks.storage import pass_time

N_FEATURES, N_COMPONENTS, N_ROWS = 8, 4, 2**20
CHUNK_ROWS = {"64 kB": 2**10, "256 kB": 2**12, "1 MB": 2**14, "16 MB": 2**18}
best_time = partial(best_time, patience=3)


def _rows(n_rows=N_ROWS):
    return clusters(n_rows, N_FEATURES, N_COMPONENTS, SEPARATED)[0]


def _table(X):
    return pa.table({f"x{j}": column for j, column in enumerate(X.T)})


def _fit(source, **options):
    return daskem.GaussianMixture(N_COMPONENTS, random_state=0).fit(daskem.open(source, **options))


def _bare_read(url, options, n_in_flight):
    if url.endswith(".parquet"):
        filesystem, path = fsspec.url_to_fs(url, **options or {})
        return pq.read_table(path, filesystem=filesystem)
    with zarr.config.set({"async.concurrency": n_in_flight}):
        return zarr.open_array(url, mode="r", storage_options=options)[:]


def _row(title, host, url, options, path, n_chunks, latency):
    _fit(url, storage_options=options)
    local, local_pass = best_time(lambda: _fit(path)), pass_time(path, N_COMPONENTS, N_FEATURES)
    host.requests(latency)
    daskem.open(url, storage_options=options)
    n_to_open = len(host.requests(latency))
    _fit(url, storage_options=options)
    per_chunk = (len(host.requests(latency)) - n_to_open) / n_chunks
    fit = best_time(lambda: _fit(url, storage_options=options))
    uncached = pass_time(daskem.open(url, storage_options=options, cache=False), N_COMPONENTS, N_FEATURES, 3)
    read, wide_read = (best_time(partial(_bare_read, url, options, n)) for n in (10, 64))
    host.requests(0)
    ratios = times(fit / (read + local)), per_chunk, times(uncached / max(wide_read, local_pass))
    return *title, int(1000 * latency), read, local, fit, *ratios


def _rows_of_table(folder):
    X, n_chunks = _rows(), {}
    for size, chunk_rows in CHUNK_ROWS.items():
        zarr.create_array(folder / f"{chunk_rows}.zarr", data=X, chunks=(chunk_rows, N_FEATURES))
        n_chunks[size] = N_ROWS // chunk_rows
    zarr.create_array(folder / "shards.zarr", data=X, chunks=(2**10, N_FEATURES), shards=(2**19, N_FEATURES))
    pq.write_table(_table(X), folder / "rows.parquet", row_group_size=CHUNK_ROWS["1 MB"])
    stores = [("zarr", size, f"{chunk_rows}.zarr") for size, chunk_rows in CHUNK_ROWS.items()]
    parquet = "Parquet", "1 MB", "rows.parquet"
    cases = {
        "HTTP": [*stores, ("sharded", "64 kB", "shards.zarr"), parquet],
        "S3": [stores[1], stores[3], parquet],
        "HTTP, 2 workers": [stores[1], stores[3]],
    }
    for where, chosen in cases.items():
        with ExitStack() as stack:
            host, options = stack.enter_context(server(None if where == "S3" else folder)), None
            stack.enter_context(cluster() if "workers" in where else nullcontext())
            if where == "S3":
                s3 = fsspec.filesystem("s3", **(options := host.s3_options))
                s3.mkdir("bucket")
                for *_, name in chosen:
                    s3.put(str(folder / name), f"bucket/{name}", recursive=True)
            for kind, size, name in chosen:
                url = f"s3://bucket/{name}" if options else f"{host.url}/plain/{name}"
                for latency in 0.02, 0.1:
                    yield _row((where, kind, size), host, url, options, folder / name, n_chunks[size], latency)


def _text(folder):
    pyarrow.csv.write_csv(_table(_rows(12 * N_ROWS).round(5)), path := folder / "rows.csv")
    model = _fit(path)
    one_pass, bare = best_time(lambda: model.score(path)), best_time(lambda: pyarrow.csv.read_csv(path))
    fit, uncached = best_time(lambda: _fit(path)), best_time(lambda: _fit(path, cache=False))
    return path.stat().st_size / 1e6, model.n_passes_, bare, one_pass, fit, uncached, times(fit / one_pass)


def main():
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        header = ["server", "format", "chunks", "ms", "read", "local fit", "fit", "to their sum", "requests a chunk"]
        print_table("Default fits of 67 MB, in seconds", [*header, "uncached pass"], _rows_of_table(Path(folder)))
        header = ["MB", "passes", "Arrow's read", "one pass", "fit", "fit, uncached", "fit, to one pass"]
        print_table("A default fit of a CSV file, in seconds", header, [_text(Path(folder))])
