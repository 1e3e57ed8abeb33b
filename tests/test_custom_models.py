import threading
from dataclasses import dataclass

import dask.array as da
import numpy as np
import pytest

import daskem
from daskem.data import planning
from daskem.testing import check_model
from tests.own_models import Exponential, Lines, Regressions, points_on_lines

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = points_on_lines()
PLAIN = {"params_init": Lines(np.array([0.5, 0.5]), np.array([0.0, 1.0])), "algorithm": "em", "max_iter": 3, "tol": 0}


def assert_finds_the_lines(fitted):
    np.testing.assert_allclose(np.sort(fitted.params_.slopes), [-1, 2], atol=0.04)


@pytest.mark.parametrize("algorithm", ["auto", "em", "online"])
@pytest.mark.parametrize("n_rows", [2000, 30_000])
def test_each_algorithm(algorithm, n_rows):
    assert_finds_the_lines(daskem.fit(Regressions(), points_on_lines(n_rows), algorithm=algorithm, random_state=0))


def test_each_scheduler_takes_classes_that_workers_cannot_import(scheduler, monkeypatch):
    monkeypatch.setattr(planning, "PART_BYTES", 1)

    class Sums(daskem.Record):
        by_name: dict

    class Local(Regressions):
        def e_step(self, params, block):
            statistics, log_likelihood = super().e_step(params, block)
            return Sums(statistics), log_likelihood

        def m_step(self, params, statistics):
            return super().m_step(params, statistics.by_name)

    check_model(Local(), X)
    fitted = daskem.fit(Local(), da.from_array(X, (700, 2)), **PLAIN)
    params = PLAIN["params_init"]
    for _ in range(3):
        params = Regressions().m_step(params, Regressions().e_step(params, daskem.Block(X))[0])
    np.testing.assert_allclose(fitted.params_.slopes, params.slopes, rtol=1e-12)
    assert fitted.n_passes_ == 4


def test_partial_fit_select_save_and_load(tmp_path):
    template = daskem.ModelEstimator(Regressions(), random_state=0)
    best = daskem.select(template, X, model=[Regressions(n) for n in (1, 2, 3)]).best_
    assert best.model == Regressions(2)
    best.save(tmp_path / "model.npz")
    with pytest.raises(ValueError, match=r"Regressions\(n_lines=2\)"):
        daskem.load(tmp_path / "model.npz")
    assert daskem.load(tmp_path / "model.npz", Regressions()).score(X) == best.score(X)
    for batch in np.array_split(X, 5):
        template.partial_fit(batch)
    assert_finds_the_lines(template)


@dataclass(frozen=True)
class Configured(Regressions):
    table: object = None


@pytest.mark.parametrize("tables", [(1, 2), (np.zeros(2000), np.eye(2000)[1000]), ({"a": (1, 2)}, {"a": (1, 3)})])
def test_a_checkpoint_resumes_only_its_own_model(tmp_path, tables):
    settings, seen = PLAIN | {"checkpoint": tmp_path / "fit"}, []
    daskem.fit(Configured(2, tables[0]), X, callback=lambda progress: progress.iteration == 1, **settings)
    with pytest.raises(ValueError, match="model"):
        daskem.fit(Configured(2, tables[1]), X, **settings)
    resumed = daskem.fit(Configured(2, tables[0]), X, callback=seen.append, **settings)
    assert seen[0].iteration == 2
    np.testing.assert_array_equal(resumed.history_, daskem.fit(Regressions(), X, **PLAIN).history_)


class Averages(Regressions):
    def e_step(self, params, block):
        statistics, log_likelihood = super().e_step(params, block)
        return statistics, log_likelihood / len(block)


class IgnoresWeights(Regressions):
    def e_step(self, params, block):
        return super().e_step(params, daskem.Block(block.values))


class AveragesWeights(Regressions):
    def e_step(self, params, block):
        return super().e_step(params, daskem.Block(block.values, np.full(len(block), block.weights.mean())))


class Overshoots(Regressions):
    def m_step(self, params, statistics):
        return super().m_step(params, statistics).replace(slopes=params.slopes * 3)


class Overwrites(Regressions):
    def m_step(self, params, statistics):
        statistics["xy"] *= 2
        return super().m_step(params, statistics)


class Unseeded(Regressions):
    def initialize(self, sample, rng):
        return super().initialize(sample, np.random.default_rng())


class WrongGradient(Regressions):
    def natural_parameters(self, params, like):
        return {"n": np.log(params.weights), "xx": -(params.slopes**2), "xy": params.slopes}


@pytest.mark.parametrize(
    ("model", "complaint"),
    [
        (Averages(), "how the rows are split"),
        (IgnoresWeights(), "block.weights"),
        (AveragesWeights(), "block.weights"),
        (Overshoots(), "fell"),
        (Overwrites(), "changed its arguments"),
        (Unseeded(), "another result"),
        (WrongGradient(), "natural parameters"),
        (Configured(2, threading.Lock()), "does not pickle"),
    ],
)
def test_check_model_names_the_fault(model, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_model(model, X)


def test_check_model_takes_a_family():
    check_model(Exponential(), np.random.default_rng(0).exponential(size=(500, 2)))
