"""The E-step for each group of rows."""

from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np

from daskem.blocks import Block
from daskem.engine.passes.evaluation import Evaluation, Request
from daskem.engine.passes.jobs import Job
from daskem.engine.passes.screening import Place
from daskem.protocols import Footprint

Label: TypeAlias = str | int | float

GROUPS = "daskem groups"
"""The side column."""


@dataclass(frozen=True)
class ByGroup(Job[dict[Label, Evaluation]]):
    name: ClassVar = "e-step"
    request: Request
    footprint: Footprint = Job.footprint

    def __call__(self, block: Block, place: Place) -> dict[Label, Evaluation]:
        groups = block.side[GROUPS]
        if any(label is None or label != label for label in set(groups.tolist())):
            raise ValueError("Some rows have no group. Give them a label, or leave them out with a mask.")
        labels, members = np.unique(groups, return_inverse=True)
        in_groups = np.split(np.argsort(members, kind="stable"), np.cumsum(np.bincount(members))[:-1])
        results = {}
        for label, rows in zip(labels.tolist(), in_groups, strict=False):
            own = block[rows]
            statistics, log_likelihood = self.request.model.e_step(self.request.params, own)
            results[label] = Evaluation(statistics, float(log_likelihood), float(own.weights.sum()), len(own), 0)
        return results

    @staticmethod
    def merge(earlier: dict[Label, Evaluation], later: dict[Label, Evaluation]) -> dict[Label, Evaluation]:
        return earlier | {
            label: earlier[label].joined(each) if label in earlier else each for label, each in later.items()
        }
