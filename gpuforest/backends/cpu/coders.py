"""Giving each row of a node a one-byte code for a feature. CUDA twin: kernels/coders.cuh.

Only cuts between codes are tried, so the coder is the splitter: ranks or bins give every
threshold, levels in the order of their means the best set, and two codes one random cut.
"""

import numpy as np

from gpuforest.backends.cpu.bootstrap import hashed
from gpuforest.backends.cpu.coded_room import Coded
from gpuforest.backends.cpu.large import rebin
from gpuforest.backends.cpu.levels import rank_levels
from gpuforest.backends.cpu.matrix import Bins, TableView, ordered, value_at
from gpuforest.backends.cpu.ranks import TINY_NODE, ids_at, recode
from gpuforest.backends.cpu.statistics import RowSet, moments_of, weight_of
from gpuforest.backends.cpu.workspace import Node, Workspace
from gpuforest.core.constants import MISSING_BIN, N_BINS, SET_WORDS, SMALL_NODE
from gpuforest.core.intrinsics import Pointer, as_int, at, bits_float, high_product, prefetch
from gpuforest.core.jit import inlined, inner
from gpuforest.model.thresholds import threshold_at

_BLOCK = 64


@inlined
def feature_hash(node: Node, feature: int) -> np.uint64:
    return hashed(node.key, 2 + feature)  # The children's keys are numbers 0 and 1.


@inlined
def open_set(node: Node, feature: int, is_random: bool) -> None:
    """A set has a bit for each bin that goes the other way than missing values. Under random cuts,
    bins with no rows take a random side: else a forest's error is up to 15% higher."""
    bits = feature_hash(node, feature)
    for word in range(SET_WORDS):
        node.set_words[word] = as_int(hashed(bits, N_BINS + word)) * is_random


@inlined
def put_level(node: Node, bin: int, is_member: bool) -> None:
    others = node.set_words[bin >> 6] & ~(1 << (bin & 63))
    node.set_words[bin >> 6] = others | as_int(is_member) << (bin & 63)


@inner
def random_threshold(table: TableView, node: Node, feature: int) -> float:
    """Infinite where only missing values can be cut off."""
    low, high, rows = np.inf, -np.inf, node.rows
    for i in range(rows.n):
        value = value_at(table.matrix, rows.entries[i].row, feature)
        low, high = value if value < low else low, value if value > high else high
    share = bits_float(as_int(feature_hash(node, feature) >> np.uint64(12)) | 1023 << 52) - 1.0
    return threshold_at(share, low + 0.0, high + 0.0) if low < high else np.inf


@inlined
def _code_at_random(
    table: TableView, node: Node, feature: int, is_constrained: bool, codes: Pointer[int]
) -> None:
    """Code the two sides of a random threshold as 0 and 1. Missing values join one by chance, but
    under a constraint they keep their own code, so that each of their places is tried."""
    threshold = random_threshold(table, node, feature)
    by_chance = 1 - as_int(threshold < np.inf) * (as_int(feature_hash(node, feature)) & 1)
    missing = MISSING_BIN if is_constrained else by_chance
    for i in range(node.rows.n):
        value = value_at(table.matrix, node.rows.entries[i].row, feature)
        codes[i] = as_int(value > threshold) if value == value else missing


@inlined
def _code_by_rank(
    table: TableView, work: Workspace, node: Node, feature: int, codes: Pointer[int]
) -> int:
    """Returns the number of codes."""
    subtree, ids = work.subtree, ids_at(work.subtree, node.start, node.depth)
    coding, start = subtree.codings[feature], node.start
    if start >= coding.tiny_until and (node.rows.n <= TINY_NODE or start >= coding.coded_until):
        recode(table, subtree, node.rows, ids, start, feature)
    own = at(subtree.codes, coding.slot * subtree.stride)
    for i in range(node.rows.n):
        codes[i] = own[ids[i]]
    return TINY_NODE if start < coding.tiny_until else coding.width


