"""Trees and their kept targets as packed arrays. docs/saving.md lists the arrays.

Each `pack` function has a `take` function that reads its arrays back. Those check them, since
compiled code that walks a damaged tree would read out of bounds.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.core.arrays import Floats, Integers, Records
from gpuforest.core.constants import IS_CATEGORICAL, MAX_MAGNITUDE, MAX_ROWS, MISSING_BIN
from gpuforest.core.jit import allocating, compiled
from gpuforest.core.records import INTERNAL_NODE
from gpuforest.io.packing import Reader, pack, require
from gpuforest.model.explain.kept_targets import KeptTargets, TreeTargets
from gpuforest.model.leaves.means import Means
from gpuforest.model.leaves.medians import Medians
from gpuforest.model.leaves.probabilities import Probabilities
from gpuforest.model.pools import NO_POOLS, Pools, pools_of
from gpuforest.model.thresholds import survive_float32, widened
from gpuforest.model.tree import Clipping, Forest, Leaves, Tree

_ByTree = list[np.ndarray]  # One for each tree.

_GROUP_LEAVES = 2**16  # Small trees are packed together, so that each costs little time or space.
# The largest float64 that float32 rounds to zero. It is stored as a categorical split's threshold.
_SHORT_ZERO = 2.0**-150
# The valid range of each array of floats, by its name in docs/saving.md.
_RANGES = {
    "thresholds": (-np.inf, np.inf),
    "weights": (0, 2 * MAX_ROWS * MAX_MAGNITUDE),
    "class shares": (0, 1),
    "variances": (-((2 * MAX_MAGNITUDE) ** 2), (2 * MAX_MAGNITUDE) ** 2),
    "means": (-np.finfo(np.float64).max, np.finfo(np.float64).max),  # Newton steps have no bound.
    "levels": (-np.finfo(np.float64).max, np.finfo(np.float64).max),
    "targets": (-MAX_MAGNITUDE, MAX_MAGNITUDE),
}


class Layout(NamedTuple):
    """What the header says of the trees, which is needed to read their arrays."""

    n_features: int
    n_classes: int  # Of all outputs together, or 0 for regression.
    sizes: tuple[int, ...]  # The values that each output predicts: its classes, or 1.
    has_medians: bool = False
    is_monotonic: bool = False
    has_pools: bool = False
    n_scores: int = 0  # The raw scores of a booster, whose leaves hold one number and no variance.


def pack_forest(forest: Forest) -> Iterator[bytes]:
    """Yield a forest's packed arrays, in the order in which `take_forest` reads them."""
    if forest.base is not None:
        yield _pack_floats([forest.base], "means")
    if not forest.trees:
        yield from [pack([])] * 3  # The next three arrays, and then there is no group.
        return
    internal_nodes, leaves, has_midpoints, members, *_ = zip(*forest.trees, strict=True)
    yield pack(n_leaves := forest.addresses["n_leaves"])
    yield pack(np.flatnonzero(has_midpoints))
    yield pack(n_members := np.array([*map(len, members)]))
    if forest.pools:
        yield from _pack_pools(forest)
    for group in _groups(n_leaves):
        yield from _pack_internal_nodes(internal_nodes[group])
        if n_members[group].any():
            yield from _pack_categories(forest.trees[group])
        yield from _pack_leaves(leaves[group], has_variances=forest.base is None)
    if forest.signs is not None:
        yield pack((forest.signs + 1).astype(np.uint8))
        for group in _groups(n_leaves):
            yield from _pack_leaves([tree.observed for tree in forest.trees[group]])


