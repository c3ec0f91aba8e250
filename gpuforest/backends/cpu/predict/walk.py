"""Finding leaves in trees as they are stored. CUDA twin: kernels/predict/predict.cu.

A *walker* is one row on its way down one tree. Walkers take turns, as model/walks.py describes.
Each prefetches its next node a whole round before it needs it.
"""

from typing import NamedTuple, Protocol, SupportsInt

import numpy as np

from gpuforest.backends.cpu.data.matrix import MatrixView
from gpuforest.core.arrays import Integers
from gpuforest.core.constants import IS_CATEGORICAL, N_BINS
from gpuforest.core.intrinsics import (
    Pointer,
    as_int,
    at,
    pick,
    pointer_to,
    pointers,
    prefetch,
    rarely,
)
from gpuforest.core.jit import inlined, inner
from gpuforest.core.records import INTERNAL_NODE, InternalNode, TreeAddresses, dtype_of
from gpuforest.model.tree import MEMBER_STEP
from gpuforest.model.walks import WalkPosition, child_of, in_turns


class Test(Protocol):
    """The fields of an internal node that decide where a row goes, as in `InternalNode`."""

    threshold: float

    @property
    def test(self) -> SupportsInt: ...  # It packs the feature, missing_left and IS_CATEGORICAL.


class Walker(Protocol):
    """One row on its way down one tree. It has arrived when `n_leaves` is 1."""

    internal_node: int  # The address of the node that it stands at.
    row: int  # The address of the row's values.
    leaf: int  # The first leaf under that node.
    n_leaves: int  # The number of leaves under that node.
    members: int  # This and the next are the tree's `CategoryLists`.
    pools: int


class CategoryLists(NamedTuple):
    """The addresses at which a tree's categorical splits find their categories."""

    members: int  # Of `Tree.members`.
    pools: int  # Of `Tree.pools.runs`.


class Walk(NamedTuple):
    """The scratch of up to N_WALKERS walkers. Each array has N_WALKERS items."""

    walkers: Pointer[Walker]
    walking: Pointer[int]  # A bit for each that is still under way.
    ends: Pointer[int]  # This and the next two are for callers: `walk_all` does not touch them.
    rows: Pointer[int]
    leaves: Pointer[int]


# True if the trees have categorical splits. Otherwise None, which compiles a walk without them.
CategoricalSplits = bool | None
N_WALKERS = 128  # Their rows and nodes should fit the first-level cache.
_WALKER, _INTERNAL_NODE_BYTES = dtype_of(Walker), INTERNAL_NODE.itemsize
WALK_SHAPE = 4 + _WALKER.itemsize // 8, N_WALKERS


@inlined
def lay_out(words: Integers) -> Walk:
    """Return a `Walk`, the scratch for taking N_WALKERS rows down trees, as pointers into `words`.

    `words` has WALK_SHAPE. Allocating each array by itself would slow the prediction of a single
    row.
    """
    walkers: Pointer[Walker] = pointer_to(words.ctypes.data + 4 * words.strides[0], _WALKER)
    a, n = pointers(words), N_WALKERS
    return Walk(walkers, a, at(a, n), at(a, 2 * n), at(a, 3 * n))


@inlined
def start_walker(walker: Walker, tree: TreeAddresses, matrix: MatrixView, row: int) -> None:
    """Set `walker`, the state of one row on its way down a tree, to the root and that row."""
    walker.internal_node, walker.row = tree.internal_nodes, matrix.address + row * matrix.row_stride
    walker.leaf, walker.n_leaves = 0, tree.n_leaves
    walker.members, walker.pools = tree.members, tree.pools


@inlined
def _last_up_to(value: float, items: Pointer[float], n: int, step: int) -> Pointer[float]:
    """Return a pointer to the last of n ascending items that is at most `value`, or else to the
    first. The items lie `step` apart, and are bisected."""
    while n > 1:
        half = step * (n >> 1)
        items, n = at(items, pick(items[half] <= value, half, 0)), n - (n >> 1)
    return items


@inlined
def _is_pooled(value: float, feature: int, pools: int) -> bool:
    """Return whether `value` is in the pool of a feature that has one.

    `pools` is the address of `Pools.runs`.
    """
    runs = pointer_to(pools, np.float64)
    start, stop = as_int(runs[feature]), as_int(runs[feature + 1])
    run = _last_up_to(value, at(runs, start), (stop - start) >> 1, 2)
    return (run[0] <= value) & (value <= run[1]) & (value == np.floor(value))


