"""An exponential that gives the same bits on every machine, as those of maths libraries do not.

kernels/common/exponential.cuh has the same steps for the GPU.
"""

import math

import numpy as np

from gpuforest.core.arrays import Floats, plain
from gpuforest.core.intrinsics import bits_float, float_bits
from gpuforest.core.jit import compiled, inlined

_INVERSE_LOG_OF_TWO = 1.4426950408889634
# These add up to log(2). The first ends in 21 zero bits, so its multiples here are exact.
_LOG_OF_TWO_HIGH, _LOG_OF_TWO_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_ROUNDER = 1.5 * 2.0**52  # A sum with this is rounded to an integer, which its low bits hold.
_ROUNDER_BITS = 0x4338000000000000
_TERMS = tuple(1.0 / math.factorial(k) for k in range(14))


@inlined
def exponential(value: float) -> float:
    """Return e**value, to within an ulp. It is 0 or infinite where float64 ends, and NaN for NaN.

    The result is 2**k * e**r, where r is within log(2) / 2 of zero, and Taylor's series gives e**r.
    There is no jump or division, so that loops run on vectors.
    """
    x = -750.0 if value < -750.0 else value
    x = 710.0 if x > 710.0 else x
    shifted = x * _INVERSE_LOG_OF_TWO + _ROUNDER
    k = shifted - _ROUNDER
    r = (x - k * _LOG_OF_TWO_HIGH) - k * _LOG_OF_TWO_LOW
    square, even, odd = r * r, _TERMS[12], _TERMS[13]
    for term in range(10, 0, -2):  # Two short chains of operations, which run side by side.
        even, odd = even * square + _TERMS[term], odd * square + _TERMS[term + 1]
    mantissa = 1.0 + (r + square * (even + odd * r))
    # 2**k is applied in two factors, since it may itself be beyond the normal numbers.
    biased = float_bits(shifted) - (_ROUNDER_BITS - 2 * 1023) & 0xFFF
    half = biased >> 1
    return mantissa * bits_float(half << 52) * bits_float((biased - half & 0x7FF) << 52)


def exp(values: Floats | float) -> Floats:
    """Return `np.exp(values)` to within rounding, and without its warnings."""
    flat = plain(np.ravel(np.asarray(values, np.float64)))
    _fill_with_exponentials(flat, results := np.empty(len(flat)))
    return results.reshape(np.shape(values))


@compiled
def _fill_with_exponentials(values: Floats, results: Floats) -> None:
    """Write e**value for each of the values."""
    for i in range(len(values)):
        results[i] = exponential(values[i])
