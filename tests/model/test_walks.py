"""The step and the turns that all walks down a tree share."""

import numba
import numpy as np

from gpuforest.core.intrinsics import pointers
from gpuforest.core.jit import inlined
from gpuforest.model.walks import WalkPosition, child_of, in_turns


@numba.njit
def children(parent, left_leaves):
    return child_of(parent, left_leaves, True), child_of(parent, left_leaves, False)


def test_the_right_child_comes_after_all_nodes_of_the_left_one():
    # Five leaves, 10 to 14, lie under internal node 7. The three on its left hang from 8 and 9.
    left, right = children(WalkPosition(internal_node=7, first_leaf=10, n_leaves=5), 3)
    assert left == WalkPosition(internal_node=8, first_leaf=10, n_leaves=3)
    assert right == WalkPosition(internal_node=10, first_leaf=13, n_leaves=2)


@inlined
def has_steps_left(i, steps):
    return steps[i] > 0


@inlined
def count_down(i, steps):
    steps[i] -= 1
    return steps[i] > 0


start, take_turns = in_turns(has_steps_left, count_down)


@numba.njit
def walkers_by_round(steps, walking):
    counts = [start(pointers(walking), len(steps), (steps,))]
    while counts[-1]:
        counts.append(take_turns(pointers(walking), len(steps), (steps,)))
    return counts


def test_each_walker_steps_once_a_round_until_it_has_arrived():
    steps = np.zeros(130, np.int64)
    steps[[0, 63, 64, 129]] = 1, 3, 2, 3  # At both ends of a word of bits.
    assert walkers_by_round(steps, np.full(3, -1)) == [4, 3, 2, 0]
    assert not steps.any()
