"""What all splitters share in the search of a node: which features it tries, and how it scores.

A node tries the first `max_features` features of its own random order. If none of those can split
it, the node draws on, and takes the first feature that can. With `max_features=3`:

    position       0    1    2  |  3    4    5
    can split      no   yes  yes|  -    -    -      the better of 1 and 2
    can split      no   no   no |  no   yes  -      4, however good 5 may be
"""

from collections.abc import Callable
from typing import TypeVar

from gpuforest.backends.cpu.split.monotonic import improve_within
from gpuforest.backends.cpu.split.scoring import Choice, improve, improve_small
from gpuforest.backends.cpu.split.statistics import Stat
from gpuforest.backends.cpu.split.workspace import Growth, Node, Workspace
from gpuforest.core.intrinsics import if_present
from gpuforest.core.jit import inlined

Opened = TypeVar("Opened")
Best = TypeVar("Best")


@inlined
def search_features(
    search_batch: Callable[
        [Growth, Workspace, Node, Opened, Best, int, int], tuple[Best, bool, int]
    ],
    growth: Growth,
    work: Workspace,
    node: Node,
    opened: Opened,
    best: Best,
) -> Best:
    """Return the best split on a node's drawn features, or else on the next feature that has one.

    A node has its own random order of all features, and the first `max_features` are the drawn
    ones. `best` comes as the splitter's value for no split, and `opened` is whatever the splitter
    has worked out for the whole node.

    `search_batch(growth, work, node, opened, best, start, n_drawn)` searches as many features from
    index `start` of that order as suits the splitter. It must not cross `n_drawn`, and beyond that
    it must take the first feature that splits. It returns the best split so far, whether there is
    any, and the index to go on from.
    """
    # All splits of two rows tie, so the first feature that has one wins.
    n_drawn = 0 if node.rows.n == 2 else growth.max_features
    start, has_split = 0, False
    while start < (n_drawn if has_split else growth.table.n_features):
        best, has_split, start = search_batch(growth, work, node, opened, best, start, n_drawn)
    return best


@inlined
def better_split(
    best: Choice, growth: Growth, work: Workspace, node: Node, total: Stat, n: int
) -> Choice:
    """Score the workspace's first n candidates, and return the best of them and `best`.

    Under monotonic constraints, only the candidates that the node's bounds allow are considered.
    """
    scorer = if_present(node.bounded, node.bounded, growth.scorer)
    better = if_present(node.bounded, improve_within, improve)
    return better(best, scorer, node.rows.scale, total, work.candidates, n)


@inlined
def better_small_split(
    best: Choice, growth: Growth, work: Workspace, node: Node, total: Stat, n: int
) -> Choice:
    """Score the first n candidate splits of a small node, and return the best of them and `best`.

    The result is that of `better_split`. Only the code differs: see `improve_small`.
    """
    scorer = if_present(node.bounded, node.bounded, growth.scorer)
    better = if_present(node.bounded, improve_within, improve_small(growth.scorer.criterion))
    return better(best, scorer, node.rows.scale, total, work.candidates, n)
