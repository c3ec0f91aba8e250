// An exponential that gives the same bits on every machine, which those of math libraries do not. CPU twin:
// core/exponential.py, which explains the constants.
#pragma once
#include "common/common.cuh"

// Return exp(value) to within rounding, for any value but NaN. It may be 0 or infinite.
DEVICE f64 exponential(f64 value) {
    value = lesser(greater(value, -750.0), 710.0);
    const f64 rounded = value * 1.4426950408889634 + 0x1.8p52, whole = rounded - 0x1.8p52;
    const i64 n = __double_as_longlong(rounded) - __double_as_longlong(0x1.8p52), half = n >> 1;
    const f64 rest = (value - whole * 0.6931471803691238) - whole * 1.9082149292705877e-10;
    f64 coefficient = 1.0 / 6227020800.0, series = coefficient;
#pragma unroll
    for (i32 k = 13; k > 2; k--) series = series * rest + (coefficient *= k);
    series = (series * rest + 1.0) * rest + 1.0;
    return series * __longlong_as_double((half + 1023) << 52) * __longlong_as_double((n - half + 1023) << 52);
}
