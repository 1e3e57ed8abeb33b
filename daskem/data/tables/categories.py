"""Which labels occur in a table's columns of text, booleans or categories."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from daskem.blocks import Block, refuse_ids
from daskem.data.rows import Label
from daskem.data.tables.table import Choice, Table

_SURELY_CATEGORIES_IN_A_PART = 10_000
"""A first part with more, most of them once, settles that a column holds ids."""


def list_categories(table: Table, names: Sequence[str]) -> dict[str, tuple[Label, ...]]:
    """In the order that the table declares, or else sorted."""
    from daskem.data.tasks import ask_parts

    plan, question = table.plan(Choice((), np.dtype(float), tuple(names))), partial(_labels_in, names)
    if table.in_memory:
        answers = [question(part.read()) for part in plan.parts]
    else:
        answers = [
            each
            for parts in (plan.parts[:1], plan.parts[1:])
            if parts
            for each in ask_parts(parts, plan.graph, question)
        ]
    categories, n_rows = {}, sum(n_rows for n_rows, _ in answers)
    for name in names:
        found = set().union(*(labels[name] for _, labels in answers))
        refuse_ids(f"column {name!r}", len(found), n_rows)
        declared = [label for label in table.columns[name].order if label in found]
        categories[name] = (*declared, *sorted(found - set(declared), key=lambda label: (type(label).__name__, label)))
    return categories


def _labels_in(names: Sequence[str], block: Block) -> tuple[int, dict[str, set[Label]]]:
    labels = {}
    for name in names:
        labels[name] = {each for each in set(block.side[name].tolist()) if each is not None and each == each}
        if len(labels[name]) > _SURELY_CATEGORIES_IN_A_PART:
            refuse_ids(f"column {name!r}", len(labels[name]), len(block))
        if odd := [each for each in labels[name] if not isinstance(each, str | int | float)]:
            raise ValueError(
                f"Column {name!r} holds {odd[0]!r}. Categories must be text, numbers or booleans: use astype(str)."
            )
    return len(block), labels
