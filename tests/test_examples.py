"""Every example runs at a small size, and finds what it set out to find."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import daskem
from examples.your_own_model import Regressions

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


def run(name, **sizes):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"](**sizes)


def test_every_example_is_run_here():
    source = Path(__file__).read_text()
    assert [path.name for path in EXAMPLES.glob("*.py") if f'"{path.stem}"' not in source] == []


def test_the_textbook_example_gives_the_books_equation():
    model = run("textbook")
    assert_allclose(-7 * model.history_[:2], [28.3255, 14.4105], atol=1e-4)
    assert_allclose(model.weights_, [0.29, 0.28, 0.43], atol=0.005)
    assert_allclose(model.means_.ravel(), [-2.75, -0.50, 3.64], atol=0.005)
    assert_allclose(model.covariances_.ravel(), [0.06, 0.25, 1.63], atol=0.005)
    assert Path("textbook.png").exists()


def test_animation():
    model = run("animation", n_rows=900, n_iterations=2)
    assert_allclose(np.sort(model.means_[:, 0]), [0, 3, 4.5], atol=0.3)
    with Image.open("em.gif") as gif:
        assert gif.n_frames == 3


@pytest.mark.parametrize("name", ["larger_than_memory", "processes", "cluster"])
def test_stores_on_each_scheduler(name):
    model = run(name, n_rows=20_000)
    assert model.n_samples_ == 20_000
    assert_allclose(np.sort(model.means_[:, 0]), [0, 5, 10], atol=0.1)
    assert not list(Path().iterdir())


def test_segmenting_a_shipped_image_and_the_users_own():
    assert run("segment_image", step=8).n_samples_ == 54 * 80
    Image.fromarray(np.random.default_rng(0).integers(256, size=(30, 40, 4), dtype=np.uint8)).save("mine.png")
    assert run("segment_image", path="mine.png").means_.shape == (5, 3)
    assert Path("segments.png").exists()


def test_xarray_with_a_mask():
    model = run("xarray_mask", n_latitudes=40)
    assert model.n_masked_ > 0
    assert_allclose(np.sort(model.means_, axis=0), [[6, 34], [18, 35.5]], atol=0.2)


def test_missing_values():
    assert_allclose(run("missing_values", n_rows=10_000).means_[0], [20, 50], atol=0.4)


def test_following_regimes_live():
    assert run("live_regimes", n_steps=5000) > 0.9


def test_hmm():
    model = run("hmm", n_steps=10_000)
    assert_allclose(np.sort(model.means_.ravel()), [0, 2, 5], atol=0.1)
    assert_allclose(model.transmat_.diagonal(), 0.99, atol=0.01)


def test_the_mixture_of_regressions_finds_both_lines():
    params = run("your_own_model", n_rows=5000).params_
    order = np.argsort(params["weights"])
    assert_allclose(params["weights"][order], [0.3, 0.7], atol=0.03)
    assert_allclose(params["lines"][order], [[1, 2], [-1, -0.5]], atol=0.05)
    assert_allclose(params["variances"], 0.25, atol=0.03)


def test_the_mixture_of_regressions_conforms():
    daskem.testing.check_model(Regressions(2), np.random.default_rng(0).normal(size=(400, 3)))
