"""Peak resident memory of default fits, on two threads, as the store grows."""

import tempfile
from pathlib import Path

import numpy as np

import daskem
from benchmarks.datasets import SEPARATED, clusters, sticky_chain, write_store
from benchmarks.harness import isolated, peak_megabytes, print_table, timed


def mixture_rows(n_rows, seed):
    return clusters(n_rows, 16, 8, SEPARATED, seed)[0]


def chain_rows(n_rows, seed):
    noise = np.random.default_rng([2, seed]).standard_normal((n_rows, 2), np.float32)
    return noise + 2 * np.float32([[0, 0], [1, 0], [0, 1], [1, 1]])[sticky_chain(n_rows, 4, seed)]


def _fit_and_label(kind, n_components, path):
    model = getattr(daskem, kind)(n_components, random_state=0)
    fitting, _ = timed(lambda: model.fit(path))
    labelling, _ = timed(lambda: model.write(path, path.with_name("labels.zarr"), labels_only=True))
    return model.n_passes_, fitting, labelling, peak_megabytes()


def _row(kind, n_components, make_rows, n_rows, chunk_rows):
    with tempfile.TemporaryDirectory() as folder:
        array = write_store(path := Path(folder, "rows.zarr"), n_rows, make_rows, chunk_rows, compressors=None)
        return kind, n_rows, array.nbytes / 1e9, *isolated(_fit_and_label, kind, n_components, path)


def main():
    cases = [("GaussianMixture", 8, mixture_rows, 6_250_000, 2**17), ("GaussianHMM", 4, chain_rows, 20_000_000, 2**20)]
    for kind, n_components, make_rows, _, chunk_rows in cases:
        _row(kind, n_components, make_rows, 2_500_000, chunk_rows)  # compiling takes memory of its own, once
    rows = (_row(*case[:3], factor * case[3], case[4]) for case in cases for factor in (1, 10))
    print_table("Fit, then write labels", ["model", "rows", "GB", "passes", "fit, s", "labels, s", "peak MB"], rows)
