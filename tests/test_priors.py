import numpy as np
import pytest
from scipy import stats

import daskem
from daskem import GaussianMixture, Prior

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

TYPES = ["full", "tied", "diag", "spherical"]
X = np.random.default_rng(0).standard_normal((300, 2)) + 3 * (np.arange(300) % 3 == 0)[:, None]
START = {"means_init": [[0, 0], [3, 3]], "algorithm": "em", "tol": 0, "max_iter": 25}


@pytest.mark.parametrize("prior", ["weak", Prior(30, [5, -5], 20, None, 50)])
@pytest.mark.parametrize("covariance_type", TYPES)
def test_the_objective_never_falls(covariance_type, prior):
    model = GaussianMixture(2, covariance_type=covariance_type, prior=prior, **START).fit(X)
    assert model.stop_reason_ != "objective_fell"
    assert np.diff(model.history_).min() > -1e-12
    daskem.testing.check_model(model, X)


@pytest.mark.parametrize("covariance_type", TYPES)
def test_a_vanishing_prior_gives_maximum_likelihood(covariance_type):
    priors = [None, *(Prior(1 + strength, None, strength, None, strength) for strength in (1, 1e-3, 1e-6, 0))]
    plain, *fits = (GaussianMixture(2, covariance_type=covariance_type, prior=p, **START).fit(X) for p in priors)
    gaps = [
        np.abs(fit.covariances_ - plain.covariances_).max() + np.abs(fit.means_ - plain.means_).max() for fit in fits
    ]
    assert gaps[0] > 100 * gaps[1] > 1e4 * gaps[2]
    assert gaps[3] < 1e-10


def test_the_objective_is_the_log_posterior():
    def log_posterior(model):
        total = model.score(X) * len(X) + stats.dirichlet.logpdf(model.weights_, [3, 5])
        for mean, covariance in zip(model.means_, model.covariances_, strict=True):
            total += stats.invwishart.logpdf(covariance, 9 - 2 - 2, 9 * np.eye(2))
            total += stats.multivariate_normal.logpdf(mean, [1, 1], covariance / 4)
        return total

    prior = Prior([3, 5], [1, 1], 4, np.eye(2), 9)
    early, late = (GaussianMixture(2, prior=prior, **START | {"max_iter": n}).fit(X) for n in (0, 20))
    assert (late.lower_bound_ - early.lower_bound_) * len(X) == pytest.approx(
        log_posterior(late) - log_posterior(early)
    )


@pytest.mark.filterwarnings("ignore::daskem.DegenerateFitWarning")
def test_the_weak_prior_follows_units_and_survives_constant_columns():
    plain, scaled = (GaussianMixture(2, prior="weak", random_state=0).fit(each) for each in (X, X * [1e-4, 1e3]))
    np.testing.assert_allclose(scaled.means_ / [1e-4, 1e3], plain.means_, atol=5e-3)
    padded = GaussianMixture(2, prior="weak", random_state=0).fit(np.c_[X, np.ones(300)])
    np.testing.assert_allclose(np.sort(padded.weights_), np.sort(plain.weights_), atol=0.01)


@pytest.mark.parametrize("covariance_type", TYPES)
def test_adaptation_follows_the_relevance_formula(covariance_type):
    general, new = GaussianMixture(2, covariance_type=covariance_type, random_state=0).fit(X), X[:40] + 0.5
    before, shares = general.means_.copy(), general.predict_proba(new)
    adapted = general.adapt(new, relevance=10)
    np.testing.assert_allclose(adapted.means_, (shares.T @ new + 10 * before) / (shares.sum(axis=0)[:, None] + 10))
    np.testing.assert_allclose(adapted.covariances_, general.covariances_)
    np.testing.assert_allclose(adapted.weights_, general.weights_)
    np.testing.assert_array_equal(general.means_, before)


def test_adaptation_of_variances():
    general, new = GaussianMixture(2, covariance_type="diag", random_state=0).fit(X), X[:40] * 1.5
    shares, adapted = general.predict_proba(new), general.adapt(new, 10, ["means", "covariances"])
    squares = (shares.T @ new**2 + 10 * (general.covariances_ + general.means_**2)) / (shares.sum(axis=0)[:, None] + 10)
    np.testing.assert_allclose(adapted.covariances_, squares - adapted.means_**2)


@pytest.mark.parametrize("algorithm", ["auto", "em", "online"])
@pytest.mark.parametrize("part", ["weights", "means", "covariances"])
def test_frozen_parts_stay_and_the_others_move(part, algorithm):
    start = {"weights": [0.5, 0.5], "means": [[0, 0], [3, 3]], "covariances": [np.eye(2)] * 2}
    given = dict(zip(["weights_init", "means_init", "precisions_init"], start.values(), strict=True))
    model = GaussianMixture(2, frozen=[part], algorithm=algorithm, **given).fit(X)
    assert {name for name, value in start.items() if np.allclose(getattr(model, name + "_"), value)} == {part}


@pytest.mark.parametrize(
    "prior",
    [
        Prior(0.5),
        Prior(None),
        Prior([1, 1, 1]),
        Prior(mean=[0]),
        Prior(mean_strength=-1),
        Prior(mean_strength=None),
        Prior(covariance=-np.eye(2)),
        Prior(covariance=[[1, 0.5], [0, 1]]),
    ],
)
def test_bad_priors(prior):
    with pytest.raises(ValueError, match="prior's"):
        GaussianMixture(2, prior=prior).fit(X)
