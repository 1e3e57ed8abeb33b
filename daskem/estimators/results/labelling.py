"""Results for each row, for mixtures and HMMs alike."""

import sys
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from daskem import data
from daskem.blocks import Block
from daskem.data import Output, Rows
from daskem.data.output.destination import check_output, locate_output
from daskem.data.output.keeping import keeping, kept_values
from daskem.data.output.writing import RASTER_OUTPUTS, table_format_of
from daskem.data.rows import Box, Data, RowResult
from daskem.engine.passes.screening import Place, Places, Screen
from daskem.estimators.results.profiles import profiles_of
from daskem.records import Array
from daskem.remote.paths import PathLike, StorageOptions, suffix_of


def outputs_for(wanted: Collection[str], n_components: int, label_dtype: type = np.intp) -> dict[str, Output]:
    by_component = {
        "probability": Output(np.float64, "component", range(n_components)),
        "label": Output(label_dtype, None, range(n_components), -1),
    }
    return {name: by_component.get(name) or Output(np.float64) for name in wanted}


def map_screened(
    rows: Rows,
    screen: Screen,
    function: Callable[[Block, Place], Mapping[str, Array]],
    outputs: Mapping[str, Output],
    places: Places = Places(),  # noqa: B008
) -> dict[str, RowResult]:
    """`rows.map` for a function of screened rows. Those that are left out get each output's fill."""
    return rows.map(partial(_on_part, screen, function, places, dict(outputs), rows.kept), {**rows.kept, **outputs})


def map_to_values(rows: Rows, function: Callable[[Block], Array]) -> RowResult:
    """A result in the shape of the data itself."""
    outputs = {"values": Output(np.float64, "feature", rows.feature_names or range(rows.n_features))}
    return map_screened(rows, Screen("marginalize", rows.feature_names), partial(_values, function), outputs)["values"]


def _values(function: Callable[[Block], Array], block: Block, place: Place) -> dict[str, Array]:
    return {"values": function(block)}


def _on_part(
    screen: Screen,
    function: Callable[[Block, Place], Mapping[str, Array]],
    places: Places,
    outputs: Mapping[str, Output],
    kept: Mapping[str, Output],
    read: Block,
    number: int,
    region: Box | None,
) -> Mapping[str, Array]:
    unweighted = read if read.stored_weights is None else read.replace(stored_weights=None)
    block, place = screen(unweighted, places.of(number, region))
    with screen.naming_columns():
        results = function(block, place)
    filled = {title: kept_values(title, output, read) for title, output in kept.items()}
    if place.kept is None:
        return {**filled, **results}
    for name, output in outputs.items():
        filled[name] = np.full((place.n_read, *results[name].shape[1:]), output.fill, output.dtype)
        filled[name][place.kept] = results[name]
    return filled


class Labelling:
    """`classify` and `write`, from one method that gives any results of rows."""

    _classified: tuple[str, ...]

    @abstractmethod
    def _open(self, X: Data, sample_weight: Data = None) -> Rows: ...

    def _open_for_results(self, X: Data) -> tuple[Rows, dict[str, Any]]:
        """The rows, and the options for `_results`."""
        return self._open(X), {}

    @abstractmethod
    def _results(self, rows: Rows, outputs: Mapping[str, Output], **options: Any) -> dict[str, RowResult]: ...

    @abstractmethod
    def _n_components(self) -> int: ...

    def _outputs(self, proba: bool, labels_only: bool = False, tails: bool = False) -> dict[str, Output]:
        if tails and not hasattr(self, "tail_probability"):
            raise ValueError(f"Tail probabilities are for mixtures, and this is a {type(self).__name__}.")
        wanted = [
            *(["label"] if labels_only else self._classified),
            *["tail_probability"] * tails,
            *["probability"] * proba,
        ]
        return outputs_for(wanted, self._n_components(), np.int32)

    def classify(self, X: Data, *, proba: bool = False, tail_probability: bool = False, **options: Any) -> RowResult:
        """Each row's "label", its "confidence" and, for mixtures, its "log_density", from one read.

        Parameters
        ----------
        X : data
        proba : bool, default False
            Add the "probability" of every component.
        tail_probability : bool, default False
            Add a mixture's "tail_probability".
        **options
            For an HMM, `lengths`, and `filter=True` for results that go by the steps up to each alone.

        Returns
        -------
        A dict of arrays of the input's kind, or for xarray input a Dataset. Compute lazy ones together.
        """
        rows, options = self._open_for_results(X, **options)
        results = self._results(rows, self._outputs(proba, tails=tail_probability), **options)
        xarray = sys.modules.get("xarray")
        return xarray.Dataset(results) if xarray and isinstance(results["label"], xarray.DataArray) else results

    def write(
        self,
        X: Data,
        path: PathLike,
        *,
        proba: bool = False,
        labels_only: bool = False,
        tail_probability: bool = False,
        keep: str | Sequence[str] = (),
        overwrite: bool = False,
        storage_options: StorageOptions = None,
        **options: Any,
    ) -> None:
        """Write what `classify` gives to zarr, or by the suffix to Parquet, CSV, netCDF or GeoTIFF, in bounded memory.

        The output appears only once it is complete. With `labels_only`, a zarr output is a single array
        unless the input has coordinates. A URL in the data's own bucket needs no `storage_options`.
        `keep` names columns or variables of the input to carry along. A GeoTIFF holds the labels alone.
        """
        from daskem.runtime.schedulers import one_pool  # Dask is slow to import

        rows, options = self._open_for_results(X, **options)
        path = check_output(rows, locate_output(rows, path, storage_options), overwrite, "results")
        if (is_raster := suffix_of(path) in RASTER_OUTPUTS) and (proba or tail_probability or keep):
            raise ValueError("A GeoTIFF holds the labels alone. For more, write .zarr or .nc.")
        outputs = self._outputs(proba, labels_only or is_raster, tail_probability)
        with one_pool():
            rows = keeping(rows, keep, outputs, table_format_of(path) is not None) if keep else rows
            data.write(
                rows, self._results(rows, outputs, **options), {**rows.kept, **outputs}, path, overwrite=overwrite
            )

    def profiles(self, X: Data, quantiles: Sequence[float] = (0.05, 0.25, 0.5, 0.75, 0.95), **options: Any) -> Any:
        """Describe the rows of each label in the data's own units, whatever `preprocess` does. It takes two reads.

        Each feature gets its "count" of observations, "mean", "std" and quantiles, named as "5%" is, and each label its
        "size". The quantiles are those of a sample of 32,768 rows for each label, or fewer above 48 features.

        Returns
        -------
        For data with coordinates a Dataset of its variables, by "component" and "statistic". Otherwise a pandas frame.
        """
        rows, options = self._open_for_results(X, **options)
        outputs = outputs_for(["label"], self._n_components())
        labels = self._results(rows, outputs, **options)["label"]
        return profiles_of(rows.raw, labels, self._outputs(False)["label"].labels, quantiles)
