"""Finding leaves in trees as they are stored. CUDA twin: kernels/predict.cu.

Many walkers take a step each in turn, with no jump that depends on the data, and each sends for
its next branch a whole round before it needs it.
"""

from typing import NamedTuple, Protocol

import numpy as np

from gpuforest.backends.cpu.matrix import MatrixView
from gpuforest.backends.cpu.records import Branch, TreeAddresses, dtype_of
from gpuforest.core.arrays import Integers
from gpuforest.core.constants import BRANCH, IN_SET, N_BINS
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


class Walker(Protocol):
    branch: int  # An address, as is the row.
    row: int
    leaf: int  # The first of those in reach.
    n_in_reach: int
    members: int  # An address.


class Walk(NamedTuple):
    """Scratch, N_WALKERS long."""

    walkers: Pointer[Walker]
    walking: Pointer[int]  # The numbers of those still under way.
    next_round: Pointer[int]
    ends: Pointer[int]  # This and the rest are the caller's.
    rows: Pointer[int]
    leaves: Pointer[int]


Sets = bool | None  # Whether trees have sets. None if not, which compiles a walk without them.
N_WALKERS = 128  # Their rows and branches should fit the first-level cache.
_WALKER, _BRANCH_BYTES = dtype_of(Walker), BRANCH.itemsize
WALK_SHAPE = 5 + _WALKER.itemsize // 8, N_WALKERS


@inlined
def lay_out(words: Integers) -> Walk:
    """In one array of WALK_SHAPE, since more would slow the prediction of a single row."""
    walkers: Pointer[Walker] = pointer_to(words.ctypes.data + 5 * words.strides[0], _WALKER)
    a, n = pointers(words), N_WALKERS
    return Walk(walkers, a, at(a, n), at(a, 2 * n), at(a, 3 * n), at(a, 4 * n))


@inlined
def start_walker(walker: Walker, tree: TreeAddresses, matrix: MatrixView, row: int) -> None:
    walker.branch, walker.row = tree.branches, matrix.address + row * matrix.row_stride
    walker.leaf, walker.n_in_reach = 0, tree.n_leaves
    walker.members = tree.members


@inlined
def _is_member(value: float, members: Pointer[float], run: int) -> bool:
    first, n = at(members, run // N_BINS), run % N_BINS
    while n > 1:
        first, n = at(first, pick(first[n >> 1] <= value, n >> 1, 0)), n - (n >> 1)
    return first[0] == value


@inlined
def _step(dtype: type[np.floating], stride: int, walker: Walker, sets: Sets) -> bool:
    """Returns whether it has further to go."""
    branches: Pointer[Branch] = pointer_to(walker.branch, BRANCH)
    test, on_left = as_int(branches[0].test), as_int(branches[0].left_leaves)
    feature = (test if sets is None else test & IN_SET - 1) >> 1
    value: float = np.float64(pointer_to(walker.row + feature * stride, dtype)[0])
    if sets is not None and test & IN_SET:
        is_member = _is_member(
            value, pointer_to(walker.members, np.float64), as_int(branches[0].threshold)
        )
        value = (np.inf if test & 1 else -np.inf) if is_member else np.nan
    if rarely(value != value):
        value = -np.inf if test & 1 else np.nan
    goes_left = value <= branches[0].threshold
    n_skipped = pick(goes_left, 1, on_left)
    prefetch(branches, n_skipped)
    walker.branch += n_skipped * _BRANCH_BYTES
    walker.leaf += pick(goes_left, 0, on_left)
    walker.n_in_reach = pick(goes_left, on_left, walker.n_in_reach - on_left)
    return walker.n_in_reach > 1


@inlined
def _walk_all(
    dtype: type[np.floating], stride: int, walk: Walk, n_walkers: int, sets: Sets
) -> None:
    walking, next_round, n = walk.walking, walk.next_round, 0
    for i in range(n_walkers):
        walking[n] = i
        n += walk.walkers[i].n_in_reach > 1
    while n:
        n_next = 0
        for k in range(n):
            i = next_round[n_next] = walking[k]
            n_next += _step(dtype, stride, walk.walkers[i], sets)
        n, walking, next_round = n_next, next_round, walking


@inner
def walk_all(matrix: MatrixView, walk: Walk, n_walkers: int, sets: Sets) -> None:
    """Take the first walkers to their leaves."""
    if matrix.is_double:
        _walk_all(np.float64, matrix.feature_stride, walk, n_walkers, sets)
    else:
        _walk_all(np.float32, matrix.feature_stride, walk, n_walkers, sets)
