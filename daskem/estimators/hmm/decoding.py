"""Paths, posteriors and scores of a fitted HMM, part by part."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import logsumexp

from daskem.blocks import Block
from daskem.data import Output
from daskem.data.rows import STEP, RowResult
from daskem.engine.passes.evaluation import find_contexts
from daskem.engine.passes.jobs import Listing
from daskem.engine.passes.screening import Place, Screen
from daskem.engine.passes.sequences import Sequences
from daskem.estimators.hmm.segments import Runs
from daskem.estimators.hmm.sequences import SequenceDataset
from daskem.estimators.results.labelling import map_screened, outputs_for
from daskem.models.hmm import HMM, HMMParameters
from daskem.models.inference import Context, Smoothed, breaks_of, connect
from daskem.records import Array


def _require_possible(log_probability: float) -> None:
    if not np.isfinite(log_probability):
        raise ValueError(
            "The sequence is impossible under this model: some values are so far out that every state's density "
            "is zero. Leave them out with daskem.open(..., mask=) or nodata=."
        )


@dataclass(frozen=True)
class _PartDecoder:
    """What a task needs."""

    model: HMM
    params: HMMParameters
    for_sums: Sequence[Context] | None = None
    for_path: Sequence[Context] | None = None

    def path(self, block: Block, place: Place) -> tuple[Array, float]:
        context = self.for_path[place.part] if self.for_path else None
        path, log_probability = self.model.inference(self.params).best_path(block, context)
        _require_possible(log_probability)
        return path if block.observed is None else np.where(block.observed, path, -1), log_probability

    def _smoothed(self, block: Block, place: Place, smooth: bool) -> Iterator[Smoothed]:
        context = self.for_sums[place.part] if self.for_sums else None
        if context is None and self.model.entry is not None:
            context = Context(self.model.entry, np.zeros(self.model.n_states))
        if context is not None and smooth:  # the fault may lie in a later part
            _require_possible(context.after.max())
        for segment in self.model.inference(self.params).smoothed(block, context, smooth):
            _require_possible(segment.log_likelihood)
            yield segment

    def totals(self, block: Block, place: Place) -> tuple[float, int, int]:
        return sum(each.log_likelihood for each in self._smoothed(block, place, False)), block.n_observed, place.n_read

    def filtered(self, block: Block, place: Place) -> dict[str, Array]:
        nothing = np.ones((0, self.model.n_states))
        shares = [each.posteriors for each in self._smoothed(block, place, False)] or [nothing]
        probabilities = shares[0] if len(shares) == 1 else np.concatenate(shares)
        return {"probability": probabilities / (probabilities @ np.ones(self.model.n_states))[:, None]}

    def filter_results(self, block: Block, place: Place) -> dict[str, Array]:
        probabilities = self.filtered(block, place)["probability"]
        labels = probabilities.argmax(axis=1)
        labels = labels if block.observed is None else np.where(block.observed, labels, -1)
        return {"label": labels, "confidence": probabilities.max(axis=1), "probability": probabilities}

    def last_rows(self, block: Block, place: Place) -> tuple[Array, Array, Block]:
        """The number, the filtered probabilities and the values of each row that may end a sequence."""
        ends = np.flatnonzero(np.roll(breaks_of(block), -1) | (np.arange(len(block)) == len(block) - 1))
        return place.row_numbers()[ends], self.filtered(block, place)["probability"][ends], block[ends]

    def pieces(self, block: Block, place: Place) -> tuple[Array, Array, Array, Array | None]:
        """The first row and the score of each piece of a sequence, with nothing known of the row before the block.

        Then the block's transfer, and if the first piece goes on from that row, its log-likelihood after each state.
        """
        inference, begins = self.model.inference(self.params), np.flatnonzero(breaks_of(block))
        scores = np.concatenate([np.zeros(0), *(each.scores for each in inference.smoothed(block, None, False))])
        head = block[: begins[0] if len(begins) else len(block)]
        begins = np.append(0, begins) if len(head) else begins
        levels = logsumexp(inference.transfer(head, False), axis=1) if len(head) else None
        totals = np.add.reduceat(scores, begins) if len(begins) else scores
        return place.row_numbers()[begins], totals, inference.transfer(block, False), levels

    def results(self, wanted: Sequence[str], by_viterbi: bool, block: Block, place: Place) -> dict[str, Array]:
        n_rows, start = len(block), 0
        labels = self.path(block, place)[0] if by_viterbi else np.empty(n_rows, np.intp)
        confidences = np.empty(n_rows)
        probabilities = np.empty((n_rows * ("probability" in wanted), self.model.n_states))
        for segment in () if by_viterbi and list(wanted) == ["label"] else self._smoothed(block, place, True):
            rows = slice(start, start := start + len(segment.rows))
            if len(probabilities):
                probabilities[rows] = segment.posteriors
            if list(wanted) != ["probability"]:
                labels[rows] = labels[rows] if by_viterbi else segment.posteriors.argmax(axis=1)
                confidences[rows] = np.take_along_axis(segment.posteriors, labels[rows, None], axis=1)[:, 0]
        if block.observed is not None:
            gaps = ~block.observed
            labels[gaps], confidences[gaps], probabilities[gaps[: len(probabilities)]] = -1, np.nan, np.nan
        return {"label": labels, "confidence": confidences, "probability": probabilities}

    def path_score(self, by_viterbi: bool, block: Block, place: Place) -> float:
        if by_viterbi:
            return self.path(block, place)[1]
        return float(np.nansum(self.results(["confidence"], False, block, place)["confidence"]))

    def runs(self, block: Block, place: Place) -> Runs:
        path, _ = self.path(block, place)
        begins = np.flatnonzero((np.diff(path, prepend=-2) != 0) | (block.breaks != 0))
        ends = np.append(begins[1:], len(path))[: len(begins)] - 1
        numbers = place.row_numbers()
        dates = block.side.get(STEP)
        return Runs(
            numbers[begins], numbers[ends] + 1, path[begins], None if dates is None else dates[np.c_[begins, ends]]
        )


class Decoder:
    """Over one block of rows. Small calls take this way, since planning would cost more than the work."""

    def __init__(self, model: HMM, params: HMMParameters, screen: Screen, read: Block | None = None) -> None:
        self.model, self.params, self.screen = model, params, screen
        self._block = None if read is None else screen(read, Place())

    def _prepared(self, sums: bool, path: bool) -> _PartDecoder:
        return _PartDecoder(self.model, self.params)

    def _each[Result](self, function: Callable[[Block, Place], Result]) -> list[Result]:
        assert self._block is not None
        return [function(*self._block)]

    def _mapped(
        self, function: Callable[[Block, Place], Mapping[str, Array]], outputs: Mapping[str, Output]
    ) -> dict[str, RowResult]:
        (results,) = self._each(function)
        return {name: np.asarray(results[name], output.dtype) for name, output in outputs.items()}

    @property
    def sequences(self) -> Sequences:
        assert self.screen.sequences is not None
        return self.screen.sequences

    def results(self, outputs: Mapping[str, Output], by_viterbi: bool) -> dict[str, RowResult]:
        decoder = self._prepared(sums=not by_viterbi or list(outputs) != ["label"], path=by_viterbi)
        return self._mapped(partial(decoder.results, tuple(outputs), by_viterbi), outputs)

    def filtered(self, outputs: Mapping[str, Output]) -> dict[str, RowResult]:
        decoder = self._prepared(sums=True, path=False)
        return self._mapped(decoder.filtered if list(outputs) == ["probability"] else decoder.filter_results, outputs)

    def totals(self) -> tuple[float, int, int]:
        """The log-likelihood, the rows that were used, and those that were read."""
        log_likelihood, n_rows, n_read = map(sum, zip(*self._each(self._prepared(True, False).totals), strict=True))
        return float(log_likelihood), int(n_rows), int(n_read)

    def decode(self, by_viterbi: bool) -> tuple[float, RowResult]:
        decoder = self._prepared(sums=not by_viterbi, path=by_viterbi)
        score = float(sum(self._each(partial(decoder.path_score, by_viterbi))))
        return score, self._mapped(partial(decoder.results, ("label",), by_viterbi), outputs_for(["label"], 0))["label"]

    def sequence_scores(self) -> Array:
        """From one read. A piece's score is then put right by what the pieces before it say of its first state."""
        begins, scores, transfers, heads = zip(*self._each(_PartDecoder(self.model, self.params).pieces), strict=True)
        for own, context, levels in zip(scores, connect(transfers, False), heads, strict=True):
            if levels is not None:
                own[0] += logsumexp(context.before + levels) - logsumexp(context.before)
                own[0] -= logsumexp(levels) - math.log(len(levels))
        totals = np.bincount(
            self.sequences.of_rows(np.concatenate(begins)), np.concatenate(scores), len(self.sequences.starts)
        )
        _require_possible(totals.sum())
        return totals

    def last_rows(self) -> tuple[Array, Block]:
        """The filtered probabilities and the values of each sequence's last row."""
        numbers, probabilities, rows = zip(*self._each(self._prepared(True, False).last_rows), strict=True)
        order = np.argsort(np.concatenate(numbers))
        owners = self.sequences.of_rows(np.concatenate(numbers)[order])
        lasts = order[np.diff(owners, append=-2) != 0]
        if len(lasts) < len(self.sequences.starts):
            raise ValueError("A sequence has no steps, so there is nothing to go on from.")
        return np.concatenate(probabilities)[lasts], Block.joined(list(rows))[lasts]

    def runs(self) -> list[Runs]:
        return self._each(self._prepared(False, True).runs)


class DatasetDecoder(Decoder):
    def __init__(self, model: HMM, params: HMMParameters, dataset: SequenceDataset) -> None:
        super().__init__(model, params, dataset.screen)
        # The parts that `Rows.map` will go by, so that the contexts are theirs.
        self.dataset, self.passes = dataset, dataset.some_parts(range(len(dataset.rows.parts)))

    def _prepared(self, sums: bool, path: bool) -> _PartDecoder:
        """One read gives the contexts of both kinds."""
        kinds = ({"for_sums": False} if sums else {}) | ({"for_path": True} if path else {})
        requests = [(replace(self.model, best_only=best_only), self.params) for best_only in kinds.values()]
        contexts = find_contexts(self.passes, requests, Listing.footprint)
        return _PartDecoder(self.model, self.params, **dict(zip(kinds, contexts or (), strict=False)))

    def _each[Result](self, function: Callable[[Block, Place], Result]) -> list[Result]:
        return self.passes.run(Listing(function))

    def _mapped(
        self, function: Callable[[Block, Place], Mapping[str, Array]], outputs: Mapping[str, Output]
    ) -> dict[str, RowResult]:
        return map_screened(self.dataset.rows, self.screen, function, outputs, self.dataset.places)
