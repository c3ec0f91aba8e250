"""Giving each row of a node a one-byte code for a feature. CUDA twin: kernels/coders.cuh.

Only cuts between codes are tried, so the coder is the splitter: ranks or bins give every
threshold, levels in the order of their means the best set, and two codes one random cut.
"""

import numpy as np

from gpuforest.backends.cpu.bootstrap import hashed
from gpuforest.backends.cpu.large import rebin
from gpuforest.backends.cpu.matrix import TableView, ordered, value_at
from gpuforest.backends.cpu.ranks import ids_at, recode
from gpuforest.backends.cpu.statistics import RowSet, moments_of, weight_of
from gpuforest.backends.cpu.workspace import Node, Workspace
from gpuforest.core.constants import MISSING_BIN, N_BINS, SMALL_NODE
from gpuforest.core.intrinsics import Pointer, as_int, at, bits_float, high_product, prefetch
from gpuforest.core.jit import inlined, inner
from gpuforest.model.thresholds import threshold_at


@inlined
def _feature_hash(node: Node, feature: int) -> np.uint64:
    return hashed(node.key, 2 + feature)  # The children's keys are numbers 0 and 1.


@inner
def random_threshold(table: TableView, node: Node, feature: int) -> float:
    """Infinite where only missing values can be cut off."""
    low, high, rows = np.inf, -np.inf, node.rows
    for i in range(rows.n):
        value = value_at(table.matrix, rows.entries[i].row, feature)
        low, high = value if value < low else low, value if value > high else high
    share = bits_float(as_int(_feature_hash(node, feature) >> np.uint64(12)) | 1023 << 52) - 1.0
    return threshold_at(share, low + 0.0, high + 0.0) if low < high else np.inf


@inlined
def _code_at_random(table: TableView, node: Node, feature: int, codes: Pointer[int]) -> None:
    threshold = random_threshold(table, node, feature)
    missing = 1 - as_int(threshold < np.inf) * (as_int(_feature_hash(node, feature)) & 1)
    for i in range(node.rows.n):
        value = value_at(table.matrix, node.rows.entries[i].row, feature)
        codes[i] = as_int(value > threshold) if value == value else missing


@inlined
def _code_by_rank(
    table: TableView, work: Workspace, node: Node, feature: int, codes: Pointer[int]
) -> None:
    subtree, ids = work.subtree, ids_at(work.subtree, node.start, node.depth)
    if node.start >= subtree.codings[feature].coded_until:
        recode(table, subtree, node.rows, ids, node.start, feature)
    for i in range(node.rows.n):
        codes[i] = subtree.codes[feature * subtree.stride + ids[i]]


@inlined
def _rebin_if_lone(
    table: TableView, work: Workspace, rows: RowSet, feature: int, codes: Pointer[int]
) -> None:
    only = MISSING_BIN
    for i in range(rows.n):
        if codes[i] != only and codes[i] != MISSING_BIN:
            if only != MISSING_BIN:
                return
            only = as_int(codes[i])
    is_mixed = only != MISSING_BIN and table.is_mixed[feature * N_BINS + only] != 0
    if is_mixed and rebin(table.matrix, rows, feature, work.own_bins):
        for i in range(rows.n):
            codes[i] = work.own_bins[rows.entries[i].row]


@inner
def code_levels(work: Workspace, node: Node, feature: int, codes: Pointer[int]) -> None:
    """From bins, which are levels, to their places in the order of their means, or a random one."""
    coded, rows, bits = work.coded, node.rows, _feature_hash(node, feature)
    weights, sums, keys = coded.levels, at(coded.levels, N_BINS), at(coded.levels, 2 * N_BINS)
    bins, n = coded.chains.codes, 0
    for i in range(rows.n):
        own = moments_of(rows.entries[i].y, weight_of(rows.weights, rows.entries[i]), rows.scale)
        bins[n] = bin = as_int(codes[i])
        n += (weights[bin] == 0) & (bin != MISSING_BIN)
        weights[bin], sums[bin] = weights[bin] + own.weight, sums[bin] + own.sum
    for j in range(n):
        mean = np.float64(sums[bins[j]]) / np.float64(weights[bins[j]])
        keys[j] = as_int(hashed(bits, bins[j])) if coded.is_random else ordered(mean)
    n_left = 1 + high_product(bits, np.uint64(max(n - 1, 0)))
    for j in range(n):  # `sums` becomes the code of each bin.
        rank = 0
        for other in range(n):
            rank += (keys[other] < keys[j]) | ((keys[other] == keys[j]) & (bins[other] < bins[j]))
        sums[bins[j]] = as_int(rank >= n_left) if coded.is_random else rank
    sums[MISSING_BIN] = 1 - as_int(n > 1) * (as_int(bits) & 1) if coded.is_random else MISSING_BIN
    for i in range(rows.n):
        codes[i] = sums[codes[i]]
    for j in range(n):
        weights[bins[j]] = sums[bins[j]] = 0
    weights[MISSING_BIN] = sums[MISSING_BIN] = 0


@inner
def code_batch(
    table: TableView, work: Workspace, node: Node, features: Pointer[int], n: int
) -> None:
    """The codes of n features, each `coded.stride` after the last."""
    coded, rows, bins = work.coded, node.rows, table.bins
    is_large = rows.n > SMALL_NODE
    for i in range(rows.n if is_large and not coded.is_random else 0):
        row = at(bins.data, rows.entries[i].row * bins.stride)
        prefetch(bins.data, rows.entries[i + 16].row * bins.stride + features[0])
        for k in range(n):
            coded.codes[k * coded.stride + i] = row[features[k]]
    for k in range(n):
        feature, codes = as_int(features[k]), at(coded.codes, k * coded.stride)
        if coded.is_set[feature]:
            for i in range(rows.n if coded.is_random or not is_large else 0):
                codes[i] = bins.data[rows.entries[i].row * bins.stride + feature]
            code_levels(work, node, feature, codes)
        elif coded.is_random:
            _code_at_random(table, node, feature, codes)
        elif is_large:
            _rebin_if_lone(table, work, rows, feature, codes)
        else:
            _code_by_rank(table, work, node, feature, codes)
