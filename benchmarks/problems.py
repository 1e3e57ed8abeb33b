"""Problems for the default fit: real and generated, small and large, for every model. Every third is kept aside."""

from collections.abc import Callable
from functools import partial
from pydoc_data.topics import topics
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
import zarr

from benchmarks.datasets import clusters, sticky_chain
from benchmarks.defaults import elongated
from benchmarks.harness import REFERENCE_DATA
from benchmarks.rivals import SETTINGS, make_rows


class Problem(NamedTuple):
    name: str
    make: Callable
    n_components: int
    model: str = "gaussian"
    covariance_type: str | None = None
    others: tuple = ()

    @property
    def settings(self):
        return {"n_components": self.n_components, **dict(self.others)} | (
            {"covariance_type": self.covariance_type} if self.covariance_type else {}
        )

    def split(self):
        """Rows to fit and rows to hold out: a random fifth, or the end of a sequence."""
        X = np.asarray(self.make())
        X = X.reshape(len(X), -1)
        X = X if self.model.endswith("hmm") else X[np.random.default_rng(0).permutation(len(X))]
        return np.split(X, [4 * len(X) // 5])


def table(name):
    return pd.read_csv(REFERENCE_DATA / f"{name}.csv").drop(columns="class", errors="ignore").select_dtypes("number")


def sipu(name):
    with np.load(REFERENCE_DATA / "sipu.npz") as sets:
        return sets[name].astype(float)


def ocean(depths=(0, 200, 600, 1000)):
    dataset = xr.load_dataset(REFERENCE_DATA / "levitus.nc").sel(depth=list(depths))
    X = dataset.to_stacked_array("feature", [dim for dim in dataset.dims if dim != "depth"]).values
    X = X.reshape(-1, X.shape[-1])
    return X[~np.isnan(X).any(axis=1)].astype(float)


def scene():
    return zarr.open_array(REFERENCE_DATA / "sentinel2.zarr", mode="r")[::3, ::3].reshape(-1, 4).astype(float)


def english():
    """Letters and spaces of Python's own manual. The rare z counts as y."""
    codes = np.frombuffer(" ".join(topics["execmodel"].lower().split()).encode("ascii", "ignore"), np.uint8)
    return np.where((codes >= 97) & (codes <= 122), np.minimum(codes - 96, 25), 0).astype(int)


def uneven(n_rows, n_features, n_components, seed, spread=4):
    """Clusters of very different sizes and widths."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(n_components, n_rows, p=rng.dirichlet(np.full(n_components, 1.0)))
    means = spread * rng.normal(size=(n_components, n_features))
    scales = np.exp(0.7 * rng.normal(size=(n_components, 1)))
    return means[labels] + scales[labels] * rng.normal(size=(n_rows, n_features))


def clump(n_rows, n_features, share, width):
    X = np.random.default_rng(1).normal(size=(n_rows, n_features))
    X[: n_rows // 2] += 9
    X[-int(share * n_rows) :] = 2 / n_features**0.5 + width * X[-int(share * n_rows) :]
    return X


def with_holes(X, share):
    return np.where(np.random.default_rng(2).random(X.shape) < share, np.nan, X)


def heavy_tails(n_rows, n_features, n_components):
    X, means, labels = clusters(n_rows, n_features, n_components, 7.0)
    return means[labels] + (X - means[labels]) / np.sqrt(np.random.default_rng(5).chisquare(3, (n_rows, 1)) / 3)


def cycle(model, n_rows, n_states, stay=0.1):
    rng = np.random.default_rng(3)
    states = np.cumsum(rng.random(n_rows) > stay) % n_states
    if model == "categorical":
        shares = rng.dirichlet(np.ones(12), n_states).cumsum(axis=1)
        return (rng.random((n_rows, 1)) > shares[states]).sum(axis=1)
    centres = 0.8 * rng.normal(size=(n_states, 3))[states]
    return rng.poisson(3 * np.exp(centres / 2)) if model == "poisson" else centres + rng.normal(size=centres.shape)


def dynamics(n_rows, n_features, n_states):
    """States with the same mean and the same noise, which differ only in how a step follows the last."""
    rng = np.random.default_rng(6)
    turns = 0.8 * np.linalg.qr(rng.normal(size=(n_states, n_features, n_features)))[0]
    X = rng.normal(size=(n_rows, n_features))
    for t, state in enumerate(sticky_chain(n_rows, n_states)[1:]):
        X[t + 1] += turns[state] @ X[t]
    return X


def regimes(n_rows, n_states, n_members):
    """Each state's clusters lie among the others'."""
    rng = np.random.default_rng(7)
    means = 4 * rng.normal(size=(n_states, n_members, 2))
    return means[sticky_chain(n_rows, n_states), rng.integers(n_members, size=n_rows)] + rng.normal(size=(n_rows, 2))


def _overlapping(model, *shape):
    return Problem(f"overlapping {model}, {shape[0]:,}", partial(make_rows, model, *shape), shape[2], model)


def _table(name, n_components, covariance_type=None, model="gaussian"):
    title = f"{name.rpartition('/')[2]}, {covariance_type or model}"
    return Problem(title, partial(table, name), n_components, model, covariance_type)


REAL = [
    _table("faithful", 3, "tied"),
    _table("mclust/iris", 3, "full"),
    _table("mclust/crabs", 4, "full"),
    _table("mclust/wine", 3, "diag"),
    _table("mclust/ais", 3, "tied"),
    _table("mclust/thyroid", 3, "full"),
    _table("mclust/hawks", 4, "full"),
    _table("mclust/wdbc3", 3, "full"),
    _table("mclust/digits10", 10, "full"),
    _table("mclust/pbmc10", 8, "diag"),
    _table("gvhd_pos", 6, "full"),
    _table("hidalgo_stamps", 4, "full"),
    _table("gvhd_pos", 5, model="student-t"),
    _table("mclust/diabetes", 3, model="student-t"),
    _table("surveys/carcinoma", 3, model="categorical"),
    _table("surveys/gss82", 3, model="categorical"),
    _table("mclust/digits10", 12, "spherical"),
    Problem("s3", partial(sipu, "s3"), 15),
    Problem("a3", partial(sipu, "a3"), 50, covariance_type="diag"),
    Problem("ocean, K=6", ocean, 6),
    Problem("ocean at two depths", partial(ocean, (50, 400)), 10),
    Problem("scene", scene, 8),
    Problem("earthquakes", lambda: table("earthquakes").iloc[:, -1], 3, "poisson-hmm"),
    Problem("faithful in turn", partial(table, "faithful"), 3, "gaussian-hmm", "full"),
]
GENERATED = [
    Problem("English", english, 2, "categorical-hmm"),
    Problem("uneven, D=2", partial(uneven, 3000, 2, 8, 0), 8),
    Problem("uneven, D=5", partial(uneven, 20_000, 5, 12, 1, 2), 12),
    Problem("uneven, D=1", partial(uneven, 10_000, 1, 5, 2), 5),
    Problem("uneven, diag", partial(uneven, 50_000, 10, 30, 3, 1.5), 30, covariance_type="diag"),
    Problem("uneven, variational", partial(uneven, 2000, 3, 6, 4), 10, "bayesian-gaussian"),
    Problem("uneven, with holes", lambda: with_holes(uneven(5000, 4, 5, 5), 0.2), 5),
    Problem("elongated", lambda: elongated(100_000, 10, 12)[0], 12),
    Problem("elongated, D=32", lambda: elongated(20_000, 32, 6)[0], 6),
    Problem("clump of 3%", partial(clump, 6000, 1, 0.03, 0.05), 3),
    Problem("clump of 0.2%", partial(clump, 400_000, 2, 0.002, 0.02), 3),
    Problem("clump of 1%", partial(clump, 50_000, 4, 0.01, 0.1), 3),
    Problem("heavy tails", partial(heavy_tails, 20_000, 4, 6), 6, "student-t"),
    _overlapping("gaussian", 4000, 6, 4),
    _overlapping("bayesian-gaussian", 4000, 6, 4),
    _overlapping("bernoulli", 20_000, 20, 6),
    _overlapping("poisson", 20_000, 8, 8),
    _overlapping("categorical", 10_000, 12, 5),
    _overlapping("gaussian-hmm", 20_000, 4, 6),
    _overlapping("bernoulli-hmm", 10_000, 8, 4),
    _overlapping("categorical-hmm", 10_000, 3, 3),
    Problem("a cycle of reals", partial(cycle, "gaussian", 5000, 4), 4, "gaussian-hmm"),
    Problem("a cycle of counts", partial(cycle, "poisson", 5000, 3), 3, "poisson-hmm"),
    Problem("a cycle of symbols", partial(cycle, "categorical", 8000, 3), 3, "categorical-hmm"),
]
COMPOSED = [
    Problem("elongated, factors", lambda: elongated(10_000, 24, 5)[0], 5, "factor", others=(("n_factors", 3),)),
    Problem("regimes of dynamics", partial(dynamics, 6000, 3, 3), 3, "autoregressive-hmm"),
    Problem("regimes of mixtures", partial(regimes, 5000, 3, 2), 3, "gmm-hmm", others=(("n_mix", 2),)),
    Problem(
        "overlapping mixed",
        partial(make_rows, "mixed", 5000, 7, 3),
        3,
        "mixed",
        others=tuple(SETTINGS["mixed"].items()),
    ),
    Problem("regimes of mixtures, K=4", partial(regimes, 8000, 4, 3), 4, "gmm-hmm", others=(("n_mix", 3),)),
    Problem("regimes of dynamics, K=4", partial(dynamics, 10_000, 2, 4), 4, "autoregressive-hmm"),
]
PROBLEMS = GENERATED + REAL * REFERENCE_DATA.exists() + COMPOSED
KEPT_ASIDE = {problem.name for problem in PROBLEMS[2::3]}
