"""Finding leaves in trees as they are stored. CUDA twin: kernels/predict.cu.

Many walkers take a step each in turn, with no jump that depends on the data, and each sends for
its next branch a whole round before it needs it. A walker is four words: its branch's address,
its row's address, its leaf so far, and the number of leaves in reach.
"""

from typing import Any

import numpy as np

from gpuforest.backends.cpu.matrix import Values
from gpuforest.core.intrinsics import Pointer, at, pick, pointer_to, prefetch, rarely
from gpuforest.core.jit import inlined, inner

N_WALKERS = 128  # Their rows and branches should fit the first-level cache.
WALK_WORDS = 6 * N_WALKERS  # The walkers, and two lists of those still walking.


@inlined
def start_walker(words: Pointer, i: int, tree: Any, values: Values, row: int) -> None:
    own = at(words, 4 * i)
    own[0], own[1] = tree.branches, values.address + row * values.row_stride
    own[2], own[3] = 0, tree.n_leaves


@inlined
def leaf_of(words: Pointer, i: int) -> int:
    return words[4 * i + 2]


@inlined
def _walk(dtype: Any, stride: int, words: Pointer, n_walkers: int) -> None:
    walking, next_round, n = at(words, 4 * N_WALKERS), at(words, 5 * N_WALKERS), 0
    for i in range(n_walkers):
        walking[n] = 4 * i
        n += words[4 * i + 3] > 1
    while n:
        n_next = 0
        for i in range(n):
            place = walking[i]
            own = at(words, place)
            branch, fields = own[0], pointer_to(own[0], np.uint32)
            test, on_left = np.int64(fields[2]), np.int64(fields[3])
            value: Any = np.float64(pointer_to(own[1] + (test >> 1) * stride, dtype)[0])
            if rarely(value != value):
                value = -np.inf if test & 1 else np.nan
            goes_left = value <= pointer_to(branch, np.float64)[0]
            branch += 16 * pick(goes_left, 1, on_left)
            prefetch(pointer_to(branch, np.uint8), 0)
            reach = pick(goes_left, on_left, own[3] - on_left)
            own[0], own[2], own[3] = branch, own[2] + pick(goes_left, 0, on_left), reach
            next_round[n_next] = place
            n_next += reach > 1
        n, walking, next_round = n_next, next_round, walking


@inner
def walk(values: Values, words: Pointer, n_walkers: int) -> None:
    if values.is_double:
        _walk(np.float64, values.feature_stride, words, n_walkers)
    else:
        _walk(np.float32, values.feature_stride, words, n_walkers)
