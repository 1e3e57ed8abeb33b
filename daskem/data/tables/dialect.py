"""How a text file spells its cells: the delimiter, the decimal mark and missing values."""

import csv
import re
from collections.abc import Iterable, Sequence

MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "-nan", "NULL", "null", "None", "<NA>"})
BOOLEANS = frozenset({"True", "TRUE", "true", "False", "FALSE", "false"})

# Wider than what can be parsed, so that a number in a strange form is reported instead of taken for a name.
_NUMBER = re.compile(r"[-+−(]?(?:[.,]?\d[\d.,\xa0\u202f]*(?:e[-+]?\d+)?|inf(?:inity)?)[-)%]?", re.IGNORECASE)
_FRACTION = re.compile(r"[-+]?\d*([.,])\d+(?:e[-+]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


csv.field_size_limit(2**31 - 1)  # or a long text cell would be an error


def is_number(cell: str) -> bool:
    return cell in BOOLEANS or _NUMBER.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return cell not in MISSING and not is_number(cell)


def find_delimiter(lines: Sequence[str]) -> str:
    """The usual delimiter that makes the largest share of the cells numbers."""
    # The last lines are data, whatever stands above the header.
    body = [line.rstrip() + "\n" for line in lines if line.strip()]
    body = body[len(body) // 2 :][-200:]

    def share_of_numbers(delimiter: str) -> float:
        cells = [cell.strip() for record in csv.reader(body, delimiter=delimiter) for cell in record]
        return sum(not is_word(cell) for cell in cells) / max(1, len(cells))

    # Commas may be decimal marks, so they come last. A delimiter stands on most lines, outside quotes.
    present = [mark for mark in "\t;|" if 2 * sum(len(row) > 1 for row in csv.reader(body, delimiter=mark)) > len(body)]
    return max([*present, ","], key=share_of_numbers)


def find_decimal(cells: Iterable[str]) -> str | None:
    """The mark of the numbers that can be read in one way only. 1,234 and 1.234 prove nothing."""
    marks = [match[1] for cell in cells if (match := _FRACTION.fullmatch(cell)) and not _THOUSANDS.fullmatch(cell)]
    return max(".,", key=marks.count) if marks else None


def is_doubtful(cell: str, delimiter: str) -> bool:
    """Whether it could be a fraction or have a thousands separator."""
    return _THOUSANDS.fullmatch(cell) is not None and (cell[-4] == "," or delimiter == ";")
