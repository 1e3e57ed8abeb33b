"""Pictures appear on disk only when they are complete."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from matplotlib.backend_bases import FigureCanvasBase


def check_format(path: str | os.PathLike[str]) -> None:
    """Raise ValueError unless `save` knows the path's suffix. Call it before work that takes long."""
    if Path(path).suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"The name {path} does not end in a picture format. End it in .png, .svg or .pdf.")


@contextmanager
def staged(path: str | os.PathLike[str]) -> Iterator[Path]:
    target = Path(path).expanduser()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {target.parent} does not exist. Create it first.")
    with TemporaryDirectory(".partial", f".{target.name}.", target.parent) as folder:
        yield Path(folder, target.name)
        Path(folder, target.name).replace(target)


def save(picture: Any, path: str | os.PathLike[str], dpi: float = 150) -> None:
    """Write a figure, or the figure of some axes, in the format of the path's suffix. A file is replaced atomically."""
    check_format(path)
    figure = (picture.flat[0] if isinstance(picture, np.ndarray) else picture).figure.figure
    with staged(path) as temporary:
        figure.savefig(temporary, dpi=dpi, bbox_inches="tight")
