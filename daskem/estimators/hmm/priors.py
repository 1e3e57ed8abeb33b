"""hmmlearn's priors, in the families' terms."""

import numpy as np
from numpy.typing import ArrayLike

from daskem.families.gaussian.covariance import Structure
from daskem.families.gaussian.priors import Prior
from daskem.records import Tree

_NO_STRENGTH = 1e-30
"""A `Prior` holds the scatter that it adds as a strength times a covariance."""


def checked_prior(value: ArrayLike, name: str, shape: tuple[int, ...], least: float = -np.inf) -> Tree:
    """A number, or an array that broadcasts to the shape."""
    if isinstance(value, float) and least <= value < np.inf:
        return value
    try:
        array = np.asarray(value, float)
        if np.broadcast_shapes(array.shape, shape) == shape and np.isfinite(array).all() and array.min() >= least:
            return array
    except ValueError:
        pass
    bound = f" and at least {least:g}" if least > -np.inf else ""
    raise ValueError(f"{name} must be finite{bound}: a number, or an array of the shape {shape}.")


def emission_prior(
    structure: Structure,
    sizes: tuple[int, int],
    means: ArrayLike,
    mean_weight: float,
    scatter: ArrayLike,
    strength: float,
) -> Prior | None:
    """Each covariance is (scatter + the rows' own) / (strength + their number)."""
    if not (mean_weight or strength or np.any(scatter)):
        return None
    mean = np.atleast_2d(checked_prior(means, "means_prior", sizes)) + np.zeros(sizes[1])
    given = np.asarray(checked_prior(scatter, "covars_prior", structure.public_shape(*sizes)))
    given = given.reshape(-1, 1) if structure.n_feature_axes == 0 else given + np.zeros(structure.shape(1, sizes[1]))
    return Prior(1.0, mean, mean_weight, given / (strength or _NO_STRENGTH), strength or _NO_STRENGTH)
