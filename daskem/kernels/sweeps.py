"""Sweeps over rows, tile by tile, that join a family's stages to the normalising stage."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from daskem.kernels.elementary import exp, log
from daskem.kernels.jit import inner, kernel
from daskem.kernels.tiles import LOG_DENSITIES, Array, Slab, Tile, accumulate, log_densities, pack, smaller, tile_for
from daskem.kernels.vectors import STRIP, if_above, item, lanes, load_strip, splat_strip, store, total

_SLAB_VALUES = 2**17
"""Rows of another dtype or layout are converted this many values at a time, which stay in cache."""


class RowResults(NamedTuple):
    """Where results go. Those that are not wanted have no rows."""

    log_densities: Array
    """(rows, components), before normalising."""
    probabilities: Array
    """(rows, components)"""
    scores: Array
    labels: Array
    confidences: Array

    @classmethod
    def allocate(cls, n_rows: int, n_components: int, wanted: Collection[str]) -> RowResults:
        def rows_for(*names: str) -> int:
            return n_rows * any(name in wanted for name in names)

        return cls(
            log_densities=np.empty((rows_for("log_densities"), n_components)),
            probabilities=np.empty((rows_for("probabilities"), n_components)),
            scores=np.empty(rows_for("scores", "probabilities", "confidences")),
            labels=np.empty(rows_for("labels", "confidences"), np.intp),
            confidences=np.empty(rows_for("confidences")),
        )

    def has_overflowed(self) -> bool:
        return not (
            np.isfinite(self.log_densities).all() and np.isfinite(self.scores).all() and self.labels.min(initial=0) >= 0
        )


@inner
def _normalise(tile: Tile, n_components: int, size: int) -> float:
    """Turn log-densities into weighted responsibilities, and return the weighted log-likelihood."""
    shares, log_likelihood = tile.shares, 0.0
    for t in range(0, size, STRIP * lanes(shares)):
        peak = load_strip(shares, (0, t))
        for k in range(1, n_components):
            value = load_strip(shares, (k, t))
            peak = if_above(value, peak, value, peak)
        mass = splat_strip(shares, 0.0)
        for k in range(n_components):
            value = exp(load_strip(shares, (k, t)) - peak)
            store(shares, (k, t), value)
            mass += value
        weights, scores = load_strip(tile.weights, (t,)), peak + log(mass)
        scale = weights / mass
        for k in range(n_components):
            store(shares, (k, t), load_strip(shares, (k, t)) * scale)
        store(tile.scores, (t,), scores)
        log_likelihood += total(if_above(weights, 0.0, weights * scores, 0.0))
    return log_likelihood


@kernel
def _e_step(plan: Any, sums: Any, source: Slab, tile: Tile) -> float:
    log_likelihood = 0.0
    for start in range(0, source.n_rows, tile.capacity):
        size = pack(source, start, smaller(tile.capacity, source.n_rows - start), tile)
        log_densities(plan, tile, size)
        log_likelihood += _normalise(tile, len(plan.constants), size)
        accumulate(plan, sums, tile, size)
    return log_likelihood


@inner
def _unpack(shares: Array, n_rows: int, out: Array, start: int) -> None:
    for t in range(n_rows if len(out) else 0):
        for k in range(out.shape[1]):
            out[start + t, k] = item(shares, (k, t))


@inner
def _best_components(tile: Tile, n_components: int, size: int) -> None:
    """The first component with the largest log-density goes to `tile.row`, or -1 if none is finite."""
    for t in range(0, size, STRIP * lanes(tile.shares)):
        best, label = load_strip(tile.shares, (0, t)), splat_strip(tile.shares, 0.0)
        for k in range(1, n_components):
            value = load_strip(tile.shares, (k, t))
            best, label = if_above(value, best, value, best), if_above(value, best, k, label)
        store(tile.row, (t,), if_above(best, -np.inf, label, -1.0))


@kernel
def _score(plan: Any, out: RowResults, first_row: int, source: Slab, tile: Tile) -> None:
    n_components = len(plan.constants)
    for start in range(0, source.n_rows, tile.capacity):
        n_rows, at = smaller(tile.capacity, source.n_rows - start), first_row + start
        size = pack(source, start, n_rows, tile)
        log_densities(plan, tile, size)
        _unpack(tile.shares, n_rows, out.log_densities, at)
        if len(out.labels):
            _best_components(tile, n_components, size)
            for t in range(n_rows):
                out.labels[at + t] = tile.row[t]
        if len(out.scores):
            _normalise(tile, n_components, size)
            _unpack(tile.shares, n_rows, out.probabilities, at)
            for t in range(n_rows):
                out.scores[at + t] = tile.scores[t]
        for t in range(n_rows if len(out.confidences) else 0):
            label = out.labels[at + t]
            out.confidences[at + t] = item(tile.shares, (label, t)) if label >= 0 else np.nan


@kernel
def _sum_given(plan: Any, sums: Any, shares: Array, needs_densities: bool, source: Slab, tile: Tile) -> None:
    for start in range(0, source.n_rows, tile.capacity):
        n_rows = smaller(tile.capacity, source.n_rows - start)
        size = pack(source, start, n_rows, tile)
        if needs_densities:
            log_densities(plan, tile, size)
        for t in range(size):
            weight = 0.0
            for k in range(len(plan.constants)):
                tile.shares[k, t] = share = item(shares, (start + t, k)) if t < n_rows else 0.0
                weight += share
            tile.weights[t] = weight
        accumulate(plan, sums, tile, size)


class GivenPlan(NamedTuple):
    """For rows that are log-densities already, with a column for each component."""

    constants: Array


@LOG_DENSITIES.register(GivenPlan)
def _given_log_densities(plan: GivenPlan, tile: Tile, size: int) -> None:
    for k in range(len(plan.constants)):
        for t in range(0, size, STRIP * lanes(tile.shares)):
            store(tile.shares, (k, t), load_strip(tile.columns, (k, t)) + plan.constants[k])


def _read_only(array: Array) -> Array:
    """numba compiles anew for read-only arrays, so all are passed as such."""
    view = array.ravel("K")
    view.flags.writeable = False
    return view


_UNWEIGHTED = _read_only(np.empty(0))


def _sources(plan: Any, values: Array, weights: Array | None) -> Iterator[tuple[int, Slab, Tile]]:
    dtype, (n_rows, n_features) = plan.constants.dtype, values.shape
    tile = tile_for(n_features, len(plan.constants), dtype)
    usable = values.dtype == dtype and values.flags.forc and values.flags.aligned
    step = max(n_rows, 1) if usable else max(_SLAB_VALUES // n_features // tile.capacity, 1) * tile.capacity
    for start in range(0, n_rows, step):
        slab = values if usable else values[start : start + step].astype(dtype)
        row_step, column_step = (n_features, 1) if slab.flags.c_contiguous else (1, len(slab))
        slab_weights = _UNWEIGHTED if weights is None else _read_only(weights[start : start + step])
        yield start, Slab(_read_only(slab), len(slab), n_features, row_step, column_step, slab_weights), tile


def e_step(plan: Any, sums: Any, values: Array, weights: Array | None) -> float:
    """Add a mixture's sufficient statistics to `sums`, and return the log-likelihood."""
    return sum(_e_step(plan, sums, source, tile) for _, source, tile in _sources(plan, values, weights))


def score(plan: Any, values: Array, out: RowResults) -> None:
    for start, source, tile in _sources(plan, values, None):
        _score(plan, out, start, source, tile)


def sum_given(plan: Any, sums: Any, values: Array, shares: Array) -> None:
    """Add the sufficient statistics under weighted (rows, components) responsibilities to `sums`."""
    shares = np.require(shares, np.float64, ["C", "W"])
    for start, source, tile in _sources(plan, values, None):
        _sum_given(plan, sums, shares[start:], getattr(plan, "needs_densities", False), source, tile)