def take_forest(reader: Reader, layout: Layout) -> Forest:
    """Read and check the arrays that `pack_forest` wrote, and return the forest.

    `layout` is what the header says of the trees, such as their numbers of features and classes.
    Raises DamagedError if the arrays are invalid.
    """
    base = _take_floats(reader, "means", layout.n_scores) if layout.n_scores else None
    n_leaves = reader.take(np.int32, "tree sizes").astype(np.int64)
    has_trees = len(n_leaves) or layout.n_scores  # A booster may have kept no round.
    require(has_trees and n_leaves.all(), "there is no tree, or one has no leaf")
    require(len(n_leaves) % max(1, layout.n_scores) == 0, "a round lacks some of its trees")
    has_midpoints, n_members = np.full(len(n_leaves), reader.version == 1), 0 * n_leaves
    if reader.version > 1:
        positions = reader.take(np.int64, "midpoint trees")
        require((positions < len(n_leaves)).all(), "a midpoint tree is unknown")
        has_midpoints[positions] = True
        n_members = reader.take(np.uint32, "member counts", len(n_leaves)).astype(np.int64)
    pools = _take_pools(reader, len(n_leaves), layout.n_features) if layout.has_pools else []
    trees: list[Tree] = []
    for group in _groups(n_leaves):
        internal_nodes = _take_internal_nodes(reader, n_leaves[group], layout.n_features)
        categories = (
            _take_categories(reader, internal_nodes, n_members[group])
            if n_members[group].any()
            else []
        )
        leaves = _take_leaves(reader, n_leaves[group], layout)
        own = list(map(Tree, internal_nodes, leaves, has_midpoints[group].tolist()))
        if pools:
            own = [tree._replace(pools=its) for tree, its in zip(own, pools[group], strict=True)]
        trees += map(Tree.with_categories, own, *categories) if categories else own
    if layout.is_monotonic:  # The leaves are clipped already, and this is the record of that.
        clippings = _take_clippings(reader, n_leaves, layout)
        trees = [tree._replace(clipping=own) for tree, own in zip(trees, clippings, strict=True)]
    return Forest(trees, layout.n_features, layout.n_classes, layout.sizes, base)


def _pack_pools(forest: Forest) -> Iterator[bytes]:
    """Yield the number of each tree's pools, from 1 or 0 for none, and then each of the distinct
    pools as three arrays: their features, the count of each one's categories, and those."""
    number_of = {pools: number for number, pools in enumerate((NO_POOLS, *forest.pools))}
    yield pack([number_of[tree.pools] for tree in forest.trees])
    for pools in forest.pools:
        yield from (pack(list(pools)), pack([len(pool) for pool in pools.values()]))
        yield _pack_floats(list(pools.values()), "levels")


def _take_pools(reader: Reader, n_trees: int, n_features: int) -> list[Pools]:
    """Read and check the arrays that `_pack_pools` wrote, and return each tree's pools."""
    numbers, distinct = reader.take(np.uint32, "pool numbers", n_trees).tolist(), [NO_POOLS]
    for _ in range(max(numbers, default=0)):
        features = reader.take(np.int64, "pooled features")
        are_valid = len(features) and (np.diff(features, append=n_features) > 0).all()
        require(are_valid, "the pooled features are unknown or out of order")
        sizes = reader.take(np.uint32, "pool sizes", len(features)).astype(np.int64)
        require(sizes.all(), "a pool is empty")
        categories = _take_floats(reader, "levels", int(sizes.sum()))
        are_valid = _runs_ascend(categories, sizes) and (categories == np.floor(categories)).all()
        require(are_valid, "a pool's categories are not whole, or out of order")
        distinct.append(pools_of(dict(zip(features, *_split(sizes, categories), strict=True))))
    return [distinct[number] for number in numbers]


def _take_clippings(reader: Reader, n_leaves: Integers, layout: Layout) -> list[Clipping]:
    """Read and return each tree's record of monotonic constraints.

    It holds each feature's direction (-1, 0 or 1), and the tree's leaves as they were before their
    values were clipped to obey those.
    """
    is_plain = len(layout.sizes) == 1 and layout.n_classes in (0, 2)
    require(is_plain, "only one number or two classes can be monotonic")
    codes = reader.take(np.uint8, "monotonic signs", layout.n_features)
    require(codes.max() <= 2, "a monotonic sign is unknown")
    signs = codes.astype(np.int8) - np.int8(1)
    observed = (_take_leaves(reader, n_leaves[group], layout) for group in _groups(n_leaves))
    return [Clipping(signs, leaves) for leaves in itertools.chain.from_iterable(observed)]


