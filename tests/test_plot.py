"""What the pictures hold, checked against the model and the data."""

import subprocess
import sys
from pathlib import Path

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import daskem
from daskem import plot
from daskem.cli.plotting import plot as plot_command
from tests.colour_vision import distances

NAMES = [r"$\nonsense{$", "<b>x</b>\x1b[2J"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def X():
    rng = np.random.default_rng(0)
    return 6 * np.repeat([0, 1, 2], 200)[:, None] + rng.normal(size=(600, 3)) @ rng.uniform(0.2, 1, (3, 3))


@pytest.fixture(scope="module")
def model(X):
    return daskem.GaussianMixture(3, random_state=0).fit(X)


def painted(labels, n_components=3):
    return (255 * plot.colors(n_components)).round()[labels]


def test_twenty_colours_stay_apart_for_colour_blind_eyes_and_from_the_page():
    colors = np.vstack([plot.colors(20), [1, 1, 1]])
    assert distances(colors, colors)[np.triu_indices(21, 1)].min() > 15
    assert_array_equal(plot.colors(25)[:3], plot.colors(3))


def test_a_sample_is_weighted_masked_and_the_same_for_any_chunks():
    values = np.arange(20_000.0)
    options = {"mask": values >= 1000, "weights": np.where(values < 10_000, 1.0, 9.0)}
    rows, weights = daskem.sample_rows(daskem.open(values, **options), 2000, 0)
    assert rows.shape == (2000, 1) and rows.min() >= 1000
    assert weights.sum() == pytest.approx(99_000)
    assert np.average(rows[:, 0] >= 10_000, weights=weights) == pytest.approx(90 / 99, abs=0.02)
    assert_array_equal(daskem.sample_rows(daskem.open(da.from_array(values, 3000), **options), 2000, 0)[0], rows)
    with pytest.raises(ValueError, match="at least 1"):
        daskem.sample_rows(values, 0)


def test_as_array_marks_what_is_masked():
    rows = daskem.open(np.array([[1, 2], [9, 4], [5, 6]]), nodata=9, mask=np.array([True, True, False]))
    assert_array_equal(daskem.as_array(rows), [[1, 2], [np.nan, 4], [np.nan, np.nan]])


def test_ellipses_lie_at_two_deviations_and_rows_blend_their_colours(model, X):
    given = plt.subplots()[1]
    assert plot.ellipses(model, X, (2, 0), ax=given) is given
    assert len(given.patches) == 3
    for patch in given.patches:
        k = np.abs(plot.colors(3) - patch.get_edgecolor()[:3]).sum(axis=1).argmin()
        offsets = patch.get_patch_transform().transform([[1, 0], [0, 1], [0.6, 0.8]]) - model.means_[k, [2, 0]]
        precision = np.linalg.inv(model.covariances_[k][np.ix_([2, 0], [2, 0])])
        assert_allclose(np.einsum("ni,ij,nj->n", offsets, precision, offsets), 4)
    assert_array_equal(given.collections[0].get_offsets(), X[:, [2, 0]])
    assert_allclose(given.collections[0].get_facecolors()[:, :3], model.predict_proba(X) @ plot.colors(3))


@pytest.mark.parametrize("name", ["gaussian", "student-t", "poisson", "bernoulli", "categorical"])
def test_the_density_is_the_models_and_the_histogram_has_unit_area(name, X):
    x = {"bernoulli": X[:, 0] > 3}.get(name, X[:, 0] if name in ("gaussian", "student-t") else np.abs(X[:, 0]).round())
    model = daskem.ESTIMATORS[name](2, random_state=0, tol=1e-3).fit(x)
    ax = plot.density(model, x)
    (grid, total), parts = ax.lines[0].get_data(), [line.get_ydata() for line in ax.lines[1:]]
    assert_allclose(total, np.exp(model.score_samples(grid)), rtol=1e-6, atol=1e-9)
    assert_allclose(np.sum(parts, axis=0), total)
    heights, edges, _ = ax.patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(1)
    assert plot.profiles(model).images[0].get_array().shape[0] == 2


def test_holes_outliers_and_constant_columns_leave_the_axes_useful(model, X):
    rough = X.copy()
    rough[0, 0], rough[1:50, 1], rough[:, 2] = 1e9, np.nan, 7.5
    grid = plot.pairs(model, rough)
    assert grid[1, 0].get_xlim()[1] < 30 and grid[2, 0].get_ylim()[0] < 7.5 < grid[2, 0].get_ylim()[1]
    assert [ax.get_xlabel() for ax in grid[2]] == ["feature 0", "feature 1", "feature 2"]


def test_a_stored_scene_is_decimated_and_masked_pixels_are_blank(model, X):
    scene = X.reshape(20, 30, 3).copy()
    scene[0, 3] = np.nan
    zarr.create_array("scene.zarr", data=scene, chunks=(7, 8, 3))
    ax = plot.label_map(model, "scene.zarr", max_side=10)
    image, labels = ax.images[0].get_array(), model.predict(scene)[::3, ::3]
    assert_array_equal(image[..., 3] == 0, labels == -1)
    assert_array_equal(image[labels >= 0, :3], painted(labels[labels >= 0]))
    assert ax.get_xlim() == (-0.5, 29.5)


@pytest.mark.parametrize("direction", [1, -1])
def test_a_map_has_its_coordinates_with_north_up(model, X, direction):
    coords = {"lat": direction * np.arange(10.0), "lon": np.arange(30) ** 2}
    cube = xr.DataArray(X.reshape(2, 10, 30, 3), coords, ("time", "lat", "lon", "band"))
    ax = plot.label_map(model, cube, [1])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("lon (index)", "lat")
    assert ax.get_ylim() == ((-0.5, 9.5) if direction == 1 else (-9.5, 0.5))
    assert ax.images[0].get_extent()[3] == -0.5 * direction  # where the first row is drawn
    assert_array_equal(ax.images[0].get_array()[..., :3], painted(model.predict(cube.values[1])))


def test_states_of_a_window_of_a_text_file(X):
    pd.DataFrame(X, columns=list("abc")).to_csv("series.csv", index=False)
    hmm = daskem.GaussianHMM(3, "full", random_state=0).fit("series.csv")
    ax = plot.states(hmm, "series.csv", "b", start=150, stop=450)
    assert_allclose(ax.lines[0].get_xydata(), np.column_stack([np.arange(150, 450), X[150:450, 1]]))
    assert_array_equal(ax.images[1].get_array()[0, :, :3], painted(hmm.predict(X)[150:450]))
    with pytest.raises(ValueError, match="no steps"):
        plot.states(hmm, X, start=600)


@pytest.mark.parametrize("kind", ["arrays", "text", "xarray"])
def test_states_of_a_list_of_sequences(X, kind):
    hmm = daskem.GaussianHMM(3, "full", random_state=0).fit(pd.DataFrame(X, columns=list("abc")))
    hmm.startprob_ = np.eye(3)[hmm.predict(X)[0]]  # so that a sequence's start shows in the path
    sequences = [X[:250], X[250:]]
    if kind == "text":
        for name, values, columns in zip("12", sequences, ("abc", "bca"), strict=True):
            pd.DataFrame(values, columns=list("abc"))[list(columns)].to_csv(f"{name}.csv", index=False)
        sequences = ["1.csv", "2.csv"]
    elif kind == "xarray":
        sequences = [xr.DataArray(values, dims=("time", "band")).chunk(time=100) for values in sequences]
    ax = plot.states(hmm, sequences, "b", start=150, stop=450)
    assert_allclose(ax.lines[0].get_ydata(), X[150:450, 1])
    path = hmm.predict(X, [250, 350])
    assert (path != hmm.predict(X)).any()
    assert_array_equal(ax.images[1].get_array()[0, :, :3], painted(path[150:450]))
    assert_allclose(plot.states(hmm, X.tolist()).lines[0].get_ydata(), X[:, 0])


def test_the_swatches_of_profiles_lie_between_the_numbers_and_the_map(model):
    ax = plot.profiles(model)
    ax.figure.canvas.draw()
    swatches = ax.collections[0]
    assert_array_equal(swatches.get_facecolors()[:, :3], plot.colors(3))
    centre = swatches.get_offset_transform().transform(swatches.get_offsets())[0, 0]
    half = np.sqrt(swatches.get_sizes()[0]) / 2 * ax.figure.dpi / 72
    assert ax.get_yticklabels()[0].get_window_extent().x1 < centre - half < centre + half < ax.bbox.x0


def test_curves(model, X):
    assert_array_equal(plot.convergence(model).lines[0].get_ydata(), -model.history_)
    template = daskem.GaussianMixture(random_state=0)
    selection = daskem.select(template, X, covariance_type=["full", "diag"], n_components=[3, 1])
    full, diag, chosen = plot.selection_curve(selection).lines
    assert (full.get_label(), diag.get_label()) == ("full", "diag")
    assert_array_equal(diag.get_xydata(), np.column_stack([[1, 3], selection.table_["bic"][[3, 2]]]))
    assert_array_equal(chosen.get_xydata(), [[3, selection.table_["bic"].min()]])


@pytest.mark.filterwarnings("ignore:The fit did not converge")
@pytest.mark.parametrize("n_features", [1, 2])
def test_an_animation_follows_textbook_em(X, n_features):
    X = X[:, :n_features]
    start = daskem.GaussianMixture(3, means_init=X[:3])
    last = plot.animate(start, X, "em.gif", n_iterations=2)
    assert not hasattr(start, "means_")
    assert_allclose(last.means_, start.set_params(algorithm="em", max_iter=2).fit(X).means_)
    with Image.open("em.gif") as gif:
        assert gif.n_frames == 3


@pytest.mark.filterwarnings("ignore:Glyph")
def test_names_stay_text_and_columns_are_matched_by_them(X):
    table = pd.DataFrame(X[:, :2], columns=NAMES)
    model = daskem.GaussianMixture(3, random_state=0).fit(table)
    ax = plot.ellipses(model, table[NAMES[::-1]].assign(note="text"), NAMES)
    assert_array_equal(ax.collections[0].get_offsets(), X[:, :2])
    assert ax.get_xlabel() == NAMES[0]
    for picture in ax, plot.profiles(model):
        plot.save(picture, "names.png", dpi=30)  # as a formula, the first name would raise
    page = model._repr_mimebundle_()["text/html"]
    assert "&lt;b&gt;x" in page and "<b>" not in page
    assert "\x1b" not in str(model) + page and r"\x1b[2J" in str(model)


def test_a_table_stays_compact():
    model = daskem.GaussianMixture(45, covariance_type="diag", algorithm="em", max_iter=0, random_state=0)
    lines = str(model.fit(np.random.default_rng(0).normal(size=(900, 9)))).splitlines()
    assert len(lines) == 43 and "3 more" in lines[1] and "5 more" in lines[-1]
    assert len({len(line) for line in lines[1:]}) == 1


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda model, X: plot.density(daskem.GaussianMixture(), X), "needs a fitted"),
        (lambda model, X: plot.states(model, X), "needs a fitted HMM"),
        (lambda model, X: plot.density(model, X, "depth"), "no feature 'depth'"),
        (lambda model, X: plot.ellipses(model, X, (0, 3)), "no feature 3"),
        (lambda model, X: plot.ellipses(model, X, (0,)), "two features"),
        (lambda model, X: plot.pairs(model, X[:, :2]), "has 2 features"),
        (lambda model, X: plot.label_map(model, X), "two axes"),
        (lambda model, X: plot.label_map(model, X.reshape(2, 10, 30, 3), [2]), "index must"),
        (lambda model, X: plot.animate(model, X, "em.mp4"), "end in .gif"),
        (lambda model, X: plot.save(plot.convergence(model), "fit"), "picture format"),
    ],
)
def test_mistakes_are_named(model, X, draw, message):
    with pytest.raises(ValueError, match=message):
        draw(model, X)


