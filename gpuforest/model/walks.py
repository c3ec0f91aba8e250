"""What all compiled walks down a tree share: the step to a child, and many walkers taking turns.

One walk waits for memory at every node. So many walkers take a step each in turn, with no jump
that depends on the data, and their waits overlap. Those that are under way are bits of words:

    round 1    1 1 1 1 1 1     All six walkers step.
    round 2    1 0 1 1 0 1     Two have reached their leaves.
    round 3    0 0 1 0 0 0

With a list instead of bits, a walk takes twice as long on processors whose loads wait for the
addresses of earlier stores.
"""

from collections.abc import Callable
from typing import NamedTuple

from gpuforest.core.intrinsics import Pointer, count_bits, lowest_bit, other_bits, pick
from gpuforest.core.jit import inlined


class WalkPosition(NamedTuple):
    """Where a walk stands in a `Tree`. It has reached a leaf when `n_leaves` is 1."""

    internal_node: int  # The index of the subtree's root in `internal_nodes`, unless it is a leaf.
    first_leaf: int
    n_leaves: int


@inlined
def child_of(parent: WalkPosition, left_leaves: int, is_left: bool) -> WalkPosition:
    """Return the subtree on one side of an internal node, given that node's `left_leaves`."""
    return WalkPosition(
        parent.internal_node + pick(is_left, 1, left_leaves),
        parent.first_leaf + pick(is_left, 0, left_leaves),
        pick(is_left, left_leaves, parent.n_leaves - left_leaves),
    )


def in_turns(
    is_under_way: Callable[..., bool], step: Callable[..., bool]
) -> tuple[Callable[..., int], Callable[..., int]]:
    """Return two functions for compiled code, `start` and `take_turns`, which drive n walkers. A
    walker is one descent of a tree, and many take a step each in turn so that their waits for
    memory overlap.

    Both are called as `(walking, n, arguments)`, and return how many walkers are under way.
    `walking` is scratch with a bit for each walker, and `arguments` is a tuple.

    `start` asks `is_under_way(i, *arguments)` of every walker i. `take_turns` is one round: it
    calls `step(i, *arguments)` for each that is under way, which returns whether it still is.
    """

    @inlined
    def start(walking: Pointer[int], n: int, arguments: tuple[object, ...]) -> int:
        """Set bit i of `walking` for each of the n descents of a tree that has a step to take, as
        `is_under_way(i, *arguments)` tells, and return how many have."""
        n_under_way = 0
        for word in range((n + 63) >> 6):
            bits = 0
            for bit in range(min(64, n - 64 * word)):
                bits |= int(is_under_way(64 * word + bit, *arguments)) << bit
            walking[word] = bits
            n_under_way += count_bits(bits)
        return n_under_way

    @inlined
    def take_turns(walking: Pointer[int], n: int, arguments: tuple[object, ...]) -> int:
        """Call `step(i, *arguments)` for each descent of a tree whose bit i is set in `walking`.

        Clear the bits of those that have then ended, and return how many go on.
        """
        n_under_way = 0
        for word in range((n + 63) >> 6):
            waiting, going_on = walking[word], 0
            while waiting:
                bit, waiting = lowest_bit(waiting), other_bits(waiting)
                going_on |= int(step(64 * word + bit, *arguments)) << bit
            walking[word] = going_on
            n_under_way += count_bits(going_on)
        return n_under_way

    return start, take_turns
