"""The compiled E-step against NumPy, on this CPU and compiled for others."""

import os
import pickle
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal

import daskem
from daskem.blocks import Block
from daskem.families.gaussian.family import Gaussian
from daskem.families.gaussian.moments import Gaussians
from daskem.kernels.elementary import exp, log
from daskem.kernels.jit import CPU_FEATURES
from daskem.kernels.vectors import STRIP, lanes, load_strip, store
from daskem.models.mixture import Mixture
from daskem.models.parameters import MixtureParameters
from tests.oracles import COVARIANCE_TYPES, as_start, assert_same_mixture, blobs, draw, em_step, random_mixture

LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=0).repeat(2, axis=1)[::2, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "unaligned": lambda X: np.frombuffer(b"." + X.tobytes(), X.dtype, offset=1).reshape(X.shape),
}


def check_e_step(covariance_type, n_rows, n_features, n_components, dtype, layout, weighted, spread=1.0):
    rng = np.random.default_rng([n_rows, n_features, n_components])
    weights, means, covariances = random_mixture(rng, n_components, n_features, covariance_type, spread)
    X, _ = draw(rng, n_rows, weights, means, covariances)
    X = LAYOUTS[layout]((X + 50).astype(dtype))
    row_weights = rng.uniform(0.1, 3, n_rows) if weighted else np.ones(n_rows)
    with np.errstate(invalid="ignore"):  # a component that is far from all rows has no mean
        expected = em_step(X, weights, means + 50, covariances, "full", row_weights)

    family = Gaussian(covariance_type, reg_covar=0.0)
    structure = family.structure
    shaped = as_start(weights, means, np.linalg.inv(covariances), covariance_type)["precisions_init"]
    gaussians = Gaussians.of(means + 50, shaped.reshape(structure.shape(*means.shape)), structure)
    model, params = Mixture(family, n_components), MixtureParameters.of(weights, gaussians)
    block = Block(X, row_weights if weighted else None)
    tolerance = 1e-4 if dtype == "f4" else 1e-10

    statistics, log_likelihood = model.e_step(params, block)
    assert log_likelihood == pytest.approx(row_weights @ expected.scores, rel=tolerance)
    shares, offsets = expected.probabilities * row_weights[:, None], X[None] - gaussians.means[:, None]
    scatters = (offsets * shares.T[:, :, None]).mT @ offsets
    second = {
        "full": scatters,
        "tied": scatters.sum(axis=0, keepdims=True),
        "diag": scatters.diagonal(axis1=1, axis2=2),
        "spherical": scatters.trace(axis1=1, axis2=2)[:, None],
    }[covariance_type]
    given_shares = family.statistics(gaussians, block, shares)
    for moments in statistics.components.about(gaussians.means), given_shares:
        for found, wanted in [
            (moments.counts, expected.counts),
            (moments.first, np.einsum("nk,knd->kd", shares, offsets)),
            (moments.second, second),
        ]:
            assert_allclose(found, wanted, rtol=tolerance, atol=tolerance * (1 + n_rows / n_components))

    scored = model.score(params, block, ["scores", "probabilities", "labels", "confidences"])
    assert_allclose(scored["scores"], expected.scores, rtol=tolerance)
    assert_allclose(scored["probabilities"], expected.probabilities, rtol=0, atol=tolerance)
    assert_array_equal(scored["labels"], scored["probabilities"].argmax(axis=1))
    assert_array_equal(scored["confidences"], scored["probabilities"].max(axis=1))


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    n_rows=st.integers(1, 70) | st.integers(250, 270) | st.integers(1020, 1600),
    n_features=st.integers(1, 37),
    n_components=st.integers(1, 19),
    dtype=st.sampled_from(["f8", "f4", "u1", ">i2"]),
    layout=st.sampled_from(list(LAYOUTS)),
    weighted=st.booleans(),
    spread=st.sampled_from([1.0, 8.0]),
)
def test_the_e_step_equals_the_oracle(
    covariance_type, n_rows, n_features, n_components, dtype, layout, weighted, spread
):
    check_e_step(covariance_type, n_rows, n_features, n_components, dtype, layout, weighted, spread)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize(("n_rows", "n_features", "n_components"), [(1030, 131, 2), (300, 2, 1025), (70_001, 3, 2)])
def test_large_shapes_equal_the_oracle(covariance_type, n_rows, n_features, n_components):
    for dtype in "f8", "f4", "i4":
        check_e_step(covariance_type, n_rows, n_features, n_components, dtype, "C", weighted=True)


@pytest.mark.parametrize(("dtype", "spread"), [("f8", 1e3), ("f8", 1e9), ("f4", 10), ("f4", 1e5)])
def test_far_diagonal_components_lose_no_accuracy(dtype, spread):
    rng = np.random.default_rng(0)
    means, labels = spread * rng.normal(size=(9, 11)), rng.integers(9, size=1100)
    X = (means[labels] + rng.normal(size=(1100, 11))).astype(dtype)
    found = Gaussian("diag").log_density(Gaussian("diag").uncorrelated(means, np.full(11, 0.7)), Block(X))
    expected = -(((X - means[labels]) ** 2).sum(axis=1) / 0.7 + 11 * np.log(2 * np.pi * 0.7)) / 2
    assert_allclose(found[np.arange(1100), labels], expected, rtol=0, atol=1e-4 if dtype == "f4" else 1e-10)


@njit
def _exp_and_log(x, exps, y, logs):
    for start in range(0, len(x), STRIP * lanes(x)):
        store(exps, (start,), exp(load_strip(x, (start,))))
        store(logs, (start,), log(load_strip(y, (start,))))


