"""The whole state of a fit on disk, so that running the same call again goes on where it stopped."""

import logging
import reprlib
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from daskem import archive
from daskem.data import check_destination
from daskem.drafts import remove_drafts
from daskem.engine.loop import Run
from daskem.engine.passes.dataset import Dataset
from daskem.records import Record, Tree
from daskem.remote.paths import Location, PathLike, locate

logger = logging.getLogger("daskem")

_CONTENT = "the data's content"
_NAMES = "the feature names"
_START = "the start"
_WAY_OUT = "Delete it or give another path to start afresh."


class Checkpoint:
    def __init__(self, path: PathLike, settings: Mapping[str, Tree]) -> None:
        """`settings` are all that decides the fit's course, besides the data."""
        self.path, self.identity = path, dict(settings)
        self._unconfirmed: int | None = None
        """The stored digest of all rows, until the data has been seen to have it."""

    def sequel(self, suffix: str, settings: Mapping[str, Tree]) -> Checkpoint:
        """For a fit that follows this one, once it has begun."""
        path = locate(self.path)
        return Checkpoint(path.parent / f"{path.name}.{suffix}", {**self.identity, **settings})

    def resume(self, data: Dataset, seed: int) -> tuple[int, list[Run]]:
        """The stored seed and runs, or else this seed and no runs."""
        rows, starts = data.rows, data.screen.sequences.starts if data.screen.sequences else None
        self.path = check_destination(rows, self.path, overwrite=True)
        self.identity |= {
            "the data's shape": (rows.shape, rows.n_features),
            _NAMES: rows.feature_names,
            "the data's chunks": None if rows.in_memory else len(rows.parts),
            "the sequence lengths": repr(starts) if isinstance(starts, range) else starts,
            _CONTENT: data.probe(),
        }
        remove_drafts(self.path)
        if not self.path.exists():
            self._write(data, seed, [], None)  # an unusable path should fail now, and not after the first pass
            return seed, []
        state = self._read(self.path)
        if "digest" not in state:  # of version 0.1.0, which named features only by text and had no relative weights
            state["identity"][_NAMES] = state["identity"][_NAMES] or rows.feature_names
        if difference := next(_differences(state["identity"], self.identity, ""), None):
            raise self._of_another_fit(difference)
        self._unconfirmed = state.get("digest")
        data.screen = replace(data.screen, weights_are_counts=state.get("weights_are_counts", bool(state["runs"])))
        data.restore(state["sample"], state["position"])
        logger.warning("daskem is resuming from %s", self.path)
        return state["seed"], state["runs"]

    @staticmethod
    def _read(path: Location) -> dict[str, Tree]:
        try:
            state = archive.read(path, "checkpoint")
        except ValueError as error:
            raise ValueError(f"{error}. It was left as it is. {_WAY_OUT}") from error
        if lacking := {"identity", "seed", "sample", "position", "runs"} - state.keys():
            raise ValueError(f"The checkpoint {path} is damaged: it lacks {sorted(lacking)}. {_WAY_OUT}")
        return state

    def _of_another_fit(self, difference: str) -> ValueError:
        return ValueError(f"The checkpoint {self.path} is of another fit: it differs in {difference}. {_WAY_OUT}")

    def confirm(self, data: Dataset) -> None:
        """That the rows are those of the stored fit. After a pass it is free, and before one it costs a read."""
        if self._unconfirmed is not None and self._unconfirmed != data.digest():
            raise self._of_another_fit(_CONTENT)
        self._unconfirmed = None

    def save(self, data: Dataset, seed: int, runs: list[Run]) -> None:
        self.confirm(data)
        self._write(data, seed, runs, data.digest())

    def _write(self, data: Dataset, seed: int, runs: list[Run], digest: int | None) -> None:
        state = {
            "identity": self.identity,
            "seed": seed,
            "sample": data.drawn,
            "position": data.position,
            "runs": runs,
            "digest": digest,
            "weights_are_counts": data.screen.weights_are_counts,
        }
        archive.write(self.path, "checkpoint", state)


def _differences(stored: Tree, current: Tree, name: str) -> Iterator[str]:
    """In words, by the innermost name that each has."""
    if name == _START:  # its numbers would say nothing
        yield from (name for _ in _differences(stored, current, ""))
        return
    if isinstance(stored, np.ndarray) != isinstance(current, np.ndarray):  # a list may stand for an array
        stored, current = (each.tolist() if isinstance(each, np.ndarray) else each for each in (stored, current))
    if isinstance(stored, Record) and type(stored) is type(current):
        stored, current = stored.as_dict(), current.as_dict()
    if isinstance(stored, dict) and isinstance(current, dict):
        for key in current | stored:
            # A parameter that the file lacks came with a later version, whose default does as before.
            if key in stored or not key.isidentifier():
                yield from _differences(stored.get(key), current.get(key), f"{key} of {name}" if name else key)
    elif _is_nested(stored) and _is_nested(current) and len(stored) == len(current):
        for pair in zip(stored, current, strict=True):
            yield from _differences(*pair, name)
    elif _is_nested(stored) or _is_nested(current) or not np.array_equal(stored, current):
        yield name if name == _CONTENT else f"{name} ({_brief(stored)} there, {_brief(current)} here)"


def _is_nested(value: Tree) -> bool:
    return isinstance(value, tuple | list) and not all(map(np.isscalar, value))


def _brief(value: Tree) -> str:
    if isinstance(value, list) and _is_nested(value):
        return f"a list of {len(value)}"
    return (
        repr(value)
        if isinstance(value, str)
        else reprlib.repr(value.tolist() if isinstance(value, np.ndarray) else value)
    )
