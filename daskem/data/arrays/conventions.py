"""What an array's attributes say of its numbers: packing and missing cells. They mean the same in every container."""

import base64
import struct
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from daskem.records import Array, Tree

type Attributes = Mapping[Hashable, Tree]

_SENTINELS = "_FillValue", "missing_value", "nodata"
DECODED_ATTRIBUTES = *_SENTINELS, "scale_factor", "add_offset", "valid_min", "valid_max", "valid_range", "_Unsigned"
_UNWRITTEN_REAL = 9.969209968386869e36
_UNWRITTEN_INTEGERS = {"i2": -32767, "u2": 65535, "i4": -2147483647, "u4": 2**32 - 1, "i8": 2 - 2**63, "u8": 2**64 - 2}
"""netCDF's default fill values. Elsewhere these integers are ordinary data."""


@dataclass(frozen=True)
class Decoding:
    """Turns stored numbers into real ones, with NaN for missing cells."""

    dtype: np.dtype
    """Of the result. The same as xarray would choose."""
    stored: np.dtype
    """What the bits stand for, which `_Unsigned` may change."""
    sentinels: tuple[np.generic, ...] = ()
    valid: tuple[Tree, Tree] = (None, None)
    scale: Tree = None
    offset: Tree = None
    valid_unpacked: tuple[Tree, Tree] = (None, None)

    def __call__(self, array: Array) -> Array:
        """The array itself where there is nothing to change."""
        if self.stored.kind != array.dtype.kind and array.dtype.kind in "iu":
            array = array.astype(self.stored)
        missing = _outside(array, *self.valid)
        for sentinel in self.sentinels:
            missing = _either(missing, array == sentinel)
        values = self._unpacked(array)
        if (missing := _either(missing, _outside(values, *self.valid_unpacked))) is None:
            return values
        values = values.copy(order="K") if values is array else values
        np.copyto(values, np.nan, where=missing)
        return values

    def _unpacked(self, array: Array) -> Array:
        values = array.astype(self.dtype, copy=self.scale is not None or self.offset is not None)
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        return values

    def after_xarray(self, dtype: np.dtype) -> Decoding:
        """What is left to do for values that xarray has unpacked, since it knows neither ranges nor `nodata`."""
        if dtype.kind != "f":
            return self

        def unpacked(value: Tree) -> Tree:
            return None if value is None else replace(self, dtype=dtype)._unpacked(np.array([value]))[0]

        low, high = map(unpacked, self.valid[::-1] if self.scale is not None and self.scale < 0 else self.valid)
        sentinels = tuple(map(unpacked, self.sentinels))
        return Decoding(dtype, dtype, sentinels, (low, high), valid_unpacked=self.valid_unpacked)


def decoding_of(attrs: Attributes, dtype: np.dtype, *, is_netcdf: bool = False) -> Decoding | None:
    """None where the numbers are to be taken as they are."""
    if dtype.kind not in "iuf":
        return None
    stored = dtype = dtype.newbyteorder("=")
    if dtype.kind != "f" and (flag := _text(attrs.get("_Unsigned")).lower()) in ("true", "false"):
        stored = np.dtype(f"{'u' if flag == 'true' else 'i'}{dtype.itemsize}")

    def as_stored(value: Tree) -> Tree:
        """None for what the type cannot hold."""
        if stored.kind == "f":
            with np.errstate(over="ignore"):
                return None if np.isnan(value) else stored.type(value)
        holders = (each for each in (stored, dtype) if np.iinfo(each).min <= value <= np.iinfo(each).max)
        holder = next(holders, None)
        return None if holder is None or value != int(value) else np.array(int(value), holder).astype(stored)[()]

    declared = [number for name in _SENTINELS for number in numbers_in(attrs.get(name))]
    if attrs.get("_FillValue") is None and dtype.kind == "f" and dtype.itemsize >= 4:
        declared.append(_UNWRITTEN_REAL)
    elif attrs.get("_FillValue") is None and is_netcdf and dtype.str[1:] in _UNWRITTEN_INTEGERS:
        declared.append(_UNWRITTEN_INTEGERS[dtype.str[1:]])
    sentinels = tuple(dict.fromkeys(each for each in map(as_stored, declared) if each is not None))
    scale, offset, least, most = (
        next(iter(numbers_in(attrs.get(name))), None)
        for name in ("scale_factor", "add_offset", "valid_min", "valid_max")
    )
    limits: Tree = both if len(both := numbers_in(attrs.get("valid_range"))) == 2 else (least, most)
    is_packed, is_limited = scale is not None or offset is not None, any(each is not None for each in limits)
    if not (sentinels or is_packed or is_limited or stored != dtype):
        return None
    result = _result_type(stored, scale, offset) if sentinels or is_packed or is_limited else stored
    # Limits are in the stored unit. Real ones on packed integers cannot be, as in NCEP's files.
    if is_packed and stored.kind != "f" and any(isinstance(each, float | np.floating) for each in limits):
        margin = abs(scale or 1) / 2
        low, high = (None if each is None else each + side * margin for each, side in zip(limits, (-1, 1), strict=True))
        return Decoding(result, stored, sentinels, (None, None), scale, offset, (low, high))
    low, high = (each if each is None or as_stored(each) is None else as_stored(each) for each in limits)
    return Decoding(result, stored, sentinels, (low, high), scale, offset)


def holds_dates(attrs: Attributes) -> bool:
    return " since " in _text(attrs.get("units"))


def _result_type(stored: np.dtype, scale: Tree, offset: Tree) -> np.dtype:
    if scale is None and offset is None:
        return np.result_type(stored, np.float32)
    is_single = all(isinstance(each, np.float32) for each in (scale, *([] if offset is None else [offset])))
    return np.result_type(stored, np.float32) if is_single else np.dtype(np.float64)


def _text(value: Tree) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def numbers_in(value: Tree) -> list[Tree]:
    if value is None or not isinstance(value, str | bytes):
        return [each for each in np.ravel(value if value is not None else []) if isinstance(each, Real)]
    with suppress(ValueError):
        return [float(value)]
    with suppress(ValueError, struct.error):  # In zarr's format 3, xarray writes the base64 of a double.
        return list(struct.unpack("<d", base64.b64decode(value, validate=True)))
    return []


def _outside(values: Array, low: Tree, high: Tree) -> Array | None:
    return _either(None if low is None else values < low, None if high is None else values > high)


def _either(cells: Array | None, more: Array | None) -> Array | None:
    return cells if more is None or not more.any() else more if cells is None else cells | more


@dataclass(frozen=True)
class Gaps:
    """What is known of chunks that were never written. They hold the fill value, or the writer was interrupted."""

    nodata: float | None = None
    are_data: bool = False
    is_mask: bool = False

    def doubt(self, fill: Array, attrs: Attributes, decoding: Decoding | None) -> str | None:
        """The decoded fill value, unless it is known what it stands for."""
        (value,) = fill if decoding is None else decoding(fill)
        is_flag = fill.dtype == bool or attrs.get("dtype") == "bool"
        is_known = self.are_data or value != value or value == self.nodata or (self.is_mask and is_flag)
        return None if is_known else str(value)


def ambiguous_gaps(title: str, lacking: str, fill: str | None) -> ValueError:
    return ValueError(
        f"{title} lacks {lacking}. Either they hold only the fill value {fill}, or writing was interrupted. Pass "
        f'nodata={fill} (--nodata) to leave such cells out, or absent_chunks="fill" (--absent-chunks fill) to take '
        "them as data."
    )
