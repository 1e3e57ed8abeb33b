"""Independent whole-number features: those whose log-probability is linear in the value, and categories."""

import math
from typing import NamedTuple

import numpy as np

from daskem.kernels.jit import inner
from daskem.kernels.products import add_products, times_strip
from daskem.kernels.tiles import ACCUMULATE, BLOCK, LOG_DENSITIES, Array, Tile
from daskem.kernels.vectors import STRIP, if_above, item, lanes, lanes_above, load, load_strip, splat, store, total

_ROUNDER = 2.0**52


class Support(NamedTuple):
    highest: Array
    """Each feature takes the whole numbers from 0 to this."""
    violation: Array
    """The column and the value of a cell outside them, once one is met. The column is -1 until then."""


@inner
def _clean(support: Support, tile: Tile, size: int) -> None:
    """Valid values go to `tile.centred`, with 0 elsewhere, and `tile.gathered` gets a 1 for each missing one."""
    for j in range(len(support.highest)):
        for t in range(0, size, lanes(tile.columns)):
            value = load(tile.columns, (j, t))
            allowed = if_above(value, 0.0, (value + _ROUNDER) - _ROUNDER, 0.0)
            allowed = if_above(allowed, support.highest[j], 0.0, allowed)
            if lanes_above(value, allowed) | lanes_above(allowed, value):
                _report(support, tile.columns, j, t)
            store(tile.centred, (j, t), allowed)
            store(tile.gathered, (j, t), if_above(value, -np.inf, 0.0, 1.0))


@inner
def _report(support: Support, columns: Array, j: int, start: int) -> None:
    for value in columns[j, start : start + lanes(columns)]:
        if value < 0 or value > support.highest[j] or value % 1 > 0:
            support.violation[0], support.violation[1] = j, value


@inner
def _add_counts(counts: Array, tile: Tile, size: int) -> None:
    for k in range(len(counts)):
        count = splat(tile.shares, 0.0)
        for t in range(0, size, lanes(count)):
            count += load(tile.shares, (k, t))
        counts[k] += total(count)


class LinearPlan(NamedTuple):
    constants: Array
    """They include the log-probability of a zero in every feature."""
    slopes: Array
    """(2, components, features): what each unit of a value adds, and what a missing cell takes back."""
    support: Support
    log_factorials: Array
    """For the Poisson's 1 / x!. Empty for other families."""
    has_missing: bool
    needs_densities: bool = True


class LinearSums(NamedTuple):
    counts: Array
    totals: Array
    """(2, components, features): of the values, and of the missing cells."""


@inner
def _add_affine(plan: LinearPlan, which: int, values: Array, shares: Array, size: int) -> None:
    for t in range(0, size, STRIP * lanes(shares)):
        for k in range(0, len(plan.constants), BLOCK):
            y0, y1, y2, y3 = times_strip(plan.slopes, which, k, len(plan.support.highest), values, t)
            store(shares, (k, t), load_strip(shares, (k, t)) + y0)
            store(shares, (k + 1, t), load_strip(shares, (k + 1, t)) + y1)
            store(shares, (k + 2, t), load_strip(shares, (k + 2, t)) + y2)
            store(shares, (k + 3, t), load_strip(shares, (k + 3, t)) + y3)


@LOG_DENSITIES.register(LinearPlan)
def _linear_log_densities(plan: LinearPlan, tile: Tile, size: int) -> None:
    _clean(plan.support, tile, size)
    table, shared = plan.log_factorials, tile.row
    for t in range(size):
        shared[t] = 0.0
    for j in range(len(plan.support.highest) if len(table) else 0):
        for t in range(size):
            value = item(tile.centred, (j, t))
            shared[t] += item(table, (int(value),)) if value < len(table) else math.lgamma(value + 1)
    for k in range(len(plan.constants)):
        for t in range(0, size, lanes(shared)):
            store(tile.shares, (k, t), plan.constants[k] - load(shared, (t,)))
    _add_affine(plan, 0, tile.centred, tile.shares, size)
    if plan.has_missing:
        _add_affine(plan, 1, tile.gathered, tile.shares, size)


@ACCUMULATE.register(LinearPlan)
def _linear_accumulate(plan: LinearPlan, sums: LinearSums, tile: Tile, size: int) -> None:
    _add_counts(sums.counts, tile, size)
    for k in range(0, len(plan.constants), BLOCK):
        add_products(sums.totals, 0, k, tile.shares, k, tile.centred, len(tile.centred), size)
        if plan.has_missing:
            add_products(sums.totals, 1, k, tile.shares, k, tile.gathered, len(tile.gathered), size)


class CategoricalPlan(NamedTuple):
    constants: Array
    table: Array
    """Log-probabilities, with a row for each category of each feature and lanes across components."""
    firsts: Array
    """Each feature's first row in the table. The last row is of zeros, for missing cells."""
    support: Support
    codes: Array
    """(features, rows): the current tile's rows in the table."""
    by_row: Array
    """(rows, components)"""
    needs_densities: bool = True


class CategoricalSums(NamedTuple):
    counts: Array
    table: Array


@LOG_DENSITIES.register(CategoricalPlan)
def _categorical_log_densities(plan: CategoricalPlan, tile: Tile, size: int) -> None:
    _clean(plan.support, tile, size)
    codes, absent = plan.codes, len(plan.table) - 1
    for j in range(len(codes)):
        first = plan.firsts[j]
        for t in range(size):
            codes[j, t] = absent if tile.gathered[j, t] else first + int(tile.centred[j, t])
    for k in range(0, len(plan.constants), lanes(plan.table)):
        for t in range(size):
            log_density = splat(plan.table, 0.0)
            for j in range(len(codes)):
                log_density += load(plan.table, (item(codes, (j, t)), k))
            store(plan.by_row, (t, k), log_density)
    for k in range(len(plan.constants)):
        for t in range(size):
            tile.shares[k, t] = plan.constants[k] + item(plan.by_row, (t, k))


@ACCUMULATE.register(CategoricalPlan)
def _categorical_accumulate(plan: CategoricalPlan, sums: CategoricalSums, tile: Tile, size: int) -> None:
    _add_counts(sums.counts, tile, size)
    for k in range(len(plan.constants)):
        for t in range(size):
            plan.by_row[t, k] = item(tile.shares, (k, t))
    for k in range(0, len(plan.constants), lanes(plan.table)):
        for t in range(size):
            share = load(plan.by_row, (t, k))
            for j in range(len(plan.codes)):
                at = item(plan.codes, (j, t)), k
                store(sums.table, at, load(sums.table, at) + share)
