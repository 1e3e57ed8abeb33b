"""Loading saved models."""

from typing import overload

import numpy as np
from sklearn.base import clone

from daskem import archive
from daskem.estimators.base import Estimator
from daskem.estimators.catalogue import ESTIMATORS
from daskem.estimators.classifier import MixtureClassifier
from daskem.estimators.custom import FamilyHMM, FamilyMixture, ModelEstimator
from daskem.estimators.hmm.base import HMMEstimator
from daskem.estimators.mixtures.base import MixtureEstimator
from daskem.estimators.settings import check_settings
from daskem.families.family import Family
from daskem.learned import Learned
from daskem.protocols import Model
from daskem.records import Tree
from daskem.remote.paths import PathLike, StorageOptions, locate

_ESTIMATORS: list[type[Estimator]] = [*ESTIMATORS.values(), FamilyMixture, FamilyHMM, ModelEstimator]
_CLASSES = {each.__name__: each for each in _ESTIMATORS}


@overload
def load(path: PathLike, definition: Model, *, storage_options: StorageOptions = None) -> ModelEstimator: ...
@overload
def load(
    path: PathLike, definition: Family, *, storage_options: StorageOptions = None
) -> FamilyMixture | FamilyHMM: ...
@overload
def load(
    path: PathLike, definition: None = None, *, storage_options: StorageOptions = None
) -> MixtureEstimator | HMMEstimator | MixtureClassifier: ...
def load(
    path: PathLike, definition: Model | Family | None = None, *, storage_options: StorageOptions = None
) -> Estimator | MixtureClassifier:
    """Read a file that `save` wrote. Loading runs no code from the file.

    Parameters
    ----------
    path : path or URL
    definition : Model or Family, optional
        Your own model or family, if the file was fitted with one. Files hold parameters but no code.
    storage_options : dict, optional
        Passed to fsspec for a URL.
    """
    content = archive.read(path := locate(path, storage_options), "model")
    try:
        if content["class"] != MixtureClassifier.__name__:
            return _estimator_in(content, definition)
        classifier, state = MixtureClassifier(), content["state"]
        classifier.estimators_ = [_estimator_in(each, definition) for each in content["estimators"]]
        classifier.estimator = clone(classifier.estimators_[0])
        classifier.classes_, classifier.class_prior_ = state["classes_"], state["class_prior_"]
        return classifier._with_features()
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = error if isinstance(error, ValueError) else f"it is damaged ({error!r})"
        raise ValueError(f"Cannot load {path} as a daskem model: {cause}") from error


def _estimator_in(content: dict[str, Tree], definition: Model | Family | None) -> Estimator:
    if content["class"] not in _CLASSES:
        raise ValueError(f"it holds a {content['class']}, which this version does not have")
    kind, settings, state = _CLASSES[content["class"]], content["settings"], content["state"]
    # A file must not be able to replace a method, or to say where a later fit writes.
    foreign = [name for name in state if not name.endswith("_") or name.startswith("__")]
    if foreign := foreign + [name for name in kind._not_saved if name in settings]:
        raise ValueError(f"it sets {foreign}, which no model file does")
    for name in {"model", "family"} & settings.keys():
        if definition is None:
            raise ValueError(f"it was fitted with {settings[name]}, which you must pass to `load`")
        settings[name] = definition
    estimator: Estimator = kind(**settings)
    check_settings(estimator)
    return estimator._restore(state if "learned_" in state else _with_learned(content["class"], state))


def _with_learned(name: str, state: dict[str, Tree]) -> dict[str, Tree]:
    """Version 0.1.0 kept what a model had taken from the data only in attributes of each estimator's own."""
    family, model = {key[:-1]: state[key] for key in ("floors_", "prior_") if key in state}, {}
    if name == "BayesianGaussianMixture":
        model["prior"] = family.pop("prior")
    elif name == "StudentTMixture":
        family = {"gaussian": Learned(family)}
    elif name == "CategoricalMixture":
        family["n_categories"] = tuple(table.shape[1] for table in state["probabilities_"])
        state = state | {"categories_": [np.arange(size) for size in family["n_categories"]]}
    return state | {"learned_": Learned(model | ({"family": Learned(family)} if family else {}))}
