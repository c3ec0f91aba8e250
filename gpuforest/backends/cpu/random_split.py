"""Splitting a node of any size at the best of its random cuts. CUDA twins: kernels/random_large.cuh
and random_small.cuh. A candidate's tag has its lane in place of a bin."""

import numpy as np

from gpuforest.backends.cpu.candidates import TAG_BIN, TAG_MISSING_ALONE, TAG_POSITION
from gpuforest.backends.cpu.criteria import by_target, class_shift
from gpuforest.backends.cpu.histogram import CHUNK, ClassWeight
from gpuforest.backends.cpu.matrix import value_at
from gpuforest.backends.cpu.monotonic import improve_within
from gpuforest.backends.cpu.random_cuts import cut_in, list_cuts
from gpuforest.backends.cpu.simd import LANES, store_words
from gpuforest.backends.cpu.small import note_stats
from gpuforest.backends.cpu.split import NO_CHOICE, NO_GAIN, Choice, improve
from gpuforest.backends.cpu.statistics import Moments, RowSet, Stat, steps_of, weight_of
from gpuforest.backends.cpu.trials import N_GROUPS, RUN_SHIFT, Batch
from gpuforest.backends.cpu.workspace import Growth, Node, Workspace
from gpuforest.core.intrinsics import Pointer, as_int, at, if_present, pick
from gpuforest.core.jit import inlined
from gpuforest.core.records import Branch, Entry


@inlined
def _open_classes(growth: Growth, work: Workspace, rows: RowSet, stats: Pointer[int]) -> Stat:
    """As `find_runs`, but a run has only a weight, which includes those before it."""
    runs, totals, run, label, total = work.classes.runs, work.classes.totals[0], -1, -1.0, 0
    for i in range(rows.n):
        entry = rows.entries[i]
        weight = as_int(entry.count)
        if growth.rescale:
            weight = steps_of(weight_of(rows.weights, entry), rows.scale)
        run, label, total = run + (entry.y > label), entry.y, total + weight
        store_words(stats, i, ClassWeight(1 + (run << RUN_SHIFT), weight))
        runs[run].weight = total
    totals.n_runs, totals.shift = run + 1, class_shift(total)
    return Moments(rows.n, 0, total, 0)


# Note each row's statistic, and return the node's.
_open = by_target(sums=note_stats, classes=_open_classes)


@inlined
def _fill_drawn(work: Workspace, node: Node, first: int, n: int) -> int:
    """List the features at n positions, and their tags. Returns the number of candidates."""
    for k in range((n + LANES - 1) & -LANES):
        work.trials.features[k] = node.order[first + k] if k < n else node.order[first]
        work.candidates.tags[k] = (first + k) * TAG_POSITION + k * TAG_BIN
    return n


@inlined
def _fill_adjacent(work: Workspace, positions: Pointer[int], first: int, n: int) -> int:
    """As `_fill_drawn`, for n features as they lie in a row."""
    n_lanes, last = (n + LANES - 1) & -LANES, max(0, n - LANES)
    for group in range(0, n_lanes, LANES):
        for k in range(group, group + LANES):
            feature = work.trials.features[k] = first + min(group, last) + k - group
            work.candidates.tags[k] = positions[feature] * TAG_POSITION + k * TAG_BIN
    return n_lanes if last else n


@inlined
def _next_to_vary(growth: Growth, node: Node, first: int) -> int:
    """The first position from there on in whose feature the rows differ, also by missing."""
    matrix, entries = growth.table.matrix, node.rows.entries
    for position in range(first, growth.table.n_features):
        feature = node.order[position]
        one = value_at(matrix, entries[0].row, feature)
        for i in range(1, node.rows.n):
            other = value_at(matrix, entries[i].row, feature)
            if one != other and (one == one or other == other):
                return position
    return growth.table.n_features


@inlined
def _write_branch(growth: Growth, work: Workspace, node: Node, best: Choice, out: Branch) -> None:
    k = best.tag // TAG_BIN % CHUNK
    cut = cut_in(growth.table, work.trials, node.key, k)
    missing_left = cut.missing_left if cut.has_missing else 2 * best.n_left > node.rows.n
    out.threshold = np.inf if best.tag & TAG_MISSING_ALONE else cut.threshold
    out.test = 2 * work.trials.features[k] + missing_left


@inlined
def _partition(rows: RowSet, best: Choice, sides: Pointer[int], to: Pointer[Entry]) -> None:
    k, n_moved = best.tag // TAG_BIN % CHUNK, 0
    for i in range(rows.n if best.n_left else 0):
        step = as_int(sides[k // LANES * rows.n + i]) >> k % LANES & 1
        to[pick(step != 0, n_moved, best.n_left + i - n_moved)] = rows.entries[i]
        n_moved += step


@inlined
def split_at_random(
    growth: Growth, work: Workspace, node: Node, to: Pointer[Entry], branch: Branch
) -> int:
    """Take the best cut on the drawn features; failing that, on the next feature that has one.
    Partition, and write the branch. Returns the rows on the left, or 0 for no cut."""
    total = _open(growth.scorer.criterion)(growth, work, node.rows, work.trials.stats)
    trials, rows, n_features = work.trials, node.rows, growth.table.n_features
    n_drawn = 0 if rows.n == 2 else growth.max_features  # All cuts of two rows tie.
    is_adjacent, best, first = n_drawn == n_features, NO_CHOICE, 0
    sides, spare = trials.sides, at(trials.sides, N_GROUPS * trials.n_rows)
    for position in range(n_features if is_adjacent else 0):
        trials.positions[node.order[position]] = position
    while first < (n_features if best.gain == NO_GAIN else n_drawn):
        n = min(CHUNK, n_drawn - first)
        if n <= 0:
            first, n = _next_to_vary(growth, node, first), 1
            if first == n_features:
                break
        if is_adjacent:
            n = max(n, min(LANES, n_features))
            first = min(first, n_features - n)
            n_listed = _fill_adjacent(work, trials.positions, first, n)
        else:
            n_listed = _fill_drawn(work, node, first, n)
        better = if_present(node.bounded, improve_within, improve)
        scorer = if_present(node.bounded, node.bounded, growth.scorer)
        placement, n_placements = 0, 1
        while placement < n_placements:
            batch = Batch(n, (n + LANES - 1) // LANES, is_adjacent, spare)
            n_placements = list_cuts(growth, work, node, batch, placement)
            found = better(best, scorer, rows.scale, total, work.candidates, n_listed)
            if found.gain != best.gain or found.tag != best.tag:
                best, sides, spare = found, spare, sides
                _write_branch(growth, work, node, best, branch)
            placement += 1
        first += n
    _partition(rows, best, sides, to)
    return best.n_left
