"""Rows whose components are known."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment

from daskem.blocks import Block, known_labels
from daskem.families.family import Family
from daskem.models.parameters import MixtureParameters, MixtureStatistics
from daskem.records import Array

_CELLS = 2**19


def labels_of(block: Block, n_components: int) -> Array | None:
    """None where no row has one."""
    if (labels := known_labels(block)) is None or (highest := labels.max(initial=-1)) < 0:
        return None
    if highest >= n_components:
        raise ValueError(f"labels has {highest}, but the {n_components} components are numbered from 0.")
    return labels


def known_sums(
    family: Family, params: MixtureParameters, rows: Block, labels: Array
) -> Iterator[tuple[MixtureStatistics, float]]:
    """The E-step, for some rows at a time. Their likelihood is that of the row together with its label."""
    n_components = len(params.weights)
    for start in range(0, len(rows), step := max(_CELLS // n_components, 256)):
        own, theirs = rows[start : start + step], labels[start : start + step, None]
        scores = np.take_along_axis(family.log_density(params.components, own) + params.log_weights, theirs, axis=1)
        shares = (theirs == np.arange(n_components)) * own.weights[:, None]
        sums = family.statistics(params.components, own, shares)
        yield MixtureStatistics(shares.sum(axis=0), sums), float(own.weights @ scores[:, 0])


def renumbered(groups: Array, labels: Array, n_components: int) -> Array:
    """The groups under the numbers that agree best with the labels, which are put right as well."""
    is_known = labels >= 0
    agreement = np.bincount(groups[is_known] * n_components + labels[is_known], minlength=n_components**2)
    numbers = linear_sum_assignment(agreement.reshape(n_components, -1), maximize=True)[1]
    return np.where(is_known, labels, numbers[groups])
