"""Reading rows the way the engine does, and row functions that worker processes can import."""

import dask
import numpy as np

from daskem.data import Chunk, Output

OUTPUTS = {"total": Output(float), "ends": Output(float, "end", ["first", "last"])}


def cube():
    return np.random.default_rng(0).normal(size=(23, 10, 3))


def summarize(chunk, number):
    return {"total": chunk.values.sum(axis=1), "ends": chunk.values[:, [0, -1]]}


def read_all(rows):
    """One chunk whose arrays have the shape of the rows."""
    chunks = [part.read(*dask.get(dict(rows.graph), list(part.dependencies))) for part in rows.parts]

    def gather(name):
        blocks = [getattr(chunk, name) for chunk in chunks]
        if blocks[0] is None:
            return None
        if rows.shape is None:
            return np.concatenate(blocks)
        whole = np.empty(rows.shape + blocks[0].shape[1:], np.result_type(*blocks))
        for part, block in zip(rows.parts, blocks, strict=True):
            whole[part.region] = block.reshape(whole[part.region].shape)
        return whole

    return Chunk(*map(gather, ("values", "weights", "mask", "groups")))
