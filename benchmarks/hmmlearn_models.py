"""hmmlearn's models. It has no Bernoulli one, so that is written on its base class."""

import numpy as np
from hmmlearn import base, hmm


class BernoulliHMM(base.BaseHMM):
    def __init__(self, **settings):
        super().__init__(params="ste", init_params="ste", **settings)

    def _init(self, X, lengths=None):
        super()._init(X, lengths)
        self.means_ = np.random.default_rng(self.random_state).uniform(0.3, 0.7, (self.n_components, X.shape[1]))

    def _get_n_fit_scalars_per_param(self):
        n = self.n_components
        return {"s": n - 1, "t": n * (n - 1), "e": n * self.n_features}

    def _compute_log_likelihood(self, X):
        return X @ np.log(self.means_ / (1 - self.means_)).T + np.log1p(-self.means_).sum(axis=1)

    def _initialize_sufficient_statistics(self):
        return super()._initialize_sufficient_statistics() | {"counts": 0, "ones": 0}

    def _accumulate_sufficient_statistics(self, stats, X, lattice, posteriors, *lattices):
        super()._accumulate_sufficient_statistics(stats, X, lattice, posteriors, *lattices)
        stats["counts"] += posteriors.sum(axis=0)[:, None]
        stats["ones"] += posteriors.T @ X

    def _do_mstep(self, stats):
        super()._do_mstep(stats)
        self.means_ = (stats["ones"] / stats["counts"]).clip(1e-12, 1 - 1e-12)

    def _generate_sample_from_state(self, state, random_state):
        return random_state.random(self.means_.shape[1]) < self.means_[state]


MODELS = {
    "gaussian-hmm": hmm.GaussianHMM,
    "gmm-hmm": hmm.GMMHMM,
    "poisson-hmm": hmm.PoissonHMM,
    "categorical-hmm": hmm.CategoricalHMM,
    "bernoulli-hmm": BernoulliHMM,
}
