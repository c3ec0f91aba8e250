// Where a split's threshold lies, and which way missing values go. CPU twins: model/thresholds.py, which gives the
// rule, and cpu/split/partition.py.
//
// Rounding to float32 is done on ordered keys, in integers, because CuPy compiles with -ftz=true, under which a
// conversion would lose subnormals. The *rank* of a float32 is its index in the order of all float32 values, where zero
// has rank 0 and negative values have negative ranks.
#pragma once
#include "common/common.cuh"

constexpr i32 LEAST_NORMAL_RANK = 0x00800000, INFINITY_RANK = 0x7F800000;
constexpr i32 BIAS_GAP = 1023 - 127;  // The difference between the exponent biases of float64 and float32.

// Return the rank of the float32 nearest to the value that has this ordered key.
DEVICE i32 single_rank(i64 key) {
    const i64 magnitude = key < 0 ? ~key : key;
    const i32 exponent = lesser((i32)(magnitude >> 52), BIAS_GAP + 1);
    const i32 shift = lesser(29 + BIAS_GAP + 1 - exponent, 62);  // A subnormal keeps fewer bits.
    const i64 bits = magnitude - (exponent - 1) * (1LL << 52);
    const i64 rounded = (bits + (1LL << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
    const i32 rank = (i32)lesser(rounded, (i64)INFINITY_RANK);
    return key < 0 ? -rank : rank;
}

// Return the ordered key of the greatest float64 that rounds to the float32 of this rank. For the rank of infinity, or
// one below that of -infinity, it lies beyond the key of every value.
DEVICE i64 last_rounding_to(i32 rank) {
    // Find the point halfway to the next float32, from the magnitude of whichever of the two is nearer to zero.
    const i32 nearer = rank < 0 ? ~rank : rank;
    const i64 halves = 2 * (i64)nearer + 1;
    const i32 width = nearer < LEAST_NORMAL_RANK ? bit_length(halves) : 25;
    const i64 finite = (halves << (53 - width)) + ((i64)(BIAS_GAP - 25 + width) << 52);
    const i64 tie = nearer < INFINITY_RANK ? finite : MAX_KEY;
    return (rank < 0 ? ~tie : tie) - (nearer < INFINITY_RANK ? rank & 1 : 0);  // Ties round to even.
}

// Return a threshold near `middle`, at least `left_max` and below `right_min`; all are ordered keys. If possible it is
// the greatest float64 that rounds to some float32, so that every value goes the same way as its float32.
DEVICE i64 threshold_near(i64 middle, i64 left_max, i64 right_min) {
    if (middle < left_max || middle >= right_min) middle = left_max;
    const i32 rank = single_rank(middle);
    const i64 above = last_rounding_to(rank);
    if (above < right_min) return above;
    const i64 below = last_rounding_to(rank - 1);
    return below >= left_max ? below : middle;
}

// Return the threshold of a split, about halfway between the greatest value on its left and the least on its right; all
// are ordered keys. If only missing values go right, `right_min` is MISSING_KEY and the threshold is infinite.
DEVICE i64 threshold_between(i64 left_max, i64 right_min) {
    if (right_min == MISSING_KEY || left_max >= right_min) return INFINITY_KEY;
    return threshold_near(ordered(unordered(left_max) * 0.5 + unordered(right_min) * 0.5), left_max, right_min);
}

// Return the threshold of a random split, about the fraction `fraction` of the way from `low` to `high`. Those and the
// result are ordered keys, and the result is at least `low` and below `high`.
DEVICE i64 threshold_at(f64 fraction, i64 low, i64 high) {
    const i64 point = ordered(unordered(low) * (1.0 - fraction) + unordered(lesser(high, INFINITY_KEY - 1)) * fraction);
    const i32 top = single_rank(high);
    const bool is_past = single_rank(low) < top && top <= lesser(single_rank(point), INFINITY_RANK - 1);
    return threshold_near(is_past ? low : point, low, high);
}

// Return the record of an internal node that sends `n_left` of its n rows left. `threshold` is an ordered key.
// `missing_left` is 1 or 0, or -1 if no row was missing, in which case missing values will go to the larger child.
DEVICE InternalNode new_internal_node(i32 feature, i64 threshold, i32 missing_left, i32 n_left, i32 n) {
    return {unordered(threshold), (u32)(2 * feature + (missing_left < 0 ? n_left > n - n_left : missing_left)), 0};
}
