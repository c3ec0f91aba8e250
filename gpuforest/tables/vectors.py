"""Check and convert what comes with a table: targets, weights, rows and nodes."""

import numbers
import warnings
from typing import Any, cast

import narwhals as nw
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from gpuforest.core import constants
from gpuforest.tables import native, text
from gpuforest.tables.categories import NUMBERS, category_of, family, family_of_kind
from gpuforest.tables.messages import ColumnError, quote
from gpuforest.tables.native import HostVector
from gpuforest.tables.values import BOOLEAN, CATEGORY, INTEGER, NUMBER, NUMERIC, Cells, HostArray


def open_vector(given: object, name: str, *, column_ok: bool = False) -> HostVector:
    """Return the argument called `name` as a 1D array or Series on the host, or raise.

    A y of one column is flattened, with a warning unless `column_ok`.
    """
    if given is None and name == "y":
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if issparse(given):
        raise ValueError(f"{name} is sparse. Pass a dense vector with one value a row.")
    data = native.unwrap(given, name)
    shape = data.shape
    if len(shape) == 1 and not isinstance(data, nw.DataFrame):
        return data
    if name != "y":
        raise ValueError(f"{name} must be a 1d array, but it has shape {shape}.")
    if len(shape) != 2 or shape[1] != 1:
        raise ValueError(
            f"y should be a 1d array, got an array of shape {shape} instead. "
            "An estimator also takes a table with a column for each output."
        )
    if not column_ok:
        from sklearn.exceptions import DataConversionWarning

        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. "
            "Pass y with shape (n_samples,), for example with ravel().",
            DataConversionWarning,
            stacklevel=5,
        )
    return cast("HostArray", data)[:, 0]


def output_columns(y: Any) -> list[HostVector] | None:
    """Return the columns of a y that has several outputs, or None for any other y."""
    if isinstance(y, list | tuple):
        has_rows = len(y) > 0 and isinstance(y[0], list | tuple | np.ndarray)
    else:
        shape = getattr(y, "shape", None)
        has_rows = hasattr(y, "__array__") if shape is None else len(shape) == 2 and shape[1] > 1
    if not has_rows or issparse(y):
        return None
    if native.is_a(y, "pandas", "DataFrame"):  # Outputs go by position, so labels may repeat.
        return [open_vector(y.iloc[:, k], "y") for k in range(y.shape[1])]
    data = native.unwrap(y, "y")
    if len(data.shape) != 2 or data.shape[1] < 2:
        return None
    return [cast("HostArray", data)[:, k] for k in range(data.shape[1])]


def read_whole(
    vector: HostVector, name: str, n_rows: int | None, are_labels: bool = False
) -> Cells:
    """Return a vector's values, checking that none is missing and that there are `n_rows`.

    If `n_rows` is None, any length will do. Categories and text are converted to numbers, unless
    they `are_labels`.
    """
    prefix = "Unknown label type: " if are_labels else ""
    if n_rows is not None and len(vector) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows} rows, "
            f"but {name} has {len(vector)}: {name}.shape == {(len(vector),)}, expected {(n_rows,)}."
        )
    try:
        cells = native.read_vector(vector)
        cells.require_one_kind()
    except ColumnError as error:
        raise ColumnError(f"{prefix}{name} {error}") from None
    if cells.kind == CATEGORY and not are_labels:
        cells = _as_numbers(cells.compact(), name)
    if (missing := cells.is_missing()).any():
        raise ValueError(
            f"{prefix}Input {name} contains NaN: {missing.sum()} missing values, the first in "
            f"row {missing.argmax()}. Drop those rows or fill them in."
        )
    return cells


def _not_numbers(name: str, held: str) -> ColumnError:
    """Return the error for the argument `name`, which holds `held` in place of numbers."""
    remedy = "Convert them, or use a classifier." if name == "y" else "Convert them."
    return ColumnError(f"{name} must hold numbers, but it holds {held}. {remedy}")


def _as_numbers(cells: Cells, name: str) -> Cells:
    """Return a column of categories or text as the numbers that they are, or raise ColumnError."""
    if distinct := text.read_as(NUMBERS, cells.categories):
        return distinct.take(cells.data)
    odd = category_of(text.misfit(NUMBERS, cells.categories))
    raise _not_numbers(name, f"{family(odd)}, such as {quote(odd)}")


