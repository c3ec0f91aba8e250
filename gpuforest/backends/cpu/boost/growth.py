"""Growing one tree best first: the leader's part. CUDA twin: kernels/boost/growth.cu.

The leaf with the highest gain is split next, and of equal ones the leftmost. Its smaller child's
rows are summed into histograms, and the larger child's are the difference.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.boosting.constants import NOISE_GAIN
from gpuforest.backends.boosting.nodes import BoostedNode
from gpuforest.backends.cpu.boost.cache import empty_cache, free_slot, take_slot
from gpuforest.backends.cpu.boost.draws import add_to_path, draw
from gpuforest.backends.cpu.boost.moves import count_left
from gpuforest.backends.cpu.boost.rounding import ALL_SEEN, NARROW, has_two_words, step_unit
from gpuforest.backends.cpu.boost.search import may_split, scorer_of
from gpuforest.backends.cpu.boost.steps import (
    PUT_BACK,
    ROUND,
    SEARCH,
    STAGE,
    SUM,
    count_tasks,
    run_step,
)
from gpuforest.backends.cpu.boost.tables import close_column, gap_after, open_column
from gpuforest.backends.cpu.boost.team import MAX_TASKS, is_dismissed
from gpuforest.backends.cpu.boost.workspace import GrowingNode, RowRange, Workspace
from gpuforest.backends.cpu.data.matrix import unordered
from gpuforest.backends.cpu.split.candidates import TAG_BIN, TAG_MISSING_ALONE
from gpuforest.backends.cpu.split.categories import mask_sends_left
from gpuforest.backends.cpu.split.criteria import real
from gpuforest.backends.cpu.split.histogram import BLOCK_ROWS
from gpuforest.backends.cpu.split.newton import gain_of_merit, step_of
from gpuforest.backends.cpu.split.scoring import NO_GAIN
from gpuforest.backends.cpu.split.statistics import Moments, power_of_two
from gpuforest.backends.sampling.bootstrap import hashed
from gpuforest.core.constants import CATEGORY_WORDS, IS_CATEGORICAL, MISSING_BIN, N_BINS, NO_SLOT
from gpuforest.core.intrinsics import Pointer, as_int, at
from gpuforest.core.jit import inlined, inner
from gpuforest.model.thresholds import threshold_between

LEAST_PASSED = 2048  # The fewest rows for which a task of a pass over all rows pays.
_LEAST_MOVED = 4096  # The same, for moving rows.
_LEAST_CELLS = 4096  # The same, for cells that are added to or searched.


class GrownTree(NamedTuple):
    """Where a tree is written. Both arrays are by node."""

    nodes: Pointer[BoostedNode]
    masks: Pointer[int]  # CATEGORY_WORDS for each.


@inlined
def _cell_words(work: Workspace) -> int:
    """Return the number of words in a cell of the tree's histograms."""
    return 2 if has_two_words(work.plan, work.state[0].scales) else 4


@inlined
def to_step(work: Workspace) -> float:
    """Return the factor from a ratio of the searched integers to what a leaf adds to a score."""
    scales = work.state[0].scales
    return work.limits.learning_rate * step_unit(scales.gradient_scale, scales.hessian_scale)


@inlined
def sign_of(work: Workspace, node: GrowingNode) -> int:
    """Return the monotonic constraint that orders the children of a node's split: 1, -1 or 0."""
    is_free = (
        node.split.tag & TAG_MISSING_ALONE or work.features.is_categorical[node.split.position]
    )
    return 0 if is_free else as_int(work.features.signs[node.split.position])


@inlined
def bound_children(
    node: GrowingNode, left: GrowingNode, right: GrowingNode, sign: int, middle: float
) -> None:
    """Hand a node's bounds to its children. Under a constraint, `middle` lies between those."""
    left.lower, left.upper = middle if sign < 0 else node.lower, middle if sign > 0 else node.upper
    right.lower, right.upper = (
        middle if sign > 0 else node.lower,
        middle if sign < 0 else node.upper,
    )


@inlined
def _goes_first(nodes: Pointer[GrowingNode], index: int, other: int) -> bool:
    """Return whether one leaf is to be split before another."""
    a, b = nodes[index], nodes[other]
    return a.gain > b.gain or (a.gain == b.gain and a.seen.start < b.seen.start)


@inlined
def _push(work: Workspace, index: int) -> None:
    """Add a leaf to the heap of those that wait."""
    heap, at_index = work.waiting, work.state[0].n_waiting
    work.state[0].n_waiting += 1
    while at_index and _goes_first(work.nodes, index, heap[(at_index - 1) >> 1]):
        heap[at_index] = heap[(at_index - 1) >> 1]
        at_index = (at_index - 1) >> 1
    heap[at_index] = index


@inlined
def _pop(work: Workspace) -> int:
    """Take the leaf that is to be split next from the heap, and return it."""
    work.state[0].n_waiting -= 1
    heap, n, at_index = work.waiting, work.state[0].n_waiting, 0
    first, last = heap[0], heap[n]
    while 2 * at_index + 1 < n:
        child = 2 * at_index + 1
        child += child + 1 < n and _goes_first(work.nodes, heap[child + 1], heap[child])
        if not _goes_first(work.nodes, heap[child], last):
            break
        heap[at_index], at_index = heap[child], child
    heap[at_index] = last
    return first


