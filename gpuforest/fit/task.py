"""Scores that hold at any scale of the targets."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def r_squared(y: NDArray[np.float64], predicted: NDArray[np.float64], weights: Any = None) -> float:
    """scikit-learn's R², which by itself is 1 wherever the squares of y underflow."""
    from sklearn.metrics import r2_score

    exponent = np.frexp(max(np.abs(y).max(), np.abs(predicted).max()))[1]
    return r2_score(np.ldexp(y, -exponent), np.ldexp(predicted, -exponent), sample_weight=weights)
