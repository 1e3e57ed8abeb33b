"""Labels decide, and a model remembers how its data was read."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import daskem
from daskem import GaussianMixture
from tests.cases import run_python

RNG = np.random.default_rng(0)
GROUP = RNG.integers(2, size=600)
X = np.array([[0, 5, 10.0], [10, 5, 0]])[GROUP] + RNG.normal(size=(600, 3))
FRAME = pd.DataFrame(X, columns=list("abc"))
CASTS = xr.DataArray(X, {"depth": np.float32([0.1, 10, 20]), "cast": np.arange(600) * 2}, ("cast", "depth"))


@pytest.mark.parametrize(
    ("fitted", "other"),
    [
        (CASTS, CASTS.assign_coords(depth=CASTS.depth.astype(float))[:, ::-1]),
        (CASTS, CASTS.to_pandas().iloc[:, ::-1]),
        (pd.DataFrame(X), pd.DataFrame(X)[[2, 0, 1]]),
        (pd.DataFrame(X)[[2, 0, 1]], pd.DataFrame(X)),
        (FRAME, X),
    ],
)
def test_features_are_matched(fitted, other):
    model = GaussianMixture(2, random_state=0).fit(fitted)
    assert_array_equal(model.predict(other), model.predict(fitted))


@pytest.mark.parametrize("depths", [[0, 10, 20], [10, 10, 20]])
def test_other_labels_are_refused(depths):
    with pytest.raises(ValueError, match=r"lacks the features \['depth=0.1'"):
        GaussianMixture().fit(CASTS).predict(CASTS.assign_coords(depth=depths))


@pytest.mark.parametrize("kind", [GaussianMixture, daskem.GaussianHMM])
def test_the_items_of_a_list_are_matched(kind):
    assert_allclose(kind(1).fit([FRAME, FRAME[list("cab")]]).means_[0], X.mean(0))
    assert_allclose(kind(1).fit([CASTS, CASTS[:, [2, 0, 1]]]).means_[0], X.mean(0))


def test_settings_with_labels_are_matched(tmp_path):
    other = FRAME[list("cab")]
    pairs = [
        [
            GaussianMixture(prior=daskem.Prior(mean=f.mean() + 1, mean_strength=600, covariance=f.cov()))
            for f in (FRAME, other)
        ],
        [daskem.BayesianGaussianMixture(mean_prior=f.max(), covariance_prior=f.cov()) for f in (FRAME, other)],
        [GaussianMixture(precisions_init=[f.cov()], frozen=["covariances"]) for f in (FRAME, other)],
    ]
    for in_order, reordered in pairs:
        reordered.fit(FRAME).save(tmp_path / "m.npz")
        assert reordered.score(X) == pytest.approx(in_order.fit(FRAME).score(X), rel=1e-12)
        assert daskem.load(tmp_path / "m.npz").fit(FRAME).score(X) == pytest.approx(in_order.score(X), rel=1e-12)
    with pytest.raises(ValueError, match="means_init lacks the features"):
        GaussianMixture(means_init=FRAME[:1].add_prefix("x")).fit(FRAME)


@pytest.mark.parametrize("wrap", [lambda frame: frame, dd.from_pandas, lambda frame: xr.DataArray(frame)])
def test_a_series_follows_its_index(wrap):
    shuffled = wrap(FRAME.sort_values("a"))
    assert_allclose(
        GaussianMixture().fit(daskem.open(shuffled, mask=pd.Series(GROUP == 0)[::-1])).means_[0], X[GROUP == 0].mean(0)
    )
    assert_allclose(
        GaussianMixture().fit(shuffled, sample_weight=pd.Series(GROUP)[::-1]).means_[0], X[GROUP == 1].mean(0)
    )
    with pytest.raises(ValueError, match="different indexes"):
        daskem.open(shuffled, weights=pd.Series(GROUP, np.arange(1, 601)))


@pytest.mark.parametrize("name", ["m.zarr", "m.nc"])
def test_a_mask_by_path_has_coordinates(name, tmp_path):
    def stored(mask, folder):
        folder.mkdir()
        mask.to_zarr(folder / name, consolidated=False) if name == "m.zarr" else mask.to_netcdf(folder / name)
        return folder / name / "m"

    mask = (CASTS.cast < 200).rename("m")
    assert GaussianMixture().fit(daskem.open(CASTS, mask=stored(mask, tmp_path / "same"))).n_samples_ == 100
    with pytest.raises(ValueError, match="different 'cast' coordinates"):
        daskem.open(CASTS, mask=stored(mask[::-1], tmp_path / "reversed"))


@pytest.fixture
def scene(tmp_path):
    image = X.reshape(20, 30, 3).round() + 50
    image[:5] = 0
    group = zarr.create_group(tmp_path / "scene.zarr")
    group.create_array("bands", data=image.transpose(2, 0, 1), chunks=(3, 5, 30))  # the collar is not stored
    group.create_array("other", data=np.ones(3))
    return tmp_path / "scene.zarr"


def test_a_model_reads_as_its_fit_did(scene, tmp_path):
    GaussianMixture(2).fit(daskem.open(scene, variables="bands", feature_dims=0, nodata=0)).save(tmp_path / "m.npz")
    model, bands = daskem.load(tmp_path / "m.npz"), zarr.open_array(scene / "bands")[:]
    for source in scene, scene / "bands", bands, np.moveaxis(bands, 0, -1), daskem.open(bands, weights=2.0):
        assert (np.asarray(model.predict(source)) == -1).sum() == 150
    assert model.statistics(scene).n_samples == 450
    assert (model.predict(daskem.open(bands, nodata=np.nan)) >= 0).all()  # an option that is given wins
    ended = run_python("-m", "daskem", "predict", tmp_path / "m.npz", scene, "-o", tmp_path / "labels.csv")
    assert (pd.read_csv(tmp_path / "labels.csv").label == -1).sum() == 150, ended.stderr
