"""Columns of the input that are carried into written results."""

from collections.abc import Collection, Sequence
from functools import partial

import numpy as np

from daskem.blocks import Block
from daskem.data.description import probe
from daskem.data.opening import with_columns
from daskem.data.rows import KEPT, Output, Rows
from daskem.records import Array


def keeping(rows: Rows, names: str | Sequence[str], taken: Collection[str], is_table: bool) -> Rows:
    """A table's writer takes any objects, such as whole numbers with nulls. Other formats have one type for each."""
    titles = {name: name.removeprefix("obs/") for name in ([names] if isinstance(names, str) else names)}
    if clashes := [title for title in titles.values() if title in taken]:
        raise ValueError(f"keep has {clashes}, which the results have too. Rename that column.")
    rows = with_columns(rows, *((KEPT + title, name) for name, title in titles.items()))
    types = probe(rows, partial(_types, list(titles.values())))
    rows.kept = {
        title: Output(
            object if dtype.kind in "OUST" or (is_table and dtype.kind in "biu") else dtype,
            fill=None if is_table else "",
        )
        for title, dtype in types.items()
    }
    return rows


def _types(titles: Sequence[str], read: Block) -> dict[str, np.dtype]:
    return {title: read.side[KEPT + title].dtype for title in titles}


def kept_values(title: str, output: Output, read: Block) -> Array:
    values = read.side[KEPT + title]
    if output.fill == "" and output.dtype is object:
        return np.array(["" if each is None or each != each else str(each) for each in values], object)
    if np.dtype(output.dtype).kind in "biu" and values.dtype.kind not in "biu":
        raise ValueError(
            f"The kept column {title!r} has whole numbers and nulls. Write Parquet or CSV, which can hold both."
        )
    return values
