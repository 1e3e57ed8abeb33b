"""Row weights."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def checked_weights(array: ArrayLike) -> NDArray[np.float64]:
    """The weights as float64, refused unless all are finite and not negative."""
    given = np.asarray(array)
    if given.dtype.kind not in "biufO":
        raise ValueError(f"Weights must be real numbers, not {given.dtype}.")
    try:
        weights = given.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Weights must be real numbers: {error}") from error
    # NaN fails both comparisons.
    if weights.size and not (weights.min() >= 0 and weights.max() < np.inf):
        raise ValueError(
            "Weights must be finite and not negative, but some are NaN, infinite or negative. "
            "Give a weight of 0 to a row that should not count."
        )
    return weights


def are_whole(weights: NDArray[np.float64]) -> bool:
    return bool((weights == np.floor(weights)).all())
