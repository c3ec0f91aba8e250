"""Tell the user's objects apart without importing their libraries, and unwrap them."""

import sys
from typing import Any

import narwhals as nw
import numpy as np

from gpuforest.backends.cuda import driver
from gpuforest.tables.values import EXACT_64

_EXACT = np.float64(EXACT_64)  # NumPy would round a Python number to the array's type.


def is_a(data: object, module: str, class_name: str) -> bool:
    """`isinstance` for a class of an optional library, which is not imported for it."""
    return isinstance(data, getattr(sys.modules.get(module), class_name, ()))


def to_host(data: Any) -> Any:
    """A device array as NumPy's, and a cuDF object as pandas'. Anything else stays as it is."""
    if (
        is_a(data, "cudf", "Series")
        or is_a(data, "cudf", "DataFrame")
        or is_a(data, "cudf", "Index")
    ):
        return data.to_pandas()
    return driver.to_host(driver.as_device_array(data)) if driver.is_device_array(data) else data


def wrap(data: Any, name: str) -> Any:
    """A narwhals frame or Series; or `data` itself, if it is neither."""
    if is_a(data, "pyarrow", "Array"):
        data = sys.modules["pyarrow"].chunked_array([data])
    elif is_a(data, "pandas", "Index") or is_a(data, "pandas.api.extensions", "ExtensionArray"):
        data = sys.modules["pandas"].Series(data, copy=False)
    wrapped = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.LazyFrame):
        raise TypeError(
            f"{name} is a lazy {type(data).__name__}. Collect or compute it first; "
            "for a Dask collection that does not fit in memory, use gpuforest.dask."
        )
    return wrapped


def is_sparse(data: Any) -> bool:
    module = sys.modules.get("scipy.sparse")
    return module is not None and module.issparse(data)


def as_array(data: Any, name: str) -> Any:
    """Host data as a NumPy array, masked if it was, with no value turned to text or rounded."""
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        masked = np.ma.MaskedArray(np.asarray(data.data), data.mask)
        return masked.filled(np.nan) if masked.dtype.kind == "f" else masked
    if not isinstance(data, list | tuple):
        only_dlpack = hasattr(data, "__dlpack__") and not hasattr(data, "__array__")
        return np.from_dlpack(data) if only_dlpack else np.asarray(data)
    try:
        array = np.asarray(data)
    except ValueError:  # Ragged: either the rows, or a cell that its column's error will name.
        array = np.array(data, object)
        if array.ndim == 1:
            raise ValueError(f"The rows of {name} differ in length. Pad them with None.") from None
    code = array.dtype.kind
    if code in "US" or (code == "f" and np.count_nonzero(np.abs(array) >= _EXACT)):
        return np.array(data, object)
    return array
