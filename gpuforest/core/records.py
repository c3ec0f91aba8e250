"""The records that Python, compiled loops and kernels share.

A record is declared once, as a class whose fields compiled code reads and writes in place.
`dtype_of` turns the class into a NumPy dtype, from which the CUDA back end writes a struct.
"""

from typing import Annotated, Protocol, get_origin

import numpy as np
from numpy.typing import NDArray

from gpuforest.core.constants import CATEGORY_WORDS

Int32 = Annotated[int, np.int32]
UInt32 = Annotated[int, np.uint32]
# A bit for each bin that a categorical split sends the other way than missing values.
CategoryMask = Annotated[NDArray[np.int64], (np.int64, CATEGORY_WORDS)]


def dtype_of(record: type, integer: type = np.int64) -> np.dtype[np.void]:
    """Return the layout that C would give to a class's fields. A plain `int` becomes `integer`.

    A field is a number, an array of a fixed length, or another record.
    """
    fields = []
    for name, hint in record.__annotations__.items():
        if get_origin(hint) is Annotated:
            hint = hint.__metadata__[0]
        elif Protocol in hint.__bases__:
            hint = dtype_of(hint)
        fields.append((name, integer if hint is int else hint))
    return np.dtype(fields, align=True)


class Addresses(Protocol):
    """A named tuple as a record of int64 fields, for compiled code. Each array in the tuple is
    replaced by its address, and each number is kept."""

    def __getattr__(self, field: str) -> int: ...


TreeAddresses = Addresses  # An item of Forest.addresses: n_leaves, and the fields of TreeArrays.


class InternalNode(Protocol):
    """An internal node of a tree. The docstring of `Tree` says how these are walked."""

    threshold: float
    test: UInt32  # 2 * feature + missing_left, plus IS_CATEGORICAL for a categorical split.
    left_leaves: UInt32  # The number of leaves under its left child.


class Cover(Protocol):
    """What SHAP values need to know of an internal node. See model/explain/covers.py."""

    share: float  # The fraction of the node's training weight that goes left.
    cover: float  # The product of those fractions, over the edges above that test its feature.
    earlier: Int32  # The last of those edges, as 2 * level + side, or 0 if there is none.
    slot: Int32  # The number of its feature among those that the tree tests.


class Entry(Protocol):
    """One distinct row of a tree's sample."""

    row: UInt32
    count: UInt32  # How many times it was drawn.
    y: float  # Its target, or its class.


class ScaleRecord(Protocol):
    """A node's fixed-point scale, which turns weights and targets into integers that add up
    exactly.

    With u = (y - centre) * unit and W = w * weight_scale, a row adds W, W * u * sum_scale and
    W * u * u * square_scale, each rounded.
    """

    centre: float
    unit: float
    weight_scale: float
    sum_scale: float
    square_scale: float


class Totals(Protocol):
    """The fixed-point sums over a node's rows. What `sum` and `square` add up depends on the
    criterion: see `Statistic`."""

    count: int
    sum: int
    weight: int
    square: int


class ScoredSplit(Protocol):
    """A candidate split with its gain, and with the fixed-point sums of its left side, as in
    `Totals`."""

    gain: float  # Higher is better; -inf where a side is too small, inf if it needs float64.
    count: int
    sum: int
    weight: int
    square: int
    position: Int32  # The feature's index in the order in which features were searched.
    bin: UInt32  # The last occupied bin on the left.
    # The first occupied bin on the right, or MISSING_WIDE_BIN if only missing values are there.
    next_bin: UInt32
    missing_left: Int32  # 1 or 0; -1 if the node has no missing value of this feature.


class PartitionNode(Protocol):
    """A node of the split finder's partition. A back end is given an array of these records, and
    writes each node's scale, totals and best split into them."""

    scale: ScaleRecord
    total: Totals
    split: ScoredSplit
    # All zero unless the split is categorical. Its `bin` and `next_bin` then mean nothing, and its
    # `missing_left` is 1 or 0.
    categories: CategoryMask
    lower: float  # This and `upper` bound the values of its leaves, under monotonic constraints.
    upper: float
    # The min and max of y, and then of the weights, as integers that sort as the floats do.
    low: int
    high: int
    lightest: int
    heaviest: int
    start: Int32  # Its rows are those from `start` to `stop` in the partition.
    stop: Int32
    needs_scale: Int32  # Whether its rows are to be read, to give it a new scale and total.
    feature: Int32  # The feature of its split.
    slot: Int32  # The index of its histograms in the histogram cache, or NO_SLOT.
    source: Int32  # Where its histograms come from: FROM_ROWS, FROM_SLOT or FROM_PARENT.
    sibling: Int32  # The sibling's index in the batch, if one of the two is FROM_PARENT; else -1.
    # For kernels only: how many tiles, chunks and sort keys the batch's earlier nodes have.
    first_tile: Int32
    first_chunk: Int32
    first_key: Int32


INTERNAL_NODE = dtype_of(InternalNode)
COVER = dtype_of(Cover)
ENTRY = dtype_of(Entry)
SCALE = dtype_of(ScaleRecord)
TOTALS = dtype_of(Totals)
SCORED_SPLIT = dtype_of(ScoredSplit)
PARTITION_NODE = dtype_of(PartitionNode)
