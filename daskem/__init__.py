"""Expectation-Maximization for data larger than memory, on Dask.

Names are imported when first used, so that workers never load scikit-learn and `daskem --help` is quick.
"""

import gc
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from daskem import plot as plot
    from daskem import testing as testing
    from daskem.blocks import Block as Block
    from daskem.data import check_destination as check_destination
    from daskem.data import convert as convert
    from daskem.data import describe as describe
    from daskem.data import open as open
    from daskem.engine.fitting import Progress as Progress
    from daskem.estimators.base import DegenerateFitWarning as DegenerateFitWarning
    from daskem.estimators.bayesian_mixture import BayesianGaussianMixture as BayesianGaussianMixture
    from daskem.estimators.catalogue import ESTIMATORS as ESTIMATORS
    from daskem.estimators.custom import FamilyMixture as FamilyMixture
    from daskem.estimators.custom import ModelEstimator as ModelEstimator
    from daskem.estimators.custom import fit as fit
    from daskem.estimators.discrete_mixtures import BernoulliMixture as BernoulliMixture
    from daskem.estimators.discrete_mixtures import CategoricalMixture as CategoricalMixture
    from daskem.estimators.discrete_mixtures import PoissonMixture as PoissonMixture
    from daskem.estimators.gaussian_mixture import GaussianMixture as GaussianMixture
    from daskem.estimators.hmms import BernoulliHMM as BernoulliHMM
    from daskem.estimators.hmms import CategoricalHMM as CategoricalHMM
    from daskem.estimators.hmms import GaussianHMM as GaussianHMM
    from daskem.estimators.hmms import PoissonHMM as PoissonHMM
    from daskem.estimators.independent import Statistics as Statistics
    from daskem.estimators.previews import as_array as as_array
    from daskem.estimators.previews import sample_rows as sample_rows
    from daskem.estimators.selection import Selection as Selection
    from daskem.estimators.selection import select as select
    from daskem.estimators.student_mixture import StudentTMixture as StudentTMixture
    from daskem.families.family import Family as Family
    from daskem.families.priors import Prior as Prior
    from daskem.protocols import InvalidParameters as InvalidParameters
    from daskem.protocols import Model as Model
    from daskem.records import Record as Record
    from daskem.storage import load as load

_NAMES_BY_MODULE = {
    "blocks": ["Block"],
    "data": ["check_destination", "convert", "describe", "open"],
    "engine.fitting": ["Progress"],
    "estimators.base": ["DegenerateFitWarning"],
    "estimators.bayesian_mixture": ["BayesianGaussianMixture"],
    "estimators.catalogue": ["ESTIMATORS"],
    "estimators.custom": ["FamilyMixture", "ModelEstimator", "fit"],
    "estimators.discrete_mixtures": ["BernoulliMixture", "CategoricalMixture", "PoissonMixture"],
    "estimators.gaussian_mixture": ["GaussianMixture"],
    "estimators.hmms": ["BernoulliHMM", "CategoricalHMM", "GaussianHMM", "PoissonHMM"],
    "estimators.independent": ["Statistics"],
    "estimators.previews": ["as_array", "sample_rows"],
    "estimators.selection": ["Selection", "select"],
    "estimators.student_mixture": ["StudentTMixture"],
    "families.family": ["Family"],
    "families.priors": ["Prior"],
    "protocols": ["InvalidParameters", "Model"],
    "records": ["Record"],
    "storage": ["load"],
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

__version__ = "0.1.0"

if not TYPE_CHECKING:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> Any:
        if name in ("plot", "testing"):
            return import_module(f"daskem.{name}")
        if name not in _MODULES:
            raise AttributeError(f"module 'daskem' has no attribute {name!r}")
        was_collecting = gc.isenabled()
        gc.disable()  # searching the many new objects for garbage would take a fifth of the import's time
        try:
            return globals().setdefault(name, getattr(import_module(f"daskem.{_MODULES[name]}"), name))
        finally:
            if was_collecting:
                gc.enable()

    def __dir__() -> list[str]:
        return [*__all__, "plot", "testing"]
