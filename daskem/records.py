"""Plain immutable records, for parameters, statistics and the state of a fit."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Seed = int | np.random.Generator | np.random.RandomState | None
type Tree = Any
"""An array or a number, or a record, tuple or dict of trees."""


@dataclass_transform(frozen_default=True, eq_default=False)
class Record:
    """Subclasses are frozen dataclasses that daskem can add up, save and load."""

    _fields: ClassVar[tuple[str, ...]] = ()
    classes: ClassVar[dict[str, type[Record]]] = {}
    """By the name that files use. Loading makes records of these classes and imports nothing."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False)(cls)
        cls._fields = tuple(field.name for field in dataclasses.fields(cls))  # type: ignore[arg-type]
        Record.classes[cls.stored_name()] = cls

    @classmethod
    def stored_name(cls) -> str:
        # Ours go without their module, so that moving a class leaves files readable.
        return cls.__name__ if cls.__module__.startswith("daskem.") else f"{cls.__module__}.{cls.__qualname__}"

    def as_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._fields}

    def replace(self, **changes: Any) -> Self:
        return type(self)(**self.as_dict() | changes)


def map_children(function: Callable[..., Tree], tree: Tree, *others: Tree) -> Tree:
    """Apply a function one level down in trees of one shape."""
    if isinstance(tree, Record):
        return type(tree)(*[function(*[getattr(t, name) for t in (tree, *others)]) for name in tree._fields])
    if isinstance(tree, dict):
        return {key: function(*[t[key] for t in (tree, *others)]) for key in tree}
    children = map(function, tree, *others, strict=True)
    return type(tree)(*children) if hasattr(tree, "_fields") else type(tree)(children)


BRANCHES = (Record, dict, tuple, list)


def leaves(tree: Tree) -> Iterator[Any]:
    """The arrays and numbers of a tree."""
    if isinstance(tree, Record):
        tree = tree.as_dict()
    if isinstance(tree, BRANCHES):
        for child in tree.values() if isinstance(tree, dict) else tree:  # type: ignore[union-attr]
            yield from leaves(child)
    elif tree is not None and not isinstance(tree, str):
        yield tree
