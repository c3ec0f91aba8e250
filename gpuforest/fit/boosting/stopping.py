"""Early stopping: which round is the best so far, and when to give up on a better one."""

import math
from typing import NamedTuple

import numpy as np

from gpuforest.core.arrays import Floats


class Scores(NamedTuple):
    """How good a model is, where higher is better. `validation` is None without such rows."""

    training: float
    validation: float | None

    @property
    def watched(self) -> float:
        """The score by which the fit stops."""
        return self.training if self.validation is None else self.validation


class EarlyStopping:
    """The scores of a fit's rounds, and the best among them.

    A round is the new best if it beats the old one by more than `least_gain`. With a patience of 2
    and a least gain of 0.1, this fit grows 5 rounds and keeps 3:

        round   0    1    2     3    4    5
        score  -9   -5   -4.95 -4   -4.5 -3.95
        best    0    1    1     3    3    3
    """

    def __init__(
        self, earlier: list[Scores], now: Scores, patience: int, least_gain: float
    ) -> None:
        """Begin at a model that scores `now`, and whose earlier rounds had the scores `earlier`."""
        self.scores, self.best_round = [*earlier, now], len(earlier)
        self._patience, self._least_gain = patience, least_gain

    @property
    def last_round(self) -> int:
        """The count of rounds at which the fit stops, unless one of them is a new best."""
        return self.best_round + self._patience

    @property
    def best_score(self) -> float:
        """The watched score of the best round."""
        return self.scores[self.best_round].watched

    def add(self, scores: Scores) -> None:
        """Note the scores after the next round. Any score beats one that is NaN."""
        is_undefined = math.isnan(self.best_score) and not math.isnan(scores.watched)
        if is_undefined or scores.watched > self.best_score + self._least_gain:
            self.best_round = len(self.scores)
        self.scores.append(scores)

    def curves(self) -> tuple[Floats, Floats]:
        """Return the training and the validation scores, from the start to the best round."""
        training, validation = np.array(self.scores[: self.best_round + 1], np.float64).T.copy()
        return training, np.empty(0) if self.scores[-1].validation is None else validation
