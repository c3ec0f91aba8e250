"""Which rows of any table a Split sends left."""

from typing import Any

import numpy as np

from gpuforest.core.arrays import ON_HOST, Array, Floats
from gpuforest.finder.categories import Categories
from gpuforest.finder.results import Split
from gpuforest.tables import Column, Schema, native
from gpuforest.tables.messages import blame


def goes_left(schema: Schema, known: Categories, split: Split, X: Any) -> Array:
    """Return a mask of the rows of X that the split sends left, on the GPU if X is there.

    `known` has the categories of the finder's categorical features.
    """
    if not isinstance(split, Split):
        raise TypeError(f"Pass one Split, such as splits[0], not a {type(split).__name__}.")
    if not 0 <= split.feature < schema.n_features:
        raise ValueError(
            f"The split is of feature {split.feature}, but this finder has {schema.n_features}."
        )
    matrix = schema.encode(X, owner="SplitFinder", one_column_ok=schema.n_features == 1)
    test = _test_of(schema, known, split)
    if not isinstance(matrix, ON_HOST):
        from gpuforest.backends.cuda.data.matrix import mark_left

        return mark_left(matrix, split.feature, test, split.missing_left)
    column = (
        matrix[:, split.feature] if isinstance(matrix, np.ndarray) else matrix.column(split.feature)
    )
    if isinstance(test, np.ndarray):
        return np.isin(column, test) != split.missing_left
    bound = np.float64(test)  # Compared as float64.
    return ~(column > bound) if split.missing_left else column <= bound


def _test_of(schema: Schema, known: Categories, split: Split) -> float | Floats:
    """Return a split's threshold in the numbers of the encoded table, or if it is categorical, the
    ascending categories that go the other way than missing values."""
    if split.left_categories is None:
        return _encoded(schema.columns[split.feature], split.threshold)
    if (own := known.get(split.feature)) is None:
        problem = "is not among this finder's categorical_features. Use the finder of this split."
        raise blame(schema.labels, split.feature, problem)
    return own.encoded[own.are_among(split.left_categories) != split.missing_left]


def _encoded(column: Column, threshold: Any) -> float:
    """Return a threshold of the user's type, such as a date, as a number of the encoded column."""
    if isinstance(threshold, float) or column.is_plain or column.categories is not None:
        return float(threshold)
    return float(column.shift(native.read_vector(np.array([threshold])))[0])
