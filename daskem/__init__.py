"""Expectation-Maximization for data larger than memory, on Dask.

Names are imported when first used, so that workers never load scikit-learn and `daskem --help` is quick.
"""

import gc

import lazy_loader

__version__ = "0.2.0"

_import_name, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in ("plot", "testing")]  # `import *` must not need matplotlib


def __getattr__(name: str) -> object:
    was_collecting = gc.isenabled()
    gc.disable()  # searching the many new objects for garbage would take a fifth of the import's time
    try:
        return globals().setdefault(name, _import_name(name))
    finally:
        if was_collecting:
            gc.enable()
