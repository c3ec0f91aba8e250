"""Scoring a feature's candidates, and writing the split finder's SCORED_SPLIT records.

CUDA twin: kernels/split/best_split.cuh.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.data.matrix import ordered, unordered
from gpuforest.backends.cpu.finder.split_rules import SplitRules, score_by_rules
from gpuforest.backends.cpu.finder.view import scale_of
from gpuforest.backends.cpu.simd import load
from gpuforest.backends.cpu.split.candidates import TAG_BIN, TAG_MISSING_LEFT, Candidates
from gpuforest.backends.cpu.split.scoring import NO_GAIN, Scorer, score
from gpuforest.backends.cpu.split.statistics import Moments, Packed, Stat, unpacked
from gpuforest.core.constants import CATEGORY_WORDS, MIN_RESOLVED_WEIGHT, MISSING_WIDE_BIN
from gpuforest.core.criteria import Statistic, by_statistic
from gpuforest.core.intrinsics import Pointer, as_int, bits_float, pointers
from gpuforest.core.jit import inlined, inner
from gpuforest.core.records import PartitionNode, ScoredSplit


class Search(NamedTuple):
    """A `SplitQuery` as compiled code reads it, and where the search's results go."""

    scorer: Scorer
    features: Pointer[int]
    n_features: int
    allowed: Pointer[int]  # By node and position. It is read only if `is_masked`.
    is_masked: bool
    # If set, the batch has one node, and all its candidates are written to `every` and counted in
    # n_kept[0]. Otherwise each node's best split is written to the node's record.
    keeps_all: bool
    n_kept: Pointer[int]
    every: Pointer[ScoredSplit]
    rules: SplitRules | None  # None if no feature is constrained or categorical.


@inlined
def is_allowed(search: Search, node: int, position: int) -> bool:
    """Return whether the node at this index of the batch may split on search.features[position]."""
    return not search.is_masked or search.allowed[node * search.n_features + position] != 0


@inlined
def _write_split(
    split: ScoredSplit, total: Stat, out: Candidates, n: int, i: int, position: int
) -> None:
    """Fill in `split` from candidate i of the n that `out` lists for one feature.

    It gets the gain, the left side's sums, the last bin on the left and the first on the right, the
    side for missing values, and `position`: the feature's index among those searched. Candidates
    that send missing values the same way must be in the order of their bins, which gives
    `next_bin`.
    """
    left, tag, following = unpacked(load(total, out.stats, i)), out.tags[i], i + 1
    split.gain = -np.inf if out.gains[i] == NO_GAIN else unordered(out.gains[i])
    split.count, split.sum, split.weight, split.square = left
    split.position, split.bin = position, tag // TAG_BIN
    while following < n and (out.tags[following] ^ tag) & TAG_MISSING_LEFT:
        following += 1
    split.next_bin = MISSING_WIDE_BIN if following == n else out.tags[following] // TAG_BIN
    has_missing = out.tags[n - 1] & TAG_MISSING_LEFT != 0
    split.missing_left = as_int(tag & TAG_MISSING_LEFT != 0) if has_missing else -1


@inlined
def total_of_node(kind: Stat, node: PartitionNode) -> Stat:
    """Return the statistic of all the node's rows, of the same type as `kind`."""
    if len(kind) == 2:
        return Packed(node.total.count + (node.total.weight << 32), node.total.sum)
    return Moments(node.total.count, node.total.sum, node.total.weight, node.total.square)


@inlined
def _is_below_resolution(weight: int, n_rows: int, l2: float) -> bool:
    """Return whether a side's sum of hessians plus l2 is positive, but too small for fixed point.

    `weight` is that sum over its `n_rows` rows. It and `l2` are in fixed-point units, and together
    need MIN_RESOLVED_WEIGHT of those for each row.
    """
    return 0 < weight + l2 < n_rows * MIN_RESOLVED_WEIGHT


@inlined
def _mark_below_resolution(
    search: Search, node: PartitionNode, total: Stat, out: Candidates, n: int, top: int
) -> int:
    """Give an infinite gain to candidates with a side of hessians too small for fixed point.

    `out` lists the n candidates. The error in such a Newton gain has no bound. So the candidate is
    made to win, which has the node scored again in float64. Return the highest gain, which was
    `top` before, as an integer that sorts as the float does. On a GPU, `gain` does this.
    """
    steps, whole = node.scale.weight_scale, unpacked(total)
    l2 = search.scorer.l2 * steps
    if (
        bits_float(node.lightest) * steps < MIN_RESOLVED_WEIGHT
        and l2 < whole.n_rows * MIN_RESOLVED_WEIGHT
    ):
        for i in range(n):
            left = unpacked(load(total, out.stats, i))
            on_right = _is_below_resolution(
                whole.weight - left.weight, whole.n_rows - left.n_rows, l2
            )
            if out.gains[i] != NO_GAIN and (
                on_right or _is_below_resolution(left.weight, left.n_rows, l2)
            ):
                top = out.gains[i] = ordered(np.inf)
    return top


_marked = by_statistic(
    dict.fromkeys(Statistic, inlined(lambda search, node, total, out, n, top: top))
    | {Statistic.GRADIENTS: _mark_below_resolution}
)


@inlined
def _score(
    rules: SplitRules | None,
    search: Search,
    node: PartitionNode,
    total: Stat,
    out: Candidates,
    n: int,
    position: int,
) -> int:
    """Fill in the gains of the n candidate splits that `out` lists for search.features[position],
    and return the highest. `rules` are the search's, given apart so that None compiles them out."""
    if rules is None:
        return score(search.scorer, scale_of(node.scale), total, out, n)
    return score_by_rules(rules, search.features[position], node, unpacked(total), out, n)


@inner
def keep_splits(
    search: Search, node: PartitionNode, total: Stat, out: Candidates, n: int, position: int
) -> bool:
    """Score the n candidate splits that `out` lists for search.features[position], and keep some.

    The best replaces the node's split if it gains more. Among equals the lowest bin wins, and then
    the one that sends missing values right. With `search.keeps_all`, all those that leave rows on
    the right are appended to `search.every` instead. Return whether any was kept.
    """
    top, first, stop = _score(search.rules, search, node, total, out, n, position), 0, n
    top = _marked(search.scorer.criterion)(search, node, total, out, n, top)
    if not search.keeps_all:
        if top == NO_GAIN or unordered(top) <= node.split.gain:
            return False
        for i in range(n):
            if out.gains[i] == top and (out.gains[first] != top or out.tags[i] < out.tags[first]):
                first = i
        stop, node.feature = first + 1, search.features[position]
        for word in range(CATEGORY_WORDS):
            pointers(node.categories)[word] = 0
    for i in range(first, stop):
        split = search.every[search.n_kept[0]] if search.keeps_all else node.split
        _write_split(split, total, out, n, i, position)
        if search.keeps_all:
            search.n_kept[0] += split.count < unpacked(total).n_rows
    return first < stop
