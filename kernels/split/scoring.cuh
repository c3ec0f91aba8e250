// From the sums on the left of a split to its gain. CPU twin: cpu/split/scoring.py.
//
// Sources that score splits are compiled for each CRITERION, and for each KIND of `Sums` that it can have: PackedSums
// if PACKED, Moments if WIDE, and Purity if CLASSES. For the first two, `sums_of` returns one row's sums, and
// `square_of(a, b)` the sum of squares in a minus that in b, as a float.
#pragma once
#include "split/criteria.cuh"

// Return the fixed-point sums that one row contributes under the criterion that is being compiled.
DEVICE Moments row_moments(const Entry& entry, f64 weight, const Scale& scale) {
    // A tree's scale has a centre of 0, and its search needs no deviance of single rows, so it takes the last case.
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
// The sums of a split under a class criterion. `weight` is that of the left side. `left` and `right` are the purities
// of the two sides: the sums of `class_term` over their classes.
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
// Return the bits by which class weights are shifted right to fit in CLASS_BITS, in a node of weight `total`.
DEVICE i32 class_shift(i64 total) { return greater(0, bit_length(total) - CLASS_BITS); }
// Return what a class of this weight adds to the purity of its side.
DEVICE i64 class_term(i64 weight, i32 shift) { return Gain<CRITERION>::term(weight >> shift); }
#endif

// The statistics of some rows: their count and their sums.
using Stat = Counted<Sums>;

// Return the gain of the split that has the statistics `on_left`, in a node that has `all`. Higher is better. It is
// no_gain() if a side has too few rows or too little weight. Each side must hold a row.
DEVICE f64 gain(const Rules& rules, const Scale& scale, const Stat& on_left, const Stat& all) {
    const Sums &left = on_left.sums, &total = all.sums;
    const f64 w_left = (f64)left.weight, w_right = (f64)(total.weight - left.weight);
    if (lesser(on_left.count, all.count - on_left.count) < (i32)rules.min_samples_leaf) return no_gain();
    if (__double_as_longlong(rules.min_weight_leaf)) {  // Tested as bits, to spare the slow FP64 units.
        if (lesser(w_left, w_right) < rules.min_weight_leaf * scale.weight_scale) return no_gain();
    }
#if KIND == CLASSES
    const ClassSide right = {total.weight - left.weight, left.right};
    return Gain<CRITERION>::of({left.weight, left.left}, right, class_shift(total.weight));
#elif STATISTIC == OF_CLASSES  // Two classes, with their labels summed as numbers: see cpu/split/monotonic.py.
    const i32 shift = class_shift(total.weight);
    const auto side_of = [&](i64 weight, i64 sum) {
        const f64 of_labels = scale.centre * (f64)weight + (f64)sum / (scale.sum_scale * scale.unit);
        const i64 second = lesser(greater(__double2ll_rn(of_labels), 0LL), weight);
        return ClassSide{weight, class_term(second, shift) + class_term(weight - second, shift)};
    };
    const ClassSide right = side_of(total.weight - left.weight, total.sum - left.sum);
    return Gain<CRITERION>::of(side_of(left.weight, left.sum), right, shift);
#else
    Side first = {w_left, (f64)left.sum, square_of(left)};
    Side second = {w_right, (f64)(total.sum - left.sum), square_of(total, left)};
    if (STATISTIC == OF_GRADIENTS) {
        first.weight += rules.l2 * scale.weight_scale, second.weight += rules.l2 * scale.weight_scale;
        // If a side's weight is below the resolution of the fixed-point scale, the error of its gain has no bound. The
        // split then gets an infinite gain and wins, which tells the host to score the node in float64.
        const auto is_below_resolution = [](f64 weight, i64 n_rows) {
            return weight > 0.0 && weight < (f64)(n_rows * MIN_RESOLVED_WEIGHT);
        };
        if (is_below_resolution(first.weight, on_left.count)
            || is_below_resolution(second.weight, all.count - on_left.count)) {
            return unordered(INFINITY_KEY);
        }
    }
    return Gain<CRITERION>::of(first, second, scale);
#endif
}
