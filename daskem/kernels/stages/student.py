"""Student-t components: Gaussians in which each row has a precision of its own, u = (ν + D) / (ν + distance²)."""

from typing import Any, NamedTuple

from daskem.kernels.elementary import log
from daskem.kernels.stages.full import MomentSums
from daskem.kernels.tiles import ACCUMULATE, LOG_DENSITIES, Array, Tile, accumulate, log_densities
from daskem.kernels.vectors import if_above, lanes, load, splat, store, total


class StudentPlan(NamedTuple):
    constants: Array
    gaussian: Any
    """A plan with constants of zero, whose log-densities are therefore −distance² / 2."""
    dofs: Array
    n_features: int
    precisions: Array
    log_precisions: Array
    """Both (components, rows), for the current tile."""
    needs_densities: bool = True


class StudentSums(NamedTuple):
    counts: Array
    evenness: Array
    """Σ r (log u − u)"""
    moments: MomentSums


@LOG_DENSITIES.register(StudentPlan)
def _log_densities(plan: StudentPlan, tile: Tile, size: int) -> None:
    log_densities(plan.gaussian, tile, size)
    for k in range(len(plan.constants)):
        dof = plan.dofs[k]
        for t in range(0, size, lanes(tile.shares)):
            precision = (dof + plan.n_features) / (dof - 2.0 * load(tile.shares, (k, t)))
            log_precision = log(precision)
            store(plan.precisions, (k, t), precision)
            store(plan.log_precisions, (k, t), log_precision)
            store(tile.shares, (k, t), plan.constants[k] + 0.5 * (dof + plan.n_features) * log_precision)


@ACCUMULATE.register(StudentPlan)
def _accumulate(plan: StudentPlan, sums: StudentSums, tile: Tile, size: int) -> None:
    for k in range(len(plan.constants)):
        count = evenness = splat(tile.shares, 0.0)
        for t in range(0, size, lanes(tile.shares)):
            share, precision = load(tile.shares, (k, t)), load(plan.precisions, (k, t))
            share = if_above(share, 1e-17 * load(tile.weights, (t,)), share, 0.0)
            count += share
            evenness += share * (load(plan.log_precisions, (k, t)) - precision)
            store(tile.shares, (k, t), share * precision)
        sums.counts[k] += total(count)
        sums.evenness[k] += total(evenness)
    # A far row's tiny share still adds to the scatter, so the Gaussian stage must find none negligible.
    for t in range(size):
        tile.weights[t] = 0.0
    accumulate(plan.gaussian, sums.moments, tile, size)
