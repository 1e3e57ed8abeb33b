"""Parquet files."""

import shutil
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from math import ceil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daskem.blocks import Block
from daskem.data.labels import are_positions
from daskem.data.planning import PART_BYTES, SMALLEST_ROW_BYTES, one_after_another
from daskem.data.rows import Part
from daskem.data.tables import remote_parquet
from daskem.data.tables.arrow import block_of, columns_of, first_length
from daskem.data.tables.files import File, map_files
from daskem.data.tables.streams import item_of_stream
from daskem.data.tables.table import (
    Choice,
    Column,
    Plan,
    Table,
    check_present,
)

# Streaming a row group reads its earlier parts again when they come out of order, so only the large ones are.
_LARGEST_WHOLE_GROUP = 4 * PART_BYTES


class ParquetTable(Table):
    columns: dict[str, Column]

    def __init__(self, files: Sequence[File]) -> None:
        self._files = files
        self._schemas, self._group_lengths, self._checksums = zip(
            *map_files(_read_footer, files, files[0]), strict=True
        )
        self.n_rows = sum(map(sum, self._group_lengths))
        self._columns = [columns_of(schema, file.url) for schema, file in zip(self._schemas, files, strict=True)]
        self.columns = dict(self._columns[0])
        # No file's numbers may be rounded to another's type.
        for name, first in self.columns.items():
            types = {each[name].dtype for each in self._columns if name in each}
            if len(types) > 1 and all(each is not None for each in types):
                self.columns[name] = replace(first, dtype=np.result_type(*types))
        self.named = not are_positions([name for name, column in self.columns.items() if not column.is_index])

    def list_length(self, name: str) -> int:
        def batches() -> Iterator[pa.ChunkedArray]:
            for file in self._files:
                with _reader(file, buffer_size=2**16) as reader:
                    yield from (batch[name] for batch in reader.iter_batches(64, columns=[name]))

        return first_length(batches(), name)

    def plan(self, choice: Choice) -> Plan:
        row_bytes = max(
            SMALLEST_ROW_BYTES, choice.dtype.itemsize * sum(choice.widths.get(name, 1) for name in choice.names)
        )
        counted: list[tuple[Part, int]] = []
        files: list[str] = []
        for file, columns, lengths, checksum in zip(
            self._files, self._columns, self._group_lengths, self._checksums, strict=True
        ):
            check_present(choice.names, columns, file.url)
            for name in choice.features:
                if columns[name].dtype is None and name not in choice.categories:
                    raise ValueError(f"Column {name!r} of {file.url} holds {columns[name].content}, not numbers.")
            counted += _parts(file, lengths, checksum, choice, row_bytes)
            files += [file.url] * (len(counted) - len(files))
        empty = Part(partial(_read_groups, self._files[0], [], choice, self._checksums[0], True)), 0
        return Plan(one_after_another(*zip(*counted or [empty], strict=True)), files=files)


def _parts(
    file: File, group_lengths: Sequence[int], checksum: int, choice: Choice, row_bytes: int
) -> Iterator[tuple[Part, int]]:
    """Join small row groups and split large ones. Each part comes with its length."""
    part_rows = max(1, PART_BYTES // row_bytes)

    def whole(groups: list[int], length: int) -> tuple[Part, int]:
        read = partial(_read_groups, file, groups, choice, checksum, groups[-1] == len(group_lengths) - 1)
        return Part(read, remote_bytes=0 if file.is_local else length * row_bytes, is_costly=not file.is_local), length

    def streamed(groups: tuple[int, ...], length: int) -> Iterator[tuple[Part, int]]:
        count = ceil(length / part_rows)
        for number in range(count):
            read = partial(_read_batch, file, groups, part_rows, number, count, choice)
            yield Part(read, is_costly=not file.is_local), min(part_rows, length - number * part_rows)

    if not file.has_ranges:
        yield from streamed(tuple(range(len(group_lengths))), sum(group_lengths))
        return
    joined: list[int] = []
    n_joined = 0
    for group, length in enumerate(group_lengths):
        if joined and n_joined + length > part_rows:
            yield whole(joined, n_joined)
            joined, n_joined = [], 0
        if length * row_bytes <= _LARGEST_WHOLE_GROUP:
            joined.append(group)
            n_joined += length
        else:
            yield from streamed((group,), length)
    if joined:
        yield whole(joined, n_joined)


@contextmanager
def _naming_damage(file: File) -> Iterator[None]:
    try:
        yield
    except pa.ArrowInvalid as error:
        raise ValueError(f"{file.url} is damaged, incomplete or not Parquet: {error}") from error


@contextmanager
def _reader(file: File, buffer_size: int = 0) -> Iterator[pq.ParquetFile]:
    with ExitStack() as stack, _naming_damage(file):
        # Arrow reads a local path without the GIL, but a Python file with it.
        stream = stack.enter_context(pa.OSFile(file.path) if file.is_local else file.open())
        if not file.has_ranges:  # the footer comes last, and is needed first
            shutil.copyfileobj(stream, stream := stack.enter_context(tempfile.TemporaryFile()))
        yield pq.ParquetFile(stream, buffer_size=buffer_size, pre_buffer=False, page_checksum_verification=True)


def _is_fetched(file: File) -> bool:
    return file.has_ranges and not file.is_local


def _read_footer(file: File) -> tuple[pa.Schema, list[int], int]:
    """The columns, the lengths of the row groups, and for a remote file the footer's checksum."""
    if _is_fetched(file):
        with _naming_damage(file):
            footer = remote_parquet.footer_of(file)
            metadata, checksum = remote_parquet.metadata_in(footer), zlib.crc32(footer)
    else:
        with _reader(file) as reader:
            metadata, checksum = reader.metadata, 0
    lengths = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    return metadata.schema.to_arrow_schema(), lengths, checksum


def _read_groups(file: File, groups: list[int], choice: Choice, checksum: int, is_last: bool) -> Block:
    if _is_fetched(file):
        with file.unchanged(is_last=False), _naming_damage(file):
            return block_of(remote_parquet.read_groups(file, groups, choice.names, checksum, is_last), choice)
    with file.unchanged(), _reader(file) as reader:
        return block_of(reader.read_row_groups(groups, choice.names, use_threads=False), choice)


def _read_batch(file: File, groups: tuple[int, ...], part_rows: int, number: int, count: int, choice: Choice) -> Block:
    def batches() -> Iterator[pa.RecordBatch]:
        with _reader(file, buffer_size=2**16 if file.is_local else 2**22) as reader:
            yield from reader.iter_batches(part_rows, groups, choice.names, use_threads=False)

    with file.unchanged(number == count - 1):
        batch = item_of_stream((file, groups, choice), batches, number, count)
    return block_of(pa.Table.from_batches([batch]), choice)
