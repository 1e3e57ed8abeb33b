"""What all HMM estimators share."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from daskem.blocks import Block
from daskem.data import Output, Rows
from daskem.data.rows import Data, RowResult
from daskem.engine.fitting import Fit, Problem, given_start
from daskem.engine.loop import no_rows_message
from daskem.engine.passes.dataset import Dataset
from daskem.engine.passes.screening import Screen
from daskem.engine.passes.sequences import Sequences
from daskem.estimators.base import Estimator, information
from daskem.estimators.hmm.decoding import DatasetDecoder, Decoder
from daskem.estimators.hmm.priors import checked_prior
from daskem.estimators.hmm.readiness import Ready, fingerprint, kept_ready
from daskem.estimators.hmm.segments import table_of
from daskem.estimators.hmm.sequences import open_sequences, sequence_dataset
from daskem.estimators.results.drawing import draw_rows
from daskem.estimators.results.labelling import Labelling, outputs_for
from daskem.estimators.settings import NONE, Allowed, check_settings, checked_probabilities, integer, one_of, setting
from daskem.estimators.warning import flagged, warn
from daskem.families.discrete import floor_for
from daskem.families.family import Family
from daskem.families.gaussian.family import Gaussian
from daskem.families.gaussian.staircase import stepped
from daskem.kernels.draws import running_shares, walk
from daskem.models.hmm import HMM, HMMParameters
from daskem.models.parameters import log_or_minus_infinity
from daskem.protocols import Missing
from daskem.records import Array, Record, Seed, Tree

_LETTERS = Allowed(lambda value: isinstance(value, str) and set(value) <= set("stmclew"), "letters of 'stmclew'") | NONE
_CHAIN_ATTRIBUTES = {"s": "startprob_", "t": "transmat_"}
_DECODERS = "viterbi", "map"
_ONE_SEQUENCE = Sequences(np.zeros(1, np.intp))


@dataclass(eq=False, repr=False, kw_only=True)
class HMMEstimator(Estimator[HMM], Labelling):
    """The parameters, attributes and methods of every HMM, after hmmlearn.

    Data is one sequence, or a list of them, unless `lengths`, or `sequence` or `steps` in `daskem.open`, cut it.

    Parameters
    ----------
    n_components : int, default 1
        The number of states.
    n_iter : int, default 1000
        The most iterations on all rows.
    algorithm : {"auto", "em", "viterbi", "map"}, default "auto"
        The last two are hmmlearn's names for how `predict` decodes, and fit as "auto" does.
    params : str, optional
        What the fit updates: "s" for `startprob_`, "t" for `transmat_`, and the emissions' letters. All by default.
    init_params : str, optional
        What the fit makes a start for, in the same letters. The rest starts from attributes that you set.
    startprob_prior, transmat_prior : float or array, default 1
        Dirichlet concentrations, of at least 1.
    missing : {"marginalize", "drop", "raise"}, default "marginalize"
        What becomes of rows in which some cells are NaN. Rows that are left out keep their place in time.
    implementation : {"scaling", "log"}
        Accepted for hmmlearn's sake. Either way the recursions scale, and use logs where underflow could matter.

    Attributes
    ----------
    startprob_ : ndarray of shape (n_components,)
    transmat_ : ndarray of shape (n_components, n_components)
    collapsed_ : ndarray of shape (n_components,)
        True for states that have shrunk onto single values.
    """

    n_components: int = setting(1, integer(1), kw_only=False)
    n_iter: int = setting(1000, integer(0))
    algorithm: Any = setting("auto", one_of("auto", "em", *_DECODERS))
    params: str | None = setting(None, _LETTERS)
    init_params: str | None = setting(None, _LETTERS)
    startprob_prior: ArrayLike = 1.0
    transmat_prior: ArrayLike = 1.0
    missing: Missing = setting("marginalize", one_of("marginalize", "drop", "raise"))
    implementation: str = setting("scaling", one_of("log", "scaling"))

    _classified: ClassVar = ("label", "confidence")  # type: ignore[misc]
    _emission_attributes: ClassVar[dict[str, str]]
    """By their letters."""

    @abstractmethod
    def _family(self, n_features: int) -> Family: ...

    @abstractmethod
    def _emissions(self) -> Tree:
        """From the attributes, checked."""

    @abstractmethod
    def _publish_emissions(self, emissions: Tree, family: Any) -> None: ...

    @abstractmethod
    def _emission_width(self) -> int:
        """The number of features, by the attributes."""

    def _given_emissions(self, letters: set[str], n_features: int) -> Tree:
        """The emissions that every start has, from the attributes of these letters, or None."""
        if not letters:
            return None
        if (width := self._emission_width()) != n_features:
            raise ValueError(f"X has {n_features} features, but the attributes that were set have {width}.")
        return self._emissions()

    @property
    def _n_lags(self) -> int:
        return 0

    def _updates(self, letter: str) -> bool:
        return self.params is None or letter in self.params

    def _chain(self, letter: str) -> Array:
        name, n_axes = _CHAIN_ATTRIBUTES[letter], 1 if letter == "s" else 2
        return checked_probabilities(getattr(self, name), name, (self.n_components,) * n_axes)

    def _parameters(self) -> HMMParameters:
        return HMMParameters(self._chain("s"), self._chain("t"), self._emissions())

    def _parameter_names(self) -> Iterable[str]:
        return (_CHAIN_ATTRIBUTES | self._emission_attributes).values()

    def _check_state(self) -> None:
        self._parameters()

    def _n_features(self) -> int:
        self._require_fit()
        return self._emission_width()

    def _n_components(self) -> int:
        return self.n_components

    def _model(self, n_features: int) -> HMM:
        letters = {"startprob": "s", "transmat": "t", "emissions": "".join(self._emission_attributes)}
        frozen = frozenset(name for name in letters if not any(map(self._updates, letters[name])))
        priors = self._prior_counts("startprob_prior", 1), self._prior_counts("transmat_prior", 2)
        return HMM(self._family(n_features), self.n_components, frozen, {}, *priors, floor_for(self.algorithm))

    def _prior_counts(self, name: str, n_axes: int) -> Array | float:
        counts: Array = checked_prior(getattr(self, name), name, (self.n_components,) * n_axes, 1) - 1
        return counts

    def _kept(self) -> dict[str, Array]:
        """The attributes that the start takes as they are, by their letters."""
        return {
            letter: _copied(getattr(self, name))
            for letter, name in (_CHAIN_ATTRIBUTES | self._emission_attributes).items()
            if self.init_params is not None and letter not in self.init_params and hasattr(self, name)
        }

    def _attributes_to_start_from(self) -> Tree | None:
        return self._kept() or None

    def _problem(self, dataset: Dataset) -> Problem:
        n_features, kept = dataset.rows.n_features, self._kept().keys()
        given = {name: self._chain(name[0]) for name in ("startprob", "transmat") if name[0] in kept}
        if (emissions := self._given_emissions(kept & self._emission_attributes.keys(), n_features)) is not None:
            given["emissions"] = emissions
        is_complete = len(kept) == 2 + len(self._emission_attributes)
        start = None
        if is_complete:
            params = self._parameters()
            start = partial(
                given_start, params.replace(emissions=emissions(params.emissions)) if callable(emissions) else params
            )
        problem = self._posed(n_features, start, self.n_iter)
        model = replace(self._model(n_features), given=given, keeps_numbers=bool(kept - {"s", "t"}))
        if self.algorithm != "em" and isinstance(model.family, Gaussian):
            model = replace(model, family=stepped(model.family))
        return replace(problem, model=model, algorithm="em" if self.algorithm == "em" else "auto")

    def _values(self) -> dict[str, Tree]:
        return {name: fingerprint(getattr(self, name)) for name in self._parameter_names() if hasattr(self, name)}

    def _warn_of_discarded(self) -> None:
        fitted, names = getattr(self, "_fitted_values", {}), _CHAIN_ATTRIBUTES | self._emission_attributes
        by_hand = [name for name, value in self._values().items() if value != fitted.get(name)]
        for letter in (letter for letter in names if names[letter] in by_hand and letter not in self._kept()):
            name = names[letter].replace("covariances_", "covars_")
            warn(
                f"The fit discards the {name} that was set. To start from it, give init_params without {letter!r}.",
                UserWarning,
            )

    def _restore(self, state: dict[str, Tree]) -> Self:
        self._fitted_values = super()._restore(state)._values()
        return self

    def _publish(self, fit: Fit) -> None:
        self.startprob_, self.transmat_ = fit.params.startprob, fit.params.transmat
        self.collapsed_ = np.array(fit.model.collapsed(fit.params))
        self.total_weight_ = fit.total_weight
        self._publish_emissions(fit.params.emissions, fit.model.family)
        self._fitted_values = self._values()

    def _degeneracies(self, fit: Fit) -> Iterator[str]:
        if self.collapsed_.any():
            yield f"States {flagged(self.collapsed_)} have collapsed onto single rows or values."

    def _table(self) -> dict[str, Array]:
        return {"state": np.arange(self.n_components), "start": self.startprob_, "stay": np.diagonal(self.transmat_)}

    @property
    def monitor_(self) -> SimpleNamespace:
        """hmmlearn's `converged`, `iter`, `n_iter`, `tol` and `history`, the last as totals."""
        self._require_fit()
        history = (self.history_[:-1] * self.total_weight_).tolist()
        return SimpleNamespace(
            converged=self.converged_, iter=self.n_iter_, n_iter=self.n_iter, tol=self.tol, history=history
        )

    def _training_data(
        self, X: Data, sample_weight: Data = None, lengths: ArrayLike | None = None
    ) -> AbstractContextManager[Dataset]:
        check_settings(self)
        rows, lengths = open_sequences(X, lengths, takes_text=self._takes_text)
        rows = self._preprocessed(rows)
        return sequence_dataset(rows, self._screen(rows), lengths, sample_weight, self._n_lags)

    def fit(self, X: Data, lengths: ArrayLike | None = None, sample_weight: Data = None) -> Self:
        """Fit the model by Baum-Welch. `sample_weight` has one weight for each sequence."""
        with self._training_data(X, sample_weight, lengths) as dataset:
            self._warn_of_discarded()
            self._fit_on(dataset)
        return self

    def _open_for_results(
        self, X: Data, lengths: ArrayLike | None = None, filter: bool = False
    ) -> tuple[Rows, dict[str, Any]]:
        rows, lengths = open_sequences(X, lengths, like=self)
        return self._open(rows), {"lengths": lengths, "filter": filter}

    def _checked(self) -> Ready:
        self._require_fit()
        model, params = self._fitted_model(), self._parameters()
        nodata = getattr(getattr(self, "reading_", None), "nodata", None)
        is_plain = nodata is None and not self._n_lags and not hasattr(self, "preprocess_")
        return Ready(model, params, model.inference(params), self._n_features() if is_plain else None)

    def _ready(self) -> Ready:
        return kept_ready(self, self._checked)

    @contextmanager
    def _decoder(
        self, X: Data, lengths: ArrayLike | None, entry: Array | None = None, history: Block | None = None
    ) -> Iterator[Decoder]:
        if type(X) is np.ndarray and lengths is None and entry is None and (ready := self._ready()).takes(X):
            screen = Screen(ready.model.missing, self._names, _ONE_SEQUENCE)
            with screen.naming_columns():
                yield Decoder(ready.model, ready.params, screen, Block(X))
            return
        rows, options = self._open_for_results(X, lengths)
        model, params = self._fitted_model(), self._aligned(rows.feature_names)._parameters()
        with sequence_dataset(rows, self._screen(rows), options["lengths"], None, self._n_lags) as dataset:
            if entry is not None:
                dataset.go_on(history)
            yield DatasetDecoder(replace(model, entry=entry), params, dataset)

    def _results(  # type: ignore[override]
        self, rows: Rows, outputs: Mapping[str, Output], lengths: ArrayLike | None = None, filter: bool = False
    ) -> dict[str, RowResult]:
        with self._decoder(rows, lengths) as decoder:
            return decoder.filtered(outputs) if filter else decoder.results(outputs, self.algorithm != "map")

    def _total_score(self, X: Data, lengths: ArrayLike | None) -> tuple[float, float]:
        with self._decoder(X, lengths) as decoder:
            log_likelihood, n_rows, n_read = decoder.totals()
        if n_rows == 0:
            raise ValueError(no_rows_message(n_read))
        return log_likelihood, n_rows

    def score(self, X: Data, lengths: ArrayLike | None = None) -> float:
        """The total log-likelihood."""
        return self._total_score(X, lengths)[0]

    def score_sequences(self, X: Data, lengths: ArrayLike | None = None) -> RowResult:
        """Each sequence's log-likelihood, in their order. For a cube it has the other axes, with their coordinates."""
        with self._decoder(X, lengths) as decoder:
            return _by_sequence(decoder, decoder.sequence_scores())

    def aic(self, X: Data, lengths: ArrayLike | None = None) -> float:
        """Akaike's information criterion. Lower is better."""
        return information("aic", *self._total_score(X, lengths), self._n_parameters())

    def bic(self, X: Data, lengths: ArrayLike | None = None) -> float:
        """The Bayesian information criterion. Lower is better."""
        return information("bic", *self._total_score(X, lengths), self._n_parameters())

    def predict(self, X: Data, lengths: ArrayLike | None = None) -> RowResult:
        """The likeliest path of states, with -1 in gaps. For stored data it costs one read now, and is lazy."""
        with self._decoder(X, lengths) as decoder:
            return decoder.results(outputs_for(["label"], self.n_components), self.algorithm != "map")["label"]

    def predict_proba(self, X: Data, lengths: ArrayLike | None = None) -> RowResult:
        """Each row's probability of each state, given its whole sequence."""
        with self._decoder(X, lengths) as decoder:
            return decoder.results(outputs_for(["probability"], self.n_components), False)["probability"]

    def filter(
        self,
        X: Data,
        lengths: ArrayLike | None = None,
        *,
        start: ArrayLike | None = None,
        history: ArrayLike | None = None,
    ) -> RowResult:
        """Each step's probability of each state, given the steps up to it alone. Lazy for stored data.

        A gap gets the probabilities that the steps before it predict.

        Parameters
        ----------
        X : data
        lengths : array of int, optional
        start : array of shape (n_components,), optional
            The last row of an earlier result, from which X goes on as one sequence.
        history : array of shape (n_lags or more, n_features), optional
            With `start`, an autoregressive model also needs the last steps before X.
        """
        before = None if start is None else _checked_start(start, self.n_components)
        if type(X) is np.ndarray and X.shape[:1] == (1,) and lengths is None and (ready := self._ready()).takes(X):  # noqa: SIM102
            if math.isfinite(X.sum()) and (shares := ready.inference.next_step(before, Block(X))).sum() > 0:
                return shares
        if before is not None and self._n_lags and np.shape(history)[:1] < (self._n_lags,):  # type: ignore[arg-type]
            raise ValueError(f"With start=, also give the last {self._n_lags} step(s) before X as history=.")
        earlier = None if history is None else self._open(history).whole()
        entry = None if before is None else log_or_minus_infinity(before)
        with self._decoder(X, lengths, entry, earlier) as decoder:
            return decoder.filtered(outputs_for(["probability"], self.n_components))["probability"]

    def forecast(self, X: Data, n_steps: int, lengths: ArrayLike | None = None) -> dict[str, RowResult]:
        """What follows the data: the states' "probabilities", and the "means" and "variances" of what they emit.

        Each has the shape (n_steps, n_components) or (n_steps, n_features). Several sequences add axes in front, as in
        `score_sequences`. A family without `moments` has only the probabilities.
        """
        if not integer(1).accepts(n_steps):
            raise ValueError(f"n_steps must be an integer of at least 1, not {n_steps!r}.")
        with self._decoder(X, lengths) as decoder:
            filtered, last = decoder.last_rows()
        ahead = itertools.accumulate(itertools.repeat(decoder.params.transmat, n_steps), np.matmul, initial=filtered)
        results = {"probabilities": np.stack(list(ahead)[1:], axis=1)}
        if (moments := self._forecast_moments(decoder, results["probabilities"], filtered, last)) is not None:
            results["means"], results["variances"] = moments
        return {
            name: each[0]
            if len(each) == 1
            else _by_sequence(decoder, each, "ahead", "component" if name[0] == "p" else "feature")
            for name, each in results.items()
        }

    def _forecast_moments(
        self, decoder: Decoder, ahead: Array, filtered: Array, last: Block
    ) -> tuple[Array, Array] | None:
        if (moments := decoder.model.family.moments(decoder.params.emissions)) is None:
            return None
        offsets = moments[0] - (origin := moments[0].mean(axis=0))
        return ahead @ offsets + origin, ahead @ (moments[1] + offsets**2) - (ahead @ offsets) ** 2

    def score_samples(self, X: Data, lengths: ArrayLike | None = None) -> tuple[float, RowResult]:
        """What `score` and `predict_proba` give."""
        return self.score(X, lengths), self.predict_proba(X, lengths)

    def decode(
        self, X: Data, lengths: ArrayLike | None = None, algorithm: str | None = None
    ) -> tuple[float, RowResult]:
        """A path's log-probability, and the path.

        With `algorithm="map"` each row gets its likeliest state, and as in hmmlearn the number is the sum
        of those states' probabilities.
        """
        if algorithm not in (None, *_DECODERS):
            raise ValueError(f"algorithm must be 'viterbi' or 'map', not {algorithm!r}.")
        with self._decoder(X, lengths) as decoder:
            return decoder.decode(by_viterbi=(algorithm or self.algorithm) != "map")

    def segments(self, X: Data, lengths: ArrayLike | None = None) -> Array:
        """The runs of one state along the likeliest path, without gaps.

        Returns
        -------
        A structured array with the fields sequence, start, end and state. Positions count from the start of
        their sequence, and `end` is the first one after the run. `pandas.DataFrame` takes it as it is. Where
        the data has them, `sequence` holds ids, `first` and `last` dates, and further fields a cube's coordinates.
        """
        with self._decoder(X, lengths) as decoder:
            return table_of(decoder.runs(), decoder.sequences, getattr(decoder, "dataset", None))

    def sample(
        self, n_samples: int = 1, random_state: Seed = None, currstate: int | None = None
    ) -> tuple[Array, Array]:
        """A sequence from the model, and its states. `currstate` is the first of them."""
        rng, params = self._sampler(n_samples, random_state), self._parameters()
        if currstate is not None and currstate not in range(self.n_components):
            raise ValueError(f"currstate must be a state from 0 to {self.n_components - 1}, not {currstate!r}.")
        first = (
            rng.choice(self.n_components, p=params.startprob / params.startprob.sum())
            if currstate is None
            else currstate
        )
        states = np.full(n_samples, first, np.intp)
        walk(running_shares(params.transmat), rng.random(n_samples), states)
        return self._emitted(params.emissions, states, rng), states

    def _emitted(self, emissions: Tree, states: Array, rng: np.random.Generator) -> Array:
        shape = len(states), self._emission_width()
        return draw_rows(self._fitted_model().family, emissions, shape, lambda rows, _: states[rows], rng)[0]

    def get_stationary_distribution(self) -> Array:
        """The share of time that the chain spends in each state in the long run."""
        system = np.vstack([self._chain("t").T - np.eye(self.n_components), np.ones(self.n_components)])
        result: Array = np.linalg.lstsq(system, np.eye(self.n_components + 1)[-1])[0].clip(0)
        return result


def _copied(value: Tree) -> Tree:
    return value if isinstance(value, Record | dict) else np.asarray(value)


def _checked_start(start: ArrayLike, n_states: int) -> Array:
    shares = np.asarray(start, float).reshape(-1)
    if not (len(shares) == n_states and shares.min() >= 0 and abs(shares.sum() - 1) < 1e-5):
        raise ValueError(f"start must be the last row of an earlier result: {n_states} probabilities that sum to 1.")
    return shares


def _by_sequence(decoder: Decoder, values: Array, *new_dims: str) -> RowResult:
    """A cube's sequences get their axes back."""
    rows = decoder.dataset.rows if isinstance(decoder, DatasetDecoder) else None
    return rows.by_sequence(values, new_dims) if rows and rows.result_axes else values
