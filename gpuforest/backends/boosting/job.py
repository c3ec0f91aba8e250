"""What a back end is given to boost, and what it gives back.

The layers above have validated these values.
"""

from typing import NamedTuple, Protocol

from gpuforest.core.arrays import Flags, Floats, Integers, Matrix, Signs
from gpuforest.core.constants import MAX_FEATURES
from gpuforest.core.losses import Loss
from gpuforest.model.tree import Tree


class BoostingRules(NamedTuple):
    """How each tree of a booster grows."""

    loss: Loss
    learning_rate: float
    max_leaves: int  # MAX_ROWS for no limit.
    max_depth: int  # MAX_ROWS for no limit.
    min_samples_leaf: int  # Rows, whatever they weigh.
    # The least sum of weighted hessians on each side of a split, and the penalty that is added to
    # that sum.
    min_hessian: float
    l2: float
    max_features: float  # The fraction of its allowed features that a node draws, rounded up.
    subsample: float  # The chance that a round sees a row.
    seed: int  # Of those two kinds of draws, and of nothing else.
    categorical_indices: tuple[int, ...] = ()
    signs: Signs | None = None  # Each feature's monotonic constraint: -1, 0 or 1.
    # By group and feature. All the features on a path from the root must be in one group.
    interactions: Flags | None = None
    max_path_features: int = MAX_FEATURES  # The most distinct features on a path from the root.
    # How much of the gain that noise would give a categorical split is taken off its gain.
    category_penalty: float = 1.0


class Labels(NamedTuple):
    """What is known of the rows of a table, on the host."""

    y: Floats  # Contiguous. Classes are codes from 0.
    weights: Floats | None
    # The raw scores to start from: (n_rows, n_scores), or (1, n_scores) if all rows have the same.
    # A row has a score for each class if there are over two, and otherwise one.
    scores: Floats


class Validation(NamedTuple):
    """Rows that are scored and never fitted. They go down each tree by its thresholds."""

    matrix: Matrix
    labels: Labels


class BoostingJob(NamedTuple):
    """All that a back end needs to boost, beside the quantized table."""

    rules: BoostingRules
    labels: Labels  # Of every row of the table.
    # The table's rows to fit, in rising order, or None for all. Each has a positive weight.
    rows: Integers | None
    validation: Validation | None
    tracks_loss: bool  # Whether the losses after each round are wanted.


class MeanLosses(NamedTuple):
    """The weighted mean loss of the training rows and of the validation rows, or NaN for none."""

    training: float
    validation: float


class Round(NamedTuple):
    """The result of one round of boosting."""

    # A tree for each score. A leaf's `mean` is what it adds to that score, learning rate included.
    # Its `n_rows` and `weight` are those of the rows that the round saw, and its `variance` is 0.
    trees: list[Tree]
    gains: list[Floats]  # For each tree, the decrease in loss that each internal node promised.
    losses: MeanLosses | None  # After the round, if the job tracks them.


class Booster(Protocol):
    """A job's rows and their raw scores on one back end.

    A round depends on nothing but the job, the scores and its own number. So a fit can go on in
    another Booster, on any back end, and give the same bits.
    """

    rounds_at_once: int  # How many rounds to ask for together, so that a call stays short.

    def grow(self, rounds: range) -> list[Round]:
        """Grow the rounds with these numbers, and add each one's trees to the scores."""

    def losses(self) -> MeanLosses:
        """Return the losses at the present scores."""

    def scores(self) -> tuple[Floats, Floats | None]:
        """Return the raw scores of the job's training rows, and of its validation rows if any.

        They are on the host, as (n_rows, n_scores).
        """
