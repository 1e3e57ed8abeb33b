"""GeoTIFF, COG and JPEG 2000 files, read by windows."""

import re
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path, PurePosixPath
from types import SimpleNamespace

import numpy as np
import rasterio
import xarray
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioIOError
from rasterio.windows import Window

from daskem.data.arrays.arrangement import BAND
from daskem.data.arrays.conventions import Gaps, decoding_of
from daskem.data.arrays.files import FileSource
from daskem.data.arrays.labelled import labels_in
from daskem.data.arrays.sources import Group, Load, Source, Variable
from daskem.data.rows import Box
from daskem.records import Array, Tree
from daskem.remote.paths import Location, RemotePath


def _opened(path: Location) -> Tree:
    return rasterio.open(path) if isinstance(path, Path) else rasterio.open(path.path, opener=path.filesystem)


@dataclass(frozen=True)
class _Bands:
    """Reads some of a file's bands. It pickles small."""

    indexes: tuple[int, ...]
    is_masked: bool
    scales: tuple[float, ...] | None
    offsets: tuple[float, ...]

    def __call__(self, path: Location, box: Box) -> Array:
        *bands, rows, columns = box
        own = bands[0] if bands else 0
        try:
            with _opened(path) as file:
                indexes = np.array(self.indexes)[own].tolist()
                values: Array = file.read(indexes, window=Window.from_slices(rows, columns), masked=self.is_masked)
        except RasterioIOError as error:
            raise ValueError(
                f"{path} is damaged or incomplete ({error.__cause__ or error}). Write it again."
            ) from error
        if self.scales is None:
            return values
        scales, offsets = (np.array(each)[own][..., None, None] for each in (self.scales, self.offsets))
        return np.ma.MaskedArray(values * scales + offsets)


class _RemoteSource(Source):
    is_remote = pickles_small = True

    def __init__(self, path: RemotePath, layout: Tree, read: _Bands) -> None:
        self.shape, self.dtype, self.chunks, self.paths = layout.shape, layout.dtype, layout.chunks, (str(path),)
        self._read = partial(read, path)

    def loader(self, box: Box) -> Load:
        return partial(self._read, box)


def _variable(path: Location, drops_lone_band: bool) -> tuple[Variable, tuple[Tree, ...]]:
    """With its grid."""
    try:
        with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning), _opened(path) as file:
            return _described(path, file, drops_lone_band), (file.shape, file.transform, file.crs)
    except RasterioIOError as error:
        raise ValueError(f"{path} cannot be read as a raster: {error}") from error


def _described(path: Location, file: Tree, drops_lone_band: bool) -> Variable:
    bands = [band for band in range(file.count) if file.colorinterp[band] != ColorInterp.alpha]
    scales, offsets, names = (
        tuple(each[band] for band in bands) for each in (file.scales, file.offsets, file.descriptions)
    )
    is_packed = set(scales) != {1} or set(offsets) != {0}
    # A lone value for missing cells is quicker to compare than GDAL's masks are to read.
    is_masked = is_packed or any(MaskFlags.per_dataset in file.mask_flag_enums[band] for band in bands)
    read = _Bands(tuple(band + 1 for band in bands), is_masked, scales if is_packed else None, offsets)
    axes, dtype = slice(drops_lone_band and len(bands) == 1, None), np.dtype(float if is_packed else file.dtypes[0])
    layout = SimpleNamespace(
        shape=(len(bands), *file.shape)[axes], chunks=(len(bands), *file.block_shapes[0])[axes], dtype=dtype
    )
    source = FileSource(path, layout, read) if isinstance(path, Path) else _RemoteSource(path, layout, read)
    source.masked, grid = is_masked, file.transform
    coords: dict[str, Tree] = {}
    if grid.is_rectilinear and not grid.is_identity and not grid.b:
        coords = {
            "y": grid.f + grid.e * (np.arange(file.height) + 0.5),
            "x": grid.c + grid.a * (np.arange(file.width) + 0.5),
        }
    if all(names) and len(set(names)) == len(names) and len(layout.shape) == 3:
        coords[BAND] = list(names)
    attrs: dict[Hashable, Tree] = {} if grid.is_identity else {"transform": list(grid)[:6]}
    if file.crs:
        coords["spatial_ref"] = (
            (),
            0,
            {"crs_wkt": file.crs.to_wkt(), "GeoTransform": " ".join(map(str, grid.to_gdal()))},
        )
        attrs["grid_mapping"] = "spatial_ref"
    decoding = None if is_masked or file.nodata is None else decoding_of({"nodata": file.nodata}, dtype)
    labelled = xarray.Dataset(coords=coords).coords
    return Variable(source, tuple([BAND, "y", "x"][axes]), attrs, labelled, decoding, partial(labels_in, labelled))


def open_raster(path: Location, drops_lone_band: bool = False) -> Variable:
    return _variable(path, drops_lone_band)[0]


def open_bands(paths: Sequence[Location], title: str) -> Group:
    """One variable a file. Files on another grid than the first that is used are refused."""
    by_name, grids = dict(zip(_band_names(paths), paths, strict=True)), {}

    def get(name: str, gaps: Gaps) -> Variable | None:
        if name not in by_name:
            return None
        variable, grids[name] = _variable(by_name[name], True)
        first = next(iter(grids))
        for what, own, theirs in zip(("size", "transform", "CRS"), grids[name], grids[first], strict=True):
            if own != theirs:
                raise ValueError(
                    f"{by_name[name].name} is not on the grid of {by_name[first].name}: its {what} differs. "
                    f"Choose among {list(by_name)} with variables= (--variables), or resample it first."
                )
        return variable

    return Group(title, get, lambda: list(by_name), is_dataset=True)


def _band_names(paths: Sequence[Location]) -> list[str]:
    """Without the words that all share, such as the scene's id, so that they serve for another scene too."""
    stems = [PurePosixPath(path.name).stem for path in paths]
    if len(set(stems)) < len(stems):
        raise ValueError(f"Two of the files have the same name: {list(map(str, paths))}. Give those of one scene.")
    words = [re.split(r"(?<=[_.-])", f"{stem}_") for stem in stems]
    start = _n_shared(words)
    end = _n_shared([each[start + 1 :][::-1] for each in words])
    return ["".join(each[start : len(each) - end])[:-1] or stem for each, stem in zip(words, stems, strict=True)]


def _n_shared(names: Sequence[Sequence[str]]) -> int:
    """Of their first words. A lone name shares none."""
    return sum(1 for _ in takewhile(lambda words: len(words) > len(set(words)) == 1, zip(*names, strict=False)))
