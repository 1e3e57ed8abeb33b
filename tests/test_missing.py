import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import daskem

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

TYPES = ["full", "tied", "diag", "spherical"]


def with_holes(n_rows=150, n_features=4, share=0.25):
    rng = np.random.default_rng(0)
    mixing = np.eye(n_features) + 0.3 * rng.standard_normal((n_features, n_features)) / np.sqrt(n_features / 4)
    X = rng.standard_normal((n_rows, n_features)) @ mixing + 2.5 * (np.arange(n_rows) % 2)[:, None]
    X[rng.random(X.shape) < share] = np.nan
    return X[~np.isnan(X).all(axis=1)]


def row_by_row(model, X):
    """For each row and component: the log joint, the completed row, and the covariance of what was filled in."""
    (n_components, n_features), n_rows = model.means_.shape, len(X)
    joint, filled = np.empty((n_rows, n_components)), X[:, None].repeat(n_components, axis=1)
    doubt = np.zeros((n_rows, n_components, n_features, n_features))
    for k, (mean, cov) in enumerate(zip(model.means_, model.covariance_matrices(), strict=True)):
        for i, row in enumerate(X):
            m, o = np.isnan(row), ~np.isnan(row)
            joint[i, k] = np.log(model.weights_[k]) + stats.multivariate_normal.logpdf(row[o], mean[o], cov[o][:, o])
            slopes = cov[m][:, o] @ np.linalg.inv(cov[o][:, o])
            filled[i, k, m] = mean[m] + slopes @ (row[o] - mean[o])
            doubt[i, k][np.ix_(m, m)] = cov[m][:, m] - slopes @ cov[o][:, m]
    return joint, filled, doubt


def started(covariance_type, X):
    settings = {"algorithm": "em", "max_iter": 1, "reg_covar": 0.0, "warm_start": True, "random_state": 0}
    return daskem.GaussianMixture(2, covariance_type=covariance_type, **settings).fit(X)


@pytest.mark.parametrize(("n_features", "share"), [(4, 0.25), (19, 0.1), (9, 0.6)])
@pytest.mark.parametrize("covariance_type", TYPES)
def test_scores_imputations_and_iterates_equal_the_oracle(covariance_type, n_features, share):
    X = with_holes(150, n_features, share)
    model = started(covariance_type, X)
    joint, filled, doubt = row_by_row(model, X)
    shares = softmax(joint, axis=1)
    np.testing.assert_allclose(model.score_samples(X), logsumexp(joint, axis=1), rtol=1e-9)
    np.testing.assert_allclose(model.predict_proba(X), shares, atol=1e-9)
    np.testing.assert_allclose(model.impute(X), np.einsum("ik,ikd->id", shares, filled), atol=1e-9)

    weights = np.random.default_rng(1).uniform(0.5, 2, len(X))
    shares *= weights[:, None]
    counts = shares.sum(axis=0)
    means = np.einsum("ik,ikd->kd", shares / counts, filled)
    offsets = filled - means
    full = np.einsum("ik,ikde->kde", shares / counts, offsets[..., None] * offsets[:, :, None] + doubt)
    diag = full.diagonal(axis1=1, axis2=2)
    expected = {"full": full, "tied": np.average(full, 0, counts), "diag": diag, "spherical": diag.mean(axis=1)}
    model.fit(X, sample_weight=weights)
    np.testing.assert_allclose(model.weights_, counts / counts.sum(), atol=1e-9)
    np.testing.assert_allclose(model.means_, means, atol=1e-9)
    np.testing.assert_allclose(model.covariances_, expected[covariance_type], atol=1e-9)


