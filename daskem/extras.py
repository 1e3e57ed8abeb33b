"""Optional packages."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import an optional package, or say which extra installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {module}, which could not be imported ({error}). "
            f"Install it with: pip install 'daskem[{extra}]'",
            name=error.name,
        ) from error
