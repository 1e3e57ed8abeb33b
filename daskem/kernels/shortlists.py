"""The E-step over shortlists: a cheap screen picks each row's candidates, and only those are scored exactly.

The screen is a Gaussian mixture on a few axes. Rows come in strips of similar ones, so that four axes after four rule
out most components for a whole strip. Nothing is kept for a row.
"""

import math
from typing import NamedTuple

import numpy as np

from daskem.kernels.candidates import Rowwise, add_row, row_distance
from daskem.kernels.jit import inlined, inner, kernel
from daskem.kernels.products import triangle_times_strip
from daskem.kernels.stages.quadratics import Quadratics, QuadraticSums
from daskem.kernels.tiles import BLOCK, Array, aligned_zeros, smaller
from daskem.kernels.vectors import (
    REGISTER_BYTES,
    STRIP,
    Vector,
    if_above,
    item,
    lanes_above,
    load_strip,
    splat_strip,
    store,
    trailing_zeros,
)

_STRIP_ROWS = STRIP * REGISTER_BYTES // 4
_BISECTIONS, _FIRST_STAGE, _STAGE_GROWTH = 9, 512, 4
_NEGLIGIBLE = 12.0
"""A candidate that trails by so many nats is left out of the row's sum, which stays a lower bound."""


class Screening(NamedTuple):
    """In float32. A row is its coordinates on the axes, and then its squared distance from them."""

    whiteners: Array
    """(components, axes, axes), lower triangular."""
    corners: Array
    """Those of the first four axes again, close together in memory."""
    constants: Array
    terms: Array
    """(components, 1 + axes): the factor of the squared distance, and the whitened mean."""
    fallback: int
    """The component for a row that is too far out for float32. Any with a weight gives a lower bound."""
    margin: float
    """A component that trails a row's best by more is no candidate."""


class _Strip(NamedTuple):
    columns: Array
    constants: Array
    """The screen's, but -inf for the components that have had their turn."""
    survivors: Array
    """Components that pass some row's bar."""
    screened: Array
    """(survivors, rows)"""
    bars: Array
    n_listed: Array
    candidates: Array
    scores: Array
    """Both (rows, candidates)."""


@inlined
def _less_squares(screen: Screening, whiteners: Array, k: int, i: int, columns: Array, score: Vector) -> Vector:
    y0, y1, y2, y3 = triangle_times_strip(whiteners, k, i, columns, 0)
    y0, y1 = y0 - item(screen.terms, (k, 1 + i)), y1 - item(screen.terms, (k, 2 + i))
    y2, y3 = y2 - item(screen.terms, (k, 3 + i)), y3 - item(screen.terms, (k, 4 + i))
    return score - y0 * y0 - y1 * y1 - y2 * y2 - y3 * y3


@inlined
def _noted(strip: _Strip, slot: int, k: int, score: Vector, bars: Vector) -> bool:
    """Whether it passes any bar. It is written down anyway, since a branch would be mispredicted."""
    store(strip.screened, (slot, 0), score)
    strip.survivors[slot] = k
    return bool(lanes_above(score, bars))


@inner
def _sift(screen: Screening, strip: _Strip, first: int, end: int) -> int:
    """Of the components in these slots of the survivors, keep those that pass some row's bar. Return their end."""
    columns, n_axes, bars = strip.columns, screen.whiteners.shape[1], load_strip(strip.bars, (0,))
    n_kept = first
    for slot in range(first, end):
        k = item(strip.survivors, (slot,))
        score = item(strip.constants, (k,)) - item(screen.terms, (k, 0)) * load_strip(columns, (n_axes, 0))
        n_kept += _noted(strip, n_kept, k, _less_squares(screen, screen.corners, k, 0, columns, score), bars)
    for i in range(BLOCK, n_axes, BLOCK):
        end, n_kept = n_kept, first
        for slot in range(first, end):
            k, score = item(strip.survivors, (slot,)), load_strip(strip.screened, (slot, 0))
            n_kept += _noted(strip, n_kept, k, _less_squares(screen, screen.whiteners, k, i, columns, score), bars)
    return n_kept


@inner
def _raise_bars(strip: _Strip, n_survivors: int, margin: float) -> int:
    """By bisection, until few enough pass each. Drop the survivors that then pass none."""
    screened, peak, n_left = strip.screened, splat_strip(strip.screened, -np.inf), 0
    for slot in range(n_survivors):
        peak = if_above(load_strip(screened, (slot, 0)), peak, load_strip(screened, (slot, 0)), peak)
    lowest, step = load_strip(strip.bars, (0,)), margin
    lowest = if_above(lowest, peak - margin, lowest, peak - margin)
    bars = peak - margin / 2**_BISECTIONS
    for _ in range(_BISECTIONS):
        trial, count = if_above(lowest, bars - step, lowest, bars - step), splat_strip(screened, 0.0)
        for slot in range(n_survivors):
            count += if_above(load_strip(screened, (slot, 0)), trial, 1.0, 0.0)
        bars, step = if_above(count, strip.scores.shape[1], bars, trial), step / 2
    store(strip.bars, (0,), bars)
    for slot in range(n_survivors):
        score = load_strip(screened, (slot, 0))
        store(screened, (n_left, 0), score)
        strip.survivors[n_left] = strip.survivors[slot]
        n_left += lanes_above(score, bars) != 0
    return n_left


