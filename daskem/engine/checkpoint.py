"""The whole state of a fit on disk, so that running the same call again goes on where it stopped."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from daskem import archive
from daskem.engine.dataset import Dataset
from daskem.engine.loop import Run
from daskem.records import Record


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str], settings: Mapping[str, Any]) -> None:
        """`settings` are all that decides the fit's course, besides the data."""
        self.path, self.identity = Path(path), dict(settings)

    def resume(self, data: Dataset, seed: int) -> tuple[int, list[Run]]:
        """The stored seed and runs, or else this seed and no runs."""
        rows = data.rows
        self.identity |= {
            "the data's shape": (rows.shape, rows.n_features),
            "the feature names": rows.feature_names,
            "the data's chunks": None if rows.in_memory else len(rows.parts),
            "the sequence lengths": data.screen.sequence_starts,
            "the data's content": data.probe(),
        }
        if not self.path.exists():
            self.save(data, seed, [])  # an unusable path should fail now, and not after the first pass
            return seed, []
        state = archive.read(self.path, "checkpoint")
        for name, value in self.identity.items():
            # A setting that the file lacks came with a later version, whose default does as before.
            if not _equal(stored := state["identity"].get(name, value), value):
                values = "" if name == "the data's content" else f" ({stored!r} there, {value!r} here)"
                raise ValueError(
                    f"The checkpoint {self.path} is of another fit: it differs in {name}{values}. "
                    "Delete it or give another path to start afresh."
                )
        data.restore(state["sample"], state["position"])
        return state["seed"], state["runs"]

    def save(self, data: Dataset, seed: int, runs: list[Run]) -> None:
        state = {
            "identity": self.identity,
            "seed": seed,
            "sample": data.drawn,
            "position": data.position,
            "runs": runs,
        }
        archive.write(self.path, "checkpoint", state)


def _equal(a: Any, b: Any) -> bool:
    if isinstance(a, Record):
        return type(a) is type(b) and _equal(a.as_dict(), b.as_dict())
    if isinstance(a, dict):
        return isinstance(b, dict) and a.keys() == b.keys() and all(_equal(a[key], b[key]) for key in a)
    if isinstance(a, tuple | list):
        return isinstance(b, tuple | list) and len(a) == len(b) and all(map(_equal, a, b))
    return bool(np.array_equal(a, b))
