"""What contributions need of a tree: the change in value from each node's parent to the node.

A row climbs from its leaf to the root, and credits each change to the feature that the parent
tests. Each node but the root has a *step* that describes this move: leaves come first, then
internal nodes. A step is a row of eight-byte words. The first is a link. Its high half is the index
of the parent's step, or 0 if the parent is the root (step 0 is a leaf's, and so never a parent's).
Its low half is the credit of the parent's feature (see `Explainer`). Then come

- for regression and up to DENSE_CLASSES classes, the change in each output, leaving out a first
  class that is implied (see `Explainer`);
- for more classes, a factor and the start and stop of a list of *gaps*: the class probabilities of
  the parent's right child minus those of its left. The changes are the factor times the gaps, and
  classes that do not occur in the parent need not be listed.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.core.arrays import Floats, Integers
from gpuforest.core.threads import run_all
from gpuforest.model.explain.explainer import Explainer, credits_of
from gpuforest.model.leaves.probabilities import Probabilities
from gpuforest.model.nodes import NodeTable
from gpuforest.model.tree import Forest

DENSE_CLASSES = 10


class TreeSteps(NamedTuple):
    """The steps of one tree: for each node but the root, how its value differs from its
    parent's."""

    n_steps: int
    # The words in a step. It is less than the number of outputs only if the steps use gaps.
    width: int
    words: Integers  # Indexed by step and word.
    # The class of each gap. This and `gap` are empty if no gaps are used.
    label: NDArray[np.uint16]
    gap: Floats


def path_steps_of(forest: Forest, n_threads: int) -> Explainer[TreeSteps]:
    """Return the tables from which back ends compute a forest's contributions along decision paths.

    Each tree has a `TreeSteps`, with the change in value from each node's parent to the node. The
    bias is the mean value of the roots.
    """
    is_first_implied = 1 < forest.n_classes <= DENSE_CLASSES
    tasks = [(forest, index, is_first_implied) for index in range(len(forest.trees))]
    return Explainer(forest, run_all(_of_tree, tasks, n_threads), is_first_implied)


def _of_tree(forest: Forest, index: int, is_first_implied: bool) -> tuple[TreeSteps, Floats]:
    """Return one tree's table for path contributions, and its bias: the root's value by output.

    The table has a step, or row of words, for each node but the root. It links to the parent's step
    and feature, and gives the change in value from the parent. With `is_first_implied`, the first
    class is left out. With over DENSE_CLASSES classes, the change is a factor times a sparse list.
    """
    tree, n_outputs = forest.trees[index], forest.leaf_width
    nodes = NodeTable(tree.internal_nodes)
    internal_nodes = np.flatnonzero(~nodes.is_leaf)
    below = np.concatenate([nodes.leaves, internal_nodes[1:]])
    above, link = nodes.parent[below], np.zeros(len(nodes.right), np.int64)
    link[internal_nodes[1:]] = np.arange(tree.n_leaves, len(below)) << 32
    link[internal_nodes] |= credits_of(tree.features, forest, index)
    if isinstance(tree.leaves, Probabilities) and n_outputs > DENSE_CLASSES:
        root, factor, ranges, label, gap = tree.leaves.gaps(nodes, n_outputs)
        rest = np.column_stack([factor[below].view(np.int64), ranges[above]])
    else:
        values = tree.leaves.node_values(nodes, n_outputs)
        root, label, gap = values[0].copy(), np.empty(0, np.uint16), np.empty(0)
        rest = (values[below] - values[above])[:, int(is_first_implied) :].view(np.int64)
    words = np.ascontiguousarray(np.column_stack([link[above], rest]))
    return TreeSteps(2 * len(internal_nodes), words.shape[1], words, label, gap), root
