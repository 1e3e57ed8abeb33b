"""Ways to look at data of any kind and size."""

from daskem import data
from daskem.blocks import Block
from daskem.data.rows import Data, RowResult
from daskem.engine.passes.dataset import Dataset, fit_resources
from daskem.engine.passes.screening import Screen
from daskem.estimators.results.labelling import map_to_values
from daskem.estimators.settings import generator, integer
from daskem.records import Array, Seed


def sample_rows(X: Data, n: int = 10_000, random_state: Seed = None) -> tuple[Array, Array]:
    """A random sample of at most `n` rows, from one pass in bounded memory.

    Returns
    -------
    values : ndarray of shape (rows, features)
        In the data's order, without masked rows. NaN marks a missing cell.
    weights : ndarray of shape (rows,)
        How many of the data's rows, or how much of their weight, each one stands for.
    """
    if not integer(1).accepts(n):
        raise ValueError(f"n must be an integer of at least 1, not {n!r}.")
    rows = data.open(X)
    with fit_resources() as resources:
        dataset = Dataset(rows, Screen("marginalize", rows.feature_names), resources)
        dataset.begin(int(generator(random_state).integers(2**63)), n)
        block = dataset.sample().thinned(n, keeps_rare=False).block()
    given = dataset.sample().weight / block.total(block.stored_weights)
    return block.values.copy(), given * block.weights


def as_array(X: Data) -> RowResult:
    """The values as models see them: float64, features last, and NaN where masked. Lazy for stored data."""
    return map_to_values(data.open(X), _copied_values)


def _copied_values(block: Block) -> Array:
    return block.values.copy()
