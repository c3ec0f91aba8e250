"""An exponential that gives the same bits on every machine, as those of maths libraries do not.

kernels/common/exponential.cuh has the same steps for the GPU.
"""

from gpuforest.core.intrinsics import bits_float, float_bits
from gpuforest.core.jit import inlined

_BINARY_LOG_OF_E = 1.4426950408889634
# The logarithm of 2 in two parts. The first is short, so its product with an exponent is exact.
_LOG_OF_TWO_HIGH, _LOG_OF_TWO_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52  # Adding this leaves the nearest integer in a float's low bits.


@inlined
def exponential(value: float) -> float:
    """Return exp(value) to within rounding, for any value but NaN. It may be 0 or infinite.

    With value = n * log(2) + rest, it is 2**n times the Taylor series of the small rest.
    """
    value = min(max(value, -750.0), 710.0)
    rounded = value * _BINARY_LOG_OF_E + _ROUNDER
    whole, n = rounded - _ROUNDER, float_bits(rounded) - float_bits(_ROUNDER)
    rest = (value - whole * _LOG_OF_TWO_HIGH) - whole * _LOG_OF_TWO_LOW
    series = coefficient = 1.0 / 6227020800.0  # The factorial of 13.
    for k in range(13, 2, -1):
        coefficient *= k
        series = series * rest + coefficient
    series = (series * rest + 1.0) * rest + 1.0
    half = n >> 1  # 2**n itself may be out of range.
    return series * bits_float((half + 1023) << 52) * bits_float((n - half + 1023) << 52)
