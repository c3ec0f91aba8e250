"""The constants and records that the kernels share with the host, and each source's variants."""

import numpy as np

from gpuforest import constants
from gpuforest.constants import BRANCH, CUT, ENTRY, FRAME

# None of these sizes has been tuned on a GPU.
BLOCK = 256
TILE = 2048  # Entries that a block measures or partitions.
SLAB = 16384  # A node with more entries shares its histograms out, this many to a block.
BIN_GROUP = 4  # Features that a block quantizes: 24 KiB of shared memory.

PACKED, WIDE, CLASSES = range(3)  # Kinds of statistic; see kernels/statistics.cuh.
# Features that a block searches: under 32 KiB of shared memory, so that a T4 holds two blocks.
GROUP = {PACKED: 7, WIDE: 3, CLASSES: 1}
ROW_WORDS = {PACKED: 2, WIDE: 4, CLASSES: 2}

COUNTERS = ("N_NODES", "N_TILES", "N_SLABS", "N_SLOTS", "N_SMALL")

NODE = np.dtype(
    [("frame", FRAME), ("key", "u8")]
    + [("order", "i8")]  # Where its draw of features starts.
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
    "TILE": TILE,
    "SLAB": SLAB,
    "BIN_GROUP": BIN_GROUP,
    "PACKED": PACKED,
    "WIDE": WIDE,
    "CLASSES": CLASSES,
    "PACKED_GROUP": GROUP[PACKED],
    "WIDE_GROUP": GROUP[WIDE],
}

VARIANTS = {
    "histogram.cu": [{"KIND": PACKED}, {"KIND": WIDE}],
    "split.cu": [{"KIND": kind} for kind in GROUP],
    "small.cu": [{"KIND": kind} for kind in GROUP],
    "sorted.cu": [{"KIND": WIDE}],
}


def blocks(n: int, size: int = BLOCK) -> int:
    """How many blocks cover n items."""
    return -(-n // size)
