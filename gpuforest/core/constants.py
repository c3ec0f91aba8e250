"""Limits and codes, declared once. They reach CUDA as a generated header."""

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

IS_CATEGORICAL = 2**31  # Added to an internal node's `test` if its split is categorical: see Tree.
CATEGORY_WORDS = N_BINS // 64  # While a tree grows, a set is a bit for each bin.

# For SHAP values, a row takes one of three ways at an internal node: see model/explain/covers.py.
GOES_LEFT, GOES_RIGHT, STRAYED = 0, 1, 2
QUAD = 4  # Points of the integral come in fours, and each of the four has a sum of its own.

# Where a node's histograms come from: its rows; its slot; or its slot, which holds its parent's.
FROM_ROWS, FROM_SLOT, FROM_PARENT = 0, 1, 2
NO_SLOT = -1
BOUNDS, ROUGH_TOTALS, FINAL_TOTALS = 1, 2, 4  # The passes that measure a node.