@inner
def _move(work: Workspace, moved: RowRange, left: RowRange, right: RowRange) -> None:
    """Partition a range of rows as `state.column` and `order.sides` say, and write both parts."""
    state, start, stop = work.state[0], moved.start, moved.stop
    state.moved.start, state.moved.stop, middle = start, stop, start
    if start < stop:
        n_tasks = count_tasks(work, stop - start, _LEAST_MOVED)
        run_step(work, STAGE, n_tasks)
        run_step(work, PUT_BACK, n_tasks)
        middle += count_left(work, n_tasks)
    left.start, left.stop, right.start, right.stop = start, middle, middle, stop


@inlined
def _draw_features(work: Workspace, index: int, is_sibling: int) -> None:
    """Write which features a node searches."""
    features, n_path, above = work.features, 0, work.nodes[index].parent
    while above >= 0:
        feature = features.numbers[work.nodes[above].split.position]
        n_path, above = add_to_path(work.draws, n_path, feature), work.nodes[above].parent
    is_drawn = at(work.found.is_drawn, is_sibling * features.n)
    draw(work.draws, n_path, work.nodes[index].key, features.numbers, features.n, is_drawn)


@inlined
def _keep_best(work: Workspace, out: GrownTree, index: int, first: int, n_tasks: int) -> None:
    """Give a node the best of its tasks' splits, which begin at `first`, and let it wait its turn.

    A node that cannot split gives up its histograms.
    """
    node, splits, best = work.nodes[index], work.found.splits, first
    for found in range(first + 2, 2 * n_tasks, 2):
        best = found if splits[found].merit > splits[best].merit else best
    node.gain = 0.0
    if splits[best].merit != NO_GAIN:
        node.split = splits[best]
        total = Moments(node.total.count, node.total.sum, node.total.weight, 0)
        merit = unordered(node.split.merit)
        node.gain = gain_of_merit(scorer_of(work, node), total, merit, NOISE_GAIN)
    if node.gain > 0:
        for word in range(CATEGORY_WORDS):
            out.masks[index * CATEGORY_WORDS + word] = work.found.masks[
                best * CATEGORY_WORDS + word
            ]
        work.cache.owners[node.slot], work.cache.sizes[node.slot] = index, node.total.count
        _push(work, index)
    else:
        free_slot(work.cache, node.slot)


