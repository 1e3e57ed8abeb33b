"""The unit of weights changes nothing, and counts are rows."""

import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose

import daskem
from tests.cases import blobs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X = 3 * blobs(1500)
RNG = np.random.default_rng(1)
AREAS, COUNTS = RNG.uniform(1, 3, len(X)), RNG.integers(1, 4, len(X))
START = {"means_init": X[:3], "weights_init": np.ones(3) / 3, "precisions_init": [np.eye(3)] * 3}
MODELS = {
    "prior": lambda: daskem.GaussianMixture(
        3, prior=daskem.Prior(mean_strength=500), max_iter=4, algorithm="em", **START
    ),
    "variational": lambda: daskem.BayesianGaussianMixture(1, mean_prior=[9, 9, 9], mean_precision_prior=500),
    "online": lambda: daskem.GaussianMixture(
        1, prior=daskem.Prior(mean_strength=500, mean=[9, 9, 9]), algorithm="online"
    ),
}


@pytest.mark.parametrize("unit", [1e-9, 1e10])
@pytest.mark.parametrize("name", MODELS)
def test_weights_are_worth_the_rows(name, unit):
    expected = MODELS[name]().fit(daskem.open(X, weights=AREAS / AREAS.mean()))
    model = MODELS[name]().fit(rows := daskem.open(X, weights=(1e6 * AREAS).round() * unit))
    assert_allclose(model.means_, expected.means_, rtol=1e-5)
    assert model.bic(rows) == pytest.approx(model._n_parameters() * np.log(1500) - 3000 * model.score(rows))
    assert_allclose(MODELS[name]().fit(X, sample_weight=AREAS / 7).means_, expected.means_, rtol=1e-9)


@pytest.mark.parametrize("name", MODELS)
def test_counts_are_rows(name):
    repeated = np.repeat(X, COUNTS, axis=0)
    expected = MODELS[name]().fit(repeated)
    for model in MODELS[name]().fit(daskem.open(X, counts=COUNTS)), MODELS[name]().fit(X, sample_weight=1.0 * COUNTS):
        assert_allclose(model.means_, expected.means_, rtol=1e-8)
    both = MODELS[name]().fit(daskem.open(X, counts=COUNTS, weights=1e5 * AREAS))
    assert_allclose(both.means_, MODELS[name]().fit(repeated, sample_weight=np.repeat(AREAS, COUNTS)).means_, rtol=1e-8)
    with pytest.raises(ValueError, match="whole numbers"):
        MODELS[name]().fit(daskem.open(X, counts=AREAS))


def test_one_fraction_in_any_part_makes_all_weights_relative(tmp_path):
    rows, weights = blobs(400_000), np.full(400_000, 1000.0)
    weights[-1] = 999.5
    store = zarr.create_array(tmp_path / "x.zarr", data=rows, chunks=(50_000, 3))
    model = MODELS["variational"]().fit(store, sample_weight=weights)
    assert_allclose(model.mean_precision_, 400_500)
    assert model.statistics_.total_weight == pytest.approx(weights.sum())


def test_batches_keep_their_weights_relative_to_each_other(tmp_path):
    model, weights = MODELS["online"](), np.repeat([1e8, 9e8], 750)
    model.partial_fit(daskem.open(X[:750], weights=weights[:750])).save(tmp_path / "m.npz")
    expected = (1500 * np.average(X, axis=0, weights=weights) + 500 * 9) / 2000
    for each in model, daskem.load(tmp_path / "m.npz"):
        assert_allclose(each.partial_fit(daskem.open(X[750:], weights=weights[750:])).means_[0], expected)


@pytest.mark.parametrize("criterion", ["bic", "icl"])
def test_the_unit_does_not_choose_k(criterion):
    tables = [
        daskem.select(
            daskem.GaussianMixture(random_state=0),
            daskem.open(X, weights=unit * AREAS),
            criterion=criterion,
            n_components=[1, 2],
        ).table_
        for unit in (2.0**-20, 2.0**30)
    ]
    assert_allclose(tables[0][criterion], tables[1][criterion], rtol=1e-6)


def test_fractions_for_sequences_are_relative():
    fits = [daskem.GaussianHMM(1).fit(X, [500, 1000], sample_weight=each) for each in ([0.1, 0.3], [1, 3])]
    assert [fit.total_weight_ for fit in fits] == pytest.approx([1500, 3500])
    assert_allclose(fits[0].means_, fits[1].means_)
