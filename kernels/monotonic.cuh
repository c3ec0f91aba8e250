// Growing under monotonic constraints. CPU twin: monotonic.py, which gives the rule.
//
// Unless a source is compiled with IS_MONOTONIC, every sign is a constant 0, and all this is dropped.
#pragma once
#include "scoring.cuh"

#ifndef IS_MONOTONIC
#define IS_MONOTONIC 0
#endif

DEVICE bool is_constrained(const Rules& rules) { return IS_MONOTONIC && rules.signs; }
DEVICE i32 sign_of(const Rules& rules, i32 feature) { return is_constrained(rules) ? rules.signs[feature] : 0; }

// Those of a node that is not yet in a small subtree lie at its first entry.
DEVICE Bounds bounds_of(const Rules& rules, const Node& node) {
    if (is_constrained(rules) && node.depth) return rules.bounds[node.start];
    return {unordered(~INFINITY_KEY), unordered(INFINITY_KEY)};
}

DEVICE Bounds child_bounds(Bounds bounds, i32 sign, f64 middle, i32 side) {
    if (sign) (sign > 0) == (side == 0) ? bounds.upper = middle : bounds.lower = middle;
    return bounds;
}

#if IS_MONOTONIC
// A node's bounds, in the steps of its sums.
struct Limits {
    f64 lower, upper;

    DEVICE Limits(const Bounds& bounds, const Scale& scale)
        : lower((bounds.lower - scale.centre) * scale.unit * scale.sum_scale),
          upper((bounds.upper - scale.centre) * scale.unit * scale.sum_scale) {}

    DEVICE bool allow(i32 sign, const Sums& left, const Sums& total) const {
        if (sign == 0) return true;
        const i64 sum = sign > 0 ? left.sum : total.sum - left.sum;
        const i64 weight = sign > 0 ? left.weight : total.weight - left.weight;
        const f64 low_sum = (f64)sum, low_weight = (f64)weight;
        const f64 high_sum = (f64)(total.sum - sum), high_weight = (f64)(total.weight - weight);
        const bool is_within = low_sum >= lower * low_weight && high_sum <= upper * high_weight;
        return is_within && low_sum * high_weight <= high_sum * low_weight;
    }
};

// Halfway between the means of a cut's sides.
DEVICE f64 middle_of(const Scale& scale, const Sums& left, const Sums& total) {
    const f64 on_left = (f64)left.sum / (f64)left.weight;
    const f64 on_right = (f64)(total.sum - left.sum) / (f64)(total.weight - left.weight);
    return scale.centre + (on_left + on_right) * 0.5 / scale.sum_scale / scale.unit;
}
#else
struct Limits {
    DEVICE Limits(const Bounds&, const Scale&) {}
    DEVICE bool allow(i32, const Sums&, const Sums&) const { return true; }
};

DEVICE f64 middle_of(const Scale&, const Sums&, const Sums&) { return 0.0; }
#endif

// A large node's cut on a constrained feature carries its middle in `square`, which is no longer needed.
DEVICE Cut with_middle(Cut cut, i32 sign, const Scale& scale, const Sums& left, const Sums& total) {
    if (sign) cut.square = __double_as_longlong(middle_of(scale, left, total));
    return cut;
}

// One thread.
DEVICE void bound_children(const Rules& rules, const Node& node, const Cut& cut, i32 feature) {
    if (!is_constrained(rules)) return;
    const Bounds bounds = bounds_of(rules, node);
    const f64 middle = __longlong_as_double(cut.square);
    rules.bounds[node.start] = child_bounds(bounds, sign_of(rules, feature), middle, 0);
    rules.bounds[node.start + cut.count] = child_bounds(bounds, sign_of(rules, feature), middle, 1);
}
