"""How much device memory a booster's trees take, and how many of them grow together."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpuforest.backends.boosting.job import BoostingRules
from gpuforest.backends.boosting.nodes import BOOSTED_NODE
from gpuforest.backends.cuda.runtime import boost_layout
from gpuforest.backends.cuda.runtime.boost_layout import MOST_EXPANSIONS, N_PLANES
from gpuforest.backends.cuda.runtime.boost_structs import Capacities
from gpuforest.backends.cuda.runtime.gpu import MAX_GRID
from gpuforest.backends.cuda.runtime.layout import bin_stride
from gpuforest.core.arrays import ON_HOST, Matrix
from gpuforest.core.constants import MAX_ROWS, N_BINS

MASK_WORDS = N_BINS // 32
_SPECULATION = 2  # For each split of a best-first tree, the expansions that may be in vain.
_MOST_HISTOGRAM_BYTES = 2**30  # Of one tree. A table with very many features may need more.
# Rows times trees. That fills any card, and keeps the indices of a batch's rows within 32 bits.
_MOST_BATCH_ROWS = 2**25
_MOST_DIGIT_BYTES = 2**22  # Of one tree's weights by digit, unless it has very many nodes.
_MOST_COPIES = 8
_BYTES_PER_CATEGORY = 9  # Its value and its bin.
_ORDER_BYTES = 2**22  # The orders from which nodes draw features.

Arrays = dict[str, tuple[int, DTypeLike]]  # The size and the dtype of some buffers, by name.


class TreeShape(NamedTuple):
    """The limits of a job's trees."""

    rules: BoostingRules
    n_rows: int
    n_features: int

    @property
    def most_leaves(self) -> int:
        """The most leaves that the limits on depth and on rows allow."""
        by_rows = self.n_rows // self.rules.min_samples_leaf
        return max(1, min(by_rows, 1 << min(self.rules.max_depth, 31)))

    @property
    def max_splits(self) -> int:
        """The splits at which best-first growth stops, or 0 if no tree can have too many."""
        return self.rules.max_leaves - 1 if self.rules.max_leaves < self.most_leaves else 0

    @property
    def most_expansions(self) -> int:
        """The most nodes of a tree whose children are searched."""
        by_depth = (1 << min(self.rules.max_depth - 1, 31)) - 1
        by_splits = (1 + _SPECULATION) * self.max_splits or MAX_ROWS
        return min(self.most_leaves - 1, by_depth, by_splits)

    @property
    def limits_features(self) -> bool:
        """Whether some node may test only some of the features."""
        rules = self.rules
        has_constraints = rules.interactions is not None
        return (
            has_constraints or rules.max_features < 1 or rules.max_path_features < self.n_features
        )

    def capacities(self, histogram_bytes: int) -> Capacities:
        """Return the capacities of a tree whose histograms take about so many bytes.

        Up to half of those go to the work of a step, and the rest to slots that are kept. However
        few they are, a step can expand one node.
        """
        slot = self.n_features * N_BINS * (boost_layout.SUM_PAIR.itemsize + 4)
        expansion = 2 * (slot + N_PLANES * N_BINS * bin_stride(self.n_features) * 8)
        widest = min(MOST_EXPANSIONS, (self.most_expansions + 1) // 2, self.max_splits or MAX_ROWS)
        n_expansions = max(1, min(widest, histogram_bytes // 2 // expansion))
        n_slots = max(1, (histogram_bytes - n_expansions * expansion) // slot)
        return Capacities(
            n_nodes=min(2 * self.most_leaves - 1, 3 + 4 * self.most_expansions, MAX_ROWS),
            n_expansions=n_expansions,
            n_speculative=min(_SPECULATION * self.max_splits, MAX_ROWS // 2),
            n_kept_slots=min(n_slots, 1 + self.most_expansions),
        )

    def arrays(self, capacities: Capacities) -> Arrays:
        """Return one tree's share of each buffer of a `TreeMemory`. An unused one has no items."""
        n_rows, n_nodes, n_searches = self.n_rows, capacities.n_nodes, 2 * capacities.n_expansions
        n_splits = n_searches * self.n_features
        n_cells = (capacities.n_kept_slots + n_searches) * self.n_features * N_BINS
        mask_words = MASK_WORDS if self.rules.categorical_indices else 0
        return {
            "states": (1, boost_layout.TREE_STATE),
            "gradients": (n_rows, np.float64),
            "hessians": (n_rows, np.float64),
            "entries": (2 * n_rows, np.uint64),
            "leaves": (n_rows, np.int32),
            "nodes": (n_nodes, boost_layout.GROWING_NODE),
            "routes": (n_nodes, boost_layout.ROUTE),
            "masks": (n_nodes * mask_words, np.uint32),
            "priorities": (n_nodes, np.uint32),
            "queue": (self.max_splits + 1, boost_layout.QUEUED_LEAF),
            "leaf_sums": (n_nodes, boost_layout.LEAF_SUMS),
            "finished": (n_nodes, BOOSTED_NODE),
            "expansions": (capacities.n_expansions, boost_layout.EXPANSION),
            "searches": (n_searches, boost_layout.NODE_SEARCH),
            "allowed": (n_splits if self.limits_features else 0, np.uint8),
            "splits": (n_splits, boost_layout.FEATURE_SPLIT),
            "split_masks": (n_splits * mask_words, np.uint32),
            "planes": (n_searches * N_PLANES * N_BINS * bin_stride(self.n_features), np.uint64),
            "slot_sums": (n_cells, boost_layout.SUM_PAIR),
            "slot_counts": (n_cells, np.int32),
        }

    def tree_bytes(self, capacities: Capacities) -> int:
        """Return the device memory that one tree with these capacities takes."""
        arrays = self.arrays(capacities)
        if self.rules.loss.refits_leaves:
            arrays |= Digits.of(capacities.n_nodes).arrays(capacities.n_nodes)
        return sum(size * np.dtype(dtype).itemsize for size, dtype in arrays.values())


class Digits(NamedTuple):
    """How the quantiles of leaves are selected: see kernels/boost/quantiles.cu."""

    n_copies: int
    digit_bits: int

    @classmethod
    def of(cls, n_nodes: int) -> "Digits":
        """Return the longest digits, and then the most copies, for which a tree has the memory."""
        n_copies = min(_MOST_COPIES, _MOST_DIGIT_BYTES // (2 * n_nodes * 2**8 * 8))
        return cls(n_copies, 8) if n_copies else cls(1, 4)

    def arrays(self, n_nodes: int) -> Arrays:
        """Return one tree's share of each buffer of a `QuantileMemory`."""
        return {
            "selections": (2 * n_nodes, boost_layout.SELECTION),
            "weights": (2 * n_nodes * self.n_copies << self.digit_bits, np.uint64),
        }


def plan_batches(shape: TreeShape, n_scores: int, free_bytes: int) -> tuple[Capacities, int]:
    """Return each tree's capacities, and how many trees of a round grow together.

    They take at most half of the free memory, unless the least that one tree needs is more.
    """
    spare = max(0, free_bytes // 2 - shape.tree_bytes(shape.capacities(0)))
    capacities = shape.capacities(min(spare, _MOST_HISTOGRAM_BYTES))
    by_memory = free_bytes // 2 // shape.tree_bytes(capacities)
    most = max(1, min(by_memory, _MOST_BATCH_ROWS // shape.n_rows, MAX_GRID[1]))
    n_batches = -(-n_scores // most)
    return capacities, -(-n_scores // n_batches)


def least_bytes(shape: TreeShape, n_scores: int, validation: Matrix | None = None) -> int:
    """Return the device memory that boosting needs with one tree at a time.

    That is beside `memory.table_bytes`, which counts targets and weights. Sorting a feature to pool
    its rare categories takes less, and is over by then.
    """
    # A row has its scores, two numbers for the softmax, and in a subset, a copy of its bins.
    by_row = 8 * (n_scores + 2) + bin_stride(shape.n_features)
    growing = shape.n_rows * by_row + shape.tree_bytes(shape.capacities(0))
    if validation is None:
        return growing + _ORDER_BYTES
    # Validation rows are binned first, from their values and a list of the table's categories, of
    # which each row may have its own. They keep as many bytes, with a target and a weight.
    binning = len(shape.rules.categorical_indices) * shape.n_rows * _BYTES_PER_CATEGORY
    n_rows = validation.shape[0]
    if isinstance(validation, ON_HOST):
        binning += n_rows * shape.n_features * validation.itemsize
    return n_rows * by_row + max(binning, growing) + _ORDER_BYTES