def _floats(data: object, name: str, n_rows: int) -> NDArray[np.float64]:
    """Return a vector of `n_rows` finite numbers as float64, or raise an error that names it."""
    cells = read_whole(open_vector(data, name), name, n_rows)
    if cells.kind not in NUMERIC and len(cells.data):
        raise _not_numbers(name, family_of_kind(cells.kind, cells.zone))
    floats = np.require(cells.data, np.float64, ["C", "A", "E"])
    if len(floats) and max(-floats.min(), floats.max()) > constants.MAX_MAGNITUDE:
        row = np.abs(floats).argmax()
        raise ValueError(
            f"Input {name} contains infinity or a value too large: {floats[row]} in row {row}. "
            f"The limit is {constants.MAX_MAGNITUDE:g} in magnitude. Rescale it or drop those rows."
        )
    return floats


def as_targets(y: object, n_rows: int) -> NDArray[np.float64]:
    """Check regression targets, and return them as float64, which may share memory with `y`."""
    return _floats(y, "y", n_rows)


def require_counts(y: NDArray[np.float64]) -> None:
    """Raise ValueError if a target is negative, which the Poisson criterion cannot take."""
    if y.min() < 0:
        raise ValueError(
            f"y has negative values, such as {y.min()} in row {y.argmin() // y[0].size}. "
            'The criterion "poisson" needs counts or rates of at least 0.'
        )


def as_weights(
    sample_weight: Any, n_rows: int, *, is_part: bool = False
) -> NDArray[np.float64] | None:
    """Check sample weights, and return them as float64, or None if none are given.

    They must be finite and not negative. They may all be zero or tiny only with `is_part`, which
    says that the rows are just a part of the data. The result may share the input's memory.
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
    if weights.max() < constants.LEAST_WEIGHT:
        raise ValueError(
            f"The largest sample_weight is {weights.max():g}, too small to add up exactly. "
            f"Scale the weights so that it is at least {constants.LEAST_WEIGHT:g}."
        )
    return weights


def _integers(cells: Cells, name: str, low: int, high: int, rule: str, dtype: type) -> HostArray:
    """Return a column as `dtype`, after checking that it holds integers from `low` to `high`.

    `rule` ends the error message with what else the argument called `name` may be.
    """
    data, rule = cells.data, f"but it must hold integers from 0 to {high:,}, or {rule}."
    if len(data) and cells.kind != INTEGER:
        held = {NUMBER: "floats", BOOLEAN: "booleans"}.get(cells.kind)
        raise ColumnError(f"{name} holds {held or family_of_kind(cells.kind, cells.zone)}, {rule}")
    for extreme in (int(data.min()), int(data.max())) if len(data) else ():
        if not low <= extreme <= high:
            raise ValueError(f"{name} holds {extreme}, {rule}")
    return np.require(data, dtype, ["C", "A", "E"])


def as_rows(rows: object, n_rows: int) -> NDArray[np.uint32]:
    """Check a selection of rows, by indices (which may repeat) or a mask, and return indices."""
    cells = read_whole(open_vector(rows, "rows"), "rows", None)
    count = len(cells.data)
    if cells.kind == BOOLEAN:
        if count != n_rows:
            raise ValueError(f"rows is a mask of {count} entries, but X has {n_rows} rows.")
        return np.flatnonzero(cells.data).astype(np.uint32)
    if count > constants.MAX_ROWS:
        raise ValueError(f"rows has {count:,} entries, but the limit is {constants.MAX_ROWS:,}.")
    return _integers(cells, "rows", 0, n_rows - 1, "be a mask", np.uint32)


def as_nodes(nodes: object, n_rows: int) -> NDArray[np.int64]:
    """Check a vector of each row's node, or -1 for none, and return it as int64."""
    cells = read_whole(open_vector(nodes, "nodes"), "nodes", n_rows)
    return _integers(cells, "nodes", -1, constants.MAX_ROWS, "-1 to skip a row", np.int64)
