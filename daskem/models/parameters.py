"""The parameters and the statistics of a mixture of any family."""

import numpy as np

from daskem.records import Array, Record, Tree


def log_or_minus_infinity(probabilities: Array) -> Array:
    result: Array = np.log(probabilities, out=np.full(probabilities.shape, -np.inf), where=probabilities > 0)
    return result


class MixtureParameters(Record):
    weights: Array
    log_weights: Array
    """What the E-step adds to the log-densities."""
    components: Tree

    @staticmethod
    def of(weights: Array, components: Tree) -> MixtureParameters:
        return MixtureParameters(weights, log_or_minus_infinity(weights), components)


class MixtureStatistics(Record):
    counts: Array
    components: Tree
