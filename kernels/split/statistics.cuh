// Turning rows into fixed-point integers. CPU twin: cpu/split/statistics.py.
//
// Integer sums are the same in whatever order threads add them, and float sums are not. So each node has a Scale. It
// centres the targets, brings them within 1 of zero, and multiplies them by a power of two that leaves the sums room to
// grow. For rows of weight 1 with targets from 10 to 16, and a small `sum_scale` for the sake of the example:
//
//     y                            10     11.5      16
//     u = (y - centre) * unit   -0.75   -0.375    0.75      centre = 13, unit = 1/4
//     round(u * sum_scale)       -768     -384     768      sum_scale = 1024
//
// The sum is -384 in any order, and the mean is 13 + (-384 / 3) / 1024 * 4 = 12.5.
#pragma once
#include "common/collective.cuh"
#include "common/logarithm.cuh"

// Return an entry's weight in its tree: its row's weight if rows have weights, and otherwise its count of draws, times
// its class's weight if classes have weights.
DEVICE f64 weight_of(const Weights& weights, const Entry& entry, i32 tree) {
    if (weights.by_row) return weights.by_row[entry.row];
    if (!weights.by_class) return entry.count;
    return entry.count * weights.by_class[tree * weights.n_classes + (i64)entry.y];
}

// Return a row's weight in fixed point. It is at least 1, however small the weight is.
DEVICE i64 integer_weight_of(f64 weight, const Scale& scale) {
    return greater<i64>(1, __double2ll_rn(weight * scale.weight_scale));
}

// The fixed-point sum of targets and the weight of some rows. It serves when each row weighs its count of draws, and
// the criterion needs no squares.
struct __align__(16) PackedSums {
    i64 sum;
    u32 weight;

    DEVICE PackedSums operator+(const PackedSums& b) const { return {sum + b.sum, weight + b.weight}; }
};

template <class Move> DEVICE PackedSums each(const PackedSums& a, Move move) { return {move(a.sum), move(a.weight)}; }

// Return the fixed-point sums of one entry that weighs its count of draws.
DEVICE PackedSums packed_sums_of(const Entry& entry, const Scale& scale) {
    const f64 u = (entry.y - scale.centre) * scale.unit;
    return {__double2ll_rn(entry.count * u * scale.sum_scale), entry.count};
}

// The fixed-point sums of rows of any weights: of weight * target, of weight, and of weight * target^2.
struct Moments {
    i64 sum, weight, square;

    DEVICE Moments operator+(const Moments& b) const {
        return {sum + b.sum, weight + b.weight, square + b.square};
    }
};

template <class Move> DEVICE Moments each(const Moments& a, Move move) {
    return {move(a.sum), move(a.weight), move(a.square)};
}

// Return the fixed-point sums of one entry that has this weight, with its target centred and scaled.
DEVICE Moments moments_of(const Entry& entry, f64 weight, const Scale& scale) {
    const f64 u = (entry.y - scale.centre) * scale.unit;
    const i64 fixed_weight = integer_weight_of(weight, scale);
    const f64 moment = (f64)fixed_weight * u;
    return {__double2ll_rn(moment * scale.sum_scale), fixed_weight, __double2ll_rn(moment * u * scale.square_scale)};
}

// Return the fixed-point sums of one row under the Poisson criterion. The target is not centred, and `square` holds its
// weighted deviance from scale.centre. A positive target adds at least 1 to `sum`, however small it is.
DEVICE Moments deviance_moments(f64 y, f64 weight, const Scale& scale) {
    const i64 fixed_weight = integer_weight_of(weight, scale);
    const i64 sum = __double2ll_rn((f64)fixed_weight * (y * scale.unit) * scale.sum_scale);
    const i64 square = __double2ll_rn((f64)fixed_weight * deviance(y / scale.centre) * scale.square_scale);
    return {sum + (sum == 0 && y > 0.0), fixed_weight, square};
}

// Return the fixed-point sums of one row whose gradient is `y` and whose Hessian is `weight`. A positive Hessian adds
// at least 1. `square` holds the gradient's magnitude, plus 1 if the gradient is not zero.
DEVICE Moments gradient_moments(f64 y, f64 weight, const Scale& scale) {
    const i64 sum = __double2ll_rn(y * scale.unit * scale.sum_scale);
    const i64 fixed_weight = __double2ll_rn(weight * scale.weight_scale);
    return {sum, fixed_weight + (fixed_weight == 0 && weight > 0.0), (sum < 0 ? -sum : sum) + (y != 0.0)};
}

