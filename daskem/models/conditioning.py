"""What a Gaussian mixture says of some features, given the others."""

from typing import cast

import numpy as np

from daskem.blocks import Block
from daskem.families.compiled import DOUBLE
from daskem.families.gaussian.covariance import Full, Structure
from daskem.families.gaussian.family import Gaussian
from daskem.families.gaussian.moments import Gaussians
from daskem.kernels import sweeps
from daskem.kernels.stages.holes import HoledFullPlan, Imputed, ImputingPlan
from daskem.models.mixture import Mixture
from daskem.models.parameters import MixtureParameters
from daskem.records import Array


def imputed(family: Gaussian, params: MixtureParameters, known: Array, block: Block) -> Array:
    """Only from the (components, features) that are `known`, where those have most of the responsibility."""
    values = np.array(block.values, order="C")
    if not block.has_missing:
        return values
    holes = np.isnan(values)
    if isinstance(family.structure, Full):
        constants = family.constants(params.components, DOUBLE) + params.log_weights
        out = Imputed(np.empty(holes.sum()), np.zeros(1, np.intp))
        plan = cast(HoledFullPlan, family.plan(params.components, constants, block))
        sweeps.e_step(ImputingPlan(constants, plan, known.astype(float)), out, values, None)
        values[holes] = out.values
    else:  # within a component, the other features say nothing
        shares = family.score(params.components, params.log_weights, block, ["probabilities"])["probabilities"]
        informed = shares @ known
        np.copyto(
            values, shares @ (params.components.means * known) / np.where(informed > 0.5, informed, np.nan), where=holes
        )
    return values


def conditioned(params: MixtureParameters, structure: Structure, known: list[int], values: Array) -> MixtureParameters:
    means, covariances = params.components.means, params.components.covariances
    row = np.full((1, means.shape[1]), np.nan)
    row[0, known] = values
    free = np.flatnonzero(np.isnan(row[0]))
    scored = Gaussian(structure.name).score(
        params.components, params.log_weights, Block(row, None, True), ["probabilities"]
    )
    if not scored["probabilities"].sum() > 0:
        raise ValueError("The given values are so far out that every component's density is zero.")
    if isinstance(structure, Full):
        crossed = covariances[:, known][:, :, free]
        slopes = np.linalg.solve(covariances[:, known][:, :, known], crossed).mT
        means = means[:, free] + structure.apply(slopes, values - means[:, known])
        covariances = covariances[:, free][:, :, free] - slopes @ crossed
    else:
        means = means[:, free]
        covariances = structure.from_variances(np.broadcast_to(covariances, params.components.means.shape)[:, free])
    return MixtureParameters.of(scored["probabilities"][0], Gaussians.of(means, covariances, structure))


def unobserved(model: Mixture, params: MixtureParameters, sample: Block) -> Array:
    """Where a component has under two observations, or hardly any for its size and too few for a regression."""
    counts, observations = np.zeros((len(params.weights), 1)), np.zeros((len(params.weights), sample.n_features))
    for start in range(0, len(sample), 4096):
        rows = sample[start : start + 4096]
        shares = (model.score(params, rows, ["probabilities"])["probabilities"] * rows.weights[:, None]).T
        counts = counts + shares.sum(axis=1, keepdims=True)
        observations = observations + shares @ ~np.isnan(rows.values)
    result: Array = observations < np.clip(counts / 20, np.minimum(counts / 2, 2), sample.n_features + 2)
    return result
