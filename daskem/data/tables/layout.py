"""Where the table lies in a text file: its header, its columns and its first row of data.

The header is the first line that spans the table, and every line below it is data. Only titles and comments are
skipped, above it. Where that is in doubt, the file is refused.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from daskem.data.labels import are_positions
from daskem.data.tables.dialect import BOOLEANS, MISSING, find_decimal, find_delimiter, is_doubtful, is_number, is_word
from daskem.data.tables.table import SAVED_INDEX, Column, TextOptions, unique_names

_NAME = re.compile(r"(?![<>]|#[A-Z0/]+[!?]$).*[^\W\d_]")
"""Unlike ?, <LOD and #DIV/0!, which stand where a number should."""
_COMMENT = re.compile(r"#(?![A-Z0/]+[!?]$|N/A$)")


@dataclass(frozen=True)
class Layout:
    delimiter: str
    decimal: str | None
    """None if no number tells."""
    doubtful: dict[str, str]
    """By column, a cell that cannot be read without knowing the decimal mark."""
    columns: dict[str, Column]
    """One for each cell of a row."""
    named: bool
    start: int
    """The offset of the data in bytes."""
    newline: bytes
    multiline: bool
    """Whether quoted cells hold line breaks, so that not every line starts a row."""


@dataclass(frozen=True)
class Row:
    cells: list[str]
    lines: range

    def __str__(self) -> str:
        return f"line {self.lines.start + 1} ({' | '.join(self.cells)[:80]})"


