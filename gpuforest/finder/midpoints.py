"""The split finder's thresholds: midpoints that also hold in each column's own float type.

NumPy, pandas and Polars round a Python float to the column's type before they compare.
"""

import math
from typing import Any

import numpy as np

from gpuforest.core.arrays import Integers
from gpuforest.core.jit import inlined
from gpuforest.tables import Schema
from gpuforest.tables.source import open_table
from gpuforest.tables.values import NUMBER


def _float_width(dtype: np.dtype) -> int:
    """Return the size in bytes of a float dtype, and 8 for any other dtype."""
    return dtype.itemsize if dtype.kind == "f" else 8


def float_widths(X: Any, schema: Schema) -> Integers:
    """Return, for each column of X, the size in bytes of the float type in which it is compared.

    That is 8 unless the column holds float32 or float16. The encoded matrix no longer tells.
    """
    dtype = getattr(X, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return np.full(schema.n_features, _float_width(dtype))
    widths = np.full(schema.n_features, 8)
    if numeric := [j for j, column in enumerate(schema.columns) if column.kind == NUMBER]:
        source = open_table(X, one_column_ok=True)
        for j in numeric:
            if source.on_gpu and source.on_gpu.plain_kind(j):
                widths[j] = 4 if source.on_gpu.fits_float32(j) else 8
                continue
            data = source.read(j).data if source.numbers is None else source.numbers
            widths[j] = _float_width(data.dtype)
    return widths


@inlined
def midpoint(left_max: float, right_min: float, width: int) -> float:
    """Return the threshold between two neighbouring values of a column with `width`-byte floats.

    It is their midpoint, unless that would round to `right_min` in the column's type: then it is
    `left_max`. A `right_min` of NaN means that only missing values go right, and gives +inf.
    """
    if right_min != right_min:
        return np.inf
    rounded = middle = left_max * 0.5 + right_min * 0.5
    if width == 4:
        rounded = np.float64(np.float32(middle))
    elif width == 2:  # Numba has no float16.
        step = math.ldexp(1.0, max(math.frexp(middle)[1], -13) - 11)
        rounded = np.rint(middle / step) * step
    return middle if left_max <= middle and rounded < right_min else left_max
