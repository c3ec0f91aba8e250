"""The constants and records that the kernels share with the host, and each source's variants."""

import numpy as np

from gpuforest import constants
from gpuforest.constants import BRANCH, CUT, ENTRY, FRAME

# None of these sizes has been tuned on a GPU.
BLOCK = 256
N_WARPS = BLOCK // 32
TILE = 2048  # Entries that a block measures or partitions.
SLAB = 16384  # A node with more entries shares its histograms out, this many to a block.
BIN_ROWS = 8192  # A block quantizes this many rows,
BIN_GROUP_BYTES = 32  # and this much of each: one sector.

PACKED, WIDE, CLASSES = range(3)  # Kinds of statistic; see kernels/criteria.cuh.
# Features that a block searches: at most 32 KiB of shared memory, so that a T4 holds two blocks.
GROUP = {PACKED: 8, WIDE: 4, CLASSES: 1}
ROW_WORDS = {PACKED: 2, WIDE: 4, CLASSES: 2}

COUNTERS = ("N_NODES", "N_TILES", "N_SLABS", "N_SLOTS", "N_SMALL")

NODE = np.dtype(
    [("frame", FRAME), ("key", "u8")]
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
    "Frame": FRAME,
    "Cut": CUT,
    "Node": NODE,
    "Choice": CHOICE,
}

DEFINES = {
    **{name: value for name, value in vars(constants).items() if type(value) is int},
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

VARIANTS = {
    "histogram.cu": [{"KIND": PACKED}, {"KIND": WIDE}],
    "split.cu": [{"KIND": kind} for kind in GROUP],
    "small.cu": [{"IS_DOUBLE": width, "KIND": kind} for kind in GROUP for width in (0, 1)],
    "bins.cu": [{"IS_DOUBLE": 0}, {"IS_DOUBLE": 1}],
    "sorted.cu": [{"KIND": WIDE}],
}


def bin_stride(n_features: int) -> int:
    """The bytes of a row's bins, padded so that any group of them is one aligned load."""
    return blocks(n_features, 8) * 8


def blocks(n: int, size: int = BLOCK) -> int:
    """How many blocks cover n items."""
    return -(-n // size)