@inlined
def is_listed(value: float, internal_node: Test, lists: CategoryLists) -> bool:
    """Return whether `value` is among the categories that a categorical split lists, or in a pool
    whose representative it lists.

    The split has no threshold, and keeps its range of the tree's members in that field: see `Tree`.
    """
    run = as_int(internal_node.threshold)
    first = at(pointer_to(lists.members, np.float64), run // MEMBER_STEP)
    is_in_list = _last_up_to(value, first, run % N_BINS, 1)[0] == value
    if run & N_BINS:
        is_in_list |= _is_pooled(value, feature_of(internal_node, True), lists.pools)
    return is_in_list


@inlined
def feature_of(internal_node: Test, has_categorical: CategoricalSplits) -> int:
    """Return the feature that an internal node tests."""
    return (
        as_int(internal_node.test)
        if has_categorical is None
        else as_int(internal_node.test) & IS_CATEGORICAL - 1
    ) >> 1


@inlined
def goes_left(
    internal_node: Test, lists: CategoryLists, given: float, has_categorical: CategoricalSplits
) -> bool:
    """Return whether a row whose value is `given` goes to the left child of an internal node.

    A missing value goes to the side that the node records. At a categorical split, the listed
    categories go to the other side, and all others go with the missing values.
    """
    value: float = np.float64(given)
    if has_categorical is not None and as_int(internal_node.test) & IS_CATEGORICAL:
        is_in_list = is_listed(value, internal_node, lists)
        value = (np.inf if as_int(internal_node.test) & 1 else -np.inf) if is_in_list else np.nan
    if rarely(value != value):
        value = -np.inf if as_int(internal_node.test) & 1 else np.nan
    return value <= internal_node.threshold


@inlined
def _is_under_way(
    i: int,
    walkers: Pointer[Walker],
    dtype: type[np.floating],
    stride: int,
    has_categorical: CategoricalSplits,
) -> bool:
    """Return whether walkers[i], a row on its way down a tree, has yet to reach a leaf.

    The other arguments are unused: they are those of `_step`, which is called in the same way.
    """
    return walkers[i].n_leaves > 1


@inlined
def _step(
    i: int,
    walkers: Pointer[Walker],
    dtype: type[np.floating],
    stride: int,
    has_categorical: CategoricalSplits,
) -> bool:
    """Move walkers[i], a row on its way down a tree, to a child. Return whether that is no leaf.

    The row holds values of `dtype`, which lie `stride` bytes apart.
    """
    walker = walkers[i]
    internal_nodes: Pointer[InternalNode] = pointer_to(walker.internal_node, INTERNAL_NODE)
    value = pointer_to(walker.row + feature_of(internal_nodes[0], has_categorical) * stride, dtype)[
        0
    ]
    lists = CategoryLists(walker.members, walker.pools)
    is_left = goes_left(internal_nodes[0], lists, value, has_categorical)
    here = WalkPosition(0, walker.leaf, walker.n_leaves)  # Its nodes are counted from this one.
    child = child_of(here, as_int(internal_nodes[0].left_leaves), is_left)
    prefetch(internal_nodes, child.internal_node)
    walker.internal_node += child.internal_node * _INTERNAL_NODE_BYTES
    walker.leaf, walker.n_leaves = child.first_leaf, child.n_leaves
    return child.n_leaves > 1


_start, _take_turns = in_turns(_is_under_way, _step)


@inlined
def _walk_all(
    dtype: type[np.floating],
    stride: int,
    walk: Walk,
    n_walkers: int,
    has_categorical: CategoricalSplits,
) -> None:
    """Move the first n_walkers of `walk.walkers`, each a row in a tree, down to their leaves.

    They take a step each in turn. Their rows hold values of `dtype`, which lie `stride` bytes
    apart.
    """
    arguments = walk.walkers, dtype, stride, has_categorical
    n_under_way = _start(walk.walking, n_walkers, arguments)
    while n_under_way:
        n_under_way = _take_turns(walk.walking, n_walkers, arguments)


@inner
def walk_all(
    matrix: MatrixView, walk: Walk, n_walkers: int, has_categorical: CategoricalSplits
) -> None:
    """Move the first n_walkers of `walk.walkers`, each a row in a tree, down to their leaves.

    Each one's `leaf` field then has the index of its leaf.
    """
    if matrix.is_double:
        _walk_all(np.float64, matrix.feature_stride, walk, n_walkers, has_categorical)
    else:
        _walk_all(np.float32, matrix.feature_stride, walk, n_walkers, has_categorical)
