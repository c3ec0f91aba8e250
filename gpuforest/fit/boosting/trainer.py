"""The middle step of a booster's fit: quantize the table on a back end, and grow rounds there."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

import numpy as np

from gpuforest.backends import fallback, select
from gpuforest.backends.boosting.job import (
    Booster,
    BoostingJob,
    Labels,
    MeanLosses,
    Round,
    Validation,
)
from gpuforest.backends.protocol import Rules
from gpuforest.core.arrays import Floats
from gpuforest.core.criteria import NEWTON
from gpuforest.core.sparse import SparseMatrix
from gpuforest.fit.boosting.held_out import Examples
from gpuforest.fit.boosting.job import BoostingFit
from gpuforest.fit.boosting.stopping import EarlyStopping, Scores
from gpuforest.model.tree import Forest
from gpuforest.tables import to_host
from gpuforest.tables.categorical_features import check_categories


class Scorer(Protocol):
    """Scores a booster by something other than its loss."""

    perfect: float  # The score of a perfect fit.

    def __call__(self, forest: Forest, training: Floats, validation: Floats | None) -> Scores:
        """Return the scores of this model, given the raw scores that it gives the fit's rows."""


class GrownRounds(NamedTuple):
    """The rounds that a fit keeps, and how it got to them."""

    rounds: list[Round]
    stopping: EarlyStopping | None


def extended(start: Forest, rounds: list[Round]) -> Forest:
    """Return the model `start` with the trees of these rounds added."""
    trees = [*start.trees, *(tree for own in rounds for tree in own.trees)]
    return Forest(trees, start.n_features, base=start.base)


class BoostingTrainer:
    """A fit's table, binned once on a back end, on which boosters are grown.

    If a GPU fails and the fit allows it, the work goes on with the CPU, which gives the same bits.
    """

    def __init__(self, fit: BoostingFit, n_rounds: int) -> None:
        """Bin the fit's matrix on the back end that suits about `n_rounds` rounds in all."""
        self._fit, self._n_trees = fit, n_rounds * fit.start.trees_per_round
        with self._falling_back_to_cpu():
            self._quantize(fit.parameters.device)

    def _quantize(self, device: str) -> None:
        """Choose a back end for this `device`, and bin the matrix there."""
        fit, max_bins = self._fit, int(self._fit.parameters.max_bins)
        matrix, categorical = fit.table.matrix, fit.rules.categorical_indices
        self.backend = select.for_boosting(
            device,
            fit.parameters.n_jobs,
            matrix,
            fit.rules,
            n_trees=self._n_trees,
            n_scores=fit.start.trees_per_round,
            max_bins=max_bins,
            validation=None if fit.validation is None else fit.validation.matrix,
        )
        # Without the rules of some tree, a sparse matrix would be laid out for the split finder.
        rules = Rules(NEWTON, 1, 1, 2, 1, 0.0) if isinstance(matrix, SparseMatrix) else None
        self.table = self.backend.quantize(matrix, max_bins, rules, fit.binned_rows, categorical)
        check_categories(self.table, categorical, fit.schema)

    @contextmanager
    def _falling_back_to_cpu(self) -> Iterator[None]:
        """Run a block, and if a GPU fails in it, end the block and move the table to the CPU."""
        try:
            yield
        except Exception as error:
            if not fallback.falls_back(self._fit.parameters.device, error):
                raise
            self._quantize("cpu")

    def boost(
        self,
        fit: BoostingFit,
        earlier_scores: list[Scores],
        scorer: Scorer | None,
        on_rounds: Callable[..., object],
    ) -> GrownRounds:
        """Grow the rounds of a fit on this table, until `max_iter` or until it stops early.

        `earlier_scores` are those before each round of `fit.start`. Without a `scorer`, early
        stopping goes by the loss. `on_rounds` is told the count of new rounds, and the scores.
        """
        run = _Run(fit, earlier_scores, scorer, on_rounds)
        while True:
            with self._falling_back_to_cpu():
                return run.finish(self._booster(fit, run.model(), run.tracks_loss))

    def _booster(self, fit: BoostingFit, model: Forest, tracks_loss: bool) -> Booster:
        """Return the back end's booster for the fit's rows, at the raw scores of this model."""

        def labels_of(examples: Examples) -> Labels:
            """Return the rows' targets, weights and raw scores."""
            if not model.trees and model.base is not None:
                return Labels(examples.y, examples.weights, model.base[None])
            scores = to_host(self.backend.load(model).predict(examples.matrix))
            return Labels(examples.y, examples.weights, scores)

        held = fit.validation
        validation = None if held is None else Validation(held.matrix, labels_of(held))
        job = BoostingJob(fit.rules, labels_of(fit.table), fit.rows, validation, tracks_loss)
        return self.backend.boost(self.table, job)


