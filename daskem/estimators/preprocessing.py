"""Transformations that are learned out of core, applied as rows are read, and saved with the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from daskem.blocks import Block, name_columns
from daskem.data.rows import Rows
from daskem.data.transformed import Projection, Transform, Transformed
from daskem.engine.passes.dataset import Dataset, fit_resources
from daskem.engine.passes.jobs import Job
from daskem.engine.passes.screening import Place, Screen
from daskem.estimators.settings import POSITIVE, integer
from daskem.families.gaussian.moments import Moments, mean_and_deviation, moments_by_feature, pooled
from daskem.records import Array, Record, Tree

_MOST_ROTATED = 8192
"""Features of one PCA, whose covariance matrix then takes half a gigabyte."""


class Preprocess(Record):
    """What is done to the rows before a model sees them, in this order. Parameters and scores are of the result.

    Parameters
    ----------
    arcsinh : float, optional
        The cofactor c of arcsinh(x / c), such as 5 in mass cytometry.
    log : bool, default False
    standardize : bool, default False
        Give each feature a mean of 0 and a deviation of 1.
    pca : int or float, optional
        Keep so many principal axes, or as many as hold this share of the variance. A missing cell makes all of them
        missing, so that its row is left out and counted.
    per_variable : bool, default False
        A PCA for each variable of a dataset. A row that is incomplete in one still counts by the others.
    """

    arcsinh: float | None = None
    log: bool = False
    standardize: bool = False
    pca: int | float | None = None
    per_variable: bool = False

    def check(self) -> None:
        if self.arcsinh is not None and not POSITIVE.accepts(self.arcsinh):
            raise ValueError(f"arcsinh must be a positive cofactor, such as 5, not {self.arcsinh!r}.")
        is_share = isinstance(self.pca, Real) and 0 < self.pca < 1
        if self.pca is not None and (isinstance(self.pca, bool) or not (is_share or integer(1).accepts(self.pca))):
            raise ValueError(f"pca must be a number of axes, or a share between 0 and 1, not {self.pca!r}.")


@dataclass(frozen=True)
class _Summing(Job[list[Moments]]):
    """The moments of the complete rows of each group of features, or without groups those of each feature."""

    groups: Sequence[Array]

    def __call__(self, block: Block, place: Place) -> list[Moments]:
        return [_matrix(block, features) for features in self.groups] or [moments_by_feature(block)]

    @staticmethod
    def merge(earlier: list[Moments], later: list[Moments]) -> list[Moments]:
        return list(map(pooled, earlier, later, strict=True))


def _matrix(block: Block, features: Array) -> Moments:
    rows = block.of_features(features)
    rows = rows[np.flatnonzero(~np.isnan(rows.values).any(axis=1))] if rows.has_missing else rows
    mean = rows.weights @ rows.values / ((count := rows.weights.sum()) or 1)
    centred = (rows.values - mean) * np.sqrt(rows.weights)[:, None]
    return Moments(mean[None], "full", np.array([count]), 0 * mean[None], (centred.T @ centred)[None])


def _variables(rows: Rows, settings: Preprocess) -> dict[str, Array]:
    """The features of each PCA, by what its axes' names begin with."""
    if settings.pca is None:
        return {}
    if not settings.per_variable:
        return {"": np.arange(rows.n_features)}
    if rows.feature_names is None:
        raise ValueError("per_variable needs a dataset, whose variables have names.")
    stems = np.array([name.partition("[")[0] for name in rows.feature_names])
    return {f"{stem} ": np.flatnonzero(stems == stem) for stem in dict.fromkeys(stems.tolist())}


def preprocessed(rows: Rows, settings: Preprocess) -> Transformed:
    """Standardising and PCA cost one read together."""
    settings.check()
    names, groups = rows.feature_names, _variables(rows, settings)
    mean, scale = np.zeros(rows.n_features), np.ones(rows.n_features)
    transform = Transform(names, names, settings.arcsinh, bool(settings.log), mean, scale)
    if not (settings.standardize or groups):
        return Transformed(rows, transform)
    if (widest := max(map(len, groups.values()), default=0)) > _MOST_ROTATED:
        raise ValueError(f"pca takes at most {_MOST_ROTATED:,} features, not {widest:,}. Use FactorMixture.")
    with fit_resources() as resources:
        dataset = Dataset(Transformed(rows, transform), Screen("marginalize", names), resources)
        sums = dataset.reads.run(_Summing(list(groups.values())))
    if not groups:
        mean, deviations = mean_and_deviation(sums[0])
        return Transformed(rows, transform.replace(mean=mean, scale=_usable(deviations, mean)), 1)
    projections, new_names = [], list[str]()
    for (stem, features), moments in zip(groups.items(), sums, strict=True):
        if not moments.counts[0] > 0:
            raise ValueError(f"No row has all of {name_columns(features, names)}, as pca needs. Choose fewer features.")
        mean[features] = (centre := moments.means())[0]
        covariance = moments.about(centre).second[0] / moments.counts[0]
        if settings.standardize:
            scale[features] = _usable(np.sqrt(np.maximum(covariance.diagonal(), 0)), centre[0])
        projections.append(_principal(features, covariance / np.outer(scale[features], scale[features]), settings))
        new_names += [f"{stem}PC{number + 1}" for number in range(projections[-1].axes.shape[1])]
    return Transformed(rows, transform.replace(names=tuple(new_names), projections=tuple(projections)), 1)


def _usable(deviations: Array, means: Array) -> Array:
    """A feature that never changes is left unscaled."""
    return np.where(deviations > 1e-14 * np.abs(means), deviations, 1.0)


def _principal(features: Array, covariance: Array, settings: Preprocess) -> Projection:
    variances, axes = np.linalg.eigh(covariance)
    shares, axes = np.maximum(variances[::-1], 0) / (variances.sum() or 1), axes[:, ::-1]
    wanted: Tree = settings.pca
    count = int(wanted if isinstance(wanted, Integral) else np.searchsorted(shares.cumsum()[:-1], wanted, "right") + 1)
    if count > len(features) and not settings.per_variable:
        raise ValueError(f"pca is {count}, but the data has only {len(features)} features.")
    axes = axes[:, :count]
    return Projection(
        features, axes * np.sign(np.take_along_axis(axes, abs(axes).argmax(axis=0)[None], 0)), shares[:count]
    )
