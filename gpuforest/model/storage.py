"""A forest as packed arrays, checked on the way back so that no walk can stray or loop."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuforest.constants import BRANCH, MAX_MAGNITUDE, MAX_ROWS
from gpuforest.jit import compiled
from gpuforest.model.packing import FORMAT, Reader, check_format, pack, require
from gpuforest.model.tree import TREE_DTYPES, Forest, Tree

_GROUP_LEAVES = 2**16  # Small trees are packed together, so that each costs little time or room.
_EMPTY: dict[str, Any] = {name: np.empty(0, dtype) for name, dtype in TREE_DTYPES.items()}


def groups(n_leaves: NDArray[np.int64]) -> Iterator[slice]:
    """The runs of trees that are packed together."""
    group = (np.cumsum(n_leaves) - n_leaves) // _GROUP_LEAVES
    starts = np.flatnonzero(np.diff(group, prepend=-1)).tolist()
    return itertools.starmap(slice, itertools.pairwise([*starts, len(n_leaves)]))


def pack_joined(parts: Sequence[NDArray[Any]]) -> bytes:
    return pack(parts[0] if len(parts) == 1 else np.concatenate(parts))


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


def take_floats(
    reader: Reader, what: str, length: int | None, low: float, high: float
) -> NDArray[np.float64]:
    array = reader.take(np.float64, what, length)
    in_range = not len(array) or low <= array.min() <= array.max() <= high
    require(in_range, f"the {what} are out of range")
    return array


def pack_forest(forest: Forest) -> Iterator[bytes]:
    n_leaves = forest.addresses["n_leaves"]
    yield pack(n_leaves)
    for group in groups(n_leaves):
        branches, n_rows, weight, value, variance, first, label = zip(
            *forest.trees[group], strict=True
        )
        for field in ("threshold", "test", "left_leaves"):
            yield pack_joined([part[field] for part in branches])
        yield from map(pack_joined, (n_rows, weight))
        if forest.n_classes:
            yield pack_steps(first)
        yield from map(pack_joined, (label if forest.n_classes else variance, value))


def take_forest(reader: Reader, n_features: int, n_classes: int) -> Forest:
    n_leaves = reader.take(np.int32, "tree sizes").astype(np.int64)
    require(len(n_leaves) and n_leaves.all(), "there is no tree, or one has no leaf")
    trees = [
        tree
        for group in groups(n_leaves)
        for tree in _take_trees(reader, n_leaves[group], n_features, n_classes)
    ]
    return Forest(trees, n_features, n_classes)


def _take_trees(
    reader: Reader, n_leaves: NDArray[np.int64], n_features: int, n_classes: int
) -> Iterator[Tree]:
    total, n_trees = int(n_leaves.sum()), len(n_leaves)
    threshold = take_floats(reader, "thresholds", total - n_trees, -np.inf, np.inf)
    test = reader.take(np.uint32, "tests", len(threshold))
    require(test.max(initial=0) < 2 * n_features, "a node tests an unknown feature")
    left_leaves = reader.take(np.uint32, "left sizes", len(threshold))
    require(_are_trees(left_leaves, n_leaves), "the nodes do not form a tree")
    branches = np.empty(len(threshold), BRANCH)
    branches["threshold"], branches["test"], branches["left_leaves"] = threshold, test, left_leaves
    n_rows = reader.take(np.uint32, "row counts", total)
    require(n_rows.all(), "a leaf has no rows")
    weight = take_floats(reader, "weights", total, 0, 2 * MAX_ROWS * MAX_MAGNITUDE)
    variance, first, label = ([_EMPTY[name]] * n_trees for name in ("variance", "first", "label"))
    if n_classes:
        first, labels, sizes = take_lists(reader, "classes", n_leaves, n_classes, np.uint16)
        label = cut(labels, sizes)
        value = cut(take_floats(reader, "class shares", len(labels), 0, 1), sizes)
    else:
        most = 2 * MAX_MAGNITUDE
        variance = cut(take_floats(reader, "variances", total, 0, most**2), n_leaves)
        value = cut(take_floats(reader, "means", total, -most, most), n_leaves)
    shared = cut(branches, n_leaves - 1), cut(n_rows, n_leaves), cut(weight, n_leaves)
    return map(Tree, *shared, value, variance, first, label)


def reduce_forest(forest: Forest) -> tuple[Any, ...]:
    data = b"".join(pack_forest(forest))
    return unpickle_forest, (FORMAT, data, forest.n_features, forest.n_classes)


def unpickle_forest(version: int, data: bytes, n_features: int, n_classes: int) -> Forest:
    """Pickles name this function, so it keeps its name and place."""
    check_format(version, "This pickled model")
    return take_forest(Reader(data), n_features, n_classes)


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
