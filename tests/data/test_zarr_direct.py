import numcodecs
import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec, ZstdCodec

import daskem
from daskem.data.arrays.conventions import Gaps
from daskem.data.zarr.source import ZarrSource

VALUES = np.random.default_rng(0).normal(size=(23, 17, 3)) * 100 + 1000
ORDINARY = {
    "zstd": {},
    "raw": {"compressors": None},
    "blosc": {"compressors": BloscCodec()},
    "gzip": {"compressors": GzipCodec()},
    "checksummed": {"compressors": [ZstdCodec(checksum=True), Crc32cCodec()]},
    "only checksummed": {"compressors": Crc32cCodec()},
    "sharded": {"shards": (10, 8, 2)},
    "format 2": {"zarr_format": 2},
    "format 2, lz4": {"zarr_format": 2, "compressors": numcodecs.LZ4()},
}
UNUSUAL = {
    "transposed": {"filters": TransposeCodec(order=(2, 1, 0))},
    "big-endian": {"serializer": BytesCodec(endian="big")},
    "format 2, F order": {"zarr_format": 2, "order": "F"},
    "format 2, filtered": {"zarr_format": 2, "filters": numcodecs.Shuffle()},
}


def stored(path, options, dtype="f8"):
    return zarr.create_array(path, data=VALUES.astype(dtype), chunks=(5, 4, 2), **options)


@pytest.mark.parametrize("dtype", ["f8", "f4", "u2"])
@pytest.mark.parametrize("name", ORDINARY)
def test_any_box_equals_what_zarr_reads(tmp_path, name, dtype):
    array = stored(tmp_path, ORDINARY[name], dtype)
    reader, rng = ZarrSource(array, Gaps())._stored.direct, np.random.default_rng(1)
    boxes = [
        tuple(slice(*np.sort(rng.choice(n + 1, 2, replace=False)).tolist()) for n in array.shape) for _ in range(9)
    ]
    for box in [*boxes, (slice(5, 15), slice(4, 8), slice(0, 2))]:
        np.testing.assert_array_equal(reader.read(tmp_path, box), array[box], strict=True)


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_layouts_are_left_to_zarr(tmp_path, name):
    assert ZarrSource(stored(tmp_path, UNUSUAL[name]), Gaps())._stored.direct is None
    np.testing.assert_array_equal(daskem.as_array(tmp_path), VALUES)


@pytest.mark.parametrize("name", ["zstd", "raw"])
def test_a_well_formed_chunk_that_is_too_short_is_corrupt(tmp_path, name):
    stored(tmp_path, ORDINARY[name])
    (tmp_path / "c/0/0/0").write_bytes(numcodecs.Zstd().encode(bytes(64)) if name == "zstd" else bytes(64))
    with pytest.raises(ValueError, match="corrupt chunk"):
        daskem.as_array(tmp_path).compute()


def test_a_chunk_that_its_shard_lacks_reads_as_fill_if_asked(tmp_path):
    array = stored(tmp_path, ORDINARY["sharded"])
    array[:5, :4, :2] = 0
    np.testing.assert_array_equal(daskem.as_array(daskem.open(tmp_path, absent_chunks="fill")), array[:])
