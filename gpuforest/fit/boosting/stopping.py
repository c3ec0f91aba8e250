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
    """The scores of a fit's rounds, the best among them, and the round at which to give up.

    The *plateau* begins at the first round that is within `least_gain` of the best, and the fit
    ends `patience` rounds later. With a patience of 2 and a least gain of 0.1, this one grows 5
    rounds and keeps 4:

        round     0    1    2     3    4     5
        score    -9   -5   -4.95 -4   -3.95 -4.5
        best      0    1    2     3    4     4
        plateau   0    1    1     3    3     3
    """

    def __init__(
        self, earlier: list[Scores], now: Scores, patience: int, least_gain: float, keeps_ties: bool
    ) -> None:
        """Begin at a model that scores `now`, and whose earlier rounds had the scores `earlier`.

        With `keeps_ties`, the last of equal rounds is the best. That suits a coarse score such as
        accuracy, which stands still while the model learns.
        """
        self.scores, self.best_round = [*earlier, now], len(earlier)
        self._patience, self._least_gain, self._keeps_ties = patience, least_gain, keeps_ties
        self._plateau = max(0, len(earlier) - patience)
        self._find_plateau()

    @property
    def last_round(self) -> int:
        """The count of rounds at which the fit stops, unless one of them gains enough."""
        return self._plateau + self._patience

    @property
    def best_score(self) -> float:
        """The watched score of the best round."""
        return self.scores[self.best_round].watched

    def add(self, scores: Scores) -> None:
        """Note the scores after the next round. Any score beats one that is NaN."""
        score, best = scores.watched, self.best_score
        is_first_defined = math.isnan(best) and not math.isnan(score)
        if is_first_defined or score > best or (self._keeps_ties and score == best):
            self.best_round = len(self.scores)
        self.scores.append(scores)
        self._find_plateau()

    def _find_plateau(self) -> None:
        """Move the plateau's start on to the first round that is within the least gain of the best.

        A score above the best is passed over: a warm start brought it from other rows.
        """
        best = self.best_score
        while self._plateau < self.best_round and not (
            best - self._least_gain <= self.scores[self._plateau].watched <= best
        ):
            self._plateau += 1

    def curves(self) -> tuple[Floats, Floats]:
        """Return the training and the validation scores, from the start to the best round."""
        training, validation = np.array(self.scores[: self.best_round + 1], np.float64).T.copy()
        return training, np.empty(0) if self.scores[-1].validation is None else validation
