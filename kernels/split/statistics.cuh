// How rows become integers. CPU twin: cpu/split/statistics.py.
#pragma once
#include "common/collective.cuh"
#include "common/logarithm.cuh"

DEVICE f64 weight_of(const Weights& weights, const Entry& entry, i32 tree) {
    if (weights.by_row) return weights.by_row[entry.row];
    if (!weights.by_class) return entry.count;
    return entry.count * weights.by_class[tree * weights.n_classes + (i64)entry.y];
}

// A row's integer weight. However light, a row never weighs nothing.
DEVICE i64 integer_weight_of(f64 weight, const Scale& scale) {
    return greater<i64>(1, __double2ll_rn(weight * scale.weight_scale));
}

// The sums of rows that weigh their draw counts, when squares are not needed.
struct __align__(16) PackedSums {
    i64 sum;
    u32 weight;

    DEVICE PackedSums operator+(const PackedSums& b) const { return {sum + b.sum, weight + b.weight}; }
};

template <class Move> DEVICE PackedSums each(const PackedSums& a, Move move) { return {move(a.sum), move(a.weight)}; }

DEVICE PackedSums packed_sums_of(const Entry& entry, const Scale& scale) {
    const f64 u = (entry.y - scale.centre) * scale.unit;
    return {__double2ll_rn(entry.count * u * scale.sum_scale), entry.count};
}

// The sums of any rows.
struct Moments {
    i64 sum, weight, square;

    DEVICE Moments operator+(const Moments& b) const {
        return {sum + b.sum, weight + b.weight, square + b.square};
    }
};

template <class Move> DEVICE Moments each(const Moments& a, Move move) {
    return {move(a.sum), move(a.weight), move(a.square)};
}

DEVICE Moments moments_of(const Entry& entry, f64 weight, const Scale& scale) {
    const f64 u = (entry.y - scale.centre) * scale.unit;
    const i64 steps = integer_weight_of(weight, scale);
    const f64 moment = (f64)steps * u;
    return {__double2ll_rn(moment * scale.sum_scale), steps, __double2ll_rn(moment * u * scale.square_scale)};
}

// However small, a positive target never adds nothing.
DEVICE Moments deviance_moments(f64 y, f64 weight, const Scale& scale) {
    const i64 steps = integer_weight_of(weight, scale), sum = __double2ll_rn((f64)steps * (y * scale.unit) * scale.sum_scale);
    const i64 square = __double2ll_rn((f64)steps * deviance(y / scale.centre) * scale.square_scale);
    return {sum + (sum == 0 && y > 0.0), steps, square};
}

DEVICE Moments gradient_moments(f64 y, f64 weight, const Scale& scale) {
    const i64 sum = __double2ll_rn(y * scale.unit * scale.sum_scale);
    const i64 steps = __double2ll_rn(weight * scale.weight_scale);
    return {sum, steps + (steps == 0 && weight > 0.0), (sum < 0 ? -sum : sum) + (y != 0.0)};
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

// The keys of the lowest y, the highest y and the highest weight. Adding two spans both.
struct Extremes {
    i64 low, high, heaviest;

    DEVICE Extremes operator+(const Extremes& b) const {
        return {lesser(low, b.low), greater(high, b.high), greater(heaviest, b.heaviest)};
    }
};

template <class Move> DEVICE Extremes each(const Extremes& a, Move move) {
    return {move(a.low), move(a.high), move(a.heaviest)};
}

DEVICE Extremes no_extremes() { return {MAX_KEY, MIN_KEY, 0}; }

DEVICE Extremes extremes_of(f64 y, f64 weight) {
    return {ordered(y), ordered(y), __double_as_longlong(weight)};
}

DEVICE f64 power_of_two(i32 exponent) { return __longlong_as_double((i64)(exponent + 1023) << 52); }

DEVICE i32 exponent_above(f64 value) {
    return (i32)(__double_as_longlong(value) >> 52 & 0x7FF) - 1022;
}

// The power of two that brings `bound` just under 2^bits.
DEVICE f64 scale_for(f64 bound, i32 bits) { return power_of_two(lesser(bits - exponent_above(bound), 1023)); }

// On the mean deviance of ratios to the mean: that of a ratio r is under (r - 1)^2.
DEVICE f64 deviance_bound(f64 low, f64 high, f64 mean) {
    const f64 reach = greater(high - mean, mean - low) / mean;
    return lesser(reach * reach + 0x1p-50, 128.0);
}

// Those of targets that are not negative, widened so that their scale's centre is zero.
DEVICE Extremes uncentred(const Extremes& ends) { return {ordered(-unordered(ends.high)), ends.high, ends.heaviest}; }

// Brings targets within 1 of zero, and the total weight of n rows under 2^SUM_BITS.
DEVICE Scale new_scale(const Extremes& ends, i64 n) {
    const f64 low = unordered(ends.low), high = unordered(ends.high), centre = (low + high) * 0.5;
    const f64 unit = power_of_two(-exponent_above(greater(high - centre, centre - low)));
    const i32 spare_bits = SUM_BITS - bit_length(n) - exponent_above(unordered(ends.heaviest));
    return {centre, unit, power_of_two(lesser(spare_bits, 1023)), 1.0, 1.0};
}

DEVICE bool resolves(const Scale& scale, f64 sum_scale, const Extremes& ends) {
    return (unordered(ends.high) - unordered(ends.low)) * scale.unit * sum_scale >= MIN_SPAN;
}

// A node keeps its parent's scale while that resolves its targets.
DEVICE Scale settle_scale(const Rules& rules, const Scale& parent, const Extremes& ends, i64 n) {
    if (rules.rescale) return new_scale(rules.is_centred ? ends : uncentred(ends), n);
    const Scale scale = resolves(parent, rules.sum_scale, ends) ? parent : new_scale(ends, n);
    return {scale.centre, scale.unit, 1.0, rules.sum_scale, 1.0};
}
