// From the sums on the left of a cut to its gain. CPU twin: cpu/split/scoring.py.
//
// Sources that score cuts are compiled for each CRITERION, and for each KIND of `Sums` that it can
// have: a Tally if PACKED, Moments if WIDE, and a Purity for CLASSES.
#pragma once
#include "split/criteria.cuh"

// A row's statistic under the criterion.
DEVICE Moments row_moments(const Entry& entry, f64 weight, const Scale& scale) {
    // A tree's scale is not centred, and its search needs no deviance of single rows.
    if (STATISTIC == OF_DEVIANCE && scale.centre != 0.0) return deviance_moments(entry.y, weight, scale);
    if (STATISTIC == OF_GRADIENTS) return gradient_moments(entry.y, weight, scale);
    return moments_of(entry, weight, scale);
}

#if KIND == PACKED
using Sums = PackedSums;
DEVICE f64 square_of(const Sums&, const Sums& = {}) { return 0.0; }
DEVICE Sums sums_of(const Entry& entry, const Weights&, i32, const Scale& scale) {
    return packed_sums_of(entry, scale);
}
#elif KIND == WIDE
using Sums = Moments;
DEVICE f64 square_of(const Sums& sums, const Sums& less = {}) { return (f64)(sums.square - less.square); }
DEVICE Sums sums_of(const Entry& entry, const Weights& weights, i32 tree, const Scale& scale) {
    return row_moments(entry, weight_of(weights, entry, tree), scale);
}
#else
// The weight on the left, and the purity of each side.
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
#endif

#if STATISTIC == OF_CLASSES
// Class weights are cut by this many bits, in a node of weight `total`.
DEVICE i32 class_shift(i64 total) { return greater(0, bit_length(total) - CLASS_BITS); }
DEVICE i64 class_term(i64 weight, i32 shift) { return Gain<CRITERION>::term(weight >> shift); }
#endif

using Stat = Counted<Sums>;

// Higher is better; no_gain() if a side is too small. Each side must hold a row.
DEVICE f64 gain(const Rules& rules, const Scale& scale, const Stat& on_left, const Stat& all) {
    const Sums &left = on_left.sums, &total = all.sums;
    const f64 w_left = (f64)left.weight, w_right = (f64)(total.weight - left.weight);
    if (lesser(on_left.count, all.count - on_left.count) < (i32)rules.min_samples_leaf) return no_gain();
    if (__double_as_longlong(rules.min_weight_leaf)) {  // As bits, to spare slow FP64 units.
        if (lesser(w_left, w_right) < rules.min_weight_leaf * scale.weight_scale) return no_gain();
    }
#if KIND == CLASSES
    const ClassSide right = {total.weight - left.weight, left.right};
    return Gain<CRITERION>::of({left.weight, left.left}, right, class_shift(total.weight));
#elif STATISTIC == OF_CLASSES  // Two, whose labels have been summed as -0.5 and 0.5: see cpu/split/monotonic.py.
    const i32 shift = class_shift(total.weight);
    const auto side_of = [&](i64 weight, i64 sum) {
        const i64 second = lesser(greater(__double2ll_rn(0.5 * (f64)weight + (f64)sum / scale.sum_scale), 0LL), weight);
        return ClassSide{weight, class_term(second, shift) + class_term(weight - second, shift)};
    };
    const ClassSide right = side_of(total.weight - left.weight, total.sum - left.sum);
    return Gain<CRITERION>::of(side_of(left.weight, left.sum), right, shift);
#else
    Side first = {w_left, (f64)left.sum, square_of(left)};
    Side second = {w_right, (f64)(total.sum - left.sum), square_of(total, left)};
    if (STATISTIC == OF_GRADIENTS) {
        first.weight += rules.l2 * scale.weight_scale, second.weight += rules.l2 * scale.weight_scale;
        // A light side's gain has no bound, so its cut wins, which has the node scored in floats.
        const auto is_below_resolution = [](f64 weight, i64 n_rows) { return weight > 0.0 && weight < (f64)(n_rows * LEAST_STEPS); };
        if (is_below_resolution(first.weight, on_left.count) || is_below_resolution(second.weight, all.count - on_left.count)) {
            return unordered(INFINITY_KEY);
        }
    }
    return Gain<CRITERION>::of(first, second, scale);
#endif
}

// Where a cut stands among a node's cuts: by its gain, and then by the lowest tag.
struct Standing {
    i64 gain;  // An ordered key.
    i64 tag;

    DEVICE bool operator<(const Standing& b) const { return gain < b.gain || (gain == b.gain && tag > b.tag); }
};

template <class Move> DEVICE Standing each(const Standing& a, Move move) { return {move(a.gain), move(a.tag)}; }
