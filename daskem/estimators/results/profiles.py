"""What the rows of each label look like, in the data's own units and coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from daskem.blocks import Block
from daskem.data.arrays.arrangement import FeatureLayout
from daskem.data.arrays.rows import ArrayRows
from daskem.data.rows import RowResult, Rows
from daskem.engine.passes.dataset import Dataset, fit_resources
from daskem.engine.passes.grouping import GROUPS, ByGroup
from daskem.engine.passes.jobs import Job
from daskem.engine.passes.sampling import Sample, Sampling
from daskem.engine.passes.screening import Place, Screen
from daskem.extras import require
from daskem.families.gaussian.moments import Moments, mean_and_deviation, moments_by_feature, pooled
from daskem.records import Array, Tree

_ROWS, _VALUES = 2**15, 3 * 2**19
"""Of each label's sample."""


@dataclass(frozen=True)
class _Summary(Job[tuple[Sample, Moments]]):
    sampling: Sampling

    def __call__(self, block: Block, place: Place) -> tuple[Sample, Moments]:
        return self.sampling(block, place), moments_by_feature(block)

    @staticmethod
    def merge(earlier: tuple[Sample, Moments], later: tuple[Sample, Moments]) -> tuple[Sample, Moments]:
        return earlier[0].joined(later[0]), pooled(earlier[1], later[1])


def profiles_of(rows: Rows, labels: RowResult, components: Sequence[Tree], quantiles: Sequence[float]) -> Tree:
    if not all(0 <= each <= 1 for each in quantiles):
        raise ValueError(f"quantiles must lie between 0 and 1, not {quantiles!r}.")
    if isinstance(rows, ArrayRows) and rows.columns and rows.layout:  # all its features, in its own order
        rows = replace(rows, columns=None)
    capacity = max(min(_ROWS, _VALUES // rows.n_features), 256)
    with fit_resources() as resources:
        dataset = Dataset(rows.attach(GROUPS, labels), Screen("marginalize"), resources)
        found = dataset.reads.run(ByGroup(_Summary(Sampling(0, capacity, 1.1 * capacity)), skips_nulls=True))
    table = np.full((len(components), 3 + len(quantiles), rows.n_features), np.nan)
    table[:, 0], sizes = 0, np.zeros(len(components), int)
    for number, label in enumerate(components):
        if label in found:
            table[number], sizes[number] = _statistics(*found[label], quantiles), found[label][0].n_rows
    names = ["count", "mean", "std", *(f"{100 * each:g}%" for each in quantiles)]
    if isinstance(rows, ArrayRows) and rows.layout:
        return _as_dataset(rows.layout, table, sizes, {"component": list(components), "statistic": names})
    pandas = require("pandas", "xarray")
    index = pandas.MultiIndex.from_product(
        [components, rows.feature_names or range(rows.n_features)], names=["component", "feature"]
    )
    frame = pandas.DataFrame(table.mT.reshape(len(index), -1), index, names)
    frame.insert(0, "size", sizes.repeat(rows.n_features))
    return frame.astype({"count": int})


def _statistics(sample: Sample, moments: Moments, quantiles: Sequence[float]) -> Array:
    assert sample.n_holes is not None
    counts, rows = sample.n_rows - sample.n_holes, sample.block()
    means, deviations = mean_and_deviation(moments)
    table = np.full((3 + len(quantiles), len(counts)), np.nan)
    table[0], table[1:3] = counts, np.where(counts > 0, [means, deviations], np.nan)
    for j, column in enumerate(rows.values.T):
        if (seen := ~np.isnan(column)).any():
            table[3:, j] = np.quantile(column[seen], quantiles, weights=rows.weights[seen], method="inverted_cdf")
    return table


def _as_dataset(layout: Sequence[FeatureLayout], table: Array, sizes: Array, coords: dict[str, Tree]) -> Tree:
    import xarray

    variables, end = {"size": xarray.DataArray(sizes, dims="component")}, 0
    for name, own, attrs in layout:
        shape = tuple(map(len, own.values()))
        values = table[:, :, end : (end := end + prod(shape))].reshape(*table.shape[:2], *shape)
        variables[f"{name}_" if name == "size" else name] = xarray.DataArray(
            values, own, (*coords, *own), attrs=dict(attrs)
        )
    return xarray.Dataset(variables, coords)
