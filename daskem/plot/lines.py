"""Each component's profile over all features: as lines where they lie along a coordinate, and else as a heat map."""

import re
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import ScaledTranslation

import daskem
from daskem.data.rows import Data
from daskem.plot.inputs import Estimator, feature_names, labels_are, need
from daskem.plot.style import add_legend, axes_or_new, colors, label_axes
from daskem.records import Array

_ALONG = re.compile(r"(?:(?P<variable>[^\[]*)\[)?(?P<dim>[^=,\[]+)=(?P<at>[-+]?[\d.]+(?:e[-+]?\d+)?)\]?")
_DOWNWARDS = re.compile(r"dep|pres|^z$|^lev|^plev", re.IGNORECASE)


def profiles(model: Estimator, X: Data = None, *, ax: Any = None) -> Any:
    """Every component's mean of each feature, or its probability of each category.

    Where features lie along a depth or a wavelength it draws lines with bands, one panel a variable, and `ax` and the
    result are arrays of axes if there are several. Otherwise it is a heat map. Given `X`, it shows `model.profiles(X)`:
    the data's own units, with bands from 5% to 95%. Without, a band is one deviation to each side.
    """
    need(model, "collapsed_" if X is None else "n_features_in_", "profiles", "mixture or HMM")
    if X is None or hasattr(model, "categories_"):
        table, bands, names, quantity = _of_model(model)
    else:
        (table, bands, names), quantity = _of_data(model, X), "mean"
    places = [_ALONG.fullmatch(name) for name in names]
    if len(names) > 1 and all(places) and len({each["dim"] for each in places if each}) == 1:
        return _lines(model, table, bands, [each for each in places if each], ax)
    return _heat_map(model, table, names, quantity, ax)


def _of_data(model: Estimator, X: Data) -> tuple[Array, Array, list[str]]:
    found = model.profiles(X, (0.05, 0.95))
    if hasattr(found, "data_vars"):
        arrays = [each for name, each in found.data_vars.items() if name != "size"]
        names = [
            f"{each.name}[{each.dims[2]}={at}]" if each.ndim == 3 else str(each.name)
            for each in arrays
            for at in (each[each.dims[2]].values if each.ndim == 3 else range(each[0, 0].size))
        ]
        values = np.concatenate([each.values.reshape(*each.shape[:2], -1) for each in arrays], axis=2).swapaxes(0, 1)
    else:
        names = list(map(str, found.index.unique("feature")))
        values = found.drop(columns="size").to_numpy(float).T.reshape(5, -1, len(names))
    return values[1], values[3:], names


def _of_model(model: Estimator) -> tuple[Array, Array | None, list[str], str]:
    if isinstance(model, daskem.CategoricalHMM):
        names = [f"symbol {code}" for code in range(model.emissionprob_.shape[1])]
        return model.emissionprob_, None, names, "probability"
    if hasattr(model, "categories_"):
        columns = getattr(model, "columns_", {}).get("categorical") or feature_names(model, len(model.categories_))
        names = [f"{name} = {label}" for name, own in zip(columns, model.categories_, strict=True) for label in own]
        return np.hstack(model.probabilities_), None, names, "probability"
    attribute = next((name for name in ("lambdas_", "emissionprob_") if hasattr(model, name)), "means_")
    if np.ndim(means := getattr(model, attribute, ())) != 2:
        raise ValueError(f"The picture 'profiles' needs the data for a {type(model).__name__}.")
    means = np.where(getattr(model, "unobserved_", False), np.nan, means)
    given = model.preprocess_.names if hasattr(model, "preprocess_") else getattr(model, "columns_", {}).get("gaussian")
    names, bands = list(map(str, given or feature_names(model, means.shape[1]))), None
    if hasattr(model, "covariance_matrices"):
        if isinstance(model, daskem.FactorMixture):
            variances = model.noise_variance_ + (model.loadings_**2).sum(axis=2)
        else:
            variances = np.einsum("kii->ki", model.covariance_matrices())
        bands = np.array([means - np.sqrt(variances), means + np.sqrt(variances)])
    return means, bands, names, "mean"


def _lines(model: Estimator, table: Array, bands: Array | None, places: list[re.Match[str]], ax: Any) -> Any:
    variables, dim = np.array([each["variable"] or "mean" for each in places]), places[0]["dim"]
    panels, is_downwards = list(dict.fromkeys(variables.tolist())), bool(_DOWNWARDS.search(dim))
    if ax is None and is_downwards:
        _, ax = plt.subplots(1, len(panels), sharey=True, figsize=(1.5 + 3.4 * len(panels), 5.5), layout="constrained")
    elif ax is None:
        _, ax = plt.subplots(len(panels), 1, sharex=True, figsize=(8, 1 + 3 * len(panels)), layout="constrained")
    if len(axes := np.ravel(ax)) != len(panels):
        raise ValueError(f"ax must be {len(panels)} axes, one for each of {panels}.")
    for own, variable in zip(axes, panels, strict=True):
        at = np.array([float(each["at"]) for each in places])
        at = at[features := np.flatnonzero(variables == variable)[np.argsort(at[variables == variable])]]
        for k, color in enumerate(colors(len(table))):
            own.plot(*((table[k, features], at) if is_downwards else (at, table[k, features])), color=color)
            if bands is not None:
                fill = own.fill_betweenx if is_downwards else own.fill_between
                fill(at, *bands[:, k, features], color=color, alpha=0.15, linewidth=0)
        label_axes(own, *((variable, dim * (own is axes[0])) if is_downwards else (dim * (own is axes[-1]), variable)))
        if is_downwards:
            own.set_ylim(at[np.abs(at).argmax()], at[np.abs(at).argmin()])
    add_legend(axes[-1 if is_downwards else 0], len(table), labels_are(model))
    return ax


def _heat_map(model: Estimator, table: Array, names: list[str], quantity: str, ax: Axes | None) -> Axes:
    ax = axes_or_new(ax)
    image = ax.imshow(table, cmap="cividis", aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label=quantity)
    across, down = (range(0, length, 1 + (length - 1) // 32) for length in (len(names), len(table)))
    ax.set_xticks(across, [names[j] for j in across], rotation=90, parse_math=False)
    ax.set_yticks(down)
    # Beside the map, against which the dark colours would not show.
    ax.tick_params(axis="y", length=0, pad=14)
    beside = ax.get_yaxis_transform() + ScaledTranslation(-7 / 72, 0, ax.figure.dpi_scale_trans)
    places = np.zeros(len(table)), range(len(table))
    ax.scatter(*places, s=64, c=colors(len(table)), marker="s", linewidths=0, transform=beside, clip_on=False)
    label_axes(ax, "feature", labels_are(model))
    return ax
