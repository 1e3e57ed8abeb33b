"""Changing the import is enough."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import mixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import daskem
from daskem import GaussianMixture
from daskem.engine.passes.screening import Screen
from tests.oracles import COVARIANCE_TYPES, agreement, blobs

EXPECTED_FAILURES = {
    "check_fit1d": "a 1-D array is one feature",
    "check_fit2d_predict1d": "a 1-D array is one feature, so the error is about the number of features",
}
X, TRUTH = blobs(600, [(0, 0), (9, 0), (0, 9)])


MIXTURES = [kind() for name, kind in daskem.ESTIMATORS.items() if not name.endswith("hmm")]
N_VALUES = {daskem.BernoulliMixture: 2, daskem.CategoricalMixture: 3, daskem.PoissonMixture: 5}


def expected_failures(estimator):
    noiseless = (
        "on 15 rows of 30 features the noise vanishes, and rounding moves the factors by 1e-6 where 1e-7 is asked"
    )
    own = (
        {"check_sample_weight_equivalence_on_dense_data": noiseless}
        if isinstance(estimator, daskem.FactorMixture)
        else {}
    )
    return EXPECTED_FAILURES | own


@pytest.mark.filterwarnings("ignore::daskem.DegenerateFitWarning")
@parametrize_with_checks(MIXTURES, expected_failed_checks=expected_failures)
def test_scikit_learns_own_checks(estimator, check, monkeypatch):
    """The checks make real numbers, so for discrete models each is mapped into the support as it is read."""
    screen = Screen.__call__

    def in_support(self, read, place):
        values = np.array(read.values)
        np.mod(np.floor(7 * values), N_VALUES[type(estimator)], out=values, where=np.isfinite(values))
        return screen(self, read.replace(stored=values), place)

    if type(estimator) in N_VALUES:
        monkeypatch.setattr(Screen, "__call__", in_support)
    check(estimator)


def test_it_has_every_parameter_attribute_and_method():
    ours, theirs = GaussianMixture(3).fit(X), mixture.GaussianMixture(3).fit(X)
    assert inspect.signature(type(theirs)).parameters.keys() <= inspect.signature(type(ours)).parameters.keys()
    assert {name for name in dir(theirs) if not name.startswith("_")} <= set(dir(ours))


def test_in_a_pipeline_in_a_grid_search():
    pipeline = make_pipeline(StandardScaler(), GaussianMixture(random_state=0))
    search = GridSearchCV(pipeline, {"gaussianmixture__n_components": [1, 2, 3]}, cv=3, error_score="raise").fit(X)
    assert search.best_params_ == {"gaussianmixture__n_components": 3}
    assert agreement(search.predict(X), TRUTH) == 1


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_a_model_can_be_made_from_scikit_learns_attributes(covariance_type):
    theirs = mixture.GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(X)
    ours = GaussianMixture(3, covariance_type=covariance_type)
    for name in "weights_", "means_", "covariances_", "precisions_cholesky_":
        setattr(ours, name, getattr(theirs, name))
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-12)
    assert ours.bic(X) == pytest.approx(theirs.bic(X))


@pytest.mark.parametrize("make", [int, np.random.RandomState, np.random.default_rng])
def test_every_kind_of_seed_decides_the_start(make):
    first, again, other = (
        GaussianMixture(3, algorithm="em", init_params="random", max_iter=0, random_state=make(seed)).fit(X).means_
        for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("covariance_type", ["full", "tied"])
def test_a_lower_factor_means_what_it_means_in_scikit_learn(covariance_type):
    theirs = mixture.GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(X @ [[1, 0.9], [0, 1]])
    ours = GaussianMixture(3, covariance_type=covariance_type)
    theirs.precisions_cholesky_ = np.linalg.cholesky(theirs.precisions_)
    for name in "weights_", "means_", "precisions_cholesky_":
        setattr(ours, name, getattr(theirs, name))
    assert_allclose(ours.score_samples(X), theirs.score_samples(X), rtol=1e-10)
    assert_allclose(ours.covariance_matrices()[-1], theirs.covariances_.reshape(-1, 2, 2)[-1], rtol=1e-10)
