"""Real zarr stores that count their reads."""

import zarr
from zarr.storage import LocalStore, WrapperStore


class _Counting(WrapperStore):
    def __init__(self, store):
        super().__init__(store)
        self.chunks_read = []

    async def get(self, key, *args, **kwargs):
        if key.startswith("c/"):
            self.chunks_read.append(key)
        return await self._store.get(key, *args, **kwargs)


def stored(path, X, chunk_rows, **options):
    zarr.create_array(path, data=X, chunks=(chunk_rows, *X.shape[1:]), compressors=None, **options)
    return path


def counting_reads(path, function):
    """The result of `function(array)`, and how many times it read the whole store."""
    store = _Counting(LocalStore(path, read_only=True))
    array = zarr.open_array(store, mode="r")
    result = function(array)
    assert store.chunks_read
    return result, len(store.chunks_read) / array.nchunks
