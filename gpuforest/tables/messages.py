"""Errors and warnings about one column."""

import contextlib
import inspect
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar

# The labels of a table's columns. Without them, messages give positions.
ColumnLabels = Sequence[Hashable] | None


class ColumnError(ValueError, TypeError):
    """A column cannot be used. scikit-learn's callers expect either base class."""


class ColumnWarning(UserWarning):
    """A column can be used, but probably not as its owner expects."""


def _about(labels: ColumnLabels, position: int, problem: object) -> str:
    """Return a message that names a column, by its label or else its position, and a problem."""
    label = position if labels is None else labels[position]
    return f"Column {repr(label) if isinstance(label, str) else label} {problem}"


def blame(labels: ColumnLabels, position: int, problem: object) -> ColumnError:
    """Return an error whose message names the column at `position`, followed by `problem`."""
    return ColumnError(_about(labels, position, problem))


def changed(fitted: str, given: str, example: object) -> ColumnError:
    """Return the error for a column whose type was `fitted` at fit, and is `given` now."""
    return ColumnError(
        f"held {fitted} at fit, but now holds {given}, such as {quote(example)}. "
        "Convert them, make them missing, or fit again."
    )


def _warn_at_the_callers_line(warning: Warning) -> None:
    """Issue a warning that points at the nearest caller outside this package."""
    depth, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("gpuforest."):
        depth, frame = depth + 1, frame.f_back
    warnings.warn(warning, stacklevel=depth)


# The function that issues warnings. A Dask task replaces it, since nobody watches a worker's.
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


def warn(labels: ColumnLabels, position: int, problem: str) -> None:
    """Issue a ColumnWarning that names the column at `position`, followed by `problem`."""
    deliver.get()(ColumnWarning(_about(labels, position, problem)))


def quote(value: object) -> str:
    """Return a user's value as text that is short enough for a message."""
    text = str(value)
    text = text if len(text) <= 60 else f"{text[:57]}..."
    return repr(text) if isinstance(value, str) else text
