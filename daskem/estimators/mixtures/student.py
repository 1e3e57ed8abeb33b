"""The Student-t mixture."""

from dataclasses import dataclass

import numpy as np

from daskem.estimators.mixtures.elliptical import EllipticalMixture
from daskem.estimators.settings import NONE, checked_array, number, one_of, setting
from daskem.families.student import StudentT, StudentTs
from daskem.protocols import Missing
from daskem.records import Array


@dataclass(eq=False, repr=False, kw_only=True)
class StudentTMixture(EllipticalMixture):
    """A mixture of multivariate Student-t distributions, for data with heavy tails or outliers.

    `covariances_` holds the scale matrices. A component's covariance is ν / (ν − 2) times as large.

    Parameters
    ----------
    degrees_of_freedom : float, optional
        Fixed for all components, at most 1e6, beyond which rounding would show. By default
        each learns its own, between 0.5 and 1000.
    missing : {"raise", "drop"}, default "raise"

    Attributes
    ----------
    degrees_of_freedom_ : ndarray of shape (n_components,)
    """

    degrees_of_freedom: float | None = setting(None, number(0.01, 1e6) | NONE)
    missing: Missing = setting("raise", one_of("raise", "drop"))

    def _family(self, n_features: int) -> StudentT:
        return StudentT(self._gaussian(), self.degrees_of_freedom)

    def _publish_components(self, components: StudentTs, family: StudentT) -> None:
        self._publish_gaussians(components.shapes, family.gaussian.floors)
        self.degrees_of_freedom_ = components.dofs

    def _components(self) -> StudentTs:
        return StudentTs(self._gaussians(), np.asarray(self.degrees_of_freedom_, float))

    def _check_state(self) -> None:
        super()._check_state()
        checked_array(self.degrees_of_freedom_, "degrees_of_freedom_", (self.n_components,))

    def _table(self) -> dict[str, Array]:
        return super()._table() | {"dof": self.degrees_of_freedom_}
