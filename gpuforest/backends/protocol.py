"""What a back end does, and the values that cross that boundary. All are validated above it."""

from collections.abc import Generator
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gpuforest.core.arrays import Array, Features, Floats, Integers, Matrix, Records, Rows, Seeds
from gpuforest.core.constants import MISSING_BIN
from gpuforest.core.criteria import Criterion
from gpuforest.model.tree import Forest, Tree


def is_wide(max_bins: int | None) -> bool:
    """Whether so many bins need four bytes each."""
    return max_bins is None or max_bins > MISSING_BIN


class Table(NamedTuple):
    """A quantized matrix. `values` and `bins` are the back end's own; the rest is on the host."""

    values: Any
    bins: Any
    n_rows: int
    wide: bool  # Four-byte bins, a column at a time: the split finder's max_bins above 255.
    low: Any  # low[feature][bin] and high[feature][bin] are the ends of the values in a bin.
    high: Any
    counts: dict[int, Any]  # By feature, of all rows in each bin. A back end may keep them here.
    merging: frozenset[int] = frozenset()  # Features that float32 cannot hold; none if `wide`.

    @property
    def n_features(self) -> int:
        return len(self.low)


class Bootstrap(NamedTuple):
    """How each tree draws its rows. Made by `sampling.bootstrap`."""

    n_rows: int
    n_draws: int
    cumulative: Integers  # Running sums of integer draw weights; empty if all are equal.
    rotates: bool = False  # Whether heavy rows take turns to sit out: see `rota`.


class Targets(NamedTuple):
    """What trees are fitted to, on the host."""

    y: Floats  # Contiguous. For classification, codes from 0 to n_classes - 1.
    n_classes: int  # 0 for regression.
    bootstrap: Bootstrap | None = None
    weights: Floats | None = None  # Only without bootstrap. Zero drops a row.
    balance: bool = False  # Only with bootstrap: weigh each tree's classes equally.


class Rules(NamedTuple):
    """When a node may split, and on what."""

    criterion: Criterion
    max_features: int
    max_depth: int  # MAX_ROWS for no limit.
    min_samples_split: int
    min_samples_leaf: int
    min_weight_leaf: float  # In units of weights; with bootstrap, of draws.


class Nodes(Protocol):
    """Groups of rows held by a back end for the split finder. None is empty."""

    def extremes(self) -> Floats:
        """Each node's lowest y, highest y and highest weight: (n_nodes, 3)."""

    def totals(self, scales: Records) -> Integers:
        """Each node's count, sum, weight and square under its SCALE: (n_nodes, 4)."""

    def best_cuts(self, scales: Records, features: Features, rules: Rules) -> Records:
        """Each node's best CUT; its gain is -inf if there is none."""

    def all_cuts(self, scales: Records, features: Features, rules: Rules) -> Records:
        """Every CUT of the only node that leaves a row on each side, in any order."""


class Predictor(Protocol):
    """A forest where a back end runs it."""

    name: str  # Of the back end.

    def predict(self, matrix: Matrix) -> Array:
        """The mean of the trees' leaves: (n_rows, n_outputs), where the matrix is."""

    def pick_labels(self, proba: Array, classes: np.ndarray) -> Array:
        """The likeliest class of each row of `predict`; on the host unless classes are numbers."""

    def predict_trees(self, matrix: Matrix) -> Array:
        """Each tree's leaf: (n_trees, n_rows, n_outputs), where the matrix is."""

    def apply(self, matrix: Matrix, trees: range | None = None) -> NDArray[np.int32]:
        """The leaf that each row reaches in all or some trees: (n_trees, n_rows), on the host."""

    def out_of_bag(
        self, matrix: Matrix, bootstrap: Bootstrap, seeds: Seeds, first_row: int = 0
    ) -> Floats:
        """As `predict`, over the trees that did not draw the row; NaN where all did.

        `matrix` is the training rows from `first_row` on, or the `values` of their table.
        """


class Backend(Protocol):
    """The hot loops. For equal arguments, every back end returns the same bits."""

    name: str  # "cpu" or "cuda:N".

    def quantize(self, matrix: Matrix, max_bins: int | None) -> Table: ...

    def group(
        self,
        table: Table,
        y: Array,
        weights: Floats | None,
        rows: Rows | None,
        offsets: Integers,
    ) -> Nodes:
        """Node i is rows[offsets[i]:offsets[i + 1]]; `rows` of None is every row in order."""

    def grow(
        self,
        table: Table,
        targets: Targets,
        rules: Rules,
        seeds: Seeds,
        keep: bool = False,
    ) -> Generator[Tree, None, None]:
        """One tree for each seed, in order. Closing the generator stops the work.

        `keep` says that these very trees will be given to `load`, which a GPU then need not copy.
        """

    def load(self, forest: Forest) -> Predictor:
        """On a GPU the forest stays loaded until it is released, or its room is needed."""