@inner
def _search(work: Workspace, out: GrownTree, index: int, sibling: int) -> None:
    """Sum a node's rows, and find its best split. Do so too for the sibling, unless that is -1.

    The sibling must have the slot with their parent's histograms.
    """
    state, node, limits, n_threads = (
        work.state[0],
        work.nodes[index],
        work.limits,
        work.team.n_threads,
    )
    node.slot, loser = take_slot(work.cache, _cell_words(work))
    if loser >= 0:
        work.nodes[loser].slot = NO_SLOT
    state.node, state.sibling = index, sibling
    n_added, n_rows = node.total.count * limits.cells_per_row, node.total.count
    state.has_partials = limits.is_sparse or n_rows > BLOCK_ROWS * n_threads
    if state.has_partials:
        for thread in range(n_threads):
            work.cache.is_summed[thread] = 0
        # A thread that joins in has to clear its own histograms, and those have to be added up.
        run_step(work, SUM, count_tasks(work, n_added, max(4 * limits.n_bins, _LEAST_CELLS)))
        n_added = 0
    for is_sibling in range(1 + (sibling >= 0) if work.draws.is_active else 0):
        _draw_features(work, sibling if is_sibling else index, is_sibling)
    n_tasks = min((n_added + 4 * limits.n_bins) // _LEAST_CELLS, n_threads, work.features.n)
    n_tasks = max(min(n_tasks, MAX_TASKS), 1)
    run_step(work, SEARCH, n_tasks)
    if not is_dismissed(work.team):
        for is_sibling in range(1 + (sibling >= 0)):
            _keep_best(work, out, sibling if is_sibling else index, is_sibling, n_tasks)


@inlined
def _write_split(work: Workspace, out: GrownTree, index: int, flip: int) -> None:
    """Write a node's split to the tree, and the side of each bin XOR `flip` to `order.sides`."""
    split, record, sides = work.nodes[index].split, out.nodes[index], work.order.sides
    feature, scales = as_int(work.features.numbers[split.position]), work.state[0].scales
    unit = step_unit(scales.gradient_scale, scales.hessian_scale)
    record.gain = (
        work.nodes[index].gain * 0.5 / scales.gradient_scale * unit / work.plan.weight_unit
    )
    record.test, record.threshold = 2 * feature + split.missing_left, np.inf
    if work.features.is_categorical[split.position]:
        record.test += IS_CATEGORICAL
        mask = at(out.masks, index * CATEGORY_WORDS)
        for byte in range(N_BINS):
            sides[byte] = mask_sends_left(mask, split.missing_left, byte ^ flip)
        return
    last_left = MISSING_BIN if split.tag & TAG_MISSING_ALONE else split.tag // TAG_BIN
    if last_left < MISSING_BIN:
        below, above = gap_after(work.table)(work.table, feature, last_left)
        record.threshold = threshold_between(below, above)
    for byte in range(N_BINS):
        sides[byte] = byte ^ flip <= last_left
    sides[MISSING_BIN ^ flip] = split.missing_left


@inlined
def _make_children(work: Workspace, out: GrownTree, index: int) -> int:
    """Add a node's two children, with all but their rows, and return the index of the left one."""
    node, first = work.nodes[index], work.state[0].n_nodes
    work.state[0].n_nodes += 2
    out.nodes[index].left, out.nodes[index].right = first, first + 1
    for side in range(2):
        child, out.nodes[first + side].left = work.nodes[first + side], 0
        child.parent, child.depth, child.key = index, node.depth + 1, hashed(node.key, side)
        child.slot = NO_SLOT
    left, right, total = work.nodes[first].total, work.nodes[first + 1].total, node.total
    left.count, left.sum = node.split.left.count, node.split.left.sum
    left.weight, right.weight = node.split.left.weight, total.weight - node.split.left.weight
    right.count, right.sum = total.count - left.count, total.sum - left.sum
    # A refitted leaf's value does not follow from its gradients, so it is bounded only later.
    scorer, sign = scorer_of(work, node), 0 if work.plan.refits else sign_of(work, node)
    middle = (
        step_of(scorer, left.sum, left.weight) + step_of(scorer, right.sum, right.weight)
    ) * 0.5
    bound_children(node, work.nodes[first], work.nodes[first + 1], sign, middle)
    return first


@inlined
def _split(work: Workspace, out: GrownTree, index: int, is_last: bool) -> None:
    """Split a leaf, and search its children unless the tree is then complete."""
    node, first, table = work.nodes[index], _make_children(work, out, index), work.table
    left, right = work.nodes[first], work.nodes[first + 1]
    feature = as_int(work.features.numbers[node.split.position])
    work.state[0].column, flip = open_column(table)(table, feature)
    _write_split(work, out, index, flip)
    _move(work, node.seen, left.seen, right.seen)
    _move(work, node.unseen, left.unseen, right.unseen)
    close_column(table)(table, feature)
    if is_last:
        return
    larger = first + (right.total.count > left.total.count)
    if node.slot != NO_SLOT:
        work.cache.owners[node.slot] = -1
        if may_split(work, work.nodes[larger]):
            work.nodes[larger].slot = node.slot
            _search(work, out, 2 * first + 1 - larger, larger)
            return
        free_slot(work.cache, node.slot)
    for child in range(first, first + 2):
        if may_split(work, work.nodes[child]):
            _search(work, out, child, -1)


@inlined
def _open_root(work: Workspace, key: np.uint64) -> None:
    """Round all rows' gradients and hessians, and make the root of those that the round sees."""
    plan, state, root, sums = work.plan, work.state[0], work.nodes[0], work.rounded_sums
    for thread in range(work.team.n_threads):
        sums[thread].sum = sums[thread].weight = sums[thread].square = 0
    run_step(work, ROUND, count_tasks(work, plan.n_rows, LEAST_PASSED))
    root.seen.start, root.seen.stop = 0, plan.n_rows
    root.unseen.start = root.unseen.stop = plan.n_rows
    if plan.seen_below < ALL_SEEN:
        state.column, work.order.sides[0], work.order.sides[1] = -1, 0, 1
        _move(work, root.seen, root.seen, root.unseen)
    total, square = root.total, 0
    total.count, total.sum, total.weight = root.seen.stop, 0, 0
    for thread in range(work.team.n_threads):
        total.sum, total.weight = total.sum + sums[thread].sum, total.weight + sums[thread].weight
        square += sums[thread].square
    unit = 1.0 if state.scales.form == NARROW else power_of_two(plan.wide_bits - 15)
    noise = plan.category_penalty * real(square) * unit * unit / real(total.weight)
    state.noise = 0.0 if state.scales.has_outliers or total.weight == 0 else noise
    root.upper = plan.max_step / to_step(work) if plan.max_step < np.inf else np.inf
    root.lower, root.key, root.parent, root.depth = -root.upper, key, -1, 0


@inner
def grow_tree(work: Workspace, out: GrownTree, key: np.uint64) -> None:
    """Grow a tree from a root that has this key, and write all but its leaves' values."""
    state, max_nodes = work.state[0], 2 * work.limits.max_leaves - 1
    state.n_nodes, state.n_waiting, out.nodes[0].left = 1, 0, 0
    empty_cache(work.cache, _cell_words(work))
    _open_root(work, key)
    if max_nodes > 1 and may_split(work, work.nodes[0]):
        _search(work, out, 0, -1)
    while state.n_waiting and state.n_nodes < max_nodes and not is_dismissed(work.team):
        _split(work, out, _pop(work), state.n_nodes + 2 == max_nodes)
