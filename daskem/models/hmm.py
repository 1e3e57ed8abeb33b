"""A hidden Markov model over any family: each row's state depends on that of the row before."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, Self

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.special import xlogy

from daskem.blocks import CONTINUES, STARTS, Block, Survey
from daskem.families.discrete import proportions
from daskem.families.family import Family
from daskem.models.inference import Context, Inference, Smoothed, breaks_of, connect
from daskem.models.mixture import Mixture
from daskem.models.parameters import MixtureParameters, log_or_minus_infinity
from daskem.models.starts.seeding import partitions, without_holes
from daskem.models.starts.successions import best_numbers, by_neighbours, count_pairs
from daskem.protocols import Footprint, InvalidParameters, Missing, Refine, SequenceModel
from daskem.records import Array, Record, Tree
from daskem.statistics import add

_BY_NEIGHBOURS = 0
_WINDOWS = (1, _BY_NEIGHBOURS, 9, 1, _BY_NEIGHBOURS, 3, 1, 33)
"""Starts also group rows by their running means and by their neighbours, where single rows do not tell states apart."""
_STICKINESS = 0.45
_DOUBT = 0.05
"""The share of a start's transitions that goes anywhere, so that nothing is ruled out."""


class HMMParameters(Record):
    startprob: Array
    transmat: Array
    emissions: Tree


class HMMStatistics(Record):
    starts: Array
    transitions: Array
    counts: Array
    """Of the observed rows in each state."""
    emissions: Tree


