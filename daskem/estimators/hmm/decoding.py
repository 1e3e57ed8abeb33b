"""Paths, posteriors and scores of a fitted HMM, part by part."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from daskem.blocks import Block
from daskem.data import Output, Rows
from daskem.data.rows import RowResult
from daskem.engine.passes.dataset import Dataset
from daskem.engine.passes.evaluation import find_contexts
from daskem.engine.passes.jobs import Listing
from daskem.engine.passes.screening import Place, Screen
from daskem.estimators.hmm.sequences import sequence_dataset
from daskem.estimators.row_results import map_screened, outputs_for
from daskem.models.hmm import HMM, HMMParameters
from daskem.models.inference import Context, Smoothed
from daskem.records import Array

SEGMENT = np.dtype([(name, np.int64) for name in ("sequence", "start", "end", "state")])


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
        if context is not None:  # the fault may lie in a later part
            _require_possible(context.after.max())
        for segment in self.model.inference(self.params).smoothed(block, context, smooth):
            _require_possible(segment.log_likelihood)
            yield segment

    def totals(self, block: Block, place: Place) -> tuple[float, int, int]:
        return sum(each.log_likelihood for each in self._smoothed(block, place, False)), block.n_observed, place.n_read

    def results(self, wanted: Sequence[str], by_viterbi: bool, block: Block, place: Place) -> dict[str, Array]:
        n_rows, start = len(block), 0
        labels = self.path(block, place)[0] if by_viterbi else np.empty(n_rows, np.intp)
        confidences, probabilities = (
            np.empty(n_rows),
            np.empty((n_rows * ("probability" in wanted), self.model.n_states)),
        )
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
        return (
            self.path(block, place)[1]
            if by_viterbi
            else np.nansum(self.results(["confidence"], False, block, place)["confidence"])
        )

    def run_starts(self, block: Block, place: Place) -> tuple[Array, Array, int]:
        """Where runs begin among all rows, their states, and the part's length."""
        path, _ = self.path(block, place)
        begins = np.flatnonzero((np.diff(path, prepend=-2) != 0) | (block.breaks != 0))
        return place.row_numbers()[begins], path[begins], len(path)


class Decoder:
    def __init__(self, model: HMM, params: HMMParameters, dataset: Dataset) -> None:
        self.model, self.params, self.dataset = model, params, dataset
        # The parts that `Rows.map` will go by, so that the contexts are theirs.
        self.passes = dataset.some_parts(range(len(dataset.rows.parts)))

    def _prepared(self, sums: bool, path: bool) -> _PartDecoder:
        """One read gives the contexts of both kinds."""
        kinds = {
            name: best_only
            for name, best_only in (("for_sums", False), ("for_path", True))
            if (path if best_only else sums)
        }
        requests = [(replace(self.model, best_only=best_only), self.params) for best_only in kinds.values()]
        contexts = find_contexts(self.passes, requests, Listing.footprint)
        return _PartDecoder(self.model, self.params, **dict(zip(kinds, contexts or (), strict=False)))

    def _mapped(self, decoder: _PartDecoder, outputs: Mapping[str, Output], by_viterbi: bool) -> dict[str, RowResult]:
        function = partial(decoder.results, tuple(outputs), by_viterbi)
        return map_screened(self.dataset.rows, self.dataset.screen, function, outputs, self.dataset.places)

    def results(self, outputs: Mapping[str, Output], by_viterbi: bool) -> dict[str, RowResult]:
        decoder = self._prepared(sums=not by_viterbi or list(outputs) != ["label"], path=by_viterbi)
        return self._mapped(decoder, outputs, by_viterbi)

    def totals(self) -> tuple[float, int, int]:
        """The log-likelihood, the rows that were used, and those that were read."""
        log_likelihood, n_rows, n_read = np.sum(self.passes.run(Listing(self._prepared(True, False).totals)), axis=0)
        return float(log_likelihood), int(n_rows), int(n_read)

    def decode(self, by_viterbi: bool) -> tuple[float, RowResult]:
        decoder = self._prepared(sums=not by_viterbi, path=by_viterbi)
        score = float(sum(self.passes.run(Listing(partial(decoder.path_score, by_viterbi)))))
        return score, self._mapped(decoder, outputs_for(["label"], self.model.n_states), by_viterbi)["label"]

    def segments(self) -> Array:
        begins, states, lengths = zip(*self.passes.run(Listing(self._prepared(False, True).run_starts)), strict=True)
        begin, state, firsts = (np.concatenate(begins), np.concatenate(states), self.dataset.screen.sequence_starts)
        assert firsts is not None
        is_new = (np.diff(state, prepend=-2) != 0) | np.isin(begin, firsts)  # and not just a new part
        begin, state = begin[is_new], state[is_new]
        sequence = np.searchsorted(firsts, begin, "right") - 1
        table = np.empty(len(begin), SEGMENT)
        table["sequence"], table["state"] = sequence, state
        table["start"], table["end"] = (begin - firsts[sequence], np.append(begin[1:], sum(lengths)) - firsts[sequence])
        result: Array = table[state >= 0]
        return result


@contextmanager
def decoder(
    model: HMM, params: HMMParameters, rows: Rows, screen: Screen, lengths: ArrayLike | None
) -> Iterator[Decoder]:
    with sequence_dataset(rows, screen, lengths) as dataset:
        yield Decoder(model, params, dataset)
