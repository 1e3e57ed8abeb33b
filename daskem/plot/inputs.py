"""Models and data as pictures need them."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

import daskem
from daskem.data.rows import Data, Rows
from daskem.records import Array, Seed

if TYPE_CHECKING:
    from daskem.estimators import base

type Estimator = base.Estimator
type Feature = int | str


def need(model: Estimator, attribute: str, picture: str, kind: str) -> None:
    if not hasattr(model, attribute):
        raise ValueError(f"The picture {picture!r} needs a fitted {kind}, which this {type(model).__name__} is not.")


def labels_are(model: Estimator) -> str:
    """What the model calls its labels."""
    return "class" if hasattr(model, "classes_") else "state" if hasattr(model, "transmat_") else "component"


def rows_for(model: Estimator, X: Data) -> Rows:
    """The data, with the model's features in the model's order."""
    rows = daskem.open(X, like=model)
    if rows.n_features != getattr(model, "n_features_in_", rows.n_features):
        raise ValueError(f"X has {rows.n_features} features, but the model has {model.n_features_in_}.")
    return rows


def modelled(model: Estimator, X: Data) -> tuple[Estimator, Data]:
    """The model and the data in the features that the parameters describe."""
    return model.without_preprocess(X) if hasattr(model, "preprocess_") else (model, X)


def covariances_of(model: Estimator, features: list[int]) -> Array:
    if isinstance(model, daskem.FactorMixture):  # whose whole matrices may be too large
        return model.covariance_matrices(features)
    return np.asarray(model.covariance_matrices()[:, features][:, :, features])


def noise_weight(model: Estimator) -> float:
    return float(getattr(model, "noise_weight_", 0))


def feature_names(model: Estimator, n_features: int, of_data: Sequence[str] | None = None) -> list[str]:
    names = getattr(model, "feature_names_in_", of_data)
    return [f"feature {j}" for j in range(n_features)] if names is None else list(map(str, names))


def position(feature: Feature, names: list[str]) -> int:
    if isinstance(feature, str) and feature in names:
        return names.index(feature)
    if isinstance(feature, Integral) and -len(names) <= int(feature) < len(names):
        return int(feature) % len(names)
    raise ValueError(f"There is no feature {feature!r}. Give a position below {len(names)} or one of {names[:20]}.")


@dataclass(frozen=True)
class Points:
    """A weighted sample of the data."""

    values: Array
    weights: Array
    names: list[str]

    @staticmethod
    def of(model: Estimator, X: Data, n: int, random_state: Seed) -> Points:
        rows = rows_for(model, X)
        values, weights = daskem.sample_rows(rows, n, random_state)
        return Points(values, weights, feature_names(model, rows.n_features, rows.feature_names))

    def column(self, j: int) -> tuple[Array, Array]:
        """The values that a feature has, and their weights."""
        seen = ~np.isnan(self.values[:, j])
        if not seen.any():
            raise ValueError(f"No sampled row has a value of {self.names[j]!r}. Draw another feature.")
        return self.values[seen, j], self.weights[seen]

    def limits(self, j: int) -> tuple[float, float]:
        """The range of a feature, without the few far outliers that would squeeze the rest into a corner."""
        values, weights = self.column(j)
        low, high = np.quantile(values, [0.005, 0.995], weights=weights, method="inverted_cdf")
        span = high - low or np.ptp(values) or max(abs(low), 1)
        low, high = max(values.min(), low - 0.2 * span), min(values.max(), high + 0.2 * span)
        return float(low - 0.05 * span), float(high + 0.05 * span)
