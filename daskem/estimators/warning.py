"""Warnings about a fit."""

import itertools
import sys
import traceback
import warnings

import numpy as np

from daskem.records import Array

_MOST_NAMED = 12


class DegenerateFitWarning(UserWarning):
    """The fit is valid, but components or columns carry less than it seems."""


def warn(message: str, category: type[Warning]) -> None:
    """Point at the user's line, however deep in daskem the warning arises."""
    modules = (frame.f_globals.get("__package__") or "" for frame, _ in traceback.walk_stack(sys._getframe()))
    depth = sum(1 for _ in itertools.takewhile(lambda name: name.partition(".")[0] == "daskem", modules))
    warnings.warn(message, category, stacklevel=depth + 1)


def flagged(flags: Array) -> str:
    """The numbers of some components. Of thousands, only the first few."""
    numbers = np.flatnonzero(flags).tolist()
    return f"{numbers[:_MOST_NAMED]}" + (f" and {len(numbers) - _MOST_NAMED} more" if numbers[_MOST_NAMED:] else "")
