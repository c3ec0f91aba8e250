// Each criterion's gain of a split, from its sides' fixed-point sums. CPU twin: cpu/split/criteria.py, operation for
// operation.
//
// Gains only compare the splits of one node, so factors and terms that are the same for all of them are left out.
// Higher is better, and no gain changes when the sides swap.
#pragma once
#include "split/statistics.cuh"

// The fixed-point sums of one side of a split, as floats. `square` is 0 unless the criterion's statistic has squares.
struct Side {
    f64 weight, sum, square;
};

// One side of a split under a class criterion. `purity` is the sum of the criterion's `term` over the side's classes.
struct ClassSide {
    i64 weight, purity;
};

// Return -inf, the gain of a split that is not allowed.
DEVICE f64 no_gain() { return unordered(~INFINITY_KEY); }

// What splits are compared by. The greater is the one with the higher gain, and of equal gains the lower tag.
struct Standing {
    i64 gain;  // An ordered key.
    i64 tag;

    DEVICE bool operator<(const Standing& b) const { return gain < b.gain || (gain == b.gain && tag > b.tag); }
};

template <class Move> DEVICE Standing each(const Standing& a, Move move) { return {move(a.gain), move(a.tag)}; }

// Gain<criterion>::of(left, right, ...) returns the gain of the split that has those two sides.
template <i32 CODE> struct Gain;

// The squared difference of the sides' means, times the product of their weights.
template <> struct Gain<SQUARED_ERROR> {
    DEVICE static f64 of(const Side& left, const Side& right, const Scale&) {
        const f64 gap = left.sum * right.weight - right.sum * left.weight;
        return gap * gap / (left.weight * right.weight);
    }
};

// Minus the sum, over the two sides, of the weight times the standard deviation.
template <> struct Gain<STD> {
    DEVICE static f64 of(const Side& left, const Side& right, const Scale& scale) {
        const f64 square_ratio = scale.sum_scale * scale.sum_scale / scale.square_scale;
        const auto deviation = [=](const Side& side) {
            return sqrt(greater(side.weight * side.square * square_ratio - side.sum * side.sum, 0.0));
        };
        return 0.0 - (deviation(left) + deviation(right));
    }
};

// The decrease in Poisson deviance. As in scikit-learn, a side whose targets are all zero is not allowed.
template <> struct Gain<POISSON> {
    DEVICE static f64 of(const Side& left, const Side& right, const Scale&) {
        if (!(left.sum > 0.0 && right.sum > 0.0)) return no_gain();
        const f64 mean = (left.sum + right.sum) / (left.weight + right.weight);
        const auto side_gain = [=](const Side& side) {
            return side.weight * deviance(side.sum / (side.weight * mean));
        };
        return side_gain(left) + side_gain(right);
    }
};

// The Newton gain, from sums of gradients and of Hessians (the weights). The caller has added the l2 penalty to each
// side's weight. A side whose weight is zero contributes nothing.
template <> struct Gain<NEWTON> {
    DEVICE static f64 of(const Side& left, const Side& right, const Scale& scale) {
        if (left.weight > 0.0 && right.weight > 0.0) return Gain<SQUARED_ERROR>::of(left, right, scale);
        const f64 kept = (left.weight > 0.0 ? left.sum : 0.0) + (right.weight > 0.0 ? right.sum : 0.0);
        const f64 whole = left.weight + right.weight > 0.0 ? left.sum + right.sum : 0.0;
        return kept * kept - whole * whole;
    }
};

// The sum, over the two sides, of the squared class weights divided by the side's weight. A class's weight is shifted
// right to fit in CLASS_BITS before its `term` is taken.
template <> struct Gain<GINI> {
    DEVICE static i64 term(u32 weight) { return (u64)weight * weight; }

    DEVICE static f64 of(const ClassSide& left, const ClassSide& right, i32) {
        const f64 w_left = (f64)left.weight, w_right = (f64)right.weight;
        return ((f64)left.purity * w_right + (f64)right.purity * w_left) / (w_left * w_right);
    }
};

// Minus the sum, over the two sides, of the weight times the entropy. `shift` is the number of bits by which the class
// weights were shifted right.
template <> struct Gain<ENTROPY> {
    // Return weight * log2(weight) * ENTROPY_SCALE as an integer, by the series for atanh.
    DEVICE static i64 term(u32 weight) {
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

    DEVICE static f64 of(const ClassSide& left, const ClassSide& right, i32 shift) {
        return (f64)(left.purity - term(left.weight >> shift) + right.purity - term(right.weight >> shift));
    }
};
