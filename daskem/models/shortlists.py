"""A mixture in which each row scores only a few candidates. Its objective is a lower bound of the likelihood."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields

import numpy as np
from scipy.spatial import KDTree

from daskem.blocks import Block, Survey
from daskem.families.compiled import DOUBLE, SINGLE, QuadraticFamily
from daskem.kernels.shortlists import Screening, add_shortlisted
from daskem.kernels.stages.quadratics import QuadraticSums
from daskem.kernels.tiles import BLOCK, padded, round_up
from daskem.models.mixture import Mixture
from daskem.models.parameters import MixtureParameters, MixtureStatistics
from daskem.protocols import Footprint
from daskem.records import Array, Record, Tree
from daskem.runtime.threads import map_in_threads

_AXES = 16
_OFF_AXES = 0.3
"""How much a row's distance from the axes counts. Real rows vary in it far more than Gaussians would."""
_MARGIN, _EXACT_MARGIN = 40.0, 15.0
"""In nats: for a screen that sees only some of the features' axes, and for one that sees all."""
_FEWEST_CANDIDATES, _GROWTH = 8, 1.4
_TRIAL_ROWS, _PIECE_ROWS = 4096, 1024
_SORTED_ROWS, _SORTED_VALUES, _CACHED_VALUES = 2**15, 2**21, 2**16
"""The most that are sorted into strips together, and that are projected at once."""
_TOLERATED_ROUNDING = 0.5


