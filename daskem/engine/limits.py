"""Refuses a model that cannot fit in memory, before anything is allocated."""

from collections.abc import Sequence

from daskem.protocols import Footprint

_COPIES = 12
"""Of the statistics: parameters, their factors, kernel plans, partial sums and the update rule's memory."""
_ALWAYS_FITS = 2**28


def refuse_if_too_large(footprints: Sequence[Footprint], n_features: int) -> None:
    size = 8 * sum(footprint.n_sums for footprint in footprints)
    if _COPIES * size < _ALWAYS_FITS:
        return
    from distributed.system import MEMORY_LIMIT  # knows of containers' limits, but is slow to import

    if _COPIES * size > MEMORY_LIMIT:
        n_components = max(footprint.n_components for footprint in footprints)
        raise ValueError(
            f"The model is too large: with {n_features:,} features and {n_components:,} components its "
            f"statistics take {size / 1e9:,.1f} GB, and a fit about {_COPIES * size / 1e9:,.0f} GB of the "
            f"{MEMORY_LIMIT / 1e9:,.0f} GB here. "
            "Use covariance_type='diag', or fewer features, components or starts."
        )
