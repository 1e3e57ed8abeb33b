"""The built-in estimators, by the names that the command line uses."""

from daskem.estimators.base import Estimator
from daskem.estimators.bayesian_mixture import BayesianGaussianMixture
from daskem.estimators.discrete_mixtures import BernoulliMixture, CategoricalMixture, PoissonMixture
from daskem.estimators.gaussian_mixture import GaussianMixture
from daskem.estimators.hmms import BernoulliHMM, CategoricalHMM, GaussianHMM, PoissonHMM
from daskem.estimators.student_mixture import StudentTMixture

ESTIMATORS: dict[str, type[Estimator]] = {
    "gaussian": GaussianMixture,
    "bayesian-gaussian": BayesianGaussianMixture,
    "student-t": StudentTMixture,
    "bernoulli": BernoulliMixture,
    "categorical": CategoricalMixture,
    "poisson": PoissonMixture,
    "gaussian-hmm": GaussianHMM,
    "bernoulli-hmm": BernoulliHMM,
    "categorical-hmm": CategoricalHMM,
    "poisson-hmm": PoissonHMM,
}
