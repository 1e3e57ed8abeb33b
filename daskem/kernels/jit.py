"""How kernels are compiled, cached on disk and combined."""

import contextlib
import functools
import logging
import zlib
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, cast

import numpy as np
from numba import config, extending, njit
from numba.core import caching, codegen, event

# Callers allocate every array, so kernels need no reference counts.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}
_INNER_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}

CPU_FEATURES = (codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")

# numba notices an edit only in a kernel's own file, not in the files of the kernels that it calls.
_SOURCE_DIGEST = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))))

intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic


class _QuickCache(caching.FunctionCache):  # type: ignore[misc]
    """Loads machine code without first importing all that numba can compile, which takes a third of a second."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return self._load_overload(signature, context)
        except Exception:  # damaged bytes raise many kinds. With an empty index, the kernel is compiled and stored anew
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(Exception):  # a full disk, or damage that could not be cleared, must not stop a fit
            super().save_overload(signature, compiled)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel that Python calls. It releases the GIL, and is cached on disk.

    Each CPU and each kind of first argument gets a cache of its own. numba does not lock its index, so
    two processes that compiled different versions into one cache could each be handed the other's code.
    """

    @functools.cache
    def compiled_for(kind: Any) -> Any:
        twin = FunctionType(function.__code__, function.__globals__)
        digest = zlib.crc32(repr((kind, CPU_FEATURES, config.BOUNDSCHECK)).encode(), _SOURCE_DIGEST)
        twin.__qualname__ = f"{function.__qualname__}_{digest:08x}"
        compiled = njit(twin, no_cfunc_wrapper=True, **_OPTIONS)
        with contextlib.suppress(RuntimeError):  # nowhere to write: compile in every process
            compiled._cache = _QuickCache(twin)
        return compiled

    @functools.wraps(function)
    def call(first: Any, *others: Any) -> Any:
        return compiled_for(_kind(first))(first, *others)

    return cast(Function, call)


def _kind(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.dtype, value.flags.c_contiguous, value.flags.f_contiguous, value.flags.writeable
    nested = [_kind(each) for each in value if isinstance(each, tuple)]
    return type(value), getattr(value[0], "dtype", None), *nested


def inner[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel that only other kernels call."""
    return cast(Function, njit(function, **_INNER_OPTIONS))


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """An inner kernel whose vectors must stay in registers."""
    return cast(Function, njit(function, forceinline=True, **_INNER_OPTIONS))


class Stage[**Arguments]:
    """A step with one implementation for each class of its first argument, chosen at compile time."""

    def __init__(self, declaration: Callable[Arguments, None], inline: bool = False) -> None:
        self.run = declaration
        self._implementations: dict[type, Callable[..., None]] = {}
        extending.overload(declaration, jit_options=_OPTIONS | {"forceinline": inline}, strict=False)(
            lambda first, *others: self._implementations[first.instance_class]
        )

    def register[Function: Callable[..., Any]](self, named_tuple: type) -> Callable[[Function], Function]:
        def add(function: Function) -> Function:
            self._implementations[named_tuple] = function
            return function

        return add


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the pause, once a process."""

    given = False

    def on_start(self, compiling: Any) -> None:
        if not self.given and compiling.data["dispatcher"].py_func.__module__.startswith(__package__):
            self.given = True
            logging.getLogger("daskem").warning("daskem is compiling kernels for this CPU; later runs reuse them")

    def on_end(self, compiling: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
