"""A forest as packed arrays, checked on the way back so that no walk can stray or loop."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuforest.core.constants import BRANCH, MAX_MAGNITUDE, MAX_ROWS
from gpuforest.core.jit import compiled
from gpuforest.io.packing import FORMAT, Reader, check_format, pack, require
from gpuforest.model.thresholds import MidpointTree, survive_float32, widened
from gpuforest.model.tree import TREE_DTYPES, Forest, Tree

_GROUP_LEAVES = 2**16  # Small trees are packed together, so that each costs little time or room.
_EMPTY: dict[str, Any] = {name: np.empty(0, dtype) for name, dtype in TREE_DTYPES.items()}
_RANGES = {
    "thresholds": (-np.inf, np.inf),
    "weights": (0, 2 * MAX_ROWS * MAX_MAGNITUDE),
    "class shares": (0, 1),
    "variances": (-((2 * MAX_MAGNITUDE) ** 2), (2 * MAX_MAGNITUDE) ** 2),
    "means": (-2 * MAX_MAGNITUDE, 2 * MAX_MAGNITUDE),
    "targets": (-MAX_MAGNITUDE, MAX_MAGNITUDE),
}


def groups(n_leaves: NDArray[np.int64]) -> Iterator[slice]:
    """The runs of trees that are packed together."""
    group = (np.cumsum(n_leaves) - n_leaves) // _GROUP_LEAVES
    starts = np.flatnonzero(np.diff(group, prepend=-1)).tolist()
    return itertools.starmap(slice, itertools.pairwise([*starts, len(n_leaves)]))


def _joined(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def pack_joined(parts: Sequence[NDArray[Any]]) -> bytes:
    return pack(_joined(parts))


def cut(array: NDArray[Any], sizes: NDArray[np.int64]) -> list[NDArray[Any]]:
    """Views of consecutive parts."""
    return [array[a:b] for a, b in itertools.pairwise([0, *np.cumsum(sizes).tolist()])]


def pack_steps(sums: Sequence[NDArray[np.uint32]]) -> bytes:
    """Running sums from zero, as their steps."""
    return pack_joined([part[1:] - part[:-1] for part in sums])


def running_sums(steps: NDArray[np.uint32], sizes: NDArray[np.int64]) -> list[NDArray[np.uint32]]:
    """The inverse of `pack_steps`, for parts of `sizes` steps. Sums wrap around."""
    sums = np.empty(len(steps) + len(sizes), np.uint32)
    _add_steps(steps, sizes, sums)
    return cut(sums, sizes + 1)


def take_lists(
    reader: Reader, what: str, n_leaves: NDArray[np.int64], limit: int, dtype: type
) -> tuple[list[NDArray[np.uint32]], NDArray[Any], NDArray[np.int64]]:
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
    return running_sums(counts, n_leaves), items, sizes


def _require_range(array: NDArray[np.float64], what: str) -> NDArray[np.float64]:
    low, high = _RANGES[what]
    in_range = not len(array) or low <= array.min() <= array.max() <= high
    require(in_range, f"the {what} are out of range")
    return array


def pack_floats(parts: Sequence[NDArray[np.float64]], what: str) -> bytes:
    """Refuses what `take_floats` would, as a fit leaves if its input was changed meanwhile."""
    return pack(_require_range(_joined(parts), what))


def take_floats(reader: Reader, what: str, length: int | None) -> NDArray[np.float64]:
    return _require_range(reader.take(np.float64, what, length), what)


def pack_forest(forest: Forest) -> Iterator[bytes]:
    n_leaves = forest.addresses["n_leaves"]
    yield pack(n_leaves)
    yield pack(np.flatnonzero([isinstance(tree, MidpointTree) for tree in forest.trees]))
    for group in groups(n_leaves):
        branches, n_rows, weight, value, variance, first, label = zip(
            *forest.trees[group], strict=True
        )
        threshold, test, left_leaves = (
            np.concatenate([part[field] for part in branches])
            for field in ("threshold", "test", "left_leaves")
        )
        yield from _pack_conditions(threshold, test)
        yield pack(left_leaves)
        yield pack_joined(n_rows)
        yield pack_floats(weight, "weights")
        if forest.n_classes:
            yield pack_steps(first)
            yield pack_joined(label)
            yield pack_floats(value, "class shares")
        else:
            yield pack_floats(variance, "variances")
            yield pack_floats(value, "means")


def _pack_conditions(threshold: NDArray[np.float64], test: NDArray[np.uint32]) -> Iterator[bytes]:
    """Most thresholds follow from a float32, whose low bits are zero and so take no room."""
    is_short = survive_float32(threshold)
    yield pack(2 * test + is_short)
    with np.errstate(over="ignore", under="ignore"):
        short = threshold[is_short].astype(np.float32).astype(np.float64)
    yield pack(short)
    yield pack_floats([threshold[~is_short]], "thresholds")


def _take_conditions(reader: Reader, n: int) -> tuple[NDArray[np.float64], NDArray[np.uint32]]:
    if reader.version == 1:
        return take_floats(reader, "thresholds", n), reader.take(np.uint32, "tests", n)
    marked = reader.take(np.uint32, "tests", n)
    is_short, threshold = (marked & 1).astype(bool), np.empty(n)
    n_short = int(np.count_nonzero(is_short))
    threshold[is_short] = widened(take_floats(reader, "thresholds", n_short))
    threshold[~is_short] = take_floats(reader, "thresholds", n - n_short)
    return threshold, marked >> 1


def take_forest(reader: Reader, n_features: int, n_classes: int) -> Forest:
    n_leaves = reader.take(np.int32, "tree sizes").astype(np.int64)
    require(len(n_leaves) and n_leaves.all(), "there is no tree, or one has no leaf")
    everything = np.arange(len(n_leaves))
    of_midpoints = everything if reader.version == 1 else reader.take(np.int64, "midpoint trees")
    require(of_midpoints.max(initial=0) < len(n_leaves), "a midpoint tree is unknown")
    trees = [
        tree
        for group in groups(n_leaves)
        for tree in _take_trees(reader, n_leaves[group], n_features, n_classes)
    ]
    for index in of_midpoints.tolist():
        trees[index] = MidpointTree._make(trees[index])
    return Forest(trees, n_features, n_classes)


def _take_trees(
    reader: Reader, n_leaves: NDArray[np.int64], n_features: int, n_classes: int
) -> Iterator[Tree]:
    total, n_trees = int(n_leaves.sum()), len(n_leaves)
    threshold, test = _take_conditions(reader, total - n_trees)
    require(test.max(initial=0) < 2 * n_features, "a node tests an unknown feature")
    left_leaves = reader.take(np.uint32, "left sizes", len(threshold))
    require(_are_trees(left_leaves, n_leaves), "the nodes do not form a tree")
    branches = np.empty(len(threshold), BRANCH)
    branches["threshold"], branches["test"], branches["left_leaves"] = threshold, test, left_leaves
    n_rows = reader.take(np.uint32, "row counts", total)
    require(n_rows.all(), "a leaf has no rows")
    weight = take_floats(reader, "weights", total)
    variance, first, label = ([_EMPTY[name]] * n_trees for name in ("variance", "first", "label"))
    if n_classes:
        first, labels, sizes = take_lists(reader, "classes", n_leaves, n_classes, np.uint16)
        label = cut(labels, sizes)
        value = cut(take_floats(reader, "class shares", len(labels)), sizes)
    else:
        variance = cut(take_floats(reader, "variances", total), n_leaves)
        value = cut(take_floats(reader, "means", total), n_leaves)
    shared = cut(branches, n_leaves - 1), cut(n_rows, n_leaves), cut(weight, n_leaves)
    return map(Tree, *shared, value, variance, first, label)


def reduce_forest(forest: Forest) -> tuple[Any, ...]:
    data = b"".join(pack_forest(forest))
    return unpickle_forest, (FORMAT, data, forest.n_features, forest.n_classes)


def unpickle_forest(version: int, data: bytes, n_features: int, n_classes: int) -> Forest:
    """Pickles name this function, so it keeps its name and place."""
    check_format(version, "This pickled model")
    return take_forest(Reader(data, version), n_features, n_classes)


@compiled
def _add_steps(steps: NDArray, sizes: NDArray, sums: NDArray) -> None:
    start = 0
    for part in range(len(sizes)):
        total = sums[start + part] = 0
        for i in range(start, start + sizes[part]):
            total += steps[np.uint64(i)]
            sums[np.uint64(i + part + 1)] = total
        start += sizes[part]


@compiled
def _are_trees(left_leaves: NDArray, n_leaves: NDArray) -> bool:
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
