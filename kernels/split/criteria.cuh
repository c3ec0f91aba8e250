// Each criterion's gain of a cut, from integers. CPU twin: cpu/split/criteria.py, operation for operation.
//
// Gains compare the cuts of one node, so factors and terms that are the same for all are left out.
// Higher is better, and none changes when the sides swap.
#pragma once
#include "split/statistics.cuh"

// One side of a cut. `square` is given only to a criterion whose statistic has squares.
struct Side {
    f64 weight, sum, square;
};

// The same for classes: `purity` is the sum of the criterion's `term` over the side's classes.
struct ClassSide {
    i64 weight, purity;
};

DEVICE f64 no_gain() { return unordered(~INFINITY_KEY); }

template <i32 CODE> struct Gain;

template <> struct Gain<SQUARED_ERROR> {
    DEVICE static f64 of(const Side& left, const Side& right, const Scale&) {
        const f64 gap = left.sum * right.weight - right.sum * left.weight;
        return gap * gap / (left.weight * right.weight);
    }
};

template <> struct Gain<STD> {
    DEVICE static f64 of(const Side& left, const Side& right, const Scale& scale) {
        const f64 square_ratio = scale.sum_scale * scale.sum_scale / scale.square_scale;
        const auto deviation = [=](const Side& side) {
            return sqrt(greater(side.weight * side.square * square_ratio - side.sum * side.sum, 0.0));
        };
        return 0.0 - (deviation(left) + deviation(right));
    }
};

// As in scikit-learn, no side may be all zeros.
template <> struct Gain<POISSON> {
    DEVICE static f64 of(const Side& left, const Side& right, const Scale&) {
        if (!(left.sum > 0.0 && right.sum > 0.0)) return no_gain();
        const f64 mean = (left.sum + right.sum) / (left.weight + right.weight);
        const auto part = [=](const Side& side) { return side.weight * deviance(side.sum / (side.weight * mean)); };
        return part(left) + part(right);
    }
};

// Each weight holds l2. A side of no weight has no error.
template <> struct Gain<NEWTON> {
    DEVICE static f64 of(const Side& left, const Side& right, const Scale& scale) {
        if (left.weight > 0.0 && right.weight > 0.0) return Gain<SQUARED_ERROR>::of(left, right, scale);
        const f64 kept = (left.weight > 0.0 ? left.sum : 0.0) + (right.weight > 0.0 ? right.sum : 0.0);
        const f64 whole = left.weight + right.weight > 0.0 ? left.sum + right.sum : 0.0;
        return kept * kept - whole * whole;
    }
};

// A class's weight is cut by `shift` bits, to CLASS_BITS, before its term is taken.
template <> struct Gain<GINI> {
    DEVICE static i64 term(u32 weight) { return (u64)weight * weight; }

    DEVICE static f64 of(const ClassSide& left, const ClassSide& right, i32) {
        const f64 w_left = (f64)left.weight, w_right = (f64)right.weight;
        return ((f64)left.purity * w_right + (f64)right.purity * w_left) / (w_left * w_right);
    }
};

template <> struct Gain<ENTROPY> {
    // weight * log2(weight) in integer steps, by the series for atanh.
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
