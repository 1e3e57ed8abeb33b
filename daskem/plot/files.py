"""Pictures appear on disk only when they are complete."""

from typing import Any

import numpy as np
from matplotlib.backend_bases import FigureCanvasBase

from daskem.drafts import drafted
from daskem.remote.paths import PathLike, suffix_of, without_secrets


def check_format(path: PathLike) -> None:
    """Raise ValueError unless `save` knows the path's suffix. Call it before work that takes long."""
    if suffix_of(path)[1:] not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(
            f"The name {without_secrets(path)} does not end in a picture format. End it in .png, .svg or .pdf."
        )


def save(picture: Any, path: PathLike, dpi: float = 150) -> None:
    """Write a figure, or the figure of some axes, in the format of the path's suffix. A file is replaced atomically."""
    check_format(path)
    figure = (picture.flat[0] if isinstance(picture, np.ndarray) else picture).figure.figure
    with drafted(path) as temporary:
        figure.savefig(temporary, dpi=dpi, bbox_inches="tight")
