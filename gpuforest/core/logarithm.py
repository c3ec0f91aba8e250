"""Logarithms with the same bits everywhere, which libraries' have not. Twin: logarithm.cuh."""

from gpuforest.core.intrinsics import bits_float, float_bits
from gpuforest.core.jit import inlined


@inlined
def natural_log(value: float) -> float:
    """Of a normal number: the series for atanh, on a mantissa between sqrt(1/2) and sqrt(2)."""
    bits = float_bits(value)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52
    mantissa = bits_float(bits - (exponent << 52))
    s, series = (mantissa - 1.0) / (mantissa + 1.0), 0.0
    for k in range(21, 0, -2):
        series = series * (s * s) + 1.0 / k
    return exponent * 0.6931471805599453 + 2.0 * s * series


@inlined
def deviance(ratio: float) -> float:
    """Half the Poisson deviance of a target that is `ratio` times a prediction of 1."""
    return max(ratio * natural_log(max(ratio, 2.0**-1000)) - (ratio - 1.0), 0.0)
