"""Gaussian parameters in the form that the kernels take, and the kernels' sums back as moments."""

import numpy as np

from daskem.families.gaussian.covariance import Diagonal, Structure, Tied, below_diagonal
from daskem.families.gaussian.moments import Gaussians, Moments
from daskem.kernels.stages.diagonal import DiagonalPlan, HoledDiagonalPlan
from daskem.kernels.stages.full import FullPlan, MomentSums
from daskem.kernels.stages.holes import HoledFullPlan
from daskem.kernels.stages.quadratics import Quadratics
from daskem.kernels.stages.tied import TiedPlan
from daskem.kernels.tiles import padded, round_up
from daskem.records import Array

_MANY = 8
"""Components and features, from which diagonal ones gain by a common origin."""

type GaussianPlan = DiagonalPlan | HoledDiagonalPlan | TiedPlan | FullPlan | HoledFullPlan


def _complete(plan: GaussianPlan) -> DiagonalPlan | TiedPlan | FullPlan:
    return plan.complete if isinstance(plan, HoledDiagonalPlan | HoledFullPlan) else plan


def _are_near(whitened: Array, dtype: np.dtype) -> bool:
    """Beyond these distances a common origin would cost accuracy."""
    return bool(np.abs(whitened).max() < (1e5 if dtype.itemsize == 8 else 100))


def make_plan(structure: Structure, params: Gaussians, constants: Array, has_missing: bool) -> GaussianPlan:
    dtype, (n_components, n_features) = constants.dtype, params.means.shape
    vectors = n_components, round_up(n_features)
    centres = padded(params.means, vectors, dtype)
    remainders = params.means - centres[:, :n_features]
    if isinstance(structure, Diagonal):
        origin = np.empty(0, dtype)
        if min(vectors) >= _MANY and not has_missing:
            offsets = params.means - (heaviest := centres[constants.argmax()])[:n_features]
            if _are_near(offsets * params.factors, dtype):
                origin, remainders = heaviest, offsets
        blocks = round_up(n_components) if len(origin) else n_components, vectors[1]
        scales = np.zeros(blocks, dtype)
        scales[:n_components, :n_features] = params.factors
        diagonal = DiagonalPlan(constants, centres, padded(remainders * params.factors, blocks, dtype), scales, origin)
        return HoledDiagonalPlan.around(diagonal, n_features) if has_missing else diagonal
    whiteners = padded(params.factors.mT, (len(params.factors), vectors[1], vectors[1]), dtype)
    if isinstance(structure, Tied):
        origin = centres[constants.argmax()]
        whitened = (params.means - origin[:n_features]) @ params.factors[0]
        if not has_missing and _are_near(whitened, dtype):
            return TiedPlan(constants, centres, origin, whiteners, padded(whitened, vectors, dtype))
        whiteners = whiteners.repeat(n_components, axis=0)
    full = FullPlan(constants, centres, padded(remainders, vectors, dtype), whiteners)
    return HoledFullPlan.around(full, structure.precisions(params.factors)) if has_missing else full


def zero_sums(plan: GaussianPlan) -> MomentSums:
    plan = _complete(plan)
    second = plan.centres if isinstance(plan, DiagonalPlan) else plan.whiteners
    return MomentSums(np.zeros(len(plan.constants)), np.zeros(plan.centres.shape), np.zeros(second.shape))


def collect(structure: Structure, params: Gaussians, plan: GaussianPlan, sums: MomentSums) -> Moments:
    plan, n_features = _complete(plan), params.means.shape[1]
    exact = plan.centres.itemsize == 8
    centres = params.means if exact else plan.centres[:, :n_features].astype(np.float64)
    first = sums.first[:, :n_features]
    if isinstance(plan, DiagonalPlan):
        second = sums.second[:, :n_features]
    else:
        second = sums.second[:, :n_features, :n_features]
        if isinstance(plan, TiedPlan):
            second = second - first.T @ (centres - plan.origin[:n_features])
        second = np.where(below_diagonal(n_features), second, second.mT)
    return Moments(centres, structure.name, sums.counts, first, structure.gathered(second))


def make_quadratics(structure: Structure, params: Gaussians, dtype: np.dtype) -> Quadratics:
    """With a matrix, a row's latent vector is its offset again, whose products are the scatter."""
    n_components, n_features = params.means.shape
    if isinstance(structure, Diagonal):
        nothing = np.zeros((n_components, 0, n_features)), np.zeros((n_components, 0, 1))
        return Quadratics.of(params.means, params.factors, *nothing, (1.0, 0.0), dtype)
    whiteners = np.empty((n_components, n_features, n_features))
    lifts = np.zeros((n_components, n_features, 1 + n_features))
    whiteners[:], lifts[:, :, 1:] = params.factors.mT, np.linalg.inv(params.factors.mT)
    return Quadratics.of(params.means, np.ones(n_features), whiteners, lifts, (0.0, 1.0), dtype)
