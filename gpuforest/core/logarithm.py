"""Logarithms that give the same bits on every machine, as those of maths libraries do not.

kernels/common/logarithm.cuh has the same steps for the GPU.
"""

import numpy as np

from gpuforest.core.arrays import Floats, plain
from gpuforest.core.intrinsics import bits_float, float_bits
from gpuforest.core.jit import compiled, inlined

LOG_OF_TWO = 0.6931471805599453


@inlined
def _exponent_and_log(value: float) -> tuple[int, float]:
    """Write a normal number as a power of two times a mantissa between sqrt(1/2) and sqrt(2).

    Returns the exponent, and the mantissa's natural logarithm by the series for atanh.
    """
    bits = float_bits(value)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52
    mantissa = bits_float(bits - (exponent << 52))
    s, series = (mantissa - 1.0) / (mantissa + 1.0), 0.0
    for k in range(21, 0, -2):
        series = series * (s * s) + 1.0 / k
    return exponent, 2.0 * s * series


@inlined
def natural_log(value: float) -> float:
    """Return the natural logarithm of a positive normal number."""
    exponent, of_mantissa = _exponent_and_log(value)
    return exponent * LOG_OF_TWO + of_mantissa


@inlined
def _exponent_and_log_of_any(value: float) -> tuple[int, float]:
    """Return e and the natural logarithm of m, where value = 2**e * m and m is near 1.

    The value must be positive, and may be subnormal.
    """
    is_subnormal = value < 2.0**-1022
    exponent, of_mantissa = _exponent_and_log(value * (2.0**64 if is_subnormal else 1.0))
    return exponent - 64 * is_subnormal, of_mantissa


@inlined
def binary_log(value: float) -> float:
    """Return the logarithm to base 2 of a positive number. That of a power of two is exact."""
    exponent, of_mantissa = _exponent_and_log_of_any(value)
    return exponent + of_mantissa / LOG_OF_TWO


@inlined
def deviance(ratio: float) -> float:
    """Return half the Poisson deviance of the target `ratio` from a prediction of 1."""
    return max(ratio * natural_log(max(ratio, 2.0**-1000)) - (ratio - 1.0), 0.0)


def log(values: Floats | float) -> Floats:
    """Return `np.log(values)` to within rounding, and without its warnings.

    NumPy's own last bits depend on the processor's vector instructions.
    """
    return _logs_of_sums(values, 0.0)


def log1p(values: Floats | float) -> Floats:
    """Return `np.log1p(values)` to within rounding, and without its warnings."""
    return _logs_of_sums(values, 1.0)


def _logs_of_sums(values: Floats | float, offset: float) -> Floats:
    """Return the natural logarithm of each value plus the offset, in the shape of `values`."""
    flat = plain(np.ravel(np.asarray(values, np.float64)))
    _fill_with_logs(flat, offset, logs := np.empty(len(flat)))
    return logs.reshape(np.shape(values))


@compiled
def _fill_with_logs(values: Floats, offset: float, logs: Floats) -> None:
    """Write the natural logarithm of each value plus the offset, as if that sum were exact."""
    for i in range(len(values)):
        rounded = values[i] + offset
        lost = values[i] - (rounded - offset)
        exponent, of_mantissa = _exponent_and_log_of_any(rounded)
        ordinary = np.int32(exponent) * LOG_OF_TWO + (of_mantissa + lost / rounded)
        special = -np.inf if rounded == 0 else np.inf if rounded > 0 else np.nan
        logs[i] = ordinary if (rounded > 0) & (rounded < np.inf) else special