def _pack_internal_nodes(internal_nodes: Sequence[Records]) -> Iterator[bytes]:
    """Yield the packed arrays of several trees' internal nodes.

    Those are each node's `test` (its feature and the side of missing values), its threshold, and
    the number of leaves on its left. Most thresholds are *short*: the largest float64 that rounds
    to some float32. They are stored apart as that float32, whose zero low bits take no space, and
    the lowest bit beside each test says which kind it has.
    """
    fields = "threshold", "test", "left_leaves"
    threshold, test, left_leaves = (
        np.concatenate([own[f] for own in internal_nodes]) for f in fields
    )
    threshold[test >= IS_CATEGORICAL] = _SHORT_ZERO
    is_short = survive_float32(threshold)
    yield pack(2 * (test % IS_CATEGORICAL) + is_short)
    with np.errstate(over="ignore", under="ignore"):
        short = threshold[is_short].astype(np.float32).astype(np.float64)
    yield from (pack(short), _pack_floats([threshold[~is_short]], "thresholds"), pack(left_leaves))


def _pack_categories(trees: Sequence[Tree]) -> Iterator[bytes]:
    """Yield two packed arrays: each internal node's count of categories, and the categories."""
    counts = [np.zeros(len(tree.internal_nodes), np.int64) for tree in trees]
    for tree, own in zip(trees, counts, strict=True):
        own[tree.is_categorical] = tree.category_runs[1]
    yield from (pack(_joined(counts)), _pack_floats([tree.members for tree in trees], "levels"))


def _take_categories(
    reader: Reader, internal_nodes: list[Records], n_members: Integers
) -> list[_ByTree]:
    """Read the categorical splits of a group of trees, and flag them in `internal_nodes`.

    `n_members` is each tree's total of listed categories. Returns two lists with an array for each
    tree: the count of categories of each of its categorical splits, and those categories.
    """
    sizes = np.array([len(own) for own in internal_nodes])
    counts = reader.take(np.uint32, "set sizes", int(sizes.sum())).astype(np.int64)
    members, (by_tree,) = (
        _take_floats(reader, "levels", int(n_members.sum())),
        _split(sizes, counts),
    )
    are_whole = [own.sum() for own in by_tree] == n_members.tolist()
    require(are_whole and counts.max() <= MISSING_BIN, "the sets do not hold their members")
    require(_runs_ascend(members, counts[counts > 0]), "a set's members are out of order")
    for own, own_counts in zip(internal_nodes, by_tree, strict=True):
        own["test"][own_counts > 0] |= IS_CATEGORICAL
    return [[own[own > 0] for own in by_tree], *_split(n_members, members)]


def _take_internal_nodes(reader: Reader, n_leaves: Integers, n_features: int) -> list[Records]:
    """Read and check the internal nodes of a group of trees. Return an array for each tree."""
    n = int(n_leaves.sum()) - len(n_leaves)
    if reader.version == 1:
        threshold, test = _take_floats(reader, "thresholds", n), reader.take(np.uint32, "tests", n)
    else:
        marked = reader.take(np.uint32, "tests", n)
        test, is_short, threshold = marked >> 1, (marked & 1).astype(bool), np.empty(n)
        n_short = int(np.count_nonzero(is_short))
        threshold[is_short] = widened(_take_floats(reader, "thresholds", n_short))
        threshold[~is_short] = _take_floats(reader, "thresholds", n - n_short)
    require(test.max(initial=0) < 2 * n_features, "a node tests an unknown feature")
    left_leaves = reader.take(np.uint32, "left sizes", n)
    require(_are_trees(left_leaves, n_leaves), "the nodes do not form a tree")
    internal_nodes = np.empty(n, INTERNAL_NODE)
    internal_nodes["threshold"], internal_nodes["test"], internal_nodes["left_leaves"] = (
        threshold,
        test,
        left_leaves,
    )
    return _split(n_leaves - 1, internal_nodes)[0]


def _pack_leaves(leaves: Sequence[Leaves], has_variances: bool = True) -> Iterator[bytes]:
    """Yield the packed leaves of a group of trees: row counts, weights, and then their values."""
    parts = dict(zip(leaves[0]._fields, zip(*leaves, strict=True), strict=True))
    yield from (pack(_joined(parts["n_rows"])), _pack_floats(parts["weight"], "weights"))
    if isinstance(leaves[0], Probabilities):
        yield from (_pack_steps(parts["first"]), pack(_joined(parts["label"])))
        yield _pack_floats(parts["share"], "class shares")
    elif isinstance(leaves[0], Means):
        if has_variances:
            yield _pack_floats(parts["variance"], "variances")
        yield _pack_floats(parts["mean"], "means")
    else:
        for prefix in "", "branch_":
            yield _pack_floats(parts[f"{prefix}spread"], "variances")
            yield _pack_floats(parts[f"{prefix}median"], "means")


