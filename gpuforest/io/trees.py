"""Trees and their kept targets as packed arrays, checked on the way back so that no walk strays."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from gpuforest.core.arrays import Floats, Integers, Records
from gpuforest.core.constants import BRANCH, MAX_MAGNITUDE, MAX_ROWS
from gpuforest.core.jit import compiled
from gpuforest.io.packing import Reader, pack, require, require_support
from gpuforest.model.kept_targets import KeptTargets, TreeTargets
from gpuforest.model.means import Means
from gpuforest.model.shares import Shares
from gpuforest.model.thresholds import survive_float32, widened
from gpuforest.model.tree import IN_SET, Clipping, Forest, Leaves, Tree

_GROUP_LEAVES = 2**16  # Small trees are packed together, so that each costs little time or room.
_RANGES = {
    "thresholds": (-np.inf, np.inf),
    "weights": (0, 2 * MAX_ROWS * MAX_MAGNITUDE),
    "class shares": (0, 1),
    "variances": (-((2 * MAX_MAGNITUDE) ** 2), (2 * MAX_MAGNITUDE) ** 2),
    "means": (-2 * MAX_MAGNITUDE, 2 * MAX_MAGNITUDE),
    "targets": (-MAX_MAGNITUDE, MAX_MAGNITUDE),
}


def pack_forest(forest: Forest) -> Iterator[bytes]:
    branches, leaves, has_midpoints, sets, _ = zip(*forest.trees, strict=True)
    yield pack(n_leaves := forest.addresses["n_leaves"])
    yield from (pack(np.flatnonzero(has_midpoints)), pack(n_sets := np.array([*map(len, sets)])))
    for group in _groups(n_leaves):
        yield from _pack_branches(branches[group], sets[group] if n_sets[group].any() else ())
        yield from _pack_leaves(leaves[group])


def take_forest(reader: Reader, n_features: int, n_classes: int) -> Forest:
    n_leaves = reader.take(np.int32, "tree sizes").astype(np.int64)
    require(len(n_leaves) and n_leaves.all(), "there is no tree, or one has no leaf")
    has_midpoints = np.full(len(n_leaves), reader.version == 1)
    if reader.version > 1:
        positions = reader.take(np.int64, "midpoint trees")
        require(positions.max(initial=0) < len(n_leaves), "a midpoint tree is unknown")
        has_midpoints[positions] = True
        n_sets = reader.take(np.uint32, "set counts", len(n_leaves))
        require_support(not n_sets.any(), "splits on sets of categories")
    trees: list[Tree] = []
    for group in _groups(n_leaves):
        branches = _take_branches(reader, n_leaves[group], n_features)
        leaves = _take_leaves(reader, n_leaves[group], n_classes)
        trees += map(Tree, branches, leaves, has_midpoints[group].tolist())
    return Forest(trees, n_features, n_classes)


def pack_clipping(forest: Forest) -> Iterator[bytes]:
    assert forest.signs is not None
    yield pack((forest.signs + 1).astype(np.uint8))
    for group in _groups(forest.addresses["n_leaves"]):
        yield from _pack_leaves([tree.observed for tree in forest.trees[group]])


def take_clipping(reader: Reader, forest: Forest) -> Forest:
    """The forest, whose leaves are clipped already, with the record of that."""
    require(forest.n_classes in (0, 2), "only numbers and two classes can be monotonic")
    codes = reader.take(np.uint8, "monotonic signs", forest.n_features)
    require(codes.max() <= 2, "a monotonic sign is unknown")
    signs, n_leaves, trees = codes.astype(np.int8) - np.int8(1), np.array(forest.n_leaves), []
    for group in _groups(n_leaves):
        observed = _take_leaves(reader, n_leaves[group], forest.n_classes)
        for tree, leaves in zip(forest.trees[group], observed, strict=True):
            trees.append(tree._replace(clipping=Clipping(signs, leaves)))
    return Forest(trees, forest.n_features, forest.n_classes)


def _pack_branches(branches: Sequence[Records], sets: Sequence[np.ndarray]) -> Iterator[bytes]:
    """Most thresholds follow from a float32, whose low bits are zero and so take no room."""
    fields = "threshold", "test", "left_leaves"
    threshold, test, left_leaves = (np.concatenate([own[f] for own in branches]) for f in fields)
    is_short = survive_float32(threshold)
    yield pack(2 * (test & ~IN_SET) + is_short)
    with np.errstate(over="ignore", under="ignore"):
        short = threshold[is_short].astype(np.float32).astype(np.float64)
    yield from (pack(short), _pack_floats([threshold[~is_short]], "thresholds"), pack(left_leaves))
    if sets:
        yield from (pack(np.flatnonzero(test & IN_SET)), pack(_joined(sets)))


def _take_branches(reader: Reader, n_leaves: Integers, n_features: int) -> list[Records]:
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
    branches = np.empty(n, BRANCH)
    branches["threshold"], branches["test"], branches["left_leaves"] = threshold, test, left_leaves
    return _cut(n_leaves - 1, branches)[0]


def _pack_leaves(leaves: Sequence[Leaves]) -> Iterator[bytes]:
    parts = dict(zip(leaves[0]._fields, zip(*leaves, strict=True), strict=True))
    yield from (pack(_joined(parts["n_rows"])), _pack_floats(parts["weight"], "weights"))
    if isinstance(leaves[0], Shares):
        yield from (_pack_steps(parts["first"]), pack(_joined(parts["label"])))
        yield _pack_floats(parts["share"], "class shares")
    else:
        yield _pack_floats(parts["variance"], "variances")
        yield _pack_floats(parts["mean"], "means")


def _take_leaves(reader: Reader, n_leaves: Integers, n_classes: int) -> Iterator[Leaves]:
    n_rows = reader.take(np.uint32, "row counts", total := int(n_leaves.sum()))
    require(n_rows.all(), "a leaf has no rows")
    weight = _take_floats(reader, "weights", total)
    if n_classes:
        first, label, sizes = _take_lists(reader, "classes", n_leaves, n_classes, np.uint16)
        share = _take_floats(reader, "class shares", len(label))
        return map(Shares, *_cut(n_leaves, n_rows, weight), first, *_cut(sizes, label, share))
    variance, mean = _take_floats(reader, "variances", total), _take_floats(reader, "means", total)
    return map(Means, *_cut(n_leaves, n_rows, weight, mean, variance))


def pack_targets(targets: KeptTargets) -> Iterator[bytes]:
    yield _pack_floats([targets.values], "targets")
    for group in _groups(np.array(targets.n_leaves)):
        first, rank, running = zip(*targets.trees[group], strict=True)
        yield from (_pack_steps(first), pack(_joined(rank)), _pack_steps(running))


def take_targets(reader: Reader, n_leaves: Integers) -> KeptTargets:
    values = _take_floats(reader, "targets", None)
    require((values[1:] > values[:-1]).all(), "the targets are out of order")
    trees: list[TreeTargets] = []
    for group in _groups(n_leaves):
        first, rank, sizes = _take_lists(reader, "ranks", n_leaves[group], len(values), np.uint32)
        steps = reader.take(np.uint32, "target weights", len(rank))
        require(steps.all(), "a target has no weight")
        for offsets, part in zip(first, *_cut(sizes, steps), strict=True):
            fits = part.sum() < 2**32 or np.add.reduceat(part, offsets[:-1]).max() < 2**32
            require(fits, "a leaf's targets weigh too much")
        trees += map(TreeTargets, first, *_cut(sizes, rank), _running_sums(steps, sizes))
    return KeptTargets(values, trees)


def _groups(n_leaves: Integers) -> Iterator[slice]:
    """The runs of trees that are packed together."""
    group = (np.cumsum(n_leaves) - n_leaves) // _GROUP_LEAVES
    starts = np.flatnonzero(np.diff(group, prepend=-1)).tolist()
    return itertools.starmap(slice, itertools.pairwise([*starts, len(n_leaves)]))


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _cut(sizes: Integers, *arrays: np.ndarray) -> list[list[np.ndarray]]:
    """Each array as views of its consecutive parts."""
    parts = list(itertools.starmap(slice, itertools.pairwise([0, *np.cumsum(sizes).tolist()])))
    return [[array[part] for part in parts] for array in arrays]


def _pack_steps(sums: Sequence[NDArray[np.uint32]]) -> bytes:
    """Running sums from zero, as their steps."""
    return pack(_joined([part[1:] - part[:-1] for part in sums]))


def _running_sums(steps: NDArray[np.uint32], sizes: Integers) -> list[NDArray[np.uint32]]:
    """The inverse of `_pack_steps`, for parts of `sizes` steps. Sums wrap around."""
    sums = np.empty(len(steps) + len(sizes), np.uint32)
    _add_steps(steps, sizes, sums)
    return _cut(sizes + 1, sums)[0]


def _take_lists(
    reader: Reader, what: str, n_leaves: Integers, limit: int, dtype: type
) -> tuple[list[NDArray[np.uint32]], np.ndarray, Integers]:
    """Read each leaf's ascending list of numbers under `limit`.

    Gives each tree's offsets, all the lists in one array, and each tree's count of entries.
    """
    counts = reader.take(np.uint32, f"counts of {what}", int(n_leaves.sum()))
    sizes = np.add.reduceat(counts, np.cumsum(n_leaves) - n_leaves, dtype=np.int64)
    require(counts.all() and sizes.max() <= MAX_ROWS, f"a leaf has no {what}, or too many")
    items = reader.take(dtype, what, int(sizes.sum()))
    require(int(items.max()) < limit, f"a leaf has unknown {what}")
    if len(items) > len(counts):
        ascends = items[1:] > items[:-1]
        ascends[np.cumsum(counts[:-1], dtype=np.int64) - 1] = True
        require(ascends.all(), f"a leaf's {what} are out of order")
    return _running_sums(counts, n_leaves), items, sizes


def _require_range(array: Floats, what: str) -> Floats:
    low, high = _RANGES[what]
    in_range = not len(array) or low <= array.min() <= array.max() <= high
    require(in_range, f"the {what} are out of range")
    return array


def _pack_floats(parts: Sequence[Floats], what: str) -> bytes:
    """Refuses what `_take_floats` would, as a fit leaves if its input was changed meanwhile."""
    return pack(_require_range(_joined(parts), what))


def _take_floats(reader: Reader, what: str, length: int | None) -> Floats:
    return _require_range(reader.take(np.float64, what, length), what)


@compiled
def _add_steps(steps: NDArray[np.uint32], sizes: Integers, sums: NDArray[np.uint32]) -> None:
    start = 0
    for part in range(len(sizes)):
        total = sums[start + part] = 0
        for i in range(start, start + sizes[part]):
            total += steps[np.uint64(i)]
            sums[np.uint64(i + part + 1)] = total
        start += sizes[part]


@compiled
def _are_trees(left_leaves: NDArray[np.uint32], n_leaves: Integers) -> bool:
    """Whether every branch leaves at least one of the leaves in its reach on each side."""
    reach = np.empty(n_leaves.max(), np.uint32)
    start = 0
    for size in n_leaves:
        reach[0] = size
        for branch in range(size - 1):
            n, on_left = np.int64(reach[branch]), np.int64(left_leaves[np.uint64(start + branch)])
            if not 0 < on_left < n:
                return False
            # A child that is a leaf has no place of its own: the mask sends it to the root's.
            reach[np.uint64((branch + 1) & (1 - on_left) >> 63)] = on_left
            reach[np.uint64((branch + on_left) & (1 - n + on_left) >> 63)] = n - on_left
        start += size - 1
    return True