def test_one_partly_missing_column_gives_the_closed_form():
    x, y = np.random.default_rng(0).multivariate_normal([1, 2], [[1, 0.7], [0.7, 2]], 500).T
    seen = x < 1.5
    slope, intercept = np.polyfit(x[seen], y[seen], 1)
    residual = np.var(y[seen] - slope * x[seen])
    model = daskem.GaussianMixture(tol=0, param_tol=1e-11).fit(np.c_[x, np.where(seen, y, np.nan)])
    np.testing.assert_allclose(model.means_[0], [x.mean(), intercept + slope * x.mean()], rtol=1e-6)
    expected = x.var() * np.outer([1, slope], [1, slope]) + np.diag([0, residual])
    np.testing.assert_allclose(model.covariances_[0], expected, rtol=1e-6)


def test_missing_at_random_is_recovered_where_dropping_is_biased():
    rng, centres, cov = np.random.default_rng(0), np.array([[0, 0], [1, 7]]), [[1, 0.7], [0.7, 1]]
    X = centres[np.arange(30_000) % 2] + rng.multivariate_normal([0, 0], cov, 30_000)
    X[rng.random(30_000) < stats.norm.cdf(2 * X[:, 0] - 2.3), 1] = np.nan
    assert np.isnan(X[:, 1]).mean() == pytest.approx(0.3, abs=0.02)
    exact, dropped = (daskem.GaussianMixture(2, missing=how, random_state=0).fit(X) for how in ("marginalize", "drop"))
    np.testing.assert_allclose(exact.means_[exact.means_[:, 1].argsort()], centres, atol=0.05)
    np.testing.assert_allclose(exact.covariances_, [cov, cov], atol=0.06)
    assert np.abs(dropped.means_[dropped.means_[:, 1].argsort()] - centres).max() > 0.3
    assert (exact.n_masked_, dropped.n_masked_) == (0, np.isnan(X[:, 1]).sum())


@pytest.mark.parametrize("model", [daskem.GaussianMixture(missing="raise"), daskem.StudentTMixture()])
def test_raise_names_the_column(model):
    with pytest.raises(ValueError, match="NaN in column 'b'"):
        model.fit(pd.DataFrame({"a": [1.0, 2, 3], "b": [1, np.nan, 2]}))


def test_impute_is_lazy_and_keeps_what_is_known():
    X = with_holes()
    X[3] = np.nan
    model = started("full", X)
    lazy = model.impute(da.from_array(X, (40, 4)))
    assert isinstance(lazy, da.Array)
    np.testing.assert_array_equal(lazy.compute()[~np.isnan(X)], X[~np.isnan(X)])
    assert np.flatnonzero(np.isnan(lazy.compute()).any(axis=1)).tolist() == [3]


@pytest.mark.parametrize("covariance_type", TYPES)
def test_the_conditional_is_the_joint_over_the_marginal(covariance_type, tmp_path):
    frame = pd.DataFrame(with_holes(), columns=list("abcd"))
    model, rows = started(covariance_type, frame), frame.dropna().assign(d=1.0, a=-0.5)
    model.condition({"d": 1.0, 0: -0.5}).save(tmp_path / "model.npz")
    marginal = logsumexp(row_by_row(model, np.array([[-0.5, np.nan, np.nan, 1]]))[0])
    conditional = daskem.load(tmp_path / "model.npz").score_samples(rows[["b", "c"]])
    np.testing.assert_allclose(conditional, model.score_samples(rows) - marginal, rtol=1e-10)
    with pytest.raises(ValueError, match="no features"):
        model.condition({"z": 0})
    with pytest.raises(ValueError, match="far out"):
        model.condition({"a": 1e200})


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_a_column_that_is_seldom_observed(covariance_type):
    rows = np.random.default_rng(0).normal(size=(600_000, 2)) + 6 * (np.arange(600_000) % 2)[:, None]
    rows[:-30, 1] = np.nan
    model = daskem.GaussianMixture(2, covariance_type=covariance_type, random_state=0).fit(rows)
    np.testing.assert_allclose(np.sort(model.means_[:, 1]), [rows[-30::2, 1].mean(), rows[-29::2, 1].mean()], atol=0.3)
    assert not model.collapsed_.any()
    assert len(daskem.sample_rows(rows, 100)[0]) == 100
