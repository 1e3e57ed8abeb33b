import pickle

import numpy as np
import pytest
from hmmlearn import hmm as hmmlearn
from scipy import stats
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score

import daskem
from tests.chains import (
    CHAINS,
    MIXING,
    assert_same_inference,
    assert_same_parameters,
    enumerate_paths,
    gaussian_pair,
    steps_for,
    sticky_steps,
    with_attributes,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

CHAIN = {"startprob_": MIXING[0], "transmat_": MIXING[1]}
EMISSIONS = {
    daskem.GaussianHMM: {"means_": [[0, 0], [4, 0], [0, 4]], "covars_": np.ones((3, 2))},
    daskem.PoissonHMM: {"lambdas_": [[1, 9], [8, 1], [15, 15]]},
    daskem.BernoulliHMM: {"emissionprob_": 0.05 + 0.9 * np.eye(3).repeat(2, axis=1)},
    daskem.CategoricalHMM: {"emissionprob_": 0.02 + 0.44 * np.eye(3).repeat(2, axis=1)},
}


def known(kind, **settings):
    return with_attributes(kind(3, **settings), **CHAIN, **EMISSIONS[kind])


def assert_like_enumeration(model, X, log_densities):
    score, posteriors, transitions, path, best = enumerate_paths(model, log_densities)
    gaps = np.isnan(X).all(axis=1)
    np.testing.assert_allclose([model.score(X), model.decode(X)[0]], [score, best], rtol=1e-12)
    np.testing.assert_allclose(model.predict_proba(X), np.where(gaps[:, None], np.nan, posteriors), atol=1e-10)
    np.testing.assert_array_equal(model.predict(X), np.where(gaps, -1, path))
    np.testing.assert_array_equal(model.decode(X, algorithm="map")[1], np.where(gaps, -1, posteriors.argmax(axis=1)))
    model.set_params(params="st", n_iter=1, init_params="", algorithm="em").fit(X)
    np.testing.assert_allclose(model.startprob_, posteriors[0], atol=1e-10)
    np.testing.assert_allclose(model.transmat_ * transitions.sum(axis=1, keepdims=True), transitions, atol=1e-10)


@pytest.mark.parametrize("holes", [False, True])
@pytest.mark.parametrize("chain", CHAINS)
def test_gaussian_equals_enumeration(chain, holes):
    model, X = gaussian_pair(chain)[0], steps_for(chain, [8])
    if holes:
        X[0] = X[4] = X[6, 1] = np.nan
    spreads = np.sqrt(model.covars_.diagonal(axis1=1, axis2=2))
    assert_like_enumeration(model, X, np.nansum(stats.norm.logpdf(X[:, None], model.means_, spreads), axis=2))


def test_bernoulli_equals_enumeration():
    model = known(daskem.BernoulliHMM)
    X = model.sample(8, 0)[0].astype(float)
    X[2] = X[5, :3] = np.nan
    assert_like_enumeration(model, X, np.nansum(stats.bernoulli.logpmf(X[:, None], model.emissionprob_), axis=2))


@pytest.mark.parametrize("params", ["stmc", "t", "sm", "tmc"])
@pytest.mark.parametrize("covariance_type", ["diag", "full", "tied", "spherical"])
def test_gaussian_equals_hmmlearn(covariance_type, params):
    lengths = [300, 1, 2, 97]
    X = steps_for("mixing", lengths)
    ours, theirs = gaussian_pair("mixing", covariance_type, params=params)
    assert_same_inference(ours, X, theirs, X, lengths)
    np.testing.assert_allclose(ours.decode(X, lengths, "map")[0], theirs.decode(X, lengths, "map")[0])
    # hmmlearn also charges for parameters that are held fixed.
    n_fixed = sum(size for letter, size in theirs._get_n_fit_scalars_per_param().items() if letter not in params)
    np.testing.assert_allclose(ours.aic(X), theirs.aic(X) - 2 * n_fixed)
    np.testing.assert_allclose(ours.bic(X), theirs.bic(X) - np.log(len(X)) * n_fixed)
    ours.fit(X, lengths), theirs.fit(X, lengths)
    assert_same_parameters(ours, theirs, ["means_"])
    # hmmlearn repeats spherical variances for each feature, and its `covars_` then has the wrong shape.
    expected = theirs._covars_[:, 0] if theirs._covars_.ndim > ours.covariances_.ndim else theirs._covars_
    np.testing.assert_allclose(ours.covariances_, expected, rtol=1e-8)


@pytest.mark.parametrize("kind", [daskem.PoissonHMM, daskem.CategoricalHMM])
@pytest.mark.parametrize("priors", [{}, {"startprob_prior": 3.0, "transmat_prior": 1 + 20 * np.eye(3)}])
def test_discrete_equals_hmmlearn(kind, priors):
    settings = {"init_params": "", "n_iter": 3} | priors
    ours = known(kind, algorithm="em", tol=0, **settings)
    theirs = with_attributes(getattr(hmmlearn, kind.__name__)(3, tol=-np.inf, **settings), **CHAIN, **EMISSIONS[kind])
    X, lengths = ours.sample(500, 0)[0], [200, 300]
    assert_same_parameters(ours.fit(X, lengths), theirs.fit(X, lengths), EMISSIONS[kind])
    assert_same_inference(ours, X, theirs, X, lengths)
    np.testing.assert_allclose(ours.get_stationary_distribution(), theirs.get_stationary_distribution())


@pytest.mark.parametrize("n_states", [1, 9, 17])
def test_states_beyond_one_vector(n_states):
    rng = np.random.default_rng(0)
    start = {
        "startprob_": rng.dirichlet(np.ones(n_states)),
        "transmat_": rng.dirichlet(np.ones(n_states), n_states),
        "lambdas_": rng.uniform(1, 20, (n_states, 2)),
    }
    ours = with_attributes(daskem.PoissonHMM(n_states, init_params="", n_iter=1, algorithm="em"), **start)
    theirs = with_attributes(hmmlearn.PoissonHMM(n_states, init_params="", n_iter=1), **start)
    X = ours.sample(9000, rng)[0]
    assert_same_parameters(ours.fit(X), theirs.fit(X), ["lambdas_"])
    np.testing.assert_allclose(ours.decode(X)[0], theirs.decode(X)[0], rtol=1e-12)


@pytest.mark.parametrize(
    ("rates", "first", "last", "final_rates"),
    [
        ([10, 30], [413.27542, 343.76023, 343.13618], 341.87870, [15.421, 26.018]),
        ([10, 20, 30], [342.90781, 332.12143, 330.63689], 328.52748, [13.134, 19.713, 29.710]),
    ],
)
def test_published_earthquake_iterations(reference_data, rates, first, last, final_rates):
    X, n = np.loadtxt(reference_data / "earthquakes.csv", delimiter=",", skiprows=1, ndmin=2)[:, -1:], len(rates)
    model = daskem.PoissonHMM(n, init_params="", algorithm="em", tol=1e-13)
    with_attributes(model, startprob_=[1 / n] * n, transmat_=0.1 + (1 - 0.1 * n) * np.eye(n), lambdas_=np.c_[rates])
    history = -len(X) * model.fit(X).history_
    np.testing.assert_array_equal(history[[0, 1, 2, -1]].round(5), [*first, last])
    np.testing.assert_array_equal(model.lambdas_.ravel().round(3), final_rates)
    assert daskem.PoissonHMM(n, random_state=0).fit(X).score(X) > -last - 1e-3


@pytest.mark.parametrize("seed", range(20))
def test_every_seed_finds_clean_states(seed):
    X, states = sticky_steps()
    assert adjusted_rand_score(daskem.GaussianHMM(2, random_state=seed).fit(X).predict(X), states) > 0.99


@pytest.mark.parametrize(("factor", "offset"), [(1e-3, 0), (1, 1.7e9)])
def test_units_do_not_matter(factor, offset):
    X = sticky_steps()[0]
    plain, moved = (daskem.GaussianHMM(2, random_state=0).fit(each) for each in (X, X * factor + offset))
    np.testing.assert_allclose((moved.means_ - offset) / factor, plain.means_, atol=1e-3)
    np.testing.assert_allclose(moved.covars_ / factor**2, plain.covars_, rtol=1e-3)


@pytest.mark.filterwarnings("ignore::daskem.DegenerateFitWarning")
@pytest.mark.parametrize("kind", [daskem.GaussianHMM, daskem.PoissonHMM])
@pytest.mark.parametrize("case", ["all zero", "last step"])
def test_awkward_states_give_a_model_that_can_score(kind, case):
    X = np.random.default_rng(0).poisson(20, (400, 1))
    special = np.arange(400) // 50 % 2 == 1 if case == "all zero" else np.arange(400) == 399
    X[special] = 0 if case == "all zero" else 500
    model = kind(2, random_state=0).fit(X)
    np.testing.assert_allclose(model.transmat_.sum(axis=1), 1)
    assert np.isfinite([model.score(X), model.score(X[::-1] + 1)]).all()
    assert adjusted_rand_score(model.predict(X), special) == 1


@pytest.mark.parametrize("kind", EMISSIONS)
def test_life_cycle(kind, tmp_path):
    truth = known(kind)
    X, states = truth.sample(3000, 0)
    with pytest.raises(NotFittedError):
        kind(3).score(X)
    model = kind(3, random_state=0).fit(X)
    assert model.converged_
    assert model.score(X) > truth.score(X)
    assert adjusted_rand_score(model.predict(X), states) > 0.7
    model.save(tmp_path / "model.npz")
    for copy in daskem.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)), clone(model).fit(X):
        assert copy.score(X) == model.score(X)
    assert "stay" in model.summary()
    assert daskem.select(kind(random_state=0), X, n_components=[2, 3, 4]).best_.n_components == 3
    daskem.testing.check_model(kind(3), X)


