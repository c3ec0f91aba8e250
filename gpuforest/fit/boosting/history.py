"""What a booster's fit leaves behind, beside its trees."""

from typing import NamedTuple

import numpy as np

from gpuforest.core.arrays import Floats, Signs
from gpuforest.core.losses import Loss


class History(NamedTuple):
    """A booster's loss, and how its fit went."""

    loss: Loss
    gains: Floats  # By feature: the decrease in loss that all its splits promised.
    # The score before the first round and after each, where higher is better. Both are empty
    # without early stopping, and the second also without validation rows.
    train_score: Floats
    validation_score: Floats
    # What `tune=True` tried, as named columns of numbers, flags or text. None without it.
    tuning: dict[str, np.ndarray] | None = None
    signs: Signs | None = None  # The monotonic constraints that all rounds obey, by feature.
