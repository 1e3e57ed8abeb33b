"""What weighted rows are worth as evidence. Relative weights, in whatever unit, are worth the rows that they weigh."""

import math

from daskem.blocks import Block
from daskem.data.assembly import COUNTS, SAMPLE_WEIGHT
from daskem.data.weights import are_whole
from daskem.records import Record


class Evidence(Record):
    """Whether `sample_weight` holds counts is known only once all of it is read, so both sums are kept."""

    if_counts: float
    """NaN once a fraction was met."""
    if_relative: float

    @staticmethod
    def of(block: Block) -> Evidence:
        counts, given = block.side.get(COUNTS), block.side.get(SAMPLE_WEIGHT)
        n_rows = block.total(counts)
        if given is None:
            return Evidence(n_rows, n_rows)
        is_whole = are_whole(given if block.observed is None else given[block.observed])
        return Evidence(block.total(given if counts is None else given * counts) if is_whole else math.nan, n_rows)

    def of_some(self, some: Block, block: Block) -> Evidence:
        """For some of the block's rows. With both counts and relative weights, each row has the mean count."""
        weight = block.total(block.stored_weights)
        by_weight, by_rows = some.total(some.stored_weights) / weight, len(some) / len(block)
        return Evidence(*(each * (by_weight if each == weight else by_rows) for each in self.as_dict().values()))


def amount(evidence: Evidence | None, weight: float) -> float:
    """Without `evidence`, the weights are counts."""
    if evidence is None:
        return weight
    return evidence.if_relative if math.isnan(evidence.if_counts) else evidence.if_counts


def together(*pairs: tuple[Evidence | None, float]) -> Evidence | None:
    """Of several sets of rows, each given with its weight."""
    if all(evidence is None for evidence, _ in pairs):
        return None
    each = [evidence or Evidence(weight, weight) for evidence, weight in pairs]
    return Evidence(sum(one.if_counts for one in each), sum(one.if_relative for one in each))
