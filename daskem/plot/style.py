"""What all pictures share: axes, colours and legends."""

import math
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch
from numpy.typing import NDArray

from daskem.palette import PALETTE


def colors(n_components: int) -> NDArray[np.float64]:
    """The RGB colour of each component, the same in every picture. They repeat after 20."""
    return to_rgba_array(PALETTE)[np.arange(n_components) % len(PALETTE), :3]


def axes_or_new(ax: Axes | None, size: tuple[float, float] = (7.0, 4.8)) -> Axes:
    return plt.figure(figsize=size, layout="constrained").add_subplot() if ax is None else ax


def label_axes(ax: Axes, x: str, y: str) -> None:
    """Names come from users' files, so a dollar sign is no formula."""
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)


def add_legend(ax: Axes, n_components: int, title: str = "component", *more: Any) -> None:
    """Beside the axes, where it hides nothing."""
    patches = [
        Patch(color=tuple(color), label=f"{k}, {k + len(PALETTE)}, …" if k + len(PALETTE) < n_components else str(k))
        for k, color in enumerate(colors(min(n_components, len(PALETTE))))
    ]
    ax.legend(
        handles=[*patches, *more],
        title=title,
        ncols=math.ceil(len(patches) / 10),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize="small",
        handlelength=1.2,
        columnspacing=1,
    )