def test_selection_by_held_out_stretches():
    X = sticky_steps()[0]
    chosen = daskem.select(
        daskem.GaussianHMM(random_state=0), X, lengths=[900, 1100], criterion="heldout", n_components=[1, 2]
    )
    assert chosen.best_.n_components == 2


def test_a_checkpoint_resumes(tmp_path):
    X, path = steps_for("mixing", [500]), tmp_path / "fit"
    stopped = gaussian_pair("mixing", n_iter=6)[0].set_params(checkpoint=path, callback=lambda p: p.iteration == 2)
    assert stopped.fit(X).stop_reason_ == "callback"
    seen = []
    resumed = gaussian_pair("mixing", n_iter=6)[0].set_params(checkpoint=path, callback=seen.append).fit(X)
    assert seen[0].iteration == 3
    np.testing.assert_array_equal(resumed.history_, gaussian_pair("mixing", n_iter=6)[0].fit(X).history_)


def test_a_sequence_weight_repeats_the_sequence():
    a, b, c = np.split(steps_for("mixing", [100, 60, 40]), [100, 160])
    weighted = gaussian_pair("mixing")[0].fit([a, b, c], sample_weight=[1, 3, 0])
    assert_same_parameters(weighted, gaussian_pair("mixing")[1].fit(np.vstack([a, b, b, b]), [100, 60, 60, 60]))


