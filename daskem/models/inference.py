"""Exact inference along sequences that are cut into blocks.

A block's effect on the forward and backward vectors is one K×K *transfer* matrix. From all transfers follows
each block's `Context`, and with that the block needs nothing else. A block is worked in segments, so that no
array grows with it. Each hands its forward vector to the next. Viterbi is all this in max-plus algebra.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from daskem.blocks import Block
from daskem.families.family import Family
from daskem.kernels import chains
from daskem.kernels.chains import Chain
from daskem.kernels.tiles import aligned_zeros
from daskem.models.parameters import log_or_minus_infinity
from daskem.records import Array, Tree

_FIRST_STRETCH = 64


class Context(NamedTuple):
    """In logs, each up to a constant."""

    before: Array
    """The forward vector of the row before the block."""
    after: Array
    """The backward vector of the block's last row."""


class Smoothed(NamedTuple):
    rows: Block
    posteriors: Array
    counts: Array
    """(3, states, states): how often each entry of the three matrices is expected to be used."""
    log_likelihood: float
    onward: Array
    """The forward vector of the last row, in logs."""
    scores: Array
    """Each row's log-likelihood, given those before it."""


def connect(transfers: Sequence[Array], best_only: bool, first: Array | None = None) -> list[Context]:
    """With `best_only`, each context pins the states at its block's ends, so that ties cannot break the path."""
    after = np.zeros(len(transfers[0]))
    befores = [after if first is None else first]
    for transfer in transfers:
        befores.append(_product(transfer.T, befores[-1], best_only))
    contexts = []
    if best_only:
        after = _pinned(befores[-1] + after)
    for transfer, before in zip(transfers[::-1], befores[-2::-1], strict=True):
        earlier = _product(transfer, after, best_only)
        if best_only:
            before = earlier = _pinned(before + earlier)
        contexts.append(Context(before, after))
        after = earlier
    return contexts[::-1]


def _product(matrix: Array, vector: Array, best_only: bool) -> Array:
    """In logs, and up to a constant."""
    return _levelled((np.maximum if best_only else np.logaddexp).reduce(matrix + vector, axis=1))


def _levelled(logs: Array) -> Array:
    return logs - peak if np.isfinite(peak := logs.max()) else logs


def _total(rows: Block, scores: Array) -> float:
    return float(scores.sum() if rows.stored_weights is None else rows.stored_weights @ scores)


def breaks_of(rows: Block) -> Array:
    assert rows.breaks is not None, "the rows were not screened as sequences"
    return rows.breaks


def _pinned(logs: Array) -> Array:
    return _pinned_to(int(logs.argmax()), len(logs))


def _pinned_to(state: int, n_states: int) -> Array:
    return np.where(np.arange(n_states) == state, 0, -np.inf)


