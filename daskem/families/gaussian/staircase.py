"""Gaussians on rows whose later features are often missing, as with depths below the sea floor.

EM is as slow as what it fills in is large, and hardly moves a feature that is seldom observed. So the features are
ordered by how often they are, and cut into *steps*. A row is filled in only up to its last step with a value, and each
step is a regression on those before it, from the rows that reach it. The fixed points are the same.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from daskem.blocks import Block, Survey
from daskem.families.family import Family
from daskem.families.gaussian.covariance import Full
from daskem.families.gaussian.family import Gaussian
from daskem.families.gaussian.moments import Gaussians, Moments
from daskem.protocols import Footprint, InvalidParameters, Missing
from daskem.records import Array, Record
from daskem.statistics import add

_MOST_STEPS, _MOST_SUMS = 32, 2**22
_SLOW = 0.75
"""Plain EM is quick enough while every feature is reached by this share of the rows."""
_LEAST_ROWS = 3
_ANCHOR = 1e-9
"""The share of rows imagined from the present parameters, which settle what the real ones leave open."""


class Steps(Record):
    moments: tuple[Moments, ...]
    """For each step, of the rows that end there, in the features up to its end."""
    n_rows: Array
    """(steps, components): about how many rows those are, whatever they weigh."""

    @staticmethod
    def of(moments: Sequence[Moments], split: Sequence[tuple[Array, Block]]) -> Steps:
        per_weight = np.array([len(rows) / (rows.total(rows.stored_weights) or 1) for _, rows in split])
        return Steps(tuple(moments), np.array([each.counts for each in moments]) * per_weight[:, None])


@dataclass(frozen=True)
class Staircase(Family[Gaussians, Steps]):
    """It serves a fit in place of `gaussian`, with the same parameters. It takes full and diagonal covariances."""

    gaussian: Gaussian
    order: Array | None = None
    ends: tuple[int, ...] = ()

    def prepared(self, survey: Callable[[], Survey], n_components: int) -> Family:  # type: ignore[override]
        gaussian, known = self.gaussian.prepared(survey, n_components), survey()
        if known.e_step is None or known.n_holes is None or known.n_holes.max() < (1 - _SLOW) * known.n_rows:
            return gaussian
        order, sample = np.argsort(known.n_holes, kind="stable"), known.sample.without_gaps()
        ending = np.bincount(_reaches(sample.values[:, order]), sample.weights, len(order) + 1)
        reaching = np.cumsum(ending[::-1])[::-1]
        n_sums = gaussian.footprint(n_components, len(order)).n_sums
        # The cuts go where the largest share of the remaining rows ends.
        falls = ending[:-1] / np.maximum(reaching[:-1], 1e-300)
        cuts = np.argsort(-falls, kind="stable")[: min(_MOST_STEPS - 1, _MOST_SUMS // n_sums)]
        if reaching[-1] > _SLOW * reaching[0] or not len(cuts := np.sort(cuts[falls[cuts] > 0])):
            return gaussian
        return Staircase(gaussian, order, (*cuts.tolist(), len(order)))

    @property
    def missing(self) -> Missing:
        return self.gaussian.missing

    def footprint(self, n_components: int, n_features: int) -> Footprint:
        return self.gaussian.footprint(n_components, n_features)

    def n_parameters(self, params: Gaussians) -> int:
        return self.gaussian.n_parameters(params)

    def collapsed(self, params: Gaussians, n_components: int) -> Array:
        return self.gaussian.collapsed(params, n_components)

    def optimism(self, params: Gaussians, counts: Array) -> Array:
        return self.gaussian.optimism(params, counts)

    def sample(self, params: Gaussians, labels: Array, rng: np.random.Generator) -> Array:
        return self.gaussian.sample(params, labels, rng)

    def _pick(self, covariances: Array, features: Array | slice | None) -> Array:
        picked = covariances[:, features]
        return picked[:, :, features] if covariances.ndim == 3 else picked

    def _marginals(self, params: Gaussians) -> list[Gaussians]:
        """Up to each step's end. A triangular factor's corner is that of the first features."""
        whole = Gaussians.of(
            params.means[:, self.order], self._pick(params.covariances, self.order), self.gaussian.structure
        )
        firsts = (slice(end) for end in self.ends)
        return [
            Gaussians(whole.means[:, s], self._pick(whole.covariances, s), self._pick(whole.factors, s)) for s in firsts
        ]

    def _split(self, block: Block) -> list[tuple[Array, Block]]:
        """The rows that end in each step."""
        values = block.stored[:, self.order]
        steps, split = np.searchsorted(self.ends, _reaches(values)), []
        for step, end in enumerate(self.ends):
            rows = np.flatnonzero(steps == step)
            own, weights = values[rows, :end], None if block.stored_weights is None else block.stored_weights[rows]
            split.append((rows, Block(own, weights, bool(np.isnan(own.sum())))))
        return split

    def expect(self, params: Gaussians, log_weights: Array, block: Block) -> tuple[Steps, Array, float]:
        split = self._split(block)
        pairs = zip(self._marginals(params), split, strict=True)
        steps, counts, totals = zip(
            *(self.gaussian.expect(each, log_weights, rows) for each, (_, rows) in pairs), strict=True
        )
        return Steps.of(steps, split), np.sum(counts, axis=0), sum(totals)

    def score(self, params: Gaussians, log_weights: Array, block: Block, wanted: Collection[str]) -> dict[str, Array]:
        split = self._split(block)
        pairs = zip(self._marginals(params), split, strict=True)
        scored = [self.gaussian.score(each, log_weights, rows, wanted) for each, (_, rows) in pairs]
        places = np.argsort(np.concatenate([rows for rows, _ in split]))
        return {name: np.concatenate([each[name] for each in scored]).take(places, axis=0) for name in wanted}

    def log_density(self, params: Gaussians, block: Block) -> Array:
        return self.score(params, np.zeros(len(params.means)), block, ["log_densities"])["log_densities"]

    def statistics(self, params: Gaussians | None, block: Block, responsibilities: Array) -> Steps:
        marginals = self._marginals(params or self.gaussian.provisional(block, responsibilities))
        split = self._split(block)
        pairs = zip(marginals, split, strict=True)
        return Steps.of(
            [self.gaussian.statistics(each, own, responsibilities[rows]) for each, (rows, own) in pairs], split
        )

    def natural_parameters(self, params: Gaussians, like: Steps) -> tuple[Array, Steps]:
        pairs = map(self.gaussian.natural_parameters, self._marginals(params), like.moments, strict=True)
        factors = tuple(each.replace(counts=each.counts + constants) for constants, each in pairs)
        return np.zeros(len(params.means)), Steps(factors, np.zeros(like.n_rows.shape))

    def _reaching(self, steps: Sequence[Moments]) -> list[Moments]:
        """The moments of the rows that end in each step or later."""
        reaching = [steps[-1]]
        for own, end in zip(steps[-2::-1], self.ends[-2::-1], strict=True):
            later = reaching[0]
            cut = later.replace(
                centres=later.centres[:, :end], first=later.first[:, :end], second=self._pick(later.second, slice(end))
            )
            reaching.insert(0, add(own, cut))
        return reaching

    def _pooled(self, reaching: Sequence[Moments]) -> Gaussians:
        """What stands for the present parameters at a start: in each step, those of all components' rows together."""
        means, variances = [], []
        for moments, start in zip(reaching, (0, *self.ends), strict=False):
            shares = (moments.counts + 1e-300) / (moments.counts + 1e-300).sum()
            means.append((mean := shares @ moments.means())[start:])
            scatter = self.gaussian.structure.variances(moments.about(mean[None]).second)
            variances.append(scatter.sum(axis=0)[start:] / (moments.counts.sum() + 1e-300))
        assert self.gaussian.floors is not None
        least = self.gaussian.floors.variances[self.order]
        return self.gaussian.uncorrelated(
            np.tile(np.concatenate(means), (len(shares), 1)), np.concatenate(variances) + least
        )

    def maximize(self, params: Gaussians | None, statistics: Steps, counts: Array) -> Gaussians:
        structure, floors, reaching = self.gaussian.structure, self.gaussian.floors, self._reaching(statistics.moments)
        assert floors is not None and self.order is not None
        if min(each.counts.min() for each in reaching) < 0:
            raise InvalidParameters("A component has a negative count")
        before = self._pooled(reaching) if params is None else self._marginals(params)[-1]
        means, covariances, n_floored = before.means.copy(), before.covariances.copy(), 0
        for step, (start, end) in enumerate(pairwise((0, *self.ends))):
            own, moments, n_rows = slice(start, end), reaching[step], statistics.n_rows[step:].sum(axis=0)
            # A step that next to no row reaches stays as it is.
            anchor = np.where(
                (n_rows < _LEAST_ROWS) & (start > 0), 1e12 * (1 + moments.counts), _ANCHOR * moments.counts + 1e-100
            )
            second = structure.pool(anchor, end) * self._pick(before.covariances, slice(end))
            anchored = add(moments, Moments(before.means[:, :end], structure.name, anchor, 0 * moments.first, second))
            centres = anchored.means()
            spread = anchored.about(centres).second / structure.pool(anchored.counts, end)
            least = floors.variances[self.order[own]]
            if start and isinstance(structure, Full):
                is_settled = n_rows >= 2 * self.gaussian.rows_needed(end)  # fewer rows keep the present slopes
                slopes = _slopes(np.where(is_settled[:, None, None], spread, before.covariances[:, :end, :end]), start)
                leftover = np.concatenate(
                    [-slopes, np.broadcast_to(np.eye(end - start), (len(slopes), end - start, end - start))], axis=1
                )
                residual, _, n_raised = structure.floored(_symmetric(leftover.mT @ spread @ leftover), least)
                means[:, own] = centres[:, own] + structure.apply(slopes.mT, means[:, :start] - centres[:, :start])
                covariances[:, :start, own] = crossed = covariances[:, :start, :start] @ slopes
                covariances[:, own, :start], covariances[:, own, own] = (
                    crossed.mT,
                    residual + _symmetric(slopes.mT @ crossed),
                )
            else:
                means[:, own], block = centres[:, own], (slice(None), *[own] * (covariances.ndim - 1))
                covariances[block], _, n_raised = structure.floored(self._pick(spread, own), least)
            n_floored = n_floored + n_raised  # type: ignore[assignment]
        back = np.argsort(self.order)
        return Gaussians.of(means[:, back], self._pick(covariances, back), structure).replace(n_floored=n_floored)

    def concluded(self, params: Gaussians, statistics: Steps) -> tuple[Gaussian, Moments]:
        """With every row filled in, as `gaussian` has it."""
        whole, structure = self._marginals(params)[-1], self.gaussian.structure
        first, second = np.zeros(whole.means.shape), np.zeros(whole.covariances.shape)
        for moments, end in zip(statistics.moments, self.ends, strict=True):
            own = moments.about(whole.means[:, :end])
            surplus = own.second - structure.pool(own.counts, end) * self._pick(whole.covariances, slice(end))
            second += structure.pool(own.counts, end) * whole.covariances
            if isinstance(structure, Full):
                filling = np.linalg.solve(whole.covariances[:, :end, :end], whole.covariances[:, :end])
                first, second = first + structure.apply(filling.mT, own.first), second + filling.mT @ surplus @ filling
            else:
                first[:, :end] += own.first
                second[:, :end] += surplus
        back, counts = np.argsort(self.order), np.sum([each.counts for each in statistics.moments], axis=0)  # type: ignore[arg-type]
        return self.gaussian, Moments(params.means, structure.name, counts, first[:, back], self._pick(second, back))


def _reaches(values: Array) -> Array:
    """The number of features up to each row's last value."""
    result: Array = values.shape[1] - np.argmax(~np.isnan(values[:, ::-1]), axis=1)
    return result


def _slopes(covariances: Array, n_given: int) -> Array:
    """Of the later features on the first ones."""
    scales = np.sqrt(np.abs(covariances.diagonal(axis1=1, axis2=2)[:, :n_given, None]))
    given = covariances[:, :n_given] / scales
    result: Array = (
        np.linalg.solve(given[:, :, :n_given] / scales.mT + 1e-12 * np.eye(n_given), given[:, :, n_given:]) / scales
    )
    return result


def _symmetric(matrices: Array) -> Array:
    result: Array = (matrices + matrices.mT) / 2
    return result


def stepped(family: Gaussian) -> Family:
    """The family that a default fit prepares."""
    is_plain = family.reg_covar == "auto" and family.prior is None and not family.frozen and not family.constraint
    return Staircase(family) if is_plain and family.structure.name in ("full", "diag") else family
