"""The generic splitter, for nodes of any size. CUDA twin: kernels/splitters/generic/scoring.cuh.

It serves what one statistic for each bin cannot: several outputs, and absolute error. It has two
parts, which are chosen independently:

    an encoder   gives each row of the node a one-byte *local bin* for a feature:
                 dense_encoder.py for a dense table, and sparse_encoder.py for a sparse one
    a scorer     finds the best split of the form "local bins up to b go left":
                 outputs.py for sums of outputs or classes, and medians.py for absolute error

Local bins turn every kind of split into that one form, so a scorer need not know about thresholds
or sparse tables. Take a small node of six rows:

    a numeric feature                 3.5  0.2  9.0  0.2  7.1  3.5
    local bin: the value's rank       2    0    5    0    4    2
    ... or its side of a random 4.0   0    0    1    0    1    0

    a categorical feature             c    b    a    b    c    a
    local bin: its random side        1    0    1    0    1    1

The split after local bin 0 means x <= 1.85 (halfway from 0.2 to 3.5) in the first case, x <= 4.0 in
the second, and {b} against {c, a} in the third. A large node takes the table's bins in place of
ranks. Only the winning split is translated back, by the encoder's `locate`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuforest.backends.cpu.split.monotonic import bound_children, sign_of_internal_node
from gpuforest.backends.cpu.split.node_search import search_features
from gpuforest.backends.cpu.split.partition import Boundary, Route, goes_left, write_internal_node
from gpuforest.backends.cpu.split.random_thresholds import make_categorical
from gpuforest.backends.cpu.split.statistics import RowSet
from gpuforest.backends.cpu.split.workspace import Growth, Node, Pending, Workspace
from gpuforest.backends.cpu.splitters.generic import (
    dense_encoder,
    medians,
    output_terms,
    outputs,
    sparse_encoder,
)
from gpuforest.backends.cpu.splitters.generic.encoding import NONE_MISSING, NOT_SCORED, Located
from gpuforest.backends.cpu.splitters.generic.scratch import (
    NO_GENERIC_SPLIT,
    DenseEncoder,
    FeatureRequest,
    GenericSplit,
    GenericSplitter,
    LocalBinSearch,
    MedianScorer,
    OutputScorer,
    SparseEncoder,
)
from gpuforest.core.intrinsics import Pointer, as_int, at, copy_word
from gpuforest.core.jit import by_class_of, inlined
from gpuforest.core.records import Entry, InternalNode

_Work = Workspace[GenericSplitter]
_Step = Callable[..., Any]


class _Best(NamedTuple):
    """The best split so far, with its feature and that feature's position in the node's draw."""

    split: GenericSplit
    feature: int
    position: int


_NO_BEST = _Best(NO_GENERIC_SPLIT, 0, 0)


def _by_scorer(of_sums: _Step, of_medians: _Step) -> Callable[[object], _Step]:
    """Return what chooses, while Numba compiles, the function that belongs to a scorer's class."""
    return by_class_of({OutputScorer: of_sums, MedianScorer: of_medians})


def _by_encoder(dense: _Step, sparse: _Step) -> Callable[[object], _Step]:
    """Return what chooses, while Numba compiles, the function that belongs to an encoder's
    class."""
    return by_class_of({DenseEncoder: dense, SparseEncoder: sparse})


_open_scorer = _by_scorer(output_terms.open_outputs, medians.open_medians)
_best_split = _by_scorer(outputs.best_output_split, medians.best_median_split)

_open_tree = _by_encoder(dense_encoder.open_tree, sparse_encoder.open_tree)
_open_node = _by_encoder(dense_encoder.open_node, sparse_encoder.open_node)
_open_batch = _by_encoder(dense_encoder.open_batch, sparse_encoder.open_batch)
_encode = _by_encoder(dense_encoder.encode, sparse_encoder.encode)
_note_constant = _by_encoder(dense_encoder.note_constant, sparse_encoder.note_constant)
_locate = _by_encoder(dense_encoder.locate, sparse_encoder.locate)
_move_node = _by_encoder(dense_encoder.move_node, sparse_encoder.move_node)


@inlined
def _save_best_bins(bin_search: LocalBinSearch, slot: int, n_rows: int) -> None:
    """Copy each row's local bin of the best feature so far from its slot to `bin_search.best_bins`,
    since later features overwrite the slot."""
    local_bins = at(bin_search.local_bins, slot * bin_search.stride)
    for i in range(0, n_rows, 8):  # Both arrays have space for a last whole word.
        copy_word(at(bin_search.best_bins, i), at(local_bins, i))


