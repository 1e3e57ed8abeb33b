"""Every mixture, a user's family included, gets all that the engine offers."""

import pickle

import dask.array as da
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

import daskem
from daskem.data import planning
from tests.own_models import Exponential

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

rng = np.random.default_rng(0)
LABELS = (rng.random(1500) < 0.6).astype(int)
SIDES = np.eye(2).repeat(3, axis=1)[LABELS]
REAL = 2.5 * SIDES[:, 1:4] + rng.standard_normal((1500, 3))
CASES = {
    "gaussian": (daskem.GaussianMixture(2), REAL),
    "bayesian-gaussian": (daskem.BayesianGaussianMixture(2), REAL),
    "student-t": (daskem.StudentTMixture(2), REAL),
    "factor": (daskem.FactorMixture(2, 1), REAL + np.random.default_rng(1).standard_normal((1500, 1))),
    "bernoulli": (daskem.BernoulliMixture(2), (rng.random(SIDES.shape) < 0.1 + 0.8 * SIDES).astype(np.uint8)),
    "poisson": (daskem.PoissonMixture(2), rng.poisson(2 + 3 * SIDES)),
    "categorical": (daskem.CategoricalMixture(2), rng.binomial(2, 0.2 + 0.6 * SIDES)),
    "mixed": (
        daskem.MixedMixture(2, families={"poisson": [3], "categorical": [4]}),
        np.c_[REAL, 1 + LABELS + (REAL[:, 0] // 0.01) % 2, (REAL[:, 1] // 0.01) % 3],
    ),
    "own family": (daskem.FamilyMixture(2, family=Exponential()), rng.exponential(1 + 5 * SIDES)),
}


@pytest.fixture(params=CASES)
def case(request):
    template, X = CASES[request.param]
    return clone(template).set_params(random_state=0), X


def plain(model, **settings):
    return clone(model).set_params(**{"algorithm": "em", "max_iter": 3, "tol": 0} | settings)


def test_the_table_has_every_built_in_mixture():
    assert {name for name in daskem.ESTIMATORS if not name.endswith("hmm")} <= CASES.keys()


def test_conformance(case):
    daskem.testing.check_model(*case)


@pytest.mark.parametrize("covariance_type", ["tied", "diag", "spherical"])
@pytest.mark.parametrize(
    "kind", [daskem.GaussianMixture, daskem.BayesianGaussianMixture, daskem.StudentTMixture, daskem.GaussianHMM]
)
def test_conformance_of_covariance_types(kind, covariance_type):
    daskem.testing.check_model(kind(3, covariance_type=covariance_type), REAL)


def test_acceleration_reaches_the_maximum_of_plain_em(case):
    model, X = case
    assert model.fit(X).converged_
    assert model.lower_bound_ > plain(model, max_iter=300, tol=1e-9).fit(X).lower_bound_ - 2e-5
    assert adjusted_rand_score(model.predict(X), LABELS) > 0.85


def test_more_rows_than_the_search_sees(case):
    model, X = case
    repeated, weighted = clone(model).fit(np.tile(X, (20, 1))), model.fit(X, sample_weight=np.full(len(X), 20))
    assert repeated.converged_
    assert repeated.lower_bound_ == pytest.approx(weighted.lower_bound_, abs=1e-4)


@pytest.mark.parametrize(
    "scheduler", ["threads", "distributed", pytest.param("processes", marks=pytest.mark.slow)], indirect=True
)
def test_each_scheduler(scheduler, monkeypatch):
    monkeypatch.setattr(planning, "PART_BYTES", 1)
    for template, X in CASES.values():
        model = plain(template, random_state=0, max_iter=1).fit(X).set_params(warm_start=True)
        if hasattr(model, "reg_covar"):  # or else the sample would be drawn, and then stand in for the chunks
            model.set_params(reg_covar=0.0)
        expected = pickle.loads(pickle.dumps(model)).fit(X)
        np.testing.assert_allclose(model.fit(da.from_array(X, (600, -1))).history_, expected.history_, rtol=1e-11)


def test_weights_repeat_rows(case):
    model, X = case
    counts = np.arange(len(X)) % 3
    model.fit(X)
    weighted, repeated = model.statistics(X, sample_weight=counts), model.statistics(X.repeat(counts, axis=0))
    np.testing.assert_allclose(weighted.sums.counts, repeated.sums.counts)
    assert weighted.log_likelihood == pytest.approx(repeated.log_likelihood)


def test_streams(case):
    model, X = case
    batches, best = np.array_split(X, 6), clone(model).fit(X).score(X)
    for batch in batches:
        model.partial_fit(batch)
    assert model.n_samples_ == len(X)
    assert model.score(X) > best - 0.02
    assert clone(model).set_params(algorithm="online").fit(iter(batches)).score(X) > best - 0.02


def test_select(case):
    assert daskem.select(*case, n_components=[1, 2, 3]).best_.n_components == 2


def test_checkpoints(case, tmp_path):
    model, X = case
    seen = []
    plain(model, checkpoint=tmp_path / "fit", callback=lambda progress: progress.iteration == 1).fit(X)
    resumed = plain(model).set_params(checkpoint=tmp_path / "fit", callback=seen.append).fit(X)
    assert seen[0].iteration == 2
    np.testing.assert_array_equal(resumed.history_, plain(model).fit(X).history_)


def test_copies_score_sample_and_learn_alike(case, tmp_path):
    model, X = case
    model.fit(X).save(tmp_path / "model.npz")
    copies = [daskem.load(tmp_path / "model.npz", getattr(model, "family", None)), pickle.loads(pickle.dumps(model))]
    for copy in [*copies, clone(model).fit(X)]:
        np.testing.assert_array_equal(copy.score_samples(X), model.score_samples(X))
        np.testing.assert_array_equal(copy.sample(5, 0)[0], model.sample(5, 0)[0])
        assert copy.summary() == model.summary()
    assert len({each.partial_fit(X[:200]).score(X) for each in [model, *copies]}) == 1


def test_statistics_by_group(case, monkeypatch):
    monkeypatch.setattr(planning, "PART_BYTES", 1)
    model, X = case
    groups = np.array([7, 2, 5])[np.arange(len(X)) // 550]
    by_group = model.fit(X).statistics(da.from_array(X, (400, -1)), groups=groups)
    assert list(by_group) == [2, 5, 7]
    for label, statistics in by_group.items():
        rows = X[groups == label]
        np.testing.assert_allclose(statistics.sums.counts, model.predict_proba(rows).sum(axis=0))
        assert statistics.log_likelihood == pytest.approx(model.score_samples(rows).sum())
        assert statistics.n_samples == len(rows)
