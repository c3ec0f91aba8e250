"""What contributions need of a tree: the change in value at each step down.

A row climbs from its leaf to the root through *steps*, one for each node but the root: leaves
first, then branches. A step is a row of eight-byte words. The first is a link, which holds the
parent's step (0 for the root, never a parent otherwise) above the parent's feature. Then come

- for regression and up to DENSE_CLASSES classes, the changes in value, but for an implied class's;
- for more classes, a factor and the ends of a list of gaps: the right child's shares less the
  left child's, for only the classes that the parent holds.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.core.arrays import Floats, Integers
from gpuforest.core.threads import run_all
from gpuforest.model.explain.explainer import Explainer
from gpuforest.model.leaves.probabilities import Probabilities
from gpuforest.model.nodes import NodeTable
from gpuforest.model.tree import Forest, Tree

DENSE_CLASSES = 10


class TreeSteps(NamedTuple):
    n_steps: int
    width: int  # Of a step, in words. Less than the outputs only if it has gaps.
    words: Integers
    label: NDArray[np.uint16]
    gap: Floats


def integer_weight_of(forest: Forest, n_threads: int) -> Explainer[TreeSteps]:
    is_first_implied = 1 < forest.n_classes <= DENSE_CLASSES
    tasks = [(tree, forest.n_outputs, is_first_implied) for tree in forest.trees]
    return Explainer(run_all(_of_tree, tasks, n_threads), is_first_implied)


def _of_tree(tree: Tree, n_outputs: int, is_first_implied: bool) -> tuple[TreeSteps, Floats]:
    """Also gives the root's values."""
    nodes = NodeTable(tree.internal_nodes)
    internal_nodes = np.flatnonzero(~nodes.is_leaf)
    below = np.concatenate([nodes.leaves, internal_nodes[1:]])
    above, link = nodes.parent[below], np.zeros(len(nodes.right), np.int64)
    link[internal_nodes[1:]] = np.arange(tree.n_leaves, len(below)) << 32
    link[internal_nodes] |= tree.features
    if isinstance(tree.leaves, Probabilities) and n_outputs > DENSE_CLASSES:
        root, factor, ends, label, gap = tree.leaves.gaps(nodes, n_outputs)
        rest = np.column_stack([factor[below].view(np.int64), ends[above]])
    else:
        values = tree.leaves.node_values(nodes, n_outputs)
        root, label, gap = values[0].copy(), np.empty(0, np.uint16), np.empty(0)
        rest = (values[below] - values[above])[:, int(is_first_implied) :].view(np.int64)
    words = np.ascontiguousarray(np.column_stack([link[above], rest]))
    return TreeSteps(2 * len(internal_nodes), words.shape[1], words, label, gap), root
