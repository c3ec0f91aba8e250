"""The split finder's search under a class criterion, which uses the same stages as a forest.

CUDA twin: kernels/splitters/histogram/classes.cuh.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.finder.moves import goes_left, route_of
from gpuforest.backends.cpu.finder.scored_splits import Search, keep_splits, total_of_node
from gpuforest.backends.cpu.finder.scratch import FinderScratch, choose_features
from gpuforest.backends.cpu.finder.view import PartitionView, rows_by_number, rows_of
from gpuforest.backends.cpu.split.class_counts import open_classes
from gpuforest.backends.cpu.split.class_histograms import (
    BinnedFeatures,
    count_classes,
    list_classes,
    width_of,
)
from gpuforest.backends.cpu.split.classes import Classes, ClassTotals, Run, summarize_classes
from gpuforest.backends.cpu.split.criteria import by_target
from gpuforest.backends.cpu.split.histogram import FEATURES_AT_ONCE, ONE_CLASS, STRIDE, clear
from gpuforest.backends.cpu.split.statistics import WIDE, Moments, Stat, entry_at
from gpuforest.backends.cpu.split.sweep import SweptClasses, SweptNode, read_class
from gpuforest.core.arrays import Integers, Records
from gpuforest.core.criteria import Criterion, Token
from gpuforest.core.intrinsics import Pointer, as_int, at, pointers
from gpuforest.core.jit import compiled, inlined
from gpuforest.core.records import PartitionNode, dtype_of

_RUN, _TOTALS = dtype_of(Run), dtype_of(ClassTotals)


class NodeClasses(NamedTuple):
    """The classes of each node of a batch, as sweeps need them. All threads share these."""

    totals: Pointer[ClassTotals]  # By node.
    runs: Pointer[Run]  # By node and class. Only their weights are filled in.
    n_classes: int


_NO_CLASSES = NodeClasses(np.zeros(0, _TOTALS), np.zeros(0, _RUN), 0)


@compiled
def search_by_counting(
    view: PartitionView,
    widths: Integers,
    has_missing: np.ndarray,
    search: Search,
    nodes: Records,
    positions: tuple[int, int],
    classes: Classes,
    scratch: FinderScratch,
) -> None:
    """Search each node for splits under a class criterion, in a table of one-byte bins.

    `positions` is the range of `search.features` to try. `widths` has each feature's number of
    bins, and classes are counted in histograms over those. A node's best split goes to its record,
    or all splits to `search.every` if `search.keeps_all` is set.
    """
    view, search, criterion = pointers(view), pointers(search), search.scorer.criterion
    classes, scratch = pointers(classes), pointers(scratch)
    out, hists = scratch.candidates, scratch.hists
    clear(hists, FEATURES_AT_ONCE * STRIDE * len(ONE_CLASS))
    for index in range(len(nodes)):
        node, (first, stop) = nodes[index], positions
        rows = rows_of(criterion, view, node, node.start, node.stop)
        total = open_classes(criterion, classes, rows)
        chosen, first = choose_features(
            view, search, index, (first, stop), FEATURES_AT_ONCE, False, scratch
        )
        while chosen.n:
            features = BinnedFeatures(chosen, pointers(widths), pointers(has_missing), False)
            is_swept = count_classes(criterion, classes, rows, features, scratch.block, hists)
            for k in range(chosen.n):
                width = width_of(features, k)
                n = list_classes(criterion, classes, rows.n, k, width, 0, is_swept, out)
                keep_splits(search, node, total, out, n, scratch.positions[k])
            rest = first, stop
            chosen, first = choose_features(
                view, search, index, rest, FEATURES_AT_ONCE, False, scratch
            )


def classes_of_nodes(
    criterion: Criterion, view: PartitionView, nodes: Records, n_classes: int
) -> NodeClasses:
    """Return each node's weight of each class. For a regression criterion, that is empty."""
    if not n_classes:
        return _NO_CLASSES
    totals, runs = np.empty(len(nodes), _TOTALS), np.zeros(len(nodes) * n_classes, _RUN)
    _sum_classes(criterion.token, view, nodes, classes := NodeClasses(totals, runs, n_classes))
    return classes


@compiled
def _sum_classes(
    criterion: Token, view: PartitionView, nodes: Records, classes: NodeClasses
) -> None:
    """Fill in `classes` with each node's fixed-point weight of each class.

    Those go to `classes.runs`, by node and class, which must be zero. `classes.totals` gets each
    node's whole weight, and the sum of the criterion's terms over its classes.
    """
    view, classes = pointers(view), pointers(classes)
    for index in range(len(nodes)):
        node, runs, total = nodes[index], at(classes.runs, index * classes.n_classes), 0
        rows = rows_of(criterion, view, node, node.start, node.stop)
        for i in range(rows.n):
            label, weight = read_class(rows, i)
            runs[label].weight += weight
            total += weight
        summarize_classes(criterion, classes.totals[index], runs, classes.n_classes, total)


@inlined
def _sums_to_sweep(
    node: PartitionNode, classes: NodeClasses, index: int, moved: Pointer[int]
) -> tuple[Stat, SweptClasses]:
    """Return a regression node's total statistic, and an empty set of class weights.

    A scan of the node's sorted rows starts from these. The arguments are those of
    `_classes_to_sweep`, which takes this function's place under a class criterion.
    """
    return total_of_node(WIDE, node), SweptClasses(classes.runs, moved, 0, 0, 0)


@inlined
def _classes_to_sweep(
    node: PartitionNode, classes: NodeClasses, index: int, moved: Pointer[int]
) -> tuple[Stat, SweptClasses]:
    """Return a classification node's count of rows and total weight, and its class weights.

    A scan of the node's sorted rows starts from these. `index` is the node's index in `classes`,
    and `moved` is scratch for each class's weight among the rows that the scan has passed.
    """
    totals, runs = classes.totals[index], at(classes.runs, index * classes.n_classes)
    total = Moments(as_int(node.stop - node.start), 0, totals.weight, 0)
    return total, SweptClasses(runs, moved, classes.n_classes, totals.purity, totals.shift)


_to_sweep = by_target(sums=_sums_to_sweep, classes=_classes_to_sweep)


@inlined
def swept_node(
    criterion: Token,
    view: PartitionView,
    node: PartitionNode,
    classes: NodeClasses,
    index: int,
    moved: Pointer[int],
) -> SweptNode:
    """Return what `sweep`, the scan of rows sorted by bin, needs to know of a node.

    That is the criterion, the targets and weights by row number, the node's total statistic, and
    any class weights. `index` is the node's index in `classes`, and `moved` is scratch for each
    class's weight among the rows that the scan has passed.
    """
    total, own = _to_sweep(criterion)(node, classes, index, moved)
    return SweptNode(criterion, rows_by_number(criterion, view, node), total, own)


@compiled
def weigh_classes(criterion: Token, view: PartitionView, nodes: Records, out: Integers) -> None:
    """Add up each node's fixed-point weight of each class, in all its rows and left of its split.

    The first sums are added to `out[node, 0]`, and the second to `out[node, 1]`.
    """
    view = pointers(view)
    for index in range(len(nodes)):
        node = nodes[index]
        rows = rows_of(criterion, view, node, node.start, node.stop)
        column, route = at(view.bins, node.feature * view.feature_stride), route_of(view, node)
        for i in range(rows.n):
            (label, weight), bin = (
                read_class(rows, i),
                column[entry_at(rows, i).row * view.row_stride],
            )
            out[index, 0, label] += weight
            out[index, 1, label] += weight * goes_left(route, bin)
