"""What every kind of table offers: described columns, and a plan for reading some of them."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from daskem.data.rows import Graph, Label, Part
from daskem.records import Tree

SAVED_INDEX = "Unnamed: 0"
"""What pandas calls its own index after a round trip through CSV."""


class TextOptions(NamedTuple):
    """What is None is detected."""

    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_lines: int | Sequence[int] | None = None


@dataclass(frozen=True)
class Column:
    dtype: np.dtype | None
    """None unless it holds real numbers or booleans."""
    content: str = "numbers"
    """What it holds, in words for a message."""
    is_index: bool = False
    """Whether the table declares it as its row labels, so that it is a feature only by name."""
    counts_rows: bool = False
    """Whether it looks like row numbers, though nothing declares it so."""
    holds_labels: bool = False
    """Whether it is text or categories."""
    order: tuple[Label, ...] = ()
    """That which the table declares for its categories."""
    holds_lists: bool = False
    """Whether each row has several numbers."""


@dataclass(frozen=True)
class Choice:
    """The columns to read together."""

    features: tuple[str, ...]
    dtype: np.dtype
    extras: tuple[str, ...]
    nodata: float | None = None
    """It is compared in each column's own type, before that is widened."""
    categories: Mapping[str, tuple[Label, ...]] = field(default_factory=dict)
    """These features are read as positions among their labels. Any other label gets the position after the last."""
    verbatim: tuple[str, ...] = ()
    """Extras such as ids, which a text file's reader must not take for numbers."""
    widths: Mapping[str, int] = field(default_factory=dict)
    """Of the features that are lists."""

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.features + self.extras))


@dataclass(frozen=True)
class Plan:
    parts: Sequence[Part]
    """Their blocks have NaN for nulls, and the extra columns as side columns under the table's own names."""
    graph: Graph = field(default_factory=dict)
    files: Sequence[str] = ()
    """That of each part."""


class Table(ABC):
    columns: Mapping[str, Column]
    """Columns that have no names go by their positions, "0", "1" and so on."""
    named: bool
    n_rows: int | None = None
    paths: tuple[str, ...] = ()
    in_memory = False
    is_text = False
    held: Tree = None
    """What to open in place of a stream that it has used up."""
    frame: Tree = None
    """The dataframe that it stands for, if any, whose index goes with written results."""

    def list_length(self, name: str) -> int:
        """Of a column's first list."""
        raise NotImplementedError

    @abstractmethod
    def plan(self, choice: Choice) -> Plan:
        """Parts of about `PART_BYTES`, in order."""


def unique_names(names: Sequence[str], where: str) -> Sequence[str]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{where} has more than one column named {repeated}. Give each a name of its own.")
    return names


def check_present(wanted: Sequence[str], columns: Mapping[str, Column], where: str) -> None:
    if missing := [name for name in wanted if name not in columns]:
        raise ValueError(f"{where} lacks the columns {missing}. It has {list(columns)}.")