@inlined
def _rebin_if_lone(
    table: TableView, work: Workspace, rows: RowSet, feature: int, codes: Pointer[int]
) -> int:
    """Returns the number of codes."""
    only = MISSING_BIN
    for i in range(rows.n if table.n_mixed[feature] else 0):
        if codes[i] != only and codes[i] != MISSING_BIN:
            if only != MISSING_BIN:
                return table.widths[feature]
            only = as_int(codes[i])
    is_mixed = only != MISSING_BIN and table.is_mixed[feature * N_BINS + only] != 0
    if not (is_mixed and rebin(table.matrix, rows, feature, work.own_bins)):
        return table.widths[feature]
    for i in range(rows.n):
        codes[i] = work.own_bins[rows.entries[i].row]
    return MISSING_BIN


@inner
def code_levels(work: Workspace, node: Node, feature: int, codes: Pointer[int]) -> None:
    """From bins, which are levels, to their places in the order of their means, or a random one."""
    coded, rows, bits = work.coded, node.rows, feature_hash(node, feature)
    (bins, keys, code_of, weights, sums), n = coded.levels, 0
    for i in range(rows.n):
        own = moments_of(rows.entries[i].y, weight_of(rows.weights, rows.entries[i]), rows.scale)
        bins[n] = bin = as_int(codes[i])
        n += (weights[bin] == 0) & (bin != MISSING_BIN)
        weights[bin], sums[bin] = weights[bin] + own.weight, sums[bin] + own.sum
    for j in range(n):
        mean = np.float64(sums[bins[j]]) / np.float64(weights[bins[j]])
        keys[j] = as_int(hashed(bits, bins[j])) if coded.is_random else ordered(mean)
        weights[bins[j]] = sums[bins[j]] = 0
    weights[MISSING_BIN] = sums[MISSING_BIN] = 0
    rank_levels(coded.levels, n)
    if coded.is_random:
        n_left = 1 + high_product(bits, np.uint64(max(n - 1, 0)))
        for j in range(n):
            code_of[bins[j]] = as_int(code_of[bins[j]] >= n_left)
        code_of[MISSING_BIN] = 1 - as_int(n > 1) * (as_int(bits) & 1)
    for i in range(rows.n):
        codes[i] = code_of[codes[i]]


@inner
def _gather_bins(bins: Bins, rows: RowSet, features: Pointer[int], n: int, coded: Coded) -> None:
    """A block of rows at a time, so that their bins are fetched once for all the features."""
    for start in range(0, rows.n, _BLOCK):
        stop = min(start + _BLOCK, rows.n)
        for i in range(stop, min(stop + _BLOCK, rows.n)):
            prefetch(bins.data, rows.entries[i].row * bins.stride + features[0])
        for k in range(0, n, 2):
            other = min(k + 1, n - 1)
            first, second = at(bins.data, features[k]), at(bins.data, features[other])
            to_first = at(coded.codes, k * coded.stride)
            to_second = at(coded.codes, other * coded.stride)
            for i in range(start, stop):
                place = rows.entries[i].row * bins.stride
                to_first[i], to_second[i] = first[place], second[place]


@inlined
def code_batch(
    table: TableView, work: Workspace, node: Node, features: Pointer[int], n: int
) -> None:
    """The codes of n features, each `coded.stride` after the last, and how many there may be."""
    coded, rows, bins = work.coded, node.rows, table.bins
    is_large = rows.n > SMALL_NODE
    if is_large and not coded.is_random:
        _gather_bins(bins, rows, features, n, coded)
    for k in range(n):
        feature, codes = as_int(features[k]), at(coded.codes, k * coded.stride)
        if not is_large and node.start < work.subtree.codings[feature].constant_until:
            coded.n_codes[k] = 0
        elif coded.is_set[feature]:
            for i in range(rows.n if coded.is_random or not is_large else 0):
                codes[i] = bins.data[rows.entries[i].row * bins.stride + feature]
            if not coded.orders_late:
                code_levels(work, node, feature, codes)
            coded.n_codes[k] = max(2, table.widths[feature])
        elif coded.is_random:
            _code_at_random(table, node, feature, coded.signs[feature] != 0, codes)
            coded.n_codes[k] = 2
        elif is_large:
            coded.n_codes[k] = max(1, _rebin_if_lone(table, work, rows, feature, codes))
        else:
            coded.n_codes[k] = max(1, _code_by_rank(table, work, node, feature, codes))
