"""The E-step over shortlists: a cheap screen picks each row's candidates, and only those are scored exactly.

The screen is a Gaussian mixture on a few axes. Rows come in strips of similar ones, so that most components can be
ruled out for a whole strip by the first four axes. Nothing is kept for a row.
"""

import math
from typing import NamedTuple

import numpy as np

from daskem.kernels.jit import inlined, inner, kernel
from daskem.kernels.products import triangle_times_strip
from daskem.kernels.stages.quadratics import Quadratics, QuadraticSums, Rowwise, add_row, row_distance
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
_BISECTIONS, _FIRST_STAGE = 9, 128
_NEGLIGIBLE = 12.0
"""A candidate that trails by so many nats is left out of the row's sum, which stays a lower bound."""


class Screening(NamedTuple):
    """In float32. A row is its coordinates on the axes, and then its squared distance from them."""

    whiteners: Array
    """(components, axes, axes), lower triangular."""
    corners: Array
    """Those of the first four axes again, close together in memory."""
    terms: Array
    """(components, 2 + axes): the constant, the factor of the squared distance, and the whitened mean."""
    margin: float
    """A component that trails a row's best by more is no candidate."""


class _Strip(NamedTuple):
    columns: Array
    order: Array
    """The components, with the likely ones first, since those raise the bar for the rest."""
    survivors: Array
    """Positions in `order`."""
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
    y0, y1 = y0 - item(screen.terms, (k, 2 + i)), y1 - item(screen.terms, (k, 3 + i))
    y2, y3 = y2 - item(screen.terms, (k, 4 + i)), y3 - item(screen.terms, (k, 5 + i))
    return score - y0 * y0 - y1 * y1 - y2 * y2 - y3 * y3


@inner
def _screen_some(screen: Screening, strip: _Strip, start: int, end: int, n_survivors: int) -> int:
    """Add the components at these positions that pass some row's bar to the survivors."""
    columns, terms, n_axes, bars = strip.columns, screen.terms, screen.whiteners.shape[1], load_strip(strip.bars, (0,))
    for position in range(start, end):
        k, i = item(strip.order, (position,)), BLOCK
        score = item(terms, (k, 0)) - item(terms, (k, 1)) * load_strip(columns, (n_axes, 0))
        score = _less_squares(screen, screen.corners, k, 0, columns, score)
        while i < n_axes and lanes_above(score, bars):
            score, i = _less_squares(screen, screen.whiteners, k, i, columns, score), i + BLOCK
        if lanes_above(score, bars):
            store(strip.screened, (n_survivors, 0), score)
            strip.survivors[n_survivors] = position
            n_survivors += 1
    return n_survivors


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
def _screen(screen: Screening, strip: _Strip) -> int:
    """Find each row's bar, and the components that pass any. Return their number."""
    store(strip.bars, (0,), splat_strip(strip.bars, -np.inf))
    start, end, n_survivors = 0, _FIRST_STAGE, 0
    while start < len(strip.order):
        n_survivors = _screen_some(screen, strip, start, smaller(end, len(strip.order)), n_survivors)
        start, end, n_survivors = end, 3 * end, _raise_bars(strip, n_survivors, screen.margin)
    return n_survivors


@inner
def _score_candidates(components: Quadratics, constants: Array, strip: _Strip, work: Rowwise, n_survivors: int) -> None:
    """Component by component, which stay in cache meanwhile."""
    bars, n_used = load_strip(strip.bars, (0,)), 0
    for slot in range(n_survivors):
        position, rows = strip.survivors[slot], lanes_above(load_strip(strip.screened, (slot, 0)), bars)
        k = strip.order[position]
        if rows:
            strip.order[position], strip.order[n_used] = strip.order[n_used], k
            n_used += 1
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
    (values, points, weights, order), bound = rows, 0.0
    for start in range(0, len(order), _STRIP_ROWS):
        n_rows = smaller(_STRIP_ROWS, len(order) - start)
        for t in range(_STRIP_ROWS):
            source, strip.n_listed[t] = order[start + smaller(t, n_rows - 1)], 0
            for j in range(values.shape[1]):
                work.values[t, j] = values[source, j]
            for j in range(points.shape[1]):
                strip.columns[j, t] = item(points, (source, j))
        _score_candidates(components, constants, strip, work, _screen(screen, strip))
        for t in range(n_rows):
            if strip.n_listed[t] == 0:  # too far out for float32. Any component gives a lower bound
                k = strip.order[0]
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
        order=np.argsort(-constants, kind="stable"),
        survivors=np.zeros(n_components, np.intp),
        screened=aligned_zeros((n_components, _STRIP_ROWS), np.float32),
        bars=aligned_zeros((_STRIP_ROWS,), np.float32),
        n_listed=np.zeros(_STRIP_ROWS, np.intp),
        candidates=np.zeros(listed, np.intp),
        scores=np.zeros(listed),
    )
    return _e_step(components, constants, sums, screen, strip, Rowwise.of(components, _STRIP_ROWS), rows)
