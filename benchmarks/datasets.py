"""Generated data, and starts that every library can be given."""

import numpy as np
import zarr

OVERLAPPING, SEPARATED = 1.2, 8.0


def clusters(n_rows, n_features, n_components, spread=OVERLAPPING, seed=0):
    """Rows from unit Gaussians whose means lie about `spread` from the origin, the means, and the labels."""
    means = np.random.default_rng(0).normal(size=(n_components, n_features)) * spread / n_features**0.5
    rng = np.random.default_rng([1, seed])
    labels = rng.integers(n_components, size=n_rows)
    return means[labels] + rng.standard_normal((n_rows, n_features)), means, labels


def start(means, covariance_type="full"):
    """Settings of scikit-learn and daskem for exactly `max_iter` iterations from unit Gaussians."""
    k, d = means.shape
    precisions = {"full": np.tile(np.eye(d), (k, 1, 1)), "tied": np.eye(d), "diag": np.ones((k, d))}
    return {
        "n_components": k,
        "covariance_type": covariance_type,
        "weights_init": np.full(k, 1 / k),
        "means_init": means,
        "precisions_init": precisions.get(covariance_type, np.ones(k)),
        "reg_covar": 1e-6,
        "tol": 0,
    }


def sticky_chain(n_rows, n_states, seed=0):
    """States that change about every 20 steps."""
    rng = np.random.default_rng(seed)
    return rng.integers(n_states, size=n_rows)[np.cumsum(rng.random(n_rows) < 0.05) % n_rows]


def write_store(path, n_rows, make_rows, chunk_rows, **options):
    """A zarr array of `make_rows(size, seed)`, written piece by piece."""
    first = make_rows(1, 0)
    store = zarr.create_array(
        path, shape=(n_rows, first.shape[1]), chunks=(chunk_rows, first.shape[1]), dtype=first.dtype, **options
    )
    unit = (store.shards or store.chunks)[0]
    step = max(2**19 // unit, 1) * unit
    for first_row in range(0, n_rows, step):
        store[first_row : first_row + step] = make_rows(min(step, n_rows - first_row), first_row)
    return store
