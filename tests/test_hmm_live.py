"""Filtering, forecasts, and the HMMs of other emissions, against enumeration and hmmlearn."""

import itertools

import dask.array as da
import numpy as np
import pytest
from hmmlearn import hmm as hmmlearn
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score

import daskem
from daskem.data import planning
from tests.chains import CHAINS, enumerate_paths, gaussian_pair, steps_for, sticky_steps, with_attributes
from tests.own_models import Exponential

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
CHAIN = {"startprob_": [0.6, 0.4], "transmat_": [[0.9, 0.1], [0.2, 0.8]]}


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(planning, "PART_BYTES", 1)


@pytest.mark.parametrize("chain", CHAINS)
def test_filtering_is_smoothing_up_to_each_step(chain, small_parts):
    (model, theirs), X = gaussian_pair(chain), steps_for(chain, [7])
    densities = theirs._compute_log_likelihood(X)
    densities[3], X[3] = 0, np.nan
    expected = [enumerate_paths(model, densities[: t + 1])[1][-1] for t in range(7)]
    for rows in X, da.from_array(X, (2, -1)):
        assert_allclose(model.filter(rows), expected, atol=1e-10)
        assert_allclose(model.filter(rows[2:], start=expected[1]), expected[2:], atol=1e-10)
    if chain != "underflowing":  # whose probabilities cannot be handed on as such
        last = None
        for t in range(7):
            assert_allclose(last := model.filter(X[t : t + 1], start=last)[-1], expected[t], atol=1e-10)


def test_a_changed_attribute_is_noticed():
    model, X = gaussian_pair("mixing")[0], steps_for("mixing", [5])
    before = model.score(X)
    model.means_[0] += 1
    assert model.score(X) == pytest.approx(model.score(X, [5])) != before


@pytest.mark.parametrize("chain", CHAINS)
def test_each_sequences_score_and_forecast(chain, small_parts):
    (model, theirs), lengths = gaussian_pair(chain), [150, 1, 90]
    X = steps_for(chain, lengths)
    pieces, chunked = np.split(X, np.cumsum(lengths)[:-1]), da.from_array(X, (40, -1))
    assert_allclose(model.score_sequences(chunked, lengths), [theirs.score(each) for each in pieces], rtol=1e-10)
    ahead = model.forecast(chunked, 3, lengths)
    for number, piece in enumerate(pieces):
        shares = theirs.predict_proba(piece)[-1] @ np.linalg.matrix_power(model.transmat_, 3)
        variances = shares @ (model.covariances_ + model.means_**2) - (shares @ model.means_) ** 2
        for name, expected in ("probabilities", shares), ("means", shares @ model.means_), ("variances", variances):
            assert_allclose(ahead[name][number, -1], expected, atol=1e-7)
    assert model.forecast(pieces[0], 3)["means"].shape == (3, 2)


def autoregression(**settings):
    rng = np.random.default_rng(0)
    emissions = {"coefficients_": 0.3 * rng.normal(size=(2, 2, 2, 2)), "intercepts_": rng.normal(size=(2, 2))}
    covariances = [[[1, 0.3], [0.3, 0.5]], [[0.3, 0], [0, 0.2]]]
    return with_attributes(daskem.AutoregressiveHMM(2, 2, **settings), **CHAIN, **emissions, covariances_=covariances)


def lagged_densities(model, X):
    densities = np.zeros((len(X), 2))
    for t, k in itertools.product(range(2, len(X)), range(2)):
        mean = model.intercepts_[k] + model.coefficients_[k, 0] @ X[t - 1] + model.coefficients_[k, 1] @ X[t - 2]
        if np.isfinite([mean, X[t]]).all():
            densities[t, k] = multivariate_normal.logpdf(X[t], mean, model.covariances_[k])
    return densities


@pytest.mark.parametrize("chunk", [None, 1, 4])
def test_the_autoregression_agrees_with_enumeration(chunk, small_parts):
    model = autoregression(init_params="", algorithm="em", n_iter=1, reg_covar=0.0)
    X = model.sample(19, 0)[0]
    X[13, 0] = np.nan
    rows, pieces = da.from_array(X, (chunk, -1)) if chunk else X, (X[:9], X[9:])
    scores, posteriors, *_ = zip(
        *(enumerate_paths(model, lagged_densities(model, each)) for each in pieces), strict=True
    )
    assert_allclose(model.score_sequences(rows, [9, 10]), scores)
    assert_allclose(
        np.delete(model.predict_proba(rows, [9, 10]), 13, 0),
        np.delete(shares := np.vstack(posteriors), 13, 0),
        atol=1e-12,
    )
    filtered = model.filter(X[:9])
    assert_allclose(model.filter(rows[4:9], start=filtered[3], history=X[:4]), filtered[4:])
    steps = np.array([*range(2, 9), 11, 12, 16, 17, 18])
    design, roots = np.c_[X[steps - 1], X[steps - 2], np.ones(len(steps))], shares[steps, :1] ** 0.5
    solution = np.linalg.lstsq(design * roots, X[steps] * roots)[0]
    model.set_params(reg_covar=1e-3).fit(rows, [9, 10])
    assert_allclose(np.c_[*model.coefficients_[0], model.intercepts_[0]], solution.T, atol=1e-6)


