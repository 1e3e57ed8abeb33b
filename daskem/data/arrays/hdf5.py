"""HDF5 files as sources."""

from collections.abc import Hashable
from functools import partial
from math import prod
from pathlib import Path

import h5py
import numpy as np

from daskem.data.arrays.conventions import Gaps, ambiguous_gaps, decoding_of, holds_dates
from daskem.data.arrays.files import FileSource
from daskem.data.arrays.labelled import decoded_dates
from daskem.data.arrays.sources import Group, MemorySource, Variable
from daskem.data.rows import SPARSE, Box
from daskem.records import Array


def open_hdf5(path: Path, inner: str, gaps: Gaps) -> Variable | Group:
    if not h5py.is_hdf5(path):
        raise ValueError(f"{path} is not an HDF5 file. Check that it is complete and has the right suffix.")

    def get(name: str, gaps: Gaps) -> Variable | None:
        with h5py.File(path, "r") as file:
            node = file.get(name := f"/{inner}/{name}".rstrip("/") or "/")
            if node is None and file.attrs.get("encoding-type") == "anndata":
                own = file["obs"].attrs["_index"] if name.strip("/") == "obs_names" else name.strip("/")
                node = file.get(name := f"/obs/{own}")
            if node is not None and node.attrs.get("encoding-type") in ("csr_matrix", "csc_matrix"):
                raise ValueError(SPARSE)
            if node is not None and (labels := _annotation(node)) is not None:
                return Variable(MemorySource(labels))
            return _variable(path, name, node, gaps) if isinstance(node, h5py.Dataset) else None

    def list_names() -> list[str]:
        names: list[str] = []
        with h5py.File(path, "r") as file:
            group = file[inner or "/"]
            group.visit(names.append)
            return [name for name in names if isinstance(group[name], h5py.Dataset)]

    with h5py.File(path, "r") as file:
        if inner and inner not in file:
            raise FileNotFoundError(f"{path} holds nothing named {inner!r}. It has: {', '.join(file)}.")
    return get("", gaps) or Group(f"The HDF5 file {path}", get, list_names)


def _annotation(node: h5py.Dataset | h5py.Group) -> Array | None:
    """AnnData's columns of text or categories, and those with nulls."""

    def read(array: h5py.Dataset) -> Array:
        return np.asarray((array.asstr() if h5py.check_string_dtype(array.dtype) else array)[:])

    kind = str(node.attrs.get("encoding-type"))
    if kind == "categorical":
        labels, codes = read(node["categories"]), read(node["codes"])
        return np.asarray(
            (np.append(labels.astype(object), np.array(None)) if codes.min(initial=0) < 0 else labels)[codes]
        )
    if kind.startswith("nullable"):
        return np.where(read(node["mask"]), np.array(None), read(node["values"]))
    return read(node) if kind == "string-array" else None


def open_h5py_object(node: h5py.Dataset | h5py.Group, gaps: Gaps) -> Variable | Group:
    if node.file.mode != "r":
        node.file.flush()
    return open_hdf5(Path(node.file.filename).absolute(), node.name.strip("/"), gaps)


def _variable(path: Path, name: str, dataset: h5py.Dataset, gaps: Gaps) -> Variable:
    attrs = {key: dataset.attrs[key] for key in dataset.attrs if key not in ("DIMENSION_LIST", "REFERENCE_LIST")}
    decoding = decoding_of(attrs, dataset.dtype, is_netcdf="_NCProperties" in dataset.file.attrs)
    if dataset.dtype.kind in "biuf" and dataset.size:
        fill = gaps.doubt(np.full(1, dataset.fillvalue, dataset.dtype), attrs, decoding)
        if fill is not None and (lacking := _unwritten(dataset)):
            raise ambiguous_gaps(f"{path}{name}", lacking, fill)
    scales = [axis[0] if len(axis) else None for axis in dataset.dims]
    dims = tuple(
        axis.label or ("" if scale is None else scale.name.rpartition("/")[2])
        for axis, scale in zip(dataset.dims, scales, strict=True)
    )
    source = FileSource(path, dataset, partial(_read, name))
    if not all(dims) or len(set(dims)) < len(dims):
        return Variable(source, None, attrs, decoding=decoding)
    places = {
        dim: scale.name for dim, scale in zip(dims, scales, strict=True) if scale is not None and _has_values(scale)
    }
    return Variable(source, dims, attrs, decoding=decoding, labels=partial(_labels, path, places))


def _has_values(scale: h5py.Dataset) -> bool:
    """netCDF stands in for a dimension without a coordinate with a scale that it never writes."""
    return bool(scale.id.get_storage_size())


def _labels(path: Path, places: dict[Hashable, str], dim: Hashable) -> Array | None:
    if dim not in places:
        return None
    with h5py.File(path, "r") as file:
        scale = file[places[dim]]
        values: Array = (scale.asstr() if h5py.check_string_dtype(scale.dtype) else scale)[:]
        attrs = {key: np.asarray(scale.attrs[key], str).item() for key in ("units", "calendar") if key in scale.attrs}
    return decoded_dates(values, attrs) if holds_dates(attrs) else values  # type: ignore[arg-type]


def _unwritten(dataset: h5py.Dataset) -> str | None:
    """In words. HDF5 answers with the fill value there, also for a virtual source that it cannot find."""
    if dataset.is_virtual:
        sources = dataset.virtual_sources()
        if lost := [each.file_name for each in sources if not _is_found(dataset, each.file_name, each.dset_name)]:
            return f"the chunks of its virtual source {lost[0]}"
        is_covered = sum(each.vspace.get_select_npoints() for each in sources) >= dataset.size
        return None if is_covered else "chunks that no virtual source covers"
    if dataset.chunks is None:
        return None if dataset.id.get_storage_size() or dataset.external else "all its chunks"
    expected = prod(-(-size // step) for size, step in zip(dataset.shape, dataset.chunks, strict=True))
    n_absent = expected - dataset.id.get_num_chunks()
    return f"{n_absent} of its {expected} chunks" if n_absent > 0 else None


def _is_found(dataset: h5py.Dataset, file_name: str, name: str) -> bool:
    """Where HDF5 looks: as named, then under its prefix, then beside the file."""
    own, prefix = Path(dataset.file.filename), dataset.id.get_access_plist().get_virtual_prefix().decode()
    given = own if file_name == "." else Path(file_name)
    relative = given.name if given.is_absolute() else given
    for path in (
        *([given] if given.is_absolute() else []),
        Path(prefix or own.parent, relative),
        own.parent / relative,
        given,
    ):
        if h5py.is_hdf5(path):
            with h5py.File(path, "r") as file:
                return name in file and not _unwritten(file[name])
    return False


def _read(name: str, path: Path, box: Box) -> Array:
    with h5py.File(path, "r") as file:
        try:
            return np.asarray(file[name][box])
        except OSError as error:
            if error.errno is not None:
                raise
            raise ValueError(f"{name} in {path} has a corrupt chunk ({error}). Write it again.") from error
