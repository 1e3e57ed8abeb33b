"""EM's iterations as a GIF."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from matplotlib.animation import PillowWriter
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import daskem
from daskem.data.rows import Data
from daskem.drafts import drafted
from daskem.plot.inputs import Estimator, Feature, Points
from daskem.plot.marginals import draw_density
from daskem.plot.scatter import blended, draw_ellipses, need_ellipses, two_positions
from daskem.plot.style import label_axes
from daskem.records import Seed
from daskem.remote.paths import PathLike, suffix_of, without_secrets


def animate(
    estimator: Estimator,
    X: Data,
    path: PathLike,
    features: Sequence[Feature] = (0, 1),
    *,
    n_iterations: int = 30,
    n: int = 5000,
    random_state: Seed = 0,
    fps: int = 4,
) -> Any:
    """Write a GIF of textbook EM on `n` sampled rows, from the start that the estimator's settings give.

    Data of one feature is drawn as a density. The estimator is left as it is, and the last frame's is returned.
    """
    if suffix_of(path) != ".gif":
        raise ValueError(f"An animation is a GIF, so the name {without_secrets(path)} must end in .gif.")
    if not hasattr(estimator, "warm_start"):
        raise ValueError(f"An animation needs a Gaussian or Student-t mixture, not a {type(estimator).__name__}.")
    if getattr(estimator, "preprocess", None) is not None:
        raise ValueError("An animation draws the rows as they are. Leave preprocess out.")
    points = Points.of(estimator, X, n, random_state)
    shown = [0] if len(points.names) == 1 else two_positions(features, points.names)
    figure = Figure(figsize=(6, 4.8))
    ax, writer = figure.add_axes((0.15, 0.12, 0.8, 0.8)), PillowWriter(fps)
    with drafted(path) as temporary:
        writer.setup(figure, temporary, dpi=90)
        for iteration, model in enumerate(_iterates(estimator, points, n_iterations)):
            need_ellipses(model, "animation")
            ax.clear()
            if len(shown) == 1:
                draw_density(ax, model, points, 0)
            else:
                draw_ellipses(ax, model, points, blended(model, points), *shown)
            label_axes(ax, points.names[shown[0]], points.names[shown[1]] if shown[1:] else "density")
            ax.set_title(f"iteration {iteration}, objective {model.lower_bound_:.4f} per row")
            writer.grab_frame()
        writer.finish()
    return model


def _iterates(estimator: Estimator, points: Points, n_iterations: int) -> Iterator[Estimator]:
    model = clone(estimator).set_params(algorithm="em", max_iter=0, n_init=1, checkpoint=None, callback=None)
    for _ in range(max(n_iterations, 0) + 1):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.simplefilter("ignore", daskem.DegenerateFitWarning)
            model.fit(points.values, sample_weight=points.weights)
        yield model
        if model.converged_:
            return
        model.set_params(warm_start=True, max_iter=1)
