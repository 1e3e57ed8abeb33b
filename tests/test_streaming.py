"""Stepwise EM: `partial_fit`, and `algorithm="online"` on stores and on iterators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskem
from daskem import GaussianMixture
from tests.oracles import COVARIANCE_TYPES, assert_same_mixture, blobs, elongated
from tests.stores import counting_reads, stored

pytestmark = pytest.mark.filterwarnings("error")
X, LABELS = elongated(40_000, 4)


def online(n_components=4, **options):
    return GaussianMixture(n_components, algorithm="online", random_state=0, **options)


def fed(model, batches):
    for batch in batches:
        model.partial_fit(batch)
    return model


@pytest.fixture(scope="module")
def batch_fit():
    return GaussianMixture(4, random_state=0).fit(X)


@pytest.mark.parametrize("n_rows", [600_000, pytest.param(10_000_000, marks=pytest.mark.slow)])
def test_one_pass_over_a_store_comes_close_to_the_batch_fit(tmp_path, n_rows):
    rows, labels = elongated(n_rows, 6)
    best = GaussianMixture(6, random_state=0).fit(rows).lower_bound_
    for name, order in ("shuffled", slice(None)), ("sorted", np.argsort(labels)):
        model, n_reads = counting_reads(stored(tmp_path / name, rows[order], n_rows // 40), online(6).fit)
        assert model.score(rows) > best - 1e-3
        assert (model.n_samples_, model.stop_reason_, model.converged_) == (n_rows, "end_of_data", False)
        assert model.lower_bound_ == pytest.approx(best, abs=0.02)
        assert n_reads < 2  # the first batch is read for the start as well


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_one_component_is_exact_after_any_batches(covariance_type):
    model = fed(GaussianMixture(covariance_type=covariance_type), np.split(X + 1e6, [50, 51, 700, 9000]))
    assert_same_mixture(model, GaussianMixture(covariance_type=covariance_type).fit(X), 1e-7, shift=1e6)


@pytest.mark.parametrize("order", [slice(None), np.argsort(LABELS)], ids=["shuffled", "sorted"])
def test_partial_fit_comes_close_to_the_batch_fit(batch_fit, order):
    model = fed(GaussianMixture(4, random_state=0), np.split(X[order], 40))
    assert model.score(X) > batch_fit.lower_bound_ - 5e-3
    assert model.n_samples_ == len(X)


@pytest.mark.parametrize("order", [slice(None), np.argsort(LABELS)], ids=["shuffled", "sorted"])
def test_an_iterator_may_reuse_its_buffer(batch_fit, order):
    def reusing():
        buffer = np.empty((2000, 4))
        for batch in np.split(X[order], 20):
            buffer[:] = batch
            yield buffer
        buffer[:] = np.nan

    model = online().fit(reusing())
    assert_array_equal(model.means_, online().fit(iter(np.split(X[order], 20))).means_)
    assert model.score(X) > batch_fit.lower_bound_ - 1e-3
    assert model.n_samples_ == len(X)


def test_a_tiny_first_batch_does_no_lasting_harm(batch_fit):
    model = online().fit(iter(np.split(X, [4, 5, 10, 100, 5000, 20_000])))
    assert model.score(X) > batch_fit.lower_bound_ - 1e-3
    assert model.n_samples_ == len(X)


def test_empty_and_masked_batches_are_passed_over(batch_fit):
    nothing, masked = np.empty((0, 4)), np.full((7, 4), np.nan)
    model = online().fit(iter([nothing, masked, X[:20_000], masked, nothing, X[20_000:], masked]))
    assert (model.n_samples_, model.n_masked_) == (len(X), 21)
    assert model.score(X) > batch_fit.lower_bound_ - 1e-3
    before = model.means_
    assert_array_equal(model.partial_fit(masked).means_, before)


def test_partial_fit_goes_on_from_a_fit(batch_fit):
    model = fed(GaussianMixture(4, random_state=0).fit(X[:10_000]), np.split(X[10_000:], 10))
    assert model.n_samples_ == len(X)
    assert_same_mixture(model, batch_fit, 0.01)


def test_a_stream_survives_pickling():
    model = fed(GaussianMixture(4, random_state=0), np.split(X[:3000], 3))
    twin = pickle.loads(pickle.dumps(model))
    assert_array_equal(twin.partial_fit(X[3000:9000]).means_, model.partial_fit(X[3000:9000]).means_)


def test_weighted_batches_equal_repeated_rows():
    rows, counts = X[:900], np.random.default_rng(0).integers(0, 4, 900)
    model = GaussianMixture()
    for batch in np.split(np.arange(900), 3):
        model.partial_fit(rows[batch], sample_weight=counts[batch])
    assert_same_mixture(model, GaussianMixture().fit(rows.repeat(counts, axis=0)), 1e-9)
    batches = (daskem.open(rows[batch], weights=counts[batch]) for batch in np.split(np.arange(900), 3))
    assert_same_mixture(online(1).fit(batches), model, 1e-9)


def test_learning_decay_forgets_and_can_be_changed_on_the_way():
    before, after = ([blobs(300, [(x, 0), (x, 9)], seed)[0] for seed in range(60)] for x in (0, 1))
    remembering, forgetting = (fed(GaussianMixture(2, random_state=0), before) for _ in range(2))
    assert_allclose(fed(remembering, after).means_[:, 0], 0.5, atol=0.05)
    assert_allclose(fed(forgetting.set_params(learning_decay=0.5), after).means_[:, 0], 1, atol=0.07)


@pytest.mark.parametrize("change", [{"n_components": 3}, {"covariance_type": "diag"}])
def test_a_stream_cannot_change_its_model(change):
    model = GaussianMixture(4, random_state=0).partial_fit(X[:1000]).set_params(**change)
    with pytest.raises(ValueError, match="settings of the last fit"):
        model.partial_fit(X[1000:2000])


def test_batches_are_matched_by_column_name():
    frame = pd.DataFrame(X[:2000], columns=list("abcd"))
    batches = [frame[:1000], frame[1000:][list("dcba")]]
    for model in fed(GaussianMixture(), batches), online(1).fit(iter(batches)):
        assert_allclose(model.means_[0], frame.mean())
        assert list(model.feature_names_in_) == list("abcd")


def test_misused_streams_are_refused():
    with pytest.raises(ValueError, match="algorithm='online'"):
        GaussianMixture().fit(iter([X]))
    with pytest.raises(ValueError, match="0 samples"):
        online().fit(iter([]))
    with pytest.raises(ValueError, match="3 features"):
        online().fit(iter([X[:500], X[:500, :3]]))
    with pytest.raises(ValueError, match="own weights"):
        online().fit(iter([X]), sample_weight=np.ones(len(X)))
