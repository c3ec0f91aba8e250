"""Checking the split finder's arguments."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpuforest import tables
from gpuforest.backends.cuda import driver
from gpuforest.backends.protocol import Rules
from gpuforest.core.arrays import Array, Features
from gpuforest.core.constants import MAX_MAGNITUDE, MAX_ROWS
from gpuforest.core.criteria import CRITERIA
from gpuforest.tables.native import is_a


def as_integer(name: str, value: object, least: int, or_else: str = "") -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}{or_else}, not {value!r}.")
    return min(int(value), MAX_ROWS)


def as_n_jobs(n_jobs: object) -> int | None:
    if n_jobs is None:
        return None
    if not isinstance(n_jobs, int | np.integer) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or an integer other than 0, not {n_jobs!r}.")
    return int(n_jobs)


def as_rules(criterion: str, min_samples_leaf: int, n_features: int) -> Rules:
    known = [name for name, each in CRITERIA.items() if each.children_error]
    if criterion not in known:
        choices = " or ".join(f'"{name}"' for name in known)
        raise ValueError(f"criterion must be {choices}, not {criterion!r}.")
    return Rules(
        CRITERIA[criterion],
        max_features=n_features,
        max_depth=1,
        min_samples_split=2,
        min_samples_leaf=as_integer("min_samples_leaf", min_samples_leaf, 1),
        min_weight_leaf=0.0,
    )


def as_targets(y: Any, n_rows: int) -> Array:
    """A sound, contiguous device vector stays where it is. All else is checked on the host."""
    if not is_a(y, "cudf", "Series") and driver.is_device_array(y):  # A Series may have nulls.
        y = driver.as_device_array(y)
        if y.shape == (n_rows,) and y.dtype.kind in "biuf" and y.strides == (y.dtype.itemsize,):
            y = driver.astype(y, np.float64)
            if all(abs(end) <= MAX_MAGNITUDE for end in driver.extremes(y)):
                return y
    return tables.as_targets(y, n_rows)


def as_features(features: ArrayLike | None, schema: tables.Schema) -> Features:
    n = schema.n_features
    if features is None:
        return np.arange(n, dtype=np.int32)
    if driver.is_device_array(features):
        features = driver.to_host(driver.as_device_array(features))
    listed = np.atleast_1d(features).tolist()
    if len(listed) == n and all(isinstance(item, bool) for item in listed):
        return np.flatnonzero(listed).astype(np.int32)
    places = {name: index for index, name in enumerate(schema.names or ())}
    indices = [places.get(item, item) if isinstance(item, str) else item for item in listed]
    for index in indices:
        if type(index) is not int or not 0 <= index < n:
            raise ValueError(
                f"features holds {index!r}. Give column names, indices from 0 to {n - 1}, "
                f"or a mask of {n} entries."
            )
    return np.unique(indices).astype(np.int32)
