"""Limits, codes and record layouts, declared once. They reach CUDA as a generated header."""

import numpy as np

MAX_ROWS = 2**31 - 1  # Also the most bootstrap draws of one tree.
MAX_FEATURES = 2**24
MAX_STORED = 2**32 - 1  # Values of a sparse matrix.
MAX_CLASSES = 2**16  # Of all outputs together; also the most outputs.
MAX_NODES = 2**26  # Of one call of the split finder, times its classes if any.
MAX_MAGNITUDE = 1e100  # Of targets and weights, so that w * y * y stays finite.
LEAST_WEIGHT = 1e-290  # Of the heaviest row. With less, sums would not be exact.
# Targets under TINY_TARGET are grown TINY_SCALE times as large, lest their variances underflow.
TINY_TARGET, TINY_SCALE = 2.0**-400, 2.0**600

N_BINS = 256  # Of a one-byte column: up to 255 for values, and the last for missing values.
MISSING_BIN = 255
MISSING_WIDE_BIN = 2**32 - 1  # Its twin in the split finder's four-byte columns.
SMALL_NODE = 255  # Nodes of at most this many distinct rows are searched exactly.

SHUFFLE_ROUNDS = 4  # Of the permutations behind out-of-bag importances.

SUM_BITS = 61  # Integer sums stay under 2**SUM_BITS, plus rounding.
COLUMN_BITS = 52  # And those of several outputs under this, so that float64 holds them.
MIN_SPAN = 2**24  # A node whose targets span fewer integer steps is centred and scaled afresh.
CLASS_BITS = 31  # Class weights are cut to this many bits before they are squared.
LEAST_STEPS = 2**16  # Of weight, for each row on a side of a cut. With fewer, that side is *light*.
ENTROPY_SCALE = 2**26  # Integer steps in one bit of entropy.

# The increment and multipliers of the SplitMix64 generator.
HASH_STEP = 0x9E3779B97F4A7C15
HASH_FIRST = 0xBF58476D1CE4E5B9
HASH_SECOND = 0x94D049BB133111EB

# An internal node of a tree. `test` is 2 * feature + missing_left, plus IN_SET: see Tree.
IN_SET = 2**31
SET_WORDS = N_BINS // 64  # While a tree grows, a set is a bit for each bin.
BRANCH = np.dtype([("threshold", "f8"), ("test", "u4"), ("left_leaves", "u4")], align=True)

# What SHAP values need of a branch: see model/covers.py. A row takes one of three ways there.
GOES_LEFT, GOES_RIGHT, STRAYED = 0, 1, 2
QUAD = 4  # Points of the integral come in fours, and each of the four has a sum of its own.
COVER = np.dtype(
    [
        ("share", "f8"),  # Of its weight that goes left.
        ("cover", "f8"),
        ("earlier", "i4"),  # The last edge above it on its feature: 2 * level + side, or else 0.
        ("slot", "i4"),  # Its feature, among those of the tree.
    ],
    align=True,
)

# A row of a tree's sample: its target (or class), and how many times it was drawn.
ENTRY = np.dtype([("row", "u4"), ("count", "u4"), ("y", "f8")], align=True)

# How a node turns rows into integers. With u = (y - centre) * unit and W = w * weight_scale,
# a row adds W, W * u * sum_scale and W * u * u * square_scale, each rounded.
SCALE = np.dtype(
    [(name, "f8") for name in ("centre", "unit", "weight_scale", "sum_scale", "square_scale")],
    align=True,
)

# A scored threshold, with the integer statistics of its left side.
CUT = np.dtype(
    [
        ("gain", "f8"),  # Higher is better; -inf where a side is too small, inf if it is blurred.
        ("count", "i8"),
        ("sum", "i8"),
        ("weight", "i8"),
        ("square", "i8"),
        ("position", "i4"),  # Of the feature, in the order in which features were searched.
        ("bin", "u4"),  # The last occupied bin on the left.
        ("next_bin", "u4"),  # The first on the right; MISSING_WIDE_BIN if only missing are there.
        ("missing_left", "i4"),  # 1 or 0; -1 if the node has no missing value of this feature.
    ],
    align=True,
)

# The integer statistic of a node's rows. What `sum` and `square` add up is the criterion's choice.
TOTALS = np.dtype([(name, "i8") for name in ("count", "sum", "weight", "square")], align=True)

# Where a node's histograms come from: its rows; its slot; or its slot, which holds its parent's.
FROM_ROWS, FROM_SLOT, FROM_PARENT = 0, 1, 2
NO_SLOT = -1
BOUNDS, ROUGH_TOTALS, FINAL_TOTALS = 1, 2, 4  # The passes that measure a node.

# A node of the split finder. A back end is given a batch of them, and fills in what it finds.
HELD = np.dtype(
    [
        ("scale", SCALE),
        ("total", TOTALS),
        ("cut", CUT),
        ("low", "i8"),  # This and the next three are ordered keys: of y, and of the weights.
        ("high", "i8"),
        ("lightest", "i8"),
        ("heaviest", "i8"),
        ("start", "i4"),  # Its places among the held rows.
        ("stop", "i4"),
        ("is_fresh", "i4"),  # Whether it is to be measured, and given a scale and total of its own.
        ("feature", "i4"),  # Of its cut.
        ("slot", "i4"),  # In the pool of histograms.
        ("source", "i4"),
        ("sibling", "i4"),  # Its place in the batch, if one of the two is FROM_PARENT; else -1.
        ("first_tile", "i4"),  # This and the rest are for kernels.
        ("first_slab", "i4"),
        ("first_key", "i4"),
    ],
    align=True,
)
