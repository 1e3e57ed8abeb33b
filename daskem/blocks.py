"""Rows as models see them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from daskem.records import Array, Record

CONTINUES, STARTS, RESUMES = 0, 1, 2
"""What `Block.breaks` holds. A row resumes a sequence where a sample has left out the rows before it."""


class Block(Record):
    """Some rows of the data. `values` and `weights` are all that most models need."""

    stored: Array
    """(rows, features) in the data's own dtype."""
    stored_weights: Array | None = None
    has_missing: bool = False
    """Whether any cell may be NaN."""
    observed: Array | None = None
    """In sequences, false for the gaps that keep their place in time. None where there are no gaps."""
    breaks: Array | None = None
    """In sequences, how each row follows the one before."""

    @cached_property
    def values(self) -> Array:
        """(rows, features) in float64, read-only."""
        return _read_only(np.asarray(self.stored, np.float64))

    @cached_property
    def weights(self) -> Array:
        """(rows,): how many times each row counts."""
        return _read_only(np.ones(len(self)) if self.stored_weights is None else self.stored_weights)

    @property
    def n_features(self) -> int:
        return int(self.stored.shape[1])

    def __len__(self) -> int:
        return len(self.stored)

    def __getitem__(self, rows: slice | Array) -> Self:
        if not isinstance(rows, slice) and rows.dtype == bool:
            rows = np.flatnonzero(rows)

        def pick(field: Any) -> Any:
            if not isinstance(field, np.ndarray):
                return field
            # `take` is several times faster than indexing, but would first copy an array in F order.
            return field[rows] if isinstance(rows, slice) or not field.flags.c_contiguous else field.take(rows, 0)

        return type(self)(*map(pick, self.as_dict().values()))

    def without_gaps(self) -> "Block":
        """The observed rows, as independent ones."""
        rows = self if self.observed is None else self[self.observed]
        return Block(rows.stored, rows.stored_weights, self.has_missing)

    @staticmethod
    def joined(blocks: "list[Block]") -> "Block":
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
    e_step: Callable[[Any, Any], Any] | None = None
    """Gives a model's statistics of all rows at some parameters, for a pass. None where there are no passes."""


def name_columns(columns: Any, feature_names: tuple[str, ...] | None) -> str:
    """For messages: "column 3", or "columns 'depth', 'salt'"."""
    names = [repr(feature_names[j]) if feature_names else str(j) for j in np.atleast_1d(columns)]
    rest = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return f"column{'s' * (len(names) > 1)} {', '.join(names[:8])}{rest}"