@inner
def _screen(screen: Screening, strip: _Strip, n_likely: int) -> int:
    """Find each row's bar, and the components that pass any. Return their number.

    The last strip's survivors go first, since they raise the bars for the rest.
    """
    n_components = len(strip.constants)
    store(strip.bars, (0,), splat_strip(strip.bars, -np.inf))
    for k in range(n_components):
        strip.constants[k] = item(screen.constants, (k,))
    n_likely = _sift(screen, strip, 0, n_likely)
    for slot in range(n_likely):
        strip.constants[strip.survivors[slot]] = -np.inf
    start, end, n_survivors = 0, _FIRST_STAGE, _raise_bars(strip, n_likely, screen.margin)
    while start < n_components:
        size = smaller(end, n_components) - start
        for i in range(size):
            strip.survivors[np.uintp(n_survivors + i)] = start + i
        n_survivors = _raise_bars(strip, _sift(screen, strip, n_survivors, n_survivors + size), screen.margin)
        start, end = end, _STAGE_GROWTH * end
    return n_survivors


@inner
def _score_candidates(components: Quadratics, constants: Array, strip: _Strip, work: Rowwise, n_survivors: int) -> None:
    """Component by component, which stay in cache meanwhile."""
    bars = load_strip(strip.bars, (0,))
    for slot in range(n_survivors):
        k, rows = strip.survivors[slot], lanes_above(load_strip(strip.screened, (slot, 0)), bars)
        while rows:
            t = trailing_zeros(rows)
            rows &= rows - 1
            at = strip.n_listed[t]
            if at < strip.scores.shape[1]:  # ties may pass the bar together
                strip.candidates[t, at], strip.n_listed[t] = k, at + 1
                strip.scores[t, at] = constants[k] - 0.5 * row_distance(components, k, work, t)


@inner
def _add_candidates(
    components: Quadratics, sums: QuadraticSums, strip: _Strip, work: Rowwise, t: int, weight: float
) -> float:
    """Return the row's lower bound."""
    scores, peak, mass = strip.scores, -np.inf, 0.0
    for i in range(strip.n_listed[t]):
        peak = scores[t, i] if scores[t, i] > peak else peak
    for i in range(strip.n_listed[t]):
        scores[t, i] = math.exp(scores[t, i] - peak) if scores[t, i] > peak - _NEGLIGIBLE else 0.0
        mass += scores[t, i]
    for i in range(strip.n_listed[t]):
        if scores[t, i]:
            add_row(components, sums, strip.candidates[t, i], work, t, weight * scores[t, i] / mass)
    return peak + math.log(mass)


@kernel
def _e_step(
    components: Quadratics,
    constants: Array,
    sums: QuadraticSums,
    screen: Screening,
    strip: _Strip,
    work: Rowwise,
    rows: tuple[Array, Array, Array, Array],
) -> float:
    (values, points, weights, order), bound, n_survivors = rows, 0.0, 0
    for start in range(0, len(order), _STRIP_ROWS):
        n_rows = smaller(_STRIP_ROWS, len(order) - start)
        for t in range(_STRIP_ROWS):
            source, strip.n_listed[t] = order[start + smaller(t, n_rows - 1)], 0
            for j in range(values.shape[1]):
                work.values[t, j] = values[source, j]
            for j in range(points.shape[1]):
                strip.columns[j, t] = item(points, (source, j))
        n_survivors = _screen(screen, strip, n_survivors)
        _score_candidates(components, constants, strip, work, n_survivors)
        for t in range(n_rows):
            if strip.n_listed[t] == 0:
                k = screen.fallback
                strip.candidates[t, 0], strip.n_listed[t] = k, 1
                strip.scores[t, 0] = constants[k] - 0.5 * row_distance(components, k, work, t)
            weight = weights[order[start + t]]
            bound += weight * _add_candidates(components, sums, strip, work, t, weight)
    return bound


def add_shortlisted(
    components: Quadratics,
    constants: Array,
    sums: QuadraticSums,
    screen: Screening,
    n_candidates: int,
    rows: tuple[Array, Array, Array, Array],
) -> float:
    """Add the sums over each row's candidates, and return the lower bound of the log-likelihood that they give.

    `rows` holds the values, the points for the screen, the weights, and an order in which similar rows are together.
    """
    n_components, listed = len(constants), (_STRIP_ROWS, n_candidates)
    strip = _Strip(
        columns=aligned_zeros((rows[1].shape[1], _STRIP_ROWS), np.float32),
        constants=screen.constants.copy(),
        survivors=np.zeros(2 * n_components, np.intp),
        screened=aligned_zeros((n_components + 1, _STRIP_ROWS), np.float32),
        bars=aligned_zeros((_STRIP_ROWS,), np.float32),
        n_listed=np.zeros(_STRIP_ROWS, np.intp),
        candidates=np.zeros(listed, np.intp),
        scores=np.zeros(listed),
    )
    return _e_step(components, constants, sums, screen, strip, Rowwise.of(components, _STRIP_ROWS), rows)
