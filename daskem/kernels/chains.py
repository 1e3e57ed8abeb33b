"""Recursions along a hidden Markov chain, with lanes across states.

Row t is reached from the row before by the matrix `breaks[t]` of three: the transitions, or one of two
whose rows are all alike, for a sequence that starts or resumes. So nothing here treats starts specially.
"""

import math
from typing import NamedTuple

import numpy as np

from daskem.kernels.elementary import exp, log
from daskem.kernels.jit import inlined, inner, kernel
from daskem.kernels.tiles import DOUBLE_LANES, Array, aligned_zeros, round_up
from daskem.kernels.vectors import Vector, if_above, item, lanes, lanes_above, load, splat, store, total

SAFE = 1e-100
"""While every state is predicted above this, what underflows elsewhere cannot matter."""


class Steps(NamedTuple):
    """(3, states, states padded to whole vectors)"""

    probabilities: Array
    """Padded with ones, so that the padding never looks unsafe."""
    logs: Array

    @classmethod
    def of(cls, matrices: Array) -> Steps:
        n_states = matrices.shape[1]
        probabilities = aligned_zeros((3, n_states, round_up(n_states, DOUBLE_LANES)), float)
        probabilities[:, :, n_states:], probabilities[:, :, :n_states] = 1, matrices
        logs = aligned_zeros(probabilities.shape, float)
        with np.errstate(divide="ignore"):
            return cls(probabilities, np.log(probabilities, out=logs))


class Chain(NamedTuple):
    forward: Steps
    backward: Steps
    """The transposes."""
    work: Array
    """(3, padded states), for scratch."""

    @classmethod
    def of(cls, matrices: Array) -> Chain:
        forward = Steps.of(matrices)
        return cls(forward, Steps.of(matrices.mT), aligned_zeros((3, forward.logs.shape[2]), float))


@inlined
def _times(rows: Array, t: int, matrices: Array, kind: int, j: int) -> Vector:
    """One vector of `rows[t] @ matrices[kind]`. Two sums halve the wait."""
    n_states = matrices.shape[1]
    even = odd = splat(rows, 0.0)
    for i in range(0, n_states - 1, 2):
        even += item(rows, (t, i)) * load(matrices, (kind, i, j))
        odd += item(rows, (t, i + 1)) * load(matrices, (kind, i + 1, j))
    if n_states % 2:
        even += item(rows, (t, n_states - 1)) * load(matrices, (kind, n_states - 1, j))
    return even + odd


@inlined
def _best(rows: Array, t: int, logs: Array, kind: int, j: int) -> Vector:
    """The same in max-plus algebra."""
    best = splat(rows, -np.inf)
    for i in range(logs.shape[1]):
        value = item(rows, (t, i)) + load(logs, (kind, i, j))
        best = if_above(value, best, value, best)
    return best


@inlined
def _shift_to_zero(rows: Array, t: int, n_states: int) -> float:
    peak = -np.inf
    for i in range(n_states):
        value = item(rows, (t, i))
        peak = value if value > peak else peak
    for j in range(0, rows.shape[1] if peak > -np.inf else 0, lanes(rows)):
        store(rows, (t, j), load(rows, (t, j)) - peak)
    return peak


@inner
def _log_step(rows: Array, t: int, steps: Steps, kind: int, work: Array, best_only: bool) -> None:
    """`work[0] = log(exp(rows[t]) @ matrix)`, whatever underflows. The row's largest entry must be 0."""
    for j in range(0, 0 if best_only else rows.shape[1], lanes(rows)):
        store(work, (1, j), exp(load(rows, (t, j))))
    for j in range(0, rows.shape[1], lanes(rows)):
        if not best_only:
            predicted = _times(work, 1, steps.probabilities, kind, j)
            if not lanes_above(SAFE, predicted):
                store(work, (0, j), log(predicted))
                continue
        best, mass = _best(rows, t, steps.logs, kind, j), splat(rows, 0.0)
        for i in range(0 if best_only else steps.logs.shape[1]):
            mass += exp(item(rows, (t, i)) + load(steps.logs, (kind, i, j)) - best)
        store(work, (0, j), best if best_only else best + log(mass))


@kernel
def extend_transfer(
    chain: Chain, breaks: Array, densities: Array, shapes: Array, levels: Array, best_only: bool
) -> bool:
    """Multiply the log-matrix `levels[:, None] + shapes` by more rows. Return whether it has rank one.

    From then on the levels are final, up to a constant, and only the first row of `shapes` is kept up.
    """
    n_live = len(shapes)
    for t in range(len(breaks)):
        for i in range(n_live):
            _log_step(shapes, i, chain.forward, breaks[t], chain.work, best_only)
            for j in range(0, shapes.shape[1], lanes(shapes)):
                store(shapes, (i, j), load(chain.work, (0, j)) + load(densities, (t, j)))
            peak = _shift_to_zero(shapes, i, chain.forward.logs.shape[1])
            levels[i] += peak if n_live > 1 else 0.0
        if n_live > 1 and _rows_agree(shapes):
            n_live = 1
    return n_live == 1


@inner
def _rows_agree(shapes: Array) -> bool:
    """In every entry, however small: later rows may favour a state that now looks hopeless."""
    for i in range(1, len(shapes)):
        for j in range(len(shapes)):
            a, b = shapes[0, j], shapes[i, j]
            if a != b and not abs(a - b) < 1e-13 * (1 - (a if a > b else b)):
                return False
    return True


