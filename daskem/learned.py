"""What `prepared` took from the data, as data: it outlives the fit, and is saved with the parameters."""

import copy
import dataclasses
from functools import cached_property

import numpy as np

from daskem.protocols import Fittable
from daskem.records import Record, Tree


class Learned(Record):
    attributes: dict[str, Tree]
    """Those that differ from the definition's. A family within a model has a `Learned` of its own."""


def attributes_of(definition: Fittable) -> dict[str, Tree]:
    """Without what it has merely cached."""
    kind = type(definition)
    slots: list[str] = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    names = [name for name in vars(definition) if not isinstance(getattr(kind, name, None), cached_property)]
    return {name: getattr(definition, name) for name in (*names, *slots) if hasattr(definition, name)}


def learned_by(prepared: Tree, definition: Tree) -> Tree:
    """A `Learned`, or `prepared` itself if that is not just the definition with other attributes."""
    if not (isinstance(prepared, Fittable) and type(prepared) is type(definition)):
        return prepared
    before, after = attributes_of(definition), attributes_of(prepared)
    changed = [name for name in after if name not in before or not _is_same(before[name], after[name])]
    return Learned({name: learned_by(after[name], before.get(name)) for name in changed})


def knowing[Definition: Fittable](definition: Definition, learned: Tree) -> Definition:
    """The prepared model again."""
    if not isinstance(learned, Learned):
        return learned  # type: ignore[no-any-return]
    prepared = copy.copy(definition)
    for name in [name for name in vars(prepared) if isinstance(getattr(type(prepared), name, None), cached_property)]:
        del vars(prepared)[name]
    for name, value in learned.attributes.items():
        # A file must not be able to replace a method.
        if name.startswith("__") or (callable(getattr(type(prepared), name, None)) and not callable(value)):
            raise ValueError(f"it sets {name!r}, which no fit learns")
        object.__setattr__(prepared, name, knowing(getattr(definition, name, None), value))  # type: ignore[type-var]
    return prepared


def _is_same(before: Tree, after: Tree) -> bool:
    if before is after or type(before) is not type(after):
        return before is after
    if isinstance(before, np.ndarray):
        return np.array_equal(before, after)
    return isinstance(before, str | int | float | frozenset) and before == after