def test_the_autoregressions_forecast_is_the_sum_over_paths():
    model = autoregression()
    X = model.sample(20, 0)[0]
    now, first, second = model.filter(X)[-1] @ model.transmat_, np.zeros(2), np.zeros(2)
    for path in itertools.product(range(2), repeat=3):
        mean, covariance = np.r_[X[-1], X[-2]], np.zeros((4, 4))
        for k in path:
            step = np.r_[np.hstack(model.coefficients_[k]), np.eye(2, 4)]
            mean, covariance = step @ mean + np.r_[model.intercepts_[k], 0, 0], step @ covariance @ step.T
            covariance[:2, :2] += model.covariances_[k]
        chance = now[path[0]] * model.transmat_[path[:-1], path[1:]].prod()
        first, second = first + chance * mean[:2], second + chance * (covariance.diagonal() + mean**2)[:2]
    ahead = model.forecast(X, 3)
    assert_allclose([ahead["means"][-1], ahead["variances"][-1]], [first, second - first**2])


def mixtures(covariance_type, **settings):
    rng = np.random.default_rng(0)
    matrices = np.eye(2) * rng.uniform(0.5, 1.5, (2, 3, 1, 1)) + 0.2
    covars = {"full": matrices, "tied": matrices[:, 0], "diag": matrices[..., 0], "spherical": matrices[..., 0, 0]}
    given = CHAIN | {
        "weights_": rng.dirichlet([9] * 3, 2),
        "means_": 4 * rng.normal(size=(2, 3, 2)),
        "covars_": covars[covariance_type],
    }
    settings = {
        "n_components": 2,
        "n_mix": 3,
        "covariance_type": covariance_type,
        "init_params": "",
        "n_iter": 1,
    } | settings
    return [
        with_attributes(each, **given)
        for each in (daskem.GMMHMM(algorithm="em", **settings), hmmlearn.GMMHMM(**settings))
    ]


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_mixture_emissions_are_hmmlearns(covariance_type, small_parts):
    ours, theirs = mixtures(covariance_type, weights_prior=2.0, means_prior=1.0, means_weight=3.0)
    X = ours.sample(400, 0)[0]
    rows = da.from_array(X, (150, -1))
    assert ours.score(rows) == pytest.approx(theirs.score(X), rel=1e-11)
    assert_allclose(ours.predict_proba(rows), theirs.predict_proba(X), atol=1e-9)
    ours.fit(rows), theirs.fit(X)
    for name in "transmat_", "weights_", "means_":
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9)
    assert ours.covars_.shape == theirs.covars_.shape
    daskem.testing.check_model(daskem.GMMHMM(2, 2, covariance_type=covariance_type), X)


@pytest.mark.parametrize("truth", [autoregression(), mixtures("full")[0]], ids=["autoregressive", "mixtures"])
def test_default_fits_recover_the_truth(truth):
    n_found = 0
    for seed in range(10):
        X = truth.sample(2000, seed)[0]
        sizes = {
            name: truth.get_params()[name]
            for name in {"n_lags", "n_mix", "covariance_type"} & truth.get_params().keys()
        }
        n_found += type(truth)(2, random_state=seed, **sizes).fit(X).score(X) > truth.score(X)
    assert n_found >= 9


def test_the_autoregression_keeps_a_models_promises():
    daskem.testing.check_model(daskem.AutoregressiveHMM(2, 2), autoregression().sample(500, 0)[0] + 1e4)


def test_each_scheduler(scheduler, small_parts):
    for model in autoregression(), mixtures("diag")[0]:
        X = model.sample(300, 0)[0]
        assert_allclose(model.filter(da.from_array(X, (110, -1))).compute(), model.filter(X), atol=1e-10)


@pytest.mark.parametrize(
    "family",
    [daskem.StudentT(), daskem.Factor(1), daskem.Categorical(), daskem.Mixed({"poisson": [0]}), Exponential()],
    ids=lambda each: type(each).__name__,
)
def test_any_family_emits(family, tmp_path):
    states = sticky_steps()[1]
    X = 1 + np.random.default_rng(0).poisson(1 + 12 * states[:, None], (len(states), 3))
    model = daskem.FamilyHMM(2, family=family, random_state=0).fit(X)
    assert adjusted_rand_score(states, model.predict(X)) > 0.95
    model.save(tmp_path / "model.npz")
    assert daskem.load(tmp_path / "model.npz", family).score(X) == pytest.approx(model.lower_bound_ * len(X))
    if not isinstance(family, Exponential):
        assert_allclose(model.forecast(X, 500)["means"][-1], X.mean(axis=0), rtol=0.1)


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_gaussian_priors_give_hmmlearns_iterates(covariance_type):
    priors = {"means_prior": np.arange(6.0).reshape(3, 2), "means_weight": 4, "covars_prior": 0.5, "covars_weight": 6}
    (ours, theirs), X = (
        (each.set_params(**priors) for each in gaussian_pair("mixing", covariance_type)),
        steps_for("mixing", [200]),
    )
    ours.fit(X.tolist()), theirs.fit(X)
    assert_allclose(ours.means_, theirs.means_, atol=1e-8)
    assert ours.score(X) == pytest.approx(theirs.score(X))


def test_discrete_priors_add_to_the_counts():
    X = np.array([0, 1, 1, 2, 2, 2])
    assert_allclose(
        daskem.CategoricalHMM(emissionprob_prior=[3, 1, 1, 2]).fit(X).emissionprob_, [[3 / 9, 2 / 9, 3 / 9, 1 / 9]]
    )
    assert_allclose(daskem.PoissonHMM(lambdas_prior=4, lambdas_weight=2).fit(X).lambdas_, 12 / 8)
