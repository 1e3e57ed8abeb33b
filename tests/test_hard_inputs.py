"""Inputs on which EM commonly goes wrong, all with default settings."""

import tracemalloc
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn.exceptions import ConvergenceWarning

import daskem
from daskem import DegenerateFitWarning, GaussianMixture
from daskem.families.gaussian.family import Gaussian
from tests.oracles import COVARIANCE_TYPES, agreement, assert_same_mixture, blobs, em_step

pytestmark = pytest.mark.filterwarnings("error")
every_type = pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
B, TRUTH = blobs(2000)


def fit(X, n_components=2, seed=0, **options):
    return GaussianMixture(n_components, random_state=seed, **options).fit(X)


@every_type
@pytest.mark.parametrize(
    ("dtype", "shift", "scale"),
    [("f4", 1e4, 1), ("f8", 1.7e9, 1), ("f8", 0, 1e-4), ("f8", 0, 1e-60), ("f8", 0, 1e60), ("f4", 0, 1e-25)],
)
def test_shifted_or_scaled_rows_give_the_same_fit(covariance_type, dtype, shift, scale):
    model = fit((B * scale + shift).astype(dtype), covariance_type=covariance_type)
    assert_same_mixture(model, fit(B, covariance_type=covariance_type), 1e-4, shift, scale)


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(
    covariance_type=st.sampled_from(["full", "tied", "diag"]),
    exponents=st.lists(st.integers(-12, 12), min_size=3, max_size=3),
    offsets=st.lists(st.floats(-1e6, 1e6), min_size=3, max_size=3),
    chunk=st.integers(200, 1500),
)
def test_units_origins_and_chunks_do_not_matter(covariance_type, exponents, offsets, chunk):
    X, _ = blobs(1500, [(0, 0, 0), (4, 0, 1), (0, 4, 3)])
    scale = 10.0 ** np.array(exponents)
    moved = da.from_array((X + offsets) * scale, chunks=(chunk, 2))
    model, reference = (fit(each, 3, covariance_type=covariance_type) for each in (moved, X))
    assert_same_mixture(model, reference, 2e-3, scale * offsets, scale)
    assert model.lower_bound_ + np.log(scale).sum() == pytest.approx(reference.lower_bound_, abs=1e-6)


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag"])
def test_a_wide_column_of_noise_does_not_hide_the_groups(covariance_type):
    X, truth = blobs(2000, [(0, 0), (8, 0)])
    X[:, 1] *= 1000
    for seed in range(5):
        assert agreement(fit(X, seed=seed, covariance_type=covariance_type).predict(X), truth) > 0.999


@every_type
@pytest.mark.parametrize("distance", [1e4, 1e9])
def test_tight_clusters_far_apart_keep_their_variances(covariance_type, distance):
    X, _ = blobs(3000, [(0, 0), (distance, distance), (-distance, 2 * distance)])
    assert_allclose(fit(X, 3, covariance_type=covariance_type).covariance_matrices(), [np.eye(2)] * 3, atol=0.15)


@pytest.mark.parametrize("covariance_type", ["full", "diag", "spherical"])
@pytest.mark.parametrize("outlier", [1e4, 1e12])
def test_a_wild_outlier_does_not_inflate_healthy_components(covariance_type, outlier):
    with pytest.warns(DegenerateFitWarning, match="collapsed"):
        model = fit(np.vstack([B, [outlier, -outlier]]), 3, covariance_type=covariance_type)
    assert model.collapsed_.sum() == 1
    assert_allclose(model.covariance_matrices()[~model.collapsed_], [np.eye(2)] * 2, atol=0.15)


@every_type
@pytest.mark.parametrize("outlier", [1e4, 1e10])
def test_nor_does_one_that_the_sample_lacks(covariance_type, outlier):
    X, _ = blobs(400_000)
    X[777] = outlier
    with warnings.catch_warnings(action="ignore", category=DegenerateFitWarning):
        model = fit(X, 3, covariance_type=covariance_type)
    assert_allclose(model.covariance_matrices()[model.weights_ > 0.4], [np.eye(2)] * 2, atol=0.02)


@every_type
@pytest.mark.parametrize("value", [0.0, 0.1, 1.7e9])
def test_a_constant_column_is_named_and_changes_no_label(covariance_type, value):
    frame = pd.DataFrame({"x": B[:, 0], "flat": value, "y": B[:, 1]})
    with pytest.warns(DegenerateFitWarning, match="'flat' never changes"):
        model = fit(frame, covariance_type=covariance_type)
    assert agreement(np.asarray(model.predict(frame)), TRUTH) == 1
    assert not model.collapsed_.any()


