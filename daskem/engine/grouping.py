"""The E-step for each group of rows."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from daskem.engine.evaluation import Evaluation, Request
from daskem.engine.passes import Job
from daskem.engine.screening import Screened
from daskem.protocols import Footprint


@dataclass(frozen=True)
class ByGroup(Job[dict[Any, Evaluation]]):
    name: ClassVar = "e-step"
    request: Request
    footprint: Footprint = Job.footprint

    def __call__(self, part: Screened) -> dict[Any, Evaluation]:
        assert part.groups is not None
        if any(label is None or label != label for label in set(part.groups.tolist())):
            raise ValueError("Some rows have no group. Give them a label, or leave them out with a mask.")
        labels, members = np.unique(part.groups, return_inverse=True)
        in_groups = np.split(np.argsort(members, kind="stable"), np.cumsum(np.bincount(members))[:-1])
        results = {}
        for label, rows in zip(labels.tolist(), in_groups, strict=False):
            block = part.block[rows]
            statistics, log_likelihood = self.request.model.e_step(self.request.params, block)
            results[label] = Evaluation(statistics, float(log_likelihood), float(block.weights.sum()), len(block), 0)
        return results

    @staticmethod
    def merge(earlier: dict[Any, Evaluation], later: dict[Any, Evaluation]) -> dict[Any, Evaluation]:
        return earlier | {
            label: earlier[label].joined(each) if label in earlier else each for label, each in later.items()
        }