@pytest.mark.parametrize("algorithm", ["auto", "em"])
def test_a_given_left_to_right_chain_gets_its_emissions(algorithm):
    truth = gaussian_pair("left-to-right")[0]
    truth.means_ = np.array([[5.0, 0], [0, 0], [2, 4]])
    sequences = [truth.sample(400, seed)[0] for seed in range(8)]
    model = daskem.GaussianHMM(3, init_params="mc", algorithm=algorithm, random_state=0)
    with_attributes(model, startprob_=[1, 0, 0], transmat_=[[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]]).fit(sequences)
    np.testing.assert_array_equal(model.transmat_ > 0, truth.transmat_ > 0)
    np.testing.assert_allclose(model.means_, truth.means_, atol=0.2)


@pytest.mark.parametrize("means", [[[0], [6]], [[6], [0]]])
def test_given_means_keep_their_order(means):
    model = with_attributes(daskem.GaussianHMM(2, init_params="stc", random_state=0), means_=means)
    np.testing.assert_allclose(model.fit(sticky_steps()[0]).means_, means, atol=0.1)


@pytest.mark.parametrize(("covariance_type", "covars"), [("spherical", [2, 2]), ("diag", [[2], [2]]), ("tied", [[2]])])
def test_given_covariances_alone(covariance_type, covars):
    model = daskem.GaussianHMM(2, covariance_type, init_params="stm", params="stm", random_state=0)
    with_attributes(model, covars_=covars).fit(sticky_steps()[0])
    np.testing.assert_array_equal(model.covars_.ravel(), 2)
    np.testing.assert_allclose(np.sort(model.means_.ravel()), [0, 6], atol=0.1)


