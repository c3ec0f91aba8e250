"""Which rows of any table a Split sends left."""

from typing import Any

import numpy as np

from gpuforest.core.arrays import ON_HOST, Array
from gpuforest.finder.results import Split
from gpuforest.tables import Column, Schema, native


def goes_left(schema: Schema, split: Split, X: Any) -> Array:
    """Return a mask of the rows of X that the split sends left, on the GPU if X is there."""
    if not isinstance(split, Split):
        raise TypeError(f"Pass one Split, such as splits[0], not a {type(split).__name__}.")
    if not 0 <= split.feature < schema.n_features:
        raise ValueError(
            f"The split is of feature {split.feature}, but this finder has {schema.n_features}."
        )
    matrix = schema.encode(X, owner="SplitFinder", one_column_ok=schema.n_features == 1)
    threshold = _encoded(schema.columns[split.feature], split.threshold)
    if not isinstance(matrix, ON_HOST):
        from gpuforest.backends.cuda.data.matrix import mark_left

        return mark_left(matrix, split.feature, threshold, split.missing_left)
    column = (
        matrix[:, split.feature] if isinstance(matrix, np.ndarray) else matrix.column(split.feature)
    )
    bound = np.float64(threshold)  # Compared as float64.
    return ~(column > bound) if split.missing_left else column <= bound


def _encoded(column: Column, threshold: Any) -> float:
    """Return a threshold of the user's type, such as a date, as a number of the encoded column."""
    if isinstance(threshold, float) or column.is_plain or column.categories is not None:
        return float(threshold)
    return float(column.shift(native.read_vector(np.array([threshold])))[0])
