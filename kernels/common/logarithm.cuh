// A logarithm that gives the same bits on every machine, which those of math libraries do not. CPU twin:
// core/logarithm.py.
#pragma once
#include "common/common.cuh"

// Return the natural logarithm of a positive number that is not subnormal. It sums the series for atanh, on a mantissa
// between sqrt(1/2) and sqrt(2).
DEVICE f64 natural_log(f64 value) {
    const i64 bits = __double_as_longlong(value), exponent = (bits - 0x3FE6A09E667F3BCDLL) >> 52;
    const f64 mantissa = __longlong_as_double(bits - exponent * (1LL << 52));
    const f64 s = (mantissa - 1.0) / (mantissa + 1.0);
    f64 series = 0.0;
#pragma unroll
    for (i32 k = 21; k > 0; k -= 2) series = series * (s * s) + 1.0 / k;
    return (f64)exponent * 0.6931471805599453 + 2.0 * s * series;
}

// Return half the Poisson deviance of the target `ratio` under a prediction of 1. It is never negative.
DEVICE f64 deviance(f64 ratio) {
    return greater(ratio * natural_log(greater(ratio, 0x1p-1000)) - (ratio - 1.0), 0.0);
}
