"""Random rows from a fitted model."""

from collections.abc import Callable

import numpy as np

from daskem.families.family import Family
from daskem.records import Array, Tree
from daskem.runtime.blas import one_blas_thread
from daskem.runtime.threads import map_in_threads

_SLICE_VALUES = 2**17


def draw_rows(
    family: Family,
    params: Tree,
    shape: tuple[int, int],
    labels_of: Callable[[slice, np.random.Generator], Array],
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Rows and their labels. Each slice stays in cache and has its own random numbers, so threads change nothing."""
    n_rows, n_features = shape
    step = max(_SLICE_VALUES // (n_features + 2), 2048)
    if n_rows <= step:
        labels = labels_of(slice(0, n_rows), rng)
        return family.sample(params, labels, rng), labels
    seed = int(rng.integers(2**63))

    def draw(start: int) -> tuple[Array, Array]:
        own = np.random.Generator(np.random.SFC64([seed, start]))
        labels = labels_of(slice(start, min(start + step, n_rows)), own)
        return family.sample(params, labels, own), labels

    def fill(start: int) -> None:
        rows[start : start + step], labels[start : start + step] = draw(start)

    example = family.sample(params, labels_of(slice(0, 1), rng), rng)
    rows, labels = np.empty((n_rows, *example.shape[1:]), example.dtype), np.empty(n_rows, np.intp)
    with one_blas_thread():
        for _ in map_in_threads(fill, range(0, n_rows, step)):
            pass
    return rows, labels
