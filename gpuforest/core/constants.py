"""Limits and codes, declared once. They reach CUDA as a generated header."""

MAX_ROWS = 2**31 - 1  # Also the most bootstrap draws of one tree.
MAX_FEATURES = 2**24
MAX_STORED = 2**32 - 1  # The most stored entries of a sparse matrix.
MAX_CLASSES = 2**16  # Of all outputs together; also the most outputs.
MAX_NODES = 2**26  # The most nodes in one call of the split finder, times its classes if any.
MAX_MAGNITUDE = 1e100  # Of targets and weights, so that w * y * y stays finite.
LEAST_WEIGHT = 1e-290  # The heaviest row must weigh this much, or sums would not be exact.
# If all targets are under TINY_TARGET, trees are grown on the targets times TINY_SCALE, so that
# their variances do not underflow.
TINY_TARGET, TINY_SCALE = 2.0**-400, 2.0**600

N_BINS = 256  # Of a one-byte column: up to 255 for values, and the last for missing values.
MISSING_BIN = 255
MISSING_WIDE_BIN = 2**32 - 1  # The bin of missing values in the split finder's four-byte columns.
SMALL_NODE = 255  # Nodes of at most this many distinct rows are searched exactly.

SHUFFLE_ROUNDS = 4  # Of the permutations behind out-of-bag importances.

SUM_BITS = 61  # Integer sums stay under 2**SUM_BITS, plus rounding.
OUTPUT_SUM_BITS = (
    52  # Sums of several outputs stay under 2**this, so that float64 holds them exactly.
)
MIN_SPAN = 2**24  # A node whose targets cover a smaller fixed-point range needs a new scale.
CLASS_BITS = 31  # Class weights are shortened to this many bits before they are squared.
# A side of a split is below resolution if its fixed-point weight is less than this for each row.
MIN_RESOLVED_WEIGHT = 2**16
ENTROPY_SCALE = 2**26  # The fixed-point value of one bit of entropy.

# The increment and multipliers of the SplitMix64 generator.
HASH_STEP = 0x9E3779B97F4A7C15
HASH_FIRST = 0xBF58476D1CE4E5B9
HASH_SECOND = 0x94D049BB133111EB

IS_CATEGORICAL = 2**31  # Added to an internal node's `test` if its split is categorical: see Tree.
CATEGORY_WORDS = N_BINS // 64  # While a tree grows, a categorical split has a bit for each bin.

# For SHAP values, a row goes left or right at an internal node, or its path has diverged at an
# earlier split on the same feature: see model/explain/covers.py.
GOES_LEFT, GOES_RIGHT, DIVERGED = 0, 1, 2
# The float64 lanes of a vector. The points of the SHAP integral come in groups of this size, and
# each lane has a sum of its own.
QUAD = 4

# Where the histograms of a node of the split finder come from. They are summed from its rows, or
# are in its slot of the cache, or that slot has its parent's and its sibling's are subtracted.
FROM_ROWS, FROM_SLOT, FROM_PARENT = 0, 1, 2
NO_SLOT = -1
# The passes over a node's rows that give it a fixed-point scale, as bits. The first finds the min
# and max, the second adds up totals that refine the scale, and the last adds them up in that scale.
BOUNDS, ROUGH_TOTALS, FINAL_TOTALS = 1, 2, 4
