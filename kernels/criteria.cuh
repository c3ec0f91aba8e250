// The gain of a cut, from integers. CPU twin: criteria.py, operation for operation.
#pragma once
#include "statistics.cuh"

using Stat = Words<KIND == PACKED ? 2 : 4>;       // Of one side of a cut.
using RowStat = Words<KIND == WIDE ? 4 : 2>;      // What a row adds to its bin.
constexpr i64 NO_GAIN = MIN_KEY;

DEVICE RowStat row_stat(const Entry& entry, f64 weight, const Frame& frame) {
#if KIND == PACKED
    return packed_stat(entry, frame);
#elif KIND == WIDE
    return wide_stat(entry, weight, frame);
#else
    return {{1, steps_of(weight, frame)}};
#endif
}

#if KIND == CLASSES
// weight * log2(weight) in integer steps, by the series for atanh.
DEVICE i64 entropy_term(i64 weight) {
    if (weight < 2) return 0;
    const i64 bits = __double_as_longlong((f64)weight);
    const i64 exponent = (bits - 0x3FE6A09E667F3BCDLL) >> 52;
    const f64 mantissa = __longlong_as_double(bits - (exponent << 52));
    const f64 s = (mantissa - 1.0) / (mantissa + 1.0);
    f64 series = 0.0;
#pragma unroll
    for (i32 k = 17; k > 0; k -= 2) series = series * (s * s) + 1.0 / k;
    return (i64)(((f64)exponent + s * series * 2.8853900817779268) * (f64)weight * ENTROPY_SCALE);
}

// What a class of this weight adds to the purity of a side, in a node of weight `total`.
DEVICE i64 class_term(const Rules& rules, i64 weight, i64 total) {
    weight >>= greater(0, bit_length(total) - CLASS_BITS);
    return rules.criterion == GINI ? weight * weight : entropy_term(weight);
}

// Add a class that has `weight` of its `whole` weight on the left.
DEVICE void add_class(const Rules& rules, Stat& left, i64 count, i64 weight, i64 whole, i64 total) {
    left += {{count, class_term(rules, weight, total), weight, class_term(rules, whole - weight, total)}};
}
#endif

#if KIND == WIDE
DEVICE f64 deviation(const Frame& frame, f64 weight, f64 sum, f64 square) {
    const f64 square_ratio = frame.sum_scale * frame.sum_scale / frame.square_scale;
    return sqrt(greater(weight * square * square_ratio - sum * sum, 0.0));
}
#endif

// The gain as an ordered key, or NO_GAIN if a side is too small.
DEVICE i64 gain(const Rules& rules, const Frame& frame, const Stat& left, const Stat& total) {
    const i64 n_left = stat_count(left), on_left = stat_weight(left);
    const i64 on_right = stat_weight(total) - on_left;
    if (lesser(n_left, stat_count(total) - n_left) < rules.min_samples_leaf) return NO_GAIN;
    if ((f64)lesser(on_left, on_right) < rules.min_weight_leaf * frame.weight_scale) return NO_GAIN;
    const f64 w_left = (f64)on_left, w_right = (f64)on_right, s_left = (f64)left.word[1];
#if KIND == CLASSES
    if (rules.criterion == GINI) {
        return ordered((s_left * w_right + (f64)left.word[3] * w_left) / (w_left * w_right));
    }
    const i64 purity_left = left.word[1] - class_term(rules, on_left, stat_weight(total));
    const i64 purity_right = left.word[3] - class_term(rules, on_right, stat_weight(total));
    return ordered((f64)(purity_left + purity_right));
#else
    const f64 s_right = (f64)(total.word[1] - left.word[1]);
#if KIND == WIDE
    if (rules.criterion == STD) {
        const f64 q_left = (f64)left.word[3], q_right = (f64)(total.word[3] - left.word[3]);
        const f64 first = deviation(frame, w_left, s_left, q_left);
        return ordered(-(first + deviation(frame, w_right, s_right, q_right)));
    }
#endif
    const f64 gap = s_left * w_right - s_right * w_left;
    return ordered(gap * gap / (w_left * w_right));
#endif
}
