// An exponential that gives the same bits on every machine, which those of math libraries do not. CPU twin:
// core/exponential.py.
#pragma once
#include "common/common.cuh"

// Return e to the power of `value`, to within an ulp. It is 0 or infinite where float64 ends, and NaN for NaN. The
// result is 2**k * e**r, where r is within log(2) / 2 of zero, and Taylor's series gives e**r.
DEVICE f64 exponential(f64 value) {
    const f64 rounder = 0x1.8p52;  // A sum with this is rounded to an integer, which its low bits hold.
    f64 x = value < -750.0 ? -750.0 : value;
    x = x > 710.0 ? 710.0 : x;
    const f64 shifted = x * 1.4426950408889634 + rounder, k = shifted - rounder;
    const f64 r = (x - k * 6.93147180369123816490e-01) - k * 1.90821492927058770002e-10, square = r * r;
    f64 even = 1.0 / 479001600, odd = 1.0 / 6227020800;
    even = even * square + 1.0 / 3628800, odd = odd * square + 1.0 / 39916800;
    even = even * square + 1.0 / 40320, odd = odd * square + 1.0 / 362880;
    even = even * square + 1.0 / 720, odd = odd * square + 1.0 / 5040;
    even = even * square + 1.0 / 24, odd = odd * square + 1.0 / 120;
    even = even * square + 1.0 / 2, odd = odd * square + 1.0 / 6;
    const f64 mantissa = 1.0 + (r + square * (even + odd * r));
    // 2**k is applied in two factors, since it may itself be beyond the normal numbers.
    const i64 biased = ((u32)__double_as_longlong(shifted) + 2 * 1023) & 0xFFF, half = biased >> 1;
    return mantissa * __longlong_as_double(half << 52) * __longlong_as_double(((biased - half) & 0x7FF) << 52);
}
