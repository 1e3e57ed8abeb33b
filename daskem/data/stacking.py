"""A list of labelled items as one array, with their features matched by name."""

from collections.abc import Callable, Sequence

import numpy as np

from daskem.data.arrays.sources import MemorySource, Variable
from daskem.data.concatenated import alike
from daskem.data.labels import as_series
from daskem.data.rows import Data, Rows


def has_labelled_items(source: Data) -> bool:
    if not isinstance(source, list | tuple) or not source:
        return False
    return any(hasattr(kind, name) for kind in set(map(type, source)) for name in ("columns", "coords", "iloc"))


def stacked(items: Sequence[Data], open_item: Callable[[Data], Rows]) -> Variable:
    """As in NumPy, the list is a new first axis, and an item with one axis is a row."""
    are_rows = all(np.ndim(item) == 1 for item in items)  # type: ignore[arg-type]
    members = alike([open_item(_as_row(item) if are_rows else item) for item in items])
    if not all(member.in_memory for member in members) or len({member.shape for member in members}) > 1:
        raise ValueError(
            "The items of a list must be in memory and of one shape. Join them first, for instance with concat. "
            "Only an HMM takes a list of any inputs, as sequences."
        )
    blocks = [member.whole() for member in members]
    values = np.stack(
        [b.stored if b.observed is None else np.where(b.observed[:, None], b.stored, np.nan) for b in blocks]
    )
    shape = (len(members), *(() if are_rows else members[0].shape or ()), members[0].n_features)
    names = next(filter(None, (member.feature_names for member in members)), ())
    return Variable(MemorySource(values.reshape(shape)), attrs={"feature_names": list(names)})


def _as_row(item: Data) -> Data:
    series = as_series(item)
    return np.asarray(item)[None] if series is None else series.to_frame().T
