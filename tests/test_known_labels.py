"""Known components, the classifier, and the noise component."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal
from sklearn.datasets import load_wine
from sklearn.utils.estimator_checks import parametrize_with_checks

import daskem
from daskem import GaussianMixture, MixtureClassifier
from tests.cases import rows_for, write_store


def classes(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.choice(3, n_rows, p=[0.6, 0.3, 0.1])
    return np.array([[0, 0], [5, 0], [0, 5]])[y] + rng.normal(size=(n_rows, 2)) * (1 + 0.2 * y[:, None]), y


def joint_logs(X, weights, means, covariances):
    return np.log(weights) + np.transpose(
        [multivariate_normal.logpdf(X, *each) for each in zip(means, covariances, strict=True)]
    )


def test_the_objective_is_that_of_rows_and_labels_together():
    X, y = classes(500)
    known = np.where(np.arange(500) % 4, -1, y)
    model = GaussianMixture(3, random_state=0).fit(X, labels=known)
    joint = joint_logs(X, model.weights_, model.means_, model.covariances_)
    assert model.lower_bound_ == pytest.approx(
        np.where(known < 0, logsumexp(joint, axis=1), joint[range(500), known]).mean()
    )


@pytest.mark.parametrize("name", [name for name in daskem.ESTIMATORS if not name.endswith("hmm")])
@pytest.mark.parametrize("first", [0, 1])
def test_labels_number_the_components_of_every_mixture(name, first):
    X, truth = rows_for(name), (np.arange(300) // 25 + first) % 2
    model = daskem.ESTIMATORS[name](n_components=2, random_state=0).fit(
        X, labels=np.where(np.arange(300) % 10, -1, truth)
    )
    assert (model.predict(X) == truth).mean() > 0.9


def test_a_few_labels_among_more_rows_than_the_sample():
    X, y = classes(600_000)
    known = np.where(np.arange(len(y)) % 20_000, -1, (y + 1) % 3)
    assert (GaussianMixture(3, random_state=0).fit(X, labels=known).predict(X) == (y + 1) % 3).mean() > 0.95


def test_labels_in_a_column_or_a_variable_are_no_feature():
    X, y = classes(300)
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(kind=pd.array(y, "Int64"))
    frame.loc[20:, "kind"] = None
    expected = GaussianMixture(3, random_state=0).fit(X, labels=np.where(np.arange(300) < 20, y, -1)).means_
    for table in frame, xr.Dataset.from_dataframe(frame.astype(float)):
        assert_allclose(GaussianMixture(3, random_state=0).fit(table, labels="kind").means_, expected, atol=1e-6)


@pytest.mark.parametrize(("label", "cause"), [(3, "has 3"), (-2, "-2"), (0.5, "0.5"), ("cat", "MixtureClassifier")])
def test_bad_labels(label, cause):
    with pytest.raises(ValueError, match=cause):
        GaussianMixture(3).fit(classes(100)[0], labels=np.full(100, label))


def test_wine_with_a_fifth_of_its_labels():
    X, y = load_wine(return_X_y=True)
    model = GaussianMixture(3, covariance_type="tied", random_state=0).fit(
        X, labels=np.where(np.arange(len(y)) % 5, -1, y)
    )
    assert (model.predict(X) == y).mean() >= 0.97


@pytest.mark.filterwarnings("ignore::daskem.DegenerateFitWarning")
@parametrize_with_checks(
    [MixtureClassifier()],
    expected_failed_checks=lambda _: dict.fromkeys(
        ["check_fit1d", "check_fit2d_predict1d"], "a 1-D array is one feature"
    ),
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_one_full_component_gives_the_gaussian_posteriors(tmp_path):
    X, y = classes(400)
    names = np.array(["sea", "field", "wood", None], object)[np.where(np.arange(400) < 300, y, 3)]
    model = MixtureClassifier(GaussianMixture(1)).fit(X, names)
    own = [X[names == name] for name in ("field", "sea", "wood")]
    joint = joint_logs(
        X, list(map(len, own)), [each.mean(axis=0) for each in own], [np.cov(each.T, bias=True) for each in own]
    )
    model.save(tmp_path / "model.npz")
    for each in model, daskem.load(tmp_path / "model.npz"):
        assert_allclose(each.predict_proba(X), softmax(joint, axis=1), atol=1e-10)
        assert_array_equal(each.predict(np.r_[X, [[np.nan, np.nan]]]), [*model.classes_[joint.argmax(axis=1)], ""])
    model.write(X, tmp_path / "out.csv", proba=True)
    assert_allclose(pd.read_csv(tmp_path / "out.csv").probability_sea, softmax(joint, axis=1)[:, 1], atol=1e-9)


def test_large_classes_share_their_reads(scheduler, tmp_path):
    X, y = classes(300_000)
    labels = np.where(np.arange(len(y)) % 7, 10 * y, -1)
    model = MixtureClassifier(GaussianMixture(1)).fit(
        path := write_store(tmp_path / "x.zarr", X, 50_000), da.from_array(labels, 50_000)
    )
    assert model.classes_.tolist() == [0, 10, 20]
    assert model.estimators_[0].n_passes_ <= 4
    assert_allclose(
        [each.means_[0] for each in model.estimators_], [X[labels == k].mean(axis=0) for k in (0, 10, 20)], atol=1e-9
    )
    assert (model.predict(path).compute() == 10 * y).mean() > 0.95


def test_noise_takes_the_clutter(tmp_path):
    rng = np.random.default_rng(0)
    X = np.r_[classes(1000)[0], rng.uniform(-20, 30, (1000, 2))]
    best = daskem.select(GaussianMixture(noise=True, random_state=0), X, n_components=range(1, 5)).best_
    assert (best.n_components, best.weights_.sum() + best.noise_weight_) == (3, pytest.approx(1))
    assert best.noise_weight_ == pytest.approx(0.5, abs=0.02)
    noise = np.log(best.noise_weight_ / np.ptp(X, axis=0).prod())
    joint = np.c_[joint_logs(X, best.weights_, best.means_, best.covariances_), np.full(2000, noise)]
    best.save(tmp_path / "model.npz")
    assert_allclose(daskem.load(tmp_path / "model.npz").score_samples(X), logsumexp(joint, axis=1))
    assert_array_equal(best.predict(X), joint.argmax(axis=1))
    assert (best.sample(4000, 0)[1] == 3).mean() == pytest.approx(0.5, abs=0.04)
    daskem.testing.check_model(GaussianMixture(2, noise=True), np.where(rng.random(X.shape) < 0.05, np.nan, X))


def test_the_minefield_has_two_clusters(reference_data):
    rows = daskem.open(reference_data / "chevron.csv", variables=["x", "y"])
    found = daskem.select(GaussianMixture(noise=True, random_state=0), rows, n_components=range(1, 6))
    assert found.best_.n_components == 2
    assert found.table_["bic"].min() < 21_128 + 15  # mclust's is of a model with fewer parameters
