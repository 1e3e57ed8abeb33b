"""Mixtures of factor analysers, against plain NumPy on whole covariance matrices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.decomposition import PCA, FactorAnalysis
from sklearn.metrics import adjusted_rand_score

import daskem
from daskem import FactorMixture

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def analysers(n_rows=400, n_features=9, n_factors=2, n_components=2, seed=0):
    rng = np.random.default_rng(seed)
    labels, loadings = rng.integers(n_components, size=n_rows), rng.normal(size=(n_components, n_features, n_factors))
    means = 100 + 1.5 * rng.normal(size=(n_components, n_features))
    noise = rng.uniform(0.3, 1, n_features) * rng.normal(size=(n_rows, n_features))
    return means[labels] + np.einsum(
        "njh,nh->nj", loadings[labels], rng.normal(size=(n_rows, n_factors))
    ) + noise, labels


def textbook_step(model, X):
    """Conditions the joint Gaussian of (x, z) on each row's cells, and regresses x on (z, 1)."""
    (n_components, d, h), joint, moments = model.loadings_.shape, [], []
    for k, loadings in enumerate(model.loadings_):
        mean = np.r_[model.means_[k], np.zeros(h), 1]
        covariance = np.zeros((d + h + 1, d + h + 1))
        own = loadings @ loadings.T + np.diag(model.noise_variance_[k])
        covariance[:-1, :-1] = np.block([[own, loadings], [loadings.T, np.eye(h)]])
        for x in X:
            seen = np.flatnonzero(~np.isnan(x))
            slopes = np.linalg.solve(own[np.ix_(seen, seen)], covariance[seen]).T
            given = mean + slopes @ (x[seen] - mean[seen]) - np.r_[np.full(d, 100), np.zeros(h + 1)]
            moments.append(np.outer(given, given) + covariance - slopes @ covariance[seen])
            joint.append(
                np.log(model.weights_[k]) + multivariate_normal.logpdf(x[seen], mean[seen], own[np.ix_(seen, seen)])
            )
    joint = np.reshape(joint, (n_components, -1))
    shares = np.exp(joint - logsumexp(joint, axis=0))
    sums = np.einsum(
        "kn,knij->kij", shares / shares.sum(axis=1, keepdims=True), np.reshape(moments, (*joint.shape, d + h + 1, -1))
    )
    slopes = np.linalg.solve(sums[:, d:, d:], sums[:, d:, :d]).mT
    noise = (sums[:, :d, :d] - slopes @ sums[:, d:, :d]).diagonal(axis1=1, axis2=2)
    noise = noise if model.noise_type == "diag" else noise.mean(axis=1, keepdims=True) + 0 * noise
    return logsumexp(joint, axis=0), (shares.mean(axis=1), slopes[:, :, -1] + 100, slopes[:, :, :-1], noise)


@pytest.mark.parametrize("missing", [0, 0.15])
@pytest.mark.parametrize(("noise_type", "n_factors"), [("diag", 2), ("spherical", 1), ("diag", 7), ("diag", 0)])
def test_an_iteration_is_the_textbooks(noise_type, n_factors, missing):
    X, _ = analysers(150)
    X[np.random.default_rng(1).random(X.shape) < missing] = np.nan
    model = FactorMixture(
        2, n_factors, noise_type=noise_type, algorithm="em", max_iter=1, warm_start=True, random_state=0
    )
    scores, expected = textbook_step(model.fit(X), X)
    assert_allclose(model.score_samples(X), scores, rtol=1e-9)
    model.fit(X)
    for ours, theirs in zip(
        (model.weights_, model.means_, model.loadings_, model.noise_variance_), expected, strict=True
    ):
        assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)


def test_one_component_is_factor_analysis_or_pca():
    X, _ = analysers(3000, 20, 3, 1)
    assert FactorMixture(1, 3).fit(X).score(X) > FactorAnalysis(3, tol=1e-8, svd_method="lapack").fit(X).score(X) - 1e-6
    assert FactorMixture(1, 3, noise_type="spherical").fit(X).score(X) == pytest.approx(
        PCA(3).fit(X).score(X), abs=1e-5
    )


def test_transform_gives_the_expected_factors():
    X, _ = analysers()
    X[::7, 3] = np.nan
    model = FactorMixture(2, 2, random_state=0).fit(X)
    for rows in X[:8], X[1:7]:
        for x, k, factors in zip(rows, model.predict(rows), model.transform(rows), strict=True):
            seen = ~np.isnan(x)
            pulls = np.linalg.solve(model.covariance_matrices()[k][seen][:, seen], (x - model.means_[k])[seen])
            assert_allclose(factors, model.loadings_[k][seen].T @ pulls, atol=1e-9)


def test_single_precision_agrees_with_double():
    X = analysers(3000, 37)[0].astype(np.float32)
    model = FactorMixture(2, 2, random_state=0).fit(X)
    assert_allclose(model.score_samples(X), model.score_samples(X.astype(float)), rtol=1e-4)
    assert model.score(X) == pytest.approx(FactorMixture(2, 2, random_state=0).fit(X.astype(float)).score(X), abs=1e-4)


def test_select_finds_the_rank_and_draws_follow_the_model():
    X, labels = analysers(2000, 12, 3)
    best = daskem.select(FactorMixture(2, random_state=0), X, n_factors=range(1, 6)).best_
    assert (best.n_factors, adjusted_rand_score(labels, best.predict(X)) > 0.95) == (3, True)
    rows, drawn = best.sample(100_000, 0)
    assert_allclose(np.cov(rows[drawn == 0].T), best.covariance_matrices()[0], atol=0.2)


def test_the_fitted_statistics_are_those_of_the_published_parameters():
    model = FactorMixture(2, 2, random_state=0).fit(X := analysers()[0])
    for name in "crossed", "latent_first", "latent_second":
        kept, found = (getattr(each.sums.components, name) for each in (model.statistics_, model.statistics(X)))
        assert_allclose(kept, found, atol=1e-7)
