"""Whole fits with default settings: how good, how many reads, and how long beside scikit-learn."""

import tempfile
from pathlib import Path

import numpy as np
import zarr
from scipy.spatial.distance import cdist
from zarr.storage import LocalStore, WrapperStore

import daskem
from benchmarks.datasets import clusters
from benchmarks.harness import REFERENCE_DATA, isolated, print_table, timed, times
from benchmarks.published import PUBLISHED, numeric_columns

SEEDS = range(10)


class CountingStore(WrapperStore):
    n_chunks_read = 0

    async def get(self, key, *args, **kwargs):
        CountingStore.n_chunks_read += key.startswith("c/")
        return await self._store.get(key, *args, **kwargs)


def counted(path, fit):
    """The result of `fit(array)`, and how many times it read the store."""
    array = zarr.open_array(CountingStore(LocalStore(path, read_only=True)), mode="r")
    CountingStore.n_chunks_read = 0
    return fit(array), CountingStore.n_chunks_read / array.nchunks


def _warm_up():
    for covariance_type in ("full", "tied", "diag"):
        daskem.GaussianMixture(2, covariance_type=covariance_type).fit(clusters(300_000, 2, 2, 8)[0])


def _sklearn_fit(load, *args, **settings):
    from sklearn.mixture import GaussianMixture

    X = load(*args)
    GaussianMixture(2).fit(X[:100])
    seconds, model = timed(lambda: GaussianMixture(**settings).fit(X))
    return seconds, model.score(X)


def _scene():
    return zarr.open_array(REFERENCE_DATA / "sentinel2.zarr", mode="r")[:].reshape(-1, 4).astype(float)


def _scene_fits():
    _warm_up()
    path, results = REFERENCE_DATA / "sentinel2.zarr", []
    for seed in SEEDS:
        model = daskem.GaussianMixture(8, random_state=seed)
        _, n_reads = counted(path, model.fit)
        seconds, reached = timed(lambda model=model: model.fit(path).lower_bound_)
        converged = model.converged_
        model.set_params(warm_start=True, algorithm="em", max_iter=1).fit(path)
        results.append((reached, converged, n_reads, model.lower_bound_ - reached, seconds))
    return np.array(results)


def scene():
    objectives, converged, reads, gains, seconds = isolated(_scene_fits).T
    their_seconds, their_objective = isolated(_sklearn_fit, _scene, n_components=8, random_state=0)
    rows = [
        (
            "daskem, worst of 10 seeds",
            f"{objectives.min():.4f}",
            int(converged.sum()),
            reads.max(),
            gains.max(),
            seconds.max(),
        ),
        ("scikit-learn", f"{their_objective:.4f}", None, None, None, their_seconds),
    ]
    header = ["", "mean log-likelihood", "converged", "reads", "gain of one more iteration", "seconds"]
    print_table("Sentinel-2, K=8", header, rows)


def _published_fits(library):
    from sklearn.mixture import GaussianMixture

    _warm_up()
    kind, options = (
        (GaussianMixture, {"n_init": 10, "tol": 1e-6}) if library == "sklearn" else (daskem.GaussianMixture, {})
    )
    results = []
    for name, covariance_type, k, _ in PUBLISHED:
        X = numeric_columns(REFERENCE_DATA / f"{name}.csv")
        models = [kind(k, covariance_type=covariance_type, random_state=seed, **options) for seed in SEEDS]
        seconds = [timed(lambda model=model, X=X: model.fit(X))[0] for model in models]
        sound = [model.score(X) * len(X) for model in models if not np.any(getattr(model, "collapsed_", False))]
        results.append((np.array(sound), float(np.median(seconds) * 1e3)))
    return results


def published():
    both = zip(PUBLISHED, isolated(_published_fits, "daskem"), isolated(_published_fits, "sklearn"), strict=True)
    rows = (
        (*fit[:3], f"{fit[3]:.3f}", f"{ours.min():.3f}", int((ours > fit[3] - 1e-3).sum()), our_ms, their_ms)
        for fit, (ours, our_ms), (_, their_ms) in both
    )
    header = ["data", "covariance", "K", "published", "worst seed", "seeds of 10", "ms", "sklearn ms, n_init=10"]
    print_table("Published fits", header, rows)


def _sipu_row(name):
    _warm_up()
    with np.load(REFERENCE_DATA / "sipu.npz") as sets:
        X, labels = sets[name].astype(float), sets[f"{name}_labels"]
    centres = np.array([X[labels == label].mean(axis=0) for label in np.unique(labels)])
    found, seconds = [], []
    for order in np.argsort(labels, kind="stable"), np.random.default_rng(0).permutation(len(X)):
        found.append(0)
        for seed in SEEDS:
            took, model = timed(
                lambda rows=X[order], seed=seed: daskem.GaussianMixture(len(centres), random_state=seed).fit(rows)
            )
            found[-1] += len(set(cdist(model.means_, centres).argmin(axis=1))) == len(centres)
            seconds.append(took)
    return name, len(X), len(centres), *found, float(np.median(seconds))