class Inference:
    """The recursions for one set of parameters. It holds scratch space, so each thread needs its own."""

    def __init__(self, family: Family, emissions: Tree, startprob: Array, transmat: Array) -> None:
        self.family, self.emissions, self.n_states = family, emissions, len(startprob)
        self.matrices = np.empty((3, *transmat.shape))
        self.matrices[0], self.matrices[1], self.matrices[2] = transmat, startprob, 1 / self.n_states
        self.chain = Chain.of(self.matrices)
        self.width = self.chain.work.shape[1]
        self.segment_rows = max(2**18 // self.width, 256 * self.n_states)
        self._no_context = Context(np.zeros(self.n_states), np.zeros(self.n_states))

    def _widened(self, values: Array, rows: Block, in_gaps: float, in_padding: float) -> Array:
        """Results for the observed rows as results for all, in whole vectors."""
        if values.shape == (len(rows), self.width):
            return values
        result = np.full((len(rows), self.width), in_padding)
        if rows.observed is not None:
            result[:, : self.n_states] = in_gaps
        result[slice(None) if rows.observed is None else rows.observed, : self.n_states] = values
        return result

    def _densities(self, rows: Block) -> Array:
        densities = self.family.log_density(self.emissions, rows.without_gaps())
        return np.require(self._widened(densities, rows, 0.0, -np.inf), float, ["C", "W"])

    def _stretches(self, block: Block, start: int) -> Iterator[tuple[int, Block]]:
        """Ever longer runs of rows, and where each ends."""
        size = _FIRST_STRETCH
        while start < len(block):
            yield start + size, block[start : start + size]
            start, size = start + size, min(2 * size, self.segment_rows)

    def _multiplied(
        self, block: Block, start: int, best_only: bool, to_the_end: bool
    ) -> tuple[Array, Array, int | None]:
        """The transfer from `start` on, as levels and shapes, and the row by which it had rank one."""
        levels, shapes = np.zeros(self.n_states), np.where(np.eye(self.n_states, self.width), 0, -np.inf)
        forgotten_by = None
        for end, rows in self._stretches(block, start):
            if chains.extend_transfer(self.chain, breaks_of(rows), self._densities(rows), shapes, levels, best_only):
                shapes, forgotten_by = shapes[:1], forgotten_by or end
                if not to_the_end:
                    break
        return levels, shapes[:, : self.n_states], forgotten_by

    def transfer(self, block: Block, best_only: bool) -> Array:
        """Where the chain forgets, the first rows settle the transfer's levels, and the last its shape."""
        levels, shapes, forgotten_by = self._multiplied(block, 0, best_only, to_the_end=False)
        tail = forgotten_by or 0
        while forgotten_by is not None and forgotten_by < len(block):
            _, shapes, settled = self._multiplied(block, max(len(block) - tail, 0), best_only, to_the_end=True)
            if settled:
                break
            tail *= 4
        result: Array = _levelled(levels)[:, None] + shapes
        return result

    def _segments(self, block: Block) -> list[Block]:
        n = -(-len(block) // self.segment_rows)
        return [block] if n == 1 else [block[len(block) * i // n : len(block) * (i + 1) // n] for i in range(n)]

    def _backward_vectors(self, segments: Sequence[Block], last: Array, best_only: bool) -> list[Array]:
        """Those of the segments' last rows. Where the chain forgets, the next few rows settle each."""
        afters = [last]
        for rows in segments[:0:-1]:
            levels, shapes, forgotten_by = self._multiplied(rows, 0, best_only, to_the_end=False)
            afters.append(
                _levelled(levels) if forgotten_by else _product(levels[:, None] + shapes, afters[-1], best_only)
            )
        return afters[::-1]

    def _log_vectors(self, rows: Block, context: Context) -> Array:
        """Room for a vector a row, after the incoming one. The outgoing one goes where the kernels expect it."""
        vectors = np.empty((len(rows) + 1, self.width))
        vectors[0] = self.chain.work[0] = -np.inf
        vectors[0, : self.n_states], self.chain.work[0, : self.n_states] = context
        return vectors

    def _scaled(self, rows: Block, context: Context, smooth: bool, goes_on: bool) -> Smoothed | None:
        """None where underflow could change the result."""
        observed = rows.without_gaps()
        scored = self.family.score(self.emissions, np.zeros(self.n_states), observed, ["probabilities", "scores"])
        emissions = self._widened(scored["probabilities"], rows, 1.0, 0.0)
        alphas, masses, beta = self._log_vectors(rows, context), np.empty(len(rows)), self.chain.work[0]
        np.exp(alphas[0], out=alphas[0])
        np.exp(beta, out=beta)
        alphas[0] /= alphas[0].sum() or 1  # nothing is left after an impossible row
        if not chains.forward(self.chain, breaks_of(rows), emissions, alphas, masses):
            return None
        last = alphas[-1, : self.n_states] / masses[-1]
        if goes_on and not (last @ self.matrices[0]).min() > chains.SAFE:
            return None
        scores = np.log(masses)
        scores[slice(None) if rows.observed is None else rows.observed] += scored["scores"]
        counts = self.matrices
        if smooth:
            flows = aligned_zeros(self.chain.forward.logs.shape, float)
            if not (overlap := alphas[-1] @ beta / masses[-1]) > chains.SAFE:
                return None
            beta /= overlap
            chains.backward(self.chain, breaks_of(rows), rows.weights, emissions, alphas, masses, flows)
            counts = flows[:, :, : self.n_states] * self.matrices
        posteriors, onward = alphas[1:, : self.n_states], log_or_minus_infinity(last)
        return Smoothed(rows, posteriors, counts, _total(rows, scores), onward, scores)

    def _in_logs(self, rows: Block, context: Context, smooth: bool) -> Smoothed:
        densities, alphas, scores = (self._densities(rows), self._log_vectors(rows, context), np.empty(len(rows)))
        beta, counts = self.chain.work[0].copy(), aligned_zeros(self.chain.forward.logs.shape, float)
        chains.log_forward(self.chain, breaks_of(rows), densities, alphas, scores)
        onward = alphas[-1, : self.n_states].copy()
        if smooth:
            self.chain.work[0] = beta
            chains.log_backward(self.chain, breaks_of(rows), rows.weights, densities, alphas, counts)
        posteriors = alphas[1:, : self.n_states] if smooth else np.exp(alphas[1:, : self.n_states])
        return Smoothed(rows, posteriors, counts[:, :, : self.n_states], _total(rows, scores), onward, scores)

    def smoothed(self, block: Block, context: Context | None, smooth: bool = True) -> Iterator[Smoothed]:
        """Segment by segment. Without `smooth` there are no counts, and the posteriors are filtered, up to a factor."""
        segments, (before, last) = self._segments(block), context or self._no_context
        afters = self._backward_vectors(segments, last, False) if smooth else [last] * len(segments)
        for rows, after in zip(segments, afters, strict=False):
            ends = Context(before, after)
            result = self._scaled(rows, ends, smooth, rows is not segments[-1]) or self._in_logs(rows, ends, smooth)
            before = result.onward
            yield result

    def next_step(self, before: Array | None, row: Block) -> Array:
        """The filtered probabilities of one complete row, given those of the row before, if there is one."""
        predicted = self.matrices[1, 0] if before is None else before @ self.matrices[0]
        scored = self.family.score(self.emissions, log_or_minus_infinity(predicted), row, ["probabilities"])
        return scored["probabilities"]

    def best_path(self, block: Block, context: Context | None) -> tuple[Array, float]:
        segments, (before, last) = self._segments(block), context or self._no_context
        path, start, log_probability = np.empty(len(block), np.intp), 0, 0.0
        for rows, after in zip(segments, self._backward_vectors(segments, last, True), strict=False):
            densities = self._densities(rows)
            bests = self._log_vectors(rows, Context(before, after))
            log_probability += chains.viterbi(self.chain, breaks_of(rows), densities, bests, path[start:])
            start += len(rows)
            before = _pinned_to(path[start - 1], self.n_states)
        return path, log_probability
