"""Every model beside its peer, behind one interface: `fit(X, n_iterations)`, `predict`, `score` and `sample`."""

import numpy as np
from scipy.special import gammaln, logsumexp

from benchmarks.datasets import clusters, sticky_chain


def make_rows(model, n_rows, n_features, n_components, seed=0):
    """Overlapping components of the model's own kind."""
    rng = np.random.default_rng(seed)
    _, means, labels = clusters(n_rows, n_features, n_components, 2.0, seed)
    centres = means[sticky_chain(n_rows, n_components, seed) if model.endswith("hmm") else labels]
    noisy = centres + rng.standard_normal(centres.shape)
    if model.startswith("bernoulli"):
        return (noisy > 0).astype(np.int64)
    if model.startswith("categorical"):
        return np.digitize(noisy, np.linspace(-1.5, 1.5, 5))[:, : 1 if model.endswith("hmm") else None]
    return rng.poisson(3 * np.exp(centres)) if model.startswith("poisson") else noisy


class Estimator:
    """Libraries with scikit-learn's interface."""

    def __init__(self, make, limit="max_iter"):
        self.make, self.limit = make, limit

    def fit(self, X, n_iterations, **options):
        self.model = self.make(**{self.limit: n_iterations}).fit(X, **options)
        return self

    def __getattr__(self, name):
        return getattr(vars(self)["model"], name)


class Pomegranate:
    def __init__(self, model, n_components, n_features):
        self.kind, self.shape = model, (n_components, n_features)

    def _distribution(self, rng):
        from pomegranate.distributions import Bernoulli, Categorical, Poisson

        if self.kind == "categorical":
            return Categorical(rng.dirichlet(np.full(6, 9), self.shape[1]).astype(np.float32))
        values = rng.uniform(0.3, 0.7, self.shape[1]).astype(np.float32)
        return Poisson(8 * values) if self.kind == "poisson" else Bernoulli(values)

    def _tensor(self, X):
        import torch

        return torch.from_numpy(X if self.kind == "categorical" else X.astype(np.float32))

    def fit(self, X, n_iterations):
        from pomegranate.gmm import GeneralMixtureModel

        rng, rows = np.random.default_rng(0), self._tensor(X)
        self.model = GeneralMixtureModel([self._distribution(rng) for _ in range(self.shape[0])], check_data=False)
        for _ in range(n_iterations):
            for batch in rows.split(16384):
                self.model.summarize(batch)
            self.model.from_summaries()
        return self

    def predict(self, X):
        return self.model.predict(self._tensor(X))

    def score(self, X):
        return self.model.log_probability(self._tensor(X)).mean()

    def sample(self, n_rows):
        return self.model.sample(n_rows)


class NumPyStudentT:
    """The textbook's ECM with 4 degrees of freedom, in whole-array NumPy. No peer has this model."""

    dof = 4.0

    def __init__(self, n_components):
        self.n_components = n_components

    def _joint(self, X):
        roots, d = np.linalg.inv(np.linalg.cholesky(self.scales)), X.shape[1]
        distances = np.column_stack(
            [np.square((X - m) @ root.T).sum(1) for m, root in zip(self.means, roots, strict=True)]
        )
        constant = gammaln((self.dof + d) / 2) - gammaln(self.dof / 2) - d / 2 * np.log(self.dof * np.pi)
        constants = np.log(self.weights) + np.log(roots.diagonal(axis1=1, axis2=2)).sum(1) + constant
        return constants - (self.dof + d) / 2 * np.log1p(distances / self.dof), (self.dof + d) / (self.dof + distances)

    def fit(self, X, n_iterations):
        k = self.n_components
        self.weights, self.means, self.scales = np.full(k, 1 / k), X[:k], np.tile(np.eye(X.shape[1]), (k, 1, 1))
        for _ in range(n_iterations):
            joint, precisions = self._joint(X)
            shares = np.exp(joint - logsumexp(joint, axis=1, keepdims=True))
            pulls, counts = shares * precisions, shares.sum(0)
            self.weights, self.means = counts / len(X), pulls.T @ X / pulls.sum(0)[:, None]
            scatters = [((X - m).T * pull) @ (X - m) for m, pull in zip(self.means, pulls.T, strict=True)]
            self.scales = np.array(scatters) / counts[:, None, None]
        return self

    def predict(self, X):
        return self._joint(X)[0].argmax(axis=1)

    def score(self, X):
        return logsumexp(self._joint(X)[0], axis=1).mean()


def rival(library, model, n_components, n_features, **settings):
    def estimator(kind, limit="max_iter", **fixed):
        return Estimator(
            lambda **own: kind(n_components=n_components, random_state=0, **fixed, **settings, **own), limit
        )

    if library == "daskem":
        import daskem

        return estimator(
            daskem.ESTIMATORS[model], "n_iter" if model.endswith("hmm") else "max_iter", algorithm="em", tol=0
        )
    if library == "sklearn":
        from sklearn import mixture

        kind = mixture.GaussianMixture if model == "gaussian" else mixture.BayesianGaussianMixture
        return estimator(kind, tol=0, init_params="k-means++")
    if library.startswith("hmmlearn"):
        from hmmlearn import hmm

        kind = {"gaussian-hmm": hmm.GaussianHMM, "poisson-hmm": hmm.PoissonHMM, "categorical-hmm": hmm.CategoricalHMM}
        return estimator(kind[model], "n_iter", tol=-np.inf, implementation=library.split()[1])
    if library == "stepmix":
        from stepmix import StepMix

        return estimator(StepMix, measurement=model, abs_tol=0, progress_bar=0, verbose=0)
    return Pomegranate(model, n_components, n_features) if library == "pomegranate" else NumPyStudentT(n_components)
