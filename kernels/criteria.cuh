// The gain of a cut, from integers. CPU twin: criteria.py, operation for operation.
//
// Sources that score cuts are compiled for each KIND of `Sums`, which describe one side of a cut:
// a Tally if PACKED, Moments if WIDE, and a Purity for CLASSES.
#pragma once
#include "statistics.cuh"

DEVICE f64 no_gain() { return unordered(~INFINITY_KEY); }

#if KIND == PACKED
using Sums = Tally;
DEVICE Sums sums_of(const Entry& entry, const Weights&, i32, const Frame& frame) {
    return tally_of(entry, frame);
}
#elif KIND == WIDE
using Sums = Moments;
DEVICE Sums sums_of(const Entry& entry, const Weights& weights, i32 tree, const Frame& frame) {
    return moments_of(entry, weight_of(weights, entry, tree), frame);
}

DEVICE f64 deviation(const Frame& frame, f64 weight, f64 sum, f64 square) {
    const f64 square_ratio = frame.sum_scale * frame.sum_scale / frame.square_scale;
    return sqrt(greater(weight * square * square_ratio - sum * sum, 0.0));
}
#else
// The weight on the left, and the purity of each side: the sum of a term for each of its classes.
struct Purity {
    i64 left, weight, right;

    DEVICE Purity operator+(const Purity& b) const {
        return {left + b.left, weight + b.weight, right + b.right};
    }
};

template <class Move> DEVICE Purity each(const Purity& a, Move move) {
    return {move(a.left), move(a.weight), move(a.right)};
}

using Sums = Purity;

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

// Class weights are cut by this many bits, in a node of weight `total`.
DEVICE i32 class_shift(i64 total) { return greater(0, bit_length(total) - CLASS_BITS); }

// What a class of this weight adds to the purity of a side.
DEVICE i64 class_term(const Rules& rules, i64 weight, i32 shift) {
    const u32 cut = (u32)(weight >> shift);
    return rules.criterion == GINI ? (i64)((u64)cut * cut) : entropy_term(cut);
}
#endif

using Stat = Counted<Sums>;

// Higher is better; no_gain() if a side is too small. Each side must hold a row.
DEVICE f64 gain(const Rules& rules, const Frame& frame, const Stat& on_left, const Stat& all) {
    const Sums &left = on_left.sums, &total = all.sums;
    const f64 w_left = (f64)left.weight, w_right = (f64)(total.weight - left.weight);
    if (lesser(on_left.count, all.count - on_left.count) < (i32)rules.min_samples_leaf) return no_gain();
    if (__double_as_longlong(rules.min_weight_leaf)) {  // As bits, to spare slow FP64 units.
        if (lesser(w_left, w_right) < rules.min_weight_leaf * frame.weight_scale) return no_gain();
    }
#if KIND == CLASSES
    if (rules.criterion == GINI) {
        return ((f64)left.left * w_right + (f64)left.right * w_left) / (w_left * w_right);
    }
    const i32 shift = class_shift(total.weight);
    const i64 purity_left = left.left - class_term(rules, left.weight, shift);
    return (f64)(purity_left + left.right - class_term(rules, total.weight - left.weight, shift));
#else
    const f64 s_left = (f64)left.sum, s_right = (f64)(total.sum - left.sum);
#if KIND == WIDE
    if (rules.criterion == STD) {
        const f64 first = deviation(frame, w_left, s_left, (f64)left.square);
        return 0.0 - (first + deviation(frame, w_right, s_right, (f64)(total.square - left.square)));
    }
#endif
    const f64 gap = s_left * w_right - s_right * w_left;
    return gap * gap / (w_left * w_right);
#endif
}

// Where a cut stands among a node's cuts: by its gain, and then by the lowest tag.
struct Standing {
    i64 gain;  // An ordered key.
    i64 tag;

    DEVICE bool operator<(const Standing& b) const { return gain < b.gain || (gain == b.gain && tag > b.tag); }
};

template <class Move> DEVICE Standing each(const Standing& a, Move move) { return {move(a.gain), move(a.tag)}; }
