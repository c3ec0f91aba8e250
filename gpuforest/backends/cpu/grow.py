"""Growing one subtree, depth first from left to right, so that branches come out in preorder."""

from typing import Any

import numpy as np

from gpuforest.backends.cpu.bootstrap import hashed
from gpuforest.backends.cpu.classes import NO_MIX, find_runs
from gpuforest.backends.cpu.criteria import Judge
from gpuforest.backends.cpu.histogram import STRIDE, add_rows, clear, subtract
from gpuforest.backends.cpu.large import Node, search_large
from gpuforest.backends.cpu.leaves import close_class_leaf, close_value_leaf
from gpuforest.backends.cpu.partition import partition_large, partition_small
from gpuforest.backends.cpu.small import enter_subtree, search_small
from gpuforest.backends.cpu.split import NO_CUT, NO_GAIN
from gpuforest.backends.cpu.statistics import (
    LOW_WORD,
    Frame,
    Weights,
    extremes,
    fresh_frame,
    stat_of,
    y_of,
)
from gpuforest.backends.cpu.workspace import Job, Workspace
from gpuforest.core.constants import MIN_SPAN, N_BINS, SMALL_NODE
from gpuforest.core.intrinsics import (
    Pointer,
    Stat,
    accumulator,
    add_to,
    at,
    cut_to,
    float_bits,
    load,
    pointers,
    store,
)
from gpuforest.core.jit import compiled, inlined, inner

# A node that waits on the stack. Its entries are start to stop of buffer `depth % 2`. A root is
# told its `first_leaf`, which is also where its branches start.
PENDING = np.dtype(
    [(name, "i8") for name in ("start", "stop", "depth", "parent", "is_kept", "first_leaf")]
    + [("key", "u8"), ("centre", "f8"), ("unit", "f8")]
)

# Words of `progress`, which lets a call be resumed.
N_ROOTS, N_PENDING, N_BRANCHES, N_LEAVES, SMALL_START, SMALL_STOP = range(6)


@inner
def settle_frame(job: Job, weights: Weights, entries: Pointer, n: int, inherited: Any) -> Any:
    """A node's frame, and whether its targets differ. `inherited` is a centre and a unit."""
    centre, unit = inherited
    if not job.rescale:
        low = high = y_of(entries, 0)
        for i in range(1, n):  # From both ends, since rows may be sorted by class.
            y = y_of(entries, i >> 1 if i & 1 == 0 else n - 1 - (i >> 1))
            low, high = min(low, y), max(high, y)
            if (high - low) * unit * job.sum_scale >= MIN_SPAN:
                return Frame(centre, unit, 1.0, job.sum_scale, 1.0), True
        frame = fresh_frame(low, high, 1.0, n)
        return Frame(frame.centre, frame.unit, 1.0, job.sum_scale, 1.0), low < high
    low, high, heaviest = extremes(weights, entries, n)
    return fresh_frame(low, high, heaviest, n), low < high


@inlined
def _may_split(job: Job, n: int, depth: int) -> bool:
    return n >= job.rules.min_samples_split and depth < job.rules.max_depth


@inlined
def _kept(job: Job, work: Workspace, place: int) -> Pointer:
    return at(work.kept, work.slots[place] * job.columns.bins.stride * STRIDE * 2)


@inner
def keep_histograms(
    zero: Stat, job: Job, block: Any, weights: Weights, frame: Frame, rows: Any, hist: Pointer
) -> None:
    """Histograms of all features for `rows`, which is entries and their number."""
    bins, features = job.columns.bins, job.columns.identity
    clear(hist, bins.stride * STRIDE * len(zero))
    add_rows(
        zero, bins, weights, frame, rows[0], rows[1], features, bins.stride, hist, block, False
    )


@inlined
def _pass_down(
    zero: Stat, job: Job, work: Workspace, node: Node, moved: Pointer, n_left: int, place: int
) -> None:
    """Turn the histograms at `place` into the right child's, with the left child's above them."""
    left_is_smaller = 2 * n_left < node.n
    rows = (moved, n_left) if left_is_smaller else (at(moved, 2 * n_left), node.n - n_left)
    smaller = _kept(job, work, place + 1)
    keep_histograms(zero, job, work.block, node.weights, node.frame, rows, smaller)
    subtract(_kept(job, work, place), smaller, job.columns.bins.stride * STRIDE * 2)
    if not left_is_smaller:
        work.slots[place], work.slots[place + 1] = work.slots[place + 1], work.slots[place]