def test_a_failed_save_keeps_the_old_picture(tmp_path):
    (tmp_path / "old.svg").write_text("old")
    ax = plt.subplots()[1]
    ax.set_title(NAMES[0] + "x")
    with pytest.raises(ValueError):
        plot.save(ax, "old.svg")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("old.svg", "old")]


def test_without_matplotlib_the_extra_is_named():
    code = "import sys; sys.modules['matplotlib'] = None; import daskem; daskem.plot"
    assert "daskem[plot]" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    ("name", "shape", "options", "text"),
    [
        ("gaussian", (600, 1), [], "density"),
        ("gaussian", (600, 2), [], "feature 1"),
        ("gaussian", (600, 3), [], "feature 2"),
        ("gaussian", (20, 30, 3), [], "column"),
        ("gaussian", (20, 30, 3), ["--features", "2"], "density"),
        ("gaussian", (600, 1), ["--kind", "convergence"], "iteration"),
        ("poisson", (600, 3), [], "mean"),
        ("poisson-hmm", (600, 1), [], "step"),
    ],
)
def test_the_command_suits_the_picture_to_the_model(X, name, shape, options, text):
    np.save("X.npy", np.abs(X[:, : shape[-1]]).round().reshape(shape))
    daskem.ESTIMATORS[name](2, random_state=0, tol=1e-3).fit("X.npy").save("model.npz")
    arguments = ["model.npz", "X.npy", "-o", "fit.svg", *options]
    assert CliRunner().invoke(plot_command, arguments, catch_exceptions=False).exit_code == 0
    assert f"<!-- {text} -->" in Path("fit.svg").read_text()
    assert "exists" in str(CliRunner().invoke(plot_command, arguments).exception)


@pytest.mark.parametrize("name", ["fit.docx", "fit"])
def test_the_command_refuses_an_unknown_suffix_before_it_opens_anything(name):
    command = [sys.executable, "-m", "daskem", "plot", "absent.npz", "absent.zarr", "-o", name]
    result = subprocess.run(command, capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and f"{name} does not end in a picture format" in line
