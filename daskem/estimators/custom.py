"""Estimators for the user's own model or family."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from daskem.data.rows import Data
from daskem.engine.fitting import Fit, Start, given_start
from daskem.estimators.hmm.base import HMMEstimator
from daskem.estimators.independent import IndependentRowsEstimator
from daskem.estimators.mixtures.base import MixtureEstimator
from daskem.estimators.settings import NONE, instance, one_of, setting
from daskem.families.family import Family
from daskem.learned import attributes_of
from daskem.models.hmm import HMM
from daskem.models.mixture import Mixture
from daskem.protocols import Missing, Model
from daskem.records import Record, Tree


def describe_definition(definition: Model | Family) -> str:
    """What stands for code in a file: enough to tell one configuration from another."""
    attributes = (f"{name}={_shown(value)}" for name, value in attributes_of(definition).items())
    return f"{type(definition).__qualname__}({', '.join(attributes)})"


def _shown(value: object) -> str:
    """The same in every process, which `repr` need not be."""
    if isinstance(value, bool | int | float | str | None):
        return repr(value)
    if isinstance(value, Model | Family):
        return describe_definition(value)
    if isinstance(value, Record):
        value = value.as_dict()
    if isinstance(value, dict | tuple | list):
        return f"({', '.join(map(_shown, value.items() if isinstance(value, dict) else value))})"
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        return f"<array {value.shape} {zlib.crc32(value.tobytes()):08x}>"
    return f"<{getattr(value, '__qualname__', type(value).__qualname__)}>"


@dataclass(eq=False, repr=False, kw_only=True)
class ModelEstimator(IndependentRowsEstimator):
    """Any `Model` as an estimator. `daskem.fit` makes and fits one.

    Parameters
    ----------
    model : Model
    params_init : optional
        Parameters to start from. By default the best of several from `model.initialize`.

    Attributes
    ----------
    params_
        The fitted parameters.
    """

    model: Model = setting(None, instance("a daskem.Model", Model), kw_only=False)
    params_init: Tree = None

    def _model(self, n_features: int) -> Model:
        return self.model

    def _start(self, n_features: int) -> Start | None:
        return None if self.params_init is None else partial(given_start, self.params_init)

    def _publish(self, fit: Fit) -> None:
        self.params_ = fit.params

    def _parameters(self) -> Tree:
        return self.params_

    def _settings(self) -> dict[str, Tree]:
        return super()._settings() | {"model": describe_definition(self.model)}


@dataclass(eq=False, repr=False, kw_only=True)
class FamilyMixture(MixtureEstimator):
    """The mixture of any `Family`, with all the methods of the built-in mixtures.

    Parameters
    ----------
    family : Family
    missing : {"raise", "drop", "marginalize"}, default "raise"
        With "marginalize", the family gets missing cells as NaN.

    Attributes
    ----------
    components_
        The family's fitted parameters.
    """

    family: Family = setting(None, instance("a daskem.Family", Family))
    missing: Missing = setting("raise", one_of("marginalize", "drop", "raise"))

    def _model(self, n_features: int) -> Mixture:
        return Mixture(self.family, self.n_components, self.init_params, given_missing=self.missing)

    @property
    def _takes_text(self) -> bool:
        return self.family.takes_text

    def _family(self, n_features: int) -> Family:
        return self.family

    def _publish_components(self, components: Tree, family: Family) -> None:
        self.components_ = components

    def _components(self) -> Tree:
        return self.components_

    def _settings(self) -> dict[str, Tree]:
        return super()._settings() | {"family": describe_definition(self.family)}


@dataclass(eq=False, repr=False, kw_only=True)
class FamilyHMM(HMMEstimator):
    """The hidden Markov model of any `Family`, yours or a built-in one. Its letter is "e".

    Parameters
    ----------
    family : Family
    missing : {"marginalize", "drop", "raise"}, optional
        By default the family's own.

    Attributes
    ----------
    components_
        The family's fitted parameters.
    """

    family: Family = setting(None, instance("a daskem.Family", Family))
    missing: Missing | None = setting(None, one_of("marginalize", "drop", "raise") | NONE)  # type: ignore[assignment]

    _emission_attributes: ClassVar = {"e": "components_"}

    @property
    def _takes_text(self) -> bool:
        return self.family.takes_text

    def _model(self, n_features: int) -> HMM:
        return replace(super()._model(n_features), given_missing=self.missing)

    def _family(self, n_features: int) -> Family:
        return self.family

    def _parameter_names(self) -> Iterable[str]:
        return *super()._parameter_names(), "n_features_in_"

    def _emission_width(self) -> int:
        return self.n_features_in_

    def _given_emissions(self, letters: set[str], n_features: int) -> Tree:
        return self.components_ if letters else None

    def _emissions(self) -> Tree:
        return self.components_

    def _publish_emissions(self, emissions: Tree, family: Family) -> None:
        self.components_ = emissions

    def _settings(self) -> dict[str, Tree]:
        return super()._settings() | {"family": describe_definition(self.family)}


def fit(model: Model, data: Data, *, sample_weight: Data = None, **settings: Any) -> ModelEstimator:
    """Fit your own model by EM. The settings are those of `ModelEstimator`, and the result has `params_`."""
    return ModelEstimator(model, **settings).fit(data, sample_weight=sample_weight)