@pytest.mark.parametrize("covariance_type", ["full", "tied"])
@pytest.mark.parametrize(("dtype", "shift"), [("f8", 0), ("f4", 0), ("f4", 1000)])
def test_a_sum_of_columns_is_named_and_changes_no_label(covariance_type, dtype, shift):
    X = (B + shift).astype(dtype)
    X = np.column_stack([X, X.sum(axis=1)])
    with pytest.warns(DegenerateFitWarning, match="column 2 follows from"):
        model = fit(X, covariance_type=covariance_type)
    assert agreement(model.predict(X), TRUTH) == 1
    assert not model.collapsed_.any()


@pytest.mark.parametrize("extra", [np.full(len(B), 3.0), B.sum(axis=1)], ids=["constant", "sum"])
def test_a_redundant_column_does_not_change_the_choice_of_k(extra):
    with pytest.warns(DegenerateFitWarning, match="column 2"):
        found = daskem.select(GaussianMixture(random_state=0), np.column_stack([B, extra]), n_components=range(1, 5))
    assert found.best_.n_components == 2


@pytest.mark.parametrize(("dtype", "scale", "shift"), [("u1", 15, 80), ("i2", 2500, -8000), (">i4", 1e8, 0)])
def test_integers_count_as_their_values(dtype, scale, shift):
    X = (B * scale + shift).astype(dtype)
    model, reference = fit(X), fit(X.astype(float))
    assert_allclose(model.means_, reference.means_, rtol=1e-10)
    assert_allclose(model.covariances_, reference.covariances_, rtol=1e-10)
    assert_allclose(model.score_samples(X), reference.score_samples(X.astype(float)), rtol=1e-10)


@pytest.mark.parametrize("algorithm", ["auto", "em", "online"])
def test_too_few_distinct_rows_are_counted(algorithm):
    with pytest.raises(ValueError, match="3 distinct rows"):
        fit(np.tile([[1.0, 2], [3, 4], [5, 7]], (100, 1)), 5, algorithm=algorithm)


@pytest.mark.parametrize("n_features", [1, 2])
def test_collapse_onto_rounded_values_does_not_win_a_selection(n_features):
    X = np.random.default_rng(0).normal(0, 2, (2000, n_features)).round()
    found = daskem.select(GaussianMixture(random_state=0), X, n_components=range(1, 11))
    assert found.best_.n_components == 1
    for model, collapsed in zip(found.models_, found.table_["collapsed"], strict=True):
        assert model.weights_.min() > 0
        assert collapsed == (np.linalg.eigvalsh(model.covariances_).min() < 0.02)


def test_collapse_is_reported():
    X = np.random.default_rng(0).normal(0, 1, 2000).round()
    with pytest.warns(DegenerateFitWarning, match="collapsed"):
        model = fit(X, len(np.unique(X)))
    assert model.collapsed_.any()


def test_few_sparse_rows_give_a_usable_model_and_advice():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 120)) * (rng.random((300, 120)) < 0.1)
    with pytest.warns(DegenerateFitWarning, match="'diag' or a prior"):
        model = fit(X[:150], 3)
    assert model.score(X[150:]) > -1000


@pytest.mark.parametrize("learning_decay", [1.0, 0.7, 0.5])
def test_a_cluster_that_leaves_a_stream_is_recovered(learning_decay):
    means, model = np.array([(10, 10), (16, 16)]), GaussianMixture(2, random_state=0, learning_decay=learning_decay)
    for seed, present in enumerate([2] * 3 + [1] * 300 + [2] * 40):
        model.partial_fit(blobs(200, means[:present], seed)[0])
    assert_allclose(np.sort(model.means_, axis=0), means, atol=0.2)
    assert_allclose(model.covariances_, [np.eye(2)] * 2, atol=0.3)


@pytest.mark.parametrize("options", [{}, {"algorithm": "em", "max_iter": 20_000}], ids=["auto", "em"])
@pytest.mark.parametrize("seed", range(3))
def test_converged_means_that_little_is_left_to_gain(options, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(10_000, 1)) + 2 * (rng.random((10_000, 1)) < 0.2)
    model = fit(X, seed=seed, **options)
    limit = fit(X, tol=1e-13, weights_init=[0.8, 0.2], means_init=[[0], [2]], precisions_init=np.ones((2, 1, 1)))
    assert model.converged_
    assert model.lower_bound_ > limit.lower_bound_ - 2e-6
    assert model.weights_.max() == pytest.approx(0.8, abs=0.06)


@pytest.mark.parametrize(("n_features", "centre"), [(1, 0.0), (1, 0.7), (2, 0.0), (2, 0.7)])
def test_a_small_clump_inside_a_cluster_is_found(n_features, centre):
    for seed in range(5):
        X = np.random.default_rng(seed).normal(size=(5000, n_features))
        X[:200] = centre + 0.1 * X[:200]
        model = fit(X, seed=seed)
        clump = model.weights_.argmin()
        assert model.weights_[clump] == pytest.approx(0.04, abs=0.025)
        assert_allclose(model.means_[clump], centre, atol=0.06)


