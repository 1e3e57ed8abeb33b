"""Standard errors and intervals for a mixture's parameters."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from daskem import data
from daskem.blocks import KNOWN_LABELS
from daskem.data.opening import with_columns
from daskem.data.rows import Data
from daskem.engine.replicates import replicate
from daskem.estimators import display
from daskem.estimators.mixtures.base import MixtureEstimator
from daskem.estimators.settings import generator, integer
from daskem.estimators.warning import warn
from daskem.families.gaussian.covariance import STRUCTURES
from daskem.records import BRANCHES, Array, Seed, Tree, leaves, map_children

_ESTIMATES = (
    "weights_", "noise_weight_", "means_", "covariances_", "loadings_", "noise_variance_", "degrees_of_freedom_",
    "probabilities_", "rates_", "shares_", "components_",
)  # fmt: skip


@dataclass(frozen=True, repr=False)
class Bootstrap:
    """What `bootstrap` found. Its dicts go by the names of the model's attributes, and have their shapes.

    Attributes
    ----------
    estimates_ : dict
        The model's own values.
    replicates_ : dict
        Those of the refits, along a new first axis.
    n_passes_ : int
        Full reads of the data.
    """

    estimates_: dict[str, Tree]
    replicates_: dict[str, Tree]
    n_passes_: int
    _titles: dict[str, list[str]]

    @property
    def standard_errors_(self) -> dict[str, Tree]:
        """The deviation of each parameter among the replicates."""
        return dict(_each_array(partial(np.std, axis=0, ddof=1), self.replicates_))

    def interval(self, level: float = 0.95) -> dict[str, tuple[Tree, Tree]]:
        """The lower and the upper ends of the percentile intervals, for each attribute."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
        ends = [partial(np.quantile, q=q, axis=0, method="weibull") for q in ((1 - level) / 2, (1 + level) / 2)]
        return {
            name: (_each_array(ends[0], each), _each_array(ends[1], each)) for name, each in self.replicates_.items()
        }

    def _shown(self) -> tuple[str, dict[str, Array]]:
        intervals, errors = self.interval(), self.standard_errors_
        by_name = [(self.estimates_[name], errors[name], *intervals[name]) for name in self._titles]
        columns = (np.concatenate(list(leaves(column)), axis=None) for column in zip(*by_name, strict=True))
        table = {"parameter": np.concatenate(list(self._titles.values()))}
        table |= dict(zip(("estimate", "standard error", "2.5%", "97.5%"), columns, strict=True))
        return f"Bootstrap: {len(self.replicates_['weights_'])} replicates in {display.passes(self.n_passes_)}", table

    def __repr__(self) -> str:
        return display.as_text(*self._shown(), max_rows=400)

    def _repr_html_(self) -> str:
        return display.as_html(*self._shown(), max_rows=400)


def bootstrap(
    model: MixtureEstimator,
    X: Data,
    n_replicates: int = 200,
    random_state: Seed = None,
    *,
    sample_weight: Data = None,
    labels: Data = None,
) -> Bootstrap:
    """Refit a mixture under Poisson weights, with all replicates sharing each read.

    Each refit starts from the model, so that the components keep their numbers.

    Parameters
    ----------
    model : fitted mixture
    X : data
        That which it was fitted to, with the same `sample_weight` and `labels`.
    n_replicates : int, default 200
    random_state : int, Generator or RandomState, optional
    """
    if not isinstance(model, MixtureEstimator):
        raise ValueError(f"bootstrap needs one of daskem's mixtures, not a {type(model).__name__}.")
    if not integer(2).accepts(n_replicates):
        raise ValueError(f"n_replicates must be an integer of at least 2, not {n_replicates!r}.")
    model._require_fit()
    rows = model._open(with_columns(data.open(X, like=model), (KNOWN_LABELS, labels)), sample_weight)
    with model._dataset(rows) as dataset:
        seed = int(generator(random_state).integers(2**63))
        fits = replicate(model._fitted_model(), model._parameters(), dataset, n_replicates, seed)
    if n_unfinished := sum(not fit.converged for fit in fits):
        warn(f"{n_unfinished} of the {n_replicates} replicates did not converge.", ConvergenceWarning)
    twin, refits = copy.copy(model), []
    for fit in fits:
        twin._publish(fit)
        refits.append(_estimates_of(twin))
    estimates, replicates = _estimates_of(model), _each_array(lambda *each: np.stack(each), *refits)
    return Bootstrap(estimates, replicates, fits[0].n_passes, {name: _titles(model, name) for name in estimates})


def _estimates_of(model: MixtureEstimator) -> dict[str, Tree]:
    unused = () if getattr(model, "noise", False) else ("noise_weight_",)
    return {name: getattr(model, name) for name in _ESTIMATES if hasattr(model, name) and name not in unused}


def _each_array(function: Callable[..., Tree], tree: Tree, *others: Tree) -> Tree:
    if isinstance(tree, BRANCHES):
        return map_children(partial(_each_array, function), tree, *others)
    return None if tree is None else function(tree, *others)


def _titles(model: Tree, name: str) -> list[str]:
    """Such as "means[0, depth]", for each number of an attribute."""
    kind = {"probabilities_": "categorical", "rates_": "poisson", "shares_": "bernoulli"}.get(name, "gaussian")
    features = getattr(model, "columns_", {}).get(kind) or model._names or range(model._n_features())
    value, title = getattr(model, name), name[:-1]
    if name == "probabilities_":
        named = zip(features, model.categories_, strict=True)
        return [
            f"{title}[{k}, {column} = {label}]" for column, own in named for k in range(len(value[0])) for label in own
        ]
    if name == "components_":
        return [f"{title}[{number}]" for number in range(sum(map(np.size, leaves(value))))]
    is_shared = name == "covariances_" and STRUCTURES[model.covariance_type].name == "tied"
    by_feature = range(0 if is_shared else 1, 2 if name == "loadings_" else 3)
    places = (
        [features[i] if axis in by_feature else i for axis, i in enumerate(at)] for at in np.ndindex(np.shape(value))
    )
    return [f"{title}[{', '.join(map(str, place))}]" if place else title for place in places]
