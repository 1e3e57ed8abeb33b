"""The built-in estimators, by the names that the command line uses."""

from daskem.estimators.base import Estimator
from daskem.estimators.hmm.autoregressive import AutoregressiveHMM
from daskem.estimators.hmm.emissions import BernoulliHMM, CategoricalHMM, GaussianHMM, PoissonHMM
from daskem.estimators.hmm.gmm import GMMHMM
from daskem.estimators.mixtures.bayesian import BayesianGaussianMixture
from daskem.estimators.mixtures.discrete import BernoulliMixture, CategoricalMixture, PoissonMixture
from daskem.estimators.mixtures.factor import FactorMixture
from daskem.estimators.mixtures.gaussian import GaussianMixture
from daskem.estimators.mixtures.mixed import MixedMixture
from daskem.estimators.mixtures.student import StudentTMixture

ESTIMATORS: dict[str, type[Estimator]] = {
    "gaussian": GaussianMixture,
    "bayesian-gaussian": BayesianGaussianMixture,
    "student-t": StudentTMixture,
    "factor": FactorMixture,
    "bernoulli": BernoulliMixture,
    "categorical": CategoricalMixture,
    "poisson": PoissonMixture,
    "mixed": MixedMixture,
    "gaussian-hmm": GaussianHMM,
    "bernoulli-hmm": BernoulliHMM,
    "categorical-hmm": CategoricalHMM,
    "poisson-hmm": PoissonHMM,
    "gmm-hmm": GMMHMM,
    "autoregressive-hmm": AutoregressiveHMM,
}
