"""The least variance that a component may have in each column, from the data's own resolution.

A floor tied to the overall variance would inflate tight clusters that lie far apart, and a fixed one
would depend on units. These floors scale with their columns and ignore outliers.
"""

import numpy as np

from daskem.blocks import Survey, name_columns
from daskem.records import Array, Record

_ROWS = 4096
_STEP_IN_DEVIATIONS = 8
"""A component with a deviation of an eighth of the finest step lies on a single value."""
_DEPENDENT = 1e-10
"""A column follows from those before it when they leave this little of its variance."""


class Floors(Record):
    variances: Array
    constant: Array
    dependent: Array
    """Columns that are linear functions of earlier ones."""
    too_few_rows: bool
    """Whether the components cannot all have more rows than features."""

    @property
    def steps(self) -> Array:
        """The width of each column's cells."""
        return _STEP_IN_DEVIATIONS * np.sqrt(self.variances)


def find_floors(survey: Survey, n_matrices: int) -> Floors:
    """`n_matrices` is the number of covariance matrices to be fitted, and 0 for diagonal ones."""
    _require_squarable(survey)
    sample = survey.sample.without_gaps()
    n_features = sample.n_features
    # A prime step does not fall in with the period of sorted or gridded rows.
    picks = np.arange(min(len(sample), max(_ROWS, 4 * n_features))) * 1_000_003 % len(sample)
    values, spans = sample[picks].values, survey.high - survey.low
    constant, steps = spans == 0, _finest_steps(values)
    for j in np.flatnonzero(np.isnan(values).mean(axis=0) > 0.9):  # seldom observed, so all its values are taken
        steps[j] = _finest_steps(np.sort(sample.values[:, j])[:_ROWS, None])[0]
    deviations = np.fmin(steps, spans) / _STEP_IN_DEVIATIONS
    deviations[constant] = 1e-6 * np.where(survey.low == 0, 1, np.abs(survey.low))[constant]

    dependent = np.zeros(n_features, bool)
    too_few_rows = n_features > 1 and 0 < survey.n_rows <= n_matrices * (n_features + 1)
    if too_few_rows:
        deviations = np.fmax(deviations, 0.3 * np.nanstd(values, axis=0))
    elif n_matrices and n_features > 1:
        # float32 far from zero keeps a linear relation only to within its coarse rounding.
        roundings = 4 * np.finfo(np.float32).eps * np.fmin.reduce(np.abs(values)) * (sample.stored.dtype == np.float32)
        dependent, scales = _dependent_columns(values, roundings)
        # Well above rounding, so that all components get the same variance in the direction that has none.
        deviations[dependent] = np.max([deviations, 1e-3 * scales, roundings], axis=0)[dependent]
    return Floors(deviations**2, constant, dependent, too_few_rows)


def _require_squarable(survey: Survey) -> None:
    sizes = np.maximum(-survey.low, survey.high)
    for columns, fault in (sizes > 1e145, "too large"), ((sizes > 0) & (sizes < 1e-140), "too small"):
        if columns.any():
            raise ValueError(
                f"The data in {name_columns(np.flatnonzero(columns), survey.feature_names)} has values {fault} to "
                "square in float64. Change their unit, or replace a fill value with NaN."
            )


def _finest_steps(values: Array) -> Array:
    """A step near the smallest between each column's distinct values, or infinity where it has but one."""
    ordered = np.sort(values, axis=0)
    steps = np.diff(ordered, axis=0, append=np.nan)
    real = steps > 64 * np.finfo(float).eps * np.abs(ordered)  # and not two roundings of one number
    ranks = real.sum(axis=0) // 100
    finest: Array = np.sort(np.where(real, steps, np.inf), axis=0)[ranks, np.arange(values.shape[1])]
    return finest


def _dependent_columns(values: Array, roundings: Array) -> tuple[Array, Array]:
    """Which columns are dependent, and a typical distance between two values of each."""
    n_features = values.shape[1]
    differences = np.diff(values[~np.isnan(values).any(axis=1)], axis=0)
    differences = differences[differences.any(axis=1)]
    if len(differences) < 2 * n_features:
        return np.zeros(n_features, bool), np.zeros(n_features)
    sizes = np.sort(np.abs(differences), axis=0)
    scales = sizes[(len(sizes) - 1 + (sizes == 0).sum(axis=0)) // 2, np.arange(n_features)]
    # As unit vectors, pairs of rows within a cluster count as much as pairs far apart.
    directions = differences / np.where(scales > 0, scales, 1)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    gram = directions.T @ directions
    lengths = np.sqrt(np.where(scales > 0, gram.diagonal(), 1))
    correlation = gram / np.outer(lengths, lengths) + 1e-13 * np.eye(n_features)
    unexplained = np.linalg.cholesky(correlation).diagonal() ** 2
    limits = np.clip((roundings / np.where(scales > 0, scales, 1)) ** 2, _DEPENDENT, 1e-5)
    return (unexplained < limits) & (scales > 0), scales
