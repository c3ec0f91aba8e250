"""Finding leaves in trees as they are stored. CUDA twin: kernels/predict.cu.

Many walkers take a step each in turn, with no jump that depends on the data, and each sends for
its next branch a whole round before it needs it. Those under way are bits of a word. With a list,
a walk takes twice as long on processors whose loads wait for the addresses of earlier stores.
"""

from typing import NamedTuple, Protocol, SupportsInt

import numpy as np

from gpuforest.backends.cpu.matrix import MatrixView
from gpuforest.core.arrays import Integers
from gpuforest.core.constants import IN_SET, N_BINS
from gpuforest.core.intrinsics import (
    Pointer,
    as_int,
    at,
    lowest_bit,
    other_bits,
    pick,
    pointer_to,
    pointers,
    prefetch,
    rarely,
)
from gpuforest.core.jit import inlined, inner
from gpuforest.core.records import BRANCH, Branch, TreeAddresses, dtype_of


class Test(Protocol):
    """What a branch asks of a row."""

    threshold: float

    @property
    def test(self) -> SupportsInt: ...


class Walker(Protocol):
    branch: int  # An address, as is the row.
    row: int
    leaf: int  # The first of those in reach.
    n_in_reach: int
    members: int  # An address.


class Walk(NamedTuple):
    """Scratch, N_WALKERS long."""

    walkers: Pointer[Walker]
    walking: Pointer[int]  # A bit for each that is still under way.
    ends: Pointer[int]  # This and the rest are the caller's.
    rows: Pointer[int]
    leaves: Pointer[int]


Sets = bool | None  # Whether trees have sets. None if not, which compiles a walk without them.
N_WALKERS = 128  # Their rows and branches should fit the first-level cache.
_WALKER, _BRANCH_BYTES = dtype_of(Walker), BRANCH.itemsize
WALK_SHAPE = 4 + _WALKER.itemsize // 8, N_WALKERS


@inlined
def lay_out(words: Integers) -> Walk:
    """In one array of WALK_SHAPE, since more would slow the prediction of a single row."""
    walkers: Pointer[Walker] = pointer_to(words.ctypes.data + 4 * words.strides[0], _WALKER)
    a, n = pointers(words), N_WALKERS
    return Walk(walkers, a, at(a, n), at(a, 2 * n), at(a, 3 * n))


@inlined
def start_walker(walker: Walker, tree: TreeAddresses, matrix: MatrixView, row: int) -> None:
    walker.branch, walker.row = tree.branches, matrix.address + row * matrix.row_stride
    walker.leaf, walker.n_in_reach = 0, tree.n_leaves
    walker.members = tree.members


@inlined
def is_in_set(value: float, members: Pointer[float], run: int) -> bool:
    first, n = at(members, run // N_BINS), run % N_BINS
    while n > 1:
        first, n = at(first, pick(first[n >> 1] <= value, n >> 1, 0)), n - (n >> 1)
    return first[0] == value


@inlined
def feature_of(branch: Test, sets: Sets) -> int:
    return (as_int(branch.test) if sets is None else as_int(branch.test) & IN_SET - 1) >> 1


@inlined
def goes_left(branch: Test, members: int, given: float, sets: Sets) -> bool:
    value: float = np.float64(given)
    if sets is not None and as_int(branch.test) & IN_SET:
        is_member = is_in_set(value, pointer_to(members, np.float64), as_int(branch.threshold))
        value = (np.inf if as_int(branch.test) & 1 else -np.inf) if is_member else np.nan
    if rarely(value != value):
        value = -np.inf if as_int(branch.test) & 1 else np.nan
    return value <= branch.threshold


@inlined
def _step(dtype: type[np.floating], stride: int, walker: Walker, sets: Sets) -> bool:
    """Returns whether it has further to go."""
    branches: Pointer[Branch] = pointer_to(walker.branch, BRANCH)
    value = pointer_to(walker.row + feature_of(branches[0], sets) * stride, dtype)[0]
    is_left = goes_left(branches[0], walker.members, value, sets)
    on_left = as_int(branches[0].left_leaves)
    n_skipped = pick(is_left, 1, on_left)
    prefetch(branches, n_skipped)
    walker.branch += n_skipped * _BRANCH_BYTES
    walker.leaf += pick(is_left, 0, on_left)
    walker.n_in_reach = pick(is_left, on_left, walker.n_in_reach - on_left)
    return walker.n_in_reach > 1


@inlined
def _walk_all(
    dtype: type[np.floating], stride: int, walk: Walk, n_walkers: int, sets: Sets
) -> None:
    n_words, is_any = (n_walkers + 63) // 64, True
    for word in range(n_words):
        walk.walking[word] = 0
    for i in range(n_walkers):
        walk.walking[i >> 6] |= (walk.walkers[i].n_in_reach > 1) << (i & 63)
    while is_any:
        is_any = False
        for word in range(n_words):
            walkers, waiting, going_on = at(walk.walkers, 64 * word), walk.walking[word], 0
            while waiting:
                i, waiting = lowest_bit(waiting), other_bits(waiting)
                going_on |= _step(dtype, stride, walkers[i], sets) << i
            walk.walking[word], is_any = going_on, is_any | (going_on != 0)


@inner
def walk_all(matrix: MatrixView, walk: Walk, n_walkers: int, sets: Sets) -> None:
    """Take the first walkers to their leaves."""
    if matrix.is_double:
        _walk_all(np.float64, matrix.feature_stride, walk, n_walkers, sets)
    else:
        _walk_all(np.float32, matrix.feature_stride, walk, n_walkers, sets)
