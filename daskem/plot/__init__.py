"""Pictures of fitted models, on matplotlib. Each function draws on the axes it is given, or on new ones."""

# ruff: noqa: E402
from daskem.extras import require

require("matplotlib", "plot")

from daskem.plot.animation import animate
from daskem.plot.curves import convergence, selection_curve
from daskem.plot.files import check_format, save
from daskem.plot.labels import label_map, states
from daskem.plot.lines import profiles
from daskem.plot.marginals import density
from daskem.plot.scatter import ellipses, pairs
from daskem.plot.style import colors

__all__ = [
    "animate", "check_format", "colors", "convergence", "density", "ellipses", "label_map", "pairs", "profiles",
    "save", "selection_curve", "states",
]  # fmt: skip
