"""Rows as models see them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from daskem.records import Array, Record, Tree

CONTINUES, STARTS, RESUMES = 0, 1, 2
"""What `Block.breaks` holds. A row resumes a sequence where a sample has left out the rows before it."""
MOST_CATEGORIES, _SURELY_CATEGORIES = 2**20, 100
KNOWN_LABELS = "daskem labels"
"""The side column of the components that rows are known to come from."""
LACKS_LAGS = "daskem lacks lags"
"""The side column of the steps that follow too soon on a start or a gap to be predicted from those before."""


class Block(Record):
    """Some rows of the data. `values` and `weights` are all that most models need."""

    stored: Array
    """(rows, features) in the data's own dtype."""
    stored_weights: Array | None = None
    has_missing: bool = False
    """Whether any cell may be NaN."""
    observed: Array | None = None
    """False for rows that are left out. A model meets them only in sequences, as gaps. None where there are none."""
    breaks: Array | None = None
    """In sequences, how each row follows the one before."""
    side: dict[str, Array] = field(default_factory=dict)
    """(rows,) arrays that travel beside the features, by the names that `daskem.open` was given."""

    @cached_property
    def values(self) -> Array:
        """(rows, features) in float64, read-only."""
        return _read_only(np.asarray(self.stored, np.float64))

    @cached_property
    def weights(self) -> Array:
        """(rows,): how many times each row counts."""
        return _read_only(np.ones(len(self)) if self.stored_weights is None else self.stored_weights)

    @cached_property
    def n_observed(self) -> int:
        return len(self) if self.observed is None else int(self.observed.sum())

    def total(self, by_row: Array | None) -> float:
        """The sum over the observed rows, where None stands for ones."""
        if by_row is None:
            return float(self.n_observed)
        return float(by_row.sum(where=True if self.observed is None else self.observed))

    @property
    def n_features(self) -> int:
        return int(self.stored.shape[1])

    def __len__(self) -> int:
        return len(self.stored)

    def __getitem__(self, rows: slice | Array) -> Self:
        if not isinstance(rows, slice) and rows.dtype == bool:
            rows = np.flatnonzero(rows)

        def pick(value: Tree) -> Tree:
            if not isinstance(value, np.ndarray):
                return {name: pick(each) for name, each in value.items()} if isinstance(value, dict) else value
            # `take` is several times faster than indexing, but would first copy an array in F order.
            return value[rows] if isinstance(rows, slice) or not value.flags.c_contiguous else value.take(rows, 0)

        return type(self)(*map(pick, self.as_dict().values()))

    def of_features(self, features: Array) -> Block:
        values = self.stored[:, features]
        return self.replace(stored=values, has_missing=self.has_missing and bool(np.isnan(values).any()))

    def without_gaps(self) -> Block:
        """The observed rows, as independent ones."""
        rows = self if self.observed is None else self[self.observed]
        return Block(rows.stored, rows.stored_weights, self.has_missing, side=rows.side)

    @staticmethod
    def joined(blocks: list[Block]) -> Block:
        if len(blocks) == 1:
            return blocks[0]
        weighted = any(block.stored_weights is not None for block in blocks)
        observed = [np.ones(len(b), bool) if b.observed is None else b.observed for b in blocks]
        return Block(
            np.concatenate([block.stored for block in blocks]),
            np.concatenate([block.weights for block in blocks]) if weighted else None,
            any(block.has_missing for block in blocks),
            np.concatenate(observed) if any(block.observed is not None for block in blocks) else None,
            None if blocks[0].breaks is None else np.concatenate([block.breaks for block in blocks]),
            {name: np.concatenate([block.side[name] for block in blocks]) for name in blocks[0].side},
        )


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


@dataclass(frozen=True)
class Survey:
    """What is known of the data before it is fitted."""

    sample: Block
    """Weighted so that it stands for all rows."""
    low: Array
    high: Array
    """The range of each feature over all rows. NaN for a feature that is never observed."""
    n_rows: int
    feature_names: tuple[str, ...] | None = None
    e_step: Callable[..., Tree] | None = None
    """Gives a model's statistics of all rows at some parameters, for a pass. None where there are no passes."""
    n_holes: Array | None = None
    """The missing cells of each feature."""
    codes: tuple[Array | None, ...] | None = None
    """The whole numbers that occur in each feature that has no others, for a model whose footprint `lists_codes`."""
    labels: Mapping[int, tuple[Tree, ...]] = field(default_factory=dict)
    """For the features that stand for text or categories, by position, what each code stands for."""

    def of_features(self, features: Array) -> Survey:
        names = tuple(self.feature_names[j] if self.feature_names else str(j) for j in features)
        codes = self.codes and tuple(self.codes[j] for j in features)
        labels = {place: self.labels[j] for place, j in enumerate(features.tolist()) if j in self.labels}
        sample = self.sample.of_features(features)
        return Survey(sample, self.low[features], self.high[features], self.n_rows, names, codes=codes, labels=labels)


def refuse_ids(column: str, n_values: int, n_rows: int) -> None:
    if n_values > min(MOST_CATEGORIES, max(n_rows // 2, _SURELY_CATEGORIES)):
        raise ValueError(
            f"The data in {column} has {n_values:,} different values in {n_rows:,} rows, as ids would, which are too "
            "many categories. Leave it out with daskem.open(..., variables=) (--variables)."
        )


def known_labels(block: Block) -> Array | None:
    """Whole numbers, with -1 for unknown."""
    if (given := block.side.get(KNOWN_LABELS)) is None:
        return None
    try:
        numbers = np.nan_to_num(np.asarray(given, float), nan=-1, posinf=-2, neginf=-2)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"labels must be numbers of components ({error}). For named classes use MixtureClassifier."
        ) from None
    if (is_bad := (numbers < -1) | (numbers > 2**31) | (numbers != np.floor(numbers))).any():
        raise ValueError(f"labels must be numbers of components, with -1 or null for unknown, not {given[is_bad][0]}.")
    result: Array = numbers.astype(np.intp)
    return result


def name_columns(columns: int | np.integer | Sequence[int] | Array, feature_names: tuple[str, ...] | None) -> str:
    """For messages: "column 3", or "columns 'depth', 'salt'"."""
    names = [repr(feature_names[j]) if feature_names else str(j) for j in np.atleast_1d(columns)]
    rest = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return f"column{'s' * (len(names) > 1)} {', '.join(names[:8])}{rest}"
