"""The mixture for tables of mixed columns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np

from daskem.engine.fitting import Fit, Problem
from daskem.engine.passes.dataset import Dataset
from daskem.estimators import display
from daskem.estimators.mixtures.base import MixtureEstimator
from daskem.estimators.mixtures.elliptical import REG_COVAR, describe_floors
from daskem.estimators.settings import NONE, instance, one_of, setting
from daskem.families.bernoulli import Bernoulli
from daskem.families.categorical import Categorical
from daskem.families.discrete import floor_for
from daskem.families.gaussian.covariance import STRUCTURES
from daskem.families.gaussian.family import Gaussian
from daskem.families.gaussian.moments import Gaussians
from daskem.families.mixed import Mixed
from daskem.families.poisson import Poisson
from daskem.records import Array, Tree


@dataclass(eq=False, repr=False, kw_only=True)
class MixedMixture(MixtureEstimator):
    """A mixture for tables: real columns are jointly Gaussian, and text, boolean and category columns categorical.

    Only the attributes of the kinds of column that occur are set.

    Parameters
    ----------
    families : dict, optional
        Other kinds for some columns, by name or position, such as `{"poisson": ["visits"], "categorical": ["ward"]}`.
        The kinds are "gaussian", "categorical", "poisson" and "bernoulli".
    covariance_type : str, default "full"
    reg_covar : float or "auto", default "auto"
        Both as in `GaussianMixture`, for the real columns.

    Attributes
    ----------
    columns_ : dict of lists
        The names, or else the positions, of the columns of each kind, in the order of the attributes below.
    means_, covariances_ : ndarray
        Of the Gaussian columns, as in `GaussianMixture`.
    categories_, probabilities_ : list of ndarray
        Of the categorical columns, as in `CategoricalMixture`.
    rates_, shares_ : ndarray of shape (n_components, n_columns)
        The means of the Poisson columns, and of the Bernoulli columns.
    """

    families: Mapping[str, Sequence[str | int]] | None = setting(None, instance("a dict", dict) | NONE)
    covariance_type: str = setting("full", one_of(*STRUCTURES))
    reg_covar: float | Literal["auto"] = setting("auto", REG_COVAR)

    _OF_MEANS: ClassVar = {"poisson": "rates_", "bernoulli": "shares_"}

    @property
    def _takes_text(self) -> bool:
        return True

    def _family(self, n_features: int) -> Mixed:
        gaussian, floor = Gaussian(self.covariance_type, self.reg_covar, self.missing), floor_for(self.algorithm)
        return Mixed(self.families, gaussian, Categorical(floor=floor), Poisson(floor=floor), Bernoulli(floor=floor))

    def _problem(self, dataset: Dataset) -> Problem:
        problem = super()._problem(dataset)
        return replace(problem, model=self._fitted_model()) if self._is_warm() else problem

    def _publish_components(self, components: dict[str, Tree], family: Mixed) -> None:
        for name in "means_", "covariances_", "categories_", "probabilities_", *self._OF_MEANS.values():
            self.__dict__.pop(name, None)
        names = self._names or range(self.n_features_in_)
        self.columns_ = {kind: [names[j] for j in columns] for kind, columns in family.columns.items()}
        if gaussians := components.get("gaussian"):
            self.means_ = gaussians.means
            self.covariances_ = gaussians.covariances.reshape(
                family.gaussian.structure.public_shape(*self.means_.shape)
            )
        if "categorical" in components:
            self.probabilities_ = family.categorical.by_feature(components["categorical"])
            self.categories_ = family.categorical.listed()
        self.__dict__.update({name: components[kind] for kind, name in self._OF_MEANS.items() if kind in components})

    def _components(self) -> dict[str, Tree]:
        components = {kind: getattr(self, name) for kind, name in self._OF_MEANS.items() if kind in self.columns_}
        if "gaussian" in self.columns_:
            structure = STRUCTURES[self.covariance_type]
            covariances = np.reshape(self.covariances_, structure.shape(*self.means_.shape))
            components["gaussian"] = Gaussians.of(self.means_, covariances, structure)
        if "categorical" in self.columns_:
            components["categorical"] = np.hstack(self.probabilities_, dtype=float)
        return {kind: components[kind] for kind in self.columns_}

    def _check_state(self) -> None:
        super()._check_state()
        self._components()

    def _degeneracies(self, fit: Fit) -> Iterator[str]:
        yield from super()._degeneracies(fit)
        yield from describe_floors(fit.model.family.gaussian.floors, tuple(map(str, self.columns_.get("gaussian", ()))))

    def _table(self) -> dict[str, Array]:
        table, names = super()._table(), {kind: list(map(str, own)) for kind, own in self.columns_.items()}
        for kind, attribute in ({"gaussian": "means_"} | self._OF_MEANS).items():
            if kind in names:
                table |= display.by_feature("mean", getattr(self, attribute), names[kind])
        if "categorical" in names:
            table |= display.by_answer(self.categories_, self.probabilities_, names["categorical"])
        return table
