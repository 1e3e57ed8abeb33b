"""Row groups of a remote Parquet file, fetched in few requests that are all made at once."""

import io
import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache

import pyarrow as pa
import pyarrow.parquet as pq

from daskem.data.tables.files import File
from daskem.remote.ranges import Span, coalesced, cut_from

_USUAL_FOOTER_BYTES = 2**16


@lru_cache(maxsize=128)
def footer_of(file: File) -> bytes:
    tail = file.read(max(file.size - _USUAL_FOOTER_BYTES, 0), file.size)
    size = int.from_bytes(tail[-8:-4], "little") + 8
    if not tail.endswith(b"PAR1") or size > file.size:
        raise pa.ArrowInvalid("it has no footer")
    return tail[-size:] if size <= len(tail) else file.read(file.size - size, file.size - len(tail)) + tail


def metadata_in(footer: bytes) -> pq.FileMetaData:
    return pq.read_metadata(pa.BufferReader(b"PAR1" + footer))


def read_groups(file: File, groups: Sequence[int], names: Sequence[str], checksum: int, is_last: bool) -> pa.Table:
    """The last groups lie next to the footer, so it costs nothing to see that the file is still the same."""
    footer = footer_of(file)
    metadata, end = metadata_in(footer), (file.size - len(footer), file.size)
    spans = coalesced([*_column_spans(metadata, groups, names), *[end] * is_last])
    contents = file.read_all(spans)
    if zlib.crc32(cut_from(spans, contents, *end) if is_last else footer) != checksum:
        raise file.changed()
    reader = pq.ParquetFile(
        _Fetched(file.size, spans, contents), metadata=metadata, pre_buffer=False, page_checksum_verification=True
    )
    return reader.read_row_groups(groups, names, use_threads=False)


def _column_spans(metadata: pq.FileMetaData, groups: Sequence[int], names: Sequence[str]) -> Iterator[Span]:
    paths = (metadata.schema.column(j).path for j in range(metadata.num_columns))
    wanted = [j for j, path in enumerate(paths) if path in names or path.partition(".")[0] in names]
    for group in map(metadata.row_group, groups):
        for column in map(group.column, wanted):
            start = min(filter(None, [column.dictionary_page_offset, column.data_page_offset]), default=0)
            yield start, start + column.total_compressed_size + 100  # Arrow allows as much for old writers' slips


class _Fetched(io.RawIOBase):
    """A file of which only some ranges are there."""

    def __init__(self, size: int, spans: Sequence[Span], contents: Sequence[bytes]) -> None:
        self._size, self._spans, self._contents, self._position = size, spans, contents, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> memoryview:
        piece = cut_from(self._spans, self._contents, self._position, self._position + size)
        self._position += len(piece)
        return piece
