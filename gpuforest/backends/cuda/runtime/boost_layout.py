"""The constants and records that the booster's kernels share with the host.

They reach the sources of kernels/boost/, and no others, as those of layout.py reach all.
"""

import numpy as np

from gpuforest.backends.boosting import constants
from gpuforest.backends.boosting.nodes import BOOSTED_NODE
from gpuforest.backends.cuda.runtime.layout import BLOCK, BOUNDS_PAIR, N_WARPS
from gpuforest.core.losses import LossKind

# None of these sizes has been tuned on a GPU.
PASS_ROWS = 2048  # The rows that one block takes in a pass over all rows, or in a partition.
HISTOGRAM_ROWS = 8192  # The most entries that one block sums into histograms.
HISTOGRAM_FEATURES = 32  # The features that it sums: one for each bank of shared memory.
SEARCH_FEATURES = N_WARPS // 2  # The features that one block searches, in each of two siblings.
MOST_EXPANSIONS = BLOCK // 2  # In one step of one tree, so that each child has a thread.
# The *planes* of a histogram, which are summed by separate blocks.
COUNT_PLANE, GRADIENT_PLANE, HESSIAN_PLANE, N_PLANES = range(4)


def _record(**fields: str | np.dtype) -> np.dtype:
    """Return the layout that C would give to these fields."""
    return np.dtype(list(fields.items()), align=True)


# The sums of the integers by which a tree is searched. A slot keeps the counts apart from the rest.
GRADIENT_SUMS = _record(gradient="i8", hessian="i8", count="i4")
SUM_PAIR = _record(gradient="i8", hessian="i8")

# The sums of the wide integers of a leaf's rows.
LEAF_SUMS = _record(gradient="u8", hessian="u8", weight="u8", count="u8")

# Which way a node's split sends a bin. The bins up to `last_bin` go left, or if that is negative,
# the node's category mask decides. `left` is the left child if the split is part of the tree, and
# otherwise 0. The right child comes next to the left.
ROUTE = _record(left="i4", feature="u4", last_bin="i4", missing_left="i4")

# The best split of one feature in one node. `rank` compares the splits of that node, and `sign` is
# the monotonic constraint that applies.
FEATURE_SPLIT = _record(rank="f8", left=GRADIENT_SUMS, last_bin="i4", missing_left="i4", sign="i4")

# A node of a tree that is being grown: see kernels/boost/growth.cu.
GROWING_NODE = _record(
    total=GRADIENT_SUMS,
    bounds=BOUNDS_PAIR,  # On the steps of its leaves, in the units of the sums.
    key="u8",  # Of its draw of features.
    gain="f8",
    start="i4",  # Its first entry, in buffer depth % 2.
    depth="i4",
    parent="i4",  # -1 for the root.
    n_path_features="i4",  # The distinct features that its ancestors test, if those are limited.
    left="i4",  # The left child of its best split, or 0 if it has none.
    sign="i4",  # The monotonic constraint on that split.
    is_waiting="i4",  # Whether those children are still to be searched.
    slot="i4",  # Where its histograms are kept, or NO_SLOT.
)

# A leaf that may be split, in the queue of best-first growth.
QUEUED_LEAF = _record(gain="f8", start="i4", node="i4")

# A node whose rows a step moves to its children. `cursors` counts those that have gone left in its
# low half, and right in its high half.
EXPANSION = _record(cursors="u8", node="i4", first_tile="i4")
# A node that a step searches. Its histograms go to `slot`. They are summed from its rows if it
# `is_summed`, and otherwise that slot holds its parent's, and its sibling's are subtracted.
NODE_SEARCH = _record(node="i4", slot="i4", is_summed="i4", first_chunk="i4")

# The sizes of a tree's gradients or hessians: the bits of the largest, and a sum of logarithms.
MAGNITUDES = _record(top="u8", log_sum="u8", n_nonzero="u8")
# The sums of a tree's search integers over the rows that it sees, and of squared gradients.
ROOT_SUMS = _record(gradient="u8", hessian="u8", square="u8", count="u8")

# How a tree's gradients and hessians become integers, and the rules in those units.
TREE_SCALES = _record(
    gradient="f8",  # The factors of the search integers.
    hessian="f8",
    wide_gradient="f8",
    wide_hessian="f8",
    l2="f8",
    least_hessian="f8",
    to_step="f8",  # Turns a ratio of sums into a step of the scores.
    noise="f8",  # The penalty of categorical splits.
    is_narrow="i4",
    has_diverged="i4",
)

# How far a tree has grown. It is complete when no searches are left.
PROGRESS = _record(
    n_nodes="i4",
    n_searches="i4",  # This and the next two are the work of the coming step.
    n_tiles="i4",
    n_chunks="i4",
    n_steps="i4",
    n_expanded="i4",
    n_splits="i4",  # This and the next are kept by best-first growth alone.
    n_queued="i4",
    first_waiting="i4",  # No node before this one is waiting.
)

# All that is known of a tree as a whole. It starts as zeros.
TREE_STATE = _record(
    gradients=MAGNITUDES,
    hessians=MAGNITUDES,
    root=ROOT_SUMS,
    scales=TREE_SCALES,
    round="u8",
    score="i4",
    progress=PROGRESS,
)

# The search for one of a leaf's residuals by its cumulative weight: see kernels/boost/quantiles.cu.
SELECTION = _record(prefix="u8", weight="i8")

RECORDS = {
    "GradientSums": GRADIENT_SUMS,
    "SumPair": SUM_PAIR,
    "LeafSums": LEAF_SUMS,
    "Route": ROUTE,
    "FeatureSplit": FEATURE_SPLIT,
    "GrowingNode": GROWING_NODE,
    "QueuedLeaf": QUEUED_LEAF,
    "Expansion": EXPANSION,
    "NodeSearch": NODE_SEARCH,
    "Magnitudes": MAGNITUDES,
    "RootSums": ROOT_SUMS,
    "TreeScales": TREE_SCALES,
    "Progress": PROGRESS,
    "TreeState": TREE_STATE,
    "Selection": SELECTION,
    "BoostedNode": BOOSTED_NODE,
}

DEFINES: dict[str, float] = {
    **{f"LOSS_{kind.name}": kind.value for kind in LossKind},
    **{
        name: value
        for name, value in (vars(constants) | globals()).items()
        if type(value) in (int, float)
    },
}
