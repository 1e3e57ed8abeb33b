"""Estimators that take `preprocess`."""

import copy
from dataclasses import dataclass
from typing import Self

import numpy as np

from daskem.data import Rows
from daskem.data.rows import Data
from daskem.estimators.base import Estimator
from daskem.estimators.preprocessing import Preprocess
from daskem.estimators.settings import (
    NONE,
    instance,
    setting,
)
from daskem.protocols import Model


@dataclass(eq=False, repr=False, kw_only=True)
class RealValued[ModelKind: Model = Model](Estimator[ModelKind]):
    """Estimators of real values.

    Parameters
    ----------
    preprocess : Preprocess, optional
        Transform the rows as they are read. Parameters, scores and samples are those of the transformed rows.

    Attributes
    ----------
    preprocess_
        With `preprocess`: the `mean` and `scale` of each feature, and the `projections` with their `axes`.
    """

    preprocess: Preprocess | None = setting(None, instance("a daskem.Preprocess", Preprocess) | NONE)

    def without_preprocess(self, X: Data) -> tuple[Self, Rows]:
        """The fitted model as one of transformed rows, and the data as those."""
        rows, twin = self._open(X), copy.copy(self)
        if transform := twin.__dict__.pop("preprocess_", None):
            twin.preprocess, twin.n_features_in_, twin.reading_ = None, transform.n_features, None
            twin.__dict__.pop("feature_names_in_", None)
            twin.__dict__ |= {"feature_names_in_": np.array(transform.names, object)} if transform.names else {}
        return twin, rows