def sipu():
    rows = (isolated(_sipu_row, name) for name in ("s1", "s3", "a3", "unbalance", "birch1"))
    print_table(
        "SIPU sets: seeds of 10 that miss no cluster", ["set", "rows", "K", "sorted", "shuffled", "seconds"], rows
    )


def elongated(n_rows, n_features, n_components, seed=0):
    X, means, labels = clusters(n_rows, n_features, n_components, 6.0, seed)
    stretches = np.random.default_rng(2).normal(size=(n_components, n_features, n_features)) * 1.5 / n_features**0.5
    for k, stretch in enumerate(stretches):
        X[labels == k] = means[k] + (X[labels == k] - means[k]) @ stretch
    return X, labels


def _stored(folder, name, X):
    zarr.create_array(Path(folder, name), data=X, chunks=(250_000, X.shape[1]))
    return Path(folder, name)


def _large_rows():
    _warm_up()
    X, labels = elongated(10_000_000, 4, 6)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = _stored(folder, "shuffled", X)
        seconds, batch = timed(lambda: daskem.GaussianMixture(6, random_state=0).fit(path))
        rows.append(("fit, K=6", f"{batch.lower_bound_:.6f} a row", batch.n_passes_, seconds))
        search = lambda data: daskem.select(daskem.GaussianMixture(random_state=0), data, n_components=range(2, 13))  # noqa: E731
        seconds, (selection, n_reads) = timed(lambda: counted(path, search))
        rows.append(("select K from 2 to 12", f"K={selection.best_.n_components}", n_reads, seconds))
        for name, store in ("shuffled", path), ("sorted", _stored(folder, "sorted", X[np.argsort(labels)])):
            online = daskem.GaussianMixture(6, algorithm="online", random_state=0)
            seconds, (_, n_reads) = timed(lambda store=store, online=online: counted(store, online.fit))
            rows.append(
                (f"online, {name} rows", f"{batch.lower_bound_ - online.score(X):.1e} below the fit", n_reads, seconds)
            )
        X[5_000_000:5_000_200] = 40 + np.random.default_rng(0).standard_normal((200, 4))
        path = _stored(folder, "rare", X)
        seconds, models = timed(lambda: [daskem.GaussianMixture(7, random_state=seed).fit(path) for seed in SEEDS])
        n_found = sum(abs(model.weights_.min() * len(X) - 200) < 1 for model in models)
        rows.append(
            ("200 distant rows, K=7", f"found in {n_found} seeds of 10", max(m.n_passes_ for m in models), seconds / 10)
        )
    return rows


def large():
    print_table(
        "Ten million stored rows from 6 elongated clusters",
        ["job", "result", "reads", "seconds"],
        isolated(_large_rows),
    )


def _untuned(name):
    rng = np.random.default_rng(5)
    if name == "heavy tails":
        X, means, labels = clusters(200_000, 6, 7, 7.0)
        return means[labels] + (X - means[labels]) / np.sqrt(rng.chisquare(3, (len(X), 1)) / 3)
    return {
        "heavy overlap": lambda: clusters(300_000, 5, 6, 1.5)[0],
        "elongated": lambda: elongated(100_000, 10, 12)[0],
        "D=64": lambda: elongated(60_000, 64, 10)[0],
        "D=64, overlapping": lambda: clusters(60_000, 64, 8, 3.0)[0],
        "K=256, diag": lambda: clusters(100_000, 20, 256, 6.0)[0],
        "5,000 rows": lambda: elongated(5_000, 3, 5)[0],
    }[name]()


UNTUNED = {
    "heavy overlap": {"n_components": 6},
    "heavy tails": {"n_components": 7},
    "elongated": {"n_components": 12},
    "D=64": {"n_components": 10},
    "D=64, overlapping": {"n_components": 8},
    "K=256, diag": {"n_components": 256, "covariance_type": "diag"},
    "5,000 rows": {"n_components": 5},
}


def _our_fit(name):
    _warm_up()
    X = _untuned(name)
    seconds, model = timed(lambda: daskem.GaussianMixture(random_state=0, **UNTUNED[name]).fit(X))
    return seconds, model.lower_bound_, model.n_iter_


def _untuned_rows():
    for name, settings in UNTUNED.items():
        seconds, objective, n_iter = isolated(_our_fit, name)
        their_seconds, their_objective = isolated(_sklearn_fit, _untuned, name, random_state=0, **settings)
        yield (
            name,
            seconds,
            n_iter,
            their_seconds,
            times(their_seconds / seconds),
            f"{objective - their_objective:+.4f}",
        )


def untuned():
    header = ["data", "seconds", "iterations", "sklearn seconds", "speed", "mean log-likelihood gained"]
    print_table("Other data, with both libraries' defaults", header, _untuned_rows())


def main():
    if REFERENCE_DATA.exists():
        scene()
        published()
        sipu()
    else:
        print(f"\nThere is no reference data in {REFERENCE_DATA}. Set DASKEM_DATA to its folder.")
    large()
    untuned()