@compiled
def grow(
    zero: Stat, class_arrays: Any, arrays: Any, roots: Any, stack: Any, progress: Any, steps: int
) -> None:
    """Grow the roots' trees end to end, until the stack is full or `steps` nodes are done."""
    job, work, weights = pointers(arrays[0]), pointers(arrays[1]), pointers(arrays[2])
    buffers, tree = (pointers(arrays[3]), pointers(arrays[4])), pointers(arrays[5])
    classes = pointers(class_arrays)
    columns, rules, n_features = job.columns, job.rules, job.columns.bins.stride
    while steps and progress[N_PENDING] < len(stack) and not job.cancelled[0]:
        steps -= 1
        if progress[N_PENDING] == 0:
            if progress[N_ROOTS] == len(roots):
                return
            stack[0] = roots[progress[N_ROOTS]]
            roots[progress[N_ROOTS]].first_leaf = progress[N_BRANCHES] = progress[N_LEAVES]
            progress[N_PENDING], progress[N_ROOTS] = 1, progress[N_ROOTS] + 1
        place = progress[N_PENDING] - 1
        pending = stack[place]
        start, n, depth, key = (
            pending.start,
            pending.stop - pending.start,
            pending.depth,
            pending.key,
        )
        entries = at(buffers[depth & 1], 2 * start)
        if pending.parent >= 0:  # A right child: its parent's left side is now complete.
            word = tree.branches[2 * pending.parent + 1]
            left_leaves = progress[N_LEAVES] - (word >> 32)
            tree.branches[2 * pending.parent + 1] = word & LOW_WORD | left_leaves << 32

        best, differs = NO_CUT, False
        frame = Frame(pending.centre, pending.unit, 1.0, 1.0, 1.0)
        if _may_split(job, n, depth):
            frame, differs = settle_frame(job, weights, entries, n, (frame.centre, frame.unit))
        if differs:
            is_small = n <= SMALL_NODE
            is_kept = not is_small and place + 1 < job.n_kept
            hist = _kept(job, work, place) if is_kept else work.kept
            total, mix = zero, NO_MIX
            if class_arrays is not None:
                mix = find_runs(classes, rules.criterion, weights, frame, entries, n)
                total = cut_to(zero, (n, 0, mix.weight, 0))
            elif is_small:
                sums = accumulator(zero)
                for i in range(n):
                    stat = stat_of(zero, weights, frame, entries, i)
                    store(work.ranks.stats, i, stat)
                    add_to(sums, 0, stat)
                total = load(zero, sums, 0)
            elif is_kept and not (pending.is_kept and frame[:2] == (pending.centre, pending.unit)):
                keep_histograms(zero, job, work.block, weights, frame, (entries, n), hist)

            shuffle = np.int64(key >> np.uint64(32)) & (job.n_orders - 1)
            first = np.int64((key & np.uint64(LOW_WORD)) * np.uint64(n_features) >> np.uint64(32))
            order = at(job.orders, 2 * n_features * shuffle + first)
            min_weight = rules.min_weight_leaf * frame.weight_scale
            judge = Judge(rules.criterion, rules.min_samples_leaf, min_weight, 1.0)
            node = Node(entries, n, order, weights, frame, judge, total, mix)
            moved = at(buffers[1 - (depth & 1)], 2 * start)
            threshold, test = 0.0, 0
            if is_small:
                if start >= progress[SMALL_STOP]:
                    progress[SMALL_START], progress[SMALL_STOP] = start, start + n
                    enter_subtree(columns, entries, n, at(work.ranks.ids, (depth & 1) * N_BINS))
                offset = start - progress[SMALL_START]
                ids = at(work.ranks.ids, (depth & 1) * N_BINS + offset)
                best = search_small(zero, classes, job, work, node, ids, start)
                if best[0] != NO_GAIN:
                    to = moved, at(work.ranks.ids, (1 - (depth & 1)) * N_BINS + offset)
                    threshold, test = partition_small(
                        columns, work.ranks.codes, node, best, ids, to
                    )
            else:
                best = search_large(zero, classes, job, work, node, hist, is_kept)
                if best[0] != NO_GAIN:
                    threshold, test = partition_large(columns, work, node, best, moved)
                    larger = max(best[2], n - best[2])
                    is_kept &= larger > SMALL_NODE and _may_split(job, larger, depth + 1)
                    if class_arrays is None and is_kept:
                        _pass_down(zero, job, work, node, moved, best[2], place)

            if best[0] != NO_GAIN:
                branch = progress[N_BRANCHES]
                tree.branches[2 * branch] = float_bits(threshold)
                tree.branches[2 * branch + 1] = test | progress[N_LEAVES] << 32
                for side in range(2):
                    child = stack[place + 1 - side]
                    child.start = start + side * best[2]
                    child.stop = start + (n if side else best[2])
                    child.depth, child.key, child.is_kept = depth + 1, hashed(key, side), is_kept
                    child.parent = branch if side else -1
                    child.centre, child.unit = frame.centre, frame.unit
                progress[N_BRANCHES], progress[N_PENDING] = branch + 1, place + 2
                continue

        if job.n_classes:
            close_class_leaf(tree, progress[N_LEAVES], weights, entries, n)
        else:
            close_value_leaf(tree, progress[N_LEAVES], weights, entries, n)
        progress[N_LEAVES], progress[N_PENDING] = progress[N_LEAVES] + 1, place
