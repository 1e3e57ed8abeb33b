"""The start of a crowded model: stepwise EM on batches of all rows, since no sample holds enough for it.

Besides saving reads, this forgets what a row added to a component before that row is seen again. Whole passes let each
row hold on to a component just because it has helped to shape it.
"""

import itertools
import logging
import math

import numpy as np

from daskem.blocks import Block
from daskem.engine.passes.dataset import Dataset
from daskem.engine.passes.evaluation import Request, evaluate
from daskem.protocols import Model
from daskem.records import Tree
from daskem.statistics import add, scale

logger = logging.getLogger("daskem")

_ROWS_A_COMPONENT = 50
"""In a batch."""
_READS, _FEWEST_STEPS, _MOST_STEPS = 4, 8, 40
_STEP = 0.6
"""A batch's share of the running statistics."""
_SETTLING = 0.25
"""In this last share of the steps, they shrink until all batches count alike, and no component is moved."""
_ROUGH_LOSS, _LOSS = 5e-3, 7e-4
"""What an E-step may lose for the sake of speed, as a share of the model's gain: in batches, and in whole passes."""


def warmed_up(model: Model, params: Tree, data: Dataset, sample: Block, rng: np.random.Generator) -> Tree:
    batches = data.batches(_ROWS_A_COMPONENT * model.footprint(sample.n_features).n_components)
    n_steps, running = min(max(_READS * len(batches), _FEWEST_STEPS), _MOST_STEPS), None
    n_bold = math.ceil((1 - _SETTLING) * n_steps)
    order = itertools.cycle(rng.permutation(len(batches)))
    for number in range(n_steps):
        if number in (0, 2, n_steps // 2):
            params = model.tuned(params, sample, _ROUGH_LOSS)
        (batch,) = evaluate(batches[next(order)], [Request(model, params)])
        if batch.statistics is None or not math.isfinite(batch.log_likelihood):
            continue
        # In rows of the whole data, so that priors have their weight.
        step = 1 / (1 / _STEP + max(number - n_bold, 0))
        earlier = running or model.e_step(params, sample)[0]
        running = add(scale(batch.statistics, step * data.sample().amount / batch.weight), scale(earlier, 1 - step))
        if number < n_bold:
            running = model.revived(params, running, rng)
        params = model.m_step(params, running)
        logger.debug("batch %d: %.6g a row", number, batch.log_likelihood / batch.weight)
    return params


def tuned_for_passes(model: Model, params: Tree, sample: Block) -> Tree:
    return model.tuned(params, sample, _LOSS)