@pytest.mark.parametrize(("dtype", "lowest"), [("f8", -649), ("f4", -59)])
def test_exp_and_log_are_good_to_a_few_units_in_the_last_place(dtype, lowest):
    limits, size = np.finfo(dtype), 2**15
    x = np.concatenate([np.linspace(lowest, 0, size), -np.geomspace(1e-20, 2, size)]).astype(dtype)
    y = np.concatenate([np.geomspace(2.0 * limits.tiny, limits.max / 2, size), np.linspace(0.5, 2, size)]).astype(dtype)
    x[:2], y[:2] = (-np.inf, -1e30), (0, 1)
    exps, logs = np.empty_like(x), np.empty_like(y)
    _exp_and_log(x, exps, y, logs)
    assert [*exps[:2], *logs[:2]] == [0, 0, -np.inf, 0]
    assert_allclose(exps[2:], np.exp(x[2:].astype(np.longdouble)), rtol=4 * limits.eps)
    assert_allclose(logs[2:], np.log(y[2:].astype(np.longdouble)), rtol=4 * limits.eps)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("offset", [0, 1e5])
def test_float32_is_within_1e4_of_float64(covariance_type, offset):
    rng = np.random.default_rng(0)
    weights, means, covariances = random_mixture(rng, 5, 16, covariance_type, spread=3)
    X = (draw(rng, 30_000, weights, means, covariances)[0] + offset).astype("f4")
    start = as_start(weights, means + offset + 0.1, covariances, covariance_type)
    single, double = (
        daskem.GaussianMixture(**start, algorithm="em", tol=0, max_iter=10).fit(rows) for rows in (X, X.astype(float))
    )
    assert_same_mixture(single, double, 1e-5)
    assert single.lower_bound_ == pytest.approx(double.lower_bound_, abs=1e-5)
    assert not np.array_equal(single.covariances_, double.covariances_), "the float32 kernel did not run"


def gaussian_case(covariance_type, dtype):
    rng = np.random.default_rng(0)
    for n_rows in rng.integers(1024 if dtype == "f4" else 1, 1600, 15):
        shape = int(n_rows), int(rng.integers(1, 24)), int(rng.integers(1, 14))
        check_e_step(covariance_type, *shape, dtype, rng.choice(list(LAYOUTS)), n_rows % 2, rng.choice([1.0, 8.0]))
    return []


def missing_case():
    rng = np.random.default_rng(0)
    mixture = random_mixture(rng, 3, 5)
    X = np.where(rng.random((531, 5)) < 0.2, np.nan, draw(rng, 531, *mixture)[0])
    model = daskem.GaussianMixture(**as_start(*mixture), reg_covar=0, algorithm="em", max_iter=2).fit(X)
    return [model.history_, model.means_, model.covariances_]


def discrete_case():
    X = np.random.default_rng(0).poisson([[1, 5, 20], [4, 2, 25]], (267, 2, 3)).reshape(-1, 3)
    model = daskem.PoissonMixture(2, algorithm="em", init_params="random", max_iter=2, random_state=0).fit(X)
    return [model.history_, model.weights_]


def hmm_case():
    model = daskem.GaussianHMM(3, covariance_type="diag")
    model.startprob_, model.transmat_ = np.full(3, 1 / 3), 0.1 + 0.7 * np.eye(3)
    model.means_, model.covars_ = np.array([[0.0, 0], [2, 2], [6, 6]]), np.ones((3, 2))
    X, _ = blobs(531)
    return [model.score(X), model.predict_proba(X), model.predict(X)]


CPUS = {"avx2": ("haswell", "+avx,+avx2,+fma", 32), "generic": ("generic", "", 16)}
QUICK = {
    "avx2": ["gaussian_case('full', 'f8')", "gaussian_case('diag', 'f4')", "discrete_case()"],
    "generic": ["gaussian_case('tied', 'f4')", "missing_case()", "hmm_case()"],
}
CASES = [
    *(f"gaussian_case({name!r}, {dtype!r})" for name in ("full", "tied", "diag") for dtype in ("f8", "f4")),
    *("missing_case()", "discrete_case()", "hmm_case()"),
]
ELSEWHERE = """
import pickle, sys
from daskem.kernels.vectors import REGISTER_BYTES
from tests.test_kernels import *

assert REGISTER_BYTES == {width}
try:
    njit(lambda x: store(x, (0,), load_strip(x, (1,))))(np.zeros(STRIP * REGISTER_BYTES // 8))
except IndexError:
    Path(sys.argv[1]).write_bytes(pickle.dumps([{cases}]))
else:
    sys.exit("a vector load past the end went unnoticed")
"""


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("cpu", "cases"),
    [
        *(pytest.param(cpu, cases, id=cpu) for cpu, cases in QUICK.items()),
        *(pytest.param(cpu, CASES, id=f"{cpu}-all", marks=pytest.mark.slow) for cpu in CPUS),
    ],
)
def test_other_cpus_agree_under_bounds_checks(tmp_path, cpu, cases):
    name, features, width = CPUS[cpu]
    if platform.machine().lower() not in ("x86_64", "amd64") or (features and "+avx2" not in CPU_FEATURES):
        pytest.skip(f"this CPU cannot run code for {cpu} x86-64")
    subprocess.run(
        [sys.executable, "-c", ELSEWHERE.format(width=width, cases=", ".join(cases)), tmp_path / "results"],
        env=os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features, "NUMBA_BOUNDSCHECK": "1"},
        cwd=Path(__file__).parents[1],
        check=True,
    )
    for case, results in zip(cases, pickle.loads((tmp_path / "results").read_bytes()), strict=True):
        for theirs, ours in zip(results, eval(case), strict=True):
            assert_allclose(theirs, ours, rtol=1e-9, atol=1e-12, err_msg=case)
