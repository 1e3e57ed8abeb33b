"""Default settings reach the best known maxima, in few reads."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from benchmarks.published import PUBLISHED, numeric_columns
from benchmarks.rivals import make_rows
from daskem import ESTIMATORS, GaussianMixture
from tests.oracles import elongated
from tests.stores import counting_reads, stored

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 10))])
def test_a_satellite_scene_converges_high_in_six_reads(reference_data, seed):
    scene = reference_data / "sentinel2.zarr"
    model, n_reads = counting_reads(scene, GaussianMixture(8, random_state=seed).fit)
    assert model.converged_
    assert model.lower_bound_ >= -22.60
    assert model.n_passes_ == n_reads <= 6
    reached, step = model.lower_bound_, model.set_params(warm_start=True, algorithm="em", max_iter=1, tol=0)
    with pytest.warns(UserWarning, match="did not converge"):
        assert 0 <= step.fit(scene).lower_bound_ - reached < 1e-6


@pytest.mark.parametrize(("name", "covariance_type", "n_components", "published"), PUBLISHED)
def test_the_fits_published_for_mclust_are_reached(reference_data, name, covariance_type, n_components, published):
    X = numeric_columns(reference_data / f"{name}.csv")
    for seed in range(10):
        model = GaussianMixture(n_components, covariance_type=covariance_type, random_state=seed).fit(X)
        assert model.score(X) * len(X) > published - 1e-3
        assert not model.collapsed_.any()


@pytest.mark.parametrize("is_sorted", [True, False], ids=["sorted", "shuffled"])
@pytest.mark.parametrize(
    ("name", "n_seeds"),
    [
        *((name, 1) for name in ("s1", "s3", "a3", "unbalance")),
        *(pytest.param(name, 10, marks=pytest.mark.slow) for name in ("s1", "s3", "a3", "unbalance", "birch1")),
    ],
)
def test_no_cluster_of_the_sipu_sets_is_missed(reference_data, name, n_seeds, is_sorted):
    with np.load(reference_data / "sipu.npz") as sets:
        X, labels = sets[name].astype(float), sets[f"{name}_labels"]
    centres = np.array([X[labels == label].mean(axis=0) for label in np.unique(labels)])
    X = X[np.argsort(labels, kind="stable") if is_sorted else np.random.default_rng(0).permutation(len(X))]
    means = (GaussianMixture(len(centres), random_state=seed).fit(X).means_ for seed in range(n_seeds))
    assert sum(len(set(cdist(each, centres).argmin(axis=1))) == len(centres) for each in means) >= 0.9 * n_seeds


@pytest.mark.parametrize(("n_rows", "n_rare"), [(1_000_000, 40), pytest.param(10_000_000, 200, marks=pytest.mark.slow)])
def test_a_rare_distant_group_gets_its_own_component(tmp_path, n_rows, n_rare):
    X, _ = elongated(n_rows, 4)
    X[n_rows // 2 :][:n_rare] = 60 + np.random.default_rng(0).standard_normal((n_rare, 4))
    path = stored(tmp_path / "x.zarr", X, n_rows // 20)
    for seed in range(2):
        model = GaussianMixture(5, random_state=seed).fit(path)
        assert model.weights_.min() * n_rows == pytest.approx(n_rare, abs=0.1)
        assert model.converged_


def test_stored_data_no_larger_than_the_sample_is_read_once(tmp_path):
    path = stored(tmp_path / "x.zarr", elongated(50_000, 3)[0], 5000)
    model, n_reads = counting_reads(path, GaussianMixture(3, random_state=0).fit)
    assert model.converged_
    assert model.n_passes_ == n_reads == 1


@pytest.mark.parametrize(
    ("model", "shape", "seed"), [("gaussian", (200_000, 14, 4), 1), ("categorical", (160_000, 9, 6), 2)]
)
def test_no_component_is_lost_where_only_all_rows_tell_them_apart(model, shape, seed):
    n_components = shape[2]  # of equal weights
    fitted = ESTIMATORS[model](n_components, random_state=seed).fit(make_rows(model, *shape))
    assert fitted.weights_.min() > 0.5 / n_components
