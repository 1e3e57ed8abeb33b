"""Tables for a terminal and for a notebook. Users' text stays text in both."""

import html
from collections.abc import Mapping, Sequence

import numpy as np

from daskem.records import Array

MAX_ROWS, _MAX_FEATURES = 40, 6


def by_feature(title: str, values: Array, names: Sequence[str] | None) -> dict[str, Array]:
    """A column for each of the first few features of a (components, features) array."""
    labels = names or [str(j) for j in range(values.shape[1])]
    columns = {f"{title} {label}": column for label, column in zip(labels[:_MAX_FEATURES], values.T, strict=False)}
    if len(labels) > _MAX_FEATURES:
        columns[f"{title}: {len(labels) - _MAX_FEATURES} more"] = np.full(len(values), "…")
    return columns


def by_answer(categories: Sequence[Array], tables: Sequence[Array], names: Sequence[str] | None) -> dict[str, Array]:
    """Each component's likeliest category of the first few features, with its probability."""
    cells = [
        [f"{labels[row.argmax()]} ({row.max():.0%})" for row in table]
        for labels, table in zip(categories, tables, strict=True)
    ]
    return by_feature("mode", np.array(cells).T, names)


def passes(count: int) -> str:
    return "1 pass" if count == 1 else f"{count} passes"


def printable(text: str) -> str:
    """Without the control characters that a terminal would obey."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.5g}" if abs(value) < 1e3 or abs(value) > 1e15 else f"{value:.1f}"
    return printable(str(value))


def _cells(columns: Mapping[str, Array], max_rows: int) -> list[list[str]]:
    rows = [[_cell(value) for value in row] for row in zip(*columns.values(), strict=True)]
    if len(rows) > max_rows:
        rows[max_rows:] = [[f"{len(rows) - max_rows} more", *["…"] * (len(columns) - 1)]]
    return [[printable(name) for name in columns], *rows] if columns else []


def as_text(headline: str, columns: Mapping[str, Array], max_rows: int = MAX_ROWS) -> str:
    cells = _cells(columns, max_rows)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join([headline, *("  ".join(map(str.rjust, row, widths, strict=True)) for row in cells)])


def as_html(headline: str, columns: Mapping[str, Array], max_rows: int = MAX_ROWS) -> str:
    lines = [
        "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
        for number, row in enumerate(_cells(columns, max_rows))
        for tag in ["td" if number else "th"]
    ]
    return f"<table><caption>{html.escape(headline)}</caption>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"
