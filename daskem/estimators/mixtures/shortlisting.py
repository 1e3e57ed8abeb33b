"""The setting by which a fit scores only a few components for each row."""

from dataclasses import dataclass, fields, replace
from typing import Literal

from daskem.engine.fitting import Problem
from daskem.engine.passes.dataset import Dataset
from daskem.estimators.mixtures.base import MixtureEstimator
from daskem.estimators.settings import NONE, integer, one_of, setting
from daskem.models.mixture import Mixture
from daskem.models.shortlists import ShortlistMixture
from daskem.protocols import CROWD


@dataclass(eq=False, repr=False, kw_only=True)
class ShortlistingMixture(MixtureEstimator):
    """Mixtures that can be fitted with shortlists.

    Parameters
    ----------
    n_candidates : int, "auto" or None, default "auto"
        How many components a row scores while fitting, or None for all. With `algorithm="auto"` and over 256
        components, "auto" takes as few as lose under 0.1% of the mixture's gain. Predictions and scores are exact.
    """

    n_candidates: int | Literal["auto"] | None = setting("auto", integer(2) | one_of("auto") | NONE)

    def _problem(self, dataset: Dataset) -> Problem:
        problem, n_candidates = super()._problem(dataset), None if self.n_candidates == "auto" else self.n_candidates
        is_asked = n_candidates is not None and n_candidates < self.n_components
        may_pay = self.algorithm == "auto" and self.n_components >= CROWD and self._shortlists_may_pay()
        if not (is_asked or (self.n_candidates == "auto" and may_pay)):
            return problem
        settings = {each.name: getattr(problem.model, each.name) for each in fields(Mixture)}
        return replace(problem, model=ShortlistMixture(**settings, n_candidates=n_candidates))

    def _shortlists_may_pay(self) -> bool:
        return True
