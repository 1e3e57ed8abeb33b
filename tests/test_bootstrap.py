"""Standard errors against theory, and intervals against the truth."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import daskem
from daskem import GaussianMixture
from tests.cases import rows_for, write_store


def two(n_rows, seed=0, apart=12.0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_rows, 1)) + apart * (rng.random((n_rows, 1)) < 0.3)


def assert_theory(model, found, n_rows):
    """For clusters far apart."""
    errors, sizes = found.standard_errors_, model.weights_ * n_rows
    assert_allclose(errors["weights_"], (0.21 / n_rows) ** 0.5, rtol=0.2)
    assert_allclose(errors["means_"].ravel(), sizes**-0.5, rtol=0.2)
    assert_allclose(errors["covariances_"].ravel(), (2 / sizes) ** 0.5, rtol=0.25)


def test_errors_are_those_of_theory():
    model = GaussianMixture(2, random_state=0).fit(X := two(2000))
    assert_theory(model, found := daskem.bootstrap(model, X, random_state=0), 2000)
    low, high = found.interval(0.9)["means_"]
    assert_allclose(high - low, 2 * 1.645 * found.standard_errors_["means_"], rtol=0.15)
    assert "means[1, 0]" in repr(found)


def test_counted_rows_are_resampled_as_the_rows_would_be():
    values, counts = np.unique(two(100_000).round(1), return_counts=True)
    model = GaussianMixture(2, random_state=0).fit(values, sample_weight=counts)
    assert_theory(model, daskem.bootstrap(model, values, random_state=0, sample_weight=counts), 100_000)


def test_a_store_takes_few_reads_and_its_chunks_change_nothing(tmp_path):
    model = GaussianMixture(2, random_state=0).fit(X := two(400_000, apart=3))
    one, other = (daskem.bootstrap(model, write_store(tmp_path / f"{n}.zarr", X, n), 6, 0) for n in (400_000, 70_000))
    assert one.n_passes_ <= 4
    assert_allclose(one.replicates_["means_"], other.replicates_["means_"], rtol=1e-8)


@pytest.mark.parametrize("name", [name for name in daskem.ESTIMATORS if not name.endswith("hmm")])
def test_every_mixture_has_errors_in_its_attributes_shapes(name):
    model = daskem.ESTIMATORS[name](n_components=2, random_state=0).fit(X := rows_for(name))
    found = daskem.bootstrap(model, X, 5, 0)
    assert len(found.standard_errors_) > 1
    assert all(np.shape(errors) == np.shape(getattr(model, key)) for key, errors in found.standard_errors_.items())
    assert 0.005 < found.standard_errors_["weights_"][0] < 0.1
    assert "weights[0]" in found._repr_html_()


@pytest.mark.slow
def test_intervals_cover_the_truth():
    covered = []
    for seed in range(150):
        model = GaussianMixture(2, means_init=[[0], [3.5]], weights_init=[0.7, 0.3]).fit(X := two(1500, seed, 3.5))
        intervals = daskem.bootstrap(model, X, random_state=seed).interval(0.95)
        truth = {"weights_": [0.7, 0.3], "means_": [0, 3.5], "covariances_": [1, 1]}
        covered.append(
            [(intervals[name][0].ravel() < truth[name]) & (truth[name] < intervals[name][1].ravel()) for name in truth]
        )
    print(shares := np.mean(covered, axis=(0, 2)))
    assert 0.92 <= shares.min() <= shares.max() <= 0.98
