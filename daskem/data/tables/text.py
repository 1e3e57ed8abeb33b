"""CSV and TSV files, cut at line ends and parsed by Arrow with types that are fixed beforehand."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from daskem.blocks import Block
from daskem.data.planning import PART_BYTES
from daskem.data.rows import Part
from daskem.data.tables.arrow import block_of
from daskem.data.tables.dialect import MISSING, is_number
from daskem.data.tables.files import File, map_files
from daskem.data.tables.layout import Layout, find_layout, split_rows
from daskem.data.tables.streams import item_of_stream
from daskem.data.tables.table import Choice, Plan, Table, TextOptions, check_present
from daskem.runtime.threads import map_in_threads

_HEAD_BYTES = 2**16
_FEWEST_HEAD_LINES = 32
# Arrow trims the spaces around a number, but not around a missing value.
_NULLS = [padding + spelling for spelling in sorted(MISSING) for padding in ("", " ")]


_NO_ANSWERS = pa.array(sorted(MISSING - {"None"}))
"""Among text, "None" is an answer like any other."""

type Fetch = Callable[[], tuple[int, bytes]]
"""Gives whole lines, and their offset in the decompressed file."""


class TextTable(Table):
    is_text = True

    def __init__(self, files: Sequence[File], options: TextOptions) -> None:
        delimiter, decimal = "\t" if options.delimiter == r"\t" else options.delimiter, options.decimal
        if delimiter is not None and len(delimiter.encode()) != 1:
            raise ValueError(f"delimiter must be one ASCII character, not {delimiter!r}.")
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
        # Spark leaves files of no bytes for partitions of no rows.
        self._files = [file for file in files if file.size] or files[:1]
        # The largest file is the best witness of the dialect that all of them share.
        largest = max(self._files, key=lambda file: file.size)
        model = find_layout(_head(largest), largest.url, options._replace(delimiter=delimiter))

        def layout_of(file: File) -> Layout:
            if file is largest:
                return model
            return find_layout(
                _head(file), file.url, options._replace(delimiter=model.delimiter, decimal=model.decimal)
            )

        self._layouts = list(map_files(layout_of, self._files, largest))
        # The first file sets the order, but may have too few rows to tell what its columns hold.
        self.columns = {**self._layouts[0].columns, **model.columns}
        self.named = model.named

    def plan(self, choice: Choice) -> Plan:
        for file, layout in zip(self._files, self._layouts, strict=True):
            check_present(choice.names, layout.columns, file.url)
            if not self.named and len(layout.columns) != len(self.columns):
                raise ValueError(f"{file.url} has {len(layout.columns)} columns, not {len(self.columns)}.")
            if layout.decimal is None and (cell := next(filter(None, map(layout.doubtful.get, choice.names)), None)):
                raise ValueError(
                    f"In {file.url}, {cell!r} could be a fraction or have a thousands separator. For a fraction, "
                    f"pass decimal={cell[-4]!r} (--decimal). Otherwise save the numbers without separators."
                )
        files = list(zip(self._files, self._layouts, strict=True))
        types = {name: _arrow_type(self.columns[name].dtype) for name in choice.names}
        types |= {name: pa.string() for name in choice.verbatim if name not in choice.features}
        cuts = list(map_in_threads(_cut, files))
        return Plan(
            [
                Part(
                    partial(_read, file, layout, fetch, types, choice, fetch is fetches[-1]),
                    remote_bytes=0
                    if file.is_local or (_is_stream(file, layout) and len(fetches) > 1)
                    else min(2 * PART_BYTES, 8 * file.size),
                    is_costly=True,
                )
                for (file, layout), fetches in zip(files, cuts, strict=True)
                for fetch in fetches
            ],
            files=[file.url for file, fetches in zip(self._files, cuts, strict=True) for _ in fetches],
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


def _is_stream(file: File, layout: Layout) -> bool:
    return bool(file.compression) or layout.multiline or not file.has_ranges


def _cut(source: tuple[File, Layout]) -> list[Fetch]:
    """Functions that each fetch a block of whole rows."""
    file, layout = source
    if _is_stream(file, layout):
        start = partial(_blocks, file, layout, PART_BYTES)
        count = sum(1 for _ in start())
        key = (file, layout.start)
        return [partial(item_of_stream, key, start, number, count) for number in range(count)]
    offsets = range(layout.start, max(file.size, layout.start + 1), PART_BYTES)
    return [partial(_lines_from, file, layout, offset, offset + PART_BYTES) for offset in offsets]


def _lines_from(file: File, layout: Layout, start: int, end: int) -> tuple[int, bytes]:
    """The lines that start within a range. One request, unless the last of them is very long."""
    first = start - (start > layout.start)  # with the byte before, which may end a line
    content = file.read(first, end + _HEAD_BYTES)
    while not (stop := content.find(layout.newline, end - 1 - first) + 1) and first + len(content) < file.size:
        if not (more := file.read(first + len(content), first + 2 * len(content))):
            break
        content += more
    begin = 0 if first == start else content.find(layout.newline) + 1 or len(content)
    return first + begin, content[begin : stop or None]


def _blocks(file: File, layout: Layout, size: int) -> Iterator[tuple[int, bytes]]:
    with file.open(is_read_through=True) as stream:
        offset = len(stream.read(layout.start))
        block = _read_bytes(stream, size, file)
        while more := _read_bytes(stream, size, file):
            end = block.rfind(layout.newline) + 1
            if (quote := _open_quote(block[:end], layout.delimiter)) is not None:
                # A cell that outlasts a whole block is an unclosed quote, which reading will report.
                end = block.rfind(layout.newline, 0, quote) + 1 or end
            yield offset, block[:end]
            offset, block = offset + end, block[end:] + more
        yield offset, block


def _open_quote(block: bytes, delimiter: str) -> int | None:
    """Where a quoted cell starts that is still open at the end. A quote inside a cell, as in 5", is plain."""
    if b'"' not in block or block.count(b'"') % 2 == 0:
        return None
    quoted = re.finditer(rb'(?<![^\r\n%s])"(?:[^"]++|"")*+("?)' % re.escape(delimiter.encode()), block)
    return next((cell.start() for cell in quoted if not cell[1]), None)


