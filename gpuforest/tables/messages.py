"""Errors and warnings about one column."""

import contextlib
import inspect
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar

# The labels of a table's columns. Without them, messages give positions.
Labels = Sequence[Hashable] | None


class ColumnError(ValueError, TypeError):
    """A column cannot be used. scikit-learn's callers expect either base class."""


class ColumnWarning(UserWarning):
    """A column can be used, but probably not as its owner expects."""


def _about(labels: Labels, position: int, problem: object) -> str:
    label = position if labels is None else labels[position]
    return f"Column {repr(label) if isinstance(label, str) else label} {problem}"


def blame(labels: Labels, position: int, problem: object) -> ColumnError:
    return ColumnError(_about(labels, position, problem))


def changed(fitted: str, given: str, example: object) -> ColumnError:
    return ColumnError(
        f"held {fitted} at fit, but now holds {given}, such as {quote(example)}. "
        "Convert them, make them missing, or fit again."
    )


def _warn_at_the_callers_line(warning: Warning) -> None:
    category, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("gpuforest."):
        category, frame = category + 1, frame.f_back
    warnings.warn(warning, stacklevel=category)


# A Dask task replaces this, since nobody watches a worker's warnings.
deliver: ContextVar[Callable[[Warning], None]] = ContextVar(
    "deliver", default=_warn_at_the_callers_line
)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Drop this package's warnings within the block, in this thread only."""
    token = deliver.set(lambda warning: None)
    try:
        yield
    finally:
        deliver.reset(token)


def warn(labels: Labels, position: int, problem: str) -> None:
    deliver.get()(ColumnWarning(_about(labels, position, problem)))


def quote(value: object) -> str:
    """A user's value, short enough for a message."""
    text = str(value)
    text = text if len(text) <= 60 else f"{text[:57]}..."
    return repr(text) if isinstance(value, str) else text
