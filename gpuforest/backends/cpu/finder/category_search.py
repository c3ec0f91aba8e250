"""The split finder's categorical splits. CUDA twin: kernels/finder/categories.cu.

A feature's histogram is put in the order of its categories' means, and then scanned as any other:
see cpu/split/categories.py. Whatever the table, such a feature has at most 255 bins.

Under Poisson deviance that is not enough, since no side may be all zeros. The categories whose
targets are all zero then need one companion, and the best may be a light one from far up the order:

    category   a      b       c      d        The order has {a} | {b, c, d}, which is not allowed,
    rows       500    500     1      5        and then {a, b} | {c, d}.
    sum        0      5       1      5        But {a, c} | {b, d} may gain more than that.

Any better split than those in the order has this form, so each category is tried as the companion.

Each function here takes the search's `rules` first, and is compiled to nothing if they are None.
"""

from gpuforest.backends.cpu.finder.scored_splits import Search, keep_splits, total_of_node
from gpuforest.backends.cpu.finder.split_rules import CategoryScratch, SplitRules
from gpuforest.backends.cpu.finder.view import PartitionView, rows_by_number, rows_of
from gpuforest.backends.cpu.simd import add_to, load, minus, plus, store
from gpuforest.backends.cpu.split.candidates import TAG_BIN, TAG_MISSING_LEFT, Candidates, list_bins
from gpuforest.backends.cpu.split.categories import (
    EXACT_ORDER,
    side_of_missing,
    sort_histogram,
    write_category_mask,
)
from gpuforest.backends.cpu.split.histogram import clear
from gpuforest.backends.cpu.split.statistics import WIDE, entry_at, stat_of, unpacked
from gpuforest.backends.cpu.split.sweep import SortedRows, bin_in
from gpuforest.core.constants import MISSING_BIN, N_BINS
from gpuforest.core.criteria import Statistic, by_statistic
from gpuforest.core.intrinsics import Pointer, as_int, at, pointers
from gpuforest.core.jit import inlined, inner
from gpuforest.core.records import PartitionNode


@inlined
def is_categorical(rules: SplitRules | None, feature: int) -> bool:
    """Return whether a feature gets categorical splits."""
    if rules is None:
        return False
    return rules.is_categorical[feature] != 0


@inlined
def _write_mask(
    scratch: CategoryScratch, node: PartitionNode, n_ranks: int, last_left: int
) -> None:
    """Make the node's split the categorical one that sends left the ranks up to `last_left`."""
    split, has_missing = node.split, load(WIDE, scratch.by_rank, MISSING_BIN).n_rows > 0
    side = side_of_missing(
        has_missing, as_int(split.missing_left == 1), split.count, node.total.count
    )
    split.missing_left = side
    write_category_mask(scratch.order.bins, n_ranks, last_left, side, pointers(node.categories))


@inlined
def _try_companions(
    scratch: CategoryScratch,
    search: Search,
    node: PartitionNode,
    n_ranks: int,
    out: Candidates,
    position: int,
) -> None:
    """Score each split that has on its left the categories whose targets are all zero, and one
    other. Keep the best if it gains more than the node's split. Missing values count as a category.
    """
    zeros, n_zeros, tag = load(WIDE, scratch.by_rank, MISSING_BIN), 0, TAG_MISSING_LEFT
    if zeros.sum:
        zeros, tag = WIDE, 0
    while n_zeros < n_ranks and not load(WIDE, scratch.by_rank, n_zeros).sum:
        zeros, n_zeros = plus(zeros, load(WIDE, scratch.by_rank, n_zeros)), n_zeros + 1
    n = n_ranks - n_zeros if zeros.n_rows else 0
    for i in range(n):
        store(out.stats, i, plus(zeros, load(WIDE, scratch.by_rank, n_zeros + i)))
        out.tags[i] = tag + (n_zeros + i) * TAG_BIN
    if keep_splits(search, node, total_of_node(WIDE, node), out, n, position):
        scratch.order.bins[n_zeros], scratch.order.bins[node.split.bin] = (
            scratch.order.bins[node.split.bin],
            scratch.order.bins[n_zeros],
        )
        _write_mask(scratch, node, n_ranks, n_zeros)


_try_others = by_statistic(
    dict.fromkeys(Statistic, inlined(lambda scratch, search, node, n_ranks, out, position: None))
    | {Statistic.DEVIANCE: _try_companions}
)


@inner
def search_categories(
    rules: SplitRules | None,
    search: Search,
    node: PartitionNode,
    hist: Pointer[int],
    width: int,
    out: Candidates,
    position: int,
) -> None:
    """Find the best categorical split of search.features[position], from the node's histogram of
    `width` bins. It replaces the node's split if it gains more. `out` is scratch."""
    if rules is None:
        return
    scratch = rules.scratch
    n_ranks = sort_histogram(
        unpacked, WIDE, hist, width, EXACT_ORDER, scratch.order, scratch.by_rank
    )
    n = list_bins(WIDE, scratch.by_rank, n_ranks, 0, out, 0)
    if keep_splits(search, node, total_of_node(WIDE, node), out, n, position):
        _write_mask(scratch, node, n_ranks, as_int(node.split.bin))
    _try_others(search.scorer.criterion)(scratch, search, node, n_ranks, out, position)


@inner
def search_wide_categories(
    rules: SplitRules | None,
    view: PartitionView,
    search: Search,
    node: PartitionNode,
    out: Candidates,
    position: int,
) -> None:
    """Sum a node's rows by their four-byte bins of search.features[position], and keep the best
    categorical split of that histogram if it gains more than the node's split."""
    if rules is None:
        return
    rows, hist = (
        rows_of(search.scorer.criterion, view, node, node.start, node.stop),
        rules.scratch.by_bin,
    )
    column = at(view.bins, search.features[position] * view.feature_stride)
    clear(hist, N_BINS * len(WIDE))
    for i in range(rows.n):
        add_to(hist, as_int(column[entry_at(rows, i).row]) & MISSING_BIN, stat_of(WIDE, rows, i))
    search_categories(rules, search, node, hist, MISSING_BIN, out, position)


@inner
def search_sparse_categories(
    rules: SplitRules | None,
    view: PartitionView,
    search: Search,
    node: PartitionNode,
    stored: SortedRows,
    zero_bin: int,
    out: Candidates,
    position: int,
) -> None:
    """Sum a node's `stored` entries of search.features[position] by bin, and keep the best
    categorical split of that histogram if it gains more than the node's split.

    The node's other rows hold zero, so what remains of its totals belongs to `zero_bin`.
    """
    if rules is None:
        return
    rows, hist = rows_by_number(search.scorer.criterion, view, node), rules.scratch.by_bin
    rest = total_of_node(WIDE, node)
    clear(hist, N_BINS * len(WIDE))
    for i in range(stored.n):
        own = stat_of(WIDE, rows, stored.keys[i] & 2**32 - 1)  # The key's low half is the row.
        add_to(hist, bin_in(stored.keys[i]) & MISSING_BIN, own)
        rest = minus(rest, own)
    add_to(hist, zero_bin, rest)
    search_categories(rules, search, node, hist, MISSING_BIN, out, position)
