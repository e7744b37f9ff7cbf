"""Warnings, and errors that several layers raise."""

import inspect
import warnings
from collections.abc import Iterable
from importlib.util import find_spec
from itertools import islice


class ScllmWarning(UserWarning):
    """A run finished, but part of its result needs the user's attention."""


def warn(message: str) -> None:
    """Warn, pointing at the first caller outside scllm."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "scllm":
        level, frame = level + 1, frame.f_back
    warnings.warn(message, ScllmWarning, stacklevel=level)


def require(extra: str, *modules: str) -> None:
    """Raise an error with the install command unless the modules of an extra are installed."""
    if missing := [name for name in modules if find_spec(name) is None]:
        raise ImportError(
            f"This needs {' and '.join(missing)}. Install the `{extra}` extra: in a clone of scllm, "
            f'run `pip install ".[{extra}]"`.'
        )


def listing(items: Iterable[object], limit: int = 12) -> str:
    """Quote the first few items for a message."""
    shown = [repr(item) for item in islice(items, limit + 1)]
    return ", ".join(shown[:limit]) + (", …" if len(shown) > limit else "") if shown else "none"
