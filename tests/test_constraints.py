"""mclust's 14 covariance models."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm
from scipy.optimize import minimize

import daskem
from daskem import GaussianMixture
from daskem.families.gaussian.covariance import MCLUST_NAMES

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
rng = np.random.default_rng(0)
LABELS = np.repeat([0, 1, 2], [150, 100, 50])
X = (
    np.einsum("nij,nj->ni", rng.normal(size=(3, 3, 3))[LABELS], rng.normal(size=(300, 3)))
    + 2 * rng.normal(size=(3, 3))[LABELS]
)


def covariances_of(name, numbers):
    """From unconstrained numbers: for each component a log volume, two log ratios and three angles."""
    parts = np.split(numbers.reshape(3, 6), [1, 3], axis=1)
    volumes, shapes, angles = (
        {"I": 0 * part, "E": part[[0, 0, 0]], "V": part}[letter] for letter, part in zip(name, parts, strict=True)
    )
    axes = np.array([expm(np.cross(np.eye(3), each)) for each in angles])
    return axes * np.exp(volumes + np.c_[shapes, -shapes.sum(axis=1)])[:, None] @ axes.mT


@pytest.mark.parametrize("name", MCLUST_NAMES)
def test_the_m_step_is_an_optimisers(name):
    """With every label known, a fit is the M-step alone."""
    scatters = np.array([np.cov(X[k == LABELS].T, bias=True) for k in range(3)])

    def deviance(covariances):
        each = np.linalg.slogdet(covariances)[1] + np.trace(np.linalg.solve(covariances, scatters), axis1=1, axis2=2)
        return each @ np.bincount(LABELS) / len(X)

    starts = 0.3 * np.random.default_rng(1).normal(size=(2, 18))
    best = min(
        (minimize(lambda numbers: deviance(covariances_of(name, numbers)), each) for each in starts),
        key=lambda each: each.fun,
    )
    ours = GaussianMixture(3, covariance_type=name, algorithm="em", tol=1e-12, random_state=0).fit(X, labels=LABELS)
    assert deviance(ours.covariance_matrices()) == pytest.approx(best.fun, abs=1e-6)
    assert_allclose(ours.covariance_matrices(), covariances_of(name, best.x), rtol=0.02, atol=0.01)


@pytest.mark.parametrize("name", MCLUST_NAMES)
def test_a_variance_that_rounding_left_negative_goes_to_its_floor(name):
    block = daskem.Block(np.c_[X, np.ones(len(X))])
    with warnings.catch_warnings(action="ignore"):
        family = GaussianMixture(3, covariance_type=name, algorithm="em").fit(block.values)._fitted_model().family
    sums = family.statistics(None, block, np.eye(3)[LABELS])
    expected = family.maximize(None, sums, sums.counts).covariances
    sums.second.reshape(len(sums.second), -1)[0, -1] -= 1e-44
    if sums.second.ndim == 3:
        sums.second[-1, -1, :-1] = sums.second[-1, :-1, -1] = 1e-30
    assert_allclose(family.maximize(None, sums, sums.counts).covariances, expected, rtol=1e-3, atol=1e-12)


@pytest.mark.parametrize("trouble", ["none", "holes", "a constant column", "equal rows"])
@pytest.mark.parametrize("name", MCLUST_NAMES)
def test_no_iteration_lowers_the_likelihood(name, trouble):
    rows = {
        "holes": np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X),
        "a constant column": np.c_[X, np.ones(len(X))],
        "equal rows": np.r_[X.round(), np.full((30, 3), 20.0)],
    }.get(trouble, X)
    with warnings.catch_warnings(action="ignore", category=daskem.DegenerateFitWarning):
        model = GaussianMixture(4, covariance_type=name, algorithm="em", tol=0, max_iter=15, random_state=0).fit(rows)
        assert GaussianMixture(2, covariance_type=name, random_state=0, tol=1e-4).fit(rows).converged_
    assert model.stop_reason_ == "max_iter"
    assert np.diff(model.history_).min() > -1e-8


@pytest.mark.parametrize("kind", [GaussianMixture, daskem.StudentTMixture, daskem.GaussianHMM])
@pytest.mark.parametrize("name", ["EVI", "VEE", "EEV"])
def test_other_models_take_them(kind, name):
    daskem.testing.check_model(kind(3, covariance_type=name), X)


def test_a_start_is_made_to_keep_the_constraint():
    precisions = np.array([np.eye(3), 2 * np.eye(3), np.diag([1, 2, 3])])
    model = GaussianMixture(3, covariance_type="EEV", precisions_init=precisions, max_iter=0, random_state=0).fit(X)
    assert np.ptp(np.linalg.eigvalsh(model.covariances_), axis=0).max() < 1e-9


def test_every_count_of_parameters_is_mclusts(reference_data):
    fits = pd.read_csv(reference_data / "mclust/fits.csv").query("data == 'iris' and K < 4").dropna()
    iris = pd.read_csv(reference_data / "mclust/iris.csv").drop(columns="class")
    table = pd.DataFrame(
        daskem.select(GaussianMixture(random_state=0), iris, n_components=[1, 2, 3], covariance_type="all").table_
    )
    both = fits.merge(table, left_on=["model", "K"], right_on=["covariance_type", "n_components"])
    assert len(both) == 42
    assert (both.n_parameters_x == both.n_parameters_y).all()
    assert both.bic_y.min() < both.bic_x.min() + 0.01
