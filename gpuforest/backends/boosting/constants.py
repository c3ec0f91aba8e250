"""The numbers that define a booster's arithmetic. Both back ends take them from here."""

# Gradients are rounded to integers once for each tree. Wide integers have at most this many bits
# and a sign. Leaf values always come from those.
WIDE_BITS = 47
# Narrow integers reach these at the largest gradient and hessian, and so fit 16 bits each.
NARROW_GRADIENT, NARROW_HESSIAN = 2**15 - 1, 2**16 - 1
NARROW_ROWS = 2**16  # A table with fewer rows is never searched with narrow integers.
# The *spread* of a tree's gradients is the number of bits from their geometric mean to the largest.
# Narrow integers serve up to this spread. Wider ones leave SPARE_BITS below that mean.
NARROW_SPREAD, SPARE_BITS = 12, 8
LOG_SHIFT = 44  # A float's bits, shifted by this, are about 256 times its binary logarithm.
# Under a log loss, smaller gradients and hessians count as this much in a spread. Their rows are
# predicted well already, and need no more bits.
LEAST_LOG_LOSS_SIZE = 2.0**-10

# These keep scales, and what is multiplied by them, finite.
LEAST_TOP, MOST_PENALTY, MOST_RATIO = 2.0**-960, 2.0**200, 2.0**900

# The most that one tree adds to a raw score, if the loss has a link. On 26 letters, 2 takes 4% more
# loss after ten rounds. From about 4.4, the steps of a log loss could swing to and fro for ever.
MAX_STEP = 3.0
# A split must gain this many times what one unit of rounding error in each row would.
NOISE_GAIN = 8.0
# A running weight counts as equal to a quantile's goal within 2**-this of the leaf's weight.
QUANTILE_SLACK_SHIFT = 36

CATEGORY_ROWS = 10  # A category with fewer rows in a node goes with the missing values.
CATEGORY_SMOOTHING = 10.0  # Categories are ordered as if each had this many more rows, fitted well.

LOSS_ROWS = 1024  # Rows whose losses are added up in one fixed-point scale.
LOSS_BITS = 51  # Of the largest loss among them.