def _take_leaves(reader: Reader, n_leaves: Integers, layout: Layout) -> Iterator[Leaves]:
    """Read and check the leaves of a group of trees, and return them tree by tree."""
    n_rows = reader.take(np.uint32, "row counts", total := int(n_leaves.sum()))
    require(n_rows.all() or layout.n_scores, "a leaf has no rows")  # A round may see none.
    common = _split(n_leaves, n_rows, _take_floats(reader, "weights", total))
    if layout.n_scores:
        values = _split(n_leaves, _take_floats(reader, "means", total), np.zeros(total))
        return map(Means, *common, *values)
    if layout.n_classes:
        first, label, sizes = _take_lists(reader, "classes", n_leaves, layout.n_classes, np.uint16)
        probability = _take_floats(reader, "class shares", len(label))
        return map(Probabilities, *common, first, *_split(sizes, label, probability))

    def take_pair(sizes: Integers) -> list[_ByTree]:
        """Read the spreads, and then the means or medians, of trees with `sizes` values each.

        Returns the means or medians first and the spreads second, each as a list by tree.
        """
        spread = _take_floats(reader, "variances", n := int(sizes.sum()))
        return _split(sizes, _take_floats(reader, "means", n), spread)

    if layout.has_medians:
        return map(Medians, *common, *take_pair(n_leaves), *take_pair(n_leaves - 1))
    return map(Means, *common, *take_pair(n_leaves * len(layout.sizes)))


def pack_targets(targets: KeptTargets) -> Iterator[bytes]:
    """Yield the packed arrays of the training targets that `keep_targets` keeps in the leaves."""
    yield _pack_floats([targets.values], "targets")
    for group in _groups(np.array(targets.n_leaves)):
        first, rank, running = zip(*targets.trees[group], strict=True)
        yield from (_pack_steps(first), pack(_joined(rank)), _pack_steps(running))


def take_targets(reader: Reader, n_leaves: Integers) -> KeptTargets:
    """Read, check and return the training targets that `keep_targets` keeps in the leaves.

    `n_leaves` has each tree's number of leaves. The arrays are those that `pack_targets` wrote.
    """
    values = _take_floats(reader, "targets", None)
    require((values[1:] > values[:-1]).all(), "the targets are out of order")
    trees: list[TreeTargets] = []
    for group in _groups(n_leaves):
        first, rank, sizes = _take_lists(reader, "ranks", n_leaves[group], len(values), np.uint32)
        steps = reader.take(np.uint32, "target weights", len(rank))
        require(steps.all(), "a target has no weight")
        for offsets, part in zip(first, *_split(sizes, steps), strict=True):
            fits = part.sum() < 2**32 or np.add.reduceat(part, offsets[:-1]).max() < 2**32
            require(fits, "a leaf's targets weigh too much")
        trees += map(TreeTargets, first, *_split(sizes, rank), _running_sums(steps, sizes))
    return KeptTargets(values, trees)


def _groups(n_leaves: Integers) -> Iterator[slice]:
    """Return the ranges of trees that are packed together, of about _GROUP_LEAVES leaves each."""
    group = (np.cumsum(n_leaves) - n_leaves) // _GROUP_LEAVES
    starts = np.flatnonzero(np.diff(group, prepend=-1)).tolist()
    return itertools.starmap(slice, itertools.pairwise([*starts, len(n_leaves)]))


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _split(sizes: Integers, *arrays: np.ndarray) -> list[_ByTree]:
    """Return each array as a list of views of its consecutive chunks of these `sizes`."""
    parts = list(itertools.starmap(slice, itertools.pairwise([0, *np.cumsum(sizes).tolist()])))
    return [[array[part] for part in parts] for array in arrays]


def _pack_steps(sums: Sequence[NDArray[np.uint32]]) -> bytes:
    """Return arrays of running sums from zero, packed as the differences between neighbours."""
    return pack(_joined([part[1:] - part[:-1] for part in sums]))


