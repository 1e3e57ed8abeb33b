"""Results as one Parquet or CSV file."""

import os
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from daskem.data.output.batches import Columns, batches
from daskem.data.output.destination import MARK
from daskem.data.rows import Output, RowResult, Rows
from daskem.data.tables.table import unique_names

# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
_FORMULA_START = r"^([=+\-@\t\r])"


def write_table(
    rows: Rows,
    results: Mapping[str, RowResult],
    outputs: Mapping[str, Output],
    path: Path,
    format: Literal["parquet", "csv"],
) -> None:
    """Write what `rows.map` gave, a few parts at a time, with the rows in order."""
    with closing(batches(rows, results, outputs, path.parent)) as columns:
        tables = map(_arrow_table, columns)
        if format == "csv":
            tables = map(_for_spreadsheets, tables)
        # A batch of no rows may not know the type of its text.
        first = next(tables)
        while not first.num_rows and (following := next(tables, None)) is not None:
            first = following
        with _writer(os.fspath(path), first.schema, format) as writer:
            writer.write_table(first)
            for table in tables:
                if table.num_rows:
                    writer.write_table(table.cast(first.schema))


def _writer(
    path: str, schema: pa.Schema, format: Literal["parquet", "csv"]
) -> pyarrow.csv.CSVWriter | pyarrow.parquet.ParquetWriter:
    if format == "csv":
        return pyarrow.csv.CSVWriter(path, schema)
    return pyarrow.parquet.ParquetWriter(
        path, schema.with_metadata({MARK: "results"}), compression="zstd", write_page_checksum=True
    )


def _arrow_table(columns: Columns) -> pa.Table:
    names = unique_names([name for name, _ in columns], "With its index or coordinates, the output")
    arrays = []
    for _, values in columns:
        try:
            arrays.append(pa.array(values, from_pandas=True))
        except pa.ArrowInvalid, pa.ArrowTypeError:
            # Arrow has no type for model calendars' dates, or for labels of mixed types.
            arrays.append(pa.array([str(value) for value in values]))
    return pa.table(arrays, names=list(names))


def _for_spreadsheets(table: pa.Table) -> pa.Table:
    def inert(column: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if column.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
            return pc.replace_substring_regex(column, _FORMULA_START, r"'\1")
        return column

    names = inert(pa.array(table.column_names)).to_pylist()
    return pa.table([inert(column) for column in table.columns], names=names)
