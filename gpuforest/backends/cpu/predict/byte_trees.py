"""A copy of a booster's trees in which every split tests one byte. bytewise.py runs it.

A row's value of a feature is first given a *code*: the number of the feature's thresholds below it,
or the index of its category. Tables then turn the code into the bytes that splits test, and each
table fills a *column* of bytes. A row goes right if `byte & mask > limit`, in signed bytes.

A column of numbers serves up to 255 thresholds that send missing values the same way. A column of
categories serves seven splits, and has a bit for each that is set if the row goes right:

    thresholds 1.5, 4    value              0     2     9    NaN
                         code               0     1     2     3
                         missing right   -128  -127  -126   127     The limits are -128 and -127.
                         missing left    -128  -127  -126  -128

    splits that send     category           3     8   other
    {3}, {3, 8} right    code               0     1     2
                         bits              11    10    00           The masks are 01 and 10.
"""

from collections import defaultdict
from typing import Annotated, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gpuforest.core.arrays import Flags, Floats, Integers, Records
from gpuforest.core.jit import allocating
from gpuforest.core.records import INTERNAL_NODE, Int32, dtype_of
from gpuforest.model.pools import Pools
from gpuforest.model.tree import Forest, Tree

MOST_LEAVES = 256  # So that a leaf's number is a byte.
_LOWEST, _HIGHEST = -128, 127
_THRESHOLDS_PER_COLUMN, _BITS_PER_COLUMN = 255, 7

Int8 = Annotated[int, np.int8]
UInt8 = Annotated[int, np.uint8]


class ByteSplit(Protocol):
    """An internal node. A row goes right if its byte in `column`, masked, is above `limit`."""

    column: Int32
    mask: Int8
    limit: Int8
    first_leaf: UInt8  # The first leaf under the node.
    right_leaf: UInt8  # The first leaf under its right child.


class Coder(Protocol):
    """How one feature's values become codes, and those become the bytes of some columns.

    A value's *rank* is the number of `marks` below it, and a missing value's is `n_marks` + 1. Its
    code is the item of `codes` at that rank.
    """

    feature: int
    first_mark: int  # The marks ascend, and are padded with infinity to a power of two.
    n_marks: int
    first_code: int
    n_columns: int  # They follow those of the earlier coders.
    first_byte: int  # Each column has a table of `n_codes` bytes.
    n_codes: int


BYTE_SPLIT, CODER = dtype_of(ByteSplit), dtype_of(Coder)


class ByteTrees(NamedTuple):
    """A booster's trees, in its order, and all that is needed to make the bytes that they test."""

    base: Floats
    first_leaves: Integers  # The number of leaves before each tree, and last, the total.
    splits: Records  # In preorder. Tree t has those from first_leaves[t] - t on.
    values: Floats  # By leaf.
    coders: Records
    marks: Floats
    codes: NDArray[np.int32]
    tables: NDArray[np.int8]
    n_columns: int
    has_categorical: bool


class _Coding(NamedTuple):
    """The columns of one `Coder`, and how each of the splits that they serve reads them."""

    marks: Floats
    codes: Integers  # By rank.
    tables: Integers  # By column and code.
    column: Integers  # This and the next two go by split.
    mask: Integers | int
    limit: Integers | int


