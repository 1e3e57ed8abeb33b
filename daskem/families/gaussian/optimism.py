"""What a sample's log-likelihood overstates.

A value is worth no more than its cell's probability, and a component only what it would predict.
"""

import numpy as np

from daskem.families.gaussian.floors import Floors
from daskem.kernels.stages.full import LOG_TWO_PI
from daskem.records import Array


def above_cells(floors: Floors | None, inverse_deviations: Array) -> Array | float:
    """How far each component's log-density can exceed that of a value's whole probability, spread over its cell."""
    if floors is None or floors.too_few_rows:
        return 0.0
    excess = np.log(inverse_deviations * floors.steps) - LOG_TWO_PI / 2
    result: Array = np.maximum(excess, 0) @ ~(floors.constant | floors.dependent)
    return result


def with_accidents(overstated: Array, counts: Array, tightness: Array, n_parameters: float, needed: int) -> Array:
    """`tightness` is the log-density at each component's centre, and it takes `needed` rows to predict at all."""
    small_sample = n_parameters * needed / np.maximum(counts - needed, 1)  # the term of the corrected AIC
    if (is_accident := counts < needed + 1).any():  # nothing is left of what it gains by being tighter than usual
        sound = counts * ~is_accident
        usual = sound @ tightness / sound.sum() if sound.any() else tightness.min()
        overstated = np.maximum(overstated, is_accident * counts * (tightness - usual))
    result: Array = overstated + small_sample
    return result
