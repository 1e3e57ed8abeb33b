"""CSV and TSV files, cut at line ends and parsed by Arrow with types that are fixed beforehand."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv
from fsspec.utils import read_block

from daskem.blocks import Block
from daskem.data.planning import PART_BYTES
from daskem.data.rows import Part
from daskem.data.tables.arrow import block_of
from daskem.data.tables.dialect import MISSING
from daskem.data.tables.files import File
from daskem.data.tables.layout import Layout, find_layout
from daskem.data.tables.streams import item_of_stream
from daskem.data.tables.table import Choice, Plan, Table, check_present
from daskem.runtime.threads import map_in_threads

_HEAD_BYTES = 2**16
_FEWEST_HEAD_LINES = 32
# Arrow trims the spaces around a number, but not around a missing value.
_NULLS = [padding + spelling for spelling in sorted(MISSING) for padding in ("", " ")]


class TextTable(Table):
    def __init__(self, files: Sequence[File], delimiter: str | None, decimal: str | None, header: bool | None) -> None:
        delimiter = "\t" if delimiter == r"\t" else delimiter
        if delimiter is not None and len(delimiter.encode()) != 1:
            raise ValueError(f"delimiter must be one ASCII character, not {delimiter!r}.")
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
        self.paths = tuple(file.url for file in files)
        # Spark leaves files of no bytes for partitions of no rows.
        self._files = [file for file in files if file.size] or files[:1]
        # The largest file is the best witness of the dialect that all of them share.
        largest = max(self._files, key=lambda file: file.size)
        model = find_layout(_head(largest), largest.url, delimiter, decimal, header)

        def layout_of(file: File) -> Layout:
            if file is largest:
                return model
            return find_layout(_head(file), file.url, model.delimiter, model.decimal, header)

        self._layouts = list(map_in_threads(layout_of, self._files))
        # The first file sets the order, but may have too few rows to tell what its columns hold.
        self.columns = {**self._layouts[0].columns, **model.columns}
        self.named = model.named

    def plan(self, choice: Choice) -> Plan:
        for file, layout in zip(self._files, self._layouts, strict=True):
            check_present(choice.names, layout.columns, file.url)
            if not self.named and len(layout.columns) != len(self.columns):
                raise ValueError(f"{file.url} has {len(layout.columns)} columns, not {len(self.columns)}.")
        files = list(zip(self._files, self._layouts, strict=True))
        types = {name: _arrow_type(self.columns[name].dtype) for name in choice.names}
        return Plan(
            [
                Part(partial(_read, file, layout, fetch, types, choice))
                for (file, layout), fetches in zip(files, map_in_threads(_cut, files), strict=True)
                for fetch in fetches
            ]
        )


def _arrow_type(dtype: np.dtype | None) -> pa.DataType:
    return pa.string() if dtype is None else pa.from_numpy_dtype(dtype)


def _head(file: File) -> list[bytes]:
    """The first whole lines."""
    head = b""
    with file.open() as stream:
        while more := _read_bytes(stream, max(_HEAD_BYTES, len(head)), file):
            head += more
            if len(head) >= _HEAD_BYTES and len(lines := head.splitlines(keepends=True)) > _FEWEST_HEAD_LINES:
                return lines[:-1]
    return head.splitlines(keepends=True)


def _read_bytes(stream: IO[bytes], size: int, file: File) -> bytes:
    try:
        return bytes(stream.read(size))
    except EOFError as error:
        raise ValueError(f"{file.url} is cut short: {error}") from error


def _cut(source: tuple[File, Layout]) -> list[Callable[[], bytes]]:
    """Functions that each fetch a block of whole rows."""
    file, layout = source
    if file.compression or layout.multiline:
        start = partial(_blocks, file, layout, PART_BYTES)
        count = sum(1 for _ in start())
        key = (file, layout.start)
        return [partial(item_of_stream, key, start, number, count) for number in range(count)]
    # A range starts after the next line end, so the first one starts at the header's.
    offsets = range(max(0, layout.start - 1), file.size, PART_BYTES)
    return [partial(_block_at, file, layout.newline, offset, PART_BYTES) for offset in offsets]


def _block_at(file: File, newline: bytes, offset: int, size: int) -> bytes:
    with file.open() as stream:
        return bytes(read_block(stream, offset, size, newline))


def _blocks(file: File, layout: Layout, size: int) -> Iterator[bytes]:
    with file.open() as stream:
        stream.read(layout.start)
        block = _read_bytes(stream, size, file)
        while more := _read_bytes(stream, size, file):
            end = block.rfind(layout.newline) + 1
            if (quote := _open_quote(block[:end], layout.delimiter)) is not None:
                # A cell that outlasts a whole block is an unclosed quote, which reading will report.
                end = block.rfind(layout.newline, 0, quote) + 1 or end
            yield block[:end]
            block = block[end:] + more
        yield block


def _open_quote(block: bytes, delimiter: str) -> int | None:
    """Where a quoted cell starts that is still open at the end. A quote inside a cell, as in 5", is plain."""
    if b'"' not in block or block.count(b'"') % 2 == 0:
        return None
    quoted = re.finditer(rb'(?<![^\r\n%s])"(?:[^"]++|"")*+("?)' % re.escape(delimiter.encode()), block)
    return next((cell.start() for cell in quoted if not cell[1]), None)


def _read(
    file: File, layout: Layout, fetch: Callable[[], bytes], types: dict[str, pa.DataType], choice: Choice
) -> Block:
    with file.unchanged():
        block = fetch()
    if (quote := _open_quote(block, layout.delimiter)) is not None:
        raise ValueError(
            f"{file.url} has an unclosed quote, or a quoted cell with a line break where the file was cut, "
            f"at {block[quote : quote + 40]!r}. Correct the cell, or save the table as Parquet."
        )
    names = list(layout.columns)
    # Without a header, a column that the first rows left empty passed for a trailing delimiter. It must stay empty.
    blank = [name for name in names[1:] if not layout.named and layout.columns[name].is_index and name not in types]

    def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
        return "error" if row.text.strip(f" \t{layout.delimiter}") else "skip"

    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block or b"\n"),
            pyarrow.csv.ReadOptions(use_threads=False, column_names=names, block_size=2**22),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter, newlines_in_values=b'"' in block, invalid_row_handler=skip_if_blank
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types | dict.fromkeys(blank, pa.null()),
                include_columns=[*choice.names, *blank],
                null_values=_NULLS,
                decimal_point=layout.decimal,
            ),
        )
    except pa.ArrowInvalid as error:
        raise ValueError(_explain(str(error), file, layout)) from error
    return block_of(table.drop_columns(blank), choice)


def _explain(error: str, file: File, layout: Layout) -> str:
    # Arrow counts rows from the start of the block, which would mislead.
    error = re.sub(r"Row #\d+: ", "", error)
    if match := re.search(r"column #(\d+).*conversion error to null", error):
        return (
            f"Column {match[1]} of {file.url} is empty in the first rows and has values later. "
            "Add a header that names every column."
        )
    if match := re.search(r"column #(\d+).*invalid value (.*)", error, re.DOTALL):
        return (
            f"Column {list(layout.columns)[int(match[1])]!r} of {file.url} holds {match[2]}, which is not "
            f"a plain number with the decimal mark {layout.decimal!r}. Correct the cell, pass decimal= "
            "(--decimal), or choose other columns with variables= (--variables)."
        )
    return f"{file.url} has a row that does not fit its table ({error}). Correct or remove the row."
