"""Hundreds of components and thousands of features: starts that scale, and shortlists."""

import tracemalloc

import dask
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import daskem
from daskem import FactorMixture, GaussianMixture
from tests.cases import assert_same_bits, write_store

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def crowd(n_rows, n_features, n_components, spread=6.0):
    rng = np.random.default_rng(0)
    means = spread * rng.normal(size=(n_components, n_features))
    return means[rng.integers(n_components, size=n_rows)] + rng.normal(size=(n_rows, n_features)), means


KINDS = [
    *(GaussianMixture(20, covariance_type=each) for each in ("full", "tied", "diag", "spherical")),
    FactorMixture(20, 2),
]


@pytest.mark.parametrize("template", KINDS, ids=str)
def test_long_shortlists_give_the_dense_iterations_and_short_ones_a_lower_bound(template):
    X, _ = crowd(3000, 19, 20, 1.5)
    settings = {"algorithm": "em", "max_iter": 3, "tol": 0, "random_state": 0}
    dense, long, short = (
        type(template)(**template.get_params() | settings | {"n_candidates": n}).fit(X) for n in (None, 19, 2)
    )
    assert_allclose(long.means_, dense.means_, atol=1e-3)
    assert long.lower_bound_ == pytest.approx(dense.lower_bound_, abs=1e-4)
    assert short.score(X) - 0.5 < short.lower_bound_ < short.score(X)


def test_textbook_em_stays_exact():
    X, _ = crowd(9000, 3, 300)
    model = GaussianMixture(300, covariance_type="diag", algorithm="em", max_iter=2, random_state=0).fit(X)
    assert model.lower_bound_ == pytest.approx(model.score(X), rel=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("template", [GaussianMixture(300, covariance_type="diag"), FactorMixture(300, 1)], ids=str)
def test_a_default_fit_finds_every_cluster(template, dtype):
    X, means = crowd(24_000, 24, 300, 3.0)
    model = template.set_params(random_state=0).fit(X := X.astype(dtype))
    assert model.converged_
    assert cdist(means, model.means_).min(axis=1).max() < 1.5
    assert -1e-4 < model.score(X) - model.lower_bound_ < 0.02


def test_outlying_rows_keep_no_components_of_their_own():
    rng = np.random.default_rng(0)
    X = crowd(26_000, 48, 30, 0.5)[0] * np.where(rng.random((26_000, 1)) < 0.02, 3, 1)
    model = FactorMixture(260, 2, random_state=0).fit(X.astype(np.float32))
    assert not model.collapsed_.any()
    assert model.weights_.min() * len(X) > 10


def test_updates_within_a_pass_give_the_same_bits_anywhere(scheduler, tmp_path):
    path = write_store(tmp_path / "rows.zarr", crowd(60_000, 32, 260)[0].astype(np.float32), 4096)
    model = GaussianMixture(260, covariance_type="spherical", random_state=0).fit(path)
    with dask.config.set(scheduler="sync"):
        assert_same_bits(model, GaussianMixture(260, covariance_type="spherical", random_state=0).fit(path))
    assert 4 < model.n_passes_ <= 15


def test_a_fit_with_shortlists_resumes_and_is_saved(tmp_path):
    X, _ = crowd(3000, 19, 20, 1.0)
    settings = {"n_components": 20, "n_factors": 1, "n_candidates": 4, "random_state": 0, "tol": 0, "max_iter": 3}
    FactorMixture(**settings, checkpoint=tmp_path / "fit", callback=lambda now: now.iteration == 1).fit(X)
    assert_same_bits(
        model := FactorMixture(**settings, checkpoint=tmp_path / "fit").fit(X), FactorMixture(**settings).fit(X)
    )
    model.save(tmp_path / "model.npz")
    assert daskem.load(tmp_path / "model.npz").score(X) == model.score(X)


def test_a_wild_row_keeps_the_bound_true():
    X, _ = crowd(2000, 3, 20)
    model = GaussianMixture(20, random_state=0, algorithm="em", max_iter=1, n_candidates=3, warm_start=True).fit(X)
    X[5] = 1e25
    assert -np.inf < model.fit(X).lower_bound_ <= model.score(X) + 1e-9


@pytest.mark.parametrize(
    "kind", [daskem.PoissonMixture, daskem.CategoricalMixture, daskem.StudentTMixture, daskem.BayesianGaussianMixture]
)
def test_every_family_has_a_crowded_start(kind):
    X = np.abs(crowd(8000, 4, 10, 10)[0]).round()
    assert kind(260, random_state=0, max_iter=2).fit(X).score(X) > kind(1).fit(X).score(X) + 1


@pytest.mark.parametrize(("shape", "n_components"), [((40, 6000), 2), ((30_000, 2), 1500)])
def test_starts_hold_no_product_of_two_large_sizes(shape, n_components):
    X = np.random.default_rng(0).normal(size=shape)
    model = GaussianMixture(n_components, covariance_type="diag", random_state=0, max_iter=1)
    tracemalloc.start()
    try:
        model.fit(X)
        assert tracemalloc.get_traced_memory()[1] < 150e6
    finally:
        tracemalloc.stop()
