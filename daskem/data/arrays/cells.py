"""AnnData objects, whose arrays go by the paths that they have in a file, such as "obsm/X_pca"."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from daskem.data.arrays.conventions import Gaps
from daskem.data.arrays.sources import Group, MemorySource, Variable
from daskem.data.labels import are_positions
from daskem.data.rows import Data
from daskem.records import Tree


def open_anndata(cells: Tree, open_array: Callable[[Data], Variable]) -> Group:
    def list_names() -> list[str]:
        tables = (
            f"{group}/{name}"
            for group in ("obsm", "layers", "obs")
            for name in getattr(cells, group)
            if name is not None
        )
        return [*["X"] * (cells.X is not None), *tables]

    def get(name: str, gaps: Gaps) -> Variable | None:
        group, _, inner = name.partition("/")
        if name in ("obs/_index", "obs_names"):
            return Variable(MemorySource(np.asarray(cells.obs_names, object)))
        if name in cells.obs or (group == "obs" and inner in cells.obs):
            from daskem.data.tables.frames import plain_column

            return Variable(MemorySource(plain_column(cells.obs[name if name in cells.obs else inner])))
        if name not in list_names():
            return None
        array = cells.X if name == "X" else getattr(cells, group)[inner]
        names = getattr(array, "columns", ()) if group == "obsm" else cells.var_names
        variable = open_array(array)
        return replace(
            variable, attrs={"feature_names": [] if are_positions(names := list(map(str, names))) else names}
        )

    return Group("The AnnData object", get, list_names)