def find_layout(raw_lines: Sequence[bytes], where: str, options: TextOptions) -> Layout:
    """Study the first lines of a file."""
    skipped = {int(number) - 1 for number in np.ravel(options.skip_lines or [])}
    lines = ["\n" if n in skipped else line.decode("utf-8-sig", errors="replace") for n, line in enumerate(raw_lines)]
    if any("\0" in line for line in lines):
        raise ValueError(f"{where} is not UTF-8 text. Save it as 'CSV UTF-8'.")
    delimiter = options.delimiter or find_delimiter(lines)
    if not (rows := list(split_rows(lines, delimiter))):
        raise ValueError(f"{where} is empty.")
    lower = [row.cells for row in rows[len(rows) // 2 :]]
    width = Counter(map(len, lower)).most_common(1)[0][0]
    by_column = zip(*(cells for cells in lower if len(cells) == width), strict=True)
    numeric = [j for j, cells in enumerate(by_column) if sum(map(is_number, cells)) >= max(1, sum(map(is_word, cells)))]
    heading, n_above = _Top(rows, width, numeric, where).find_heading(options.header)
    data = [row for row in rows[n_above:] if len(row.cells) == width]
    first_line = max([rows[n_above - 1].lines.stop if n_above else 0, *(number + 1 for number in skipped)])
    if min(skipped, default=0) < 0 or first_line > (rows[n_above].lines.start if rows[n_above:] else len(lines)):
        raise ValueError(f"skip_lines takes the numbers, from 1, of lines above the data in {where}. Mask other rows.")
    cells_by_column = list(zip(*(row.cells for row in data), strict=True)) or [()] * width
    names = _names(heading, cells_by_column, where)
    columns = [
        _describe(data, name, j, has_header=heading is not None, is_alone=width == 1) for j, name in enumerate(names)
    ]
    named = not are_positions([name for name in names if name])
    names = [name or ("column {}" if heading else "{}").format(j) for j, name in enumerate(names)]
    return Layout(
        delimiter=delimiter,
        decimal=options.decimal or find_decimal(cell for j in numeric for cell in cells_by_column[j]),
        doubtful={names[j]: cell for j in numeric for cell in cells_by_column[j][::-1] if is_doubtful(cell, delimiter)},
        columns=dict(zip(unique_names(names, where), columns, strict=True)),
        named=named,
        start=sum(map(len, raw_lines[:first_line])),
        newline=b"\n" if any(line.endswith(b"\n") for line in raw_lines) else b"\r",
        multiline=any(len(row.lines) > 1 for row in data),
    )


def split_rows(lines: Iterable[str], delimiter: str, first_line: int = 0) -> Iterator[Row]:
    """Those that are not blank."""
    reader, start = csv.reader(lines, delimiter=delimiter), first_line
    for cells in reader:
        if any(stripped := [cell.strip() for cell in cells]):
            yield Row(stripped, range(start, first_line + reader.line_num))
        start = first_line + reader.line_num


@dataclass(frozen=True)
class _Top:
    rows: Sequence[Row]
    width: int
    numeric: Sequence[int]
    """The columns that hold numbers further down."""
    where: str

    def find_heading(self, header: bool | None) -> tuple[Row | None, int]:
        """The header, and the number of rows above the data."""
        if not self.numeric:
            return (None, 0) if header is False else (self.rows[0], 1)
        n_titles = next(number for number in range(len(self.rows)) if not self._is_title(number))
        first, below = self.rows[n_titles], [self._in_numeric_columns(row) for row in self.rows[n_titles + 1 :]]
        if header or (header is None and self._names_columns(first)):
            return first, n_titles + 1
        # Without a header nothing marks where the table begins, so only what cannot be a row is skipped.
        for number, row in enumerate(self.rows[:n_titles]):
            if len(row.cells) > 1 and not _COMMENT.match(row.cells[0]):
                first, n_titles = row, number
                break
        cells = self._in_numeric_columns(first)
        if header is None and cells[:1] == [""] and self.width > 1:
            if are_positions(first.cells[1:]) and below and below[0][:1] == ["0"]:
                return first, n_titles + 1  # pandas' default labels, for rows and columns
            cells, below = cells[1:], [row[1:] for row in below]
        if header is None and (any(map(is_word, cells)) or _could_be_labels(cells, below)):
            raise ValueError(
                f"In {self.where}, {first} could be a header or data. Pass header=True (--header) if it names the "
                f"columns, header=False (--no-header) if it is data, or skip_lines={first.lines.start + 1} "
                "(--skip-lines) if it is neither."
            )
        return None, n_titles

    def _in_numeric_columns(self, row: Row) -> list[str]:
        return [row.cells[j] for j in self.numeric] if len(row.cells) == self.width else row.cells

    def _names_columns(self, row: Row) -> bool:
        """Mostly with words, and else with whole numbers such as years."""
        cells = [cell for cell in self._in_numeric_columns(row) if cell not in MISSING]
        others = [cell for cell in cells if is_number(cell) or not _NAME.match(cell)]
        is_wordy = 2 * len(others) < len(cells) and all(cell.isdecimal() or cell in "%#°" for cell in others)
        return is_wordy and abs(len(row.cells) - self.width) <= 1

    def _is_title(self, number: int) -> bool:
        row, *after = self.rows[number : number + 3]
        if not any(self._in_numeric_columns(row)):  # a title may stand above a column of text
            filled = (each for each in self.rows[number:] if any(self._in_numeric_columns(each)))
            return self._names_columns(next(filled, row))
        if not after or not any(map(is_word, self._in_numeric_columns(row))):
            return False
        heading_follows = self._names_columns(after[0])
        if _COMMENT.match(row.cells[0]):  # numpy.savetxt writes its header as one
            return heading_follows or len(row.cells) != self.width or not self._names_columns(row)
        if abs(len(row.cells) - self.width) > 1 or 2 * sum(map(bool, row.cells)) <= self.width:
            if len(row.cells) == 1 and self.width == 2:  # it may name one column of numbers with decimal commas
                return heading_follows
            return heading_follows or len(row.cells) != self.width or not row.cells[-1]
        is_set_apart = row.lines.stop < after[0].lines.start and after[0].lines.stop == after[-1].lines.start
        return heading_follows and (is_set_apart or (len(row.cells) < self.width and is_word(after[0].cells[0])))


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


def _names(heading: Row | None, cells_by_column: Sequence[Sequence[str]], where: str) -> list[str]:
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
        f"skip_lines={heading.lines.start + 1} (--skip-lines) to ignore it, "
        "or delimiter=';' (--delimiter) if commas are decimal marks."
    )


def _describe(data: Sequence[Row], name: str, position: int, *, has_header: bool, is_alone: bool) -> Column:
    cells = [row.cells[position] for row in data]
    present = [cell for cell in cells if cell not in MISSING]
    is_trailing_delimiter = not name and position > 0 and bool(cells) and not any(cells)
    is_row_label = has_header and not is_alone and (name == SAVED_INDEX or not (name or position))
    is_index = is_row_label or is_trailing_delimiter
    words = list(filter(is_word, present))
    if 2 * len(words) > len(present):
        content = f"text such as {words[0][:40]!r}, in line {data[cells.index(words[0])].lines.start + 1}"
        return Column(None, content, is_index, holds_labels=True)
    if present and BOOLEANS.issuperset(present):
        return Column(np.dtype(np.bool_), is_index=is_index)
    may_count = position == 0 and not is_alone and len(present) > 3 and present[0].isdecimal()
    counts_rows = may_count and present == [str(int(present[0]) + row) for row in range(len(present))]
    return Column(np.dtype(np.float64), is_index=is_index, counts_rows=counts_rows)
