"""Check and convert what comes with a table: targets, labels, weights, rows and nodes."""

import datetime as dt
import numbers
import warnings
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from gpuforest import constants
from gpuforest.backends.cuda import driver
from gpuforest.tables.column import family, plain_levels
from gpuforest.tables.series import read_series
from gpuforest.tables.source import as_array, is_sparse, wrap
from gpuforest.tables.values import (
    BOOLEAN,
    CATEGORY,
    DATETIME,
    EMPTY,
    INTEGER,
    NANOSECONDS,
    NUMBER,
    NUMERIC,
    ColumnError,
    Values,
    read_array,
    read_objects,
)


def _open(data: Any, name: str) -> Any:
    """A one-dimensional NumPy array or a narwhals Series."""
    if data is None and name == "y":
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if is_sparse(data):
        raise ValueError(f"{name} is sparse. Pass a dense vector with one value a row.")
    if not isinstance(data, np.ndarray | list | tuple):
        data = wrap(data, name)
    if not isinstance(data, nw.Series | nw.DataFrame):
        if driver.is_device_array(data):
            data = driver.to_host(driver.as_device_array(data))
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
    from sklearn.exceptions import DataConversionWarning

    warnings.warn(
        "A column-vector y was passed when a 1d array was expected. "
        "Pass y with shape (n_samples,), for example with ravel().",
        DataConversionWarning,
        stacklevel=5,
    )
    return data[:, 0]


def _read(vector: Any, name: str, n_rows: int | None, prefix: str = "") -> Values:
    if n_rows is not None and len(vector) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows} rows, "
            f"but {name} has {len(vector)}."
        )
    try:
        values = read_array(vector) if isinstance(vector, np.ndarray) else read_series(vector)
    except ColumnError as error:
        raise ColumnError(f"{prefix}{name} {error}") from None
    if values.kind != INTEGER or values.missing is not None:
        missing = values.is_missing()
        if missing.any():
            raise ValueError(
                f"{prefix}Input {name} contains NaN: {missing.sum()} missing values, the first in "
                f"row {missing.argmax()}. Drop those rows or fill them in."
            )
    return values


def _floats(data: Any, name: str, n_rows: int) -> NDArray[np.float64]:
    values = _read(_open(data, name), name, n_rows)
    if values.kind == CATEGORY:
        values = read_objects(list(plain_levels(values.levels))).take(values.data)
    if values.kind not in NUMERIC:
        raise ColumnError(
            f"{name} must hold numbers, but it holds "
            f"{family(values.kind, values.zone, values.levels)}. Convert them"
            + (", or use a classifier." if name == "y" else ".")
        )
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


def as_labels(y: Any, n_rows: int) -> tuple[NDArray[Any], NDArray[np.float64]]:
    """The sorted classes, and each row's position among them."""
    vector = _open(y, "y")
    values = _read(vector, "y", n_rows, prefix="Unknown label type: ")
    if not n_rows or values.kind == EMPTY:
        return np.empty(0), np.empty(0)
    if values.kind == CATEGORY:
        occurring = values.occurring()
        _check_class_count(len(occurring))
        levels = plain_levels([values.levels[code] for code in occurring.tolist()])
        found = np.array(levels, object if isinstance(levels[0], str | bytes) else None)
        _check_discrete(found)
        classes, ranks = np.unique(found, return_inverse=True)
        table = np.zeros(len(values.levels))
        table[occurring] = ranks
        codes = table.take(values.data)
    else:
        _check_discrete(values.data)
        classes, codes = _rank(values.data)
        if values.kind not in NUMERIC:
            classes = _time_classes(vector, values, classes, codes)
    if isinstance(vector, np.ndarray) and vector.dtype.kind in "USMm":
        classes = classes.astype(vector.dtype)
    elif isinstance(y, list | tuple) and values.kind == CATEGORY:
        classes = np.array(classes.tolist())
    return classes, codes


def _time_classes(
    vector: Any, values: Values, counts: NDArray[Any], codes: NDArray[np.float64]
) -> NDArray[Any]:
    """Python's dates and times stay what they are; all others become NumPy's."""
    if isinstance(vector, np.ndarray) or vector.dtype == nw.Object:
        rows = np.empty(len(counts), np.intp)
        rows[codes.astype(np.intp)] = np.arange(len(codes))
        examples = np.asarray(vector)[rows]
        if set(map(type, examples)) <= {dt.date, dt.datetime, dt.time, dt.timedelta}:
            return examples
    unit = next(unit for unit, tick in NANOSECONDS.items() if tick == values.tick)
    return counts.astype(f"{'M' if values.kind == DATETIME else 'm'}8[{unit}]")


def _check_discrete(data: NDArray[Any]) -> None:
    if data.dtype.kind == "f":
        odd = (data != np.floor(data)) | np.isinf(data)
        if odd.any():
            raise ValueError(
                f"Unknown label type: continuous. y holds {data[odd.argmax()]}, but a classifier "
                "needs discrete classes. Use a regressor, or convert the labels to strings."
            )


def _check_class_count(count: int) -> None:
    if count > constants.MAX_CLASSES:
        raise ValueError(
            f"y has {count:,} classes, but the limit is {constants.MAX_CLASSES:,}. "
            "Use a regressor, or group rare classes."
        )


def _rank(data: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.float64]]:
    """np.unique with its inverse, for whole numbers; by a table where their range is short."""
    low, high = int(data.min()), int(data.max())
    if high - low > 4 * constants.MAX_CLASSES or max(-low, high) >= 2**53:
        classes = np.unique(data)
        _check_class_count(len(classes))
        return classes, np.searchsorted(classes, data).astype(np.float64)
    offsets = data.astype(np.intp, copy=False)
    if low:
        offsets = offsets - low
    seen = np.zeros(high - low + 1, bool)
    seen[offsets] = True
    classes = (np.flatnonzero(seen) + low).astype(data.dtype.newbyteorder("="))
    _check_class_count(len(classes))
    return classes, (seen.cumsum() - 1.0).take(offsets)


def _integers(values: Values, name: str, low: int, high: int, rule: str) -> NDArray[Any]:
    data = values.data
    if not len(data):
        return np.empty(0, np.int64)
    if values.kind != INTEGER:
        held = {NUMBER: "floats", BOOLEAN: "booleans"}.get(values.kind)
        held = held or family(values.kind, values.zone, values.levels)
        raise ColumnError(f"{name} holds {held}, but it must hold integers {rule}.")
    for end in (int(data.min()), int(data.max())):
        if not low <= end <= high:
            raise ValueError(f"{name} holds {end}, but it must hold integers {rule}.")
    return data


def as_rows(rows: Any, n_rows: int) -> NDArray[np.uint32]:
    """Row indices, from indices (which may repeat) or a mask."""
    values = _read(_open(rows, "rows"), "rows", None)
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
    values = _read(_open(nodes, "nodes"), "nodes", n_rows)
    rule = f"from 0 to {constants.MAX_ROWS:,}, or -1 to skip a row"
    return np.require(
        _integers(values, "nodes", -1, constants.MAX_ROWS, rule), np.int64, ["C", "A", "E"]
    )
