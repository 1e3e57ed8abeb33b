"""What every model and every job can rely on."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose
from scipy.special import gammaln
from zarr.storage import LocalStore, WrapperStore

import daskem
from daskem.testing import check_model
from tests.cases import rows_for

X = np.random.default_rng(0).normal(50, 1, (2000, 1))


@dataclass(frozen=True)
class Spreads(daskem.Family):
    """Normal distributions about one centre, which is taken from the data."""

    centre: float = 0.0

    @cached_property
    def origin(self):
        return self.centre

    def prepared(self, survey, n_components):
        return replace(self, centre=float(survey().sample.values.mean()))

    def log_density(self, variances, block):
        return -0.5 * ((block.values - self.origin) ** 2 / variances + np.log(2 * np.pi * variances))

    def statistics(self, variances, block, responsibilities):
        return (block.values[:, 0] - self.origin) ** 2 @ responsibilities

    def maximize(self, variances, squares, counts):
        return squares / counts


class Spread(daskem.Model):
    """No dataclass, and with an attribute that only `prepared` sets."""

    def prepared(self, survey):
        twin = type(self)()
        twin.family = Spreads().prepared(survey, 1).centre
        return twin

    def initialize(self, sample, rng):
        return np.ones(1)

    def e_step(self, variance, block):
        squares, w = (block.values[:, 0] - self.family) ** 2, block.weights
        return (w.sum(), w @ squares), -0.5 * w @ (squares / variance + np.log(2 * np.pi * variance))

    def m_step(self, variance, sums):
        return np.array([sums[1] / sums[0]])


@pytest.mark.parametrize("way", ["fit", "select", "partial_fit", "online"])
@pytest.mark.parametrize("kind", [Spread, Spreads])
def test_a_fit_keeps_what_its_model_took_from_the_data(kind, way, tmp_path):
    definition = kind()
    assert getattr(definition, "origin", 0) == 0  # cached before the fit
    model = daskem.ModelEstimator(definition) if kind is Spread else daskem.FamilyMixture(1, family=definition)
    if way == "select":
        model = daskem.select(model, X, tol=[1e-6, 1e-3]).best_
    else:
        model = model.set_params(algorithm="online").fit(X) if way == "online" else getattr(model, way)(X)
    model.save(tmp_path / "model.npz")
    expected = -0.5 * np.log(2 * np.pi * np.e * X.var())
    assert_allclose([model.score(X), daskem.load(tmp_path / "model.npz", kind()).score(X)], expected, rtol=1e-9)
    check_model(kind(), X)


def test_check_model_notices_what_a_fit_cannot_keep():
    class Changing(Spread):
        def prepared(self, survey):
            self.family = 50.0
            return self

    class Unsaveable(Spread):
        def prepared(self, survey):
            twin = super().prepared(survey)
            twin.helper = lambda: 0
            return twin

    class Forgetful(Spread):
        def __copy__(self):
            return Shifted()

    class Shifted(Spread):
        def e_step(self, variance, block):
            return super().e_step(variance, block.replace(stored=block.stored + 1))

    for kind, cause in (Changing, "changed the model"), (Unsaveable, "cannot be saved"), (Forgetful, "model scores"):
        with pytest.raises(AssertionError, match=cause):
            check_model(kind(), X)


def test_a_file_cannot_replace_a_method(tmp_path):
    model = daskem.fit(Spread(), X)
    model.learned_.attributes["e_step"] = 1
    model.save(tmp_path / "model.npz")
    with pytest.raises(ValueError, match="sets 'e_step'"):
        daskem.load(tmp_path / "model.npz", Spread())


def test_symbols_that_are_set_after_a_fit_decide():
    model = daskem.CategoricalHMM(2, random_state=0).fit(rows_for("categorical-hmm"))
    model.emissionprob_ = np.full((2, 8), 1 / 8)
    assert model.score([7, 0, 5]) == pytest.approx(3 * np.log(1 / 8))


class Rates(daskem.Family):
    """Counts over times of exposure that differ from row to row."""

    def log_density(self, rates, block):
        assert (block.side["site"] == np.where(block.side["hours"] > 5, "long", "short")).all()
        expected = block.side["hours"][:, None] * rates
        return block.values * np.log(expected) - expected - gammaln(block.values + 1)

    def statistics(self, rates, block, responsibilities):
        return block.values[:, 0] @ responsibilities, block.side["hours"] @ responsibilities

    def maximize(self, rates, sums, counts):
        return np.maximum(sums[0] / sums[1], 1e-3)

    def coordinates(self, block):
        return block.values / block.side["hours"][:, None]


@pytest.mark.parametrize("container", ["arrays", "parquet", "zarr"])
def test_side_columns_reach_the_model_through_screening_sampling_and_checkpoints(container, tmp_path):
    rng, n = np.random.default_rng(0), 300_000
    hours = rng.uniform(1, 10, n)
    events, site = rng.poisson(hours * rng.choice([2, 9], n)).astype(float), np.where(hours > 5, "long", "short")
    events[::7], usable = np.nan, rng.random(n) < 0.99
    source, options = events, {"mask": usable, "side": {"hours": hours, "site": site}}
    if container == "parquet":
        pd.DataFrame({"n": events, "h": hours, "s": site, "ok": usable}).to_parquet(source := tmp_path / "t.parquet")
        options = {"mask": "ok", "side": {"hours": "h", "site": "s"}}
    elif container == "zarr":
        source = zarr.create_array(tmp_path / "a.zarr", data=events, chunks=(50_000,))
    rows = daskem.open(source, **options)
    model = daskem.FamilyMixture(2, family=Rates(), random_state=0, checkpoint=tmp_path / "c")
    model.set_params(callback=lambda progress: True).fit(rows).set_params(callback=None).fit(rows)
    assert model.converged_
    assert_allclose(np.sort(model.components_), [2, 9], rtol=0.01)
    assert (np.asarray(model.predict(rows)) >= 0).sum() == model.n_samples_


class Flaky(WrapperStore):
    failures = ()

    async def get(self, key, prototype, byte_range=None):
        if key.startswith("c/") and self.failures:
            raise self.failures.pop()
        return await super().get(key, prototype, byte_range)


JOBS = {
    "fit": lambda model, rows, path: model.fit(rows),
    "score": lambda model, rows, path: model.score(rows),
    "predict": lambda model, rows, path: model.predict(rows).compute(),
    "write zarr": lambda model, rows, path: model.write(rows, path / "out.zarr"),
    "write csv": lambda model, rows, path: model.write(rows, path / "out.csv"),
    "convert": lambda model, rows, path: daskem.convert(rows, path / "out.zarr"),
    "sample": lambda model, rows, path: daskem.sample_rows(rows),
}


@pytest.mark.parametrize("job", JOBS)
def test_every_job_outlives_a_dropped_connection(job, tmp_path, monkeypatch):
    zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(500, 1))
    rows = daskem.open(zarr.open_array(Flaky(LocalStore(tmp_path / "x.zarr"))))
    monkeypatch.setattr(Flaky, "failures", [ConnectionResetError()])
    JOBS[job](daskem.GaussianMixture().fit(X), rows, tmp_path)
    assert not Flaky.failures
