import numpy as np
import pytest
from scipy.special import multigammaln
from sklearn import mixture

import daskem

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

rng = np.random.default_rng(0)
X = 3 * np.eye(3)[rng.integers(3, size=900)] + rng.standard_normal((900, 3)) * [1, 0.5, 0.8]
POSTERIOR = (
    "weights_ weight_concentration_ mean_precision_ means_ degrees_of_freedom_ covariances_ precisions_cholesky_"
)
PRIORS = "weight_concentration_prior_ mean_precision_prior_ mean_prior_ degrees_of_freedom_prior_ covariance_prior_"


@pytest.mark.parametrize("own_priors", [False, True])
@pytest.mark.parametrize("weights", ["dirichlet_process", "dirichlet_distribution"])
@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_iterates_equal_scikit_learn(covariance_type, weights, own_priors):
    settings = {"covariance_type": covariance_type, "weight_concentration_prior_type": weights, "reg_covar": 1e-6}
    settings |= {"n_components": 4, "max_iter": 1, "tol": 0, "warm_start": True, "random_state": 0}
    if own_priors:
        covariance = {"diag": np.array([1, 2, 3.0]), "spherical": 2.0}.get(covariance_type, np.eye(3) + 0.5)
        settings |= {"mean_prior": np.ones(3), "covariance_prior": covariance, "degrees_of_freedom_prior": 7.0}
        settings |= {"mean_precision_prior": 0.3, "weight_concentration_prior": 5.0}
    theirs = mixture.BayesianGaussianMixture(**settings).fit(X)
    ours = daskem.BayesianGaussianMixture(algorithm="em", **settings).fit(X)
    for name in POSTERIOR.split():
        setattr(ours, name, getattr(theirs, name))
    for model in ours, theirs:
        model.set_params(max_iter=8).fit(X)
    for name in [*POSTERIOR.split(), *PRIORS.split(), "precisions_"]:
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-8, atol=1e-10, err_msg=name)
    np.testing.assert_allclose(ours.score_samples(X), theirs.score_samples(X), rtol=1e-8)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-8)


def test_the_bound_of_one_component_is_the_evidence():
    model = daskem.BayesianGaussianMixture(
        weight_concentration_prior_type="dirichlet_distribution", mean_prior=np.zeros(3), covariance_prior=np.eye(3)
    ).fit(X)
    n, mean = len(X), X.mean(axis=0)
    scale = np.eye(3) + n * np.cov(X.T, bias=True) + n / (n + 1) * np.outer(mean, mean)
    evidence = multigammaln((n + 3) / 2, 3) - multigammaln(1.5, 3) - (n + 3) / 2 * np.linalg.slogdet(scale)[1]
    assert model.lower_bound_ * n == pytest.approx(evidence - 1.5 * (n * np.log(np.pi) + np.log(n + 1)), rel=1e-10)


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
@pytest.mark.parametrize("missing_share", [0, 0.1])
def test_spare_components_are_emptied(covariance_type, missing_share):
    data = np.where(np.random.default_rng(1).random(X.shape) < missing_share, np.nan, X)
    model = daskem.BayesianGaussianMixture(8, covariance_type=covariance_type, random_state=0).fit(data)
    assert model.converged_
    assert (model.weights_ > 0.02).sum() == 3
