"""Conjugate priors for Gaussian mixtures."""

from numbers import Real
from typing import Any

import numpy as np

from daskem.blocks import Survey
from daskem.families.gaussian.covariance import Full, Structure
from daskem.records import Record


class Prior(Record):
    """A Dirichlet prior on the weights and a normal-inverse-Wishart one on each component.

    Strengths are in rows, and with both at zero the fit is that of maximum likelihood. In the usual terms,
    κ = `mean_strength`, ν = `covariance_strength` − D − 2 and Ψ = `covariance_strength` × `covariance`.
    The defaults are weak and follow the data's scale, after Fraley and Raftery.

    Parameters
    ----------
    weight_concentration : float or array of shape (n_components,), default 1
        At least 1, which is flat.
    mean : array of shape (n_features,) or (n_components, n_features), optional
        By default the data's.
    mean_strength : float, default 0.01
    covariance : array, optional
        One component's, or of the shape of `covariances_`. By default the data's, over K^(2/D)
        and over `covariance_strength`'s default.
    covariance_strength : float, optional
        By default 2D + 4.
    """

    weight_concentration: Any = 1.0
    mean: Any = None
    mean_strength: float = 0.01
    covariance: Any = None
    covariance_strength: Any = None

    def checked(self, structure: Structure, n_components: int, n_features: int) -> Prior:
        """With arrays in daskem's own shapes."""
        strength = 2 * n_features + 4.0 if self.covariance_strength is None else self.covariance_strength
        if not all(isinstance(each, Real) and 0 <= float(each) < np.inf for each in (self.mean_strength, strength)):
            raise ValueError("The prior's strengths must be finite numbers that are not negative.")
        if not np.asarray(self.weight_concentration, float).min() >= 1:
            raise ValueError("The prior's weight_concentration must be at least 1.")

        def shaped(name: str, shapes: dict[tuple[int, ...], tuple[int, ...]]) -> Any:
            if (value := getattr(self, name)) is None:
                return None
            if np.shape(value) not in shapes or not np.isfinite(np.asarray(value, float)).all():
                raise ValueError(f"The prior's {name} must be finite, with a shape among {list(shapes)}.")
            return np.asarray(value, float).reshape(shapes[np.shape(value)])

        one, each = (1, n_features), (n_components, n_features)
        single = structure.shape(*one)
        shapes = {single[1:]: single} | ({(): single} if single == (1, 1) else {})
        covariance = shaped("covariance", shapes | {structure.public_shape(*each): structure.shape(*each)})
        if covariance is not None and not structure.is_valid(covariance):
            raise ValueError("The prior's covariance must be symmetric and positive definite.")
        concentration = shaped("weight_concentration", {(): (), (n_components,): (n_components,)})
        return Prior(
            concentration, shaped("mean", {one[1:]: one, each: each}), self.mean_strength, covariance, strength
        )

    def completed(self, survey: Survey, structure: Structure, n_components: int) -> Prior:
        sample = survey.sample
        values = np.ma.masked_invalid(sample.values)
        mean = np.asarray(np.ma.average(values, axis=0, weights=sample.weights))
        variances = np.asarray(np.ma.average((values - mean) ** 2, axis=0, weights=sample.weights))
        covariance = structure.from_variances(variances[None])
        if isinstance(structure, Full):
            centred = (values - mean).filled(0) * np.sqrt(sample.weights / sample.weights.sum())[:, None]
            # Few rows tell little of the correlations, and dependent columns must not make the prior singular.
            doubt = min(1e-4 + (sample.n_features / len(sample)) ** 2, 1)
            covariance = covariance + (1 - doubt) * (centred.T @ centred) * ~np.eye(sample.n_features, dtype=bool)
        shrunk = covariance / n_components ** (2 / sample.n_features) / (2 * sample.n_features + 4)
        return self.replace(
            mean=mean[None] if self.mean is None else self.mean,
            covariance=shrunk if self.covariance is None else self.covariance,
        )
