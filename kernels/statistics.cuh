// How rows become integers. CPU twin: statistics.py.
//
// Sources that score cuts are compiled for each KIND of statistic:
//   PACKED   (count + weight * 2^32, sum)
//   WIDE     (count, sum, weight, square)
//   CLASSES  (count, left purity, weight, right purity); histograms hold (count, weight)
#pragma once
#include "collective.cuh"

// A row weighs its draw count, or by_row[row], or its count times by_class[tree][class].
struct Weights {
    const f64* by_row;
    const f64* by_class;
    i64 n_classes;
};

DEVICE f64 weight_of(const Weights& weights, const Entry& entry, i32 tree) {
    if (weights.by_row) return weights.by_row[entry.row];
    if (!weights.by_class) return entry.count;
    return entry.count * weights.by_class[tree * weights.n_classes + (i64)entry.y];
}

// A row's integer weight. However light, a row never weighs nothing.
DEVICE i64 steps_of(f64 weight, const Frame& frame) {
    return greater<i64>(1, __double2ll_rn(weight * frame.weight_scale));
}

DEVICE Words<2> packed_stat(const Entry& entry, const Frame& frame) {
    const f64 u = (entry.y - frame.centre) * frame.unit;
    return {{1 + ((i64)entry.count << 32), __double2ll_rn(entry.count * u * frame.sum_scale)}};
}

DEVICE Words<4> wide_stat(const Entry& entry, f64 weight, const Frame& frame) {
    const f64 u = (entry.y - frame.centre) * frame.unit;
    const i64 steps = steps_of(weight, frame);
    const f64 moment = (f64)steps * u;
    const i64 square = __double2ll_rn(moment * u * frame.square_scale);
    return {{1, __double2ll_rn(moment * frame.sum_scale), steps, square}};
}

template <i32 N> DEVICE i64 stat_count(const Words<N>& stat) { return stat.word[0] & 0xFFFFFFFFLL; }
DEVICE i64 stat_weight(const Words<2>& stat) { return stat.word[0] >> 32; }
DEVICE i64 stat_weight(const Words<4>& stat) { return stat.word[2]; }

// The keys of the lowest y, the highest y and the highest weight.
struct Extremes {
    i64 low = MAX_KEY, high = MIN_KEY, heaviest = 0;

    DEVICE void add(f64 y, f64 weight) {
        low = lesser(low, ordered(y));
        high = greater(high, ordered(y));
        heaviest = greater(heaviest, __double_as_longlong(weight));
    }
};

DEVICE f64 power_of_two(i32 exponent) { return __longlong_as_double((i64)(exponent + 1023) << 52); }

DEVICE i32 exponent_above(f64 value) {
    return (i32)(__double_as_longlong(value) >> 52 & 0x7FF) - 1022;
}

// Brings targets within 1 of zero, and the total weight of n rows under 2^SUM_BITS.
DEVICE Frame fresh_frame(const Extremes& ends, i64 n) {
    const f64 low = unordered(ends.low), high = unordered(ends.high), centre = (low + high) * 0.5;
    const f64 unit = power_of_two(-exponent_above(greater(high - centre, centre - low)));
    const i32 spare_bits = SUM_BITS - bit_length(n) - exponent_above(unordered(ends.heaviest));
    return {centre, unit, power_of_two(lesser(spare_bits, 1023)), 1.0, 1.0};
}

// When a node may split, and on what. See growth.Plan for the last three fields.
struct Rules {
    i32 criterion;
    i32 max_features;
    i32 max_depth;
    i64 min_samples_split;
    i64 min_samples_leaf;
    f64 min_weight_leaf;
    const i32* orders;
    i32 n_orders;
    i32 rescale;
    f64 sum_scale;
};

// A node keeps its parent's frame while that resolves its targets.
DEVICE Frame settle_frame(const Rules& rules, const Frame& parent, const Extremes& ends, i64 n) {
    const Frame fresh = fresh_frame(ends, n);
    if (rules.rescale) return fresh;
    const f64 span = unordered(ends.high) - unordered(ends.low);
    const bool resolves = span * parent.unit * rules.sum_scale >= MIN_SPAN;
    const f64 centre = resolves ? parent.centre : fresh.centre;
    return {centre, resolves ? parent.unit : fresh.unit, 1.0, rules.sum_scale, 1.0};
}

// Where the run of entries with the class of entries[start] stops. Entries are sorted by class.
DEVICE i32 class_stop(const Entry* entries, i32 start, i32 stop) {
    const f64 label = entries[start++].y;
    while (start < stop) {
        const i32 middle = start + (stop - start) / 2;
        if (entries[middle].y == label) start = middle + 1; else stop = middle;
    }
    return start;
}
