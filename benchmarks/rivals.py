"""Every model beside its peer, behind one interface: `fit(X, n_iterations)`, `predict`, `score` and `sample`."""

from functools import partial

import numpy as np

from benchmarks.datasets import clusters, sticky_chain

HMMLEARN = ["hmmlearn scaling", "hmmlearn log"]
PEERS = {
    "gaussian": ["sklearn"],
    "bayesian-gaussian": ["sklearn"],
    "student-t": ["numpy"],
    "bernoulli": ["pomegranate", "stepmix"],
    "categorical": ["pomegranate", "stepmix"],
    "poisson": ["pomegranate"],
    "factor": [],
    "mixed": [],
    **{f"{family}-hmm": HMMLEARN[:1] for family in ("gaussian", "poisson", "categorical", "bernoulli", "gmm")},
    "autoregressive-hmm": [],
}
SETTINGS = {"factor": {"n_factors": 2}, "mixed": {"families": {"categorical": [0, 1, 2]}}, "gmm-hmm": {"n_mix": 3}}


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
    if model == "mixed":
        noisy[:, :3] = np.digitize(noisy[:, :3], [-1, 0, 1])
    return rng.poisson(3 * np.exp(centres)) if model.startswith("poisson") else noisy


class Estimator:
    """Libraries with scikit-learn's interface."""

    def __init__(self, make, limit):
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

    def fit(self, X, n_iterations=None):
        from pomegranate.gmm import GeneralMixtureModel

        rng, rows = np.random.default_rng(0), self._tensor(X)
        self.model = GeneralMixtureModel([self._distribution(rng) for _ in range(self.shape[0])], check_data=False)
        if n_iterations is None:
            self.model.fit(rows)
        for _ in range(n_iterations or 0):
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


def _estimator_class(library, model):
    """The class, and the settings that it needs to fit this model."""
    if library == "daskem":
        import daskem

        return daskem.ESTIMATORS[model], SETTINGS.get(model, {})
    if library == "sklearn":
        from sklearn import mixture

        return mixture.GaussianMixture if model == "gaussian" else mixture.BayesianGaussianMixture, {}
    if library == "stepmix":
        from stepmix import StepMix

        return StepMix, {"measurement": model, "progress_bar": 0, "verbose": 0}
    if library == "numpy":
        from benchmarks.student_baseline import StudentT

        return StudentT, {}
    from benchmarks.hmmlearn_models import MODELS

    return MODELS[model], {"implementation": library.split()[1]} | SETTINGS.get(model, {})


_ENDLESS = {
    "daskem": {"algorithm": "em", "tol": 0},
    "sklearn": {"tol": 0, "init_params": "k-means++"},
    "stepmix": {"abs_tol": 0},
    "numpy": {"tol": -np.inf},
    "hmmlearn": {"tol": -np.inf},
}


def rival(library, model, n_components, n_features, **settings):
    """It runs exactly as many iterations as its `fit` is told."""
    if library == "pomegranate":
        return Pomegranate(model, n_components, n_features)
    kind, needed = _estimator_class(library, model)
    make = partial(
        kind, n_components=n_components, random_state=0, **needed, **_ENDLESS[library.split()[0]], **settings
    )
    return Estimator(make, "n_iter" if model.endswith("hmm") else "max_iter")


def to_convergence(library, model, n_rows):
    """Settings with which a peer goes on until an iteration gains under 1e-6 a row."""
    if library in ("daskem", "pomegranate"):  # their defaults go about as far
        return {}
    is_total = model.endswith("hmm") or model == "bayesian-gaussian"
    return {"tol": 1e-6 * (n_rows if is_total else 1), "n_iter" if model.endswith("hmm") else "max_iter": 1000}


def fitted_by_default(library, model, X, n_components, **settings):
    if library == "pomegranate":
        return Pomegranate(model, n_components, X.shape[1]).fit(X)
    kind, needed = _estimator_class(library, model)
    return kind(n_components=n_components, random_state=0, **needed, **settings).fit(X)
