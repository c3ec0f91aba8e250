"""The records that Python, compiled loops and kernels share.

A record is declared once, as a class whose fields compiled code reads and writes in place.
`dtype_of` turns the class into a NumPy dtype, from which the CUDA back end writes a struct.
"""

from typing import Annotated, Protocol, get_origin

import numpy as np

Int32 = Annotated[int, np.int32]
UInt32 = Annotated[int, np.uint32]


def dtype_of(record: type, integer: type = np.int64) -> np.dtype[np.void]:
    """Return the layout that C would give to a class's fields. A plain `int` becomes `integer`.

    A field is a number, or another record.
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
    """A named tuple as a record of int64: each array is its address, and each number is itself."""

    def __getattr__(self, field: str) -> int: ...


TreeAddresses = Addresses  # An item of Forest.addresses: n_leaves, and the fields of TreeArrays.


class InternalNode(Protocol):
    """An internal node of a tree. The docstring of `Tree` says how these are walked."""

    threshold: float
    test: UInt32  # 2 * feature + missing_left, plus IS_CATEGORICAL for a categorical split.
    left_leaves: UInt32  # The number of leaves under its left child.


class Cover(Protocol):
    """What SHAP values need to know of an internal node. See model/explain/covers.py."""

    share: float  # The fraction of its weight that goes left.
    cover: float
    earlier: Int32  # The last edge above it on its feature: 2 * level + side, or else 0.
    slot: Int32  # The number of its feature among those that the tree tests.


class Entry(Protocol):
    """A row of a tree's sample."""

    row: UInt32
    count: UInt32  # How many times it was drawn.
    y: float  # Its target, or its class.


class ScaleRecord(Protocol):
    """How a node turns rows into integers.

    With u = (y - centre) * unit and W = w * weight_scale, a row adds W, W * u * sum_scale and
    W * u * u * square_scale, each rounded.
    """

    centre: float
    unit: float
    weight_scale: float
    sum_scale: float
    square_scale: float


class Totals(Protocol):
    """The integer statistics of a node's rows. The criterion says what `sum` and `square` add."""

    count: int
    sum: int
    weight: int
    square: int


class ScoredSplit(Protocol):
    """A scored threshold, with the integer statistics of its left side."""

    gain: float  # Higher is better; -inf where a side is too small, inf if it is blurred.
    count: int
    sum: int
    weight: int
    square: int
    position: Int32  # Of the feature, in the order in which features were searched.
    bin: UInt32  # The last occupied bin on the left.
    next_bin: UInt32  # The first on the right; MISSING_WIDE_BIN if only missing values are there.
    missing_left: Int32  # 1 or 0; -1 if the node has no missing value of this feature.


class PartitionNode(Protocol):
    """A node of the split finder. A back end is given a batch, and fills in what it finds."""

    scale: ScaleRecord
    total: Totals
    split: ScoredSplit
    low: int  # This and the next three are ordered keys: of y, and of the weights.
    high: int
    lightest: int
    heaviest: int
    start: Int32  # Its rows are those from `start` to `stop` in the partition.
    stop: Int32
    needs_scale: Int32  # Whether it is to be measured, and given a scale and total of its own.
    feature: Int32  # The feature of its cut.
    slot: Int32  # Its index in the pool of histograms.
    source: Int32  # FROM_ROWS, FROM_SLOT or FROM_PARENT.
    sibling: Int32  # The sibling's index in the batch, if one of the two is FROM_PARENT; else -1.
    first_tile: Int32  # This and the rest are for kernels.
    first_chunk: Int32
    first_key: Int32


INTERNAL_NODE = dtype_of(InternalNode)
COVER = dtype_of(Cover)
ENTRY = dtype_of(Entry)
SCALE = dtype_of(ScaleRecord)
TOTALS = dtype_of(Totals)
SCORED_SPLIT = dtype_of(ScoredSplit)
PARTITION_NODE = dtype_of(PartitionNode)
