"""Checking an HMM's attributes costs more than a small call, so it is done again only once any has changed."""

from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from daskem.models.hmm import HMM, HMMParameters
from daskem.models.inference import Inference
from daskem.records import Array

_NOT_DECISIVE = frozenset({"history_", "_fitted_values", "_draws"})
_SMALL = 2**14
"""Rows that would not gain from threads."""


class Ready(NamedTuple):
    model: HMM
    params: HMMParameters
    inference: Inference
    n_features: int | None
    """None where arrays need more than screening."""

    def takes(self, X: Array) -> bool:
        return X.shape[1:] == (self.n_features,) and 0 < len(X) <= _SMALL and X.dtype.kind in "biuf"


_KEPT: WeakKeyDictionary[object, tuple[object, Ready]] = WeakKeyDictionary()


def kept_ready(estimator: object, check: Callable[[], Ready]) -> Ready:
    key = [(name, fingerprint(value)) for name, value in vars(estimator).items() if name not in _NOT_DECISIVE]
    if (kept := _KEPT.get(estimator)) is None or kept[0] != key:
        kept = _KEPT[estimator] = key, check()
    return kept[1]


def fingerprint(value: object) -> object:
    """Equal as long as the value is unchanged, also in place."""
    if type(value) is np.ndarray:
        return value.shape, value.tobytes()
    if isinstance(value, list) or hasattr(value, "__array__"):
        return fingerprint(np.asarray(value)), tuple(getattr(value, "columns", ()))
    return {key: fingerprint(each) for key, each in value.items()} if isinstance(value, dict) else value
