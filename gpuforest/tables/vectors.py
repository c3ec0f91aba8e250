"""Check and convert what comes with a table: targets, weights, rows and nodes."""

import numbers
import warnings
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from gpuforest.core import constants
from gpuforest.tables import text
from gpuforest.tables.levels import NUMBERS, STRINGS, families, family_of_kind, in_words, levels_of
from gpuforest.tables.messages import ColumnError, quote
from gpuforest.tables.native import as_array, is_sparse, to_host, wrap
from gpuforest.tables.series import read_series
from gpuforest.tables.values import (
    BOOLEAN,
    CATEGORY,
    INTEGER,
    NUMBER,
    NUMERIC,
    Values,
    read_array,
    read_objects,
)

Vector = NDArray[Any] | nw.Series[Any]


def open_vector(data: Any, name: str, *, column_ok: bool = False) -> Vector:
    """On the host. A y of one column is flattened, with a warning unless `column_ok`."""
    if data is None and name == "y":
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if is_sparse(data):
        raise ValueError(f"{name} is sparse. Pass a dense vector with one value a row.")
    if not isinstance(data, np.ndarray | list | tuple):
        data = wrap(to_host(data), name)
    if not isinstance(data, nw.Series | nw.DataFrame):
        data = as_array(data, name)
    shape = data.shape
    if len(shape) == 1:
        return data
    if name != "y":
        raise ValueError(f"{name} must be a 1d array, but it has shape {shape}.")
    if len(shape) != 2 or shape[1] != 1:
        raise ValueError(
            f"y should be a 1d array, got an array of shape {shape} instead. "
            "A multi-output y is not supported: fit one model for each column."
        )
    if column_ok:
        return data[:, 0]
    from sklearn.exceptions import DataConversionWarning

    warnings.warn(
        "A column-vector y was passed when a 1d array was expected. "
        "Pass y with shape (n_samples,), for example with ravel().",
        DataConversionWarning,
        stacklevel=5,
    )
    return data[:, 0]


def read_vector(vector: Vector, name: str, n_rows: int | None, are_labels: bool = False) -> Values:
    """One entry for each row, and none missing. Only labels may stay categories or text."""
    prefix = "Unknown label type: " if are_labels else ""
    if n_rows is not None and len(vector) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows} rows, "
            f"but {name} has {len(vector)}."
        )
    try:
        values = read_array(vector) if isinstance(vector, np.ndarray) else read_series(vector)
    except ColumnError as error:
        raise ColumnError(f"{prefix}{name} {error}") from None
    if values.kind == CATEGORY and not are_labels:
        values = _plain(values.compact(), name)
    if values.kind != INTEGER or values.missing is not None:
        missing = values.is_missing()
        if missing.any():
            raise ValueError(
                f"{prefix}Input {name} contains NaN: {missing.sum()} missing values, the first in "
                f"row {missing.argmax()}. Drop those rows or fill them in."
            )
    return values


def _not_numbers(name: str, held: str) -> ColumnError:
    remedy = "Convert them, or use a classifier." if name == "y" else "Convert them."
    return ColumnError(f"{name} must hold numbers, but it holds {held}. {remedy}")


def _plain(values: Values, name: str) -> Values:
    """Categories of numbers, or numbers as text, as those numbers."""
    held = families(levels_of(values.levels))
    if held <= {NUMBERS}:
        return read_objects(list(values.levels)).take(values.data) if held else values
    if held != {STRINGS}:
        raise _not_numbers(name, in_words(held))
    try:
        return text.read_numbers(values.levels).take(values.data)
    except ValueError:
        odd = text.first_unread(text.read_numbers, values.levels)
        raise _not_numbers(name, f"strings, such as {quote(odd)}") from None


def _floats(data: Any, name: str, n_rows: int) -> NDArray[np.float64]:
    values = read_vector(open_vector(data, name), name, n_rows)
    if values.kind not in NUMERIC and len(values.data):
        raise _not_numbers(name, family_of_kind(values.kind, values.zone))
    floats = np.require(values.data, np.float64, ["C", "A", "E"])
    if len(floats) and max(-floats.min(), floats.max()) > constants.MAX_MAGNITUDE:
        row = np.abs(floats).argmax()
        raise ValueError(
            f"Input {name} contains infinity or a value too large: {floats[row]} in row {row}. "
            f"The limit is {constants.MAX_MAGNITUDE:g} in magnitude. Rescale it or drop those rows."
        )
    return floats


def as_targets(y: Any, n_rows: int) -> NDArray[np.float64]:
    """Finite regression targets. The result may share memory with `y`."""
    return _floats(y, "y", n_rows)


def as_weights(
    sample_weight: Any, n_rows: int, *, is_part: bool = False
) -> NDArray[np.float64] | None:
    """Finite weights, none negative. Only if `is_part` of a table may all be zero.

    The result may share the input's memory.
    """
    if sample_weight is None:
        return None
    if isinstance(sample_weight, numbers.Real) or getattr(sample_weight, "shape", None) == ():
        sample_weight = np.full(n_rows, float(sample_weight))
    weights = _floats(sample_weight, "sample_weight", n_rows)
    if weights.min(initial=0) < 0:
        row = weights.argmin()
        raise ValueError(
            f"Negative values in data passed to sample_weight: {weights[row]} in row {row}. "
            "Weights must be zero or more."
        )
    if is_part:
        return weights
    if not weights.any():
        raise ValueError("Every sample_weight is zero. At least one weight must be positive.")
    if weights.max() < 1e-290:
        raise ValueError(
            f"The largest sample_weight is {weights.max():g}, too small to add up exactly. "
            "Scale the weights so that it is at least 1e-290."
        )
    return weights


def _integers(values: Values, name: str, low: int, high: int, rule: str) -> NDArray[Any]:
    data = values.data
    if not len(data):
        return np.empty(0, np.int64)
    if values.kind != INTEGER:
        held = {NUMBER: "floats", BOOLEAN: "booleans"}.get(values.kind)
        held = held or family_of_kind(values.kind, values.zone)
        raise ColumnError(f"{name} holds {held}, but it must hold integers {rule}.")
    for end in (int(data.min()), int(data.max())):
        if not low <= end <= high:
            raise ValueError(f"{name} holds {end}, but it must hold integers {rule}.")
    return data


def as_rows(rows: Any, n_rows: int) -> NDArray[np.uint32]:
    """Row indices, from indices (which may repeat) or a mask."""
    values = read_vector(open_vector(rows, "rows"), "rows", None)
    count = len(values.data)
    if values.kind == BOOLEAN:
        if count != n_rows:
            raise ValueError(f"rows is a mask of {count} entries, but X has {n_rows} rows.")
        return np.flatnonzero(values.data).astype(np.uint32)
    if count > constants.MAX_ROWS:
        raise ValueError(f"rows has {count:,} entries, but the limit is {constants.MAX_ROWS:,}.")
    rule = f"from 0 to {n_rows - 1}, or be a mask"
    return np.require(_integers(values, "rows", 0, n_rows - 1, rule), np.uint32, ["C", "A", "E"])


def as_nodes(nodes: Any, n_rows: int) -> NDArray[np.int64]:
    """Each row's node, or -1 for none."""
    values = read_vector(open_vector(nodes, "nodes"), "nodes", n_rows)
    rule = f"from 0 to {constants.MAX_ROWS:,}, or -1 to skip a row"
    return np.require(
        _integers(values, "nodes", -1, constants.MAX_ROWS, rule), np.int64, ["C", "A", "E"]
    )