@dataclass(frozen=True)
class HMM(SequenceModel[HMMParameters, HMMStatistics]):
    family: Family
    n_states: int
    frozen: frozenset[str] = frozenset()
    """Fields of the parameters that the M-step leaves alone."""
    given: dict[str, Any] = field(default_factory=dict)
    """Fields of the parameters that every start has, or functions that amend a start's."""
    prior_starts: Array | float = 0.0
    prior_transitions: Array | float = 0.0
    """Dirichlet priors: their concentrations less one."""
    floor: float = 0.0
    """How far a start's or a transition's probability may sink."""
    best_only: bool = False
    """Whether contexts are for the likeliest path, and not for sums over all."""
    keeps_numbers: bool = False
    """Whether given emissions say which state is which."""
    entry: Array | None = None
    """For rows that go on from earlier ones, the logs of the last one's filtered probabilities."""
    given_missing: Missing | None = None
    """In place of the family's."""

    @property
    def missing(self) -> Missing:
        return self.given_missing or self.family.missing

    @property
    def monotone(self) -> bool:
        return self.family.monotone

    def footprint(self, n_features: int) -> Footprint:
        emitting, pairs = self.family.footprint(self.n_states, n_features), self.n_states**2
        sample_rows = 2 * max(emitting.sample_rows, 8 * pairs)
        return Footprint(emitting.operations + 6 * pairs + 1000, emitting.n_sums + pairs, self.n_states, sample_rows)

    def prepared(self, survey: Callable[[], Survey]) -> Self:
        return replace(self, family=self.family.prepared(survey, self.n_states))

    def inference(self, params: HMMParameters) -> Inference:
        return Inference(self.family, params.emissions, params.startprob, params.transmat)

    def summarize(self, params: HMMParameters, block: Block) -> Array:
        return self.inference(params).transfer(block, self.best_only)

    def connect(self, params: HMMParameters, summaries: Sequence[Array]) -> list[Context]:
        return connect(summaries, self.best_only, self.entry)

    def e_step(
        self, params: HMMParameters, block: Block, context: Context | None = None
    ) -> tuple[HMMStatistics, float]:
        def sums(segment: Smoothed) -> tuple[HMMStatistics, float]:
            rows, shares = segment.rows.without_gaps(), _observed(segment.rows, segment.posteriors)
            if rows.stored_weights is not None:
                shares = shares * rows.stored_weights[:, None]
            emissions = self.family.statistics(params.emissions, rows, shares)
            starts, transitions = segment.counts[STARTS].sum(axis=0), segment.counts[CONTINUES]
            return HMMStatistics(starts, transitions, np.ones(len(shares)) @ shares, emissions), segment.log_likelihood

        result: tuple[HMMStatistics, float] = reduce(add, map(sums, self.inference(params).smoothed(block, context)))
        return result

    def m_step(self, params: HMMParameters, statistics: HMMStatistics) -> HMMParameters:
        if not statistics.counts.min() >= 0:
            raise InvalidParameters("A state has a negative count")
        updated = HMMParameters(
            _distributions(statistics.starts + self.prior_starts, params.startprob, self.floor),
            _distributions(statistics.transitions + self.prior_transitions, params.transmat, self.floor),
            self.family.maximize(params.emissions, statistics.emissions, statistics.counts),
        )
        return updated.replace(**{name: getattr(params, name) for name in self.frozen})

    def log_prior(self, params: HMMParameters) -> float:
        pairs = (self.prior_starts, params.startprob), (self.prior_transitions, params.transmat)
        on_chain = sum(
            xlogy(counts * (values > 0), values).sum() for counts, values in pairs if np.count_nonzero(counts)
        )
        return float(on_chain + self.family.log_prior(params.emissions))

    def natural_parameters(self, params: HMMParameters, like: HMMStatistics) -> HMMStatistics | None:
        natural = self.family.natural_parameters(params.emissions, like.emissions)
        starts, transitions = (np.maximum(log_or_minus_infinity(p), -700) for p in (params.startprob, params.transmat))
        return natural and HMMStatistics(starts, transitions, *natural)

    def n_parameters(self, params: HMMParameters) -> int:
        sizes = {
            "startprob": self.n_states - 1,
            "transmat": self.n_states * (self.n_states - 1),
            "emissions": self.family.n_parameters(params.emissions),
        }
        return sum(size for name, size in sizes.items() if name not in self.frozen)

    def concluded(self, params: HMMParameters, statistics: HMMStatistics) -> tuple[Self, HMMStatistics]:
        family, emissions = self.family.concluded(params.emissions, statistics.emissions)
        return replace(self, family=family, given={}, keeps_numbers=False), statistics.replace(emissions=emissions)

    def collapsed(self, params: HMMParameters) -> Array:
        return self.family.collapsed(params.emissions, self.n_states)

    def sizes(self, statistics: HMMStatistics) -> Array:
        return statistics.counts

    def optimism(self, params: HMMParameters, statistics: HMMStatistics) -> float:
        return float(self.family.optimism(params.emissions, statistics.counts).sum())

    def _start(self, mixture: MixtureParameters, labels: Array, sample: Block, stickiness: float) -> HMMParameters:
        """Transitions follow the labels. Wrong labels hide how long states last, which `stickiness` makes up for."""
        n, pairs = self.n_states, count_pairs(labels, self.n_states) + 1 / self.n_states
        runs_one_way = "transmat" in self.given and not np.tril(self.given["transmat"], -1).any()
        if self.given.keys() & {"startprob", "transmat"} and not (self.keeps_numbers or runs_one_way):
            firsts = np.bincount(labels[_observed(sample, breaks_of(sample) == STARTS)], minlength=n)
            order = np.argsort(best_numbers(pairs, firsts, self.given.get("startprob"), self.given.get("transmat")))
            single, rows = Mixture(self.family, n), sample.without_gaps()
            shares = single.score(mixture, rows, ["probabilities"])["probabilities"]
            mixture, pairs = single.from_responsibilities(rows, shares[:, order]), pairs[order][:, order]
        transmat = (
            (1 - stickiness - _DOUBT) * pairs / pairs.sum(axis=1, keepdims=True) + stickiness * np.eye(n) + _DOUBT / n
        )
        params = HMMParameters(np.full(n, 1 / n), transmat, mixture.components)
        amended = {name: each(getattr(params, name)) if callable(each) else each for name, each in self.given.items()}
        return params.replace(**amended)

    def _labellings(self, sample: Block, rng: np.random.Generator) -> Iterator[Array]:
        rows = sample.without_gaps()
        if len(rows) < self.n_states:
            raise ValueError(f"Found only {len(rows)} sample(s) for n_components={self.n_states}. Use fewer states.")
        points, ages, by_window = without_holes(self.family.coordinates(rows)), _ages(sample), {}
        for window in itertools.cycle(_WINDOWS):
            if window == _BY_NEIGHBOURS and self.n_states > 1:
                labels = by_neighbours(points, self.n_states, rng)
            else:
                if window not in by_window:
                    smoothed = uniform_filter1d(points, max(window, 1), axis=0)
                    by_window[window] = partitions(smoothed, rows.weights, self.n_states, "auto", rng)
                labels = next(by_window[window])
            # States are numbered as they tend to occur, which is what a left-to-right chain needs.
            yield np.argsort(np.argsort(np.bincount(labels, ages) / np.bincount(labels)))[labels]

    def initialize(self, sample: Block, rng: np.random.Generator) -> HMMParameters:
        labels = next(self._labellings(sample, rng))
        mixture = Mixture(self.family, self.n_states).from_labels(sample.without_gaps(), labels)
        return self._start(mixture, labels, sample, _STICKINESS)

    def _from_mixture(self, params: MixtureParameters, sample: Block) -> HMMParameters:
        labels = Mixture(self.family, self.n_states).score(params, sample.without_gaps(), ["labels"])["labels"]
        is_lasting = (labels[1:] == labels[:-1]).mean() >= params.weights @ params.weights
        return self._start(params, labels, sample, _STICKINESS * is_lasting)

    def starts(self, sample: Block, rng: np.random.Generator, refine: Refine) -> Iterator[HMMParameters]:
        mixture, rows = Mixture(self.family, self.n_states), sample.without_gaps()

        def start(window: int, labels: Array) -> HMMParameters:
            params = mixture.from_labels(rows, labels)
            if window == 1:
                return self._from_mixture(refine(params, 8, mixture), sample)
            return self._start(params, labels, sample, 0.0 if window == _BY_NEIGHBOURS else _STICKINESS)

        return map(start, itertools.cycle(_WINDOWS), self._labellings(sample, rng))

    def moves(
        self, params: HMMParameters, sample: Block, rng: np.random.Generator, refine: Refine
    ) -> Iterator[HMMParameters]:
        mixture, rows = Mixture(self.family, self.n_states), sample.without_gaps()
        counts = self.e_step(params, sample)[0].counts
        for moved in mixture.moves(
            MixtureParameters.of(counts / counts.sum(), params.emissions), rows, rng, partial(refine, model=mixture)
        ):
            yield self._from_mixture(moved, sample)


def _observed(rows: Block, values: Array) -> Array:
    return values if rows.observed is None else values[rows.observed]


def _ages(sample: Block) -> Array:
    """For each observed row, how many lie between it and the last start."""
    numbers = np.arange(len(sample))
    return _observed(sample, numbers - np.maximum.accumulate(numbers * (breaks_of(sample) == STARTS)))


def _distributions(counts: Array, previous: Array, floor: float) -> Array:
    """Zeros stay zero, and a state that is never left keeps its row."""
    counts = counts * (previous > 0)
    shares = proportions(counts, np.maximum(counts, 0).sum(axis=-1, keepdims=True), previous, floor)
    result: Array = shares / shares.sum(axis=-1, keepdims=True)
    return result
