"""What the split finder returns."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpuforest.core.arrays import Flags, Floats, Integers
from gpuforest.tables import Schema

if TYPE_CHECKING:
    import pandas as pd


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
    threshold: Any  # This and the next two are of the user's own type.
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
    threshold: Floats
    left_max: Floats
    right_min: Floats
    missing_left: Flags
    count: Integers
    weight: Floats
    sum: Floats
    sum_squares: Floats
    score: Floats
    schema: Schema

    def __len__(self) -> int:
        return len(self.score)

    def to_frame(self) -> "pd.DataFrame":
        """A pandas frame with a row for each cut, and a `name` column if features have names."""
        import pandas as pd

        frame = pd.DataFrame({field.name: getattr(self, field.name) for field in fields(self)[:-1]})
        if self.schema.names is not None:
            frame.insert(1, "name", np.array(self.schema.names, object)[self.feature])
        return frame
