"""Parquet files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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
from daskem.data.tables.arrow import block_of, columns_of
from daskem.data.tables.files import File
from daskem.data.tables.streams import item_of_stream
from daskem.data.tables.table import (
    Choice,
    Column,
    Plan,
    Table,
    check_present,
)
from daskem.runtime.threads import map_in_threads

# Streaming a row group reads its earlier parts again when they come out of order, so only the large ones are.
_LARGEST_WHOLE_GROUP = 4 * PART_BYTES


class ParquetTable(Table):
    columns: dict[str, Column]

    def __init__(self, files: Sequence[File]) -> None:
        self._files = files
        self._schemas, self._group_lengths = zip(*map_in_threads(_read_footer, files), strict=True)
        self.n_rows = sum(map(sum, self._group_lengths))
        self._columns = [columns_of(schema, file.url) for schema, file in zip(self._schemas, files, strict=True)]
        self.columns = dict(self._columns[0])
        # No file's numbers may be rounded to another's type.
        for name, first in self.columns.items():
            types = {each[name].dtype for each in self._columns if name in each}
            if len(types) > 1 and all(each is not None for each in types):
                self.columns[name] = replace(first, dtype=np.result_type(*types))
        self.named = not are_positions([name for name, column in self.columns.items() if not column.is_index])

    def plan(self, choice: Choice) -> Plan:
        row_bytes = max(SMALLEST_ROW_BYTES, choice.dtype.itemsize * len(choice.names))
        counted: list[tuple[Part, int]] = []
        for file, columns, lengths in zip(self._files, self._columns, self._group_lengths, strict=True):
            check_present(choice.names, columns, file.url)
            for name in choice.features:
                if columns[name].dtype is None:
                    raise ValueError(f"Column {name!r} of {file.url} holds {columns[name].content}, not numbers.")
            counted += _parts(file, lengths, choice, row_bytes)
        empty = Part(partial(_read_groups, self._files[0], [], choice)), 0
        return Plan(one_after_another(*zip(*counted or [empty], strict=True)))


def _parts(file: File, group_lengths: Sequence[int], choice: Choice, row_bytes: int) -> Iterator[tuple[Part, int]]:
    """Join small row groups and split large ones. Each part comes with its length."""
    part_rows = max(1, PART_BYTES // row_bytes)
    joined: list[int] = []
    n_joined = 0
    for group, length in enumerate(group_lengths):
        if joined and n_joined + length > part_rows:
            yield Part(partial(_read_groups, file, joined, choice)), n_joined
            joined, n_joined = [], 0
        if length * row_bytes <= _LARGEST_WHOLE_GROUP:
            joined.append(group)
            n_joined += length
            continue
        count = ceil(length / part_rows)
        for number in range(count):
            read = partial(_read_batch, file, group, part_rows, number, count, choice)
            yield Part(read), min(part_rows, length - number * part_rows)
    if joined:
        yield Part(partial(_read_groups, file, joined, choice)), n_joined


@contextmanager
def _reader(file: File, buffer_size: int = 0) -> Iterator[pq.ParquetFile]:
    # Arrow reads a local path without the GIL, but a Python file with it.
    with pa.OSFile(file.path) if file.is_local else file.open() as stream:
        try:
            yield pq.ParquetFile(stream, buffer_size=buffer_size, pre_buffer=False, page_checksum_verification=True)
        except pa.ArrowInvalid as error:
            raise ValueError(f"{file.url} is damaged, incomplete or not Parquet: {error}") from error


def _read_footer(file: File) -> tuple[pa.Schema, list[int]]:
    with _reader(file) as reader:
        lengths = [reader.metadata.row_group(group).num_rows for group in range(reader.num_row_groups)]
        return reader.schema_arrow, lengths


def _read_groups(file: File, groups: list[int], choice: Choice) -> Block:
    with file.unchanged(), _reader(file) as reader:
        return block_of(reader.read_row_groups(groups, choice.names, use_threads=False), choice)


def _read_batch(file: File, group: int, part_rows: int, number: int, count: int, choice: Choice) -> Block:
    def batches() -> Iterator[pa.RecordBatch]:
        with _reader(file, buffer_size=2**16) as reader:
            yield from reader.iter_batches(part_rows, [group], choice.names, use_threads=False)

    with file.unchanged():
        batch = item_of_stream((file, group, choice), batches, number, count)
    return block_of(pa.Table.from_batches([batch]), choice)
