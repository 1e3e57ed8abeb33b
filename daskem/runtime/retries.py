"""Reads are retried here, because the local schedulers retry nothing, and a cluster would retry any error."""

import logging
import time
from collections.abc import Callable

from daskem.remote.paths import without_secrets

_DELAYS = (0.1, 0.5, 2.0)
_LASTING_ERRORS = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)
_NETWORK_PACKAGES = ("aiohttp", "aiobotocore", "botocore")
"""Their errors, such as a response that was cut short, are not OSErrors."""


def _may_pass(error: Exception) -> bool:
    if isinstance(error, OSError):
        return not isinstance(error, _LASTING_ERRORS)
    return type(error).__module__.partition(".")[0] in _NETWORK_PACKAGES


def retried[Result](read: Callable[..., Result], *arguments: object) -> Result:
    for delay in _DELAYS:
        try:
            return read(*arguments)
        except Exception as error:
            if not _may_pass(error):
                raise
            cause = without_secrets(f"{type(error).__name__}: {error}")
            logging.getLogger("daskem").warning("A read failed and will be tried again in %g s: %s", delay, cause)
            time.sleep(delay)
    return read(*arguments)
