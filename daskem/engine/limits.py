"""Refuses a model that cannot fit in memory, before anything is allocated."""

import math
from collections.abc import Sequence

from daskem.engine.passes.dataset import sample_capacity
from daskem.protocols import Footprint
from daskem.runtime.threads import thread_count

_COPIES = 12
"""Of the statistics: parameters, their factors, kernel plans, partial sums and the update rule's memory."""
_SAMPLE_COPIES = 6
"""While samples are merged, and later as the points that starts are made from."""
_SEARCH_COPIES = 8
"""Of a (rows, components) array, in a move."""
_TILE_BYTES = 2200
"""For each component, and three times for each feature, in each thread."""
_ALWAYS_FITS = 2**29


def refuse_if_too_large(footprints: Sequence[Footprint], n_features: int, n_rows: int | None) -> None:
    """`n_rows` is None where it is not known."""
    size, n_components = 8 * sum(each.n_sums for each in footprints), max(each.n_components for each in footprints)
    n_sampled = min(max(sample_capacity(each, n_features) for each in footprints), n_rows or math.inf)
    searched = (min(each.sample_rows, n_sampled) * each.n_components for each in footprints if not each.is_crowded)
    needed = (
        _COPIES * size
        + 8 * _SAMPLE_COPIES * n_sampled * n_features
        + 8 * _SEARCH_COPIES * max(searched, default=0)
        + thread_count() * (2 * size + _TILE_BYTES * (n_components + 3 * n_features))
    )
    if needed < _ALWAYS_FITS:
        return
    from distributed.system import MEMORY_LIMIT  # knows of containers' limits, but is slow to import

    if needed > MEMORY_LIMIT:
        raise ValueError(
            f"The model is too large: with {n_features:,} features and {n_components:,} components its "
            f"statistics take {size / 1e9:,.1f} GB, and a fit about {needed / 1e9:,.0f} GB of the "
            f"{MEMORY_LIMIT / 1e9:,.0f} GB here. "
            "Use FactorMixture or covariance_type='diag', or fewer features, components or starts."
        )