def _running_sums(steps: NDArray[np.uint32], sizes: Integers) -> list[NDArray[np.uint32]]:
    """Return the running sums, from zero, of each chunk of `steps`, given the chunks' `sizes`.

    This undoes `_pack_steps`. The sums wrap around at 2**32.
    """
    sums = np.empty(len(steps) + len(sizes), np.uint32)
    _add_steps(steps, sizes, sums)
    return _split(sizes + 1, sums)[0]


def _take_lists(
    reader: Reader, what: str, n_leaves: Integers, limit: int, dtype: type
) -> tuple[list[NDArray[np.uint32]], np.ndarray, Integers]:
    """Read and check each leaf's ascending list of numbers under `limit`, such as its classes.

    Returns each tree's offsets of its leaves' lists, all the lists in one array, and each tree's
    count of entries.
    """
    counts = reader.take(np.uint32, f"counts of {what}", int(n_leaves.sum()))
    sizes = np.add.reduceat(counts, np.cumsum(n_leaves) - n_leaves, dtype=np.int64)
    require(counts.all() and sizes.max() <= MAX_ROWS, f"a leaf has no {what}, or too many")
    items = reader.take(dtype, what, int(sizes.sum()))
    require(int(items.max()) < limit, f"a leaf has unknown {what}")
    if len(items) > len(counts):
        require(_runs_ascend(items, counts), f"a leaf's {what} are out of order")
    return _running_sums(counts, n_leaves), items, sizes


def _runs_ascend(items: np.ndarray, counts: np.ndarray) -> np.bool_:
    """Return whether `items` strictly ascend within each consecutive chunk, of sizes `counts`."""
    ascends = items[1:] > items[:-1]
    ascends[np.cumsum(counts[:-1], dtype=np.int64) - 1] = True
    return ascends.all()


def _require_range(array: Floats, what: str) -> Floats:
    """Return the array, or raise DamagedError if a value is outside `_RANGES[what]`."""
    low, high = _RANGES[what]
    in_range = not len(array) or low <= array.min() <= array.max() <= high
    require(in_range, f"the {what} are out of range")
    return array


def _pack_floats(parts: Sequence[Floats], what: str) -> bytes:
    """Return the arrays joined and packed, or raise DamagedError if they would not load.

    A fit can leave values out of range if its input was changed while it ran. `what` names them, in
    errors and in the table of valid ranges.
    """
    return pack(_require_range(_joined(parts), what))


def _take_floats(reader: Reader, what: str, length: int | None) -> Floats:
    """Read the next array as float64, or raise DamagedError for a wrong length or range.

    `what` names the array, in errors and in `_RANGES`. A `length` of None allows any.
    """
    return _require_range(reader.take(np.float64, what, length), what)


@compiled
def _add_steps(steps: NDArray[np.uint32], sizes: Integers, sums: NDArray[np.uint32]) -> None:
    """Write to `sums`, for each chunk of `steps` in turn, a zero and then its running sums."""
    start = 0
    for chunk in range(len(sizes)):
        total = sums[start + chunk] = 0
        for i in range(start, start + sizes[chunk]):
            total += steps[np.uint64(i)]
            sums[np.uint64(i + chunk + 1)] = total
        start += sizes[chunk]


@allocating
def _are_trees(left_leaves: NDArray[np.uint32], n_leaves: Integers) -> bool:
    """Return whether `left_leaves` describes valid trees with `n_leaves` leaves each.

    It holds, tree after tree, the number of leaves on the left of each internal node. Every such
    node must have at least one of the leaves under it on each side. Nodes are in preorder, so each
    one's count of leaves is known from its parent before it is visited.
    """
    n_under = np.empty(n_leaves.max(), np.uint32)
    start = 0
    for size in n_leaves:
        n_under[0] = size
        for internal_node in range(size - 1):
            n, on_left = (
                np.int64(n_under[internal_node]),
                np.int64(left_leaves[np.uint64(start + internal_node)]),
            )
            if not 0 < on_left < n:
                return False
            # A child that is a leaf has no index. The mask sends its count to index 0, now unused.
            n_under[np.uint64((internal_node + 1) & (1 - on_left) >> 63)] = on_left
            n_under[np.uint64((internal_node + on_left) & (1 - n + on_left) >> 63)] = n - on_left
        start += size - 1
    return True