class MarginalScreen(Record):
    """The mixture's marginal on the axes along which its means spread most."""

    origin: Array
    scales: Array
    axes: Array
    whiteners: Array
    constants: Array
    terms: Array

    @staticmethod
    def of(family: QuadraticFamily[Tree, Tree], params: MixtureParameters) -> MarginalScreen:
        means, weights = params.components.means, params.weights
        n_components, n_features = means.shape
        variances = np.broadcast_to(family.variances(params.components), means.shape)
        origin, scales = weights @ means, np.exp(-weights @ np.log(variances) / 2)
        offsets, n_axes = (means - origin) * scales, min(_AXES, n_features)
        axes = _leading_axes(offsets * np.sqrt(weights)[:, None], n_axes)
        covariances, centres = family.projected(params.components, axes * scales[:, None]), offsets @ axes
        whiteners = np.linalg.inv(np.linalg.cholesky(covariances + 1e-9 * covariances * np.eye(n_axes)))
        terms = np.zeros((n_components, (width := round_up(n_axes)) + 1))
        terms[:, 1 : 1 + n_axes] = np.einsum("kij,kj->ki", whiteners, centres) / 2**0.5
        constants = params.log_weights + np.log(whiteners.diagonal(axis1=1, axis2=2)).sum(axis=1)
        if n_others := n_features - n_axes:
            in_all = np.vecdot(offsets, offsets) + variances @ scales**2
            on_axes = np.vecdot(centres, centres) + np.trace(covariances, axis1=1, axis2=2)
            off_axes = np.maximum(in_all - on_axes, 1e-6 * in_all) / n_others
            terms[:, 0] = _OFF_AXES / 2 / off_axes
            constants -= _OFF_AXES / 2 * n_others * np.log(off_axes)
        whiteners = np.broadcast_to(np.tril(whiteners) / 2**0.5, (n_components, n_axes, n_axes))
        return MarginalScreen(
            origin,
            scales,
            padded(axes, (n_features, width + 1), float),
            padded(whiteners, (n_components, width, width), SINGLE),
            constants.astype(SINGLE),
            terms.astype(SINGLE),
        )

    def points(self, values: Array) -> Array:
        origin, scales, axes = (each.astype(values.dtype) for each in (self.origin, self.scales, self.axes))
        points, step = np.empty((len(values), axes.shape[1]), SINGLE), max(_CACHED_VALUES // len(origin), 16)
        with np.errstate(over="ignore", invalid="ignore"):
            for start in range(0, len(values), step):
                offsets = (values[start : start + step] - origin) * scales
                along = offsets @ axes
                along[:, -1] = np.vecdot(offsets, offsets) - np.vecdot(along, along)
                points[start : start + step] = along
        return np.asarray(np.nan_to_num(points, copy=False).clip(-1e30, 1e30, out=points))

    def for_kernels(self, n_candidates: int) -> Screening:
        corners, heaviest = self.whiteners[:, :BLOCK, :BLOCK].copy(), int(self.constants.argmax())
        margin = _EXACT_MARGIN if len(self.origin) <= _AXES else _MARGIN + n_candidates
        return Screening(self.whiteners, corners, self.constants, self.terms, heaviest, margin)


def _leading_axes(rows: Array, count: int) -> Array:
    """By subspace iteration, which forms no matrix of features by features."""
    axes = np.random.default_rng(0).standard_normal((rows.shape[1], min(count + 8, rows.shape[1])))
    for _ in range(2):
        axes = np.linalg.qr(rows.T @ (rows @ axes))[0]
    along = rows @ axes
    result: Array = axes @ np.linalg.eigh(along.T @ along)[1][:, ::-1][:, :count]
    return result


class Shortlisted(MixtureParameters):
    screen: MarginalScreen
    n_candidates: int


@dataclass(frozen=True)
class ShortlistMixture(Mixture):
    """It serves a fit in place of the plain mixture."""

    family: QuadraticFamily[Tree, Tree]
    n_candidates: int | None = field(default=None, kw_only=True)
    """None for as many as the sample shows to be needed."""

    @property
    def monotone(self) -> bool:
        return False

    def _plain(self) -> Mixture:
        return Mixture(**{each.name: getattr(self, each.name) for each in fields(Mixture)})

    def prepared(self, survey: Callable[[], Survey]) -> Mixture:  # type: ignore[override]
        return self._plain().prepared(survey) if survey().e_step is None else super().prepared(survey)

    def concluded(self, params: MixtureParameters, statistics: MixtureStatistics) -> tuple[Mixture, MixtureStatistics]:  # type: ignore[override]
        return self._plain().concluded(params, statistics)

    def footprint(self, n_features: int) -> Footprint:
        return super().footprint(n_features)._replace(is_crowded=True)

    def _expect(self, params: MixtureParameters, block: Block) -> tuple[MixtureStatistics, float]:
        if not isinstance(params, Shortlisted) or block.has_missing:
            return super()._expect(params, block)
        family, screen, bound = self.family, params.screen, 0.0
        is_single = block.stored.dtype == SINGLE and family.single_error(params.components) < _TOLERATED_ROUNDING
        components = family.kept_quadratics(params.components, dtype := SINGLE if is_single else DOUBLE)
        constants = family.constants(params.components, dtype) + params.log_weights
        sums, screening = QuadraticSums.zeros(components), screen.for_kernels(params.n_candidates)
        step = min(_SORTED_ROWS, -(-_SORTED_VALUES // block.n_features))
        for start in range(0, len(block), step):
            rows = block[start : start + step]
            points = screen.points(values := np.require(rows.stored, dtype, ["C", "W"]))
            order = KDTree(points[:, :BLOCK], 32, compact_nodes=False).indices
            sorted_rows = values, points, rows.weights.copy(), order
            bound += add_shortlisted(components, constants, sums, screening, params.n_candidates, sorted_rows)
        return MixtureStatistics(sums.counts, family.from_quadratics(params.components, components, sums)), bound

    def m_step(self, params: MixtureParameters | None, statistics: MixtureStatistics) -> MixtureParameters:
        updated = super().m_step(params, statistics)
        n_candidates = params.n_candidates if isinstance(params, Shortlisted) else self.n_candidates
        return self._listed(updated, n_candidates) if n_candidates else updated

    def _listed(self, params: MixtureParameters, n_candidates: int) -> Shortlisted:
        screen = MarginalScreen.of(self.family, params)
        return Shortlisted(params.weights, params.log_weights, params.components, screen, n_candidates)

    def tuned(self, params: MixtureParameters, sample: Block, loss: float) -> MixtureParameters:
        if self.n_candidates or sample.has_missing:
            return params
        rows, single = sample[:: -(-len(sample) // _TRIAL_ROWS)], Mixture(self.family, 1)
        pieces = [rows[start : start + _PIECE_ROWS] for start in range(0, len(rows), _PIECE_ROWS)]
        exact = sum(map_in_threads(lambda piece: piece.weights @ self.score_rows(params, piece), pieces))
        gain = exact - single._expect(single.from_responsibilities(rows, np.ones((len(rows), 1))), rows)[1]
        listed = params if isinstance(params, Shortlisted) else self._listed(params, _FEWEST_CANDIDATES)
        # A candidate costs as much as 4 components of a dense E-step, and towards 2 as the features grow.
        size, cost = listed.n_candidates, min(4, 2 + 128 / sample.n_features)
        while size * cost < self.n_components:
            if exact - self._expect(listed := listed.replace(n_candidates=size), rows)[1] < loss * gain:
                return listed
            size = int(size * _GROWTH)
        return MixtureParameters(params.weights, params.log_weights, params.components)