@inlined
def _search_batch(
    growth: Growth,
    work: _Work,
    node: Node,
    bounds: tuple[float, float],
    best: _Best,
    start: int,
    n_drawn: int,
) -> tuple[_Best, bool, int]:
    """Bin and score a batch of features, from position `start` of the node's random order of
    features. Return the best split so far, whether there is any, and the position to go on from.

    `bounds` are the node's lower and upper bound under monotonic constraints. A sparse table gives
    features in no order, so positions are compared: the lowest wins a tie. Past the first
    `n_drawn`, the lowest that can split wins, whatever its gain.
    """
    (bin_search, encoder), is_drawn = work.splitter, start < n_drawn
    batch = _open_batch(encoder)(growth, work, node, start, n_drawn)
    stop = batch.stop  # No position from here on can win.
    for k in range(batch.n):
        feature, position, slot, has_all_rows = _encode(encoder)(growth, work, node, batch, k, stop)
        if slot == NOT_SCORED:
            continue
        request = FeatureRequest(slot, as_int(bin_search.signs[feature]), bounds[0], bounds[1])
        split = _best_split(bin_search.scorer)(bin_search, growth.scorer, node.rows, request)
        wins_tie = split.gain == best.split.gain and position < best.position
        if split.gain > -np.inf and (split.gain > best.split.gain or wins_tie or not is_drawn):
            best, stop = _Best(split, feature, position), stop if is_drawn else position
            if has_all_rows:
                _save_best_bins(bin_search, slot, node.rows.n)
        elif split.is_constant and not bin_search.is_random:
            _note_constant(encoder)(encoder, node, feature)
    return best, best.split.gain > -np.inf, batch.stop


@inlined
def _route_for(best: _Best, located: Located, bins: Pointer[int], n_rows: int) -> Route:
    """Return the `Route` that sends rows to their sides of the best split, given the bin that each
    of the node's rows had in the search.

    This counts the rows that go left, and settles the side of missing values.
    """
    route, n_left = (
        Route(best.feature, best.split.last_left_bin, best.split.missing_left, False, 0),
        0,
    )
    for i in range(n_rows):
        n_left = np.uint32(n_left + goes_left(route, as_int(bins[i])))  # type: ignore[assignment]
    # Under a random split, missing values share the local bin of a side.
    missing_left = located.missing_bin != NONE_MISSING and goes_left(route, located.missing_bin)
    return Route(route.feature, route.bin, as_int(missing_left), False, n_left)


@inlined
def open_tree(growth: Growth, work: _Work, entries: Pointer[Entry], root: Pending) -> None:
    """Prepare the encoder, the part that bins a node's rows, for a new tree. The root's rows lie in
    the buffer `entries`."""
    _open_tree(work.splitter.encoder)(growth, work, entries, root)


@inlined
def split_node(
    growth: Growth,
    work: _Work,
    node: Node,
    to: Pointer[Entry],
    internal_node: InternalNode,
    stack: Pointer[Pending],
) -> int:
    """Find a node's best split, copy its rows to their sides in `to`, and fill in `internal_node`.

    The children's bounds on leaf values, for monotonic constraints, are set on `stack`. Return the
    number of rows that go left, or 0 if there is no split.
    """
    (bin_search, encoder), rows = work.splitter, node.rows
    if not _open_scorer(bin_search.scorer)(bin_search, rows, growth.is_centred):
        return 0
    _open_node(encoder)(growth, work, node)
    bounds = stack[node.stack_index].lower, stack[node.stack_index].upper
    best = search_features(_search_batch, growth, work, node, bounds, _NO_BEST)
    if best.split.gain == -np.inf:
        return 0
    located = _locate(encoder)(growth, work, node, best.feature, best.split.last_left_bin)
    route = _route_for(best, located, bin_search.best_bins, rows.n)
    _move_node(encoder)(work, node, route, to)
    boundary = Boundary(located.threshold, located.missing_bin != NONE_MISSING)
    write_internal_node(internal_node, route, boundary, rows.n)
    if bin_search.is_categorical[best.feature]:
        width = as_int(bin_search.widths[best.feature])
        make_categorical(internal_node, node.key, width, node.category_words)
    sign = sign_of_internal_node(bin_search.signs, best.feature, internal_node)
    bound_children(stack, node.stack_index, sign, best.split.middle)
    return route.n_left


@inlined
def arrange_leaf(
    growth: Growth, work: _Work, rows: RowSet, home: Pointer[Entry], depth: int
) -> None:
    """Copy a leaf's rows to `home`, their range in the buffer that even depths use, unless they are
    there already. That buffer thus ends up with all rows, leaf by leaf, and the leaves' values are
    computed from it."""
    if depth & 1:
        for i in range(rows.n):
            home[i] = rows.entries[i]
