"""Transformations against scikit-learn's, and tail probabilities against the uniform distribution."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import daskem
from daskem import GaussianMixture, Preprocess
from tests.cases import blobs, write_store

X = np.exp(
    0.3 * blobs(3000) @ np.random.default_rng(0).normal(size=(3, 6))
    + 0.05 * np.random.default_rng(1).normal(size=(3000, 6))
)
KINDS = [name for name, kind in daskem.ESTIMATORS.items() if "preprocess" in kind().get_params()]


@pytest.mark.parametrize("pca", [None, 2, 0.9])
def test_a_fit_equals_scikit_learns_pipeline_followed_by_ours(pca, tmp_path):
    transformed = make_pipeline(StandardScaler(), *[PCA(pca)] * bool(pca)).fit_transform(np.log(X))
    path, expected = write_store(tmp_path / "x.zarr", X, 700), GaussianMixture(3, random_state=0).fit(transformed)
    model = GaussianMixture(3, preprocess=Preprocess(log=True, standardize=True, pca=pca), random_state=0).fit(path)
    assert_allclose(daskem.as_array(model.without_preprocess(X)[1]), transformed, atol=1e-9)
    assert_allclose(model.means_, expected.means_, atol=1e-4)
    assert model.n_passes_ == expected.n_passes_ + 1


@pytest.mark.parametrize("name", KINDS)
def test_every_model_of_real_values_saves_it(name, tmp_path):
    frame, settings = pd.DataFrame(X[:400], columns=list("abcdef")), Preprocess(arcsinh=5, pca=3)
    model = daskem.ESTIMATORS[name](n_components=2, preprocess=settings, random_state=0, tol=1e-3).fit(frame)
    model.save(tmp_path / "model.npz")
    loaded, (plain, _) = daskem.load(tmp_path / "model.npz"), model.without_preprocess(frame)
    assert loaded.score(frame[list("fedcba")]) == pytest.approx(
        plain.score(PCA(3).fit_transform(np.arcsinh(X[:400] / 5)))
    )
    assert "PC1" in str(loaded)
    assert_allclose(loaded.profiles(frame).loc[0, "mean"], frame[loaded.predict(frame) == 0].mean())


def test_missing_cells_are_handled_or_counted():
    holes = X.copy()
    holes[::10, 2] = np.nan
    scaled = GaussianMixture(preprocess=Preprocess(standardize=True)).fit(holes)
    assert_allclose(scaled.preprocess_.scale, np.nanstd(holes, axis=0))
    rotated = GaussianMixture(preprocess=Preprocess(pca=2)).fit(holes)
    assert (scaled.n_masked_, rotated.n_masked_, rotated.predict(holes)[0]) == (0, 300, -1)


def test_streams_and_selections_share_one_transformation():
    template = GaussianMixture(preprocess=Preprocess(standardize=True), random_state=0)
    assert len({id(each.preprocess_) for each in daskem.select(template, X, n_components=[1, 2]).models_}) == 1
    assert_allclose(template.partial_fit(X[:500]).partial_fit(X[500:]).preprocess_.mean, X[:500].mean(axis=0))
    means = template.means_
    assert_allclose(template.set_params(algorithm="online").fit(iter([X[:500], X[500:]])).means_, means, atol=1e-9)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"log": True}, "not positive"), ({"pca": 7}, "only 6"), ({"pca": 1.5}, "share"), ({"arcsinh": 0}, "cofactor")],
)
def test_refusals(settings, cause):
    with pytest.raises(ValueError, match=cause):
        GaussianMixture(preprocess=Preprocess(**settings)).fit(X - 1)


@pytest.mark.parametrize(("name", "missing"), [("gaussian", 0), ("gaussian", 0.3), ("factor", 0.3), ("student-t", 0)])
def test_tail_probabilities_are_uniform_under_the_model(name, missing):
    model = daskem.ESTIMATORS[name](3, random_state=0, tol=1e-3).fit(blobs(2000))
    rows = model.sample(100_000, 1)[0]
    rows[:, 1:][np.random.default_rng(0).random((100_000, 2)) < missing] = np.nan
    assert stats.kstest(model.tail_probability(rows), "uniform").statistic < 0.01


def test_far_tails_follow_chi_squared_and_still_rank():
    model, distances = GaussianMixture().fit(blobs(2000)), np.array([3.0, 4, 5, 30])
    rows = model.means_ + distances[:, None] * np.linalg.cholesky(model.covariances_[0])[:, 0]
    tails = model.classify(rows, tail_probability=True)["tail_probability"]
    assert_allclose(np.log(tails), stats.chi2.logsf(distances**2, 3), rtol=0.15)
