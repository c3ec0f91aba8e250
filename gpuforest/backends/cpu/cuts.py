"""The split finder's loops: from groups of rows to CUT records.

CUDA twins: kernels/measure.cu, split.cu and sorted.cu.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuforest.backends.cpu.codes import Rules
from gpuforest.backends.cpu.criteria import Judge
from gpuforest.backends.cpu.histogram import BLOCK, STRIDE, Bins, Block, add_rows, clear, total_in
from gpuforest.backends.cpu.matrix import unordered
from gpuforest.backends.cpu.split import (
    NO_GAIN,
    TAG_BIN,
    TAG_MISSING_LEFT,
    Candidates,
    list_bins,
    score,
)
from gpuforest.backends.cpu.statistics import (
    LOW_WORD,
    WIDE,
    Frame,
    Weights,
    stat_of,
    stat_weight,
    wide_stat,
)
from gpuforest.core.constants import MISSING_BIN, MISSING_WIDE_BIN
from gpuforest.core.intrinsics import (
    Pointer,
    Stat,
    at,
    float_bits,
    load,
    plus,
    pointers,
    store,
)
from gpuforest.core.jit import compiled, inlined, inner


class Source(NamedTuple):
    """What a thread needs to build histograms. `y` goes by place in `rows`, empty for all rows."""

    bins: Bins
    weights: Weights
    rows: Any
    y: Any
    features: Any
    block: Block
    entries: Any


@inlined
def _frame(record: Any) -> Frame:
    scales = record.weight_scale, record.sum_scale, record.square_scale
    return Frame(record.centre, record.unit, *scales)


@compiled
def add_totals(y: Any, weights: Any, starts: Any, frames: Any, out: Any) -> None:
    """`weights` is empty if all are 1."""
    for piece in range(len(out)):
        frame, total = _frame(frames[piece]), WIDE
        for i in range(np.uint64(starts[piece]), np.uint64(starts[piece + 1])):
            stat = wide_stat(frame, weights[i] if len(weights) else 1.0, y[i])
            total = 1 + total[0], total[1] + stat[1], total[2] + stat[2], total[3] + stat[3]
        store(pointers(out), piece, total)


@inner
def _keep_cuts(
    rules: Rules, frame: Frame, total: Stat, out: Candidates, n: int, position: int, cuts: Any
) -> int:
    """Score one feature's candidates. Write all to `cuts` and return how many; or, if it has a
    single place, put the best there if it is better."""
    judge = Judge(rules.criterion, rules.min_samples_leaf, 0.0, frame.sum_scale**2 / frame[4])
    top, start, stop = score(judge, total, out, n), 0, n
    if len(cuts) == 1:
        if top == NO_GAIN or unordered(top) <= cuts[0].gain:
            return 0
        start = -1
        for i in range(n):
            if out.gains[i] == top and (start < 0 or out.tags[i] < out.tags[start]):
                start, stop = i, i + 1
    n_written = 0
    for i in range(start, stop):
        left, tag, cut = load(total, out.stats, i), out.tags[i], cuts[n_written]
        cut.gain = -np.inf if out.gains[i] == NO_GAIN else unordered(out.gains[i])
        cut.count, cut.sum, cut.weight = left[0] & LOW_WORD, left[1], stat_weight(left)
        cut.square = left[-1] if len(total) == 4 else 0
        cut.position, cut.bin = position, tag // TAG_BIN
        is_last = i + 1 == n or (out.tags[i + 1] ^ tag) & TAG_MISSING_LEFT != 0
        cut.next_bin = MISSING_WIDE_BIN if is_last else out.tags[i + 1] // TAG_BIN
        has_missing = out.tags[n - 1] & TAG_MISSING_LEFT != 0
        cut.missing_left = np.int64(tag & TAG_MISSING_LEFT != 0) if has_missing else -1
        n_written += cut.count < total[0] & LOW_WORD
    return n_written


@compiled
def add_tile(zero: Stat, source: Any, frame: Any, start: int, stop: int, hist: Any) -> None:
    """Entries are made a block at a time, so that they never leave the cache."""
    (bins, weights, rows, y, features, block, entries), own = pointers(source), _frame(frame)
    words, count = pointers(hist), len(source.features)
    clear(words, count * STRIDE * len(zero))
    for first in range(start, stop, BLOCK):
        n = min(BLOCK, stop - first)
        for i in range(n):
            entries[2 * i] = (rows[first + i] if len(source.rows) else first + i) | 1 << 32
            entries[2 * i + 1] = float_bits(y[first + i])
        add_rows(zero, bins, weights, own, entries, n, features, count, words, block, False)


@compiled
def cut_histograms(
    zero: Stat, rules: Rules, frame: Any, hist: Any, positions: Any, scratch: Any, cuts: Any
) -> int:
    out, total, n_written = pointers(scratch), total_in(zero, pointers(hist)), 0
    for k in range(len(positions)):
        n = list_bins(zero, at(pointers(hist), k * STRIDE * len(zero)), MISSING_BIN, 0, out, 0)
        rest = cuts if len(cuts) == 1 else cuts[n_written:]
        n_written += _keep_cuts(rules, _frame(frame), total, out, n, positions[k], rest)
    return n_written


@compiled
def cut_nodes(
    zero: Stat, rules: Rules, source: Any, nodes: Any, positions: Any, scratch: Any, cuts: Any
) -> None:
    (listed, offsets, frames), (hist, candidates) = nodes, scratch
    for node in listed:
        add_tile(zero, source, frames[node], offsets[node], offsets[node + 1], hist)
        own = cuts[node : node + 1]
        cut_histograms(zero, rules, frames[node], hist, positions, candidates, own)


@inner
def _list_runs(weights: Weights, frame: Frame, run: Any, n: int, out: Candidates) -> Any:
    """As `list_bins`, from entries sorted by bin. Returns the candidates' number and the total."""
    entries, bins = run
    missing, n_listed = WIDE, 0
    while n and bins[n - 1] == MISSING_WIDE_BIN:
        missing, n = plus(missing, stat_of(WIDE, weights, frame, entries, n - 1)), n - 1
    left = missing
    for side in range(1 + (missing[0] > 0)):
        left = missing if side else WIDE
        for i in range(n):
            left = plus(left, stat_of(WIDE, weights, frame, entries, i))
            store(out.stats, n_listed, left)
            out.tags[n_listed] = bins[i] * TAG_BIN + side * TAG_MISSING_LEFT
            n_listed += i + 1 == n or bins[i + 1] != bins[i]
    return n_listed, left


@compiled
def cut_runs(
    rules: Rules, source: Any, nodes: Any, position: int, scratch: Any, cuts: Any, keep_all: bool
) -> int:
    weights, entries, bins = pointers(source[0]), pointers(source[1]), pointers(source[2])
    offsets, frames = nodes
    n_written = 0
    for node in range(len(frames)):
        start, frame, out = offsets[node], _frame(frames[node]), pointers(scratch)
        run: tuple[Pointer, Pointer] = at(entries, 2 * start), at(bins, start)
        n, total = _list_runs(weights, frame, run, offsets[node + 1] - start, out)
        own = cuts if keep_all else cuts[node : node + 1]
        n_written = _keep_cuts(rules, frame, total, out, n, position, own)
    return n_written
