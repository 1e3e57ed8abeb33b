"""Textbook EM against scikit-learn and a book, and what every fit promises."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning

from daskem import DegenerateFitWarning, GaussianMixture
from daskem.models.starts.seeding import METHODS
from tests.oracles import (
    COVARIANCE_TYPES,
    agreement,
    as_start,
    assert_same_mixture,
    blobs,
    draw,
    em_step,
    random_mixture,
)

pytestmark = pytest.mark.filterwarnings("error", "ignore::sklearn.exceptions.ConvergenceWarning")
every_type = pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)


def problem(covariance_type="full", n_rows=1500, spread=2.5):
    """Rows, and a start that has nothing to do with them."""
    rng = np.random.default_rng(0)
    X, _ = draw(rng, n_rows, *random_mixture(rng, 3, 5, spread=spread))
    return X, as_start(*random_mixture(rng, 3, 5, covariance_type), covariance_type)


@every_type
@pytest.mark.parametrize("max_iter", [1, 10])
@pytest.mark.parametrize("reg_covar", [0.0, 1e-2])
def test_em_equals_scikit_learn(covariance_type, max_iter, reg_covar):
    X, start = problem(covariance_type)
    options = start | {"max_iter": max_iter, "tol": 0, "reg_covar": reg_covar}
    ours, theirs = GaussianMixture(algorithm="em", **options).fit(X), mixture.GaussianMixture(**options).fit(X)
    for name in "weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_":
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-9, atol=1e-11, strict=True)
    for name in "predict", "predict_proba", "score_samples", "score", "aic", "bic":
        assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), rtol=1e-9, atol=1e-11, strict=True)
    assert_allclose(ours.history_[:-1], theirs.lower_bounds_, rtol=1e-9)
    assert (ours.n_iter_, ours.converged_) == (theirs.n_iter_, theirs.converged_)


def test_the_example_in_mathematics_for_machine_learning():
    start = as_start(np.full(3, 1 / 3), np.array([[-4.0], [0], [8]]), np.reshape([1, 0.2, 3], (3, 1, 1)))
    model = GaussianMixture(**start, algorithm="em", reg_covar=0, max_iter=5, tol=0)
    model.fit(np.array([-3, -2.5, -1, 0, 2, 4, 5]))
    assert_allclose(-7 * model.history_[:2], [28.3255, 14.4105], atol=5e-5)
    assert_allclose(model.weights_, [0.29, 0.28, 0.43], atol=5e-3)
    assert_allclose(model.means_.ravel(), [-2.75, -0.50, 3.64], atol=5e-3)
    assert_allclose(model.covariances_.ravel(), [0.06, 0.25, 1.63], atol=5e-3)


@every_type
@pytest.mark.parametrize(("algorithm", "n_rows"), [("em", 1500), ("auto", 1500), ("auto", 100_000)])
def test_the_objective_never_falls_and_ends_at_a_fixed_point(covariance_type, algorithm, n_rows):
    X, start = problem(covariance_type, n_rows)
    model = GaussianMixture(**start, algorithm=algorithm, random_state=0).fit(X)
    assert np.diff(model.history_).min() >= -1e-13
    assert (model.converged_, model.stop_reason_) == (True, "tol")
    step = em_step(X, model.weights_, model.means_, model.covariance_matrices(), covariance_type)
    assert model.lower_bound_ == model.history_[-1] == pytest.approx(step.scores.mean(), abs=1e-12)
    assert_allclose(model.statistics_.sums.counts, step.counts, rtol=1e-10)
    assert_allclose(model.means_, step.means, atol=2e-3)
    stopped_at = model.lower_bound_
    assert model.set_params(warm_start=True, algorithm="auto", tol=1e-12).fit(X).lower_bound_ - stopped_at < 2e-6


@every_type
def test_automatic_floors_leave_healthy_components_alone(covariance_type):
    X, start = problem(covariance_type)
    auto, none = (GaussianMixture(**start, algorithm="em", max_iter=5, reg_covar=reg).fit(X) for reg in ("auto", 0))
    assert_array_equal(auto.covariances_, none.covariances_)


@every_type
def test_integer_weights_equal_repeated_rows(covariance_type):
    X, start = problem(covariance_type)
    counts = np.random.default_rng(1).integers(0, 4, len(X))
    repeated = X.repeat(counts, axis=0)
    ours, reference = (GaussianMixture(**start, algorithm="em", max_iter=10) for _ in range(2))
    assert_same_mixture(ours.fit(X, sample_weight=counts), reference.fit(repeated), 1e-10)
    assert ours.bic(X, sample_weight=counts) == pytest.approx(reference.bic(repeated), rel=1e-12)
    assert (ours.n_samples_, ours.n_masked_) == ((counts > 0).sum(), (counts == 0).sum())


@pytest.mark.parametrize("n_rows", [2000, 300_000])
@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_the_unit_of_weights_does_not_matter(n_rows, unit):
    X, _ = blobs(n_rows, [(0, 0), (4, 0), (0, 5)])
    weights = np.random.default_rng(0).exponential(size=n_rows)
    scaled, plain = (GaussianMixture(3, random_state=0).fit(X, sample_weight=weights * each) for each in (unit, 1))
    assert_same_mixture(scaled, plain, 1e-3)


def test_each_way_to_stop_has_its_reason():
    X, start = problem()
    with pytest.warns(ConvergenceWarning, match="limit on iterations"):
        model = GaussianMixture(**start, max_iter=3).fit(X)
    assert (model.stop_reason_, model.converged_, model.n_iter_, len(model.history_)) == ("max_iter", False, 3, 4)

    model = GaussianMixture(**start, callback=lambda progress: progress.iteration == 2).fit(X)
    assert (model.stop_reason_, model.converged_, model.n_iter_) == ("callback", False, 2)

    model = GaussianMixture(**start, algorithm="em", tol=0, param_tol=1e-4).fit(X)
    assert (model.stop_reason_, model.converged_) == ("param_tol", True)
    earlier = GaussianMixture(**start, algorithm="em", tol=0, max_iter=model.n_iter_ - 1).fit(X)
    assert 1e-6 < np.abs(model.means_ - earlier.means_).max() < 1e-4 * np.abs(model.means_).max()


def test_a_warm_start_goes_on_where_the_last_fit_ended():
    X, start = problem()
    model = GaussianMixture(**start, algorithm="em", max_iter=4, warm_start=True).fit(X).fit(X)
    assert_same_mixture(model, GaussianMixture(**start, algorithm="em", max_iter=8).fit(X), 1e-12)


@pytest.mark.parametrize("init_params", METHODS)
@pytest.mark.parametrize("algorithm", ["auto", "em"])
def test_every_kind_of_start_finds_plain_clusters(init_params, algorithm):
    X, truth = blobs(900, [(0, 0), (9, 0), (3, 9)])
    model = GaussianMixture(3, init_params=init_params, algorithm=algorithm, n_init=3, random_state=0)
    assert agreement(model.fit_predict(X), truth) == 1


def test_restarts_keep_the_best():
    X, _ = blobs(1200, [(7 * i, 7 * j) for i in range(3) for j in range(3)])
    options = {"algorithm": "em", "init_params": "random_from_data", "max_iter": 20}
    one, many = (
        np.array([GaussianMixture(9, n_init=n, random_state=seed, **options).fit(X).lower_bound_ for seed in range(3)])
        for n in (1, 8)
    )
    assert (many >= one).all()
    assert (many > one + 0.01).any()


@pytest.mark.parametrize("algorithm", ["auto", "em"])
def test_a_component_without_rows_stays_finite_and_is_reported(algorithm):
    start = as_start(np.full(3, 1 / 3), np.array([[0.0, 0], [6, 6], [1e4, 0]]), np.array([np.eye(2)] * 3))
    with pytest.warns(DegenerateFitWarning, match=r"\[2\] are empty"):
        model = GaussianMixture(**start, algorithm=algorithm).fit(blobs(500)[0])
    assert model.converged_
    assert_array_equal(model.means_[2], [1e4, 0])


def test_a_new_fit_restarts_the_samples():
    model, X = GaussianMixture(2, random_state=0), blobs(200)[0]
    assert_array_equal(model.fit(X).sample(3)[0], model.fit(X).sample(3)[0])
