"""Small generated data for the tests of files, clusters and the command line."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import zarr

import daskem
from daskem.records import leaves

ROOT = Path(__file__).parents[1]
CENTRES = np.array([[0.0, 0, 0], [2, 1, 0], [0, 2, 2]])


def blobs(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    return CENTRES[rng.integers(3, size=n_rows)] + rng.standard_normal((n_rows, 3))


def rows_for(name, n_rows=300):
    """Runs of two kinds of rows, in the support of the estimator of this name."""
    rng = np.random.default_rng(0)
    kinds = (np.arange(n_rows) // 25 % 2)[:, None]
    if name.startswith("bernoulli"):
        return rng.binomial(1, 0.15 + 0.7 * kinds, (n_rows, 3)).astype(float)
    if name.startswith("categorical"):
        return rng.binomial(3, 0.15 + 0.7 * kinds, (n_rows, 1 if name.endswith("hmm") else 3)).astype(float)
    if name.startswith("poisson"):
        return rng.poisson(2 + 6 * kinds, (n_rows, 3)).astype(float)
    return np.round(rng.normal(4 * kinds, 1, (n_rows, 3)), 3)


def write_store(path, values, chunk_rows):
    zarr.create_array(path, data=values, chunks=(chunk_rows, values.shape[1]))
    return path


def plain_em(max_iter=3, **settings):
    """With a whole start nothing is sampled, so that every iteration is a pass over the data where it lies."""
    start = {"weights_init": np.full(3, 1 / 3), "means_init": CENTRES + 0.3, "precisions_init": [np.eye(3)] * 3}
    return daskem.GaussianMixture(3, algorithm="em", reg_covar=1e-6, tol=0, max_iter=max_iter, **start, **settings)


def assert_same_bits(model, expected):
    np.testing.assert_array_equal(model.history_, expected.history_)
    for ours, theirs in zip(leaves(model._parameters()), leaves(expected._parameters()), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def start_python(*arguments, environment=None, **options):
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | (environment or {})
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, **options)


def run_python(*arguments, **options):
    with start_python(*arguments, **options) as process:
        try:
            output, errors = process.communicate(timeout=300)
        finally:
            process.kill()
    return subprocess.CompletedProcess(arguments, process.returncode, output, errors)


def wait_until(condition, patience=120):
    deadline = time.monotonic() + patience
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
