"""What the split finder returns."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class Split:
    """The best cut of a node: rows with ``x <= threshold`` go left.

    Attributes
    ----------
    feature : int
        The column's index.
    left_max, right_min
        The nearest training values on either side of the cut. They are the node's own values
        when each bin holds one value, else the ends of the nearest bins that the node occupies.
        Dates are NumPy dates, and categories are their codes.
    threshold
        Their midpoint if, rounded to the column's own type, that lies in [left_max, right_min).
        Else `left_max`. For missing values against all others it is +inf, and `right_min` is NaN.
    score : float
        The children's error, in y's units. Lower is better.
    n_left, n_right : int
        Row counts.
    missing_left : bool
        The side that missing values take. If the node had none, the side with more rows.
    """

    feature: int
    threshold: Any
    left_max: Any
    right_min: Any
    score: float
    n_left: int
    n_right: int
    missing_left: bool


@dataclass(frozen=True, eq=False)
class ThresholdScores:
    """Every cut of one node, by feature and threshold, as arrays of equal length.

    The fields are those of `Split`, in the numbers of the encoded table, and the prefix sums of
    the left side: `count` rows of total `weight`, with the `sum` of w·y and the `sum_squares` of
    w·y². A feature with missing values has each threshold twice, once for each side that they
    can take. `score` is +inf where a side has fewer than `min_samples_leaf` rows.
    """

    feature: NDArray[np.int32]
    threshold: NDArray[np.float64]
    left_max: NDArray[np.float64]
    right_min: NDArray[np.float64]
    missing_left: NDArray[np.bool_]
    count: NDArray[np.int64]
    weight: NDArray[np.float64]
    sum: NDArray[np.float64]
    sum_squares: NDArray[np.float64]
    score: NDArray[np.float64]
    schema: Any

    def __len__(self) -> int:
        return len(self.score)

    def to_frame(self) -> Any:
        """A pandas frame with a row for each cut, and a `name` column if features have names."""
        import pandas as pd

        frame = pd.DataFrame({field.name: getattr(self, field.name) for field in fields(self)[:-1]})
        if self.schema.names is not None:
            frame.insert(1, "name", np.array(self.schema.names, object)[self.feature])
        return frame
