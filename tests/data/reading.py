"""Reading rows the way the engine does, and row functions that worker processes can import."""

from types import SimpleNamespace

import dask
import numpy as np

from daskem.data import Output

OUTPUTS = {"total": Output(float), "ends": Output(float, "end", ["first", "last"])}


def cube():
    return np.random.default_rng(0).normal(size=(23, 10, 3))


def summarize(block, number, region):
    return {"total": block.values.sum(axis=1), "ends": block.values[:, [0, -1]]}


def read_all(rows):
    """What all parts hold, in arrays that have the shape of the rows."""
    blocks = [part.read(*dask.get(dict(rows.graph), list(part.dependencies))) for part in rows.parts]

    def gather(arrays):
        if arrays[0] is None:
            return None
        if rows.shape is None:
            return np.concatenate(arrays)
        whole = np.empty(rows.shape + arrays[0].shape[1:], np.result_type(*arrays))
        for part, array in zip(rows.parts, arrays, strict=True):
            whole[part.region] = array.reshape(whole[part.region].shape)
        return whole

    fields = {"values": "stored", "weights": "stored_weights", "mask": "observed"}
    side = {name: gather([block.side[name] for block in blocks]) for name in blocks[0].side}
    gathered = {name: gather([getattr(block, field) for block in blocks]) for name, field in fields.items()}
    return SimpleNamespace(**side | gathered)
