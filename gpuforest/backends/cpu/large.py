"""Searching a large node through histograms. CUDA twin: kernels/split.cu."""

from typing import Any, NamedTuple

import numpy as np

from gpuforest.backends.cpu.classes import MAX_SWEEP, fold_class, list_prefixes
from gpuforest.backends.cpu.criteria import Judge
from gpuforest.backends.cpu.histogram import STRIDE, Bins, add_rows, clear, total_in
from gpuforest.backends.cpu.matrix import ordered, value_at
from gpuforest.backends.cpu.split import (
    NO_CUT,
    NO_GAIN,
    SCORE_AT,
    TAG_BIN,
    TAG_POSITION,
    TAG_REBINNED,
    improve,
    list_bins,
)
from gpuforest.backends.cpu.statistics import PACKED, Frame, Weights, row_of
from gpuforest.backends.cpu.tally import list_rows
from gpuforest.backends.cpu.workspace import CHUNK, Columns, Job, Workspace
from gpuforest.core.constants import MISSING_BIN, N_BINS
from gpuforest.core.intrinsics import Pointer, Stat, at, bit_length, prefetch
from gpuforest.core.jit import inlined, inner

_GATHERED = MAX_SWEEP + 64


class Node(NamedTuple):
    """The node being searched."""

    entries: Any
    n: int
    order: Any  # Its features, in the order drawn.
    weights: Weights
    frame: Frame
    judge: Judge
    total: Any  # Zero in a large regression node, whose first histogram tells it.
    mix: Any  # For the class criteria.


@inner
def rebin(columns: Columns, entries: Pointer, n: int, feature: int, own_bins: Pointer) -> bool:
    """Bin a feature between the node's own extremes. False if there is nothing to cut."""
    least, most, has_missing = 2**63 - 1, -(2**63), False
    for i in range(n):
        value = value_at(columns.values, row_of(entries, i), feature)
        if value == value:
            least, most = min(least, ordered(value)), max(most, ordered(value))
        else:
            has_missing = True
    if least == most and not has_missing:
        return False
    span = np.uint64(most - least)
    shift = np.uint64(max(0, bit_length(np.int64(span)) - 8))
    shift += np.uint64(span >> shift == MISSING_BIN)
    for i in range(n):
        row = row_of(entries, i)
        value = value_at(columns.values, row, feature)
        bin = np.int64(np.uint64(ordered(value) - least) >> shift)
        own_bins[row] = bin if value == value else MISSING_BIN
    return True


@inlined
def _sweeps(node: Node, width: int) -> bool:
    """Whether a tally or a sweep is cheaper than a pass over the bins for each class."""
    if node.mix.is_tallied:
        return node.n < 3 * node.mix.n_runs * width
    return node.n <= MAX_SWEEP and 3 * node.n < node.mix.n_runs * width


@inner
def _build_classes(
    classes: Any, job: Job, work: Workspace, node: Node, bins: Bins, features: Pointer, count: int
) -> bool:
    """Gather the features' bins for a sweep and return True, or else fold their histograms."""
    columns, is_own, width = job.columns, bins.stride == 1, 0
    for k in range(count):
        width += MISSING_BIN if is_own else columns.widths[features[k]]
    if _sweeps(node, width // count):
        for i in range(node.n):
            ahead = at(bins.data, row_of(node.entries, i + 16) * bins.stride)
            row = at(bins.data, row_of(node.entries, i) * bins.stride)
            for k in range(count):
                prefetch(ahead, features[k])
                work.gathered[k * _GATHERED + i] = row[features[k]]
        return True
    for run in range(node.mix.n_runs):
        start = classes.run_start[run]
        rows, n = at(node.entries, 2 * start), classes.run_start[run + 1] - start
        weights, frame = node.weights, node.frame
        add_rows(
            PACKED, bins, weights, frame, rows, n, features, count, work.hist, work.block, True
        )
        for k in range(count):
            width = MISSING_BIN if is_own else columns.widths[features[k]]
            sides = 1 + (is_own or columns.has_missing[features[k]] != 0)
            hist, prefixes = at(work.hist, 2 * STRIDE * k), at(work.prefixes, 8 * N_BINS * k)
            fold_class(classes, node.mix, run, hist, width, sides, prefixes)
    return False


@inner
def search_large(
    zero: Stat, classes: Any, job: Job, work: Workspace, node: Node, kept: Pointer, is_kept: bool
) -> Any:
    """The best cut. `kept` is the node's histograms of all features, if `is_kept`."""
    columns, out, n_drawn = job.columns, work.candidates, job.rules.max_features
    best, total, n_listed, position, n_lone = NO_CUT, node.total, 0, 0, 0
    while True:
        # The next batch: a feature that needs bins of its own, or the next ones drawn.
        is_own = n_lone > 0
        if is_own:
            n_lone -= 1
            first, count = work.lone[n_lone], 1
            if not rebin(columns, node.entries, node.n, node.order[first], work.own_bins):
                continue
            bins, features = Bins(work.own_bins, 1), columns.identity
        else:
            if position >= n_drawn:
                best, n_listed = improve(best, node.judge, total, out, n_listed), 0
                if best[0] != NO_GAIN or position == columns.bins.stride:
                    return best
            first, count = position, max(1, min(CHUNK, n_drawn - position))
            position += count
            bins, features = columns.bins, at(node.order, first)

        is_built, is_swept = is_kept and not is_own, False
        if classes is not None:
            is_swept = _build_classes(classes, job, work, node, bins, features, count)
        if classes is None and not is_built:
            clear(work.hist, count * STRIDE * len(zero))
            weights, frame, rows, n = node.weights, node.frame, node.entries, node.n
            add_rows(
                zero, bins, weights, frame, rows, n, features, count, work.hist, work.block, False
            )

        for k in range(count):
            feature, start = node.order[first + k], n_listed
            width = MISSING_BIN if bins.stride == 1 else columns.widths[feature]
            tag = (first + k) * TAG_POSITION + is_own * TAG_REBINNED
            if classes is None:
                hist = at(kept, feature * STRIDE * len(zero))
                hist = hist if is_built else at(work.hist, k * STRIDE * len(zero))
                if total[0] == 0:
                    total = total_in(zero, hist)
                n_listed = list_bins(zero, hist, width, tag, out, start)
            if classes is not None:
                if is_swept:
                    codes = at(work.gathered, k * _GATHERED)
                    n_listed = list_rows(classes, node.mix, (codes, node.n, width, tag), out, start)
                else:
                    prefixes = at(work.prefixes, 8 * N_BINS * k)
                    n_listed = list_prefixes(classes, node.mix, prefixes, width, tag, out, start)
            if n_listed > start and not is_own:
                bin = out.tags[start] // TAG_BIN % N_BINS
                is_lone = (
                    n_listed - start <= 2 and bin == out.tags[n_listed - 1] // TAG_BIN % N_BINS
                )
                if is_lone and columns.is_mixed[feature * N_BINS + bin]:
                    work.lone[n_lone], n_lone, n_listed = first + k, n_lone + 1, start
            if n_listed >= SCORE_AT:
                best, n_listed = improve(best, node.judge, total, out, n_listed), 0