@kernel
def forward(chain: Chain, breaks: Array, emissions: Array, alphas: Array, masses: Array) -> bool:
    """Fill `alphas[1:]` from `alphas[0]`. Row t + 1 sums to `masses[t]`. Return false where that is not safe."""
    unsafe, mass = 0, 1.0
    for t in range(len(breaks)):
        # The last row's mass is divided out here, so that summing it overlaps with the product.
        kind, scale, summed = breaks[t], 1.0 / mass, splat(alphas, 0.0)
        for j in range(0, alphas.shape[1], lanes(alphas)):
            predicted = _times(alphas, t, chain.forward.probabilities, kind, j)
            unsafe |= lanes_above(SAFE * mass, predicted) if kind == 0 else 0
            alpha = predicted * load(emissions, (t, j)) * scale
            store(alphas, (t + 1, j), alpha)
            summed += alpha
        masses[t] = mass = total(summed)
        if unsafe or not mass > SAFE:
            return False
    return True


@kernel
def backward(
    chain: Chain, breaks: Array, weights: Array, emissions: Array, alphas: Array, masses: Array, flows: Array
) -> None:
    """Turn `alphas[1:]` into posteriors, given the last row's backward vector in `chain.work[0]`.

    `flows` times the three matrices is the expected number of times that each entry is used.
    """
    work = chain.work
    for t in range(len(breaks) - 1, -1, -1):
        kind, scale = breaks[t], 1.0 / masses[t]
        weight = weights[t] / masses[t - 1] if t else weights[t]
        for j in range(0, alphas.shape[1], lanes(alphas)):
            beta = load(work, (0, j)) * scale
            onward = beta * load(emissions, (t, j))
            store(work, (1, j), onward)
            store(alphas, (t + 1, j), load(alphas, (t + 1, j)) * beta)
            onward *= weight
            for i in range(flows.shape[1]):
                store(flows, (kind, i, j), load(flows, (kind, i, j)) + item(alphas, (t, i)) * onward)
        for j in range(0, alphas.shape[1], lanes(alphas)):
            store(work, (0, j), _times(work, 1, chain.backward.probabilities, kind, j))


@inner
def _log_total(rows: Array, t: int, n_states: int) -> float:
    """Shift a row of logs so that its largest entry is 0, and return the log of its sum as it then is."""
    _shift_to_zero(rows, t, n_states)
    mass = splat(rows, 0.0)
    for j in range(0, rows.shape[1], lanes(rows)):
        mass += exp(load(rows, (t, j)))
    return math.log(total(mass))


@kernel
def log_forward(chain: Chain, breaks: Array, densities: Array, alphas: Array, scores: Array) -> None:
    """`forward` in logs, for when that is not safe. `scores` gets each row's log-likelihood given the past."""
    n_states = chain.forward.logs.shape[1]
    before = _log_total(alphas, 0, n_states)
    for t in range(len(breaks)):
        _log_step(alphas, t, chain.forward, breaks[t], chain.work, False)
        for j in range(0, alphas.shape[1], lanes(alphas)):
            store(alphas, (t + 1, j), load(chain.work, (0, j)) + load(densities, (t, j)))
        peak = _shift_to_zero(alphas, t + 1, n_states)
        after = _log_total(alphas, t + 1, n_states)
        scores[t], before = peak + after - before, after


@kernel
def log_backward(chain: Chain, breaks: Array, weights: Array, densities: Array, alphas: Array, counts: Array) -> None:
    """`backward` in logs. The posteriors come out as probabilities, and `counts` needs no further factor."""
    work, n_states = chain.work, counts.shape[1]
    for t in range(len(breaks) - 1, -1, -1):
        kind = breaks[t]
        for j in range(0, alphas.shape[1], lanes(alphas)):
            store(work, (2, j), load(work, (0, j)) + load(densities, (t, j)))
            store(alphas, (t + 1, j), load(alphas, (t + 1, j)) + load(work, (0, j)))
        level = _log_total(alphas, t + 1, n_states)
        for j in range(0, alphas.shape[1], lanes(alphas)):
            store(alphas, (t + 1, j), exp(load(alphas, (t + 1, j)) - level))
        _shift_to_zero(work, 2, n_states)
        _log_step(work, 2, chain.backward, kind, work, False)
        for j in range(0, alphas.shape[1], lanes(alphas)):
            store(work, (1, j), load(alphas, (t, j)) + load(work, (0, j)))
        level = _shift_to_zero(work, 1, n_states) + _log_total(work, 1, n_states)
        for j in range(0, alphas.shape[1], lanes(alphas)):
            for i in range(n_states):
                pair = item(alphas, (t, i)) + load(chain.forward.logs, (kind, i, j)) + load(work, (2, j))
                store(counts, (kind, i, j), load(counts, (kind, i, j)) + weights[t] * exp(pair - level))


@kernel
def viterbi(chain: Chain, breaks: Array, densities: Array, bests: Array, path: Array) -> float:
    """The likeliest path from `bests[0]` to the backward vector in `chain.work[0]`, and its log-probability."""
    logs, n_rows = chain.forward.logs, len(breaks)
    for t in range(n_rows):
        for j in range(0, bests.shape[1], lanes(bests)):
            store(bests, (t + 1, j), _best(bests, t, logs, breaks[t], j) + load(densities, (t, j)))
    state = _best_state(bests, n_rows, chain.work[0], logs.shape[1])
    log_probability: float = bests[n_rows, state]
    for t in range(n_rows - 1, -1, -1):
        path[t] = state
        state = _best_state(bests, t, chain.backward.logs[breaks[t], state], logs.shape[1])
    return log_probability


@inlined
def _best_state(bests: Array, t: int, onward: Array, n_states: int) -> int:
    state, best = 0, -np.inf
    for i in range(n_states):
        value = item(bests, (t, i)) + item(onward, (i,))
        if value > best:
            state, best = i, value
    return state
