import dask
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import daskem
from tests.cases import rows_for

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SIDES = np.eye(2).repeat(3, axis=1)[np.arange(3000) % 3 // 2]
DISCRETE = {
    daskem.BernoulliMixture: np.random.default_rng(0).binomial(1, 0.15 + 0.7 * SIDES),
    daskem.PoissonMixture: np.random.default_rng(0).poisson([1, 1, 1, 1, 1, 6000] + 4 * SIDES),
    daskem.CategoricalMixture: np.random.default_rng(0).binomial([1, 2, 3, 4, 2, 2], 0.2 + 0.6 * SIDES),
}


def heavy_tailed(n_rows):
    shape = [[1, 0.5], [0.5, 2]]
    parts = [
        stats.multivariate_t(loc, shape, dof, seed=dof).rvs(n_rows // 2) for loc, dof in [([0, 0], 3), ([9, 9], 8)]
    ]
    return np.vstack(parts)


def log_densities(model, X):
    """By scipy, with missing cells left out."""
    if isinstance(model, daskem.StudentTMixture):
        components = zip(model.means_, model.covariance_matrices(), model.degrees_of_freedom_, strict=True)
        return np.column_stack([stats.multivariate_t(*each).logpdf(X) for each in components])
    if isinstance(model, daskem.CategoricalMixture):
        return sum(
            np.nan_to_num([stats.rv_discrete(values=(range(len(p)), p)).logpmf(column) for p in table]).T
            for column, table in zip(X.T, model.probabilities_, strict=True)
        )
    distribution = stats.poisson if isinstance(model, daskem.PoissonMixture) else stats.bernoulli
    return np.nansum(distribution.logpmf(X[:, None], model.means_), axis=2)


def assert_density_equals_scipy(model, X):
    expected = logsumexp(log_densities(model, X) + np.log(model.weights_), axis=1)
    np.testing.assert_allclose(model.score_samples(X), expected, rtol=1e-10)
    assert model.lower_bound_ == pytest.approx(expected.mean(), rel=1e-10)


def by_weight(model):
    values = np.hstack(model.probabilities_) if hasattr(model, "probabilities_") else model.means_
    return np.c_[model.weights_, values][model.weights_.argsort()]


@pytest.mark.parametrize("missing_share", [0, 0.1])
@pytest.mark.parametrize("kind", DISCRETE)
def test_discrete_density_and_fixed_point(kind, missing_share):
    X = np.where(np.random.default_rng(1).random(SIDES.shape) < missing_share, np.nan, DISCRETE[kind])
    model = kind(2, random_state=0, tol=1e-12).fit(X)
    assert_density_equals_scipy(model, X)
    shares = model.predict_proba(X)
    means = model.means_ if hasattr(model, "means_") else np.c_[*(p @ range(p.shape[1]) for p in model.probabilities_)]
    np.testing.assert_allclose(means, shares.T @ np.nan_to_num(X) / (shares.T @ ~np.isnan(X)), rtol=1e-4)


@pytest.mark.parametrize("kind", DISCRETE)
def test_discrete_families_recover_what_they_sampled(kind):
    truth = kind(2, random_state=0).fit(DISCRETE[kind])
    refitted = kind(2, random_state=1).fit(truth.sample(40_000)[0])
    np.testing.assert_allclose(by_weight(refitted), by_weight(truth), rtol=0.02, atol=0.015)


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_student_density_and_recovery(covariance_type):
    X = heavy_tailed(2000)
    truth = daskem.StudentTMixture(2, covariance_type=covariance_type, random_state=0).fit(X)
    assert_density_equals_scipy(truth, X)
    refitted = daskem.StudentTMixture(2, covariance_type=covariance_type, random_state=0).fit(truth.sample(40_000)[0])
    ours, true = refitted.means_[:, 0].argsort(), truth.means_[:, 0].argsort()
    np.testing.assert_allclose(refitted.means_[ours], truth.means_[true], atol=0.05)
    np.testing.assert_allclose(refitted.covariance_matrices()[ours], truth.covariance_matrices()[true], atol=0.1)
    np.testing.assert_allclose(refitted.degrees_of_freedom_[ours], truth.degrees_of_freedom_[true], rtol=0.15)


# With ν fixed at 3 and outliers as far as 1e4, the likelihood itself prefers to give them a component.
@pytest.mark.parametrize(("dof", "reach"), [(None, 50), (None, 1e3), (None, 1e4), (3, 50), (3, 200), (3, 1e3)])
@pytest.mark.parametrize("seed", range(3))
def test_student_keeps_its_centres_under_gross_outliers(dof, reach, seed):
    rng, centres = np.random.default_rng(seed), np.array([[0, 0], [6, 6]])
    X = centres[np.arange(2000) % 2] + rng.standard_normal((2000, 2))
    X[:100] = rng.uniform(-reach / 2, reach, (100, 2))
    model = daskem.StudentTMixture(2, degrees_of_freedom=dof, random_state=seed).fit(X)
    np.testing.assert_allclose(model.means_[model.means_[:, 0].argsort()], centres, atol=0.2)
    assert dof is None or (model.degrees_of_freedom_ == dof).all()


def test_student_finds_a_small_far_cluster():
    X = np.random.default_rng(0).standard_normal((2000, 2)) + np.repeat([0, 6, 500], [980, 980, 40])[:, None]
    model = daskem.StudentTMixture(3, random_state=0).fit(X)
    np.testing.assert_allclose(np.sort(model.means_[:, 0]), [0, 6, 500], atol=0.5)


def test_student_converges_on_light_tails():
    model = daskem.StudentTMixture(random_state=0).fit(np.random.default_rng(0).uniform(size=(2000, 2)))
    assert model.converged_
    assert model.degrees_of_freedom_[0] > 100
    assert model.n_iter_ < 100


def test_published_earthquake_mixture(reference_data):
    X = pd.read_csv(reference_data / "earthquakes.csv").iloc[:, -1:]
    assert round(daskem.PoissonMixture(3, random_state=0).fit(X).score(X) * len(X), 4) >= -356.8489


@pytest.mark.parametrize(
    ("kind", "value"),
    [(kind, value) for kind in DISCRETE for value in (-1, 0.5, 1e30)] + [(daskem.BernoulliMixture, 2)],
)
def test_a_value_outside_the_support_names_its_column(kind, value):
    good = pd.DataFrame(DISCRETE[kind][:300], columns=list("abcdef"), dtype=float)
    bad = good.copy()
    bad.loc[123, "d"] = value
    fitted = kind(2, random_state=0).fit(good)
    for method in kind(2).fit, kind(2).partial_fit, kind(2, algorithm="em").fit, fitted.predict, fitted.score:
        with pytest.raises(ValueError, match="column 'd'"):
            method(bad)


@pytest.mark.parametrize("kind", DISCRETE)
def test_columns_that_never_change_leave_the_model_finite(kind):
    X = np.c_[DISCRETE[kind], np.zeros(3000), np.ones(3000)]
    model = kind(2, random_state=0).fit(X)
    assert model.converged_
    np.testing.assert_allclose(np.sort(model.weights_), [1 / 3, 2 / 3], atol=0.03)


@pytest.mark.parametrize("kind", DISCRETE)
def test_a_value_that_a_component_first_meets_late_is_learned(kind):
    sides = np.arange(4000)[:, None] % 2
    X = np.random.default_rng(0).binomial(1, 0.01 + 0.98 * np.c_[sides, 1 - sides].repeat(20, axis=1))
    X = np.c_[X, sides[:, 0] * (np.arange(4000) % 4 == 1)]
    model = kind(2, random_state=0).fit(X)
    X[::4, -1] = 1
    assert model.set_params(warm_start=True).fit(X).score(X) == pytest.approx(kind(2, random_state=0).fit(X).score(X))


@pytest.mark.parametrize("name", daskem.ESTIMATORS)
def test_a_large_sample_is_the_same_on_any_number_of_threads_and_repeats_nothing(name):
    model, draws = daskem.ESTIMATORS[name](2, random_state=0).fit(rows_for(name)), []
    for n_threads in 1, 3:
        with dask.config.set(num_workers=n_threads):
            draws.append(np.column_stack(model.sample(200_000, random_state=0)))
    np.testing.assert_array_equal(*draws)
    windows = np.lib.stride_tricks.sliding_window_view(draws[0][:, 0], 300)
    assert (windows == windows[0]).all(axis=1).sum() == 1


def test_outcomes_have_their_probabilities_and_impossible_ones_never_occur():
    model = daskem.CategoricalHMM(3, random_state=0)
    model.startprob_ = np.array([1.0, 0, 0])
    model.transmat_ = np.array([[0.5, 0.5 - 9e-6, 0], [0.25, 0.75 - 9e-6, 0], [0, 0, 1]])  # as if rounded
    model.emissionprob_ = np.array([[0, 0.1, 0, 0.9, 0], [0.2, 0.3, 0.1, 0.15, 0.25], [1, 0, 0, 0, 0]])
    symbols, states = model.sample(2_000_000)
    joint = np.bincount(5 * states + symbols[:, 0], minlength=15).reshape(3, 5) / len(states)
    expected = np.array([[1 / 3], [2 / 3], [0]]) * model.emissionprob_
    np.testing.assert_allclose(joint, expected, rtol=0.01, atol=0)


def test_groups_may_be_a_column_beside_unnamed_features():
    X = rows_for("gaussian")
    model, frame = daskem.GaussianMixture(2).fit(X), pd.DataFrame(X, columns=list("abc")).assign(site="north")
    assert model.statistics(frame, groups="site")["north"].n_samples == len(X)
