"""Where the table lies in a text file: its header, its columns and its first row of data.

Parsers guess the header from column types, and lose a row when they guess wrong: DuckDB takes "1.5,2" for
the names of two integer columns. Here the data starts with the numbers, and a doubtful case is refused.
"""

import csv
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from daskem.data.tables.dialect import BOOLEANS, MISSING, find_decimal, find_delimiter, is_number, is_word
from daskem.data.tables.table import SAVED_INDEX, Column, are_positions, unique_names

_HEADER_OPTIONS = "Pass header=True (--header) if it names the columns, or header=False (--no-header) if not."


@dataclass(frozen=True)
class Layout:
    delimiter: str
    decimal: str
    columns: dict[str, Column]
    """One for each cell of a row."""
    named: bool
    start: int
    """The offset of the data in bytes."""
    newline: bytes
    multiline: bool
    """Whether quoted cells hold line breaks, so that not every line starts a row."""


@dataclass(frozen=True)
class _Record:
    cells: list[str]
    lines: range

    def __str__(self) -> str:
        return f"line {self.lines.start + 1} ({' | '.join(self.cells)[:80]})"


def find_layout(
    raw_lines: Sequence[bytes], where: str, delimiter: str | None, decimal: str | None, header: bool | None
) -> Layout:
    """Study the first lines of a file. Whichever options are None are inferred."""
    lines = [line.decode("utf-8-sig", errors="replace") for line in raw_lines]
    if any("\0" in line for line in lines):
        raise ValueError(f"{where} is not UTF-8 text. Save it as 'CSV UTF-8'.")
    delimiter = delimiter or find_delimiter(lines)
    records = _split(lines, delimiter)
    if not records:
        raise ValueError(f"{where} is empty.")
    lower = [record.cells for record in records[len(records) // 2 :]]
    width = Counter(map(len, lower)).most_common(1)[0][0]
    lower = [cells for cells in lower if len(cells) == width]
    numeric = [
        position
        for position, cells in enumerate(zip(*lower, strict=True))
        if sum(map(is_number, cells)) >= max(1, sum(map(is_word, cells)))
    ]
    heading, n_above = _find_heading(records, width, numeric, header, where)
    data = records[n_above:]
    rows = [record.cells for record in data if len(record.cells) == width]
    cells_by_column = list(zip(*rows, strict=True)) or [()] * width
    names = _names(heading, cells_by_column, where)
    named = not are_positions([name for name in names if name])
    columns = [
        _describe(cells, name, position, has_header=heading is not None, is_alone=width == 1)
        for position, (name, cells) in enumerate(zip(names, cells_by_column, strict=True))
    ]
    blank = "column {}" if heading else "{}"
    names = [name or blank.format(position) for position, name in enumerate(names)]
    numbers = (cells[position] for cells in rows for position in numeric)
    return Layout(
        delimiter=delimiter,
        decimal=decimal or find_decimal(numbers, delimiter, where),
        columns=dict(zip(unique_names(names, where), columns, strict=True)),
        named=named,
        start=sum(map(len, raw_lines[: records[n_above - 1].lines.stop])) if n_above else 0,
        newline=b"\n" if any(line.endswith(b"\n") for line in raw_lines) else b"\r",
        multiline=any(len(record.lines) > 1 for record in data),
    )


def _split(lines: Sequence[str], delimiter: str) -> list[_Record]:
    """The records that are not blank."""
    reader = csv.reader(lines, delimiter=delimiter)
    records, first_line = [], 0
    for cells in reader:
        if any(stripped := [cell.strip() for cell in cells]):
            records.append(_Record(stripped, range(first_line, reader.line_num)))
        first_line = reader.line_num
    return records


def _find_heading(
    records: Sequence[_Record], width: int, numeric: Sequence[int], header: bool | None, where: str
) -> tuple[_Record | None, int]:
    """The header, and the number of records above the data: titles, comments, the header and units."""

    def in_numeric_columns(record: _Record) -> list[str]:
        return [record.cells[position] for position in numeric if position < len(record.cells)]

    def is_data(record: _Record) -> bool:
        cells = in_numeric_columns(record) if len(record.cells) == width else record.cells
        return not any(map(is_word, cells)) or (
            len(record.cells) == width and 2 * sum(map(is_number, cells)) >= len(cells)
        )

    def names_columns(record: _Record) -> bool:
        # Headers leave out the name of the row labels, and sometimes a trailing delimiter.
        return abs(len(record.cells) - width) <= 1 and sum(map(bool, record.cells)) >= max(1, width // 2 + 1)

    if not numeric:
        return (None, 0) if header is False else (records[0], 1)
    n_above = next((number for number, record in enumerate(records) if is_data(record)), len(records) - 1)
    above, first = records[:n_above], records[n_above]
    if header is False:
        return None, n_above
    if above and (names_columns(above[-1]) or (len(above[-1].cells) == width and above[-1].cells[-1])):
        has_units = (
            n_above > 1
            and width > 1
            and names_columns(above[-2])
            and not above[-2].cells[0].startswith("#")
            and above[-2].lines.stop == above[-1].lines.start
        )
        return above[-2 if has_units else -1], n_above
    if header:
        return first, n_above + 1
    if above and not above[-1].cells[0].startswith("#") and (width == 2 or any(above[-1].cells[1:])):
        return above[-1], n_above  # to be refused, since it does not match the rows
    below = [in_numeric_columns(record) for record in records[n_above + 1 :]]
    cells = in_numeric_columns(first)
    if cells[:1] == [""] and width > 1:
        if are_positions(first.cells[1:]) and below and below[0][:1] == ["0"]:
            return first, n_above + 1  # pandas' default labels, for rows and columns
        cells, below = cells[1:], [row[1:] for row in below]
    if any(map(is_word, cells)) or _could_be_labels(cells, below):
        raise ValueError(f"In {where}, {first} could be a header or data. {_HEADER_OPTIONS}")
    return None, n_above


def _could_be_labels(first: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether a row of numbers looks like years, wavelengths or pandas' default column labels."""
    if not first or not any(below) or not all(cell.replace(".", "", 1).isdecimal() for cell in first):
        return False
    whole_below = np.mean([cell.isdecimal() for cells in below for cell in cells])
    if are_positions(first):
        return len(first) > 2 or bool(whole_below < 0.5)
    if len(first) < 2 or not all(float(left) < float(right) for left, right in pairwise(first)):
        return False
    if all(cell.isdecimal() for cell in first) and whole_below < 0.5:
        return True
    steps = np.diff([float(cell) for cell in first])
    return len(first) > 4 and bool(steps.max() < 2 * steps.min())


def _names(heading: _Record | None, cells_by_column: Sequence[Sequence[str]], where: str) -> list[str]:
    """A name, which may be blank, for each column."""
    width = len(cells_by_column)
    if heading is None:
        return [""] * width
    # numpy.savetxt writes its header as a comment.
    names = [heading.cells[0].removeprefix("# "), *heading.cells[1:]]
    if len(names) == width or (len(names) > width and not names[-1]):
        return names[:width]
    if len(names) < width:
        labels = cells_by_column[0]
        if not any(cells_by_column[-1]):
            return [*names, ""]
        # R's write.table gives its row names no cell in the header. Under one name, "1,5" may be one number.
        if width > 2 and len(set(labels)) == len(labels) and all(c.isdecimal() or is_word(c) for c in labels):
            return ["", *names]
    raise ValueError(
        f"In {where}, {heading} names {len(names)} columns, but the rows have {width}. Correct it, pass "
        "header=False (--no-header) to ignore it, or delimiter=';' (--delimiter) if commas are decimal marks."
    )


def _describe(cells: Sequence[str], name: str, position: int, *, has_header: bool, is_alone: bool) -> Column:
    present = [cell for cell in cells if cell not in MISSING]
    is_trailing_delimiter = not name and position > 0 and bool(cells) and not any(cells)
    is_row_label = has_header and not is_alone and (name == SAVED_INDEX or not (name or position))
    is_index = is_row_label or is_trailing_delimiter
    words = list(filter(is_word, present))
    if 2 * len(words) > len(present):
        return Column(None, f"text such as {words[0][:40]!r}", is_index)
    if present and BOOLEANS.issuperset(present):
        return Column(np.dtype(np.bool_), is_index=is_index)
    may_count = position == 0 and not is_alone and len(present) > 3 and present[0].isdecimal()
    counts_rows = may_count and present == [str(int(present[0]) + row) for row in range(len(present))]
    return Column(np.dtype(np.float64), is_index=is_index, counts_rows=counts_rows)