// Sums, and how many distinct rows are in them.
template <class T> struct Counted {
    i32 count;
    T sums;

    DEVICE Counted operator+(const Counted& b) const { return {count + b.count, sums + b.sums}; }
};

template <class T, class Move> DEVICE Counted<T> each(const Counted<T>& a, Move move) {
    return {move(a.count), each(a.sums, move)};
}

// The ordered keys of the lowest target, the highest target and the highest weight among some rows. Adding two gives
// the extremes of all their rows.
struct Extremes {
    i64 low, high, heaviest;

    DEVICE Extremes operator+(const Extremes& b) const {
        return {lesser(low, b.low), greater(high, b.high), greater(heaviest, b.heaviest)};
    }
};

template <class Move> DEVICE Extremes each(const Extremes& a, Move move) {
    return {move(a.low), move(a.high), move(a.heaviest)};
}

// Return the extremes of no rows, which change nothing when they are added.
DEVICE Extremes no_extremes() { return {MAX_KEY, MIN_KEY, 0}; }

DEVICE Extremes extremes_of(f64 y, f64 weight) {
    return {ordered(y), ordered(y), __double_as_longlong(weight)};
}

DEVICE f64 power_of_two(i32 exponent) { return __longlong_as_double((i64)(exponent + 1023) << 52); }

// Return the exponent e for which 2^(e - 1) <= |value| < 2^e. Zero and subnormals give -1022.
DEVICE i32 exponent_above(f64 value) {
    return (i32)(__double_as_longlong(value) >> 52 & 0x7FF) - 1022;
}

// Return the power of two that, multiplied by `bound`, brings it just under 2^bits.
DEVICE f64 scale_for(f64 bound, i32 bits) { return power_of_two(lesser(bits - exponent_above(bound), 1023)); }

// Return an upper bound on the mean of deviance(y / mean), for targets from `low` to `high`. It uses that the deviance
// of a ratio r is under (r - 1)^2.
DEVICE f64 deviance_bound(f64 low, f64 high, f64 mean) {
    const f64 reach = greater(high - mean, mean - low) / mean;
    return lesser(reach * reach + 0x1p-50, 128.0);
}

// Return the extremes of non-negative targets, widened to run from -high to high, so that the scale that is made from
// them has a centre of zero.
DEVICE Extremes uncentred(const Extremes& extremes) {
    return {ordered(-unordered(extremes.high)), extremes.high, extremes.heaviest};
}

// Return a fixed-point scale for n rows that have these extremes. It brings their targets within 1 of zero, and their
// total weight under 2^SUM_BITS.
DEVICE Scale new_scale(const Extremes& extremes, i64 n) {
    const f64 low = unordered(extremes.low), high = unordered(extremes.high), centre = (low + high) * 0.5;
    const f64 unit = power_of_two(-exponent_above(greater(high - centre, centre - low)));
    const i32 spare_bits = SUM_BITS - bit_length(n) - exponent_above(unordered(extremes.heaviest));
    return {centre, unit, power_of_two(lesser(spare_bits, 1023)), 1.0, 1.0};
}

// Return whether a scale is fine enough for targets with these extremes: in fixed point, the lowest and the highest
// must be at least MIN_SPAN apart.
DEVICE bool resolves(const Scale& scale, f64 sum_scale, const Extremes& extremes) {
    return (unordered(extremes.high) - unordered(extremes.low)) * scale.unit * sum_scale >= MIN_SPAN;
}

// Return the fixed-point scale of a node of n rows. If rules.rescale is set, every node gets a new one. Otherwise a
// node keeps its parent's centre and unit for as long as they are fine enough for its targets.
DEVICE Scale settle_scale(const Rules& rules, const Scale& parent, const Extremes& extremes, i64 n) {
    if (rules.rescale) return new_scale(rules.is_centred ? extremes : uncentred(extremes), n);
    const Scale scale = resolves(parent, rules.sum_scale, extremes) ? parent : new_scale(extremes, n);
    return {scale.centre, scale.unit, 1.0, rules.sum_scale, 1.0};
}
