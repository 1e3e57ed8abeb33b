"""Mistakes get an error that names the cause, and the input is left as it was."""

import dask.array as da
import numpy as np
import pytest
import zarr
from sklearn.exceptions import NotFittedError

from daskem import GaussianMixture, select
from tests.oracles import blobs
from tests.stores import stored

pytestmark = pytest.mark.filterwarnings("error")
X, _ = blobs(200)


def with_cell(value):
    changed = X.copy()
    changed[150, 1] = value
    return changed


@pytest.mark.parametrize("algorithm", ["auto", "em", "online"])
@pytest.mark.parametrize("wrap", [np.asarray, da.from_array], ids=["numpy", "dask"])
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.empty((0, 2)), "0 sample"),
        (np.empty((5, 0)), "0 feature"),
        (np.full((5, 2), np.nan), "All 5 rows"),
        (with_cell(np.inf), "infinity in column 1"),
        (with_cell(-np.inf), "infinity in column 1"),
        (with_cell(1e200), "column 1.*too large"),
        (X * 1e-200, "columns 0, 1.*too small"),
        (X * [1, np.nan], "No row has a value in column 1"),
        (np.array([["a", "b"]] * 5), "(?i)numeric|number"),
        (X + 1j, "(?i)complex"),
        (X[:2], "2 distinct rows for n_components=3"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data(algorithm, wrap, data, message):
    with pytest.raises(ValueError, match=message):
        GaussianMixture(3, algorithm=algorithm).fit(wrap(data))


@pytest.mark.parametrize(
    "options",
    [
        {"n_components": 0},
        {"n_components": 2.5},
        {"covariance_type": "diagonal"},
        {"algorithm": "EM"},
        {"tol": -1},
        {"tol": np.nan},
        {"reg_covar": -1e-6},
        {"reg_covar": np.inf},
        {"max_iter": -1},
        {"n_init": 0},
        {"random_state": "seed"},
        {"learning_decay": 0.1},
        {"weights_init": [0.5, 0.6]},
        {"weights_init": [1.5, -0.5]},
        {"means_init": [[0, 0]]},
        {"means_init": [[0, 0], [0]]},
        {"means_init": "random"},
        {"means_init": [[0, 0], [0, np.nan]]},
        {"precisions_init": [np.eye(2), -np.eye(2)]},
        {"precisions_init": [1e9 * np.eye(2), [[1, 0.5], [0, 1]]]},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_bad_setting_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        GaussianMixture(**{"n_components": 2} | options).fit(X)


@pytest.mark.parametrize("weights", [-np.ones(200), np.zeros(200), np.ones(199), np.full(200, np.inf)])
def test_bad_weights(weights):
    with pytest.raises(ValueError, match="weight"):
        GaussianMixture().fit(X, sample_weight=weights)


def test_nan_can_be_an_error():
    with pytest.raises(ValueError, match=r"NaN in column 1.*missing='drop'"):
        GaussianMixture(missing="raise").fit(with_cell(np.nan))


def test_collapse_without_a_regulariser_says_what_to_do():
    with pytest.raises(ValueError, match="reg_covar"):
        GaussianMixture(2, reg_covar=0).fit(X * [1, 0])


def test_a_mistyped_path_creates_nothing(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"scnee\.zarr"):
        GaussianMixture().fit(tmp_path / "scnee.zarr")
    assert not list(tmp_path.iterdir())


def test_a_group_has_its_arrays_listed(tmp_path):
    group = zarr.open_group(tmp_path / "group.zarr", mode="w")
    group.create_array("bands", data=X)
    group.create_array("heights", data=X[:50])
    with pytest.raises(ValueError, match=r"bands.*heights"):
        GaussianMixture().fit(tmp_path / "group.zarr")


@pytest.mark.parametrize("method", ["predict", "predict_proba", "score_samples", "score", "bic"])
def test_scoring_needs_a_fit_and_data_like_its_own(method):
    with pytest.raises(NotFittedError):
        getattr(GaussianMixture(), method)(X)
    score = getattr(GaussianMixture().fit(X), method)
    with pytest.raises(ValueError, match=r"3 features.*2 features"):
        score(da.ones((5, 3)))
    with pytest.raises(ValueError, match="infinity"):
        score(with_cell(np.inf))


@pytest.mark.parametrize("algorithm", ["auto", "em", "online"])
def test_the_input_is_left_as_it_was(tmp_path, algorithm):
    def contents():
        return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in tmp_path.rglob("*")}

    rows, weights, means = with_cell(np.nan), np.arange(200.0), X[:2].copy()
    path = stored(tmp_path / "x.zarr", rows, 50)
    before = contents()
    for data in rows, path:
        model = GaussianMixture(2, algorithm=algorithm, means_init=means).fit(data, sample_weight=weights)
        np.asarray(model.predict(data))
    assert contents() == before
    for array, original in (rows, with_cell(np.nan)), (weights, np.arange(200.0)), (means, X[:2]):
        np.testing.assert_array_equal(array, original)


def test_a_class_or_a_list_of_paths():
    with pytest.raises(ValueError, match=r"such as GaussianMixture\(\)"):
        select(GaussianMixture, np.ones((9, 1)), n_components=[1, 2])
    with pytest.raises(ValueError, match="a folder or a glob"):
        GaussianMixture().fit(["a.csv", "b.csv"])


def test_features_on_another_axis_point_to_feature_dims():
    model = GaussianMixture(2, random_state=0).fit(X)
    with pytest.raises(ValueError, match=r"20 features.*feature_dims"):
        model.predict(X.T.reshape(2, 10, 20))