@pytest.mark.parametrize("algorithm", ["auto", "em"])
def test_more_states_than_symbols(algorithm):
    X = np.tile([0, 0, 1], 100)[:, None]
    model = daskem.CategoricalHMM(3, algorithm=algorithm, n_init=4, random_state=0).fit(X)
    assert model.score(X) > -1


def test_what_no_state_emits_costs_a_fixed_floor():
    model = with_attributes(daskem.CategoricalHMM(2), startprob_=[1, 0], transmat_=np.eye(2), emissionprob_=np.eye(2))
    X = np.array([[0], [1], [0]])
    assert model.score(X) == pytest.approx(np.log(1e-100))
    np.testing.assert_allclose(model.predict_proba(X), [[1, 0]] * 3)


@pytest.mark.parametrize("method", ["score", "predict", "predict_proba", "fit"])
@pytest.mark.parametrize("n_steps", [50, 40_000])
def test_an_impossible_row_is_an_error(method, n_steps):
    X = steps_for("mixing", [n_steps])
    X[20] = 1e200
    with pytest.raises(ValueError, match="impossible"):
        getattr(gaussian_pair("mixing")[0], method)(X)


def test_sample_follows_the_chain():
    model = known(daskem.GaussianHMM, random_state=0)
    X, states = model.sample(40_000, currstate=2)
    pairs = np.bincount(3 * states[:-1] + states[1:]).reshape(3, 3)
    assert states[0] == 2
    np.testing.assert_allclose(pairs / pairs.sum(axis=1, keepdims=True), model.transmat_, atol=0.015)
    np.testing.assert_allclose([X[states == k].mean(axis=0) for k in range(3)], model.means_, atol=0.05)
    assert not np.array_equal(model.sample(5)[0], model.sample(5)[0])


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, {"lengths": [10, 10]}, "adds up to 20"),
        ({}, {"lengths": [2001, -1]}, "not negative"),
        ({}, {"sample_weight": np.ones(2000)}, "each of the 1 sequences"),
        ({"transmat_prior": 0.5}, {}, "transmat_prior"),
        ({"transmat_prior": np.ones((3, 3))}, {}, "transmat_prior"),
        ({"startprob_prior": np.inf}, {}, "startprob_prior"),
        ({"params": "means"}, {}, "letters"),
    ],
)
def test_bad_input(settings, arguments, message):
    with pytest.raises(ValueError, match=message):
        daskem.GaussianHMM(2, **settings).fit(sticky_steps()[0], **arguments)


def test_hmmlearn_settings_that_touch_only_the_start():
    X = np.random.default_rng(0).normal(size=(300, 2))
    plain, widened = (
        daskem.GaussianHMM(2, "full", algorithm="em", n_iter=0, random_state=0, **settings).fit(X)
        for settings in ({}, {"min_covar": 0.5, "implementation": "log"})
    )
    np.testing.assert_allclose(widened.covars_, plain.covars_ + 0.5 * np.eye(2))
    assert (widened.n_features, widened.monitor_.n_iter) == (2, 0)


@pytest.mark.parametrize("kind", [daskem.CategoricalHMM, daskem.PoissonHMM, daskem.BernoulliHMM])
def test_more_states_than_distinct_values(kind):
    X = np.random.default_rng(0).integers(2, size=(400, 1))
    assert kind(7, random_state=0, tol=1e-3).fit(X).score(X) >= kind(1).fit(X).score(X)
