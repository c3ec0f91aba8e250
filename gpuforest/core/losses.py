"""The losses that gradient boosting minimizes, and the links from raw scores to predictions."""

from enum import IntEnum
from typing import NamedTuple


class Link(IntEnum):
    """How a row's raw scores become its prediction."""

    IDENTITY = 0  # The score is the prediction.
    LOG = 1  # The prediction is exp(score).
    LOGIT = 2  # One score, which is the log-odds of the second of two classes.
    SOFTMAX = 3  # A score for each class, whose probability is in proportion to exp(score).


class LossKind(IntEnum):
    """A family of losses. Each is zero for a perfect fit."""

    SQUARED_ERROR = 0  # Half of it.
    ABSOLUTE_ERROR = 1
    QUANTILE = 2  # The pinball loss.
    POISSON = 3  # This and the next two are half the deviance.
    GAMMA = 4
    TWEEDIE = 5
    BINARY_LOG_LOSS = 6
    MULTICLASS_LOG_LOSS = 7


_LINKS = {
    LossKind.POISSON: Link.LOG,
    LossKind.GAMMA: Link.LOG,
    LossKind.TWEEDIE: Link.LOG,
    LossKind.BINARY_LOG_LOSS: Link.LOGIT,
    LossKind.MULTICLASS_LOG_LOSS: Link.SOFTMAX,
}


class Loss(NamedTuple):
    """The loss of one booster."""

    kind: LossKind
    quantile: float = 0.5  # Between 0 and 1. Absolute error has that of the median.
    power: float = 1.5  # Tweedie's, between 1 and 2.

    @property
    def link(self) -> Link:
        """The function that turns raw scores into predictions."""
        return _LINKS.get(self.kind, Link.IDENTITY)

    @property
    def refits_leaves(self) -> bool:
        """Whether a leaf's step is a quantile of its rows' residuals, and not Newton's step."""
        return self.kind in (LossKind.ABSOLUTE_ERROR, LossKind.QUANTILE)
