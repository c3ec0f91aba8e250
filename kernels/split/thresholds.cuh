// Where a cut's threshold lies, and which way missing values go. CPU twins: model/thresholds.py,
// which gives the rule, and cpu/split/partition.py.
//
// Rounding to float32 is done on keys, in integers: CuPy compiles with -ftz=true, under which a
// conversion would lose subnormals. A float32's rank is its place in order, counted from zero.
#pragma once
#include "common/common.cuh"

constexpr i32 LEAST_NORMAL_RANK = 0x00800000, INFINITY_RANK = 0x7F800000;
constexpr i32 BIAS_GAP = 1023 - 127;  // Between the exponents of the two widths.

// The rank of the nearest float32.
DEVICE i32 single_rank(i64 key) {
    const i64 magnitude = key < 0 ? ~key : key;
    const i32 exponent = lesser((i32)(magnitude >> 52), BIAS_GAP + 1);
    const i32 shift = lesser(29 + BIAS_GAP + 1 - exponent, 62);  // A subnormal keeps fewer bits.
    const i64 bits = magnitude - (exponent - 1) * (1LL << 52);
    const i64 rounded = (bits + (1LL << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
    const i32 rank = (i32)lesser(rounded, (i64)INFINITY_RANK);
    return key < 0 ? -rank : rank;
}

// The key of the last float64 that rounds to the float32 of this rank; past the ends, beyond all.
DEVICE i64 last_alike(i32 rank) {
    // The tie with the next float32, by the magnitude of the one nearer to zero.
    const i32 nearer = rank < 0 ? ~rank : rank;
    const i64 halves = 2 * (i64)nearer + 1;
    const i32 width = nearer < LEAST_NORMAL_RANK ? bit_length(halves) : 25;
    const i64 finite = (halves << (53 - width)) + ((i64)(BIAS_GAP - 25 + width) << 52);
    const i64 tie = nearer < INFINITY_RANK ? finite : MAX_KEY;
    return (rank < 0 ? ~tie : tie) - (nearer < INFINITY_RANK ? rank & 1 : 0);  // Ties round to even.
}

DEVICE i64 threshold_near(i64 middle, i64 left_max, i64 right_min) {
    if (middle < left_max || middle >= right_min) middle = left_max;
    const i32 rank = single_rank(middle);
    const i64 above = last_alike(rank);
    if (above < right_min) return above;
    const i64 below = last_alike(rank - 1);
    return below >= left_max ? below : middle;
}

// `right_min` is MISSING_KEY if only missing values go right.
DEVICE i64 threshold_between(i64 left_max, i64 right_min) {
    if (right_min == MISSING_KEY || left_max >= right_min) return INFINITY_KEY;
    return threshold_near(ordered(unordered(left_max) * 0.5 + unordered(right_min) * 0.5), left_max, right_min);
}

// That of a random cut, at a share of the way from the lowest value to a higher one.
DEVICE i64 threshold_at(f64 share, i64 low, i64 high) {
    const i64 point = ordered(unordered(low) * (1.0 - share) + unordered(lesser(high, INFINITY_KEY - 1)) * share);
    const i32 top = single_rank(high);
    const bool is_past = single_rank(low) < top && top <= lesser(single_rank(point), INFINITY_RANK - 1);
    return threshold_near(is_past ? low : point, low, high);
}

// `threshold` is an ordered key, and `missing_left` is as in a Cut.
DEVICE InternalNode new_internal_node(i32 feature, i64 threshold, i32 missing_left, i32 n_left, i32 n) {
    return {unordered(threshold), (u32)(2 * feature + (missing_left < 0 ? n_left > n - n_left : missing_left)), 0};
}