def _read(
    file: File, layout: Layout, fetch: Fetch, types: dict[str, pa.DataType], choice: Choice, is_last: bool
) -> Block:
    with file.unchanged(is_last):
        return _parse(file, layout, *fetch(), types, choice)


def _parse(
    file: File, layout: Layout, offset: int, block: bytes, types: dict[str, pa.DataType], choice: Choice
) -> Block:
    if (quote := _open_quote(block, layout.delimiter)) is not None:
        raise ValueError(
            f"{file.url} has an unclosed quote, or a quoted cell with a line break where the file was cut, "
            f"in line {_count_lines(file, layout, offset + quote) + 1}, at {block[quote : quote + 40]!r}. "
            "Correct the cell, or save the table as Parquet."
        )
    names = list(layout.columns)
    # Without a header, a column that the first rows left empty passed for a trailing delimiter. It must stay empty.
    blank = [name for name in names[1:] if not layout.named and layout.columns[name].is_index and name not in types]

    has_quotes = b'"' in block  # and so perhaps very long cells

    def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
        return "error" if row.text.strip(f" \t{layout.delimiter}") else "skip"

    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block or b"\n"),
            pyarrow.csv.ReadOptions(
                use_threads=False, column_names=names, block_size=max(2**22, has_quotes * len(block) + 1)
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter,
                newlines_in_values=has_quotes,
                ignore_empty_lines=len(names) > 1 or not block,
                invalid_row_handler=skip_if_blank,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types | dict.fromkeys(blank, pa.null()),
                include_columns=[*choice.names, *blank],
                null_values=_NULLS,
                decimal_point=layout.decimal or ".",
            ),
        )
    except pa.ArrowInvalid as error:
        raise ValueError(_explain(str(error), file, layout, offset, block)) from error
    for name in (name for name in choice.names if types[name] == pa.string()):
        text = pc.utf8_trim_whitespace(table[name])
        text = pc.if_else(pc.is_in(text, _NO_ANSWERS), None, text)
        table = table.set_column(table.column_names.index(name), name, text)
    return block_of(table.drop_columns(blank), choice)


def _count_lines(file: File, layout: Layout, offset: int) -> int:
    with file.open(is_read_through=True) as stream:
        sizes = (min(PART_BYTES, offset - start) for start in range(0, offset, PART_BYTES))
        return sum(stream.read(size).count(layout.newline) for size in sizes)


def _explain(error: str, file: File, layout: Layout, offset: int, block: bytes) -> str:
    """Arrow names the value, but not the line."""
    lines = (line.decode(errors="replace") for line in block.splitlines(keepends=True))
    rows, width = list(split_rows(lines, layout.delimiter, _count_lines(file, layout, offset))), len(layout.columns)
    found = re.search(r"column #(\d+).*?conversion error to (\w+).*?invalid value '(.*)'", error, re.DOTALL)
    column, value = (int(found[1]), found[3].strip()) if found else (0, None)
    row = next((row for row in rows if len(row.cells) != width or row.cells[column] == value), None)
    place = f"In {file.url}, {row or 'a line'}"
    if not found or (row and len(row.cells) != width):
        cause = f"Expected {width} columns, got {len(row.cells)}" if row else re.sub(r"Row #\d+: ", "", error)
        advice = f"does not fit the table ({cause}). Correct or remove the row."
    elif found[2] == "null":
        return f"Column {column} of {file.url} is empty in the first rows and has values later, in {row}. Add a header."
    else:
        advice = (
            f"column {list(layout.columns)[column]!r} holds {value!r}, which is not a plain number with the decimal "
            f"mark {layout.decimal or '.'!r}. Correct the cell, "
            f"{'pass decimal= (--decimal), ' * is_number(value or '')}"
            "or choose other columns with variables= (--variables)."
        )
        place += ":"
    if row and offset == layout.start and row is rows[0]:
        advice += f" If the line is not data, as with units, add {row.lines.start + 1} to skip_lines= (--skip-lines)."
    return f"{place} {advice}"
