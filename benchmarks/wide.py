"""Thousands of components and hundreds of features, beside faiss's k-means as the yardstick.

The targets are the held-out likelihoods of VAMM (Salwig and others, 2025). The embeddings need `huggingface_hub` and
`safetensors`, and the Indian Pines cube `tensorly`.
"""

import tempfile
from pathlib import Path

import numpy as np
import zarr

from benchmarks.datasets import clusters, write_store
from benchmarks.harness import REFERENCE_DATA, installed, isolated, peak_megabytes, print_table, timed, times

N_HELD_OUT = 5000


def patches(n_rows, seed):
    """6 × 6 windows of the Sentinel-2 scene, with noise that fills the steps between its whole numbers."""
    scene, rng = zarr.open_array(REFERENCE_DATA / "sentinel2.zarr", mode="r")[:], np.random.default_rng(seed)
    windows = np.lib.stride_tricks.sliding_window_view(scene, (6, 6), (0, 1))
    chosen = windows[tuple(rng.integers(size, size=n_rows) for size in windows.shape[:2])].reshape(n_rows, -1)
    return chosen + rng.random(chosen.shape, np.float32)


def write_patches(path, n_rows):
    write_store(path, n_rows, patches, 4096)
    return patches(N_HELD_OUT, 2**40)


def write_embeddings(path):
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    weights = hf_hub_download("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "model.safetensors")
    with safe_open(weights, "numpy") as file:
        tokens = file.get_tensor("embeddings.word_embeddings.weight")
    is_held_out = np.random.default_rng(0).permutation(len(tokens)) < N_HELD_OUT
    zarr.create_array(path, data=tokens[~is_held_out], chunks=(2048, tokens.shape[1]))
    return tokens[is_held_out]


def _faiss(path, n_components):
    import faiss

    X = zarr.open_array(path, mode="r")[:]
    return timed(lambda: faiss.Kmeans(X.shape[1], n_components, seed=0, max_points_per_centroid=len(X)).train(X))[0]


def _fit(model, data, unseen, settings, measures_loss=False):
    import daskem

    kind, loss = daskem.ESTIMATORS[model], None
    seconds, fitted = timed(lambda: kind(random_state=0, **settings).fit(data))
    megabytes, n_collapsed = peak_megabytes(), int(fitted.collapsed_.sum())
    if measures_loss:
        exact, one = fitted.score(data), kind(random_state=0, **settings | {"n_components": 1, "tol": 1e-2}).fit(unseen)
        loss = f"{(exact - fitted.lower_bound_) / (exact - one.lower_bound_):.3%}"
    return f"{fitted.score(unseen):.1f}", seconds, fitted.n_passes_, megabytes, loss, n_collapsed


def _iteration(path, n_components):
    """The least time between two passes of a default fit."""
    import time

    import daskem

    ends = []
    settings = {"random_state": 0, "tol": 0, "max_iter": 3, "callback": lambda _: ends.append(time.perf_counter())}
    daskem.FactorMixture(n_components, **settings).fit(path)
    return float(np.diff(ends).min())


def _fits(folder):
    unseen = isolated(write_patches, store := folder / "patches.zarr", 300_000)
    cases = [("patches", store, unseen, "factor", {"n_components": 1000}, -702.8)]
    cases.append(("patches, diag", store, unseen, "gaussian", {"n_components": 1000, "covariance_type": "diag"}, None))
    if installed("huggingface_hub"):
        unseen = isolated(write_embeddings, store := folder / "embeddings.zarr")
        cases.append(("embeddings", store, unseen, "factor", {"n_components": 300}, 898.4))
    for name, store, unseen, model, settings, target in cases:
        isolated(_fit, model, unseen, unseen, settings | {"n_components": 300})  # compiles
        theirs = isolated(_faiss, store, settings["n_components"]) if installed("faiss") else None
        held_out, seconds, *rest = isolated(_fit, model, store, unseen, settings, measures_loss=True)
        yield name, target and str(target), held_out, seconds, theirs, theirs and times(seconds / theirs), *rest
    unseen = isolated(write_patches, store := folder / "more.zarr", 3_000_000)
    held_out, seconds, *rest = isolated(_fit, "factor", store, unseen, {"n_components": 1000})
    yield "patches, ten times the rows", None, held_out, seconds, None, None, *rest


def _extreme(shape, settings):
    X = clusters(*shape, 20, 8.0)[0]
    return _fit("gaussian", X, X[:5000], settings)


def _pines():
    from tensorly.datasets import load_indian_pines

    X = np.asarray(load_indian_pines().tensor).reshape(-1, 200)
    return _fit("factor", X, X, {"n_components": 16})


def _extremes():
    cases = {
        "K=5,000 on 300,000 × 2": (_extreme, (300_000, 2), {"n_components": 5000}),
        "K=2, diag, on 50 × 20,000": (_extreme, (50, 20_000), {"n_components": 2, "covariance_type": "diag"}),
    } | ({"Indian Pines, 16 factor analysers": (_pines,)} if installed("tensorly") else {})
    for name, job in cases.items():
        _, seconds, _, megabytes, _, n_collapsed = min((isolated(*job) for _ in range(2)), key=lambda each: each[1])
        yield name, seconds, megabytes, n_collapsed


def main():
    print_table("Extreme shapes", ["fit", "seconds", "peak MB", "collapsed"], _extremes())
    if not REFERENCE_DATA.exists():
        return
    with tempfile.TemporaryDirectory() as folder:
        header = ["data", "VAMM", "held out", "seconds", "faiss", "to faiss", "reads", "peak MB", "lost", "collapsed"]
        print_table("Default fits from zarr", header, _fits(Path(folder)))
        rows = ((k, isolated(_iteration, Path(folder, "patches.zarr"), k)) for k in (1000, 10_000))
        print_table("An iteration on the patches", ["K", "seconds"], rows)
