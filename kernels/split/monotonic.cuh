// Checking a split's fixed-point sums against monotonic constraints. CPU twin: cpu/split/monotonic.py.
#pragma once
#include "split/bounds.cuh"
#include "split/scoring.cuh"

#if IS_MONOTONIC
// A node's bounds, converted to its fixed-point scale so that they compare with sum / weight.
struct Limits {
    f64 lower, upper;

    DEVICE Limits(const Bounds& bounds, const Scale& scale)
        : lower((bounds.lower - scale.centre) * scale.unit * scale.sum_scale),
          upper((bounds.upper - scale.centre) * scale.unit * scale.sum_scale) {}

    // Return whether a split that has the sums `left`, out of the node's `total`, obeys the constraint `sign`: the
    // means of its sides must be in that order, and within the bounds.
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

// Return the value halfway between the means of a split's two sides, in the units of the target.
DEVICE f64 middle_of(const Scale& scale, const Sums& left, const Sums& total) {
    const f64 on_left = (f64)left.sum / (f64)left.weight;
    const f64 on_right = (f64)(total.sum - left.sum) / (f64)(total.weight - left.weight);
    return scale.centre + (on_left + on_right) * 0.5 / scale.sum_scale / scale.unit;
}
#else
// Without constraints every split is allowed, and the middle is never used.
struct Limits {
    DEVICE Limits(const Bounds&, const Scale&) {}
    DEVICE bool allow(i32, const Sums&, const Sums&) const { return true; }
};

DEVICE f64 middle_of(const Scale&, const Sums&, const Sums&) { return 0.0; }
#endif
