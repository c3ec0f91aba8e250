"""The constants and records that the kernels share with the host, and each source's variants."""

from typing import NamedTuple

import numpy as np

from gpuforest.core import constants
from gpuforest.core.constants import BRANCH, CUT, ENTRY, SCALE
from gpuforest.core.criteria import Criterion, Statistic, every_criterion

# None of these sizes has been tuned on a GPU.
BLOCK = 256
N_WARPS = BLOCK // 32
TILE = 2048  # Entries that a block measures or partitions.
SLAB = 16384  # A node with more entries shares its histograms out, this many to a block.
BIN_ROWS = 8192  # A block quantizes this many rows,
BIN_GROUP_BYTES = 32  # and this much of each: one sector.

PACKED, WIDE, CLASSES = range(3)  # Kinds of statistic; see kernels/scoring.cuh.
# Features that a block searches: at most 32 KiB of shared memory, so that a T4 holds two blocks.
GROUP = {PACKED: 8, WIDE: 4, CLASSES: 1}
ROW_WORDS = {PACKED: 2, WIDE: 4, CLASSES: 2}

COUNTERS = ("N_NODES", "N_TILES", "N_SLABS", "N_SLOTS", "N_SMALL")

NODE = np.dtype(
    [("scale", SCALE), ("key", "u8")]
    + [(name, "i8") for name in ("low", "high", "heaviest")]  # Ordered keys.
    + [(name, "i4") for name in ("start", "stop", "tree", "depth", "left_turns")]
    + [(name, "i4") for name in ("first_tile", "first_slab", "slot")],
    align=True,
)

# A cut, and if `shift` is not negative, the node's own bins that it refers to.
CHOICE = np.dtype([("cut", CUT), ("least", "i8"), ("shift", "i4")], align=True)

RECORDS = {
    "Entry": ENTRY,
    "Branch": BRANCH,
    "Scale": SCALE,
    "Cut": CUT,
    "Node": NODE,
    "Choice": CHOICE,
}

DEFINES = {
    **{name: value for name, value in vars(constants).items() if type(value) is int},
    **{criterion.name.upper(): criterion.code for criterion in every_criterion()},
    **{name: index for index, name in enumerate(COUNTERS)},
    "BLOCK": BLOCK,
    "N_WARPS": N_WARPS,
    "TILE": TILE,
    "SLAB": SLAB,
    "BIN_ROWS": BIN_ROWS,
    "BIN_GROUP_BYTES": BIN_GROUP_BYTES,
    "PACKED": PACKED,
    "WIDE": WIDE,
    "CLASSES": CLASSES,
    "PACKED_GROUP": GROUP[PACKED],
    "WIDE_GROUP": GROUP[WIDE],
}


class Scoring(NamedTuple):
    """The defines of a source that scores cuts."""

    KIND: int
    CRITERION: int


def scoring_of(criterion: Criterion, is_packed: bool = False) -> Scoring:
    kind = CLASSES if criterion.is_for_classes else PACKED if is_packed else WIDE
    return Scoring(kind, criterion.code)


_SCORINGS = [scoring_of(criterion)._asdict() for criterion in every_criterion()] + [
    scoring_of(criterion, is_packed=True)._asdict()
    for criterion in every_criterion()
    if criterion.statistic is Statistic.SUM
]
VARIANTS = {
    "histogram.cu": [scoring for scoring in _SCORINGS if scoring["KIND"] != CLASSES],
    "split.cu": _SCORINGS,
    "small.cu": [scoring | {"IS_DOUBLE": width} for scoring in _SCORINGS for width in (0, 1)],
    "bins.cu": [{"IS_DOUBLE": 0}, {"IS_DOUBLE": 1}],
    "sorted.cu": [
        scoring_of(criterion)._asdict()
        for criterion in every_criterion()
        if criterion.children_error
    ],
}


def bin_stride(n_features: int) -> int:
    """The bytes of a row's bins, padded so that any group of them is one aligned load."""
    return blocks(n_features, 8) * 8


def blocks(n: int, size: int = BLOCK) -> int:
    """How many blocks cover n items."""
    return -(-n // size)
