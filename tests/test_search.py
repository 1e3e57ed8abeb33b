"""Structure that a default fit must find, and accidents that it must not prefer."""

import numpy as np
import pandas as pd
import pytest
from hmmlearn import hmm
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

import daskem
from daskem import GaussianHMM, GaussianMixture

pytestmark = pytest.mark.filterwarnings("ignore::daskem.DegenerateFitWarning")


def test_a_real_mass_on_one_value_is_a_cluster():
    rng = np.random.default_rng(1)
    x = np.where(rng.random(10_000) < 0.5, 255, rng.normal(100, 20, 10_000).round())
    assert daskem.select(GaussianMixture(random_state=0), x, n_components=[1, 2, 3]).best_.n_components == 2


def test_a_few_rows_are_no_cluster():
    rng = np.random.default_rng(7)
    X = rng.normal(0, 3, (4, 8))[np.arange(160) % 4] + 0.3 * rng.normal(size=(160, 8))
    assert min([3, 4, 5, 8], key=lambda k: GaussianMixture(k, random_state=0).fit(X).bic(X)) == 4


def test_a_tight_thousandth_beside_a_broad_cluster():
    rng = np.random.default_rng(9)
    x = np.r_[rng.normal(size=200_000), 10 + rng.normal(size=200_000), -2.5 + 0.01 * rng.normal(size=500)]
    assert abs(GaussianMixture(3, random_state=0).fit(x).means_ + 2.5).min() < 0.02


def test_states_that_cycle():
    truth = hmm.CategoricalHMM(3)
    truth.startprob_, truth.transmat_ = np.full(3, 1 / 3), 0.7 * np.roll(np.eye(3), 1, axis=1) + 0.1
    truth.emissionprob_ = np.random.default_rng(0).dirichlet(np.ones(15), 3)
    X = truth.sample(4000, random_state=0)[0]
    assert min(daskem.CategoricalHMM(3, random_state=seed).fit(X).score(X) for seed in range(4)) >= truth.score(X)


def test_states_are_numbered_to_suit_a_given_start():
    X = np.random.default_rng(0).normal(size=(300, 1)) + 6 * (np.arange(300) // 50 % 3)[:, None]
    model = GaussianHMM(3, params="tmc", init_params="tmc", random_state=0)
    model.startprob_ = np.array([0.0, 1, 0])
    assert abs(model.fit(X).means_[1]) < 0.5


def test_a_discarded_attribute_is_named_but_a_fitted_one_is_not(recwarn):
    X = np.random.default_rng(0).normal(size=(200, 1))
    model = GaussianHMM(2, random_state=0, tol=1e-2).fit(X).fit(X)
    assert not [each for each in recwarn if "discards" in str(each.message)]
    model.means_ = np.array([[0.0], [1]])
    with pytest.warns(UserWarning, match="discards the means_"):
        model.fit(X)


def test_ratings_need_no_more_components_than_values():
    stars = np.random.default_rng(0).integers(1, 4, 500)
    assert (daskem.BayesianGaussianMixture(8, random_state=0).fit(stars).weights_ > 0.01).sum() <= 3


def test_the_weak_prior_follows_correlations():
    rng = np.random.default_rng(0)
    kinds = np.arange(300) % 2
    X = 10 * rng.normal(size=(300, 1)) + 0.2 * rng.normal(size=(300, 3)) + np.outer(kinds, [1, -1, 0])
    assert adjusted_rand_score(kinds, GaussianMixture(2, prior="weak", random_state=0).fit_predict(X)) > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_more_starts_are_never_worse(seed):
    X = np.random.default_rng(seed).normal(size=(60, 4))
    one, more = (GaussianMixture(2, n_init=n, random_state=0).fit(X).lower_bound_ for n in (1, 3))
    assert more >= one


def test_categories_are_those_that_occur():
    rng = np.random.default_rng(0)
    answers = rng.binomial(2, 0.2 + 0.6 * (np.arange(400) % 2)[:, None], (400, 4))
    coded = np.array([1, 5, 999_999])[answers]
    plain, model = (daskem.CategoricalMixture(2, random_state=0).fit(each) for each in (answers, coded))
    assert model.categories_[0].tolist() == [1, 5, 999_999]
    assert model.bic(coded) == pytest.approx(plain.bic(answers))
    with pytest.warns(UserWarning, match="did not see"):
        assert_allclose(model.score_samples([[1, 2, 5, 5]]), model.score_samples([[1, np.nan, 5, 5]]))


def profiles(n_rows=3000):
    """Each ends at some depth, and those of one kind never reach the last two."""
    rng = np.random.default_rng(0)
    shallow = rng.random(n_rows) < 0.3
    X = rng.normal(size=(n_rows, 5)).cumsum(axis=1) + 12 * shallow[:, None]
    depths = np.where(shallow, rng.integers(1, 4, n_rows), rng.integers(1, 6, n_rows))
    return np.where(np.arange(5) < depths[:, None], X, np.nan), shallow


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_steps_end_at_a_fixed_point_of_plain_em(covariance_type):
    X, shallow = profiles()
    model = GaussianMixture(2, covariance_type=covariance_type, random_state=0, tol=1e-10).fit(X := X[~shallow])
    sums, reached = model.statistics(X).sums.components, model.lower_bound_
    assert_allclose(model.statistics_.sums.components.about(sums.centres).second, sums.second, rtol=1e-6)
    assert reached == pytest.approx(model.score(X))
    assert model.set_params(algorithm="em", warm_start=True, max_iter=20).fit(X).lower_bound_ < reached + 1e-6


def test_what_a_component_never_saw_is_named_and_not_imputed():
    X, shallow = profiles()
    with pytest.warns(daskem.DegenerateFitWarning, match="columns 'd', 'e'"):
        model = GaussianMixture(2, random_state=0).fit(pd.DataFrame(X, columns=list("abcde")))
    assert model.unobserved_[model.means_[:, 0].argmax()].tolist() == [False, False, False, True, True]
    assert (np.isnan(model.impute(X)) == shallow[:, None] & (np.arange(5) > 2)).all()
