// Checking a split's fixed-point sums against monotonic constraints. CPU twin: cpu/split/monotonic.py.
#pragma once
#include "split/bounds.cuh"
#include "split/scoring.cuh"

#if IS_MONOTONIC
// A node's bounds, converted to its fixed-point scale so that they compare with sum / weight.
struct Limits {
    f64 lower, upper, l2;

    DEVICE Limits(const Bounds& bounds, const Scale& scale, f64 l2 = 0.0)
        : lower(scaled(bounds.lower, scale)), upper(scaled(bounds.upper, scale)), l2(l2 * scale.weight_scale) {}

    // Return a leaf value in the fixed-point scale. Neither gradients nor the targets of a deviance are centred.
    DEVICE static f64 scaled(f64 value, const Scale& scale) {
        if (STATISTIC == OF_GRADIENTS) return value * scale.unit * scale.sum_scale / scale.weight_scale;
        return (value - (STATISTIC == OF_DEVIANCE ? 0.0 : scale.centre)) * scale.unit * scale.sum_scale;
    }

    // Return a side whose sum / weight is the value of the rows that have these sums: their mean, or their Newton step.
    DEVICE Side side_of(i64 sum, i64 weight) const {
        if (STATISTIC != OF_GRADIENTS) return {(f64)weight, (f64)sum};
        return (f64)weight + l2 > 0.0 ? Side{(f64)weight + l2, (f64)-sum} : Side{1.0, 0.0};
    }

    // Return whether a split that has the sums `left`, out of the node's `total`, obeys the constraint `sign`: the
    // values of its sides must be in that order, and within the bounds.
    DEVICE bool allow(i32 sign, const Sums& left, const Sums& total) const {
        if (sign == 0) return true;
        const i64 sum = sign > 0 ? left.sum : total.sum - left.sum;
        const i64 weight = sign > 0 ? left.weight : total.weight - left.weight;
        const Side low = side_of(sum, weight), high = side_of(total.sum - sum, total.weight - weight);
        const bool is_within = low.sum >= lower * low.weight && high.sum <= upper * high.weight;
        return is_within && low.sum * high.weight <= high.sum * low.weight;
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
    DEVICE Limits(const Bounds&, const Scale&, f64 = 0.0) {}
    DEVICE bool allow(i32, const Sums&, const Sums&) const { return true; }
};

DEVICE f64 middle_of(const Scale&, const Sums&, const Sums&) { return 0.0; }
#endif
