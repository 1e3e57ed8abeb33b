"""Tables: Parquet and delimited text files, and pandas and Dask dataframes."""

import sys
from typing import Any


def is_table(source: Any) -> bool:
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(source, pandas.DataFrame | pandas.Series):
        return True
    return isinstance(source, str) and source.endswith((".csv", ".tsv", ".parquet"))