class _Run:
    """The rounds of one fit so far. They outlive a back end that fails."""

    def __init__(
        self,
        fit: BoostingFit,
        earlier_scores: list[Scores],
        scorer: Scorer | None,
        on_rounds: Callable[..., object],
    ) -> None:
        """Begin with no new round. See `BoostingTrainer.boost` for the arguments."""
        self._fit, self._earlier_scores, self._on_rounds = fit, earlier_scores, on_rounds
        self._scorer = scorer if fit.stops_early else None
        self._rounds: list[Round] = []
        self._stopping: EarlyStopping | None = None
        self.tracks_loss = not self._scorer and (fit.stops_early or bool(fit.parameters.verbose))

    def model(self, *more: Round) -> Forest:
        """Return the model with the rounds so far, and any `more`."""
        return extended(self._fit.start, [*self._rounds, *more])

    def finish(self, booster: Booster) -> GrownRounds:
        """Grow the remaining rounds with a booster that is at `model()`, and return those kept."""
        if self._fit.stops_early and not self._stopping:
            self._stopping = self._begin_stopping(booster)
        while numbers := self._next_rounds(1 if self._scorer else booster.rounds_at_once):
            for grown in booster.grow(numbers):
                scores = self._scores(booster, grown.losses, grown)
                self._rounds.append(grown)
                if self._stopping and scores:
                    self._stopping.add(scores)
            self._on_rounds(len(numbers), **self._shown(scores))
        if not self._stopping:
            return GrownRounds(self._rounds, None)
        n_kept = self._stopping.best_round - self._fit.start.n_rounds
        return GrownRounds(self._rounds[:n_kept], self._stopping)

    def _begin_stopping(self, booster: Booster) -> EarlyStopping:
        """Return the early stopping of a fit that has grown no new round yet.

        `tol` is a fraction of how far the model's very first score is from a perfect one.
        """
        now = self._scores(booster, None if self._scorer else booster.losses())
        assert now is not None
        watched = [scores.watched for scores in (*self._earlier_scores, now)]
        perfect = self._scorer.perfect if self._scorer else 0.0
        first = next(filter(np.isfinite, watched), perfect)
        parameters = self._fit.parameters
        least_gain = float(parameters.tol) * abs(perfect - first)
        patience, keeps_ties = int(parameters.n_iter_no_change), self._scorer is not None
        return EarlyStopping(self._earlier_scores, now, patience, least_gain, keeps_ties)

    def _next_rounds(self, most: int) -> range:
        """Return the numbers of up to `most` further rounds that the fit is sure to need."""
        first = self._fit.start.n_rounds + len(self._rounds)
        stop = min(first + most, int(self._fit.parameters.max_iter))
        return range(first, min(stop, self._stopping.last_round) if self._stopping else stop)

    def _scores(self, booster: Booster, losses: MeanLosses | None, *more: Round) -> Scores | None:
        """Return the scores of `model(*more)`: the scorer's, or else minus its losses, if known."""
        if self._scorer:
            return self._scorer(self.model(*more), *booster.scores())
        if losses is None:
            return None
        return Scores(
            -losses.training, None if self._fit.validation is None else -losses.validation
        )

    def _shown(self, scores: Scores | None) -> dict[str, float]:
        """Return the numbers that a progress bar shows for these scores, by name."""
        if scores is None:
            return {}
        name, sign = ("score", 1) if self._scorer else ("loss", -1)
        named = {name: scores.training, f"validation_{name}": scores.validation}
        return {key: sign * value for key, value in named.items() if value is not None}