def _code_numbers(thresholds: Floats, missing_left: Flags) -> _Coding:
    """Return the coding for one feature's splits by thresholds."""
    marks, index = np.unique(thresholds, return_inverse=True)
    chunk, limit = np.divmod(index, _THRESHOLDS_PER_COLUMN)
    kinds, column = np.unique(2 * chunk + missing_left, return_inverse=True)
    codes = np.arange(len(marks) + 2)
    tables = codes - _THRESHOLDS_PER_COLUMN * (kinds[:, None] // 2) + _LOWEST
    tables = np.maximum(np.minimum(tables, _HIGHEST), _LOWEST)
    tables[:, -1] = np.where(kinds % 2, _LOWEST, _HIGHEST)
    return _Coding(marks, codes, tables, column, -1, limit + _LOWEST)


def _code_categories(
    lists: list[Floats], missing_left: Flags, pools: Pools, feature: int
) -> _Coding:
    """Return the coding for one feature's categorical splits, given the categories of each.

    Each category has two marks, itself and the float below, so only its own value has the rank
    between them. The last code is that of every value that no split lists.
    """
    listed, code_of_member = np.unique(np.concatenate(lists), return_inverse=True)
    known = pools.expanded(feature, listed)
    is_listed = np.isin(known, listed)
    stands_for = np.where(is_listed, known, pools.representatives(np.array([feature])))
    marks = np.column_stack([np.nextafter(known, -np.inf), known]).ravel()
    codes = np.full(len(marks) + 2, len(listed))
    codes[1:-1:2] = np.searchsorted(listed, stands_for)

    column, bit = np.divmod(np.arange(len(lists)), _BITS_PER_COLUMN)
    mask, counts = 1 << bit, [len(own) for own in lists]
    of_missing = np.bincount(column, mask * ~missing_left).astype(np.int64)
    shape = len(of_missing), len(listed) + 1
    cells = column.repeat(counts) * shape[1] + code_of_member
    flipped = np.bincount(cells, mask.repeat(counts), shape[0] * shape[1]).astype(np.int64)
    return _Coding(marks, codes, flipped.reshape(shape) ^ of_missing[:, None], column, mask, 0)


def _codings(trees: tuple[Tree, ...]) -> list[tuple[int, Integers, _Coding]]:
    """Return the feature of each coding that the trees need, the splits that it serves, and itself.

    Splits are numbered through all the trees. Trees with different pools need different codings.
    """
    joined = np.concatenate([tree.internal_nodes.view(np.uint8) for tree in trees])
    whole = trees[0]._replace(internal_nodes=joined.view(INTERNAL_NODE))
    features, missing_left = whole.features, whole.missing_left.astype(np.bool_)
    thresholds, found = whole.internal_nodes["threshold"], []
    numeric = np.flatnonzero(~whole.is_categorical)
    numeric = numeric[features[numeric].argsort(kind="stable")]
    for own in np.split(numeric, np.flatnonzero(np.diff(features[numeric])) + 1):
        if len(own):
            found.append((features[own[0]], own, _code_numbers(thresholds[own], missing_left[own])))

    lists: dict[tuple[int, Pools], dict[int, Floats]] = defaultdict(dict)
    categorical = iter(np.flatnonzero(whole.is_categorical).tolist())
    for tree in (tree for tree in trees if len(tree.members)):
        for start, count in np.column_stack(tree.category_runs).tolist():
            feature = int(features[split := next(categorical)])
            lists[feature, tree.pools][split] = tree.members[start : start + count]
    for (feature, pools), by_split in lists.items():
        own = np.array([*by_split])
        coding = _code_categories([*by_split.values()], missing_left[own], pools, feature)
        found.append((feature, own, coding))
    return found


@allocating
def _number_leaves(left_leaves: NDArray[np.uint32], splits: Records, n_leaves: Integers) -> None:
    """Fill in each split's `first_leaf` and `right_leaf`, given the number of leaves on its left,
    for trees of `n_leaves` leaves each."""
    stops, start = np.empty(MOST_LEAVES, np.int64), 0  # By node: the leaf after its last.
    for size in n_leaves:
        if size > 1:
            splits[start].first_leaf, stops[0] = 0, size
        for node in range(size - 1):
            own, on_left = splits[start + node], np.int64(left_leaves[start + node])
            own.right_leaf = middle = np.int64(own.first_leaf) + on_left
            if on_left > 1:
                splits[start + node + 1].first_leaf, stops[node + 1] = own.first_leaf, middle
            if stops[node] - middle > 1:
                splits[start + node + on_left].first_leaf = middle
                stops[node + on_left] = stops[node]
        start += size - 1


def byte_trees_of(forest: Forest) -> ByteTrees:
    """Return the copy of a booster that has some trees, none with over MOST_LEAVES leaves."""
    assert forest.base is not None
    first_leaves = forest.extent.first_leaves
    left_leaves = np.concatenate([tree.internal_nodes["left_leaves"] for tree in forest.trees])
    splits = np.zeros(len(left_leaves), BYTE_SPLIT)
    _number_leaves(left_leaves, splits, np.diff(first_leaves))

    coders, marks, codes, tables = [], [np.empty(0)], [np.empty(0, int)], [np.empty(0, int)]
    n_marks = n_ranks = n_bytes = n_columns = 0
    for feature, served, coding in _codings(forest.trees):
        splits["column"][served] = n_columns + coding.column
        splits["mask"][served], splits["limit"][served] = coding.mask, coding.limit
        n, (height, width) = len(coding.marks), coding.tables.shape
        coders.append((feature, n_marks, n, n_ranks, height, n_bytes, width))
        marks += coding.marks, np.full((size := 1 << n.bit_length()) - n, np.inf)
        codes.append(coding.codes)
        tables.append(coding.tables.astype(np.int8).ravel())
        n_marks, n_ranks = n_marks + size, n_ranks + len(coding.codes)
        n_bytes, n_columns = n_bytes + height * width, n_columns + height
    return ByteTrees(
        base=forest.base,
        first_leaves=first_leaves,
        splits=splits,
        values=np.concatenate([tree.arrays.value for tree in forest.trees]),
        coders=np.array(coders, CODER),
        marks=np.concatenate(marks),
        codes=np.concatenate(codes, dtype=np.int32),
        tables=np.concatenate(tables, dtype=np.int8),
        n_columns=n_columns,
        has_categorical=forest.has_categorical,
    )
