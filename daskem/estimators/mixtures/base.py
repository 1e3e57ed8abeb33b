"""What all mixture estimators share."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from daskem.blocks import Block
from daskem.data import Output, Rows
from daskem.data.rows import Data, RowResult
from daskem.engine.fitting import Fit
from daskem.engine.loop import no_rows_message
from daskem.engine.passes.evidence import Evidence, amount, together
from daskem.engine.passes.jobs import Listing
from daskem.engine.passes.screening import Place, Screen
from daskem.estimators.independent import IndependentRowsEstimator
from daskem.estimators.results.drawing import draw_rows
from daskem.estimators.results.labelling import Labelling, map_screened, outputs_for
from daskem.estimators.settings import checked_array, checked_probabilities, integer, one_of, setting
from daskem.estimators.warning import flagged
from daskem.families.family import Family
from daskem.kernels.draws import outcomes, running_shares
from daskem.models.mixture import Mixture
from daskem.models.parameters import MixtureParameters
from daskem.models.starts.seeding import METHODS
from daskem.models.tails import Draws, tail_probabilities
from daskem.protocols import Missing
from daskem.records import Array, Seed, Tree

_SCORED_AS = {"label": "labels", "confidence": "confidences", "log_density": "scores", "probability": "probabilities"}


@dataclass(eq=False, repr=False, kw_only=True)
class MixtureEstimator(IndependentRowsEstimator[Mixture], Labelling):
    """The parameters, attributes and methods of every mixture.

    Parameters
    ----------
    n_components : int, default 1
    init_params : {"auto", "kmeans", "k-means++", "random", "random_from_data"}, default "auto"
        How starts are made, on a sample of all rows. "auto" uses kinds that ignore the columns' units.
    missing : {"marginalize", "drop", "raise"}, default "marginalize"
        What becomes of rows in which some cells are NaN. Rows without any value are always left out.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
    collapsed_ : ndarray of shape (n_components,)
        True for components that have shrunk onto single values.
    statistics_ : Statistics
        Of the data that was fitted.
    """

    n_components: int = setting(1, integer(1), kw_only=False)
    init_params: str = setting("auto", one_of(*METHODS))
    missing: Missing = setting("marginalize", one_of("marginalize", "drop", "raise"))

    _classified: ClassVar = ("label", "confidence", "log_density")  # type: ignore[misc]

    @abstractmethod
    def _family(self, n_features: int) -> Family: ...

    @abstractmethod
    def _publish_components(self, components: Tree, family: Any) -> None: ...

    @abstractmethod
    def _components(self) -> Tree:
        """From the attributes."""

    def _model(self, n_features: int) -> Mixture:
        return Mixture(self._family(n_features), self.n_components, self.init_params)

    def _n_components(self) -> int:
        return len(self.weights_)

    def _publish(self, fit: Fit) -> None:
        self.weights_: Array = fit.params.weights
        self.collapsed_ = np.array(fit.model.collapsed(fit.params))
        self._publish_components(fit.params.components, fit.model.family)

    def _parameters(self) -> MixtureParameters:
        return MixtureParameters.of(np.asarray(self.weights_, float), self._components())

    def _check_state(self) -> None:
        weights = checked_array(self.weights_, "weights_", (self.n_components,))
        checked_probabilities(np.append(weights, getattr(self, "noise_weight_", 0)), "weights_", (len(weights) + 1,))

    def _degeneracies(self, fit: Fit) -> Iterator[str]:
        if self.collapsed_.any():
            yield (
                f"Components {flagged(self.collapsed_)} have collapsed onto single rows or values, "
                "so the likelihood overstates the fit. Use fewer components, or mask such rows."
            )
        if (is_empty := self.weights_ * fit.n_samples < 1e-3).any() and self._expects_every_component:
            yield f"Components {flagged(is_empty)} are empty. Use fewer components, or another start."

    _expects_every_component: ClassVar = True

    def _table(self) -> dict[str, Array]:
        return {"component": np.arange(len(self.weights_)), "weight": self.weights_}

    def _results(self, rows: Rows, outputs: Mapping[str, Output]) -> dict[str, RowResult]:  # type: ignore[override]
        model, params = self._fitted_model(), self._parameters()
        function = partial(score_part, model, params, tuple(name for name in outputs if name in _SCORED_AS))
        if "tail_probability" in outputs:
            function = partial(_with_tails, function, Draws(model, params))
        return map_screened(rows, Screen(self.missing, rows.feature_names), function, outputs)

    def _result(self, X: Data, name: str) -> RowResult:
        return self._results(self._open(X), outputs_for([name], self._n_components()))[name]

    def predict(self, X: Data) -> RowResult:
        """Each row's likeliest component, or -1 for a masked row. Lazy for stored data."""
        return self._result(X, "label")

    def predict_proba(self, X: Data) -> RowResult:
        """Each row's probability of each component, along a new last axis."""
        return self._result(X, "probability")

    def score_samples(self, X: Data) -> RowResult:
        """Each row's log-density, or NaN for a masked row."""
        return self._result(X, "log_density")

    def tail_probability(self, X: Data) -> RowResult:
        """How likely the model is to make a row of no higher density, in the cells that this one has.

        Unlike `score_samples`, it compares rows with different cells missing. It comes from 65,536 draws, which are
        scored anew for each pattern of missing cells, and below 0.004 it is extrapolated.
        """
        return self._result(X, "tail_probability")

    def fit_predict(self, X: Data, y: object = None, sample_weight: Data = None, labels: Data = None) -> RowResult:
        """`fit`, and then `predict`."""
        return self.fit(X, sample_weight=sample_weight, labels=labels).predict(X)

    def _total_score(self, X: Data, sample_weight: Data = None) -> tuple[float, float]:
        rows = self._open(X, sample_weight)
        model = self._fitted_model()
        with self._dataset(rows) as dataset:
            totals = dataset.reads.run(
                Listing(partial(_sum_scores, model, self._parameters()), model.footprint(rows.n_features))
            )
        log_likelihood, weight, n_read = np.sum([sums for sums, _ in totals], axis=0).tolist()
        if weight == 0:
            raise ValueError(no_rows_message(int(n_read)))
        worth = amount(together(*((evidence, sums[1]) for sums, evidence in totals)), weight)
        return log_likelihood * (worth / weight), worth

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> tuple[Array, Array]:
        """Independent rows from the model, and the component of each.

        Each call goes on with the model's own random numbers, unless it is given a `random_state`.
        """
        rng = self._sampler(n_samples, random_state)
        shares, sizes = running_shares(self._parameters().weights[None]), np.array([self._n_components()])

        def labels_of(rows: slice, rng: np.random.Generator) -> Array:
            return outcomes(shares, sizes, np.zeros(rows.stop - rows.start, np.intp), rng)[:, 0]

        shape = n_samples, self._n_features()
        return draw_rows(self._fitted_model().family, self._components(), shape, labels_of, rng)


def score_part(
    model: Mixture, params: MixtureParameters, wanted: Sequence[str], block: Block, place: Place
) -> dict[str, Array]:
    scored = model.score(params, block, [_SCORED_AS[name] for name in wanted])
    return {name: scored[_SCORED_AS[name]] for name in wanted}


def _with_tails(
    others: Callable[[Block, Place], dict[str, Array]], draws: Draws, block: Block, place: Place
) -> dict[str, Array]:
    return others(block, place) | {"tail_probability": tail_probabilities(draws, block)}


def _sum_scores(
    model: Mixture, params: MixtureParameters, block: Block, place: Place
) -> tuple[tuple[float, float, int], Evidence | None]:
    scores, weights = model.score_rows(params, block), block.stored_weights
    total = float(scores.sum() if weights is None else weights @ scores)
    return (total, block.total(weights), place.n_read), place.evidence
