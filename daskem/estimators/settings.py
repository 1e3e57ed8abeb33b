"""Estimator parameters, each declared once with its default and the values that it takes."""

import dataclasses
import math
import os
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from daskem.records import Array, Seed
from daskem.remote.paths import RemotePath


class Allowed(NamedTuple):
    accepts: Callable[[Any], bool]
    wording: str

    def __or__(self, other: Allowed) -> Allowed:
        return Allowed(lambda value: self.accepts(value) or other.accepts(value), f"{self.wording} or {other.wording}")


def integer(least: int) -> Allowed:
    return Allowed(lambda value: isinstance(value, Integral) and int(value) >= least, f"an integer of at least {least}")


def number(least: float, most: float = math.inf) -> Allowed:
    wording = f"a number of at least {least:g}" if most == math.inf else f"a number from {least:g} to {most:g}"
    return Allowed(lambda value: isinstance(value, Real) and least <= float(value) <= most, wording)


def one_of(*options: str) -> Allowed:
    return Allowed(lambda value: isinstance(value, str) and value in options, " or ".join(map(repr, options)))


def instance(wording: str, *classes: type) -> Allowed:
    return Allowed(lambda value: isinstance(value, classes), wording)


NONE = instance("None", type(None))
POSITIVE = Allowed(lambda value: isinstance(value, Real) and 0 < float(value) < math.inf, "a positive number")
BOOLEAN = instance("True or False", bool, np.bool_)
PATH = instance("a path", str, os.PathLike, RemotePath)
FUNCTION = Allowed(callable, "a function")
SEED = integer(0) | instance("a NumPy generator", np.random.RandomState, np.random.Generator) | NONE


def setting(default: object, allowed: Allowed, *, kw_only: bool = True) -> Any:
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"allowed": allowed})


def check_settings(estimator: Any) -> None:
    for field in dataclasses.fields(estimator):
        allowed, value = field.metadata.get("allowed"), getattr(estimator, field.name)
        if allowed and not allowed.accepts(value):
            raise ValueError(f"The {field.name!r} parameter must be {allowed.wording}, not {value!r}.")


def checked_array(value: object, name: str, shape: tuple[int, ...]) -> Array:
    """A float64 copy of an array that the user gave."""
    try:
        array = np.array(value, dtype=np.float64)
    except TypeError, ValueError:
        raise ValueError(f"{name} must be an array of numbers with the shape {shape}.") from None
    if array.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, not {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return array


def checked_probabilities(value: object, name: str, shape: tuple[int, ...]) -> Array:
    """The same for distributions along the last axis."""
    array = checked_array(value, name, shape)
    if array.min() < 0 or abs(array.sum(axis=-1) - 1).max() > 1e-5:
        raise ValueError(f"{name} must not be negative, and must sum to 1 along its last axis.")
    return array


def generator(random_state: Seed) -> np.random.Generator:
    """As in scikit-learn, None stands for NumPy's global state."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(check_random_state(random_state).randint(2**32, size=2, dtype=np.uint64))
    return np.random.default_rng(random_state)