@pytest.mark.parametrize("algorithm", ["auto", "em", "online"])
def test_sorted_rows_fit_as_shuffled_ones(algorithm):
    X, truth = blobs(30_000, [(0, 0), (8, 0), (0, 8), (8, 8), (16, 4)])
    ordered = da.from_array(X[np.argsort(truth)], chunks=(2000, 2))
    assert_same_mixture(fit(ordered, 5, algorithm=algorithm), fit(X, 5), 5e-3)


@every_type
def test_a_start_from_means_alone_takes_the_rest_from_them(covariance_type):
    X = np.vstack([B[TRUTH == 0], 20 + 3 * B[TRUTH == 0][:250]])
    for means, order in ([[0, 0], [20, 20]], [0, 1]), ([[20, 20], [0, 0]], [1, 0]):
        start = fit(X, means_init=means, max_iter=0, covariance_type=covariance_type)
        assert_array_equal(start.means_, means)
        assert start.weights_[order[1]] == pytest.approx(250 / len(X))
        if covariance_type != "tied":
            assert_allclose(start.covariance_matrices()[order, 0, 0], [1, 9], rtol=0.2)


def test_masked_values_are_missing():
    mask = np.random.default_rng(1).random(B.shape) < 0.1
    masked = np.ma.masked_array(np.where(mask, -9999, B), mask)
    model = fit(masked)
    assert_same_mixture(model, fit(np.where(mask, np.nan, B)), 1e-12)
    assert_same_mixture(model, fit(B), 0.1)
    assert model.n_masked_ == mask.all(axis=1).sum() > 0
    assert_array_equal(model.predict(masked) == -1, mask.all(axis=1))


@every_type
def test_samples_are_independent_rows(covariance_type):
    model = fit(B @ [[1, 0.5], [0, 2]], covariance_type=covariance_type)
    X, labels = model.sample(40_000)
    assert (np.diff(labels) != 0).mean() == pytest.approx(0.5, abs=0.02)
    for k, covariance in enumerate(model.covariance_matrices()):
        assert_allclose(X[labels == k].mean(axis=0), model.means_[k], atol=0.06)
        assert_allclose(np.cov(X[labels == k].T), covariance, atol=0.15)
    assert not np.array_equal(model.sample(5)[0], model.sample(5)[0])
    assert_array_equal(model.sample(5, random_state=1)[0], model.sample(5, random_state=1)[0])


def test_800_dimensions_do_not_underflow():
    X, truth = blobs(600, [np.zeros(800), np.full(800, 0.6)])
    model = fit(X, covariance_type="diag")
    joint = norm.logpdf(X[:, None], model.means_, np.sqrt(model.covariances_)).sum(axis=2) + np.log(model.weights_)
    assert_allclose(model.score_samples(X), np.logaddexp.reduce(joint, axis=1), rtol=1e-12)
    assert agreement(model.predict_proba(X).argmax(axis=1), truth) == 1


@every_type
def test_values_far_out_score_rightly(covariance_type):
    model, far = fit(B, covariance_type=covariance_type), np.array([[66.0, 66], [-60, -60], [60, -55], [1e6, 0]])
    expected = em_step(far, model.weights_, model.means_, model.covariance_matrices())
    assert_allclose(model.score_samples(far), expected.scores, rtol=1e-12)
    assert_allclose(model.predict_proba(far), expected.probabilities, atol=1e-10)


def test_empty_and_unknown_chunks_fit_as_any():
    reference = fit(B)
    with_empty = da.from_array(B, chunks=((0, 5, 5, 0, 1990), 2))
    padded = da.from_array(np.vstack([np.full((700, 2), 99.0), B]), chunks=(500, 2))
    for X in with_empty, padded[padded[:, 0] < 99]:
        model = fit(X)
        assert_same_mixture(model, reference, 1e-6)
        assert agreement(model.predict(X).compute(), TRUTH) == 1


def test_46000_features_are_refused_before_allocating():
    X = da.zeros((1_000_000, 46_000), chunks=(100_000, 46_000))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"GB.*diag"):
            fit(X, 8)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("algorithm", ["auto", "em"])
@pytest.mark.parametrize(("fault", "reason"), [(3.0, "objective_fell"), (np.nan, "not_finite")])
def test_a_faulty_m_step_is_not_convergence(algorithm, fault, reason):
    class Drifting(Gaussian):
        def maximize(self, params, statistics, counts):
            result = super().maximize(params, statistics, counts)
            return result.replace(means=result.means + fault)

    class Faulty(GaussianMixture):
        def _family(self, n_features):
            return Drifting()

    start = {"weights_init": [0.5, 0.5], "means_init": [[0, 0], [6, 6]], "precisions_init": [np.eye(2)] * 2}
    with pytest.warns(ConvergenceWarning, match="parameters before it were kept"):
        model = Faulty(2, algorithm=algorithm, **start).fit(B)
    assert (model.stop_reason_, model.converged_) == (reason, False)
    assert_array_equal(model.means_, start["means_init"])
    assert model.lower_bound_ == pytest.approx(model.score(B))
